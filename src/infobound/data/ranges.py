"""Half-open ranges of rows and samples, as users type them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from infobound.data.matrix import Index
from infobound.errors import DataError

Samples = str | int | slice | Sequence[int] | np.ndarray | None

_NUMBER = r"-?[0-9]{1,18}"
_RANGE = re.compile(rf"\s*({_NUMBER})?\s*:\s*({_NUMBER})?\s*(?::\s*([0-9]{{1,18}})\s*)?")
_POSITION = re.compile(rf"\s*({_NUMBER})\s*")


def _checked(start: int | None, stop: int | None, count: int, text: str) -> tuple[int, int]:
    """Negative ends count from the back. Unlike a Python slice, an end outside the data is refused."""
    first, last = (
        default if end is None else end + count * (end < 0) for end, default in ((start, 0), (stop, count))
    )
    if not (0 <= first <= count and 0 <= last <= count):
        raise DataError(f"'{text}' is outside the data, which has the positions 0:{count}.")
    if first >= last:
        raise DataError(f"'{text}' selects nothing from 0:{count}. A range A:B runs from A to B - 1.")
    return first, last


def _parse_range(text: str, count: int) -> range | None:
    if not (match := _RANGE.fullmatch(text)):
        return None
    start, stop, step = (None if group is None else int(group) for group in match.groups())
    if step == 0:
        raise DataError(f"The step of '{text}' must be at least 1.")
    return range(*_checked(start, stop, count, text.strip()), step or 1)


def parse_rows(rows: str | slice | range, count: int) -> slice:
    """The rows "A:B" (either end may be left out) of `count` rows, as a slice with both ends."""
    if isinstance(rows, slice | range):
        ends = ("" if end is None else str(end) for end in (rows.start, rows.stop))
        rows = ":".join(ends) + ("" if rows.step in (None, 1) else f":{rows.step}")
    chosen = _parse_range(str(rows), count)
    if chosen is None or chosen.step != 1:
        raise DataError(f"Cannot read the rows '{rows}'. Write one range A:B, such as 0:5000 or 5000:.")
    return slice(chosen.start, chosen.stop)


def parse_indices(text: str, count: int) -> np.ndarray:
    """The positions that "1940:1960,3156" names among `count`, in the order given. Repeats are kept."""
    parts = []
    for part in text.strip().removesuffix(",").split(","):
        chosen = _parse_range(part, count)
        if chosen is None:
            if not _POSITION.fullmatch(part):
                raise DataError(
                    f"Cannot read '{part.strip()}' as a position or a range. "
                    "Write them as in 1940:1960,3156, where A:B runs from A to B - 1."
                )
            position = int(part.strip())
            if not -count <= position < count:
                raise DataError(f"'{position}' is outside the data, which has the positions 0:{count}.")
            chosen = range(position % count, position % count + 1)
        parts.append(chosen)
    if sum(map(len, parts)) > max(16 * count, 1 << 16):
        raise DataError(f"The list names each of the {count:,} positions many times over. Name each once.")
    return np.concatenate([np.arange(part.start, part.stop, part.step, dtype=np.intp) for part in parts])


def format_indices(indices: Any) -> str:
    """The text that `parse_indices` reads back: [3, 4, 5, 9] gives "3:6,9"."""
    if isinstance(indices, range) and indices.step == 1 and len(indices) > 1:
        return f"{indices.start}:{indices.stop}"
    indices = np.asarray(indices, np.intp).reshape(-1)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return ",".join(f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs if len(run))


def named_samples(samples: Samples, count: int) -> Index:
    """The positions that `samples` names among `count`: text such as "1940:1960,3156", a slice, or positions."""
    if samples is None:
        return range(count)
    if isinstance(samples, slice):
        samples = ":".join("" if end is None else str(end) for end in (samples.start, samples.stop)) + (
            f":{samples.step}" if samples.step else ""
        )
    if isinstance(samples, str):
        return parse_indices(samples, count)
    positions = np.asarray(samples).reshape(-1)
    if positions.dtype == bool and len(positions) == count:
        positions = np.flatnonzero(positions)
    if len(positions) == 0 or positions.dtype.kind not in "iu":
        raise DataError(
            "samples must be one or more whole numbers, a slice, or text such as '1940:1960,3156'."
        )
    if outside := [
        int(position) for position in (positions.min(), positions.max()) if not -count <= position < count
    ]:
        raise DataError(
            f"Sample {outside[0]} is outside the traces, which have {count:,} samples (0:{count})."
        )
    return positions.astype(np.intp) % count


def describe_samples(samples: Sequence[int] | np.ndarray) -> str:
    text = format_indices(samples)
    return text if len(text) <= 90 else f"{len(samples):,} in {min(samples)}:{max(samples) + 1}"
