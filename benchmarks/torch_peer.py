"""The same models and updates in PyTorch, written for speed.

Data lives in tensors, the optimisers are fused, the encoder runs once per step, and frozen
adversaries get no parameter gradients. It skips privjax's running average of the weights. The
Gumbel mask is the direct form, as in the published implementations.

On a GPU, whole steps are recorded in one CUDA graph, with their batches' draws and optimisers.
A graph's shapes are fixed, so there texts are padded to the longest of the corpus.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.flop_counter import FlopCounterMode

ADVERSARY_STEPS = {"lr": 0, "mt": 1, "l2x": 0, "l2x_mt": 3, "bottleneck": 1, "erase": 0}
ADVERSARY_STEPS |= {"dp_bert": 1, "ppsl": 1, "adv_all": 1}
HEADS = {"ppsl": (64,), "adv_all": (300,)}
ADVERSARIES = {"bottleneck": (64, 64), "ppsl": (64, 64), "dp_bert": (32,), "adv_all": (300,)}
DRAWS = 4
STEPS_PER_GRAPH = 5


class Form(NamedTuple):
    """A way to run the step."""

    compiled: bool = False
    graph: bool = False


FORMS = {
    "eager": Form(),
    "compiled": Form(compiled=True),
    "graph": Form(graph=True),
    "compiled graph": Form(compiled=True, graph=True),
}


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
        noise = uniform.log_().neg_().log_().mul_(-10)
        relaxed = noise.add_(10 * self.selector(x)[:, None]).softmax(dim=-1).max(dim=1).values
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


class Critic(nn.Module):
    def __init__(self, width: int, classes: int, outputs: int) -> None:
        super().__init__()
        self.first, self.label = nn.Linear(width, 192), nn.Linear(classes, 96, bias=False)
        self.second, self.last = nn.Linear(96, 96), nn.Linear(192 + width, outputs, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, z: Tensor, label: Tensor, lean: Tensor) -> tuple[Tensor, Tensor]:
        """Its values, and their gradient along `lean`, by hand so that all of it compiles."""
        first, roots = self.first(z).chunk(2, dim=1)
        first = first + self.label(label)
        second = self.second(F.silu(first))
        values = self.last(torch.cat([F.silu(second), 0.3 * (roots.square() - 1), z], dim=1))
        hidden, squares, linear = (lean @ self.last.weight).split([96, 96, z.shape[1]], dim=1)
        hidden = (hidden * _silu_slope(second)) @ self.second.weight * _silu_slope(first)
        return values, torch.cat([hidden, 0.6 * squares * roots], 1) @ self.first.weight + linear


def _silu_slope(x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return gate * (1 + x * (1 - gate))


class Transport(nn.Module):
    """erase's encoder. It takes the residual, the predicted label and the lean."""

    def __init__(self, width: int, classes: int, leans: int) -> None:
        super().__init__()
        self.sizes = width, classes, leans
        self.critics = nn.ModuleList(Critic(*self.sizes) for _ in range(3))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        residual, label, lean = x.split(self.sizes, dim=1)
        z, loss = residual + 0.4 * torch.randn_like(residual), 0.0
        for critic in self.critics:
            values, move = critic(z, label, lean)
            gain = (lean * values).sum() - 0.05 * values.square().mean(dim=1).sum()
            z, loss = z - move.detach(), loss + (move.square().sum() / 2 - gain) / len(z)
        return torch.cat([label, z + 0.3 * torch.randn_like(z)], dim=1), loss


class Laplace(Plain):
    def __init__(self, features: int, width: int) -> None:
        super().__init__(features, width)
        self.slack = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        z = self.code(F.dropout(x, 0.1))
        norm = z.abs().sum(dim=1, keepdim=True) + 1e-6
        z = (z * norm.tanh() / norm).repeat(DRAWS, 1)
        r = torch.rand_like(z) - 0.5
        return z - self.slack.abs().exp() * r.sign() * torch.log1p(-1.9999 * r.abs()), 0.0


class Recurrent(nn.Module):
    """PPSL's client, on packed sequences so that no padding is computed. It takes row numbers."""

    def __init__(self, lengths: Tensor, width: int) -> None:
        super().__init__()
        self.lengths, self.code = lengths.cpu(), mlp(128, 128, width)
        first, place = (lengths.cumsum(0) - lengths)[:, None], torch.arange(int(lengths.max()))
        last = first + lengths[:, None] - 1
        self.forwards = (first + place.to(first.device)).minimum(last)
        self.backwards, self.last = (last - place.to(first.device)).maximum(first), lengths - 1
        self.tokens = torch.randn(int(lengths.sum()), 384, device=lengths.device)
        self.gru = self.make_gru()

    def make_gru(self) -> nn.Module:
        return nn.GRU(384, 64, bidirectional=True)

    def finals(self, rows: Tensor) -> Sequence[Tensor]:
        order = pack_padded_sequence(self.forwards[rows], self.lengths[rows.cpu()], True, False)
        return list(self.gru(order._replace(data=self.tokens[order.data]))[1])

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        z = self.code(F.dropout(torch.cat(self.finals(rows), dim=1), 0.5)).tanh()
        return z + 0.5 * torch.randn_like(z), 0.0


class PaddedRecurrent(Recurrent):
    """Each direction reads a copy of its own, with the padding last."""

    def make_gru(self) -> nn.Module:
        return nn.ModuleList(nn.GRU(384, 64) for _ in range(2))

    @torch.compiler.disable  # It does not trace `nn.GRU`.
    def finals(self, rows: Tensor) -> Sequence[Tensor]:
        last = self.last[rows][None, :, None].expand(1, -1, 64)
        return [
            gru(self.tokens[order[rows].T])[0].gather(0, last)[0]
            for gru, order in zip(self.gru, (self.forwards, self.backwards), strict=True)
        ]


