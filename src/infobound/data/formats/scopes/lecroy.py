"""Teledyne LeCroy's .trc files. RigolWFM parses the descriptor, and the samples are mapped."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.formats.contents import Array, Contents, check_length, mapped, not_read, reading
from infobound.data.formats.views import Sliced
from infobound.data.matrix import still_whole
from infobound.errors import DataError, import_extra

START = b"WAVEDESC"
NO_TRACES = {2: "a histogram", 3: "a graph", 4: "filter coefficients", 5: "complex values", 6: "an envelope"}


class _Volts(Sliced):
    def __init__(self, codes: Array, gain: float, offset: float) -> None:
        super().__init__(codes.shape, np.dtype(np.float32))
        self.codes, self.gain, self.offset = codes.read(), gain, offset

    def fetch(self, start: int, stop: int, rest: tuple[slice, ...]) -> np.ndarray:
        codes = still_whole(self.codes)[(slice(start, stop), *rest)]
        return (self.gain * codes - self.offset).astype(np.float32)


def _descriptor(path: Path) -> tuple[Any, int, bool]:
    """The parsed descriptor, where it starts, and whether it follows the first template."""
    with path.open("rb") as stream:
        head = stream.read(1024)
    if (start := head.find(START)) < 0:
        raise DataError(f"{path} is no LeCroy file: it has no {START.decode()} block. Save it as binary.")
    block = head[start:]
    is_old, order = block[16:26] == b"LECROY_1_0", "le" if block[34:35] == b"\1" else "be"
    template = "1_0" if is_old else "2_3"
    module = import_extra(f"RigolWFM.lecroy_{template}_{order}_trc", "formats")
    parser = getattr(module, f"Lecroy{template.replace('_', '')}{order.title()}Trc")
    return parser.from_bytes(block).wavedesc, start, is_old


def _valid_points(path: Path, header: Any, count: int, segments: int) -> tuple[range, list[str]]:
    """A rolling acquisition, and a sequence that was stopped early, are padded to their planned length."""
    first, last = header.first_valid_pnt, header.last_valid_pnt
    kept = (
        range(count) if first == 0 >= last else range(first, min(last + 1, count))
    )  # Some leave both unset.
    if first < 0 or not kept or (first and segments > 1):
        raise ValueError(f"its descriptor gives the points {first:,} to {last:,} of {count:,} as valid")
    note = f"{path} marks only its points {kept.start}:{kept.stop} of {count:,} as valid. The others are left out."
    return kept, [note] if len(kept) < count else []


def read(path: Path) -> Contents:
    with reading(path, "a LeCroy waveform"):
        header, start, is_old = _descriptor(path)
        if kind := NO_TRACES.get(header.record_type):
            raise DataError(f"{path} holds {kind}, not traces. Save the channel itself.")
        dtype = np.dtype(("<" if header.comm_order else ">") + ("i2" if header.is_16bit else "i1"))
        blocks = [header.wave_descriptor, header.user_text_len, header.trigtime_array_len]
        blocks.append(getattr(header, "ris_time_array_len", 0))
        count, segments = header.wave_array_count, max(header.subarray_count, 1)
        gain, offset = header.vertical_gain, header.acq_vert_offset if is_old else header.vertical_offset
        if min(blocks) < 0 or count <= 0 or count * dtype.itemsize > header.wave_array_1_len:
            raise ValueError("the lengths in its descriptor do not agree")
        if not (0 < abs(gain) < 1e20 and abs(offset) < 1e20):
            raise ValueError(f"its descriptor gives the gain {gain:g} and the offset {offset:g}")
        check_length(path, path.stat().st_size, start + sum(blocks) + count * dtype.itemsize)
        kept, notes = _valid_points(path, header, count, segments)
        if len(kept) % segments:
            raise ValueError(f"its {len(kept):,} valid points do not divide into {segments:,} segments")
        shape = segments, len(kept) // segments
        codes = mapped(path, start + sum(blocks) + kept.start * dtype.itemsize, shape, dtype)
        notes += not_read("arrays", path, ["the second of the two"] * (header.wave_array_2_len > 0))
    volts = Array(codes.shape, np.dtype(np.float32), partial(_Volts, codes, gain, offset))
    return Contents("LeCroy", {"traces": volts}, [path], "traces", notes)
