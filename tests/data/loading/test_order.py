"""Files meet the rows of their metadata in the order of the capture, or are refused."""

import uuid
from datetime import datetime, timedelta
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import lab_files

import infobound as ib
from infobound.data.loading.numbering import series_in

pytestmark = pytest.mark.usefixtures("here")

X, PLAIN, _, KEYS = lab_files.capture(60)
RANDOM = np.random.default_rng(0)
EPOCHS = (1768471200 + np.cumsum(RANDOM.uniform(0.01, 0.3, 60))).tolist()
CLASSES = RANDOM.integers(3, size=60)


def clock(form, start, step=1.0, count=60):
    first = datetime.fromisoformat(start)
    return [(first + timedelta(seconds=step * row)).strftime(form) for row in range(count)]


PLAIN_ORDERS = {
    "seconds with a fraction": [f"cap_{time}" for time in EPOCHS],
    "a rounded fraction": [f"cap_{round(time, 3)}" for time in EPOCHS],
    "the point replaced": [f"cap_{time}".replace(".", "_") for time in EPOCHS],
    "seconds since the start": [f"t={time - EPOCHS[0]:.6}s" for time in EPOCHS],
    "a letter for the point": [f"t{round(time - EPOCHS[0], 3)}".replace(".", "p") for time in EPOCHS],
    "a dash for the point": [f"t{round(time - EPOCHS[0], 4)}".replace(".", "-") for time in EPOCHS],
    "a grid": [f"x{row // 12}y{row % 12}" for row in range(60)],
    "nanoseconds": [f"{int(time * 1e9)}" for time in EPOCHS],
    "whole milliseconds": [f"{int(time)}.{int(time % 1 * 1000)}" for time in EPOCHS],
    "a file a second": clock("%Y-%m-%d_%H-%M-%S", "2026-01-15 12:00:45"),
    "a file a minute": clock("%Y%m%d_%H_%M_%S", "2026-01-15 09:45:00", 60),
    "over new year": clock("%Y%m%d_%H%M%S_%f", "2025-12-31 23:59:58", 0.137),
    "one day, year last": clock("%d.%m.%Y %H.%M.%S", "2026-01-15 12:00:45", 7),
    "a class, then a counter": [f"digit{kind}_{row:04}" for row, kind in enumerate(CLASSES)],
    "midnight, then a counter": [
        f"{time}_n{row}" for row, time in enumerate(clock("%H%M%S", "2026-01-15 23:59:30"))
    ],
    "runs that count anew": [f"run{row // 20}_{row % 20:06}" for row in range(60)],
    "versions": [f"t{row // 20}.{row % 20}" for row in range(60)],
}
DOUBTFUL_ORDERS = {
    "midnight": clock("cap_%H%M%S", "2026-01-15 23:59:30"),
    "midnight in parts": clock("cap_%H-%M-%S", "2026-01-15 23:59:30"),
    "minutes alone": clock("cap_%M_%S", "2026-01-15 12:59:30"),
    "twelve hours": clock("%Y%m%d_%I%M%S", "2026-01-15 12:59:30"),
    "an afternoon": clock("%I.%M.%S %p", "2026-01-15 12:30:00", 400),
    "day first": clock("%d-%m-%y_%H%M%S", "2026-01-15 12:00:00", 40000),
    "no zeros in front": clock("cap_%-H%-M%-S", "2026-01-15 14:09:30"),
    "a counter that wraps": [f"t{(9970 + row) % 10000:04}" for row in range(60)],
    "a class, then a time": [f"g{kind}_{time:.3f}" for kind, time in zip(CLASSES, EPOCHS, strict=True)],
    "random numbers": [f"trace_{number}" for number in RANDOM.integers(10**8, size=60)],
    "UUIDs": [str(uuid.UUID(bytes=RANDOM.bytes(16))) for _ in range(60)],
    "the run's number last": [f"trace{row % 20}_run{row // 20}" for row in range(60)],
    "a fraction or not": [f"t7.{(row + 1) * 10 + 1}" for row in range(60)],
}


def save(stems, suffix="npy"):
    Path("run").mkdir()
    for stem, trace in zip(stems, X, strict=True):
        (np.save if suffix == "npy" else np.savetxt)(f"run/{stem}.{suffix}", trace)
    return [f"run/{stem}.{suffix}" for stem in stems]


def each_way():
    """With the plaintexts given, and with them in the folder."""
    yield lambda: ib.load("run/*", fields={"plaintext": PLAIN})
    yield lambda: ib.load("run", fields={"plaintext": PLAIN})
    np.save("run/plaintext.npy", PLAIN)
    yield lambda: ib.load("run")
    Path("run/plaintext.npy").unlink()
    Path("run/plaintext.txt").write_text("\n".join(bytes(row).hex() for row in PLAIN))
    yield lambda: ib.load("run")


@pytest.mark.parametrize(
    ("name", "suffix"), [*((name, "npy") for name in PLAIN_ORDERS), ("a rounded fraction", "csv")]
)
def test_names_that_give_one_order(name, suffix):
    save(PLAIN_ORDERS[name], suffix)
    for load in each_way():
        assert np.array_equal((data := load()).x, X) and np.array_equal(data.fields["plaintext"], PLAIN)


