"""The same models and updates in PyTorch, written for speed.

Data lives in tensors, the optimisers are fused, the encoder runs once per step, and frozen
adversaries get no parameter gradients. It skips privjax's running average of the weights. The
Gumbel mask is the direct form, as in the published implementations.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

ADVERSARY_STEPS = {"lr": 0, "mt": 1, "l2x": 0, "l2x_mt": 3, "bottleneck": 1, "erase": 1}


def mlp(*sizes: int) -> nn.Sequential:
    layers = [m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Plain(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.code = nn.Linear(features, width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        return self.code(x), 0.0


class Selective(Plain):
    def __init__(self, features: int, width: int, tau: float) -> None:
        super().__init__(features, width)
        self.selector, self.k = mlp(features, 64, features), int(tau * features)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        uniform = torch.rand(len(x), self.k, x.shape[1], device=x.device).clamp_(min=1e-20)
        scores = (self.selector(x)[:, None] - uniform.log_().neg_().log_()) / 0.1
        relaxed = scores.softmax(dim=-1).max(dim=1).values
        top = relaxed.topk(self.k, sorted=False)
        mask = torch.zeros_like(relaxed).scatter(1, top.indices, top.values)
        return self.code(x * mask).tanh(), 0.0


class Bottleneck(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.code = mlp(features, 128, width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        z = self.code(F.dropout(x, 0.2)).tanh()
        return z + 0.5 * torch.randn_like(z), 0.0


class Transport(nn.Module):
    """erase's game. Its input is the rest, the predicted label and the scouts' probabilities."""

    def __init__(self, width: int, classes: int, suspicions: int) -> None:
        super().__init__()
        self.sizes = width, classes, suspicions
        self.features = mlp(sum(self.sizes), 128, 128, 128).append(nn.ReLU())
        self.linear, self.gate = nn.Linear(sum(self.sizes), 128), nn.Linear(classes, 128)
        self.move = nn.Linear(256, width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        rest, label, suspicion = x.split(self.sizes, dim=1)
        move = self.move(torch.cat([self.features(x), self.linear(x) * self.gate(label)], dim=1))
        z = rest + move + 0.35 * torch.randn_like(move)
        surprise = suspicion - label @ (
            label.T @ suspicion / label.sum(dim=0).clamp(min=1)[:, None]
        )
        others = (label @ label.T > 0) & (rest[:, :1] != rest[:, :1].T)
        closeness = torch.where(others, (2 * z @ z.T - z.square().sum(dim=1)) / 2.5, -1e9)
        agreement = (closeness.softmax(dim=1) @ surprise * surprise).sum(dim=1).mean()
        return torch.cat([label, z], dim=1), move.square().mean() + agreement


class Quadratic(nn.Module):
    """erase's adversary: an MLP beside two quadratic forms per predicted class."""

    def __init__(self, inputs: int, classes: int, outputs: int) -> None:
        super().__init__()
        self.classes, self.features = classes, mlp(inputs, 128, 128).append(nn.ReLU())
        self.forms, self.logits = nn.Linear(32, classes * 2 * 32), nn.Linear(130, outputs)
        nn.init.zeros_(self.forms.weight)

    def forward(self, x: Tensor) -> Tensor:
        slot, values = x[:, : self.classes].argmax(dim=1), x[:, self.classes : self.classes + 32]
        rows = torch.arange(len(x), device=x.device)
        own = self.forms(values).view(len(x), self.classes, 2, 32)[rows, slot]
        return self.logits(torch.cat([self.features(x), (own * values[:, None]).sum(dim=2)], dim=1))


def make_step(
    recipe: str,
    arrays: Sequence[np.ndarray],
    width: int,
    tau: float,
    batch_size: int,
    compiled: bool,
) -> Callable[[], None]:
    """One training step of `recipe` on (x, label, *attributes)."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, y, *private = (torch.as_tensor(array, device=device) for array in arrays)
    classes, sizes = int(y.max()) + 1, [int(values.max()) + 1 for values in private]
    ours, rounds = recipe in ("bottleneck", "erase"), ADVERSARY_STEPS[recipe]
    if recipe == "erase":
        encoder = Transport(width, classes, sum(sizes))
        parts = [x[:, :width], F.one_hot(y, classes), x[:, -sum(sizes) :].sigmoid()]
        x, width = torch.cat(parts, dim=1), width + classes
    elif recipe == "bottleneck":
        encoder = Bottleneck(x.shape[1], width)
    else:
        encoder = Selective(x.shape[1], width, tau) if "l2x" in recipe else Plain(x.shape[1], width)
    hidden = (64, 64) if recipe == "bottleneck" else ()
    given = width + classes * (recipe == "bottleneck")
    head = nn.Linear(width, classes).to(device)
    views = [given + ours * sum(sizes[:m]) for m in range(len(sizes))]
    adversaries = nn.ModuleList(
        Quadratic(view, classes, size) if recipe == "erase" else mlp(view, *hidden, size)
        for view, size in zip(views, sizes, strict=True)
    ).to(device)
    trained = [*encoder.to(device).parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(trained, 2e-3, fused=True)
    attacking = list(adversaries.parameters())
    adversary_optimizer = torch.optim.AdamW(attacking, 2e-3, (0.5, 0.999), fused=True)

    def attack(z: Tensor, rows: Tensor) -> Tensor:
        if recipe == "bottleneck":
            z = torch.cat([z, F.one_hot(y[rows], classes)], dim=1)
        total = 0
        for adversary, values, size in zip(adversaries, private, sizes, strict=True):
            target, weight, view = values[rows], None, z
            if ours:
                one_hot = F.one_hot(target, size)
                weight, z = 1 / one_hot.sum(dim=0).clamp(min=1), torch.cat([z, one_hot], dim=1)
            total = total + F.cross_entropy(adversary(view), target, weight)
        return total

    def forward(rows: Tensor) -> tuple[Tensor, Tensor]:
        z, penalty = encoder(x[rows])
        return z, F.cross_entropy(head(z), y[rows]) + penalty

    if compiled:
        torch.compiler.reset()
        forward, attack = (torch.compile(f, dynamic=False) for f in (forward, attack))

    def step() -> None:
        rows = torch.randint(len(x), (batch_size,), device=device)
        z, loss = forward(rows)
        for parameter in attacking:
            parameter.requires_grad_(True)
        for _ in range(rounds):
            adversary_optimizer.zero_grad()
            attack(z.detach(), rows).backward()
            adversary_optimizer.step()
        for parameter in attacking:
            parameter.requires_grad_(False)
        if rounds:
            loss = loss - 0.1 * attack(z, rows)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def wait() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
