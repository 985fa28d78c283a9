"""For every reader, each value that is written to a file is read, or its place is named in a note."""

import os
import sqlite3
import struct
import tempfile
import zipfile
from contextlib import chdir, closing
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.io
import tm_data_types
import torch
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import data as files
from oracles import lab_files
from PIL import Image

import infobound as ib
from infobound.data.formats.detection import FORMATS

WRITERS = {}


def writes(name):
    """A writer gives the path, and each array that it wrote by the words that a note would have for it."""
    return lambda function: WRITERS.setdefault(name, function)


def columns_of(arrays):
    flat = {
        name: values.reshape(len(values), -1)
        for name, values in arrays.items()
        if len(values) == len(arrays["traces"])
    }
    return pd.DataFrame(
        {f"{name}_{at}": column for name, block in flat.items() for at, column in enumerate(block.T)}
    )


@writes(".npy")
def _(arrays, extra):
    np.save("a.npy", lab_files.records(**(held := {name: arrays[name] for name in ("traces", "plaintext")})))
    return "a.npy", held


@writes(".npz")
def _(arrays, extra):
    np.savez_compressed("a.npz", **arrays, pickled=extra.astype(object))
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("log.txt", str(extra))
    return "a.npz", arrays | {"pickled": extra, "log.txt": extra}


@writes("a folder of arrays")
def _(arrays, extra):
    Path("run/old").mkdir(parents=True)
    for name, values in arrays.items():
        np.save(f"run/{name}.npy", values)
    extra.tofile("run/rest.dat")
    np.save("run/old/traces.npy", extra)
    return "run", arrays | {"rest.dat": extra, "old": extra}


@writes("a file a trace")
def _(arrays, extra):
    Path("run").mkdir()
    for row, (trace, block) in enumerate(zip(arrays["traces"], arrays["plaintext"], strict=True)):
        np.savez(f"run/t{row}.npz", wave=trace, textin=block, gain=extra[0] + row)
    return "run", {
        "wave": arrays["traces"],
        "textin": arrays["plaintext"],
        "gain": extra[0] + np.arange(row + 1),
    }


@writes("HDF5 (ASCAD, ETS, lascar)")
def _(arrays, extra):
    with h5py.File("a.h5", "w") as file:
        file.update(arrays | {"setup/calibration": extra})
        file["traces"].attrs["groups"] = extra + 1
    return "a.h5", arrays | {"calibration": extra, "groups": extra + 1}


@writes("zarr")
def _(arrays, extra):
    root = zarr.open_group("a.zarr", mode="w", attributes={"groups": extra.tolist()})
    for name, values in arrays.items():
        root[name] = values
    return "a.zarr", arrays | {"groups": extra}


@writes(".mat")
def _(arrays, extra):
    scipy.io.savemat("a.mat", arrays | {"setup": {"calibration": extra}})
    return "a.mat", arrays | {"calibration": extra}


@writes(".trs")
def _(arrays, extra):
    parameter = struct.pack("<hh", 1, 4) + b"gain" + struct.pack("<Bhi", 4, 1, extra[0])
    lab_files.trs(Path("a.trs"), arrays["traces"].astype("<f4"), arrays["plaintext"], [(0x76, parameter)])
    return "a.trs", {"traces": arrays["traces"], "data": arrays["plaintext"], "gain": extra[:1]}


