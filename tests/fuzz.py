"""Fuzz the parsers: python tests/fuzz.py SECONDS [PARSER...] runs each one for that long.

Any input must give a result or a DataError, with no warning. The test suite runs the same checks briefly.
"""

import gzip
import struct
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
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


@given(edits(50, b"\x77", b"\x76", b"\x84", b"\x20"))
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


FUZZERS = {fuzzer.__name__: fuzzer for fuzzer in (targets, ranges, idx, cifar, projects, trs, tables)}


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
