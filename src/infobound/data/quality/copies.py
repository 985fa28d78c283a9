"""Rows that are no measurements of their own: copies and blanks.

With few, coarsely quantised samples, equal or all-zero rows occur by chance and are real data. So they count
as copies or blanks only where chance cannot explain them.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from infobound.data.counting import count_codes
from infobound.data.matrix import Matrix
from infobound.data.spool import collect
from infobound.runtime.jit import jit, prefetch, read_only
from infobound.runtime.parallel import ordered_map, spans

QUICK_COLUMNS = 16
SAMPLE_ROWS = 2048
SAMPLE_COLUMNS = 256
SALT = np.uint64(0xD6E8FEB86659FD93)
SORTED_KEYS = 1 << 22
MOST_SHARES = 32  # Each takes a pass over all the hashes.
AHEAD = 32  # Rows to prefetch.
MARGIN = 20  # How many times more than chance would give.


@jit
def _hash_rows(values: np.ndarray, first: int, count: int) -> np.ndarray:
    """Equal numbers hash equally in any dtype, and a row of zeros hashes to 0."""
    hashes = np.empty(len(values), np.uint64)
    for row in range(len(values)):
        line, total = values[row, first : first + count], np.uint64(0)
        prefetch(values, (row + AHEAD) * values.shape[1] + first)
        prefetch(values, (row + AHEAD) * values.shape[1] + first + count - 1)
        for column in range(len(line)):
            bits = np.float64(np.float64(line[column]) + 0.0).view(np.uint64)
            bits = (bits ^ bits >> np.uint64(32)) * (
                np.uint64(2 * column + 1) * np.uint64(0x9E3779B97F4A7C15)
            )
            total += (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) ^ bits >> np.uint64(41)
        hashes[row] = total
    return hashes


def _hash_window(columns: slice, window: Matrix) -> np.ndarray:
    return _hash_rows(*window.read_strip(columns), columns.stop - columns.start)


def _middle(x: Matrix, count: int) -> slice:
    start = max(0, (x.shape[1] - count) // 2)
    return slice(start, min(start + count, x.shape[1]))


def row_hashes(x: Matrix, count: int | None = None) -> np.ndarray:
    """Of each row's middle `count` samples, or of all."""
    columns = _middle(x, count or x.shape[1])
    windows = [x.take(span) for span in spans(len(x), min(1 << 17, x.take_columns(columns).rows_a_read()))]
    task = functools.partial(_hash_window, columns)
    return collect(ordered_map(task, windows, local=not x.stored) if windows else (), (len(x),), np.uint64)


def quick_hashes(x: Matrix) -> np.ndarray:
    """A hash of a few neighbouring samples of each row, which rules out nearly every row cheaply."""
    return row_hashes(x, QUICK_COLUMNS)


def blank_rows(x: Matrix, hashed: np.ndarray) -> np.ndarray:
    """The all-zero rows among traces that are nowhere near zero otherwise, given their quick hashes."""
    suspects = np.flatnonzero(hashed == 0)
    blank = suspects[row_hashes(x.take(suspects)) == 0]
    if len(blank) in (0, len(x)):
        return blank[:0]
    others = x.take(np.setdiff1d(np.arange(min(len(x), len(blank) + 256)), blank)[:256]).read()
    # A noiseless leak is all zero for one class, and then the other rows repeat too.
    repeating = len(np.unique(row_hashes(Matrix(others)))) < 0.9 * len(others)
    sparse = np.count_nonzero(others, axis=1).min() < QUICK_COLUMNS // 2
    return blank[:0] if repeating or sparse else blank


@jit
def _keys(hashes: np.ndarray, codes: np.ndarray, shares: int, share: int) -> np.ndarray:
    """A key for each row from its hash and its class; only those in one of a power of two of `shares`."""
    keys, count = np.empty(len(codes), np.uint64), np.uint64(0)
    for row in range(len(codes)):
        keys[count] = key = hashes[row] + codes[row] * SALT
        count += np.uint64(key >> np.uint64(32) & np.uint64(shares - 1) == share)
    return keys[:count].copy()


