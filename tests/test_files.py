"""Tables as people save them."""

import gzip

import numpy as np
import pandas as pd
import pytest

import privjax
from privjax.data.cells import plain
from privjax.data.output import to_csv

CLEAN = pd.DataFrame(
    {
        "income": [1.5, 20.25, -3.0, 4.0],
        "country": ["NA", "DK", "NA", "SE"],
        "sex": ["Male", "Female", "Male", "Male"],
        "note": ['a "b", c', "two\nlines", "=1+1", "Größe"],
    }
)
CSV = CLEAN.to_csv(index=False)
FORMS = {
    "tabs.tsv": CLEAN.to_csv(index=False, sep="\t"),
    "bom.csv": "\ufeff" + CLEAN.to_csv(index=False, lineterminator="\r\n"),
    "blank.csv": CSV.replace("\n20.25", "\n\n,,,\n20.25") + "\n\n",
    "title.csv": "Survey of 2026\n\n" + CSV,
    "padded title.csv": "Survey of 2026,,,\n,,,\n" + CSV,
    "header.csv": CSV.replace("income,country,sex", "Income , COUNTRY,Sex"),
    "labels.csv": CSV.replace("SE,Male", "SE, male "),
    "accents.csv": CSV.replace("ö", "o\N{COMBINING DIAERESIS}"),
    "endings.csv": CSV.replace("\n20.25", "\r\n  \n20.25"),
    "joined.csv": "".join("\ufeff" + CLEAN[at : at + 2].to_csv(index=False) for at in (0, 2)),
    "spark.csv": CSV.replace('""', '\\"'),
    "stop.csv": CSV.replace("SE,Male", "SE,\uff2dale."),
    "units.csv": CSV.replace("note\n", "note\nEUR,,,\n"),
    "total.csv": CSV + "22.75,Total,,\n",
    "order.csv": CLEAN.iloc[:, ::-1].to_csv(index=False),
    "lines.jsonl": "\ufeff" + CLEAN.to_json(orient="records", lines=True) + "\n",
}


def assert_clean(path, **options):
    table = privjax.read_table(path, names=list(CLEAN), **options)
    assert {name: list(table[name]) for name in table} == CLEAN.to_dict("list")


@pytest.mark.parametrize("name", FORMS)
def test_text_files(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    assert_clean(tmp_path / name)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(FORMS[name].encode()))
    assert_clean(tmp_path / f"{name}.gz")


@pytest.mark.parametrize("between", ["", "\n", ",\n", "  \n", "\ufeffA, b\n", '"a","b"\r\n'])
def test_a_file_without_quotes_is_read_by_the_same_rules(tmp_path, between):
    (tmp_path / "a.csv").write_bytes(f'"a","b"\r1, x\r\n{between}2,é\n'.encode())
    table = privjax.read_table(tmp_path / "a.csv")
    assert {name: list(table[name]) for name in table} == {"a": [1, 2], "b": ["x", "é"]}


def test_a_workbook_with_a_title(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        CLEAN.to_excel(book, index=False, startrow=2)
        book.sheets["Sheet1"]["A1"] = "Survey of 2026"
        book.sheets["Sheet1"]["D6"].data_type = "s"
    assert_clean(tmp_path / "a.xlsx")


def test_parquet_without_its_index(tmp_path):
    CLEAN.set_axis([7, 3, 9, 1]).to_parquet(tmp_path / "a.parquet")
    assert_clean(tmp_path / "a.parquet")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_decimal_commas_and_other_encodings_need_no_flag(tmp_path, encoding):
    CLEAN.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",", encoding=encoding)
    assert_clean(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "content,numbers",
    [
        ("a;b\n1.234,5;1\n2;1\n", [1234.5, 2]),
        ("a;b\n1.234;0,5\n2;1\n", [1234, 2]),
        ("a;b\n1,234;0,5\n2;1\n", [1.234, 2]),
        ("a;b\n1,234;0.5\n2;1\n", [1234, 2]),
        ("a;b\n1.234;1\n2;1\n", [1.234, 2]),
        ("a;b\n$1,234.50;1\n($2.00);1\n", [1234.5, -2]),
        ("a;b\n12.5%;1\n\N{MINUS SIGN}2 %;1\n", [0.125, -0.02]),
        (f"a;b\n{2**60 + 1};1\nNA;1\n", [2**60 + 1]),
    ],
)
def test_numbers_as_people_write_them(tmp_path, content, numbers):
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert privjax.read_table(tmp_path / "a.csv")["a"].dropna().tolist() == numbers


def test_a_comma_that_reads_two_ways_needs_the_flag(tmp_path):
    (tmp_path / "a.csv").write_text("a;b\n1,234;1\n2;1\n")
    with pytest.raises(ValueError, match=r"column 'a'.*--decimal"):
        privjax.read_table(tmp_path / "a.csv")
    assert [privjax.read_table(tmp_path / "a.csv", decimal=d)["a"][0] for d in ".,"] == [
        1234,
        1.234,
    ]