class TextCnn(nn.Module):
    """ADV-ALL's encoder. It takes row numbers, and if `ragged` pads to the batch's longest text."""

    def __init__(self, lengths: Tensor, ragged: bool) -> None:
        super().__init__()
        texts = [torch.randint(1, 10_000, (n,), device=lengths.device) for n in lengths.tolist()]
        self.texts, self.lengths = pad_sequence(texts, batch_first=True), lengths
        self.words, self.ragged = nn.Embedding(10_000, 50, padding_idx=0), ragged
        self.filters = nn.ModuleList(nn.Conv1d(50, 128, n, padding="same") for n in (3, 4, 5))

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        longest = int(self.lengths[rows].max()) if self.ragged else None
        x = self.words(self.texts[rows, :longest]).transpose(1, 2)
        return torch.cat([f(x).max(dim=2).values for f in self.filters], dim=1).relu(), 0.0


def make_step(
    recipe: str,
    arrays: Sequence[np.ndarray],
    width: int,
    tau: float,
    batch_size: int,
    form: Form,
) -> Callable[[], None]:
    """One step of `recipe` on (x, label, *attributes), which can be `recorded` if `form` says so.

    For a recipe that reads sequences, x holds their lengths.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, y, *private = (torch.as_tensor(array, device=device) for array in arrays)
    classes, sizes = int(y.max()) + 1, [int(values.max()) + 1 for values in private]
    chained, given_label = recipe == "bottleneck", recipe in ("bottleneck", "dp_bert", "ppsl")
    rounds, draws = ADVERSARY_STEPS[recipe], DRAWS if recipe == "dp_bert" else 1
    if recipe == "ppsl":
        encoder = (PaddedRecurrent if form.graph else Recurrent)(x, width)
    elif recipe == "adv_all":
        encoder, width = TextCnn(x, ragged=not form.graph), 384
    elif recipe == "dp_bert":
        encoder = Laplace(x.shape[1], width)
    elif recipe == "erase":
        encoder = Transport(width, classes, sum(sizes))
        parts = [x[:, :width], F.one_hot(y, classes), x[:, -sum(sizes) :].sigmoid()]
        x, width = torch.cat(parts, dim=1), width + classes
    elif recipe == "bottleneck":
        encoder = Bottleneck(x.shape[1], width)
    else:
        encoder = Selective(x.shape[1], width, tau) if "l2x" in recipe else Plain(x.shape[1], width)
    hidden, head = (
        ADVERSARIES.get(recipe, ()),
        mlp(width, *HEADS.get(recipe, ()), classes).to(device),
    )
    views = [width + given_label * classes + chained * sum(sizes[:m]) for m in range(len(sizes))]
    adversaries = nn.ModuleList(
        mlp(view, *hidden, size) for view, size in zip(views, sizes, strict=True)
    ).to(device)
    trained = [*encoder.to(device).parameters(), *head.parameters()]
    # On a GPU the compiler's own AdamW kernel beats the fused one, which it cannot trace.
    generated = form.compiled and form.graph
    options = {"foreach" if generated else "fused": True, "capturable": form.graph}
    optimizer = torch.optim.AdamW(trained, 2e-3, **options)
    attacking = list(adversaries.parameters())
    adversary_optimizer = torch.optim.AdamW(attacking, 2e-3, (0.5, 0.999), **options)
    update, update_adversaries = (
        torch.compile(each.step) if generated else each.step
        for each in (optimizer, adversary_optimizer)
    )

    def attack(z: Tensor, rows: Tensor) -> Tensor:
        if given_label:
            z = torch.cat([z, F.one_hot(y[rows], classes)], dim=1)
        total = 0
        for adversary, values, size in zip(adversaries, private, sizes, strict=True):
            target, weight, view = values[rows], None, z
            if chained or given_label:
                one_hot = F.one_hot(target, size)
                weight = 1 / one_hot.sum(dim=0).clamp(min=1)
                z = torch.cat([z, one_hot], dim=1) if chained else z
            total = total + F.cross_entropy(adversary(view), target, weight)
        return total

    def forward(rows: Tensor) -> tuple[Tensor, Tensor]:
        z, penalty = encoder(rows if x.ndim == 1 else x[rows[:batch_size]])
        return z, F.cross_entropy(head(z), y[rows]) + penalty

    if form.compiled:
        attack = torch.compile(attack, dynamic=False)
        if form.graph or x.ndim > 1:  # Otherwise batches of sequences differ in shape.
            forward = torch.compile(forward, dynamic=False)

    def step() -> None:
        rows = torch.randint(len(x), (batch_size,), device=device)
        rows = rows.repeat(draws) if draws > 1 else rows
        z, loss = forward(rows)
        for parameter in attacking:
            parameter.requires_grad_(True)
        for _ in range(rounds):
            adversary_optimizer.zero_grad()
            attack(z.detach(), rows).backward()
            update_adversaries()
        for parameter in attacking:
            parameter.requires_grad_(False)
        if rounds:
            loss = loss - 0.1 * attack(z, rows)
        optimizer.zero_grad()
        loss.backward()
        update()

    return step


def recorded(step: Callable[[], None]) -> Callable[[], None]:
    """`STEPS_PER_GRAPH` steps as one CUDA graph."""
    wait()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        for _ in range(STEPS_PER_GRAPH):
            step()
    # The graph refers to tensors that only `step` keeps alive.
    return lambda step=step: graph.replay()


def matrix_flops(step: Callable[[], None]) -> float:
    """The floating-point operations in a step's matrix products and convolutions."""
    with FlopCounterMode(display=False) as counter:
        for _ in range(3):
            step()
    return counter.get_total_flops() / 3


def wait() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
