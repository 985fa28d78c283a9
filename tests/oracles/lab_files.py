"""Small files with invented values, in layouts that labs have. Each docstring states the right reading.

Unless it says otherwise: 600 traces of 40 samples, whose sample 7 leaks hw(sbox(plaintext[0] ^ key[0])).
"""

import sqlite3
import struct
from contextlib import closing

import h5py
import hdf5plugin
import numpy as np
import scipy.io

from oracles import data

KEY = np.arange(16, dtype=np.uint8) * 13 + 5  # 05121f2c394653606d7a8794a1aebbc8
HW = np.array([bin(v).count("1") for v in range(256)])
SBOX = np.array(data.SBOX, np.uint8)
CASES = []


def case(function):
    CASES.append(function)
    return function


def times(a, b):
    a, b, out = np.array(a, int), np.array(b, int), 0
    for _ in range(8):
        out, a, b = out ^ (a * (b & 1)), (a << 1) ^ (0x11B * (a >> 7)), b >> 1
    return out


def capture(n=600, samples=40, seed=0):
    rng = np.random.default_rng(seed)
    plain, cipher = rng.integers(0, 256, (2, n, 16), dtype=np.uint8)
    x = rng.normal(0, 0.5, (n, samples))
    x[:, 7] += HW[SBOX[plain[:, 0] ^ KEY[0]]]
    return x.astype(np.float32), plain, cipher, np.tile(KEY, (n, 1))


def pictures(n=40, shape=(32, 32, 3), seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 256, (n, *shape), dtype=np.uint8), np.arange(n, dtype=np.uint8) % 2


def records(**fields):
    n = len(next(iter(fields.values())))
    out = np.zeros(n, [(name, v.dtype, v.shape[1:]) for name, v in fields.items()])
    for name, values in fields.items():
        out[name] = values
    return out


def folder(out, name):
    (out / name).mkdir(parents=True, exist_ok=True)
    return out / name


# ---- ASCAD ----


def _ascad_part(n, width, seed):
    rng = np.random.default_rng(seed)
    plain, key = rng.integers(0, 256, (2, n, 16), dtype=np.uint8)
    masks = rng.integers(0, 256, (n, width), dtype=np.uint8)
    z = SBOX[plain[:, 2] ^ key[:, 2]]
    x = rng.normal(0, 0.3, (n, 40))
    if width == 38:
        masks[:, 18] = rng.integers(1, 256, n)
        leaks = [times(masks[:, 18], z) ^ masks[:, 17], masks[:, 17], masks[:, 18]]
    else:
        leaks = [z ^ masks[:, -1], masks[:, -1]]
    for place, value in enumerate(leaks):  # Each bit has its own sample.
        x[:, 8 * place : 8 * place + 8] += np.unpackbits(value.astype(np.uint8)[:, None], axis=1)
    return (x * 20).astype(np.int8), z, records(plaintext=plain, key=key, masks=masks)


@case
def ascad(out):
    """ascad_16.h5, ascad_18.h5: the output mask is masks[15] and masks[17]. With it, PI is about 5 bits.
    ascad_v2_raw.h5: alpha * z ^ beta, with beta = masks[17] and alpha = masks[18]. No Boolean shares exist."""
    for width in (16, 18):
        with h5py.File(out / f"ascad_{width}.h5", "w") as file:
            for part, n in (("Profiling_traces", 2000), ("Attack_traces", 200)):
                for name, values in zip(
                    ("traces", "labels", "metadata"), _ascad_part(n, width, n), strict=True
                ):
                    file[f"{part}/{name}"] = values
    with h5py.File(out / "ascad_v2_raw.h5", "w") as file:
        file["traces"], _, file["metadata"] = _ascad_part(2000, 38, 1)


# ---- TRS ----


def trs(path, x, blob, tags=(), count=None, cut=0):
    head = [(0x41, struct.pack("<i", len(x) if count is None else count)), (0x42, struct.pack("<i", x.shape[1])),
            (0x43, b"\x14"), (0x44, struct.pack("<h", blob.shape[1])), *tags, (0x5F, b"")]  # fmt: skip
    body = b"".join(bytes([tag, len(value)]) + value for tag, value in head) + records(d=blob, x=x).tobytes()
    path.write_bytes(body[: len(body) - cut])


def definitions(*entries):
    parts = (struct.pack("<h", len(n)) + n.encode() + struct.pack("<Bhh", *rest) for n, *rest in entries)
    return (0x4F, b"\2"), (0x77, struct.pack("<h", len(entries)) + b"".join(parts))