def test_parquet_parts_come_in_order_with_their_folders_columns(tmp_path):
    for part in range(12):
        (folder := tmp_path / f"half={part // 6}").mkdir(exist_ok=True)
        pd.DataFrame({"n": [part]}).to_parquet(folder / f"part-{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    for path in (tmp_path, tmp_path / "*/part-*.parquet"):
        table = privjax.read_table(path)
        assert (list(table["n"]), list(table["half"])) == ([*range(12)], [0] * 6 + [1] * 6)
    pd.DataFrame({"m": [0]}).to_parquet(tmp_path / "other.parquet")
    with pytest.raises(ValueError, match="has the column 'm'"):
        privjax.read_table(tmp_path)


def test_letters_that_differ_in_case_are_not_merged_unasked(tmp_path):
    (tmp_path / "a.csv").write_text("letter,n\na,1\nA,2\n")
    with pytest.raises(ValueError, match="both 'a' and 'A'"):
        privjax.read_table(tmp_path / "a.csv")
    assert privjax.read_table(tmp_path / "a.csv", verbatim=["letter"])["letter"].tolist() == [
        "a",
        "A",
    ]


@pytest.mark.parametrize(
    "content,message",
    [
        (CSV.replace("4.0", "#DIV/0!"), "data row 4 has '#DIV/0!'"),
        ("income,sex\n1,f\n2\n3,m\n", "fields is 2 in the header, but 1 in line 3"),
        ("income,sex\n1,f,\n2,m,\n3,m,\n", "fields is 2 in the header, but 3 in line 2"),
        ("income,sex\n1,f\nincome,sex,age\n" + "2,m,40\n" * 9, "line 3 is a second header"),
        ("income,sex\n1,f\nsex,income\nm,2\n", "line 3 is a second header"),
        ("income,age\n1,30\nincome,age,sex\n2,40,m\n", "line 1 begins a table above"),
        ("income;sex\n1;f\nincome,sex\n2,m\n3,f\n", "line 1 begins a table above"),
        ("0,9,m\n1,30,f\nincome,age,sex\n2,40,m\n", "line 1 begins a table above"),
        ('income,sex\n1,"f\n2,m\n3,f\n', 'line 2 begins with "'),
        ('income,sex\n1,"f\n2,m\n3,f"\n4,m\n', 'line 2 begins with "'),
        ('income\tsex\n1\t"f\n2\t5" m\n', 'line 2 begins with "'),
        ("", "is empty"),
    ],
)
def test_what_cannot_be_read_gets_its_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content.encode())
    with pytest.raises(ValueError, match=message):
        privjax.read_table(tmp_path / "a.csv", names=["income", "sex"])


@pytest.mark.parametrize("names", [[], ["text"]])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", None])
def test_whatever_the_texts_hold_every_row_comes_back(tmp_path, delimiter, names):
    rng, pieces = np.random.default_rng(0), ["a", "b c", *"''\",;|\t\n\\#", "''", "\r\n"]
    for count in [3, 3, 3, 10, 10, 10, 300]:
        texts = ["".join(rng.choice(pieces, rng.integers(4))) + "z" for _ in range(count)]
        texts[0], texts[-1] = "'tis a fine coat", "it suits the kids'"
        frame = pd.DataFrame({"text": texts} | ({"n": range(count)} if delimiter else {}))
        frame.to_csv(tmp_path / "a.csv", index=False, sep=delimiter or ",", lineterminator="\r\n")
        table = privjax.read_table(tmp_path / "a.csv", names=names)
        assert list(map(plain, table["text"])) == list(map(plain, texts))


@pytest.mark.parametrize(
    "name,content,texts",
    [
        ("a.tsv", 'n\ttext\n1\t"Great" coat\n2\t5" heel\n', ['"Great" coat', '5" heel']),
        ("a.csv", "text\nplain\nwarm, soft\ncold, hard\n", ["plain", "warm, soft", "cold, hard"]),
        ("a.csv", "Survey\n\nn;text\n1;warm\n", ["warm"]),
        ("a.csv", "sep=,\nn,text,m\n1,warm,1\n2,cold,2\n", ["warm", "cold"]),
        ("a.csv", 'text\nwarm\n""\n', ["warm", ""]),
        ("a.jsonl", '{"n": 1, "text": "warm"}\n{"text": null}\n{}\n', ["warm", "", ""]),
    ],
)
def test_loosely_written_and_empty_rows_are_kept(tmp_path, name, content, texts):
    (tmp_path / name).write_text(content)
    assert privjax.read_table(tmp_path / name)["text"].fillna("").tolist() == texts


def test_rows_that_only_resemble_units_or_totals_are_kept(tmp_path):
    (tmp_path / "a.csv").write_text("n,cover\nNA,\n1,part\n2,part\n7,Total\n")
    assert len(privjax.read_table(tmp_path / "a.csv")["n"]) == 4


def test_a_lone_column_keeps_its_blank_rows(tmp_path):
    (tmp_path / "a.csv").write_text("text\nfirst\n\nthird\n\n")
    assert privjax.read_table(tmp_path / "a.csv")["text"].fillna("").tolist() == [
        "first",
        "",
        "third",
    ]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.npz", "a.npy", "a.jsonl", "a.csv.gz"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        privjax.read_table(tmp_path / name)


def test_text_in_a_csv_is_no_formula_and_numbers_stay_numbers():
    frame = pd.DataFrame({"=name": ["=1+1", "@a", " -b", "c"], "n": [-1, 2, 3, 4]})
    assert to_csv(frame).decode().splitlines() == ["'=name,n", "'=1+1,-1", "'@a,2", "' -b,3", "c,4"]


@pytest.mark.parametrize(
    "name,rows,column,missing",
    [
        ("isear.csv.gz", 7467, "text", 0),
        ("clothing_reviews.csv.gz", 23486, "Review Text", 845),
        ("trustpilot_denmark.csv", 824, "text", 0),
        ("ham10000/HAM10000_metadata.csv", 10015, "age", 57),
    ],
)
def test_real_files(real_data, name, rows, column, missing):
    values = privjax.read_table(real_data / name, wanted=column.__eq__)[column]
    assert (len(values), np.sum(values.isna())) == (rows, missing)
