"""Slow, obvious versions of the target arithmetic, and writers for the formats that have no library."""

import gzip
import struct

import numpy as np


def field_product(a, b):
    product = 0
    for _ in range(8):
        product ^= a * (b & 1)
        a, b = (a << 1) ^ (0x11B * (a >> 7)), b >> 1
    return product


def _substitute(byte):
    inverse = next((other for other in range(256) if field_product(byte, other) == 1), 0)
    bits = [sum(inverse >> (bit + step) % 8 for step in (0, 4, 5, 6, 7)) & 1 for bit in range(8)]
    return sum(value << bit for bit, value in enumerate(bits)) ^ 0x63


SBOX = [_substitute(byte) for byte in range(256)]


def evaluate_row(expression, row):
    """Python's own integers on one row, given as {field: int or list}."""
    functions = {"hw": lambda v: bin(v).count("1"), "sbox": SBOX.__getitem__, "inv_sbox": SBOX.index}
    return eval(expression, functions, row)


def idx_bytes(values):
    code = {"uint8": 8, "int16": 11, "float32": 13}[values.dtype.name]
    header = struct.pack(f">HBB{values.ndim}I", 0, code, values.ndim, *values.shape)
    return header + values.astype(values.dtype.newbyteorder(">")).tobytes()


def write_idx_folder(folder, parts, zipped=True):
    """`parts` maps "train" and "t10k" to images and labels."""
    folder.mkdir(exist_ok=True)
    for part, (images, labels) in parts.items():
        for name, values in ((f"{part}-images-idx3-ubyte", images), (f"{part}-labels-idx1-ubyte", labels)):
            content = idx_bytes(values)
            (folder / (name + ".gz" * zipped)).write_bytes(gzip.compress(content) if zipped else content)
    return folder


def cifar_bytes(images, labels):
    return b"".join(bytes([label]) + image.tobytes() for image, label in zip(images, labels, strict=True))


def write_project(folder, segments, disabled=()):
    """A ChipWhisperer project as Windows saves it. A segment has "count", and arrays by file suffix."""
    traces = folder / "run_data" / "traces"
    traces.mkdir(parents=True)
    lines = ["[Trace Management]"]
    for number, segment in enumerate(segments):
        arrays = dict(segment)
        count, prefix = arrays.pop("count"), f"2020.01.01_{number}"
        for suffix, values in arrays.items():
            np.save(traces / f"{prefix}{suffix}.npy", values)
        settings = f"[Trace Config]\r\nformat = native\r\nnumTraces = {count}\r\nprefix = {prefix}\r\n"
        (traces / f"config_{prefix}.cfg").write_bytes(settings.encode())
        lines += [
            f"tracefile{number} = run_data\\traces\\config_{prefix}.cfg",
            f"enabled{number} = {number not in disabled}",
        ]
    (folder / "run.cwp").write_bytes(
        "\r\n".join([*lines, "[ChipWhisperer]", "[[General Settings]]"]).encode()
    )
    return folder / "run.cwp"
