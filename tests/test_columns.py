"""How each kind of column is read, and which are left out."""

import io
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image
from scipy.sparse import coo_array, eye_array

import privjax
from privjax.cli.main import main
from privjax.data.dataset import Dataset
from privjax.data.images import decode
from privjax.features.embedding import as_texts
from privjax.features.pipeline import Pipeline
from privjax.features.text import Reading

ROWS, RNG = 200, np.random.default_rng(0)
A, X = RNG.normal(size=ROWS), RNG.normal(size=(ROWS, 3)).astype("f4")
Y, SEX, RACE, AGE = (RNG.integers(count, size=ROWS) for count in (2, 2, 4, 60))
GAP = np.arange(ROWS) % 7 == 0
DAYS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(300, size=ROWS), "D"))
FIT = "fit --data=t.csv --label=y --private=sex --method=mt --width=4 --steps=50 --noaudit"


def pipeline(x):
    return Pipeline.of(Dataset.of(x, Y, {"sex": SEX}), np.arange(ROWS), Reading(), "")


def features(x, new=None):
    return pipeline(x).read(x if new is None else new).vectors()


def left_out(**columns):
    private = {"sex": SEX, "race": RACE, "age": AGE}
    return Dataset.of(pd.DataFrame({"a": A} | columns), Y, private).left_out


@pytest.mark.parametrize(
    "column",
    [
        np.where(GAP, np.nan, AGE),
        np.ma.array(AGE, mask=GAP),
        [None if gap else age for gap, age in zip(GAP, AGE.tolist(), strict=True)],
        pd.Series(AGE, dtype="Int64").mask(GAP),
        pd.Series(AGE, dtype="int64[pyarrow]").mask(GAP),
        pa.array(AGE, mask=GAP),
        pl.Series(pa.array(AGE, mask=GAP)),
    ],
)
def test_a_missing_number_is_a_median_with_an_indicator(column):
    median = np.quantile(AGE[~GAP], 0.5, method="lower")
    np.testing.assert_array_equal(features({"c": column}), np.c_[np.where(GAP, median, AGE), GAP])


def test_a_masked_attribute_is_missing():
    codes = Dataset.of(X, Y, {"sex": np.ma.array(SEX, mask=GAP)}).private["sex"].codes
    np.testing.assert_array_equal(codes, np.where(GAP, -1, SEX))


def test_gaps_survive_saving_and_apply_and_keep_the_space(tmp_path):
    x = np.ma.array(X, mask=GAP[:, None] & [False, True, False])
    privjax.fit(x, Y, {"sex": SEX}, method="leace", steps=1, audit=False).save(tmp_path)
    model, new = privjax.load(tmp_path), np.where(GAP[:, None], np.nan, X)
    assert model.transform(new).shape == X.shape
    np.testing.assert_allclose(jax.jit(model.apply)(new), model.transform(new), atol=1e-5)


