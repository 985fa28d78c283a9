"""A source has one layout, wherever it lies. Users can print it and override it."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import infobound as ib

pytestmark = pytest.mark.usefixtures("here")

X = np.random.default_rng(0).normal(size=(12, 20)).round(3)
PLAIN = np.random.default_rng(1).integers(0, 256, (12, 16), np.uint8)
Y = np.arange(12) % 2


@pytest.fixture
def clock_table():
    random = np.random.default_rng(1)
    table = np.c_[1.7e9 + 60 * np.arange(200), random.standard_normal((200, 2)), random.integers(2, size=200)]
    np.savetxt("clock.csv", table, "%.3f,%.3f,%.3f,%d", header="timestamp,a,b,label", comments="")
    return pd.read_csv("clock.csv")


def test_a_table_with_a_clock_has_one_floor(clock_table):
    plain = ib.Dataset(clock_table[["a", "b"]].to_numpy(), clock_table.label.to_numpy())
    expected, *floors = (
        ib.loss_floor(data, ib.Threat("l2", 1)) for data in (plain, ib.load("clock.csv"), clock_table)
    )
    assert expected.cross_entropy > 0.6
    assert [floor.cross_entropy for floor in floors] == [expected.cross_entropy] * 2
    # Its classifier takes the same columns of any frame, however short or sorted.
    grid = pd.DataFrame({"timestamp": 0, "b": np.arange(30), "a": np.linspace(-1, 1, 30)})
    answers = floors[1].classifier.predict_proba(grid)
    assert np.array_equal(answers, expected.classifier.predict_proba(grid[["a", "b"]].to_numpy()))


COLUMNS = {
    "measured": lambda random, rows: random.normal(size=rows).round(4),
    "whole": lambda random, rows: random.integers(-50, 50, rows),
    "classes": lambda random, rows: random.permutation(rows) % 3,
    "truth": lambda random, rows: random.permutation(rows) % 2 == 0,
    "counter": lambda random, rows: np.arange(rows) + 7,
    "axis": lambda random, rows: np.arange(rows) / 8,
    "clock": lambda random, rows: 1_700_000_000 + np.cumsum(random.integers(1, 99, rows)),
    "sorted": lambda random, rows: np.sort(random.normal(size=rows).round(4)),
    "words": lambda random, rows: np.array(["fox", "owl"])[random.permutation(rows) % 2],
    "gaps": lambda random, rows: np.array(["farm", "shop", None])[random.permutation(rows) % 3],
    "names": lambda random, rows: [f"subject {row}" for row in random.permutation(rows)],
    "constant": lambda random, rows: ["lab"] * rows,
    "units": lambda random, rows: [f"{value} mV" for value in random.integers(9, size=rows)],
    "dates": lambda random, rows: pd.date_range("2024-01-01", periods=rows, freq="5h"),
    "days": lambda random, rows: pd.to_datetime(
        [["2024-03-01", None, "2024-03-02"][n % 3] for n in range(rows)], utc=True
    ),
    "levels": lambda random, rows: pd.Categorical(
        np.array(["low", "high", None])[random.permutation(rows) % 3]
    ),
    "hex": lambda random, rows: [f"ab{random.bytes(15).hex()}" for _ in range(rows)],
}
KINDS = {
    **dict.fromkeys(["a", "Größe (cm)", "b, c"], tuple(COLUMNS)),
    **dict.fromkeys(["label", "class", "Target", "fine_label"], ("classes", "words")),
    **dict.fromkeys(["x", "y", "t", "id"], ("measured", "classes", "counter", "axis")),
    **dict.fromkeys(["pt_0", "pt_1"], ("classes",)),
    "key": ("hex",),
}
TABLES = st.lists(
    st.sampled_from([(name, kind) for name, kinds in KINDS.items() for kind in kinds]),
    min_size=1,
    max_size=5,
    unique_by=lambda column: column[0],
)


def reading(open_it):
    """All that a job can see of the data, or the kind of refusal."""
    try:
        data = open_it()
    except ib.DataError as error:
        return type(error)
    return {
        "layout": data.layout,
        "x": data.x.read().tolist(),
        "targets": [(target.name, target.values.tolist()) for target in data.targets],
        "fields": {name: values.tolist() for name, values in data.fields.items()},
        "text": {name: cells.tolist() for name, cells in data.text.items()},
        "others": (data.columns, data.scale, len(data.notes)),
    }


@settings(max_examples=100)
@given(TABLES, st.sampled_from([6, 15, 40]), st.sampled_from(["none", "given", "named"]))
def test_a_table_is_the_same_in_memory_as_in_a_file(columns, rows, labels):
    random = np.random.default_rng(rows)
    columns = [*columns, ("last", "measured"), *[("outcome", "classes")] * (labels == "named")]
    frame = pd.DataFrame({name: COLUMNS[kind](random, rows) for name, kind in columns})
    y = {"none": None, "given": np.arange(rows) % 2, "named": "outcome"}[labels]
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    expected = reading(lambda: ib.load("t.csv", y=y))
    assert reading(lambda: ib.load("t.parquet", y=y)) == expected
    assert reading(lambda: ib.Dataset(frame, y)) == expected
    assert reading(lambda: ib.load(dict(frame.items()), y=y)) == expected


def test_a_hugging_face_table_is_read_as_its_file(clock_table):
    hub = datasets.Dataset.from_pandas(clock_table.assign(job=["farm", None] * 100, id=range(200)))
    hub.to_parquet("hub.parquet")
    assert reading(lambda: ib.Dataset(hub)) == reading(lambda: ib.load("hub.parquet"))
    assert (ib.Dataset(hub).columns, list(ib.Dataset(hub).text)) == (("a", "b"), ["job"])
    parts = datasets.DatasetDict(train=hub, validation=hub.select(range(5)))
    assert ib.Dataset(parts).test.columns == ("a", "b")
    assert (len(ib.load(parts, split="test")), ib.load(parts, split="train").test) == (5, None)
    assert len(ib.load(clock_table, test=parts).test) == 5


@pytest.mark.parametrize(
    "arrays",
    [
        {"traces": X, "textin": PLAIN, "key": PLAIN[0], "labels": Y},
        {"power": X.T, "pt": PLAIN.T, "notes": np.arange(7)},
        {"x_train": X[:9], "y_train": Y[:9], "x_test": X[9:], "y_test": Y[9:]},
        {f"shot {row}": trace for row, trace in enumerate(X)} | {"labels": Y},
    ],
)
def test_a_dictionary_is_read_as_its_npz(arrays):
    np.savez("a.npz", **arrays)
    file, memory = ib.load("a.npz"), ib.Dataset(arrays)
    assert reading(lambda: memory) == reading(lambda: file)
    assert np.array_equal(np.concatenate([part.x for part in (memory, memory.test) if part]), X)


def test_data_in_memory_takes_the_options_of_a_file():
    data = ib.load(
        X.T, fields={"plaintext": PLAIN, "key": "07"}, target="plaintext[0] ^ key[0]", test_rows="9:"
    )
    assert np.array_equal(data.x, X[:9]) and np.array_equal(data.test.y, PLAIN[9:, 0] ^ 7)
    with pytest.raises(ib.DataError, match="overlap"):
        ib.load(X, test=X)
    assert len(ib.load(X, test=X + 1).test) == 12


def test_the_layout_prints_with_its_options_and_without_the_key(clock_table, cli):
    key = "2b7e151628aed2a6abf7158809cf4f3c"
    clock_table.assign(job=["farm", "shop"] * 100, pt_0=3, pt_1=4).to_csv("t.csv", index=False)
    assert str(ib.load("t.csv", fields={"key": key}).layout).splitlines() == [
        "Values            a, b  [--x]",
        "Categories        job  [--x]",
        "Left out          timestamp (a counter or a clock)  [--x]",
        "Labels            label  [--y]",
        "Field plaintext   pt_0, pt_1  [--field]",
        "Field key         given in the call  [--field]",
        "Traces or points  a row each  [--axis]",
    ]
    assert "timestamp (a counter or a clock)" in cli("inspect", "t.csv").stdout
    saved = cli("inspect", "t.csv", "--field", f"key={key}", "--json").stdout
    assert json.loads(saved)["results"][0]["layout"]["values"] == ["a", "b"] and key not in saved
    assert ib.inspect(clock_table).layout == ib.load("clock.csv").layout


def test_the_axis_can_be_stated(cli):
    square = X[:, :12]
    np.savez("square.npz", traces=square, labels=Y)
    np.savetxt("square.csv", square, delimiter=",")
    pd.DataFrame(square, index=[f"s{row}" for row in range(12)]).to_csv("named.csv")
    for source in ("square.npz", "square.csv", "named.csv", square, pd.DataFrame(square)):
        assert np.array_equal(ib.load(source, y=Y).x, square)
        data = ib.load(source, y=Y, axis="columns")
        assert np.array_equal(data.x, square.T) and data.layout.axis == "columns"
    timed = pd.DataFrame({"t": np.arange(12) / 8, "a": X[:, 0], "b": X[:, 1]})
    assert (len(ib.load(timed)), len(ib.load(timed, axis="rows"))) == (2, 12)
    assert "a column each" in cli("inspect", "square.npz", "--axis", "columns").stdout


@pytest.mark.parametrize("source", ["run", "run/*"])
@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_files_can_be_stated_to_be_traces_or_batches_in_any_order(source, suffix):
    Path("run").mkdir()
    for row, trace in enumerate(X):
        (np.save if suffix == "npy" else np.savetxt)(f"run/t{row}_label={row % 2}.{suffix}", trace)
    assert (ib.load(source).layout.axis, ib.load(source).layout.order) == ("files", "numbers")
    by_name = [0, 10, 11, *range(1, 10)]
    data = ib.load(source, row_order="names")
    assert np.array_equal(data.x, X[by_name]) and np.array_equal(data.y, Y[by_name])
    for file in Path("run").iterdir():
        file.rename(f"run/{file.name.partition('_')[0]}.{suffix}")
    assert np.array_equal(ib.load(source, axis="rows").x, X.reshape(-1, 1))


def test_files_of_two_channels_and_of_images_can_be_stated_to_be_a_row_each():
    for row, trace in enumerate(X):
        np.savetxt(f"shot{row}.csv", np.c_[trace, -trace], delimiter=",")
    assert np.array_equal(ib.load(".", axis="files", x="c1").x, -X)
    Path("images").mkdir()
    for row, trace in enumerate(X):
        np.save(f"images/{row}.npy", trace.reshape(4, 5))
    for source in ("images", "images/*.npy"):
        assert np.array_equal(ib.load(source, axis="files", y=Y).x, X)


def test_arrays_can_keep_the_order_in_which_they_were_stored():
    np.savez("a.npz", **{f"shot_{bytes(block).hex()}": trace for block, trace in zip(PLAIN, X, strict=True)})
    with pytest.raises(ib.DataError, match=r"no running number.*--row-order"):
        ib.load("a.npz", y=Y)
    assert np.array_equal(ib.load("a.npz", y=Y, row_order="given").x, X)


def test_numbered_matrices_of_one_file_are_joined_when_asked():
    np.savez("a.npz", part_0=X[:5], part_1=X[5:], labels_0=Y[:5], labels_1=Y[5:])
    with pytest.raises(ib.DataError, match="batches of one set, name 'part'"):
        ib.load("a.npz")
    data = ib.load("a.npz", x="part")
    assert np.array_equal(data.x, X) and np.array_equal(data.y, Y)


def test_a_field_can_be_any_array_or_columns_of_the_source():
    frame = pd.DataFrame({"a": X[:, 0], "label": Y} | {f"msg{byte}": PLAIN[:, byte] for byte in range(16)})
    for source in (frame, {"traces": X[:, :1], "label": Y, "msg": PLAIN}):
        data = ib.load(source, fields={"plaintext": "msg"})
        assert np.array_equal(data.fields["plaintext"], PLAIN)
        assert np.array_equal(data.x, X[:, :1]) and np.array_equal(data.y, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axis": "files"}, "no way to read the array with --axis files"),
        ({"row_order": "names"}, "no way to read the array with --row-order names"),
        ({"axis": 1}, "one of rows, columns, files"),
        ({"dtype": "int16"}, "its own type"),
        ({"fields": {"key": "secret"}}, "no file, array or column"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.load(X, **options)
