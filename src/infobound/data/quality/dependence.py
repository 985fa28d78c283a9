"""Which traces of a campaign depend on each other: those of one input, and those of one run of a label."""

import math
from dataclasses import dataclass

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.quality.inputs import first_with_input
from infobound.runtime.parallel import spans

BATCHES = 40
LEAST_UNITS = 20
RUNS_A_CLASS = 3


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


def label_runs(target: Target) -> int | None:
    """How many runs of one label there are, if plainly fewer than in a random order."""
    values, counts = target.values, target.observed[1].astype(float)
    expected = len(values) - counts @ counts / len(values)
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


def _drift_doubt(target: Target, test: Target | None) -> str | None:
    """Test traces in a random order would expose a model that had learnt the drift."""
    if (runs := in_blocks(target)) is None or (test is not None and in_blocks(test) is None):
        return None
    return (
        f"the labels come in only {runs:,} blocks, so a leak cannot be told from drift. If the file was sorted "
        "after the capture, say so with --independent"
    )


def dependence(data: Dataset, test: Dataset | None = None, independent: bool = False) -> Dependence:
    """independent: the rows are not in the order of their capture, so runs of a label mean nothing."""
    others = [None] * len(data.targets) if test is None else test.targets
    doubts = [None if independent else _drift_doubt(*pair) for pair in zip(data.targets, others, strict=True)]
    mixed = [target for target in data.targets if not in_blocks(target)]
    in_order = not independent and (bool(mixed) or not data.targets)
    first, notes = first_with_input(data), []
    if first is not None:
        inputs = np.count_nonzero(first == np.arange(len(first)))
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
