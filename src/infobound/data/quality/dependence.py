"""Which traces of a campaign depend on each other: those of one input, and those of one run of a label."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.quality.inputs import first_with_input
from infobound.runtime.parallel import spans

BATCHES = 40
LEAST_UNITS = 20
RUNS_A_CLASS = 3
STRETCHES = 32
TREND_LEVEL = 1e-4


@dataclass(frozen=True, eq=False)
class Dependence:
    """The independent units of a capture's `rows`.

    units: for each row, its unit, counted from 0 in order of appearance; None where each row is its own.
    in_order: whether neighbours may be alike, and so belong in one batch.
    doubts: for each target, why no leak can be claimed, as a clause; or None.
    """

    rows: int
    units: np.ndarray | None
    in_order: bool
    doubts: tuple[str | None, ...]
    notes: tuple[str, ...] = ()

    def batches(self, count: int, seed: int) -> np.ndarray:
        """Each row's batch, of `count` that are about equally large and split no unit."""
        rng = np.random.default_rng(seed)
        if self.units is None:
            ends = np.arange(count + 1) * self.rows // count
            batches = np.repeat(np.arange(count, dtype=np.uint8), np.diff(ends))
            return batches if self.in_order else rng.permutation(batches)
        sizes = np.bincount(self.units)
        order = np.arange(len(sizes)) if self.in_order else rng.permutation(len(sizes))
        batches = np.empty(len(sizes), np.uint8)
        batches[order] = np.arange(len(sizes)) * count // len(sizes)
        return batches[self.units]

    def draws(self, target: Target) -> Target:
        """One label for each unit, which is what a test of their law may count; unless they vary within one."""
        if self.units is None:
            return target
        firsts = np.unique(self.units, return_index=True)[1]
        return (
            target.take(firsts)
            if np.array_equal(target.values[firsts][self.units], target.values)
            else target
        )

    def shuffled(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One of the `values` for each row at random, but neighbouring ones for the rows of a unit."""
        if self.units is None:
            return rng.permutation(values)
        dealt = np.empty_like(values)
        dealt[np.argsort(rng.permutation(self.units.max() + 1)[self.units], kind="stable")] = values
        return dealt


def _random_changes(target: Target) -> float:
    """How often the label would change in a random order."""
    counts = target.observed[1].astype(float)
    return float(counts.sum() - counts @ counts / counts.sum())


def label_runs(target: Target) -> int | None:
    """How many runs of one label there are, if plainly fewer than in a random order."""
    values, expected = target.values, _random_changes(target)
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


def _stretch_counts(target: Target) -> np.ndarray:
    """Consecutive stretches of the rows x classes."""
    classes, ends = target.observed[0], np.arange(STRETCHES + 1) * len(target.values) // STRETCHES
    table = np.zeros((STRETCHES, len(classes)))
    for row, span in zip(table, itertools.pairwise(ends), strict=True):
        seen, counts = target.take(slice(*span)).observed
        row[classes.searchsorted(seen)] = counts
    return table


def _unevenness(table: np.ndarray) -> float:
    """Pearson's statistic over its critical value. Classes too rare for that law are left out."""
    table = table[:, table.sum(axis=0) >= max(len(table), 8)]
    if (table := table[table.any(axis=1)]).size == 0 or min(table.shape) < 2:
        return 0.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    critical = chdtri((len(table) - 1) * (table.shape[1] - 1), TREND_LEVEL / 2)
    return float((np.square(table - expected) / expected).sum() / critical)


def has_trend(target: Target, repeats: float = 1) -> bool:
    """Whether the classes' shares change along the capture by more than runs, or `repeats` of each input, explain."""
    if len(target.values) < STRETCHES:
        return False
    table = _stretch_counts(target)
    unevenness = max(map(_unevenness, (table, table.reshape(4, -1, table.shape[1]).sum(axis=1))))
    if unevenness <= repeats:
        return False
    # Labels that stay with probability r, and else are drawn anew, vary (1 + r) / (1 - r) times as much.
    runs = label_runs(target)
    return runs is None or unevenness * runs > 2 * _random_changes(target) - runs


def _slow_labels(target: Target, repeats: float) -> str | None:
    if runs := in_blocks(target):
        return f"the labels come in only {runs:,} blocks"
    return "the classes' shares change along the capture" if has_trend(target, repeats) else None


def _drift_doubt(target: Target, test: Target | None, repeats: float) -> str | None:
    """Test traces in a random order would expose a model that had learnt the drift."""
    if not (how := _slow_labels(target, repeats)) or (test is not None and not _slow_labels(test, repeats)):
        return None
    return (
        f"{how}, so a leak cannot be told from drift. If the file was sorted after the capture, say so with "
        "--independent"
    )


def dependence(data: Dataset, test: Dataset | None = None, independent: bool = False) -> Dependence:
    """independent: the rows are not in the order of their capture, so runs of a label mean nothing."""
    others = [None] * len(data.targets) if test is None else test.targets
    mixed = [target for target in data.targets if not in_blocks(target)]
    in_order = not independent and (bool(mixed) or not data.targets)
    first, notes = first_with_input(data), []
    inputs = len(data) if first is None else int(np.count_nonzero(first == np.arange(len(first))))
    doubts = [
        None if independent else _drift_doubt(target, other, len(data) / inputs)
        for target, other in zip(data.targets, others, strict=True)
    ]
    if first is not None:
        if inputs < LEAST_UNITS:
            few = f"the traces have only {inputs} different inputs, so what else depends on those passes for a leak"
            return Dependence(len(data), None, False, (few,) * len(doubts))
        notes.append(
            f"The {len(data):,} traces have {inputs:,} different inputs. Those of one input are kept together, "
            "and the errors allow for that."
        )
    runs = [(count, place) for place, target in enumerate(mixed) if (count := label_runs(target))]
    if in_order and runs:
        count, place = min(runs)
        values = mixed[place].values
        run = np.append(0, np.cumsum(values[1:] != values[:-1]))
        if first is None:
            notes.append(
                f"The labels come in {count:,} runs. The traces of a run are kept together, and the errors allow "
                "for that."
            )
        first = run if first is None else run[first]
    units = None if first is None else np.unique(first, return_inverse=True)[1]
    return Dependence(len(data), units, in_order, tuple(doubts), tuple(notes))
