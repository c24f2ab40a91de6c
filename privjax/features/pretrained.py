"""Reading a pretrained text model from the Hugging Face hub or a folder."""

import dataclasses
import functools
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np

from privjax import sharding
from privjax.data.paths import local_path
from privjax.layers.bert import Bert
from privjax.progress import Bar

# Each architecture's tokenizer, unless its files name one.
_TOKENIZERS = {
    "bert": "BertTokenizer",
    "distilbert": "BertTokenizer",
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_POOLINGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
}
_DISTILBERT_CONFIG = {
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}
# From the names in any of these checkpoints to one short set.
_RENAMES = {
    r"^(bert|roberta|distilbert)\.|(encoder|transformer)\.layer\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"attention\.(?:self\.)?([qkv])(?:uery|ey|alue|_lin)": r"\1",
    r"attention\.output\.dense|attention\.out_lin": "mix",
    r"attention\.output\.LayerNorm|sa_layer_norm": "mix_norm",
    r"intermediate\.dense|ffn\.lin1": "up",
    r"output\.dense|ffn\.lin2": "down",
    r"(output\.)?LayerNorm|output_layer_norm": "norm",
}


@dataclasses.dataclass(frozen=True, eq=False)
class TextModel:
    """A frozen encoder, its tokenizer, and how it makes one vector of a text.

    Attributes:
      tokenizer: a `tokenizers.Tokenizer` that keeps the first `length` tokens and does not pad.
    """

    bert: Bert
    params: dict[str, Any]
    tokenizer: Any
    length: int
    pooling: str
    normalise: bool
    lower_case: bool

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        texts = [text.lower() for text in texts] if self.lower_case else texts
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]

    @functools.cache  # noqa: B019
    def on_devices(self, dtype: Any) -> dict[str, Any]:
        """The parameters, with the dense kernels as `dtype`."""

        def cast(path: Any, array: np.ndarray) -> np.ndarray:
            return array.astype(dtype, copy=False) if path[-1].key.endswith("kernel") else array

        return sharding.place(
            {"params": jax.tree.map_with_path(cast, self.params)}, sharding.local_mesh()
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides an embedding, whatever the files are called."""
        rules = [self.bert.heads, self.bert.epsilon, self.length, self.pooling, self.normalise]
        words = sorted(self.tokenizer.get_vocab().items()), self.tokenize(["Café au LAIT, 你好"])
        digest = hashlib.sha256(json.dumps([rules, words]).encode())
        for array in jax.tree.leaves(self.params):
            digest.update(np.ascontiguousarray(array, "<f4").data)
        return digest.hexdigest()


def load_text_model(name: str | os.PathLike[str]) -> TextModel:
    """The model in the folder `name`, or of that name on the hub. The last two stay in memory."""
    folder = local_path(name)
    files = sorted(folder.rglob("*")) if (folder / "config.json").is_file() else []
    return _load(
        str(folder if folder.is_dir() else name),
        tuple((path, path.stat().st_mtime_ns) for path in files),
    )


@functools.lru_cache(2)
def _load(name: str, version: object) -> TextModel:
    folder = Path(name) if Path(name).is_dir() else _download(name)
    config, sentence = _config(folder, name), _json(folder / "sentence_bert_config.json")
    params = _params(folder, name, config)
    vocabulary, width = params["words"]["embedding"].shape
    depth, inner_width = config["num_hidden_layers"], len(params["0"]["up_bias"])
    positions, epsilon = len(params["positions"]["embedding"]), config.get("layer_norm_eps", 1e-12)
    heads = config["num_attention_heads"]
    bert = Bert(vocabulary, positions, width, inner_width, heads, depth, epsilon)

    tokenizer = _tokenizer(folder, config)
    length = min(sentence.get("max_seq_length") or tokenizer.model_max_length, positions)
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.enable_truncation(length)
    lower_case = sentence.get("do_lower_case", False)
    return TextModel(bert, params, backend, length, *_pooling(folder, name), lower_case)


def _download(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    try:
        folder = Path(hf_hub_download(name, "config.json", tqdm_class=Bar)).parent
        _config(folder, name)  # Refuse before fetching the weights.
        commit = folder.name
        return Path(snapshot_download(name, revision=commit, allow_patterns=_FILES, tqdm_class=Bar))
    except (OSError, errors.HFValidationError, errors.EntryNotFoundError) as error:
        raise OSError(
            f"the text model {name!r} is not a folder, and cannot be fetched from the Hugging Face "
            f"hub: {str(error).splitlines()[0]}"
        ) from None


def _config(folder: Path, name: str) -> dict[str, Any]:
    # `transformers.AutoConfig` would import torch wherever that is installed.
    if not (config := _json(folder / "config.json")):
        raise FileNotFoundError(f"{name} is not a text model: it has no config.json")
    config = {_DISTILBERT_CONFIG.get(key, key): value for key, value in config.items()}
    if (kind := config.get("model_type")) not in _TOKENIZERS:
        raise ValueError(
            f"{name} has the architecture {kind!r}; privjax runs {', '.join(_TOKENIZERS)}"
        )
    plain = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
    for key, value in plain.items():
        if config.get(key, value) != value:
            raise ValueError(f"{name} has {key}={config[key]!r}; privjax runs only {value!r}")
    return config


def _params(folder: Path, name: str, config: dict[str, Any]) -> dict[str, Any]:
    import safetensors.numpy

    if not (files := sorted(folder.glob("model*.safetensors"))):
        raise FileNotFoundError(f"{name} has no model.safetensors; no other format is read")
    try:
        stored = {k: v for file in files for k, v in safetensors.numpy.load_file(file).items()}
        return _arrange({_rename(key): array for key, array in stored.items()}, config)
    except (KeyError, safetensors.SafetensorError) as error:
        raise ValueError(f"the weights of {name} are damaged or incomplete: {error}") from None


def _rename(key: str) -> str:
    for pattern, replacement in _RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key


def _arrange(tensors: dict[str, np.ndarray], config: dict[str, Any]) -> dict[str, Any]:
    """The parameters of `Bert`."""

    def get(*names: str) -> np.ndarray:
        arrays = [tensors[name].astype(np.float32, copy=False) for name in names]
        return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]

    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": get(f"{name}.weight"), "bias": get(f"{name}.bias")}

    def layer(index: int) -> dict[str, Any]:
        params: dict[str, Any] = {name: norm(f"{index}.{name}") for name in ("mix_norm", "norm")}
        for name, parts in {"qkv": "qkv", "mix": ["mix"], "up": ["up"], "down": ["down"]}.items():
            params[f"{name}_kernel"] = get(*(f"{index}.{part}.weight" for part in parts))
            params[f"{name}_bias"] = get(*(f"{index}.{part}.bias" for part in parts))
        return params

    # RoBERTa counts positions from one past its padding token.
    first = config.get("pad_token_id", 1) + 1 if "roberta" in config["model_type"] else 0
    positions = get("embeddings.position_embeddings.weight")[first:]
    if config["model_type"] != "distilbert":
        positions = positions + get("embeddings.token_type_embeddings.weight")[0]
    return {
        "words": {"embedding": get("embeddings.word_embeddings.weight")},
        "positions": {"embedding": positions},
        "norm": norm("embeddings.norm"),
    } | {str(index): layer(index) for index in range(config["num_hidden_layers"])}


def _tokenizer(folder: Path, config: dict[str, Any]) -> Any:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That torch is missing.
    import transformers

    # As `AutoTokenizer` chooses, which would import torch wherever that is installed.
    named = _json(folder / "tokenizer_config.json").get("tokenizer_class")
    named = named or _TOKENIZERS[config["model_type"]]
    plain = named if named == "PreTrainedTokenizerFast" else named.removesuffix("Fast")
    if (kind := getattr(transformers, plain, None)) is None:
        raise ValueError(f"transformers has no tokenizer {named}, which {folder} names")
    return kind.from_pretrained(folder)


def _pooling(folder: Path, name: str) -> tuple[str, bool]:
    """A sentence model's pooling, and whether it normalises. A plain model's is the mean."""
    modules = {m["type"].split(".")[-1]: m["path"] for m in _json(folder / "modules.json")}
    if foreign := sorted(set(modules) - {"Transformer", "Pooling", "Normalize"}):
        raise ValueError(f"{name} has a {foreign[0]} module, which privjax does not run")
    if _json(folder / "config_sentence_transformers.json").get("default_prompt_name"):
        raise ValueError(f"{name} puts a prompt before each text, which privjax does not do")
    if "Pooling" not in modules:
        return "mean", False
    config = _json(folder / modules["Pooling"] / "config.json")
    flagged = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True]
    modes = np.ravel(config.get("pooling_mode") or [m for m in flagged if m != "include_prompt"])
    if len(modes) != 1 or (mode := _POOLINGS.get(modes[0], modes[0])) not in _POOLINGS.values():
        raise ValueError(f"{name} pools by {' and '.join(modes)}, which privjax does not do")
    return str(mode), "Normalize" in modules


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
