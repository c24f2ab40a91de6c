"""The papers' data sets and experiments, on small files of the original formats."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import privjax
from privjax import datasets
from privjax.cli.main import main
from privjax.datasets import morphology
from privjax.datasets.trustpilot import COUNTRIES
from privjax.metrics import f_s
from tests.conftest import finish

# A_P, A_S1, A_S2 and F_S of Biswas et al.'s Table 2.
TABLE_2 = """
.8674 .7292 .7168 .4200  .8194 .7113 .6928 .4371  .8694 .6849 .6920 .4587  .8726 .6804 .6546 .4818
.8711 .6564 .6465 .4979  .9840 .8956 .6992 .3525  .9851 .8647 .6735 .3896  .9593 .5435 .5764 .6038
.9596 .5291 .5420 .6260  .6995 .5757 .6256 .5093  .7072 .5749 .6249 .5119  .6861 .5384 .6045 .5290
.6861 .5376 .6017 .5303
"""


def test_f_s_gives_every_row_of_table_2():
    for task, *attacks, published in np.array(TABLE_2.split(), float).reshape(-1, 4):
        assert f_s(task, attacks) == pytest.approx(published, abs=1e-4)


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, reviews):
    folder, digits = tmp_path_factory.mktemp("data"), load_digits()
    images = np.pad(
        15 * digits.images.repeat(3, axis=1).repeat(3, axis=2), ((0, 0), (2, 2), (2, 2))
    )
    write_idx(folder / "mnist/train-images-idx3-ubyte.gz", images[:40])
    write_idx(folder / "mnist/train-labels-idx1-ubyte.gz", digits.target[:40])
    write_idx(folder / "morpho_mnist/plain/t10k-labels-idx1-ubyte.gz", digits.target[40:50])
    for kind, shade in {"plain": 1, "frac": 2}.items():
        write_idx(folder / f"morpho_mnist/{kind}/t10k-images-idx3-ubyte.gz", images[40:50] // shade)

    (folder / "trustpilot").mkdir()
    for index, country in enumerate(COUNTRIES):
        users = [
            {"user_id": str(n), "gender": "FM"[reviews.sex[n]], "birth_year": str(1950 + n % 45)}
            | {
                "reviews": [
                    {
                        "rating": 2 + 3 * int(reviews.y[n]),
                        "text": [reviews.x[n]],
                        "date": "2013-01-01",
                    }
                ]
            }
            for n in range(150 * index, 150 * index + 150)
        ]
        file = folder / f"trustpilot/{country}.auto-adjusted_gender.jsonl.tmp"
        file.write_text("\n".join(map(repr, users)))
    return folder


def test_trustpilot_as_released(tmp_path):
    (file := tmp_path / "united_states.jsonl").write_text(
        "{'user_id': '1', 'gender': u'F', 'birth_year': '1978', 'reviews': ["
        "{'rating': '5', 'text': [u'Caf\\xe9.', u'Good.'], 'date': '2013-05-01T10:00:00.1234567'},"
        "{'rating': 3, 'text': ['Poor'], 'date': '2014-05-01T10:00:00.123'},"
        "{'rating': 4, 'text': [], 'date': '2014-05-01'}, {'rating': None, 'text': None}]}\n\n"
        "{'user_id': '2', 'gender': None, 'reviews': [{'rating': 1, 'text': ['No']}]}\n"
        "{'user_id': '3', 'reviews': None}\n"
    )
    assert len(datasets.read_trustpilot([file])) == 5
    rows = datasets.read_trustpilot([file], "biswas")[["text", "sentiment", "age"]]
    assert rows.to_numpy().tolist() == [
        ["Café. Good.", "positive", "up to 35"],
        ["Poor", "negative", "over 35"],
    ]
    assert datasets.read_trustpilot([file], "alnasser").age.tolist() == ["35 to 45"] * 2
    file.write_text("{}\nopen('x')")
    with pytest.raises(ValueError, match="line 2"):
        datasets.read_trustpilot([file])


def test_morpho_mnist_takes_official_files_and_makes_the_rest(folder):
    table = datasets.load("morpho_mnist", folder)
    images, test = table["image"].astype(int), np.array(table["split"] == "test")
    np.testing.assert_array_equal(images[test][:10] // 2, images[test][10:])
    plain, fractured = np.split(images[~test].sum(axis=(1, 2)), 2)
    assert ((0.4 * plain < fractured) & (fractured < plain)).all()
    assert table["fracture"][~test].tolist() == ["plain"] * 40 + ["fractured"] * 40
    assert set(table["digit"].value_counts()) == {2}


def test_ham10000_from_an_archive_and_again_when_it_changes(tmp_path):
    (tmp_path / "ham10000").mkdir()
    with pytest.raises(FileNotFoundError, match=r"HAM10000_metadata\.csv\. Put it there from http"):
        datasets.load("ham10000", tmp_path)
    Image.new("RGB", (60, 45), "red").save(tmp_path / "a.jpg")
    with zipfile.ZipFile(tmp_path / "ham10000/part_1.zip", "w") as archive:
        archive.write(tmp_path / "a.jpg", "a.jpg")
    for row, age in {"30.0,unknown": "up to 30", "65.0,male": "over 60"}.items():
        metadata = f"lesion_id,image_id,dx,age,sex\nL,a,nv,{row}\n"
        (tmp_path / "ham10000/HAM10000_metadata.csv").write_text(metadata)
        table = datasets.load("ham10000", tmp_path)
        assert (table["age"][0], pd.isna(table["sex"][0])) == (age, "unknown" in row)
    np.testing.assert_allclose(table["image"][0, 14, 14], [255, 0, 0], atol=2)


def test_any_tfds_set_by_name(tmp_path):
    import tensorflow_datasets as tfds

    class TinyFlowers(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            size = tfds.features.Tensor(shape=(2,), dtype=np.float32)
            features = {"size": size, "kind": tfds.features.ClassLabel(names=["a", "b"])}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples(), "test": self._generate_examples()}

        def _generate_examples(self):
            return ((n, {"size": np.float32([n % 2, n]), "kind": n % 2}) for n in range(20))

    flags = (
        f"--data_dir={tmp_path} --label=kind --method=lr --steps=50 --noaudit --out={tmp_path}/m"
    )
    main(["fit", "--data=tfds:tiny_flowers", *flags.split()])
    assert privjax.load(tmp_path / "m").predict([[0, 4], [1, 5]]).tolist() == [0, 1]


def test_our_digits_match_the_official_ones(real_data):
    name = "t10k-images-idx3-ubyte.gz"
    ours = morphology.plain_and_fractured(datasets.read_idx(real_data / "mnist" / name)[:300], 0)
    for kind, images in zip(("plain", "frac"), ours, strict=True):
        official = pd.read_csv(real_data / f"morpho_mnist/{kind}/t10k-morpho.csv")[:300]
        for measure, values in morphology.measure(images).items():
            assert np.corrcoef(values, official[measure])[0, 1] > 0.9
            assert values.mean() == pytest.approx(official[measure].mean(), rel=0.04, abs=0.01)
    both = np.vstack(
        [datasets.read_idx(real_data / "morpho_mnist" / k / name) for k in ("plain", "frac")]
    )
    for slant, shares in {
        morphology.biswas_slant: [19, 39, 42],
        morphology.shear: [6, 72, 22],
    }.items():
        assert np.rint(np.bincount(morphology.slant_class(slant(both))) / 200).tolist() == shares


def test_every_experiment_runs_quickly_and_resumes(folder, tiny_bert, launch, tmp_path):
    """One process runs them all, so that they share its imports and compilations."""
    script = f"""
