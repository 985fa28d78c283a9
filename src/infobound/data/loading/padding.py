"""All-zero rows that capture tools leave at the ends of a file. One such row can spoil a template."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from infobound.data.dataset import is_constant
from infobound.data.formats.views import first_rows
from infobound.data.loading.capture import Capture
from infobound.data.matrix import CHUNK_BYTES, Matrix
from infobound.errors import DataError

MIN_TRACE_SAMPLES = 32  # A measured trace this long is never all zero; a shorter, quantised one may be.
MIN_BLOCK_BYTES = 8


def _zero_rows_at(x: Matrix, *, end: bool) -> int:
    """How many rows at the start or end are all zero. Blocks double, so clean data costs one row."""
    count, size = 0, 1
    largest = max(1, CHUNK_BYTES // (x.shape[1] * x.dtype.itemsize))
    while count < len(x):
        rows = slice(max(len(x) - count - size, 0), len(x) - count) if end else slice(count, count + size)
        filled = np.asarray((x.take(rows).read() != 0).any(axis=1))
        if filled.any():
            return count + int(np.argmax(filled[::-1] if end else filled))
        count, size = count + len(filled), min(2 * size, largest)
    return count


def cut_to_metadata(capture: Capture) -> Capture:
    """Drop trailing zero rows that have no metadata. Any other mismatch in length is refused."""
    rows = capture.x.shape[0]
    lengths = {name: len(values) for name, values in capture.fields.items() if len(values) != 1}
    shortest = min(lengths.values(), default=rows)
    if 0 < shortest < rows and 0 not in capture.x.shape and capture.holds != "images":
        tail = Matrix(capture.x.stored(capture.source)).take(slice(shortest, rows))
        if _zero_rows_at(tail, end=True) == len(tail) and max(lengths.values()) <= rows:
            note = f"Rows {shortest}:{rows} are all zero and have no metadata: this padding is left out."
            fields = {name: values[:shortest] for name, values in capture.fields.items()}
            notes, faults = [*capture.notes, note], [*capture.faults, note]
            return replace(
                capture, x=first_rows(capture.x, shortest), fields=fields, notes=notes, faults=faults
            )
    for name, length in lengths.items():
        if length != rows:
            raise DataError(
                f"'{name}' has {length:,} rows, but the data in {capture.source} has {rows:,}. "
                "Each trace needs one row, and a constant one row in all."
            )
    return capture


def _blank_metadata(fields: Mapping[str, np.ndarray], rows: slice) -> bool:
    """Whether blocks of bytes that vary from trace to trace are all zero in these rows."""
    blocks = [
        values
        for values in fields.values()
        if values.dtype.kind in "iuf" and values[0].size >= MIN_BLOCK_BYTES and not is_constant(values)
    ]
    varying = [values for values in blocks if np.ptp(values[:: len(values) // 64 + 1], axis=0).max() > 1]
    return bool(varying) and not any(values[rows].any() for values in varying)


def padding_rows(capture: Capture, x: Matrix) -> list[slice]:
    """The runs of zero rows at the ends of each file, where these cannot be data."""
    if capture.holds == "images" or len(x.item_shape) > 1:
        return []
    is_traces = capture.holds == "traces" or bool({"plaintext", "ciphertext"} & set(capture.fields))
    found = []
    for start, stop in zip(capture.starts, [*capture.starts[1:], len(x)], strict=True):
        part = x.take(slice(start, stop))
        leading = _zero_rows_at(part, end=False)
        trailing = _zero_rows_at(part, end=True) if leading < len(part) else 0
        found += [
            rows
            for rows in (slice(start, start + leading), slice(stop - trailing, stop))
            if rows.start < rows.stop
        ]
    if is_traces and x.shape[1] >= MIN_TRACE_SAMPLES:
        return found
    return [rows for rows in found if _blank_metadata(capture.fields, rows)]
