"""SQLite's waves do not say their type. It is right, or it is asked for."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import infobound as ib
from infobound.data.formats.captures.sample_type import evident_type


def waves(dtype, middle, noise, rows=64, width=40, seed=0):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    x = middle + noise * (seed % 3 * random.normal(size=width) + random.normal(size=(rows, width)))
    return (x if dtype.kind == "f" else x.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(
        dtype
    )


def write(path, x):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table traces (wave blob)")
        database.executemany("insert into traces values (?)", [(row.tobytes(),) for row in x])
    return path


@pytest.mark.parametrize(
    "x",
    [
        waves("u1", 128, 6),
        waves("u1", 100, 20, width=41),
        waves("i1", 0, 9),
        waves("<u2", 2000, 100),
        waves("<i2", 0, 30),
        waves("u1", 128, 6).astype("<u2") << 8,
    ],
    ids=["uint8", "an odd width", "int8", "uint16", "int16", "8 bits of 16"],
)
def test_the_noise_shows_the_type(tmp_path, x):
    assert (
        np.array_equal((data := ib.load(write(tmp_path / "a.db", x))).x, x) and x.dtype.name in data.notes[0]
    )


@pytest.mark.parametrize(
    "x",
    [waves("<f4", 0, 1), waves("u1", 128, 6).astype("<f4"), waves("u1", 128, 6, rows=3), waves("u1", 128, 0)],
)
def test_otherwise_it_is_asked_for(tmp_path, x):
    with pytest.raises(ib.DataError, match="Give --dtype"):
        ib.load(write(tmp_path / "a.db", x))
    assert np.array_equal(ib.load(tmp_path / "a.db", dtype=x.dtype).x, x)


@pytest.mark.parametrize(
    ("dtype", "middle"),
    [("u1", 128), ("i1", 0), ("<u2", 2000), ("<i2", 0), ("<i4", 0), ("<u4", 9000), ("<f8", 0)],
)
def test_no_level_of_noise_gives_another_size(dtype, middle):
    for seed, noise in enumerate(np.geomspace(0.1, 2000 if np.dtype(dtype).itemsize > 1 else 100, 120)):
        found = evident_type(waves(dtype, middle, noise, 16 + 240 * (seed % 2), seed=seed).view("u1"))
        assert found is None or found.itemsize == np.dtype(dtype).itemsize, noise


def test_measured_traces(sca101):
    volts = np.load(sca101 / "lab3_3_traces.npy", mmap_mode="r")[:256]
    for codes in (
        ((volts + 0.5) * 1024).astype("<u2"),
        ((volts + 0.5) * 255).astype("u1"),
        (volts * 255).astype("i1"),
    ):
        assert evident_type(codes.view("u1")) == codes.dtype