from pathlib import Path
from absl import flags
from experiments import compare, dp_bert, ppsl, sensitivity
from experiments.study import Study
flags.FLAGS.mark_as_parsed()
options = Path({str(folder)!r}), range(1), True, {str(tiny_bert)!r}
runs = compare.compare, sensitivity.sensitivity, dp_bert.dp_bert, ppsl.ppsl
for run, out in zip(runs, "aabc"):
    run(Study("trustpilot_biswas", options[0], Path(out), *options[1:]))
"""
    finish(launch("-c", script))
    results = pd.read_csv(tmp_path / "a/results.csv")
    assert results.method.tolist()[:5] == ["LR", "LR-TFIDF", "MT", "L2X", "L2X-MT"]
    assert results.F_S[0] == pytest.approx(
        f_s(results.A_P[0], results.loc[0, ["A_S1", "A_S2"]]), abs=1e-3
    )
    assert results.A_S2[0] > 0.9  # The texts give sex away, and LR hides nothing.
    assert len(list(tmp_path.glob("*/*.png"))) == 8

    flags = (
        f"--dataset=trustpilot_biswas --data_dir={folder} --out=a --quick --text_model={tiny_bert}"
    )
    again = launch("-m", "experiments.compare", *flags.split())
    assert "Running" not in again.communicate()[1]
    assert again.returncode == 0
