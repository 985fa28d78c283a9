"""Which traces of a campaign depend on each other: those of one input, and those of one run of a label."""

from dataclasses import dataclass

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.quality.inputs import first_with_input
from infobound.data.quality.runs import (
    LEAST_UNITS,
    STRETCHES,
    Trend,
    alternates,
    in_blocks,
    label_runs,
    stretch_count,
)
from infobound.leakage.findings import Kind, found
from infobound.results.findings import Finding
from infobound.statistics.subsets import five_groups


@dataclass(frozen=True, eq=False)
class Dependence:
    """The independent units of a capture's `rows`.

    units: for each row, its unit, counted from 0 in order of appearance; None where each row is its own.
    in_order: whether neighbours may be alike, and so belong in one batch.
    doubts: for each target, why the order of the rows or their inputs allow no claim of a leak; or None.
    """

    rows: int
    units: np.ndarray | None
    in_order: bool
    doubts: tuple[Finding | None, ...]
    notes: tuple[str, ...] = ()

    @property
    def stretches(self) -> int:
        """In how many the classes are compared, so that drift is no leak."""
        return stretch_count(self.rows) if self.in_order else 1

    @property
    def effective_rows(self) -> float:
        """Kish's effective size at its worst, when the traces of a unit are all alike."""
        if self.units is None:
            return self.rows
        return float(self.rows**2 / np.square(np.bincount(self.units), dtype=np.float64).sum())

    def trend(self, target: Target) -> Trend:
        if not self.in_order:
            return Trend(0, 0, 0)
        by_rows, draws = Trend.of(target), self.draws(target)
        return by_rows if draws is target else by_rows._replace(clear_bits=Trend.of(draws).clear_bits)

    def groups(self, seed: int) -> np.ndarray:
        return five_groups(self.batches(STRETCHES, seed), self.rows)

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


def _confounded(target: Target, test: Target | None) -> Finding | None:
    """Test traces in a random order would expose a model that had learnt the drift."""
    if alternates(target) and (test is None or alternates(test)):
        return found(Kind.ALTERNATING, target.name)
    blocks = in_blocks(target)
    return (
        found(Kind.FEW_BLOCKS, target.name, blocks=blocks)
        if blocks and (test is None or in_blocks(test))
        else None
    )


def dependence(data: Dataset, test: Dataset | None = None, independent: bool = False) -> Dependence:
    """independent: the rows are not in the order of their capture, so runs of a label mean nothing."""
    others = [None] * len(data.targets) if test is None else test.targets
    mixed = [target for target in data.targets if not in_blocks(target)]
    in_order = not independent and (bool(mixed) or not data.targets)
    first, notes = first_with_input(data), []
    inputs = len(data) if first is None else int(np.count_nonzero(first == np.arange(len(first))))
    doubts = [
        None if independent else _confounded(target, other)
        for target, other in zip(data.targets, others, strict=True)
    ]
    if first is not None:
        if inputs < LEAST_UNITS:
            few = found(Kind.FEW_INPUTS, inputs=inputs)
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
