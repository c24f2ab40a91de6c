"""Columns of raw text, and the ways in which a method can read them."""

import collections
import dataclasses
import math
import re
from typing import Any, Literal

import numpy as np

from privjax.data.cells import plain
from privjax.data.paths import local_path
from privjax.data.rows import allocate
from privjax.data.sequences import Sequences
from privjax.features.embedding import as_texts, embed_sentences, embed_tokens
from privjax.features.featurizer import Context, Embedded, Features, Featurizer, hash_each
from privjax.features.pretrained import TextModel, load_text_model

VOCABULARY = 10_000
_MAX_WORDS = 256
_END, _UNKNOWN = 0, 1


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a method wants of a text.

    Attributes:
      unit: a sentence model's vector, that model's token features, or word numbers.
      keep: the share of a text's terms that is left to embed, by tf-idf; None for the text as is.
    """

    unit: Literal["sentence", "token", "word"] = "sentence"
    keep: float | None = None

    def column(self, name: str, training: Any, model: str) -> Featurizer:
        """A column that reads so. Word statistics come from the `training` texts alone."""
        if self.unit == "word":
            return Words.of(name, as_texts(training))
        loaded = load_text_model(model)
        model = str(folder.absolute()) if (folder := local_path(model)).is_dir() else model
        if self.unit == "token":
            return Tokens(name, loaded.bert.width, model, loaded.fingerprint)
        idf = None if self.keep is None else _idf(as_texts(training))
        return Sentences(name, loaded.bert.width, model, loaded.fingerprint, self.keep, idf)


class Text(Featurizer):
    """A text fixes its noise by its characters, whatever its case and spacing."""

    @property
    def hashes_cells(self) -> bool:
        return True

    def row_hash(self, cells: list[str]) -> np.ndarray:
        return hash_each(plain(text).encode() for text in cells)


@dataclasses.dataclass(frozen=True)
class Pretrained(Text):
    """Text that goes through a frozen model, of which only the name and a fingerprint are kept."""

    KEYS = (*Text.KEYS, "model", "fingerprint")

    model: str
    fingerprint: str

    def load(self) -> TextModel:
        loaded = load_text_model(self.model)
        if loaded.fingerprint != self.fingerprint:
            raise ValueError(
                f"the text model {self.model} is not the one that this model was fitted with: its "
                "weights, tokenizer or pooling differ. Give the original's folder as text_model."
            )
        return loaded


@dataclasses.dataclass(frozen=True)
class Sentences(Pretrained, Embedded):
    """One vector per text.

    Attributes:
      idf: each term's weight, and under "" that of a term that training never saw.
    """

    KIND, KEYS = "sentences", (*Pretrained.KEYS, "keep", "idf")

    keep: float | None = None
    idf: dict[str, float] | None = None

    def decode(self, values: Any, first_row: int) -> list[str]:
        return as_texts(values)

    def embed(self, cells: list[str], unpacked: bool = False) -> np.ndarray:
        if self.keep is not None and self.idf is not None:
            cells = [top_terms(text, self.idf, self.keep) for text in cells]
        return embed_sentences(cells, self.load(), "bfloat16", unpacked=unpacked)


@dataclasses.dataclass(frozen=True)
class Tokens(Pretrained):
    """A vector per token, as float16. Those of a large corpus lie in a temporary file."""

    KIND = "tokens"

    def transform(self, values: Any, context: Context) -> Features:
        model, texts = self.load(), as_texts(values)
        parts = (model.tokenize(texts[at : at + 8192]) for at in range(0, len(texts), 8192))
        lengths = np.array([len(tokens) for part in parts for tokens in part], int)
        store = allocate((lengths.sum(), self.width), np.float16)
        first, filled = np.zeros_like(lengths), 0
        for rows, hidden in embed_tokens(texts, model, "bfloat16", context.progress):
            first[rows] = filled + lengths[rows].cumsum() - lengths[rows]
            store[filled : filled + len(hidden)] = hidden
            filled += len(hidden)
        return Features(Sequences(store, first, lengths), self.row_hash(texts))


@dataclasses.dataclass(frozen=True)
class Words(Text):
    """Each text's first words as numbers, and an end mark. Common words have low numbers."""

    KIND, KEYS = "words", (*Text.KEYS, "vocabulary")

    vocabulary: list[str]

    @classmethod
    def of(cls, name: str, texts: list[str]) -> "Words":
        counts = collections.Counter(word for text in texts for word in _terms(text))
        return cls(name, 1, [word for word, n in counts.most_common(VOCABULARY - 2) if n > 1])

    def transform(self, values: Any, context: Context) -> Features:
        texts = as_texts(values)
        number = {word: index for index, word in enumerate(self.vocabulary, start=2)}
        rows = [
            [*(number.get(word, _UNKNOWN) for word in _terms(text)[: _MAX_WORDS - 1]), _END]
            for text in texts
        ]
        lengths = np.array(list(map(len, rows)), int)
        flat = np.array([word for row in rows for word in row], np.int32)
        return Features(Sequences(flat, lengths.cumsum() - lengths, lengths), self.row_hash(texts))


def top_terms(text: str, idf: dict[str, float], keep: float) -> str:
    """`text` with only the share `keep` of its distinct terms that weigh most by tf-idf.

    >>> top_terms("The dress, the fit: lovely", {"the": 0.1, "fit": 1.0, "": 2.0}, keep=0.5)
    'dress lovely'
    """
    terms = _terms(text)
    weights = {term: n * idf.get(term, idf[""]) for term, n in collections.Counter(terms).items()}
    ranked = sorted(weights, key=weights.__getitem__, reverse=True)
    kept = set(ranked[: max(1, math.floor(round(keep * len(ranked), 6)))])
    return " ".join(term for term in terms if term in kept)


def _terms(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)?", text.casefold().replace("’", "'"))


def _idf(texts: list[str]) -> dict[str, float]:
    counts = collections.Counter(term for text in texts for term in dict.fromkeys(_terms(text)))
    return {t: 1 + math.log((1 + len(texts)) / (1 + n)) for t, n in (*counts.items(), ("", 0))}
