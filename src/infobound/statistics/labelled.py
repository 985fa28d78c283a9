"""Traces as a model sees them, and the one chunked pass over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from infobound.data.counting import count_codes
from infobound.data.matrix import CHUNK_BYTES, Matrix
from infobound.data.targets.scheme import Scheme
from infobound.runtime.parallel import even_spans, ordered_map, spans
from infobound.statistics.subsets import five_groups

R = TypeVar("R")

TASK_OPERATIONS = 1 << 28  # Enough work to hide the cost of a task, and little enough for a prompt Ctrl-C.


def task_spans(x: Matrix, row_cost: int, least_rows: int = 256) -> list[slice]:
    """Consecutive rows, each span one task's worth at `row_cost` operations a row."""
    most = min(max(len(x) // 8, 1 << 16), 1 << 18, CHUNK_BYTES // (x.nbytes // len(x)))
    return even_spans(len(x), max(least_rows, min(TASK_OPERATIONS // row_cost, most)))


@dataclass(frozen=True, eq=False)
class Public:
    """Rows x bytes of a public input. What it leaks by itself is taken to be linear in its bits times `terms`."""

    words: np.ndarray
    terms: np.ndarray


@dataclass(frozen=True, eq=False)
class Labelled:
    """Traces and their classes. `x` may be far larger than memory.

    codes: each row's class, as uint16 positions in `prior`. A class may have no rows.
    prior: the probability of each class, which serves in Bayes' rule and in the score.
    classes: the label that each code stands for.
    reweighted: whether the class counts depart from the prior, so that fits and means must weigh the rows.
    scheme: the intermediates behind the labels, where a model is to combine those.
    public: what the target reads beside the key, where few keys tie it to the labels.
    batches: each row's batch, of which there are at most 256. Rows of different batches are independent.
    """

    x: Matrix
    codes: np.ndarray
    prior: np.ndarray
    classes: np.ndarray
    reweighted: bool = False
    scheme: Scheme | None = None
    public: Public | None = None
    batches: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Any) -> "Labelled":
        return replace(
            self,
            x=self.x.take(rows),
            codes=self.codes[rows],
            scheme=None if self.scheme is None else self.scheme.take(rows),
            public=None if self.public is None else replace(self.public, words=self.public.words[rows]),
            batches=None if self.batches is None else self.batches[rows],
        )

    def take_columns(self, columns: Any) -> "Labelled":
        return replace(self, x=self.x.take_columns(columns))

    def groups(self) -> np.ndarray:
        return five_groups(self.batches, len(self))

    def counts(self) -> np.ndarray:
        return count_codes(self.codes, len(self.prior))

    def class_weights(self) -> np.ndarray:
        """What a row of each class weighs in a fit. The mean over rows is 1."""
        if not self.reweighted:
            return np.ones(len(self.prior))
        counts = self.counts()
        return self.prior / np.maximum(counts, 1) * len(self) / self.prior[counts > 0].sum()

    def parts(self, row_cost: int) -> list["Labelled"]:
        return [self.take(span) for span in task_spans(self.x, row_cost)]

    def map(self, task: Callable[["Labelled"], R], row_cost: int, label: str) -> Iterator[R]:
        return ordered_map(task, self.parts(row_cost), label, local=not self.x.stored)

    def blocks(self, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Read one part, and yield its finite values and their codes, `rows` at a time."""
        return zip(self.x.blocks(rows), (self.codes[span] for span in spans(len(self), rows)), strict=True)