@pytest.mark.parametrize(
    ("name", "suffix"), [*((name, "npy") for name in DOUBTFUL_ORDERS), ("midnight", "csv")]
)
def test_names_that_give_none_are_refused_until_the_order_is_stated(name, suffix):
    files = save(DOUBTFUL_ORDERS[name], suffix)
    assert any("may not be in the capture's order" in note for note in ib.load("run").notes)
    assert np.array_equal(ib.load(files, fields={"plaintext": PLAIN}, row_order="given").x, X)
    for load in each_way():
        with pytest.raises(ib.DataError, match="--row-order"):
            load()


def test_a_pattern_over_names_of_months_is_refused():
    save(clock("%b%d_%H%M%S", "2026-01-31 23:59:30"))
    with pytest.raises(ib.DataError, match="--row-order"):
        ib.load("run/*", fields={"plaintext": PLAIN})


def test_two_series_are_not_paired_by_the_alphabet():
    for trace, block in zip(X, PLAIN, strict=True):
        np.save(f"trace_{RANDOM.bytes(16).hex()}.npy", trace)
        np.save(f"pt_{RANDOM.bytes(16).hex()}.npy", block)
    with pytest.raises(ib.DataError, match="no running number"):
        ib.load(".")


FORMS = [
    "%Y%m%d_%H%M%S",
    "%Y-%m-%dT%H-%M-%S.%f",
    "%H%M%S",
    "%H_%M_%S",
    "%d-%m-%Y_%H-%M-%S",
    "%m.%d.%y %H.%M.%S",
    "%s",
]


@settings(max_examples=300)
@given(
    st.sampled_from(FORMS),
    st.sampled_from(
        ["2025-12-31 23:59:10", "2026-01-31 23:58:00", "2026-03-09 09:59:31", "2026-10-10 12:00:45"]
    ),
    st.sampled_from([1, 2, 7, 60, 61]),
    st.integers(3, 120),
)
def test_no_clock_is_misread_in_silence(form, start, step, count):
    stems = clock(f"cap_{form}", start, step, count)
    (series,) = series_in(sorted(stems))
    assert series.doubt or series.members == stems


@pytest.mark.parametrize("inner", ["", "/wave"])
def test_hdf5_groups_that_tracked_their_creation_keep_it(inner):
    for tracked in (True, False):
        with h5py.File(f"{tracked}.h5", "w") as file:
            traces = file.create_group("traces", track_order=tracked)
            for name, trace in zip(DOUBTFUL_ORDERS["UUIDs"], X, strict=True):
                traces[name + inner] = trace
    assert np.array_equal(ib.load("True.h5", y=CLASSES).x, X)
    with pytest.raises(ib.DataError, match="no running number"):
        ib.load("False.h5", y=CLASSES)


@pytest.mark.parametrize("labels", ["groups.npy", "shots/labels.npy"])
def test_channels_without_a_time_are_a_trace_a_file_where_the_labels_count_the_files(labels):
    Path("shots").mkdir()
    for row, trace in enumerate(X):
        np.savetxt(f"shots/shot_{row}.Wfm.csv", np.c_[trace, -trace], delimiter=",")
    np.save(labels, CLASSES)
    y = labels if labels == "groups.npy" else None
    assert np.array_equal(ib.load("shots", y=y, x="c1").x, -X)
    with pytest.raises(ib.DataError, match=r"--x: c0 \(60 x 40\), c1"):
        ib.load("shots", y=y)


@pytest.mark.parametrize(
    ("form", "step", "count"), [("%d-%m-%Y_%H-%M-%S", 3600, 24), ("%d.%m.%Y", 86400, 31)]
)
def test_a_whole_round_of_hours_or_days_is_no_counter(form, step, count):
    (series,) = series_in(clock(form, "2025-12-31 12:00:00", step, count))
    assert series.doubt


@pytest.mark.parametrize(("column", "form"), [("file", "t{}.npy"), ("Trace", "{}"), ("name", "t{}")])
def test_a_table_that_lists_the_files_in_another_order_is_refused(column, form):
    save([f"t{row}" for row in range(60)])

    def write(rows):
        lines = (f"{form.format(row)},{PLAIN[row].tobytes().hex()}\n" for row in rows)
        Path("run/plaintexts.csv").write_text(f"{column},plaintext\n{''.join(lines)}")

    write(range(60))
    assert np.array_equal(ib.load("run").fields["plaintext"], PLAIN)
    write(rows := sorted(range(60), key=str))
    for source, fields in ("run", {}), ("run/*.npy", {"plaintext": "run/plaintexts.csv"}):
        with pytest.raises(ib.DataError, match=f"'{column}' of .* lists it in another"):
            ib.load(source, fields=fields)
        data = ib.load(source, fields=fields, row_order="names")
        assert np.array_equal(data.x.read(), X[rows]) and np.array_equal(
            data.fields["plaintext"], PLAIN[rows]
        )
