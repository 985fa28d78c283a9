"""Rows that are no measurements of their own: copies and blanks. Also drift between two captures.

With few, coarsely quantised samples, equal or all-zero rows occur by chance and are real data. So they count
as copies or blanks only where chance cannot explain them.
"""

from collections.abc import Sequence

import numpy as np

from infobound.data.matrix import CHUNK_BYTES, Matrix
from infobound.runtime.jit import jit
from infobound.runtime.parallel import ordered_map, spans

GLANCE_COLUMNS = 16
SAMPLE_ROWS = 2048
SAMPLE_COLUMNS = 256
MARGIN = 20  # How many times more than chance would give.


@jit
def _hash_rows(values: np.ndarray) -> np.ndarray:
    """Equal numbers hash equally in any dtype, and a row of zeros hashes to 0."""
    hashes = np.empty(len(values), np.uint64)
    for row in range(len(values)):
        line, total = values[row], np.uint64(0)
        for column in range(len(line)):
            bits = np.float64(np.float64(line[column]) + 0.0).view(np.uint64)
            bits = (bits ^ bits >> np.uint64(32)) * (
                np.uint64(2 * column + 1) * np.uint64(0x9E3779B97F4A7C15)
            )
            total += (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) ^ bits >> np.uint64(41)
        hashes[row] = total
    return hashes


def _hash_window(window: Matrix) -> np.ndarray:
    return _hash_rows(window.read())