@writes("ChipWhisperer projects")
def _(arrays, extra):
    x, plaintext = arrays["traces"], arrays["plaintext"]
    lab_files.cw_project(Path(), "a", x, plaintext, (~plaintext).astype(object), plaintext // 2)
    return "a.cwp", {"traces": x, "plaintext": plaintext, "ciphertext": ~plaintext, "key": plaintext // 2}


@writes("OpenTitan's SQLite")
def _(arrays, extra):
    with closing(sqlite3.connect("a.db")) as database, database:
        database.execute("create table traces (wave blob, plaintext blob, remark text)")
        rows = zip(arrays["traces"].astype("<u2"), arrays["plaintext"], strict=True)
        database.executemany(
            "insert into traces values (?, ?, 'x')", [[bytes(v.data) for v in row] for row in rows]
        )
        database.execute(f"create table metadata as select {extra[0]}")
    return "a.db", {
        "wave": arrays["traces"],
        "plaintext": arrays["plaintext"],
        "remark": extra,
        "metadata": extra,
    }


@writes("CSV, TSV")
def _(arrays, extra):
    frame = columns_of(arrays).assign(id=lambda frame: 5000 + frame.index)
    Path("a.csv").write_text(f"# gain {extra[0]}\n" + frame.to_csv(index=False))
    return "a.csv", dict(frame.items()) | {"skipped: 1": extra[:1]}


@writes("Parquet")
def _(arrays, extra):
    frame = columns_of(arrays).assign(id=lambda frame: 5000 + frame.index)
    frame.to_parquet("a.parquet")
    return "a.parquet", dict(frame.items())


@writes("xlsx")
def _(arrays, extra):
    with pd.ExcelWriter("a.xlsx") as book:
        (frame := columns_of(arrays)).to_excel(book, index=False)
        pd.DataFrame([extra]).to_excel(book, sheet_name="setup", header=False, index=False)
    return "a.xlsx", dict(frame.items()) | {"setup": extra}


@writes("LeCroy")
def _(arrays, extra):
    codes = np.r_[arrays["traces"][0], extra].astype("i2")
    Path("a.trc").write_bytes(lab_files.lecroy_bytes(codes[None], 1, 0, valid=len(codes) - len(extra)))
    return "a.trc", {"traces": arrays["traces"][0], "The others are left out": extra}


@writes("Keysight")
def _(arrays, extra):
    content = bytearray(lab_files.keysight_bytes({"1": arrays["traces"], "POD1": extra[None]}))
    struct.pack_into("<h", content, len(content) - 4 * len(extra) - 8, 6)  # The kind of the last buffer.
    Path("a.bin").write_bytes(content)
    return "a.bin", {"CH1": arrays["traces"], "POD1": extra}


@writes("Tektronix .wfm")
def _(arrays, extra):
    frames = tm_data_types.FastFrameAnalogWaveform.create_fastframe(*arrays["traces"].shape)
    for index, codes in enumerate(arrays["traces"]):
        frames.fill_frame(index, codes)
    frames.y_axis_spacing, frames.y_axis_offset = 1.0, 0.0
    tm_data_types.write_file("a.wfm", frames)
    return "a.wfm", {"traces": arrays["traces"]}


@writes("Tektronix .isf")
def _(arrays, extra):
    Path("a.isf").write_bytes(lab_files.isf_bytes(2 * arrays["traces"][0] + 2))
    return "a.isf", {"traces": arrays["traces"][0]}


@writes("torch's .pt")
def _(arrays, extra):
    torch.save(
        {name: torch.tensor(values) for name, values in arrays.items()} | {"epoch": int(extra[0])}, "a.pt"
    )
    return "a.pt", arrays | {"epoch": extra[:1]}


@writes("safetensors")
def _(arrays, extra):
    safetensors.numpy.save_file(arrays, "a.safetensors", {"groups": str(extra)})
    return "a.safetensors", arrays | {"groups": extra}


@writes("raw")
def _(arrays, extra):
    arrays["traces"].tofile("a.raw")
    return "a.raw", {"traces": arrays["traces"]}


@writes("CIFAR's .bin")
def _(arrays, extra):
    images, labels = np.resize(arrays["plaintext"], (4, 3, 32, 32)), np.uint8([3, 1, 4, 1])
    Path("set").mkdir()
    Path("set/data_batch_1.bin").write_bytes(files.cifar_bytes(images, labels))
    Path("set/more.bin").write_bytes(files.cifar_bytes(~images, labels))
    return "set", {"images": images, "labels": labels, "more.bin": ~images}


@writes("IDX")
def _(arrays, extra):
    images, labels = arrays["plaintext"].reshape(-1, 4, 4), arrays["plaintext"][:, 0] // 32
    files.write_idx_folder(Path("set"), {"train": (images, labels), "t10k": (~images, labels)})
    Path("set/more.idx").write_bytes(files.idx_bytes(images // 2))
    return "set", {"train": images, "labels": labels, "t10k": ~images, "more.idx": images // 2}


@writes("a folder of images")
def _(arrays, extra):
    images = np.resize(arrays["plaintext"], (5, 4, 4, 4))
    for name, pixels in zip(("a/0.png", "a/1.tif", "b/0.png", "b/1.tga", "c.png"), images, strict=True):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"set/{name}")
    return "set", {"images": images[:3], "1.tga": images[3], "c.png": images[4]}


def test_every_format_has_a_writer():
    assert {known.name for known in FORMATS} <= set(WRITERS)


def is_read(values, data):
    """Whether they are the values, a field or a column of either part, in their order."""
    held = [array for part in (data, data.test) if part for array in (part.x.read(), *part.fields.values())]
    held += [column for array in held if data.columns and array.ndim == 2 for column in array.T]
    return any(
        np.array_equal(np.ravel(values), each.ravel()) for array in held for each in (array, array[:1])
    )


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=8)
@given(
    st.integers(17, 40),
    st.integers(33, 50),
    st.dictionaries(
        st.sampled_from(["em", "jitter", "masks", "nonce", "traces_b"]),
        st.tuples(st.sampled_from([0, 0, -3]), st.sampled_from([(), (3,), (130,)])),
        max_size=2,
    ),
    st.integers(0, 2**32),
)
def test_each_value_is_read_or_named(name, rows, width, others, seed):
    random = np.random.default_rng(seed)
    arrays = {
        "traces": random.integers(2000, 2100, (rows, width), np.int16),
        "plaintext": random.integers(1, 256, (rows, 16), np.uint8),
    } | {
        other: random.integers(300, 900, (rows + less, *shape), np.int16)
        for other, (less, shape) in others.items()
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=os.name == "nt") as folder, chdir(folder):
        path, written = WRITERS[name](arrays, random.integers(7000, 8000, 5))
        try:
            data = ib.load(path, **({"dtype": "int16", "width": width} if name == "raw" else {}))
        except ib.DataError as refusal:  # Only masks that lack rows may be refused.
            assert "'masks' has" in str(refusal) and others["masks"][0]
            return
        notes = " ".join(data.notes)
        assert [
            place for place, values in written.items() if not (is_read(values, data) or place in notes)
        ] == []
        assert is_read(next(iter(written.values())), data)


@pytest.mark.usefixtures("here")
def test_arrays_that_were_appended_to_one_file_are_refused():
    with Path("a.npy").open("wb") as file:
        np.save(file, np.ones((9, 40)))
        np.save(file, np.ones((9, 40)))
    with pytest.raises(ib.DataError, match="several times"):
        ib.load("a.npy")
