"""Each binary reader, from opening the file to its last row, beside the bare library or memory map.

Both sides deliver the same row blocks in C order and sum them, so that every mapped page is touched.
"""

import gzip
import os
import sqlite3
import struct
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import trsfile
import zarr
from harness import Cost, Row, best_time, measure, run_command

import infobound as ib

GOAL = 0.7


def stream_ours(path):
    x = ib.load(path).x
    return sum(int(x.take(rows).read().sum(dtype=np.int64)) for rows in x.chunks())


def stream_bare(opener, path, step):
    array = opener(path)
    blocks = (np.ascontiguousarray(array[start : start + step]) for start in range(0, array.shape[0], step))
    return sum(int(block.sum(dtype=np.int64)) for block in blocks)


def write_hdf5(path, traces, plaintext, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("traces", data=traces, **options)
        file.create_dataset("metadata/plaintext", data=plaintext)


def write_matlab73(path, traces, _):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["traces"] = traces.T


def write_zarr(path, traces, plaintext):
    root = zarr.open_group(path, mode="w")
    root.create_array("0/0/traces", data=traces, chunks=(500, traces.shape[1]))
    root.create_array("0/0/plaintext", data=plaintext)


def write_trs(path, traces, plaintext):
    header = struct.pack(
        "<BBiBBi3BBBH2B", 0x41, 4, len(traces), 0x42, 4, traces.shape[1], 0x43, 1, 2, 0x44, 2, 16, 0x5F, 0
    )
    path.write_bytes(header + np.hstack([plaintext, traces.view(np.uint8)]).tobytes())


def map_trs(path):
    with trsfile.open(str(path)) as file:
        samples, offset = file.get_header(trsfile.Header.NUMBER_SAMPLES), file.engine.traceblock_offset
    return np.memmap(path, [("data", "u1", 16), ("samples", "<i2", samples)], "r", offset)["samples"]


def write_project(path, traces, plaintext):
    path.write_text("tracefile0 = segment.cfg\nenabled0 = True\n")
    path.with_name("segment.cfg").write_text(f"numTraces = {len(traces)}\nprefix = 0\n")
    np.save(path.with_name("0traces.npy"), traces)
    np.save(path.with_name("0textin.npy"), plaintext)


def write_idx(path, traces, _):
    header = struct.pack(">3I", 0xB02, *traces.shape)
    path.write_bytes(gzip.compress(header + traces.astype(">i2").tobytes(), 1))


def read_idx(path):
    content = gzip.decompress(path.read_bytes())
    return np.frombuffer(content, ">i2", offset=12).reshape(struct.unpack(">2I", content[4:12]))


def write_deflated(path, traces, _):
    np.savez_compressed(path, traces=traces)


def write_cifar(path, traces, _):
    pixels = traces.view(np.uint8).reshape(-1)
    np.pad(pixels[: len(pixels) // 3072 * 3072].reshape(-1, 3072), [(0, 0), (1, 0)]).tofile(path)


def write_parquet(path, traces, _):
    pq.write_table(
        pa.table({"trace": pa.FixedSizeListArray.from_arrays(traces.reshape(-1), traces.shape[1])}), path
    )


def read_parquet(path):
    column = pq.read_table(path)["trace"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), -1)


def write_sqlite(path, traces, plaintext):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table traces (trace_id integer primary key, wave blob, plaintext blob)")
        records = zip(map(bytes, traces), map(bytes, plaintext), strict=True)
        database.executemany("insert into traces values (null, ?, ?)", records)


def read_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        records = database.execute("select wave, plaintext from traces")
        return np.array([np.frombuffer(wave, "<u2") for wave, _ in records])


def open_hdf5(path):
    return h5py.File(path)["traces"]


def open_npz(path):
    return np.load(path)["traces"]


FORMATS = [  # The format, its file, its writer, the peer's name and the peer.
    (".npy", "a.npy", lambda path, x, _: np.save(path, x), "numpy.memmap", partial(np.load, mmap_mode="r")),
    (".npz", "a.npz", lambda path, x, _: np.savez(path, traces=x), "numpy.load", open_npz),
    (".npz, compressed", "b.npz", write_deflated, "numpy.load", open_npz),
    ("HDF5, contiguous (ASCAD)", "a.h5", write_hdf5, "h5py", open_hdf5),
    ("HDF5, chunked (ETS)", "a.ets", partial(write_hdf5, chunks=True), "h5py", open_hdf5),
    ("HDF5, compressed", "b.h5", partial(write_hdf5, compression=1), "h5py", open_hdf5),
    ("TRS", "a.trs", write_trs, "numpy.memmap", map_trs),
    (
        "ChipWhisperer",
        "a.cwp",
        write_project,
        "numpy.memmap",
        lambda p: np.load(p.with_name("0traces.npy"), "r"),
    ),
    ("zarr (SCARR)", "a.zarr", write_zarr, "zarr", lambda path: zarr.open(path, mode="r")["0/0/traces"]),
    (
        "MATLAB 5",
        "a.mat",
        lambda p, x, _: scipy.io.savemat(p, {"x": x}),
        "scipy.io",
        lambda p: scipy.io.loadmat(p)["x"],
    ),
    ("MATLAB 7.3", "b.mat", write_matlab73, "h5py", lambda path: open_hdf5(path)[:].T),
    ("OpenTitan SQLite", "a.db", write_sqlite, "sqlite3", read_sqlite),
    ("Parquet", "a.parquet", write_parquet, "pyarrow", read_parquet),
    ("IDX, gzipped", "a.idx.gz", write_idx, "gzip", read_idx),
    (
        "CIFAR-10",
        "a.bin",
        write_cifar,
        "numpy.memmap",
        lambda p: np.memmap(p, mode="r").reshape(-1, 3073)[:, 1:],
    ),
]


def loop_over(folder, read):
    return sum(int(read(f"{folder}/{name}").sum()) for name in sorted(os.listdir(folder)))  # noqa: PTH208


def folder_rows(quick):
    """A file a trace, beside a plain loop over the files. The memory is that of a whole `snr` command."""
    random = np.random.default_rng(0)
    kinds = [("npy", 100_000, np.save, np.load), ("csv", 10_000, partial(np.savetxt, fmt="%d"), np.loadtxt)]
    for suffix, count, write, read in kinds:
        count, samples = (50, 100) if quick else (count, 2_000)
        with tempfile.TemporaryDirectory() as place:
            (folder := Path(place, "traces")).mkdir()
            for row in range(count):
                write(folder / f"trace_{row}.{suffix}", random.integers(1, 1024, samples, np.int16))
            np.save(labels := Path(place, "labels.npy"), random.integers(0, 9, count))
            seconds, total = best_time(partial(stream_ours, folder), 3)
            peer, expected = best_time(partial(loop_over, folder, read), 3)
            ours = Cost(seconds, run_command(f"snr {folder} --y {labels}"))
        assert total == expected, suffix
        yield Row(
            f"Read a folder of {count:,} .{suffix} traces", ours, f"a loop of {read.__name__}", peer, GOAL
        )


def rows(quick):
    yield from folder_rows(quick)
    count, samples = (300, 200) if quick else (50_000, 2_000)
    random = np.random.default_rng(0)
    traces = random.integers(1, 1024, (count, samples), np.int16)
    plaintext = random.integers(0, 256, (count, 16), np.uint8)
    for name, file, write, peer_name, opener in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, file)
            write(path, traces, plaintext)
            ours, total = measure(partial(stream_ours, path))
            step = ib.load(path).x.chunks()[0].stop
            peer, expected = best_time(partial(stream_bare, opener, path, step))
        assert total == expected, name
        twice = write is write_sqlite  # Its fields lie between the waves, and are read before them.
        yield Row(
            f"Read {name}, {traces.nbytes / 1e6:.3g} MB",
            ours,
            peer_name,
            peer,
            None if twice else GOAL,
            "two passes" * twice,
            reads=traces.nbytes,
        )
