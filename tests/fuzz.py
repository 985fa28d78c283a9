"""Fuzz the parsers: python tests/fuzz.py SECONDS [PARSER...] runs each one for that long.

Any input must give a result or a DataError, with no warning. The test suite runs the same checks briefly.
"""

import functools
import gzip
import math
import sqlite3
import struct
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import h5py
import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oracles import lab_files
from oracles.data import cifar_bytes, idx_bytes, write_project

import infobound as ib
from infobound.data.ranges import format_indices, parse_indices, parse_rows
from infobound.data.targets.evaluation import evaluate_targets

if __name__ == "__main__":  # A fuzzer takes its settings when it is defined.
    settings.register_profile(
        "long",
        max_examples=500,
        deadline=None,
        database=None,
        derandomize=False,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("long")

RANDOM = np.random.default_rng(0)
BLOCKS = RANDOM.integers(0, 256, (6, 16), np.uint8)
FIELDS = {
    "p": BLOCKS,
    "key": BLOCKS[::-1],
    "m": BLOCKS[:, 0],
    "wide": RANDOM.integers(-(2**61), 2**61, 6),
    "real": np.array([1, 2, 3, 4.5, np.nan, np.inf]),
    "name": np.array(list("abcabc")),
}


@contextmanager
def result_or_message():
    try:
        with warnings.catch_warnings(action="error"):
            yield
    except ib.DataError as error:
        # Readers turn any fault of a file library into a message, which must not hide a slip of their own.
        cause = error.__cause__
        if isinstance(cause, LookupError | TypeError | AttributeError):
            assert (
                "infobound" not in Path(traceback.extract_tb(cause.__traceback__)[-1].filename).parts[-4:]
            ), cause


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def read_everything(path, **options):
    with result_or_message():
        data = ib.load(path, **options)
        assert data.x.read().shape == data.x.shape
        assert all(len(target.values) == len(data) for target in data.targets)


def words(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


def edits(reach, *pieces):
    """Splices within the first `reach` bytes, and a place to cut the file short."""
    inserted = st.binary(max_size=4) | st.sampled_from([b"\xff\xff\xff\xff", b"\0", *pieces])
    splice = st.tuples(st.integers(0, reach), st.none() | st.integers(0, 6), inserted)
    return st.tuples(st.lists(splice, max_size=4), st.none() | st.integers(-40, reach))


def edited(content, changes):
    splices, end = changes
    for start, length, inserted in splices:
        content = (
            content[:start] + inserted + content[start + (len(inserted) if length is None else length) :]
        )
    return content[:end]


def _compound(inner):
    operators = st.sampled_from(["^", "&", "|", "+", "-", "*", "%", "<<", ">>"])
    functions = st.sampled_from(["hw", "sbox", "inv_sbox", "shift_rows", "-"])
    ends = st.integers(-17, 17) | st.just("")
    return st.one_of(
        st.builds("({} {} {})".format, inner, operators, inner),
        st.builds("{}({})".format, functions, inner),
        st.builds("{}({}, {})".format, st.sampled_from(["hd", "round_key"]), inner, inner),
        st.builds("{}[{}]".format, inner, ends | st.builds("{}:{}:{}".format, ends, ends, ends)),
    )


ATOMS = st.sampled_from([*FIELDS, "last_key", "p[0]", "key[1]"]) | (st.integers(-3, 70) | st.integers()).map(
    str
)


@given(
    st.recursive(ATOMS, _compound, max_leaves=6)
    | words(*FIELDS, *"()[]:,^-<* 01e_", "hw(", "0x", " if ", " or ")
)
def targets(text):
    with result_or_message():
        for target in evaluate_targets(text, FIELDS)[:2]:
            (again,) = evaluate_targets(target.expression, FIELDS)
            assert np.array_equal(again.values, target.values)
            assert target.law is None or np.isin(target.values, target.law.classes).all()


@given(words(*"0123456789:,- "), st.integers(1, 5000))
def ranges(text, count):
    with result_or_message():
        indices = parse_indices(text, count)
        assert 0 <= indices.min() <= indices.max() < count
        assert np.array_equal(parse_indices(format_indices(indices), count), indices)
    with result_or_message():
        rows = parse_rows(text, count)
        assert 0 <= rows.start < rows.stop <= count


@given(edits(20, b"\x0d", b"\x01"), edits(10), st.none() | edits(60), st.booleans())
def idx(image_edits, label_edits, gzip_edits, edit_labels):
    images, labels = edited(idx_bytes(BLOCKS.reshape(6, 4, 4)), image_edits), idx_bytes(BLOCKS[:, 0])
    with scratch() as folder:
        zipped = gzip_edits and edited(gzip.compress(images, mtime=0), gzip_edits)
        (folder / "train-images-idx3-ubyte").write_bytes(zipped or images)
        (folder / "train-labels-idx1-ubyte").write_bytes(
            edited(labels, label_edits) if edit_labels else labels
        )
        read_everything(folder)


@given(edits(6200, b"\x09", bytes(3073)), st.booleans())
def cifar(changes, as_folder):
    with scratch() as folder:
        file = folder / "data_batch_1.bin"
        file.write_bytes(edited(cifar_bytes(np.ones((2, 3072), np.uint8), [1, 2]), changes))
        read_everything(folder if as_folder else file)


@given(
    st.integers(0, 8),
    edits(170, b"\n", b"=", b"..\\", b"9" * 30, b"-", b"(", b"O", b"x" * 300),
    st.booleans(),
)
def projects(which, changes, zipped):
    segment = {"count": 5, "traces": BLOCKS.astype(float), "textin": BLOCKS, "keylist": BLOCKS}
    with scratch() as folder:
        path = write_project(folder / "lab", [segment, segment])
        files = sorted(file for file in path.parent.rglob("*") if file.is_file())
        files[which].write_bytes(edited(files[which].read_bytes(), changes))
        if zipped:
            with zipfile.ZipFile(path := folder / "lab.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                for file in files:
                    archive.write(file, file.relative_to(folder))
        read_everything(path)


@given(edits(50, b"\x77", b"\x76", b"\x84", b"\x20", b"\x6b\1\1\x6e\1\2", b"\x45\1\2"))
def trs(changes):
    definition = struct.pack("<HH3sBHH", 1, 3, b"KEY", 1, 4, 0)
    header = struct.pack("<BBiBBi3BBBH3B", 0x41, 4, 6, 0x42, 4, 12, 0x43, 1, 1, 0x44, 2, 4, 0x4F, 1, 2)
    with scratch() as folder:
        content = header + bytes([0x77, len(definition)]) + definition + b"\x5f\0" + BLOCKS.tobytes()
        (folder / "a.trs").write_bytes(edited(content, changes))
        read_everything(folder / "a.trs")


@given(
    edits(90, *(piece.encode() for piece in [*',;\t\n"#.-', "\n\n", "label", "pt_1", "1e999", "Total"])),
    st.integers(0, 2),
)
def tables(changes, choice):
    with scratch() as folder:
        content = b"id,a,b,pt,label\n1,1.5,2,0a,x\n2,2.5,-3,1b,y\n3,0.5,4,22,x\n4,7,8e-1,ff,y\n"
        (folder / "t.csv").write_bytes(edited(content, changes))
        read_everything(folder / "t.csv", **[{}, {"y": "b"}, {"target": "hw(pt)"}][choice])


@functools.cache
def lab_bytes(name):
    with scratch() as folder:
        lab_files.sqlite(folder)
        with closing(sqlite3.connect(folder / "capture.db", isolation_level=None)) as database:
            database.executescript("delete from traces where trace_id > 5; pragma page_size = 512; vacuum")
        return (folder / name).read_bytes()


@given(edits(1500, b"\x05", b"\x0d", b"wave", b"null"), st.sampled_from([None, "int8", "float32"]))
def sqlite(changes, dtype):
    with scratch() as folder:
        (folder / "a.db").write_bytes(edited(lab_bytes("capture.db"), changes))
        read_everything(folder / "a.db", dtype=dtype)


@given(st.sampled_from(["a.trc", "a.bin", "a.isf"]), edits(200, b"\1", b"\x7f\x80", b";", b"#", b"e999"))
def scopes(name, changes):
    content = {
        "a.trc": lab_files.lecroy_bytes(BLOCKS.astype(np.int16)),
        "a.bin": lab_files.keysight_bytes({"1": BLOCKS[:2]}),
        "a.isf": lab_files.isf_bytes(BLOCKS[0]),
    }[name]
    with scratch() as folder:
        (folder / name).write_bytes(edited(content, changes))
        read_everything(folder / name)


@given(
    st.binary(max_size=48), words(*"<>iuf1248,(", "int16", "float", "O"), st.integers(-1, 9) | st.integers()
)
def raw(content, dtype, width):
    with scratch() as folder:
        (folder / "a.bin").write_bytes(content)
        read_everything(folder / "a.bin", dtype=dtype, width=width)


STEMS = st.lists(
    st.sampled_from(
        [
            *"0129_-=k",
            "10",
            "traces",
            "trace_",
            "labels",
            "pt_",
            "key",
            "ch1",
            "test_",
            "train_",
            "0f" * 8,
            "9" * 20,
        ]
    ),
    min_size=1,
    max_size=3,
).map("".join)
SHAPES = st.sampled_from([(), (1,), (3,), (9,), (16,), (1, 9), (9, 1), (3, 9), (3, 16), (0, 9), (3, 2, 2)])
SETS = st.lists(
    st.tuples(STEMS, st.integers(1, 4), st.lists(SHAPES, min_size=1, max_size=2), st.sampled_from("BfU")),
    min_size=1,
    max_size=3,
)


@given(
    SETS,
    st.sampled_from(["npy", "csv", "npz", "h5"]),
    st.sampled_from([".", "*"]),
    st.none() | st.integers(1, 9),
)
def series(sets, kind, pattern, labels):
    arrays = {
        stem + str(number) * (count > 1): (np.arange(math.prod(shape)) * 7 % 5).reshape(shape).astype(dtype)
        for stem, count, shapes, dtype in sets
        for number, shape in enumerate((shapes * count)[:count])
    }
    with scratch() as folder:
        if kind == "npz":
            np.savez(folder / "a.npz", **arrays)
        for name, values in arrays.items():
            if kind == "npy":
                np.save(folder / name, values)
            elif kind == "csv" and values.ndim in (1, 2):
                np.savetxt(folder / f"{name}.csv", values, "%s", ",")
            elif kind == "h5" and values.dtype.kind != "U":
                with h5py.File(folder / "a.h5", "a") as file:
                    file[name] = values
        read_everything(folder / pattern, y=labels and np.arange(labels) % 2)


@given(
    st.integers(0, 2),
    edits(80, *(piece.encode() for piece in [*',;\t\n"#.- ', "\n\n", "label", "y", "1e999", "NA", "0a"])),
    st.sampled_from([{}, {"x": "CH1"}, {"y": np.arange(2)}, None]),
)
def exports(which, changes, options):
    """Oscilloscopes' tables, tables with counters, and files of hex."""
    rows = [f"{row / 8},{row * 7 % 5},{row % 2}\n" for row in range(14)]
    content = ["Model,A\nTIME,CH1,CH2\n" + "".join(rows), "x,y,label\n" + "".join(rows), "0a,1b,22,ff\n" * 6][
        which
    ]
    with scratch() as folder:
        (folder / "t.csv").write_bytes(edited(content.encode(), changes))
        np.save(folder / "x.npy", BLOCKS)
        if options is None:
            read_everything(folder / "x.npy", fields={"plaintext": folder / "t.csv", "key": "plaintext[0:4]"})
        else:
            read_everything(folder / "t.csv", **options)


FUZZERS = {
    fuzzer.__name__: fuzzer
    for fuzzer in (targets, ranges, idx, cifar, projects, trs, tables, sqlite, scopes, raw, series, exports)
}


def main(seconds, *names):
    for name in names or FUZZERS:
        deadline, rounds = time.monotonic() + float(seconds), 0
        while time.monotonic() < deadline:
            FUZZERS[name]()
            rounds += 1
        print(f"{name}: no fault in about {rounds * settings().max_examples:,} inputs", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(f"{__doc__}\nThe parsers are: {', '.join(FUZZERS)}.")
    main(*sys.argv[1:])
