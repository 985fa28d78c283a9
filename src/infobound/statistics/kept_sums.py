"""The sums of one set of traces, kept so that the jobs on it share their passes."""

import functools
import hashlib
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from infobound.data.matrix import Matrix, as_positions
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.grams import Grams, group_grams
from infobound.statistics.labelled import Labelled
from infobound.statistics.moments import Moments
from infobound.statistics.snr import snr_table
from infobound.statistics.subsets import GROUPS, Subsets

T = TypeVar("T")
Labels = Sequence[tuple[np.ndarray, int]]  # Each target's codes, and how many classes it has.

MOST_KEPT = 20 << 20  # Sums. The bytes of one AES round on 5,000 samples fit.


def _key(codes: np.ndarray, classes: int) -> tuple[bytes, int]:
    digest = hashlib.sha1(usedforsecurity=False)
    for span in spans(len(codes), 1 << 20):
        digest.update(np.ascontiguousarray(codes[span], np.uint16).data)
    return digest.digest(), classes


class KeptSums:
    """Class sums and Gram matrices of `x`, whose rows lie in five groups. Sums that would not fit are taken anew."""

    def __init__(self, x: Matrix, groups: Callable[[], np.ndarray]) -> None:
        self.x, self._window = x, x
        self.folds = Subsets(groups, np.eye(GROUPS, dtype=bool))
        self._sums: dict[tuple[bytes, int], list[Moments]] = {}  # Of each group, or of all rows as one.
        self._grams: tuple[np.ndarray, Grams] | None = None

    @classmethod
    def of(cls, traces: Labelled) -> "KeptSums":
        kept = traces.kept if isinstance(traces, Summed) else None
        return kept if kept is not None and kept.x is traces.x else cls(traces.x, traces.groups)

    def is_like(self, other: "KeptSums") -> bool:
        mine, theirs = self._window, other._window
        return (
            mine.row_numbers is theirs.row_numbers
            and np.array_equal(as_positions(mine.column_numbers), as_positions(theirs.column_numbers))
            and np.array_equal(self.folds.groups, other.folds.groups)
        )

    def gathered(self) -> Matrix:
        """The traces, for a job of many passes."""
        if self.x is self._window:
            self.x = self.x.gathered()
        return self.x

    def grams(self, words: np.ndarray | None = None) -> Grams:
        """With the bits of rows x `words` after the samples, if any are given."""
        if self._grams is None or not (words is None or np.array_equal(words, self._grams[0])):
            self._grams = None  # Frees the old ones first.
            words = np.empty((len(self.x), 0), np.uint8) if words is None else words
            self._grams = words, group_grams(self.x, self.folds.groups, GROUPS, words)
        return self._grams[1]

    def keep(self, labels: Labels, grouped: bool, label: str = "Summing") -> list[list[Moments]] | None:
        """Each target's sums, from at most one pass; or None if those that are missing would not fit."""
        count, keys = GROUPS if grouped else 1, [_key(*each) for each in labels]
        missing = {
            key: each for key, each in zip(keys, labels, strict=True) if len(self._sums.get(key, ())) < count
        }
        held = sum(each.sums.size for sums in self._sums.values() for each in sums)
        if held + count * self.x.shape[1] * sum(classes for _, classes in missing) > MOST_KEPT:
            return None
        if missing:
            codes, classes = zip(*missing.values(), strict=True)
            strips = ClassSums(self.x, codes, classes, self.folds if grouped else None).run(
                lambda sums: sums, label
            )
            for place, key in enumerate(missing):
                self._sums[key] = [
                    Moments.joined([strip[group][place] for strip in strips]) for group in range(count)
                ]
        return [self._sums[key] for key in keys]

    def visit(
        self, labels: Labels, members: np.ndarray | None, finish: Callable[[int, Moments], T], label: str
    ) -> list[list[list[T]]]:
        """Strips x subsets x targets of `finish(target, moments)`. `members` is subsets x groups; None is all rows."""
        if (kept := self.keep(labels, members is not None, label)) is None:
            codes, classes = zip(*labels, strict=True)
            subsets = None if members is None else Subsets(self.folds.groups, members)
            return ClassSums(self.x, codes, classes, subsets).visit(
                lambda at, _, sums: finish(at, sums), label
            )

        def of_target(target: int) -> list[T]:
            subsets = (
                [kept[target]]
                if members is None
                else (itertools.compress(kept[target], row) for row in members)
            )
            return [finish(target, functools.reduce(operator.add, groups)) for groups in subsets]

        return [list(map(list, zip(*ordered_map(of_target, range(len(kept)), local=True), strict=True)))]

    def snr(self, labels: Labels, subsets: Subsets | None = None) -> np.ndarray:
        """Subsets x targets x samples. Folds keep their sums, since the models that follow need the same."""
        members = None if subsets is None or subsets.members.size == 1 else subsets.members
        if members is None:
            served = bool(self._sums) and all(_key(*each) in self._sums for each in labels)
        else:
            assert subsets is not None
            served = members.shape[1] == GROUPS and np.array_equal(subsets.groups, self.folds.groups)
            served = served and self.keep(labels, True, "SNR") is not None
        if served:
            return np.array(self.visit(labels, members, lambda _, sums: sums.snr(), "SNR")[0])
        return snr_table(self.x, [codes for codes, _ in labels], subsets)


@dataclass(frozen=True, eq=False)
class Summed(Labelled):
    """Traces with the sums that earlier jobs have taken of them."""

    kept: KeptSums | None = None

    def take(self, rows: Any) -> Labelled:
        return Labelled.take(replace(self, kept=None), rows)
