"""The text encoder against independent implementations, and raw text through `fit`."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.special import erf, softmax

import privjax
from privjax import methods
from privjax.features import embedding
from privjax.features.featurizer import Context
from privjax.features.pretrained import load_text_model
from privjax.features.text import Reading
from privjax.packing import Queue
from tests.conftest import WORDS, finish, write_bert

TEXTS = ["the dress was very good", "", "not a great fit " * 30, "Ça va? 你好 🙂", "bad"]


def reference(folder, text):
    """BERT's hidden states for one text, in plain float64."""
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    [ids] = load_text_model(folder).tokenize([text])

    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    word, place, kind = (
        weights[f"embeddings.{name}_embeddings.weight"].astype(float)
        for name in ("word", "position", "token_type")
    )
    x = norm("embeddings", word[ids] + place[: len(ids)] + kind[0])
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        names = (f"{layer}.attention.self.{name}" for name in ("query", "key", "value"))
        heads = zip(*(np.split(dense(name, x), 4, axis=1) for name in names), strict=True)
        mixed = np.hstack([softmax(q @ k.T / 8**0.5, axis=1) @ v for q, k, v in heads])
        x = norm(f"{layer}.attention.output", x + dense(f"{layer}.attention.output.dense", mixed))
        inner = dense(f"{layer}.intermediate.dense", x)
        inner *= (1 + erf(inner / 2**0.5)) / 2
        x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", inner))
    return x


def as_sentence_model(folder, pooling, *more):
    kinds = ["Transformer", "Pooling", *more]
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12}')
    return folder


def test_packed_texts_get_the_vectors_that_they_get_alone(tiny_bert, monkeypatch):
    monkeypatch.setattr(embedding, "_WINDOW", {jax.default_backend(): 64})
    rng = np.random.default_rng(0)
    texts = TEXTS + [" ".join(rng.choice(WORDS, n)) for n in rng.integers(45, size=150)]
    expected = np.stack([reference(tiny_bert, text).mean(axis=0) for text in texts])
    exact = privjax.embed_text(texts, tiny_bert, dtype="float32")
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    assert 1e-4 < np.abs(privjax.embed_text(texts, tiny_bert) - expected).max() < 0.05


@pytest.mark.parametrize(
    "config,pool",
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda h: h[0]),
        ({"pooling_mode": "max", "include_prompt": True}, lambda h: h.max(axis=0)),
    ],
)
def test_a_sentence_model_is_pooled_normalised_and_cut_as_it_declares(tmp_path, config, pool):
    folder = as_sentence_model(write_bert(tmp_path), config, "Normalize")
    assert len(reference(folder, TEXTS[2])) == 12
    expected = np.stack([pool(reference(folder, text)) for text in TEXTS])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    vectors = privjax.embed_text(TEXTS, folder, dtype="float32")
    np.testing.assert_allclose(vectors, expected, atol=1e-5)


def test_token_features_are_each_texts_hidden_states(tiny_bert):
    tokens = Reading("token").column("text", TEXTS, str(tiny_bert)).transform(TEXTS, Context()).x
    for text, first, length in zip(TEXTS, tokens.first, tokens.lengths, strict=True):
        np.testing.assert_allclose(
            tokens.values[first:][:length], reference(tiny_bert, text), atol=0.1
        )


def test_missing_texts_are_empty_and_long_ones_keep_their_head(tiny_bert):
    texts = ["", None, np.nan, "good " * 38, "good " * 38 + "bad " * 100_000]
    vectors = privjax.embed_text(texts, tiny_bert, dtype="float32")
    np.testing.assert_allclose(vectors[[1, 2, 4]], vectors[[0, 0, 3]], atol=1e-5)
    assert privjax.embed_text([], tiny_bert).shape == (0, 32)
    with pytest.raises(ValueError, match="not one string"):
        privjax.embed_text("good", tiny_bert)


@pytest.mark.parametrize("seed", range(5))
def test_packing_places_every_token_once_and_in_order(seed):
    lengths = np.random.default_rng(seed).integers(1, 65, size=200)
    queue, cells = Queue(lengths), []
    while queue:
        cells += np.stack(queue.fill(3, 64), axis=2).reshape(-1, 2).tolist()
    for index, length in enumerate(lengths):
        assert cells[cells.index([index, 0]) :][:length] == [[index, n] for n in range(length)]
    assert lengths.sum() == sum(index >= 0 for index, _ in cells) > 0.9 * len(cells)


@pytest.mark.parametrize(
    "config,message",
    [
        ({"model_type": "mpnet"}, "architecture 'mpnet'"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"num_hidden_layers": 3}, "incomplete"),
    ],
)
def test_an_unsupported_model_is_refused(tmp_path, config, message):
    with pytest.raises(ValueError, match=message):
        privjax.embed_text(TEXTS, write_bert(tmp_path, **config))


def test_a_generic_tokenizer_is_read_from_its_file(tiny_bert, tmp_path):
    folder = write_bert(tmp_path)
    load_text_model(tiny_bert).tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    assert load_text_model(folder).tokenize(TEXTS) == load_text_model(tiny_bert).tokenize(TEXTS)


def test_a_module_that_would_change_the_vectors_is_refused(tmp_path):
    folder = as_sentence_model(write_bert(tmp_path), {"pooling_mode": "mean"}, "Dense")
    with pytest.raises(ValueError, match="Dense module"):
        privjax.embed_text(TEXTS, folder)


