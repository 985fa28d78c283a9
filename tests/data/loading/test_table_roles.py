"""Which columns of a table become the values and the labels, and when the user is asked."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infobound as ib
from infobound.data.loading.inference.counters import counters, log_chance

pytestmark = pytest.mark.usefixtures("here")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 3)).round(3)
LABELS = np.arange(200) // 100
SMALL = RANDOM.integers(0, 10, (2, 200))
TICKS = np.cumsum(RANDOM.integers(1, 9, 200))


def table(**columns):
    return pd.DataFrame({**columns, **dict(zip("abc", X.T, strict=True)), "label": LABELS})


def load(frame, **options):
    frame.to_csv("t.csv", index=False)
    return ib.load("t.csv", **options)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("q", 1_700_000_000 + np.arange(200)),
        ("q", 1_700_000_000 + np.arange(200) // 70),
        ("q", 1.7e12 + TICKS),
        ("q", np.arange(200)),
        ("q", np.arange(700, 500, -1)),
        ("q", np.delete(np.arange(203), [7, 50, 90])),
        ("q", 1_700_000_000 * 10**9 + 10**6 * TICKS),
        ("q", pd.date_range("2024-01-01", periods=200, freq="h")),
        ("q", pd.date_range("2024-01-01", periods=200).strftime("%d %b %Y")),
        ("q", pd.date_range("2024-01-01", periods=200).strftime("%B %d, %Y")),
        ("timestamp", np.arange(200) // 70),
        ("Elapsed time", TICKS / 7),
    ],
)
def test_counters_and_clocks_are_no_values(name, column):
    frame = table(**{name: column})
    frame.to_parquet("t.parquet")
    frame[:5].to_csv("short.csv", index=False)
    for data in (load(frame), ib.load("t.parquet"), ib.Dataset(frame)):
        assert np.array_equal(data.x, X)
        assert f"{name} (a counter or a clock)" in data.notes[0]
    assert np.array_equal(load(frame, test="short.csv").test.x, X[:5])
    chosen = load(frame, x=f"{name}:c")
    assert {*chosen.columns, *chosen.text} == {name, "a", "b", "c"}


def test_a_timestamp_and_an_index_saved_twice_are_no_values():
    table(timestamp=1_700_000_000 + np.arange(200), **{"Unnamed: 0": np.arange(200)}).to_csv("t.csv")
    data = ib.load("t.csv")
    assert (data.describe()["values"], data.describe()["labels"]) == ("a, b, c", ["label"])
    assert np.array_equal(data.x, X)
    assert "values: a, b, c; labels: label" in repr(ib.inspect("t.csv"))


@pytest.mark.parametrize(
    "column",
    [
        np.sort(X[:, 0]),
        TICKS,
        np.arange(200) // 40,
        np.arange(200) % 100,
        RANDOM.permutation(200),
        1.7e9 + RANDOM.permutation(TICKS),
    ],
    ids=["sorted", "ticks", "batches", "restarting", "shuffled ids", "shuffled times"],
)
def test_what_may_be_a_counter_or_a_feature_is_asked_about(column):
    with pytest.raises(ib.DataError, match=r"The column 'q' .* --x"):
        load(table(q=column))
    with pytest.raises(ib.DataError, match=r"The column 'q' of the DataFrame .* columns="):
        ib.Dataset(table(q=column))
    assert ib.Dataset(table(q=column), columns=["q", "a"]).columns == ("q", "a")


@pytest.mark.parametrize("counts", [[1] * 7, [3, 2, 1, 1], [4, 3]])
def test_the_chance_of_an_order_is_bounded(counts):
    steps = np.diff(list(itertools.permutations(np.repeat(np.arange(len(counts)), counts))))
    turns = np.minimum((steps > 0).sum(axis=1), (steps < 0).sum(axis=1))
    bounds = [np.exp(log_chance(np.array(counts), most)) for most in range(3)]
    assert bounds[0] == pytest.approx(np.mean(turns == 0))
    assert bounds[1] == pytest.approx(2**7 * bounds[0])
    assert all(np.mean(turns <= most) <= bounds[most] for most in (1, 2))


def test_a_sparse_column_that_happens_to_rise_is_a_value():
    assert load(table(q=np.r_[np.zeros(197), 3, 40, 200])).columns[0] == "q"


@given(
    st.integers(0, 999), st.integers(1, 400), st.sampled_from([2, 9, 256, 10**6]), st.sampled_from([0, 10**6])
)
def test_measured_columns_are_never_taken_for_counters(seed, rows, levels, offset):
    values = np.random.default_rng(seed).integers(0, levels, (rows, 20)) + offset
    assert counters(values, list(map(str, range(20)))) == {}


def test_a_feature_named_y():
    y = 9 * LABELS + X[:, 0] / 9
    for options in ({}, {"y": "label"}):
        data = load(table(y=y), **options)
        assert np.array_equal(data.x[:, 0], y)
        assert np.array_equal(data.y, LABELS)
    assert load(table(y=y).drop(columns="label"), y=LABELS).x.shape == (200, 4)
    assert load(table(x=SMALL[0], y=SMALL[1])).columns == ("x", "y", "a", "b", "c")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": SMALL[0], "y": SMALL[1], "cluster": LABELS}, {}, "--y: x, y, cluster"),
        (
            {"a": X[:, 0], "job": np.array(["farm", "clerk"])[SMALL[0] % 2], "default": LABELS},
            {},
            "--y: job, default",
        ),
        ({"a": X[:, 0], "class": SMALL[0], "target": LABELS}, {}, "--y: class, target"),
        (
            {"a": X[:, 0], "class": SMALL[0], "target": LABELS},
            {"y": "target"},
            "'class' .* other labels, or a feature",
        ),
    ],
)
def test_two_plausible_label_columns_are_asked_about(columns, options, message):
    with pytest.raises(ib.DataError, match=message):
        load(pd.DataFrame(columns), **options)


def test_other_labels_are_no_values_and_text_is_kept():
    job = np.array(["farm", "", "clerk"])[SMALL[0] % 3]
    data = load(table(coarse_label=LABELS, job=job, by="lab", day=[f"2024-01-0{n + 1}" for n in LABELS]))
    assert list(data.text) == ["job", "by"]
    assert (data.columns, data.text["job"].tolist()) == (("a", "b", "c"), job.tolist())
    assert "coarse_label" in data.notes[0]
    Path("u.csv").write_text(Path("t.csv").read_text())
    assert ib.load(["t.csv", "u.csv"]).text["job"].tolist() == 2 * job.tolist()


@pytest.mark.parametrize("names", [["1", "2", "5"], ['"ann"', '"bo"', '"cy"']])
def test_the_short_header_of_r(names):
    Path("t.tsv").write_text(
        "a\tb\tlabel\n" + "".join(f"{n}\t4{i}\t2\t{i % 2}\n" for i, n in enumerate(names))
    )
    data = ib.load("t.tsv")
    assert (data.x.read().tolist(), data.y.tolist()) == ([[40, 2], [41, 2], [42, 2]], [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,label\n1.5,4,2,0\n0.5,4,2,1\n", "names 3 columns, but its rows have 4"),
        ("a\tb\tlabel\n(1.28)\t1.5\t0\n(1.07)\t(0.5)\t1\n0.8\t2.5\t1\n", r"Line 2 .* '\(1.28\)'"),
        ("a,kind,label\n1.5,u,\n2.5,u,\n3,v,\n4,v,\n", "Line 2 .* no value in the column 'label'"),
        ("a,label\nNA,NA\n1,0\n2,1\n", "Line 2 .* no value"),
    ],
)
def test_faults_are_named(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(ib.DataError, match=message):
        ib.load("t.csv")


def test_one_trace_a_column():
    traces = X.T
    settings = "Model,MSO54\nPoint Format,Y\nRecord Length,200\n\nTIME,CH1,CH2,CH3"
    np.savetxt("scope.csv", np.c_[np.arange(200) * 1e-9, X], delimiter=",", header=settings, comments="")
    np.savetxt("bare.csv", X, delimiter=",")
    pd.DataFrame(X).to_csv("indexed.csv")
    assert np.array_equal(ib.load("scope.csv").x, traces)
    for name in ("scope.csv", "bare.csv", "indexed.csv"):
        assert np.array_equal(ib.load(name, y=[0, 1, 0]).x, traces)
    assert np.array_equal(ib.load("bare.csv", y=LABELS).x, X)
    pd.DataFrame({"CH1": X[:, 0], "Time (s)": np.arange(200) / 8, "by": "lab"}).to_csv(
        "last.csv", index=False
    )
    assert np.array_equal(ib.load("last.csv").x, traces[:1])
    lines = [
        f",,,{row / 8},{value}," for row, value in enumerate(X[:, 0])
    ]  # Settings beside the first samples.
    Path("old.csv").write_text("Record Length,200" + lines[0][1:] + "\nSource,CH1" + "\n".join(lines[1:])[1:])
    assert np.array_equal(ib.load("old.csv").x, traces[:1])
    table().T.to_csv("turned.csv")
    data = ib.load("turned.csv")
    assert np.array_equal(data.x, X) and np.array_equal(data.y, LABELS)


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t", ":"])
def test_bytes_in_hex_as_a_field(separator, capture):
    np.save("x.npy", capture.traces)
    np.savetxt("plain.csv", capture.plaintext, "%02x", separator)
    np.savetxt("key.txt", [np.arange(16)], "%02x", separator)
    np.savetxt("decimal.csv", [np.arange(16)], "%d", ",")
    fields = ib.load(
        "x.npy", fields={"plaintext": "plain.csv", "key": "key.txt", "masks": "decimal.csv"}
    ).fields
    assert np.array_equal(fields["plaintext"], capture.plaintext)
    assert fields["key"][7].tolist() == fields["masks"][7].tolist() == list(range(16))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("y", "label\nNA\n1\n0\n1\n0\n", "Line 2 .* no value"),
        ("y", 'label\n0\n""\n1\n0\n1\n', "Line 3 .* no value"),
        ("y", "label\n0\n#N/A\n1\n0\n1\n", "Line 3 .* no value"),
        ("y", "label\n0\n\uff11\n" + "1\n0\n" * 9, "Line 3 .* not a number"),
        ("y", "id\n0\n1\n2\n3\n", "only numbers its rows"),
        ("y", "label\nabout 0\n" + "1\n0\n" * 9, "Line 2 .* not a number"),
        ("y", "id,label\n0,a\n2,a\n1,b\n3,b\n", "'id' .* out of order"),
        ("key", "10 11 12 13 14 15 16 17\n", "hex or decimal"),
    ],
)
def test_doubtful_side_files_are_refused(name, text, message):
    np.save("x.npy", X[:4])
    Path("side.csv").write_text(text)
    with pytest.raises(ib.DataError, match=message):
        ib.load("x.npy", fields={name: "side.csv"})
