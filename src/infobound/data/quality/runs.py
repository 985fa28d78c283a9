"""How labels are spread along a capture: in runs, in a few blocks, or with a trend."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.counting import count_codes
from infobound.data.labels import Target
from infobound.runtime.parallel import spans

LEAST_UNITS = 20  # With fewer independent units, errors from their spread are not to be trusted.
RUNS_A_CLASS = 3
STRETCHES = 40
STRETCH_ROWS = 25  # A stretch's own mean costs one of its traces.


def label_runs(target: Target) -> int | None:
    """How many runs of one label there are, if plainly fewer than in a random order."""
    values, counts = target.values, target.observed[1].astype(float)
    expected = float(counts.sum() - counts @ counts / counts.sum())
    most, changes = min(0.8 * expected, expected - 3 * math.sqrt(expected)), 0
    for span in spans(len(values) - 1, 1 << 18):
        changes += int(np.count_nonzero(values[span] != values[1:][span]))
        if changes >= most:
            return None
    return changes + 1 if changes < most else None


def in_blocks(target: Target) -> int | None:
    """The number of runs of one label, if they are too few to tell a leak from drift."""
    runs = label_runs(target)
    return runs if runs and runs < max(LEAST_UNITS, RUNS_A_CLASS * len(target.observed[0])) else None


def alternates(target: Target) -> bool:
    """Whether two classes take turns, but for rows that were left out here and there."""
    values = target.values
    if len(target.observed[0]) != 2 or len(values) < 2 * LEAST_UNITS:
        return False
    changes = sum(
        np.count_nonzero(values[span] != values[1:][span]) for span in spans(len(values) - 1, 1 << 18)
    )
    return bool(changes > 0.9 * len(values))


def stretch_count(rows: int) -> int:
    return min(STRETCHES, max(1, rows // STRETCH_ROWS))


class Trend(NamedTuple):
    """How much a row's stretch of the capture says about its label, and so how much drift could pass for a leak.

    correlation: the most that any function of the one has with any of the other.
    bits: at least their mutual information in these rows. clear_bits: the part of that which is beyond chance.
    """

    correlation: float
    bits: float
    clear_bits: float

    @classmethod
    def of(cls, target: Target) -> "Trend":
        (classes, counts), rows = target.observed, len(target.values)
        stretches = spans(rows, -(-rows // stretch_count(rows)))
        if min(len(stretches), len(classes)) < 2:
            return cls(0.0, 0.0, 0.0)
        codes = target.codes(classes)
        table = np.array([count_codes(codes[span], len(classes)) for span in stretches])
        expected = np.outer(table.sum(axis=1), counts / rows)
        residuals = (table - expected) / np.sqrt(expected * rows)
        squares = np.linalg.eigvalsh(residuals @ residuals.T).clip(0)
        chance = chdtri((len(table) - 1) * (len(classes) - 1), DIAGNOSTIC_LEVEL) / rows
        pearson = float(squares.sum())
        return cls(math.sqrt(squares[-1]), math.log2(1 + pearson), math.log2(1 + max(0, pearson - chance)))