@pytest.mark.parametrize(
    "spell",
    [
        lambda days: days.dt.date,
        lambda days: days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda days: pa.array(days.dt.date),
        *(
            lambda days, form=form: days.dt.strftime(form)
            for form in ("%F", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y")
        ),
    ],
)
def test_dates_are_days_however_they_are_written(spell):
    days = (DAYS - pd.Timestamp(0)).dt.days.to_numpy()[:, None]
    np.testing.assert_array_equal(features({"c": spell(DAYS)}), days)
    np.testing.assert_array_equal(features({"c": DAYS}, {"c": spell(DAYS)}), days)


def test_a_date_that_reads_two_ways_follows_training_or_is_refused():
    one, expected = {"c": ["01/02/2024"]}, features({"c": DAYS}, {"c": ["2024-02-01"]})
    assert features({"c": DAYS.dt.strftime("%d/%m/%Y")}, one) == expected
    with pytest.raises(ValueError, match=r"column 'c'.*day or the month first"):
        features({"c": DAYS}, one)


@pytest.mark.parametrize(
    "column",
    [
        list(X),
        pd.Series(list(X)),
        pd.Series(X.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
        pl.Series(X),
        [str(row) for row in X.tolist()],
        [repr(list(row)) for row in X],
        [str(row) for row in X.astype(float)],
        coo_array(X),
    ],
)
def test_vectors_in_any_form(column):
    np.testing.assert_allclose(features({"c": column}), X, atol=1e-6)


@pytest.mark.parametrize("cell,cause", [("[1, 2]", "from 2 to 3"), ("[1 ... 2]", "cut short")])
def test_broken_vectors_get_their_cause(cell, cause):
    with pytest.raises(ValueError, match=f"column 'c'.*{cause}"):
        features({"c": [*map(str, X.tolist()[1:]), cell]})


def test_tensors_of_any_float_type():
    exact = np.round(4 * X)
    np.testing.assert_array_equal(features(jnp.asarray(exact, "bfloat16")), exact)
    tensor = pytest.importorskip("torch").tensor(exact, requires_grad=True)
    np.testing.assert_array_equal(features(tensor.bfloat16()), exact)


@pytest.mark.parametrize("column", [Y == 1, np.where(Y, "TRUE", "false"), pd.array(Y, "boolean")])
def test_booleans_equal_0_and_1(column):
    np.testing.assert_array_equal(
        features({"c": column}, {"c": Y}), features({"c": Y}, {"c": column})
    )


def test_long_whole_numbers_stay_exact_beside_a_gap():
    groups = [np.nan, *(2**60 + n for n in range(1, ROWS))]
    assert len(set(Dataset.of(X, Y, None, groups).groups)) == ROWS


def test_many_codes_stay_apart_and_near_those_that_begin_alike():
    codes = [f"{'NW'[n % 2]}{n % 150:03}" for n in range(ROWS)]
    rows = features({"c": codes}, {"c": [*codes[:150], "n000", "N00x", None]})
    assert len(np.unique(rows[:150], axis=0)) == 150
    assert (rows[150] == rows[0]).all()
    assert (rows[151, :64] == rows[0, :64]).all()
    assert not rows[152].any()


@pytest.mark.parametrize(
    "column,of",
    [
        (np.where(SEX, "F", "M"), "sex"),
        (np.where(GAP, np.nan, 2 - SEX), "sex"),
        (SEX ^ (np.arange(ROWS) < 2), "sex"),
        (RACE == 2, "race"),
        (2027 - AGE, "age"),
        (pd.cut(AGE, 3).astype(str), "age"),
        (pd.Timestamp("2027") - pd.to_timedelta(365 * AGE + np.arange(ROWS), "D"), "age"),
    ],
)
def test_a_copy_of_an_attribute_is_left_out(column, of):
    assert left_out(c=column) == {"c": f"copies the private {of!r}"}


def test_a_column_that_only_correlates_stays():
    columns = {"height": 10 * SEX + A, "tenure": AGE + 10 * A, "rare": np.arange(ROWS) < 2}
    assert not left_out(**columns, job=np.where(GAP, 1 - SEX, SEX), sorted=np.arange(ROWS) // 100)


def test_what_cannot_be_a_feature_is_left_out():
    names = ["".join(RNG.choice(list("abcdef"), 9)) for _ in range(ROWS)]
    columns = {
        "n": np.arange(ROWS),
        "user_id": Y,
        "name": names,
        "no": None,
        "tags": [["a"]] * ROWS,
    }
    assert list(left_out(**columns)) == list(columns)
    assert list(Dataset.of({"user_id": Y}).x) == ["user_id"]


def test_too_many_sparse_features_are_refused_before_they_are_made_dense():
    with pytest.raises(ValueError, match="1,000,000 features, and the limit"):
        privjax.fit(eye_array(100_000, 10**6), np.arange(100_000) % 2, method="lr")


@pytest.mark.parametrize(
    "dtype,white", [("u2", 65535), ("f4", 1), ("i4", 65535), ("i4", 2**31 - 1)]
)
def test_image_files_keep_their_range_also_inside_a_table(dtype, white):
    grey = RNG.integers(256, size=(1, 28, 28), dtype=np.uint8)
    Image.fromarray((grey[0] / 255 * white).astype(dtype)).save(file := io.BytesIO(), "tiff")
    cells = [file.getvalue(), {"bytes": file.getvalue(), "path": None}]
    np.testing.assert_array_equal(decode(cells), decode(grey.repeat(2, axis=0)))


def test_texts_are_cells_and_may_be_broken():
    assert as_texts(["a\ud83d", b"b\xff", None]) == ["a\ufffd", "b\ufffd", ""]
    assert as_texts(pl.DataFrame({"review": ["a"]})) == ["a"]
    for table in ({"p": "a"}, pd.DataFrame({"p": ["a"], "q": ["b"]})):
        with pytest.raises(ValueError, match="one column of strings"):
            as_texts(table)


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = [f"={n:04}" for n in range(ROWS)]
    return pd.DataFrame({"a": A, "day": DAYS, "y": Y, "sex": SEX, "gender": 1 + SEX, "key": ids})


def test_fit_shows_its_reading_and_transform_carries_only_what_is_not_private(
    table, capsys, caplog
):
    table.to_csv("t.csv", index=False)
    main(f"{FIT} --out=model".split())
    assert "features, as numbers: a\n  features, as dates: day" in capsys.readouterr().err
    assert "'gender' copies the private 'sex'" in caplog.text
    assert "'key' has mostly distinct text" in caplog.text

    model, transform = privjax.load("model"), "transform --model=model --data=t.csv"
    for name in ("z.parquet", "z.csv"):
        main(f"{transform} --carry=key --out={name}".split())
    expected = model.transform(table, carry="key")
    pd.testing.assert_frame_equal(pd.read_parquet("z.parquet"), expected, check_dtype=False)
    assert pd.read_csv("z.csv").key[1] == "'=0001"
    for name in ("sex", "Gender"):
        with pytest.raises(SystemExit, match="is private"):
            main(f"{transform} --carry={name} --out=other.csv".split())
    assert not Path("other.csv").exists()


def test_all_problems_come_at_once_with_their_flags(table):
    wrong = {"a": ["oops", *A[1:]], "day": "01/02/2024", "y": 1}
    table.assign(**wrong).to_csv("t.csv", index=False)
    with pytest.raises(SystemExit) as stop:
        main(f"{FIT} --out=model --group=person".split())
    for part in ("4 problems", "--categorical", "--date_order", "only the value 1", "'person'"):
        assert part in stop.value.code
