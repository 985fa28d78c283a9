"""The capture that every leakage job takes: aligned and screened once, with what the jobs derive from it kept."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from infobound.data.alignment.warped import Warped
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.labels import Target
from infobound.data.matrix import Index
from infobound.data.quality.marks import Marked
from infobound.errors import DataError
from infobound.leakage.budget import Budget
from infobound.leakage.capture.alignment import Align, View, ViewName, views_of
from infobound.leakage.capture.dependence import Dependence, dependence
from infobound.leakage.capture.screening import screen_inputs, screen_traces
from infobound.leakage.keys.attribution import Attribution, attribute
from infobound.leakage.keys.public import FewKeys
from infobound.statistics.kept_sums import KeptSums

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Capture:
    """Traces that `prepare` has aligned and screened. Every leakage job takes it in place of a `Dataset`.

    `given` is the data as it came, and `screened` what is left of it whatever the targets. `data` and `test` are
    the rows that the jobs use, with notes on the others. `others` are further views that the traces call for.
    """

    given: Dataset
    screened: Dataset
    align: Align
    independent: bool
    view: ViewName = "as captured"
    others: tuple["Capture", ...] = ()
    out_of_line: bool = False  # Whether this is one of several views.
    _kept: list[KeptSums] = field(default_factory=list)  # Shared with the captures that derive from this one.

    @classmethod
    def of(cls, data: Dataset, align: Align, independent: bool, marked: Marked | None = None) -> "Capture":
        """`marked` is what screening needs of each row, if another pass has taken that."""
        views = views_of(data, align)

        def screened(view: View) -> "Capture":
            for part in view.data, view.data.test:
                if part is not None and isinstance(part.x, Warped):
                    part.x.hold()
            kept, test = screen_traces(view.data, view.data.test, marked if view.data.x is data.x else None)
            return cls(data, kept.replace(test=test), align, independent, view.name, (), len(views) > 1)

        first, *others = map(screened, views)
        return replace(first, others=tuple(others))

    @property
    def views(self) -> list["Capture"]:
        return [replace(self, others=()), *self.others] if self.others else [self]

    def best_view(
        self, budget: Budget, job: Callable[["Capture", Budget], T], merit: Callable[[T], Any]
    ) -> T:
        """The job on each view, each with its part of the budget. Among equals, the plainest view wins."""
        return max((job(view, budget.split(len(self.views))) for view in self.views), key=merit)

    def with_data(self, change: Callable[[Dataset], Dataset]) -> "Capture":
        """With other targets or fields, or with fewer rows. No trace is read for that."""
        changed, others = change(self.screened), tuple(other.with_data(change) for other in self.others)
        return self if changed is self.screened else replace(self, screened=changed, others=others)

    def with_given(self, given: Dataset) -> "Capture":
        return replace(self, given=given, others=tuple(other.with_given(given) for other in self.others))

    def without_test(self) -> "Capture":
        return self.with_data(lambda data: data if data.test is None else data.replace(test=None))

    def __repr__(self) -> str:
        return f"<Capture of {self.data!r}>"

    @functools.cached_property
    def _sets(self) -> tuple[Dataset, Dataset | None]:
        return screen_inputs(self.screened, self.screened.test)

    @property
    def data(self) -> Dataset:
        return self._sets[0]

    @property
    def test(self) -> Dataset | None:
        return self._sets[1]

    @functools.cached_property
    def dependence(self) -> Dependence:
        return dependence(self.data, self.test, self.independent)

    @functools.cached_property
    def scored_dependence(self) -> Dependence:
        """That of the traces on which models are scored."""
        return self.dependence if self.test is None else dependence(self.test, None, self.independent)

    @functools.cached_property
    def few_keys(self) -> list[FewKeys | None]:
        """For each target, unless its keys vary enough to make it independent of the public input."""
        return FewKeys.of_each(self.data.targets, self.data.fields)

    def key_test(self, target: int, terms: np.ndarray, searched: int, budget: Budget) -> Attribution | None:
        """Of terms x factors of samples, chosen from so many that were `searched`. Varying keys need none."""
        few, repeats = self.few_keys[target], len(self.data) / self.dependence.effective_rows
        return (
            None
            if few is None
            else attribute(few.hypotheses(), self.data.x, terms, searched, budget, repeats)
        )

    def sums(self, columns: Index, seed: int = 0) -> KeptSums:
        """Those of these samples, by the folds that the seed gives."""
        new = KeptSums(self.data.x.take_columns(columns), functools.partial(self.dependence.groups, seed))
        if (same := next(filter(new.is_like, self._kept), None)) is None:
            self._kept[:] = [same := new]
        return same

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.data.require_targets()

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.data.notes, *(() if self.test is None else self.test.notes), *self.dependence.notes

    def settings(self) -> dict[str, Any]:
        return {
            "data": self.data.describe(),
            "align": str(self.align),
            "view": self.view,
            "independent": self.independent,
        }


def prepare(
    data: Dataset | Capture, *, test: Dataset | None = None, align: Align = "auto", independent: bool = False
) -> Capture:
    """Align and screen a capture once, for several jobs. They then also share their passes of sums.

    data: traces x samples, with their targets.
    test: held-out traces; by default the data's own.
    align: "auto", "none", "shift", "warp" or a window of samples. See `align`.
    independent: the rows are not in the order of their capture, so blocks of one label are no sign of drift.

    Returns a `Capture`, which every leakage job takes as its data. The jobs prepare a `Dataset` themselves.

    >>> capture = ib.prepare(ib.Simulation(snr=0.5, noise_samples=9, label="hw").sample(2000))
    >>> ib.snr(capture).records()[0]["leaks"], ib.information_bounds(capture).lower.value > 0
    (True, True)
    """
    if not isinstance(data, Capture):
        return Capture.of(with_test(require_dataset(data), test), align, independent)
    if test is not None or align not in ("auto", data.align) or independent > data.independent:
        raise DataError("This capture is prepared already. Give test, align and independent to prepare.")
    return data


def prepare_alone(data: Dataset | Capture, align: Align, independent: bool) -> Capture:
    """For a job that takes no test traces."""
    alone = data if isinstance(data, Capture) else require_dataset(data).replace(test=None)
    return prepare(alone, align=align, independent=independent)


def as_given(data: Dataset | Capture) -> Dataset:
    """For the checks of a job's arguments, which come before any reading."""
    return data.screened if isinstance(data, Capture) else require_dataset(data)


def with_test(data: Dataset, test: Dataset | None) -> Dataset:
    """With this test part, or its own, under the same targets."""
    test = data.test if test is None else require_dataset(test)
    if test is None or not data.targets:
        return data.replace(test=test)
    expressions = [target.expression for target in data.targets if target.expression]
    if not test.targets and expressions:
        test = test.replace(targets=test.evaluate(expressions))
    if len(test.require_targets()) != len(data.targets):
        raise DataError(
            f"The data has {len(data.targets)} targets, but the test data has {len(test.targets)}."
        )
    if len(test) < 2:
        raise DataError("The test data needs at least two traces.")
    return data.replace(test=test)
