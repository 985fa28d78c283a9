"""Choosing samples: those that the user names, and the best of them by SNR."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from infobound.data.matrix import Index
from infobound.data.ranges import format_indices, parse_indices
from infobound.errors import DataError

Samples = str | int | slice | Sequence[int] | np.ndarray | None
Poi = int | Literal["auto"] | None

DEFAULT_POI = 10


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


def poi_count(poi: Poi, candidates: int, spare_rows: int) -> int | None:
    """How many samples to select, or None for all. `spare_rows` is the rows less the classes."""
    if poi == "auto":
        poi = min(DEFAULT_POI, max(1, spare_rows // 10))
    if poi is not None and (not isinstance(poi, int | np.integer) or poi < 1):
        raise DataError(f"poi must be a whole number from 1 up, not {poi!r}.")
    return None if poi is None or poi >= candidates else int(poi)


def describe_samples(samples: Sequence[int] | np.ndarray) -> str:
    text = format_indices(samples)
    return text if len(text) <= 90 else f"{len(samples):,} in {min(samples)}:{max(samples) + 1}"
