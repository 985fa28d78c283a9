"""The model of a target that combines the leaks of its intermediates."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.targets.scheme import Scheme
from infobound.data.transforms import Computed
from infobound.errors import DataError
from infobound.models.base import Model, Tags
from infobound.models.combined.evidence import Evidence, Term
from infobound.models.combined.fitting import Group, Profiles, groups_of
from infobound.models.combined.leaks import Block, Classes, Leak
from infobound.models.combined.posterior import Posterior
from infobound.models.combined.stacking import ROWS, stacked_weights
from infobound.models.storage import entries
from infobound.models.templates.auto.model import AutoTemplates
from infobound.runtime.parallel import ordered_map
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Logits, Scores, score

STACKED_VALUES = 1 << 24


class Combined(Model, stored_as="Combined"):
    """Profiles each intermediate with `auto`, and combines their evidence. The jobs add it for `intermediates=`.

    Only profiling reads the hidden fields. If the attack needs public inputs, `inputs_` names them, and a fitted
    model takes them as the last columns of X.

    >>> traces = ib.Simulation(bits=2, shares=2, snr=10).sample(3000).replace(target="shares[0] ^ shares[1]")
    >>> bounds = ib.information_bounds(traces, ib.Combined(), intermediates=["shares"])
    >>> bounds.lower.value > 1, bounds.fitted.predict_proba(traces.x[:5]).shape
    (True, (5, 4))
    """

    stored = Model.stored | entries("evidence_", "power_")

    evidence_: Evidence
    power_ = 1.0

    def __init__(self) -> None:
        """It has no settings."""

    @property
    def name(self) -> str:
        return "combined"

    def _model(self) -> Model:
        return AutoTemplates()

    @property
    def tags(self) -> Tags:
        return Tags(needs_shares=True, chooses_samples=self._model().tags.chooses_samples)

    def _learn(self, traces: Labelled) -> None:
        vars(self).pop("_posterior", None)
        vars(self).update(vars(self.learn_together([traces], folds=False)[0][-1]))

    def learn_together(self, targets: Sequence[Labelled], folds: bool) -> list[list[Self]]:
        if not (schemes := [traces.scheme for traces in targets if traces.scheme]):
            raise DataError(
                f"The model {self.name} needs the values that leak. Name each with --share or --intermediate "
                "(shares= or intermediates= in Python)."
            )
        profiles, x = Profiles(self._model(), targets[0], schemes, folds), targets[0].x
        groups, fitted = list(map(groups_of, schemes)), []
        for subset, rows in enumerate(map(np.flatnonzero, profiles.subsets)):
            every = list(dict.fromkeys(itertools.chain(*groups)))
            leaks = dict(
                zip(every, ordered_map(partial(profiles.leak, subset=subset), every, local=True), strict=True)
            )
            rows = rows[:: len(rows) // min(ROWS, max(200, STACKED_VALUES // x.shape[1])) + 1]
            values = Matrix(x.take(rows).read_finite())
            jobs = [
                (replace(traces.take(rows), x=values), {group: leaks[group] for group in own})
                for traces, own in zip(targets, groups, strict=True)
            ]
            fitted.append(list(ordered_map(self._weighed, jobs, local=True)))
        return list(map(list, zip(*fitted, strict=True)))

    def _weighed(self, job: tuple[Labelled, Mapping[Group, Leak]]) -> Self:
        """A copy with these leaks, whose weights are set on some training traces."""
        (traces, leaks), model = job, self.clone()
        scheme = cast(Scheme, traces.scheme)
        terms = map(
            Term, leaks, leaks.values(), stacked_weights(leaks, scheme, Block(traces.x.read())).tolist()
        )
        model._begin(traces)
        model.evidence_ = Evidence([scheme.target], list(terms), scheme.ranges, scheme.public)
        model.n_features_in_ += len(model.evidence_.graph.public)
        model.power_ = model._posterior.best_power(model.applied_to(traces)[1])
        del model._posterior
        return model

    @property
    def inputs_(self) -> list[str]:
        return list(map(str, self.evidence_.graph.public))

    def _parts(self) -> list[Classes]:
        return list(dict.fromkeys(part for term in self.evidence_.terms for part in term.leak.parts))

    def main_terms(self) -> np.ndarray | None:
        """The parts take turns, each with its best first."""
        each = [terms.ravel() for part in self._parts() if (terms := part.model.main_terms()) is not None]
        samples = dict.fromkeys(sample for turn in itertools.zip_longest(*each) for sample in turn)
        return np.array([[sample] for sample in samples if sample is not None]) if each else None

    def choices(self) -> dict[str, Any]:
        terms = self.main_terms()
        return {} if terms is None else {"samples": len(terms)}

    def applied_to(self, traces: Labelled) -> tuple[Logits, Labelled]:
        if not (leaves := self.evidence_.graph.public) or not len(traces):
            return self.plain_logits(), traces
        assert traces.scheme is not None
        public = np.column_stack([traces.scheme.values(leaf) for leaf in leaves])
        return self.plain_logits(), replace(
            traces, x=Computed(traces.x, public, _beside, self.n_features_in_)
        )

    def scores(self, traces: Labelled) -> Scores:
        return score(*self.applied_to(traces)) if traces.scheme else super().scores(traces)

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self.evidence_, self.classes_, self.prior_, self.power_)

    def plain_logits(self) -> Posterior:
        return self._posterior

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self._posterior(x)


def _beside(x: np.ndarray, public: np.ndarray) -> np.ndarray:
    if np.abs(public).max(initial=0) > 1 << 53:
        raise DataError("A public input has more than 53 bits. Give its halves as two fields.")
    return np.hstack([x, public], dtype=np.float64)