def _hashes(x: Matrix) -> np.ndarray:
    rows = min(1 << 15, max(1, CHUNK_BYTES // (x.shape[1] * x.dtype.itemsize)))
    windows = [x.take(span) for span in spans(len(x), rows)]
    return np.concatenate([np.empty(0, np.uint64), *ordered_map(_hash_window, windows, local=not x.stored)])


def _middle(x: Matrix, count: int) -> Matrix:
    start = max(0, (x.shape[1] - count) // 2)
    return x.take_columns(slice(start, start + count))


def glance(x: Matrix) -> np.ndarray:
    """A hash of a few neighbouring samples of each row, which rules out nearly every row cheaply."""
    return _hashes(_middle(x, GLANCE_COLUMNS))


def blank_rows(x: Matrix, glanced: np.ndarray | None = None) -> np.ndarray:
    """The all-zero rows among traces that are nowhere near zero otherwise."""
    if x.shape[1] < GLANCE_COLUMNS:
        return np.empty(0, np.intp)
    suspects = np.flatnonzero((glance(x) if glanced is None else glanced) == 0)
    blank = suspects[_hashes(x.take(suspects)) == 0]
    if len(blank) in (0, len(x)):
        return blank[:0]
    others = x.take(np.setdiff1d(np.arange(min(len(x), len(blank) + 256)), blank)[:256]).read()
    # A noiseless leak is all zero for one class, and then the other rows repeat too.
    repeating = len(np.unique(_hash_rows(others))) < 0.9 * len(others)
    sparse = np.count_nonzero(others, axis=1).min() < GLANCE_COLUMNS // 2
    return blank[:0] if repeating or sparse else blank


def first_copies(x: Matrix, codes: np.ndarray | None = None) -> np.ndarray | None:
    """For each row, the first row with the same values and class. None when there are no copies."""
    return copies_among([x], [glance(x)], np.zeros(len(x), np.uint16) if codes is None else codes)


def copies_among(
    parts: Sequence[Matrix], glances: Sequence[np.ndarray], codes: np.ndarray
) -> np.ndarray | None:
    """`first_copies` for the rows of equally wide matrices, one after another."""
    salt = codes * np.uint64(0xD6E8FEB86659FD93)
    keys = np.concatenate(glances) + salt
    if _equal_by_chance(parts[0], keys[: min(len(parts[0]), SAMPLE_ROWS)], codes):
        return None
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated) == 0:
        return None
    suspects = np.flatnonzero(np.isin(keys, repeated))
    starts = np.cumsum([0, *map(len, parts)])
    whole = [
        _hashes(part.take(suspects[(start <= suspects) & (suspects < stop)] - start))
        for part, start, stop in zip(parts, starts, starts[1:], strict=False)
    ]
    _, earliest, groups = np.unique(
        np.concatenate(whole) + salt[suspects], return_index=True, return_inverse=True
    )
    first = np.arange(len(codes))
    first[suspects] = suspects[earliest[groups]]
    original = first == np.arange(len(first))
    sample = np.flatnonzero(original[: len(parts[0])])[:SAMPLE_ROWS]
    chance = _chance_of_equality(_middle(parts[0], SAMPLE_COLUMNS).take(sample).read(), codes[sample])
    pairs = np.square(np.bincount(codes).astype(float)).sum() / 2
    return first if np.count_nonzero(~original) > MARGIN * chance * pairs else None


def _equal_by_chance(x: Matrix, first_keys: np.ndarray, codes: np.ndarray) -> bool:
    """Whether the first rows show that chance alone repeats most rows, which spares sorting them all."""
    if x.shape[1] > GLANCE_COLUMNS or len(codes) < 16 * SAMPLE_ROWS:
        return False
    distinct = np.sort(np.unique(first_keys, return_index=True)[1])
    chance = _chance_of_equality(x.take(distinct).read(), codes[distinct])
    return MARGIN * chance * len(codes) > 2 * (int(codes.max()) + 1)


def _chance_of_equality(distinct: np.ndarray, codes: np.ndarray) -> float:
    """About how often two separate measurements of one class are equal, judging by some distinct rows."""
    order = np.argsort(codes, kind="stable")
    same_class = codes[order[1:]] == codes[order[:-1]]
    differences = np.diff(distinct[order].astype(np.float64), axis=0)[same_class]
    varying = differences.any(axis=0)
    if not varying.any() or not np.isfinite(differences).all():
        return 1.0
    differences = differences[:, varying] / np.abs(differences[:, varying]).max(axis=0)
    if np.mean((differences == 0).mean(axis=1) >= 0.5) > 0.002:  # Near misses show that hits will follow.
        return 1.0
    # Too few pairs may show no agreement at all, so a sample is never taken to be finer than its values allow.
    counts = (np.unique(column, return_counts=True)[1] for column in distinct.T[varying])
    ties = np.array([count @ (count - 1) + 2 for count in counts]) / len(distinct) ** 2
    alone = np.maximum((differences == 0).mean(axis=0), ties)
    # A sample that the earlier ones nearly determine agrees far more often once they do.
    free = np.abs(np.diagonal(np.linalg.qr(differences / np.linalg.norm(differences, axis=0), "r")))
    return float(np.prod(alone[: len(free)] / np.maximum(free, alone[: len(free)])))


def drift(train: np.ndarray, test: np.ndarray) -> str | None:
    """A sentence if the test rows lie, or spread, plainly otherwise than the training rows."""
    width = min(train.shape[1], test.shape[1])
    train, test = train[:, :width].astype(np.float64), test[:, :width].astype(np.float64)
    varying = train.std(axis=0) > 0
    if min(len(train), len(test)) < 20 or not varying.any():
        return None
    spread = train.std(axis=0)[varying]
    shift = float((np.abs(test.mean(axis=0) - train.mean(axis=0))[varying] / spread).max())
    ratio = float(np.median(test.std(axis=0)[varying] / spread))
    if shift > 0.5 + 5 * (1 / len(train) + 1 / len(test)) ** 0.5:
        change = f"a sample's mean moves by {shift:,.1f} standard deviations"
    elif not 0.4 < ratio < 2.5:
        change = f"their spread is {ratio:.2g} times as large"
    else:
        return None
    return f"The test traces drift from the training traces: {change}. PI then measures the drift as well."
