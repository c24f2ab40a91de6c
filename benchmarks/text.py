"""Time `privjax.embed_text` beside sentence-transformers and ONNX Runtime.

    python -m benchmarks.text --data=reviews.csv --column=text --counts=1,100,20000

Every timing has a process of its own. "Cold" covers imports, loading the model from the local
cache, compilation and one call. "Warm" is the best of three more calls, and is taken only
if a call is quick. The variant "tokenizer" does nothing else, and so bounds them all.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np
from absl import app, flags

from benchmarks.harness import in_fresh_process, report, seconds

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
_MAX_REPEATED_SECONDS = 50
Embed = Callable[[list[str]], np.ndarray]


def privjax(model: str, dtype: str, batch_size: int) -> Embed:
    from privjax import embed_text

    return lambda texts: embed_text(texts, model, dtype=dtype)


def sentence_transformers(model: str, dtype: str, batch_size: int) -> Embed:
    from sentence_transformers import SentenceTransformer

    loaded = SentenceTransformer(model, model_kwargs={"dtype": dtype})
    return lambda texts: loaded.encode(texts, batch_size=batch_size)


def tokenizer(model: str, dtype: str, batch_size: int) -> Callable[[list[str]], None]:
    from transformers import AutoTokenizer

    backend = AutoTokenizer.from_pretrained(model).backend_tokenizer
    backend.no_padding()
    backend.enable_truncation(256)
    return lambda texts: backend.encode_batch_fast(texts) and None


def onnx_runtime(model: str, dtype: str, batch_size: int) -> Embed:
    """Batches of texts with about as many tokens, so that little is padding."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(ONNX_MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def embed(texts: list[str]) -> np.ndarray:
        tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order, vectors = np.argsort(list(map(len, tokens))), np.empty((len(texts), 384), "f4")
        for rows in np.split(order, range(batch_size, len(texts), batch_size)):
            ids = np.array(
                [tokens[r] + [0] * (len(tokens[rows[-1]]) - len(tokens[r])) for r in rows]
            )
            mask = np.sign(ids)
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            vectors[rows] = (mask[:, None].astype("f4") @ session.run(None, feed)[0])[:, 0]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


VARIANTS = {
    "privjax": (privjax, "bfloat16"),
    "privjax-float32": (privjax, "float32"),
    "st-bfloat16": (sentence_transformers, "bfloat16"),
    "st-float32": (sentence_transformers, "float32"),
    "onnx": (onnx_runtime, "float32"),
    "tokenizer": (tokenizer, ""),
}


def measure(variant: str, model: str, sizes: list[int], texts: list[str]) -> dict[str, object]:
    """At the batch size that is fastest when warm. The cold time is that of the first size."""
    make, dtype = VARIANTS[variant]
    start = time.perf_counter()
    vectors = make(model, dtype, sizes[0])(texts)
    result = {"cold_s": time.perf_counter() - start, "vectors": vectors}
    if result["cold_s"] < _MAX_REPEATED_SECONDS:
        embeds = {size: make(model, dtype, size) for size in sizes}
        warm = {
            size: min(seconds(embed, texts) for _ in range(3)) for size, embed in embeds.items()
        }
        result |= {"warm_s": min(warm.values()), "batch": min(warm, key=warm.get)}
    return result


def main(argv: Sequence[str]) -> None:
    import pandas as pd

    options, results = flags.FLAGS, []
    corpus = pd.read_csv(options.data)[options.column].dropna().sample(frac=1, random_state=0)
    for count in map(int, options.counts):
        texts, reference = corpus[:count].tolist(), None
        for variant, *sizes in (name.split(":") for name in options.variants):
            sizes = list(map(int, sizes or [32]))
            result = in_fresh_process(measure, variant, options.model, sizes, texts)
            if (vectors := result.pop("vectors")) is not None:
                vectors = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
                reference = vectors if reference is None else reference
                cosines = (vectors * reference).sum(axis=1)
                result["1 - cosine, in millionths"] = 1e6 * (1 - cosines.min())
            results.append({"texts": len(texts), "variant": variant, "batch": sizes[0]} | result)
    report(results, options.out)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "a CSV file", required=True)
    flags.DEFINE_string("column", "text", "its column of texts")
    flags.DEFINE_list("counts", ["1", "100", "20000"], "how many texts")
    flags.DEFINE_list(
        "variants", list(VARIANTS), "each as NAME, or NAME:SIZE:... to try batch sizes"
    )
    flags.DEFINE_string("model", MODEL, "MiniLM's name or folder, for all but ONNX Runtime")
    flags.DEFINE_string("out", None, "a JSON file for the results")
    app.run(main)
