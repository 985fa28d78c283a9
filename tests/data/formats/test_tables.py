"""Tables as people save them give the clean file's result, or a message that names the cause."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

import infobound as ib
from infobound.data import spool
from infobound.data.formats.tables import table

pytestmark = pytest.mark.usefixtures("here")

X = [[1.5, -2.25, 1200.0], [0.1, 3.0, 4.5], [7.0, 0.125, 6.0], [2.5, 1e-7, 8.0]]
Y = ["cat", "dog", "cat", "dog"]
HEADER = "a,b,c,label\n"
BODY = "1.5,-2.25,1200,cat\n0.1,3,4.5,dog\n7,0.125,6,cat\n2.5,1e-07,8,dog\n"
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(here):
    def load_text(text, **options):
        (here / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ib.load("t.csv", **options)

    return load_text


def check(data):
    assert (data.x.read().tolist(), data.y.tolist()) == (X, Y)


def each_line(change, text=CLEAN):
    return "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs with decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": each_line(lambda _, line: '"' + line.replace(";", '","') + '"', EUROPEAN),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "thousands": CLEAN.replace("1200", '"1,200.00"'),
    "European thousands": EUROPEAN.replace("1200", "1.200"),
    "typographic minus": CLEAN.replace("-2", "\u22122"),
    "title rows": "Export of run 7\nRate,1000\n\n" + CLEAN,
    "padded title": "Export,,,\n,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "units row": HEADER + "mV,mV,mV,\n" + BODY,
    "dashes for units": HEADER + "-,-,-,\n" + BODY,
    "commented header": "# " + CLEAN,
    "comments": "# made on Monday, by hand, in a hurry\n" + CLEAN + "# end\n",
    "blank lines": CLEAN.replace("\n", "\n\n,,,\n"),
    "header again": CLEAN.replace("7,0", HEADER + "7,0"),
    "total": CLEAN + "Total,1,2,\n",
    "footer": CLEAN + "\n4 rows exported\n",
    "other case": HEADER.upper().replace(",", " , ") + BODY,
    "padded cells": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "empty first columns": each_line(lambda _, line: ",," + line),
    "index column": each_line(lambda number, line: f"{number or ''},{line}"),
    "id and date columns": each_line(lambda n, line: f"{n},2024-01-0{n},{line}" if n else f"ID,when,{line}"),
    "numbered columns": "0,1,2,label\n" + BODY,
    "no header": BODY,
    "other label name": "a,b,c,species\n" + BODY,
}


@pytest.mark.parametrize("name", SAVED)
def test_as_people_save_it(load, name):
    check(load(SAVED[name]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4.5", ""), "Line 3 of t.csv has no value in the column 'c'"),
        (CLEAN.replace("1.5", "NaN"), "Line 2 of t.csv has no value in the column 'a'"),
        (CLEAN.replace("1.5", "oops"), "Line 2 of t.csv holds 'oops'"),
        (BODY.replace("1.5", "oops"), "Line 1 of t.csv holds 'oops'"),
        (CLEAN.replace("0.125", "inf"), "Line 4 .*'inf'"),
        (CLEAN.replace("6,cat", "6,"), "Line 4 .*no value in the column 'label'"),
        (CLEAN.replace("6,cat", "6,N/A"), "Line 4 .*no value"),
        (CLEAN.replace("8,dog", "8,<b>dog</b>&nbsp;"), "Spell them alike"),
        (CLEAN.replace("8,dog", "8,\x1b[31mdog\x1b[0m"), "Spell them alike"),
        (CLEAN.replace("8,dog", "8,Dog"), "'Dog' .row 3.*'dog'"),
        (CLEAN.replace("6,cat", '6,"cat'), "line 4 .*quotes"),
        (CLEAN[:-7], "Line 5 .*no value"),
        (CLEAN.replace("0.1,", "0,1,"), "Line 3 of t.csv has 5 cells"),
        (EUROPEAN.replace("0,1;", "0.1;"), "Line 3 of t.csv holds '0.1'"),
        ("a;label\n1.234;0\n12;1\n", "1.234, which may have"),
        ("a\tlabel\n1,234\t0\n12\t1\n", "1,234, which may have"),
        ("a,b,label\n1,5 mV,0\n2,6 mV,1\n", "'5 mV', and not plain numbers"),
        ("a,label,Label\n1,0,0\n2,1,1\n", "two columns"),
        ("a,label\n1,0.5\n2,1\n", "whole numbers"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (HEADER, "no rows|no columns of numbers"),
        ("\n\n", "no rows"),
    ],
)
def test_faults_are_named(load, text, message):
    with pytest.raises(ib.DataError, match=message):
        load(text)


def test_skipped_lines_and_columns_are_noted(load):
    assert load(CLEAN).notes == ()
    assert "skipped: 1, 2." in load(SAVED["title rows"]).notes[0]
    assert "ID (a row number); when (a counter or a clock)" in load(SAVED["id and date columns"]).notes[0]


def test_labels_in_another_encoding_stay_apart(load):
    assert len(set(load("a,label\n1,é\n2,è\n".encode("cp1252")).y)) == 2


def test_a_label_typed_with_a_combining_accent_is_the_same_label(load):
    assert load("a,label\n1,caf\u00e9\n2,cafe\u0301\n").y.tolist() == ["café"] * 2


def test_choosing_columns(load):
    assert load(CLEAN, x="C,a").x[0].tolist() == [1200, 1.5]
    assert load(CLEAN.replace("4.5", "?"), x="a:b").x[1].tolist() == [0.1, 3]
    data = load("a,<script>,b\n1,0,2\n3,1,4\n", y="<script>")
    assert (data.targets[0].name, data.y.tolist(), data.x[1].tolist()) == ("<script>", [0, 1], [3, 4])
    assert load("x,y,class\n1,2,0\n3,4,1\n").x[1].tolist() == [3, 4]
    assert load("pt,input_1,label\n1.5,2,0\n3.5,4,1\n").x[1].tolist() == [3.5, 4]
    for options, message in (
        ({"x": "a:label"}, "Leave it out"),
        ({"x": "d"}, "no columns"),
        ({"y": "d"}, "a, b, c"),
    ):
        with pytest.raises(ib.DataError, match=message):
            load(CLEAN, **options)


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Plaintext", "0010", "0e12"),
        ("pt", "00 10", "0e 12"),
        ("pt", "[ 0 16]", "[14 18]"),
        ("pt_0,pt_1", "0,16", "14,18"),
        ("textin[1],textin[0]", "10,00", "12,0e"),
    ],
)
def test_metadata_columns_feed_targets_and_are_no_values(load, header, first, second):
    data = load(f"s0,s1,m,{header}\n1.5,2,1,{first}\n3.5,4,2,{second}\n", target="plaintext ^ m")
    assert (data.y.tolist(), data.x.read().tolist()) == ([[1, 17], [12, 16]], [[1.5, 2], [3.5, 4]])


def test_fields_and_labels_from_tables(here, capture):
    np.save("x.npy", capture.traces)
    np.savetxt("labels.txt", capture.labels)
    np.savetxt("plain.csv", capture.plaintext, "%d", ",")
    (here / "hex.txt").write_text("\n".join(row.tobytes().hex() for row in capture.plaintext))
    (here / "key.txt").write_text(capture.key.tobytes().hex())
    data = ib.load(
        "x.npy", y="labels.txt", fields={"plaintext": "plain.csv", "ciphertext": "hex.txt", "key": "key.txt"}
    )
    assert np.array_equal(data.y, capture.labels)
    assert np.array_equal(data.fields["key"][7], capture.key)
    assert (
        data.fields["plaintext"].tolist() == data.fields["ciphertext"].tolist() == capture.plaintext.tolist()
    )


def test_a_second_table_is_matched_by_column_name(here, load):
    pd.DataFrame(X, columns=list("abc")).assign(label=Y)[["label", "c", "a", "b"]].to_csv(
        "u.csv", index=False
    )
    check(load(CLEAN, test="u.csv").test)
    assert ib.load(["t.csv", "u.csv"]).x.read().tolist() == X + X
    with pytest.raises(ib.DataError, match="where the first table has 'z'"):
        load(CLEAN.replace("a,b", "z,b"), test="u.csv")


def test_a_long_table_is_read_exactly_in_blocks(monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 5000)
    monkeypatch.setattr(table, "BLOCK_CELLS", 300)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 6)) * 1e3)
    frame.insert(3, "kind", np.arange(700) % 4)
    frame.to_csv("long.csv")
    data = ib.load("long.csv", y="kind")
    assert np.array_equal(data.x, frame.drop(columns="kind"))
    assert np.array_equal(data.y, frame["kind"])


def test_other_kinds_of_table(here):
    frame = pd.DataFrame(X, columns=list("abc"), index=[7, 5, 3, 9]).assign(label=Y)
    frame.to_parquet("t.parquet")
    frame.astype({"label": "category"}).to_parquet("category.parquet")
    pd.DataFrame({"trace": X, "gain": 2, "label": Y}).to_parquet("lists.parquet")
    frame.to_excel("t.xlsx", startrow=2, startcol=1, index=False)
    frame.to_csv("t.tsv", sep="\t")
    (here / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for file in here.iterdir():
        check(ib.load(file))
        if file.suffix != ".tsv":
            file.write_bytes(file.read_bytes()[:-30])
            with pytest.raises(ib.DataError, match="damaged"):
                ib.load(file)


def test_gaps_in_parquet_are_named():
    pd.DataFrame({"a": [1, None], "label": [0, 1]}).to_parquet("t.parquet")
    with pytest.raises(ib.DataError, match=r"Row 1 .* column 'a'"):
        ib.load("t.parquet")


def test_a_workbook_with_several_sheets():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the run"])
    for name in ("first", "second"):
        sheet = book.create_sheet(name)
        for row in [
            ["a", "b", "c", "label"],
            *([*values, label] for values, label in zip(X, Y, strict=True)),
        ]:
            sheet.append(row)
        book.save(f"{name}.xlsx")
    check(ib.load("first.xlsx"))
    with pytest.raises(ib.DataError, match="several sheets: first, second"):
        ib.load("second.xlsx")


@pytest.mark.parametrize(("name", "options"), [("label", {}), ("kind", {"y": "kind"})])
@pytest.mark.parametrize(
    ("cells", "labels"),
    [("01 1 2 001", ["01", "1", "2", "001"]), ("01 02 10 01", [1, 2, 10, 1]), ("1 1.0 2 +1", [1, 1, 2, 1])],
)
def test_codes_that_differ_in_leading_zeros_stay_apart(load, name, options, cells, labels):
    data = load(f"a,{name}\n" + "".join(f"0.5,{cell}\n" for cell in cells.split()), **options)
    assert data.y.tolist() == labels
    assert any("leading zeros" in note for note in data.notes) == ("001" in cells)


def test_long_codes_are_not_rounded_to_each_other(load):
    codes = [str(2**60), str(2**60 + 1)]
    assert load("a,label\n" + "".join(f"0.5,{code}\n" for code in codes)).y.tolist() == codes


def test_a_column_of_such_codes_is_a_category(load, monkeypatch):
    monkeypatch.setattr(table, "SAMPLE_LINES", 3)
    data = load("a,b,zone,label\n1,01,1,0\n1.0,1.5,1,1\n2,1,2,0\n# A remark\n3,07,01,1\n")
    assert data.x.read().tolist() == [[1, 1], [1, 1.5], [2, 1], [3, 7]]
    assert data.text["zone"].tolist() == ["1", "1", "2", "01"]