def _repeated(hashes: Sequence[np.ndarray], codes: np.ndarray) -> np.ndarray:
    """The rows whose quick hash and class occur twice or more."""
    pieces = [
        (read_only(hashed[span]), read_only(codes[start:][span]))
        for hashed, start in zip(hashes, itertools.accumulate(map(len, hashes), initial=0), strict=False)
        for span in spans(len(hashed), 1 << 18)
    ]
    # Equal keys fall in the same share, so the shares are sorted apart: on all threads, and in little memory.
    fewest = 4 if len(codes) > 1 << 16 else 1  # A share is held twice while it is joined.
    shares = min(MOST_SHARES, max(fewest, 1 << (len(codes) // SORTED_KEYS).bit_length()))

    def twice(share: int) -> np.ndarray:
        keys = np.concatenate([_keys(*piece, shares, share) for piece in pieces])
        keys.sort()
        return keys[1:][keys[1:] == keys[:-1]]

    found = np.sort(np.concatenate(list(ordered_map(twice, range(shares), local=True))))
    if len(found) == 0:
        return np.empty(0, np.intp)
    every = (_keys(*piece, 1, 0) for piece in pieces)
    return np.flatnonzero(
        np.concatenate([found.take(found.searchsorted(keys), mode="clip") == keys for keys in every])
    )


def copies_among(
    parts: Sequence[Matrix], codes: np.ndarray, hashes: Sequence[np.ndarray | None]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that repeat the values and class of an earlier one, and for each the first such row.

    Rows count through the equally wide `parts` one after another. `hashes` holds those that are known already.
    """
    none = np.empty(0, np.intp), np.empty(0, np.intp)
    if _equal_by_chance(parts[0], codes):
        return none
    known = [quick_hashes(part) if seen is None else seen for part, seen in zip(parts, hashes, strict=True)]
    if len(suspects := _repeated(known, codes)) == 0:
        return none
    starts = np.cumsum([0, *map(len, parts)])
    whole = [
        row_hashes(part.take(suspects[(start <= suspects) & (suspects < stop)] - start))
        for part, start, stop in zip(parts, starts, starts[1:], strict=False)
    ]
    _, earliest, groups = np.unique(
        np.concatenate(whole) + codes[suspects] * SALT, return_index=True, return_inverse=True
    )
    firsts = suspects[earliest[groups]]
    copies, firsts = suspects[firsts != suspects], firsts[firsts != suspects]
    sample = np.setdiff1d(np.arange(min(len(parts[0]), SAMPLE_ROWS + len(copies))), copies, True)[
        :SAMPLE_ROWS
    ]
    chance = _chance_of_equality(
        parts[0].take_columns(_middle(parts[0], SAMPLE_COLUMNS)).take(sample).read(), codes[sample]
    )
    pairs = np.square(count_codes(codes, int(codes.max()) + 1).astype(float)).sum() / 2
    return (copies, firsts) if len(copies) > MARGIN * chance * pairs else none


def explained_by_class(x: Matrix, codes: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Which of the copies of the rows `firsts` are no copies, but a noiseless device given the same input again.

    That is so where each class has one trace, seen several times; and for a trace that fills most of its class
    alone, and repeats far more than others do, as the fixed class of a simulation. `x` has the first rows.
    """
    originals, sizes = np.unique(firsts, return_counts=True)
    sizes, distinct, classes = sizes + 1, len(codes) - len(firsts), count_codes(codes, int(codes.max()) + 1)
    if distinct == np.count_nonzero(classes):
        return np.full(len(firsts), len(codes) >= 3 * distinct)
    filling = 2 * sizes > classes[codes[originals]]
    usual_size = (len(codes) - sizes[filling].sum()) / (distinct - filling.sum())
    own = originals[filling & (sizes >= MARGIN * usual_size) & (originals < len(x))]
    stuck = len(np.unique(row_hashes(x.take(own)))) < len(
        own
    )  # One trace in several classes is a fault of the scope.
    return np.isin(firsts, own) & (not stuck)


def _equal_by_chance(x: Matrix, codes: np.ndarray) -> bool:
    """Whether the first rows show that chance alone repeats most rows, which spares reading them all."""
    if x.shape[1] > QUICK_COLUMNS or len(codes) < 16 * SAMPLE_ROWS:
        return False
    first_keys = quick_hashes(x.take(slice(SAMPLE_ROWS)))
    first_keys += codes[: len(first_keys)] * SALT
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
