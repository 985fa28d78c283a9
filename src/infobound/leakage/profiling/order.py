"""A field that records the order of shuffled operations, in whichever way a lab saved it."""

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.quality.masks import first_rows, strengths
from infobound.runtime.parallel import spans

MOST_SLOTS = 256


def is_order(values: np.ndarray) -> bool:
    """Whether every row is a permutation of its positions, counted from 0 or from 1."""
    if values.ndim != 2 or values.dtype.kind not in "iuf" or not 2 <= values.shape[1] <= MOST_SLOTS:
        return False
    positions = np.arange(values.shape[1]) + (values[0].min() == 1)
    return all((np.sort(values[rows]) == positions).all() for rows in spans(len(values), 4096))


def by_slot(data: Dataset, slots: np.ndarray) -> Dataset:
    """With each field's entries in the order in which they were computed, and so at fixed times."""
    fields = {
        name: np.take_along_axis(values, slots, 1) if values.shape == slots.shape else values
        for name, values in data.fields.items()
    }
    return data.replace(fields=fields, test=None)


def slots_of(data: Dataset, name: str) -> np.ndarray:
    """The position that each slot computes. The field may hold each position's slot instead, as the traces show."""
    stated = (data.fields[name] - data.fields[name][0].min()).astype(np.uint8)
    sample = first_rows(data)

    def shown(slots: np.ndarray) -> float:
        targets = (
            target.values for target in by_slot(sample, slots[: len(sample)]).targets if target.expression
        )
        return float(strengths(sample, [*slots.T, *targets], 2).sum())

    return max(stated, stated.argsort().astype(np.uint8), key=shown)
