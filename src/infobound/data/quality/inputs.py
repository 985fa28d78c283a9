"""Traces that were given the same plaintext and key, and so share all that the device computes from those."""

import math

import numpy as np

from infobound.data.dataset import Dataset, is_constant
from infobound.data.formats.names import COMMON
from infobound.data.matrix import Matrix
from infobound.data.quality.copies import row_hashes
from infobound.data.targets.parser import parse
from infobound.data.targets.tree import inputs_of

PUBLIC_INPUTS = ("plaintext", "ciphertext", "data")
SAMPLE_ROWS = 1 << 15
FEW_CLASSES = 4


def _meaning(name: str) -> str:
    return COMMON.get(name.lower(), name)


def public_bytes(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """These rows x the bytes that an attacker knows."""
    known = [
        values[rows].reshape(len(rows), -1).astype(np.uint8)
        for name, values in data.fields.items()
        if _meaning(name) in PUBLIC_INPUTS[:2] and values.dtype.kind in "iu"
    ]
    return np.hstack([np.empty((len(rows), 0), np.uint8), *known])


def _input_fields(data: Dataset) -> list[str]:
    """The usual inputs, and the wide fields that a target reads. Masks are drawn anew, so they set no traces apart."""
    read = {
        leaf.field
        for target in data.targets
        if target.expression
        for leaf in inputs_of(parse(target.expression, data.fields)[0])
    }
    return [
        name
        for name, values in data.fields.items()
        if values.dtype.kind in "biu"
        and (
            _meaning(name) in (*PUBLIC_INPUTS, "key")
            or (name in read and values.ndim > 1 and name not in ("masks", "shares"))
        )
    ]


def _hashes(data: Dataset, names: list[str], rows: slice | np.ndarray = slice(None)) -> np.ndarray:
    each = (row_hashes(Matrix(data.fields[name]).take(rows)) for name in names)
    total = next(each)
    for hashes in each:
        total *= np.uint64(0x9E3779B97F4A7C15)
        total += hashes
    return total


def _repeat_by_design(data: Dataset, names: list[str]) -> bool:
    """Whether inputs repeat more than independent draws of their words would, judging by some rows."""
    rows = np.arange(min(len(data), SAMPLE_ROWS))
    if len(data) > SAMPLE_ROWS:  # Neighbours show repeats in a row, and far rows those of a cycle.
        far = np.sort(np.random.default_rng(0).integers(SAMPLE_ROWS, len(data), size=SAMPLE_ROWS))
        rows = np.r_[rows, far[np.diff(far, prepend=0) > 0]]
    ordered = np.sort(_hashes(data, names, rows))
    if (repeats := np.count_nonzero(ordered[1:] == ordered[:-1])) < 3:
        return False
    words = np.hstack([data.fields[name][rows[:4096]].reshape(len(rows[:4096]), -1) for name in names])
    combinations = math.exp(min(200.0, sum(math.log(len(np.unique(word))) for word in words.T)))
    distinct = -combinations * math.expm1(-len(rows) / combinations)
    by_chance = len(rows) - distinct
    return bool(repeats > by_chance + 5 * math.sqrt(max(0, min(by_chance, distinct))) + 2)


def _defines_a_group(data: Dataset, first: int, size: int) -> bool:
    """Whether the input of row `first` is one side of a test such as fixed against random."""
    return all(
        len(classes) <= FEW_CLASSES and 2 * size > counts[classes.searchsorted(target.values[first])]
        for target in data.targets
        for classes, counts in [target.observed]
    )


def first_with_input(data: Dataset) -> np.ndarray | None:
    """For each row, the first row with the same inputs; None if they do not repeat.

    Where one input is what defines a class, its traces are independent draws of that class, and count as unrepeated.
    """
    names = [name for name in _input_fields(data) if not is_constant(data.fields[name])]
    if not names or not _repeat_by_design(data, names):
        return None
    _, firsts, inputs, sizes = np.unique(
        _hashes(data, names), return_index=True, return_inverse=True, return_counts=True
    )
    first = firsts[inputs]
    # A fixed group may be small, but then its input still far outnumbers the others.
    least = min(len(data) / (4 * FEW_CLASSES), 5 * np.median(sizes))
    for large in np.flatnonzero(sizes >= least):
        if data.targets and _defines_a_group(data, firsts[large], sizes[large]):
            own = np.flatnonzero(inputs == large)
            first[own] = own
    return None if np.array_equal(first, np.arange(len(first))) else first


def overused_inputs(data: Dataset) -> np.ndarray:
    """The repeats of an input that fills much of a capture of otherwise varied ones. It would stand for its class."""
    if (first := first_with_input(data)) is None:
        return np.empty(0, np.intp)
    sizes = np.bincount(first)
    overused = (sizes > len(data) / 40) & (sizes >= 20 * np.median(sizes[sizes > 0]))
    return np.flatnonzero(overused[first] & (first != np.arange(len(first))))


def shared_inputs(data: Dataset, test: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the test rows to leave out, so that no input is in both. Each set gives up half."""
    none = np.empty(0, np.intp), np.empty(0, np.intp)
    names = [
        name
        for name in _input_fields(data)
        if name in test.fields and test.fields[name].shape[1:] == data.fields[name].shape[1:]
    ]
    # Inputs of a few words meet by chance, and then stand for nothing but themselves.
    words = sum(np.count_nonzero(np.ptp(data.fields[name][:256].astype(int), axis=0)) for name in names)
    if words < 6:
        return none
    hashes = _hashes(data, names), _hashes(test, names)
    shared, firsts, _ = np.intersect1d(*hashes, return_indices=True)
    sizes = np.bincount(shared.searchsorted(hashes[0][np.isin(hashes[0], shared)]), minlength=len(shared))
    shared = np.delete(
        shared,
        [
            place
            for place in np.flatnonzero(sizes >= len(data) / (4 * FEW_CLASSES))
            if _defines_a_group(data, firsts[place], sizes[place])
        ],
    )
    if len(shared) < 2:
        return np.flatnonzero(np.isin(hashes[0], shared)), none[1]
    return np.flatnonzero(np.isin(hashes[0], shared[::2])), np.flatnonzero(np.isin(hashes[1], shared[1::2]))