@case
def trs_files(out):
    """offsets.trs: tags 0x6B-0x70 say where input, output and key lie: plaintext, ciphertext and key.
    blob.trs: the same 48 bytes without tags; plaintext = data[0:16], ciphertext = data[16:32], key = data[32:48].
    micro.trs: a Latin-1 unit label; reads. stopped.trs: the last record is half written; 599 whole traces.
    probe.trs: per-trace probe positions X and Y; the samples are the values, and there are no labels."""
    x, plain, cipher, key = capture()
    blob = np.hstack([plain, cipher, key])
    places = zip(range(0x6B, 0x71), (0, 16, 32, 16, 16, 16), strict=True)
    trs(out / "offsets.trs", x, blob, [(tag, struct.pack("<i", v)) for tag, v in places])
    trs(out / "blob.trs", x, blob)
    trs(out / "micro.trs", x, blob, [(0x4A, b"\xb5V")])
    trs(out / "stopped.trs", x, blob, cut=100)
    grid = np.stack([np.arange(600) % 3, np.arange(600) // 200], 1).astype("<i4").view(np.uint8)
    fields = definitions(("INPUT", 1, 16, 0), ("KEY", 1, 16, 16), ("X", 4, 1, 32), ("Y", 4, 1, 36))
    trs(out / "probe.trs", x, np.hstack([plain, key, grid]), fields)


# ---- Folders and files of arrays ----


@case
def suffixed_folder(out):
    """suffixed/: names end in the set's name. 600 training and 200 test traces, with labels and plaintext."""
    place = folder(out, "suffixed")
    for part, n in (("profiling", 600), ("attack", 200)):
        x, plain, _, _ = capture(n, seed=n)
        for name, values in (("traces", x), ("labels", HW[SBOX[plain[:, 0] ^ KEY[0]]]), ("plaintext", plain)):
            np.save(place / f"{part}_{name}_DEMO.npy", values)
    np.save(place / "key.npy", KEY)


@case
def prefixed_folder(out):
    """prefixed/: one ChipWhisperer segment without its project. Values, plaintext, ciphertext and key."""
    place = folder(out, "prefixed")
    for name, values in zip(("traces", "textin", "textout", "keylist"), capture(), strict=True):
        np.save(place / f"2020.01.01-00.00.00_{name}.npy", values)


@case
def file_a_trace(out):
    """each_npy/, each_csv/: 60 files, each one trace of 40 samples: 60 x 40, never 2,400 x 1.
    The CSV names carry key and plaintext; the plaintexts are in each_plain.npy too."""
    x, plain, cipher, _ = capture(60)
    np.save(out / "each_plain.npy", plain)
    for i, row in enumerate(x):
        np.save(folder(out, "each_npy") / f"trace_{i:03}.npy", row)
        name = f"wave_n={i:03}_k={bytes(KEY).hex()}_m={bytes(plain[i]).hex()}_c={bytes(cipher[i]).hex()}.csv"
        np.savetxt(folder(out, "each_csv") / name, row * 100, "%d", header="invented scope\npoints 40")


@case
def shards(out):
    """shards/: three batches of 200 traces, traces_0.npy with plaintext_0.npy and so on: 600 x 40.
    bytes_first.npz: metadata is 16 x N and traces N x 40 x 1."""
    x, plain, cipher, key = capture()
    for i in range(3):
        np.save(folder(out, "shards") / f"traces_{i}.npy", x[200 * i : 200 * i + 200])
        np.save(out / "shards" / f"plaintext_{i}.npy", plain[200 * i : 200 * i + 200])
    np.savez(out / "bytes_first.npz", traces=x[..., None], pts=plain.T, keys=key.T, cts=cipher.T,
             sub_bytes_out=SBOX[plain ^ key].T)  # fmt: skip


@case
def attacking(out):
    """attacking.h5: "profiling_*" (600) is the training part and "attacking_*" (200) the test part."""
    with h5py.File(out / "attacking.h5", "w") as file:
        for part, n in (("profiling", 600), ("attacking", 200)):
            x, *fields = capture(n, seed=n)
            file[f"{part}_traces"], file[f"{part}_data"] = x, np.hstack(fields).astype(float)


@case
def sqlite(out):
    """capture.db: a table `traces` of blobs (uint16 samples): 600 x 40 with three fields."""
    x, *fields = capture()
    (out / "capture.db").unlink(missing_ok=True)
    with closing(sqlite3.connect(out / "capture.db")) as db, db:
        db.execute("create table traces (trace_id integer primary key, wave blob, plaintext blob, "
                   "ciphertext blob, key blob, x_pos integer, y_pos integer)")  # fmt: skip
        rows = zip((x * 100 + 2000).astype("<u2"), *fields, strict=True)
        db.executemany(
            "insert into traces values (null,?,?,?,?,0,0)", [[bytes(v.data) for v in r] for r in rows]
        )


@case
def raw(out):
    """raw_int16.bin: 600 x 40 little-endian int16 without a header. The message must not blame CIFAR-10."""
    (capture()[0] * 100).astype("<i2").tofile(out / "raw_int16.bin")


@case
def hdf5_layouts(out):
    """linked.h5: `traces` is an external link to part.h5; soft.h5: `traces` is a soft link. Both 600 x 40.
    virtual_lost.h5: rows 200:400 come from a file that is gone: an error naming it.
    a_dataset_each.h5: one data set a trace, 60 x 40. probe.ets: fields x and y are probe positions."""
    x, plain, _, key = capture()
    with h5py.File(out / "part.h5", "w") as file:
        file["traces"] = x
    layout = h5py.VirtualLayout(x.shape, x.dtype)
    for start, name in ((0, "part.h5"), (200, "gone.h5"), (400, "part.h5")):
        layout[start : start + 200] = h5py.VirtualSource(name, "traces", x.shape)[start : start + 200]
    for name in ("linked", "soft", "virtual_lost"):
        with h5py.File(out / f"{name}.h5", "w") as file:
            file["plaintext"], file["key"] = plain, key
            if name == "linked":
                file["traces"] = h5py.ExternalLink("part.h5", "traces")
                file["settings"] = np.random.default_rng(1).normal(size=(600, 3))
            elif name == "soft":
                file["channel_a"], file["channel_b"], file["traces"] = x[::-1], x, h5py.SoftLink("/channel_b")
            else:
                file.create_virtual_dataset("traces", layout)
    with h5py.File(out / "a_dataset_each.h5", "w") as file:
        for i in range(60):
            file[f"Waveforms/Channel 1/Channel 1 Seg{i + 1}Data"] = (x[i] * 100).astype(np.int16)
    with h5py.File(out / "probe.ets", "w") as file:
        file["traces"], file["metadata/plaintext"], file["metadata/key"] = x, plain, key
        file["metadata/x"], file["metadata/y"] = np.arange(600)[:, None] % 3, np.arange(600)[:, None] // 200


@case
def blosc(out):
    """blosc.h5: sound, compressed with filter 32001. Reads with hdf5plugin; else the message names the filter."""
    x, plain, _, key = capture()
    with h5py.File(out / "blosc.h5", "w") as file:
        file.create_dataset("traces", data=np.round(x), chunks=(100, 40), **hdf5plugin.Blosc())
        file["plaintext"], file["key"] = plain, key


@case
def matlab(out):
    """columns.mat: one trace a column, plaintext 16 x 600: 600 x 40.
    side.mat with side_plain.npy: the same, with the plaintext in its own file.
    scope_mat/: one file a trace, as a column A beside scalars: 60 x 40.
    digits_last.mat: images 32 x 32 x 3 x 40, labels 40 x 1: 40 images."""
    x, plain, _, _ = capture()
    scipy.io.savemat(out / "columns.mat", {"Compressed": x.T, "plaintext": plain.T.astype(float)})
    scipy.io.savemat(out / "side.mat", {"traces": x.T})
    np.save(out / "side_plain.npy", plain)
    for i in range(60):
        scipy.io.savemat(folder(out, "scope_mat") / f"t_{i:02}.mat",
                         {"A": x[i][:, None], "Tstart": 0.0, "Tinterval": 1e-9, "Length": 40}, format="4")  # fmt: skip
    images, labels = pictures()
    scipy.io.savemat(out / "digits_last.mat", {"X": images.transpose(1, 2, 3, 0), "y": labels[:, None] + 1})


# ---- ChipWhisperer ----


def cw_project(out, name, x, textin, textout, keys, listed=1):
    place = folder(out, f"{name}_data/traces")
    for suffix, values in zip(
        ("traces", "textin", "textout", "keylist"), (x, textin, textout, keys), strict=True
    ):
        np.save(place / f"a_{suffix}.npy", values)
    (place / "config_a_.cfg").write_text(
        f"[Trace Config]\nformat = native\nnumTraces = {len(x)}\nprefix = a_\n"
    )
    lines = (f"tracefile{i} = {name}_data/traces/config_a_.cfg\nenabled{i} = True\n" for i in range(listed))
    (out / f"{name}.cwp").write_text("[Trace Management]\n" + "".join(lines))


@case
def chipwhisperer(out):
    """twice.cwp: one segment listed twice: 600 distinct traces.
    one_lost.cwp: one ciphertext is None, so the array is pickled: a note must say that it was left out.
    static.cwp: plaintext and key never change: `inspect` must say that no target varies."""
    x, plain, cipher, key = capture()
    cw_project(out, "twice", x, plain, cipher, key, listed=2)
    ragged = np.empty(600, object)
    ragged[:] = [None if i == 5 else row for i, row in enumerate(cipher)]
    cw_project(out, "one_lost", x, plain, ragged, key)
    cw_project(out, "static", x, plain[[0] * 600], cipher[[0] * 600], key)


@case
def dropped_fields(out):
    """header_key.ets: the key is an attribute of `metadata`, as estraces stores headers: a constant field.
    cells73.mat: version 7.3, plaintext as a cell array of hex text: a 600 x 16 field, as in version 5."""
    x, plain, _, _ = capture()
    with h5py.File(out / "header_key.ets", "w") as file:
        file["traces"], file["metadata/plaintext"] = x, plain
        file["metadata"].attrs["key"] = KEY
    with h5py.File(out / "cells73.mat", "w", userblock_size=512) as file:
        file["traces"] = x.T
        cells = file.create_dataset("plaintext", (1, 600), h5py.ref_dtype)
        cells.attrs["MATLAB_class"] = np.bytes_("cell")
        for i, row in enumerate(plain):
            codes = np.array([[ord(letter)] for letter in bytes(row).hex()], np.uint16)
            text = file.create_dataset(f"#refs#/c{i}", data=codes)
            text.attrs["MATLAB_class"], cells[0, i] = np.bytes_("char"), text.ref
    with (out / "cells73.mat").open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def lecroy_bytes(
    codes, gain=0.5, offset=2.0, order="<", valid=None, segments=None, first=0, prefix=b"#9000000000"
):
    """The template LECROY_2_3, with a few bytes of user text and the segments' trigger times."""
    block, times = bytearray(346), bytes(16 * len(codes) * (len(codes) > 1))
    block[:8], block[16:26] = b"WAVEDESC", b"LECROY_2_3"
    struct.pack_into(f"{order}hhiiii", block, 32, codes.itemsize - 1, order == "<", 346, 6, 0, len(times))
    struct.pack_into(f"{order}i", block, 60, codes.nbytes)
    struct.pack_into(f"{order}iiii", block, 116, codes.size, codes.size, first, (valid or codes.size) - 1)
    struct.pack_into(f"{order}i", block, 144, segments or len(codes))
    struct.pack_into(f"{order}ff", block, 156, gain, offset)
    return prefix + block + b"a note" + times + codes.astype(codes.dtype.newbyteorder(order)).tobytes()


def keysight_bytes(channels):
    """`channels` maps a label to its segments."""
    records = []
    for label, segments in channels.items():
        for index, volts in enumerate(segments.astype("<f4"), 1):
            head = struct.pack("<5if3d2i", 140, 1, 1, len(volts), 1, 1e-3, 0, 1e-9, 0, 2, 1) + bytes(56)
            head += struct.pack("<16sdI", label.encode(), 0, index)
            records.append(head + struct.pack("<ihhi", 12, 1, 4, volts.nbytes) + volts.tobytes())
    return b"AG10" + struct.pack("<ii", 12 + sum(map(len, records)), len(records)) + b"".join(records)


def isf_bytes(codes):
    kind, order = {"i": "RI", "u": "RP"}[codes.dtype.kind], "MSB" if codes.dtype.byteorder == ">" else "LSB"
    preamble = f":WFMPRE:BYT_NR {codes.itemsize};ENCDG BIN;BN_FMT {kind};BYT_OR {order};NR_PT {len(codes)};"
    preamble += f"PT_FMT Y;YMULT 5.0E-1;YZERO 1.0;YOFF 4.0;:CURVE #4{codes.nbytes:04}"
    return preamble.encode() + codes.tobytes() + b"\n"