def test_a_saved_model_names_its_text_model_and_notices_another(reviews, tmp_path):
    options = {"method": methods.lr(width=4), "steps": 50, "audit": False}
    model = privjax.fit(reviews.x, reviews.y, text_model=write_bert(tmp_path / "bert"), **options)
    model.save(tmp_path / "model")
    assert sum(a.size for a in np.load(tmp_path / "model/arrays.npz").values()) < 300
    shutil.copytree(tmp_path / "bert", tmp_path / "moved")
    write_bert(tmp_path / "bert", seed=1)
    with pytest.raises(ValueError, match="not the one that this model was fitted with"):
        privjax.load(tmp_path / "model")
    moved = privjax.load(tmp_path / "model", text_model=tmp_path / "moved")
    assert (moved.predict(reviews.x) == reviews.y).mean() > 0.5


def test_texts_are_embedded_once_for_many_fits(reviews, tiny_bert, monkeypatch):
    counts, embed = [], embedding.embed_sentences

    def counted(texts, *arguments, **options):
        counts.append(len(texts))
        return embed(texts, *arguments, **options)

    monkeypatch.setattr("privjax.features.text.embed_sentences", counted)
    table = pd.DataFrame({"review": reviews.x, "stars": np.arange(600) % 5})
    options = {"text": "review", "text_model": tiny_bert, "steps": 50}
    options |= {
        "methods": [methods.mt(gamma=gamma, width=4) for gamma in (0, 0.5)],
        "seeds": [0, 1],
    }
    assert len(privjax.fit_many(table, reviews.y, reviews.private, **options)) == 4
    assert counts == [600]


def test_under_differential_privacy_no_text_moves_another_by_a_bit(reviews, tiny_bert, monkeypatch):
    monkeypatch.setattr("privjax.model.model.laplace_release", lambda z, epsilon: z)

    options = {"text_model": tiny_bert, "steps": 50, "audit": False}
    private, plain = (
        privjax.fit(reviews.x, reviews.y, method=method, **options)
        for method in (methods.dp_bert(alpha=0, project=False), methods.original_bert())
    )

    def others_stay(model):
        first, second = (model.transform([text, *reviews.x])[1:] for text in TEXTS[1:3])
        return (first == second).all()

    assert others_stay(private)

    # Whether a text's place and its batch's shape show in its last bit depends on the processor.
    def exaggerated(*arguments, pooled=embedding._pooled):
        vectors = np.asarray(pooled(*arguments))
        return vectors + 1e-3 * (np.arange(vectors.shape[1])[:, None] + sum(vectors.shape))

    monkeypatch.setattr(embedding, "_pooled", exaggerated)
    assert others_stay(private)
    assert not others_stay(plain)


def test_word_statistics_come_from_the_training_rows_alone(reviews, tiny_bert):
    texts = [f"{text} row{index}" for index, text in enumerate(reviews.x)]
    model = privjax.fit(texts, reviews.y, method=methods.lr_tfidf(), text_model=tiny_bert, steps=50)
    assert sum(term.startswith("row") for term in model.columns[0].idf) == 480


def test_a_method_for_text_refuses_vectors(toy):
    with pytest.raises(ValueError, match="ppsl needs raw text"):
        privjax.fit(toy.x, toy.y, toy.private, method=methods.ppsl())


def test_the_command_line_takes_only_the_text_and_needs_no_torch(
    reviews, tiny_bert, launch, tmp_path
):
    table = {"Review": reviews.x, "y": reviews.y, "sex": reviews.sex, "age": np.arange(600) % 50}
    pd.DataFrame(table).to_csv(tmp_path / "a.csv", index=False)
    fit = "fit --data=a.csv --text=review --label=y --method=lr --steps=50 --noaudit --out=m"
    fit += f" --text_model={tiny_bert}"
    script = f"""
import sys
from privjax.cli.main import main
main({fit.split()})
main("predict --model=m --data=a.csv --out=p.csv".split())
assert not {{"torch", "tensorflow_datasets", "opendp"}} & set(sys.modules)
"""
    finish(launch("-c", script))
    assert [column.name for column in privjax.load(tmp_path / "m").columns] == ["review"]
    assert len(pd.read_csv(tmp_path / "p.csv")) == 600


def test_minilm_agrees_with_vectors_recorded_from_sentence_transformers(hub):
    record = json.loads((Path(__file__).parent / "saved/minilm.json").read_bytes())
    texts, expected = [text * times for text, times in record["texts"]], np.array(record["vectors"])
    np.testing.assert_allclose(privjax.embed_text(texts, dtype="float32"), expected, atol=1e-4)
    assert (privjax.embed_text(texts) * expected).sum(axis=1).min() > 0.999


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_hidden_states_agree_with_transformers(hub, name):
    pytest.importorskip("torch")
    from transformers import AutoModel, AutoTokenizer

    texts = [*TEXTS, "A long one. " * 200]
    theirs, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    for rows, hidden in embedding.embed_tokens(texts, load_text_model(name), "float32"):
        inputs = (tokenizer(texts[row], truncation=True, return_tensors="pt") for row in rows)
        expected = np.vstack([theirs(**each).last_hidden_state[0].detach() for each in inputs])
        print(name, "differs by at most", np.abs(hidden - expected).max())
        np.testing.assert_allclose(hidden, expected, atol=1e-3)
