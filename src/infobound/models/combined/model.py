"""The model of a target that combines the leaks of its intermediates."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from infobound.data.targets.scheme import Scheme
from infobound.data.targets.tree import Node, evaluate_from
from infobound.data.transforms import Computed
from infobound.errors import DataError
from infobound.models.base import Model, Tags
from infobound.models.combined.evidence import Evidence, Term
from infobound.models.combined.factors import Public, on_grid
from infobound.models.combined.fitting import Group, Profiles, groups_of
from infobound.models.combined.leaks import Block, Classes, Leak
from infobound.models.combined.messages import FLOOR, push
from infobound.models.combined.propagation import Beliefs, Schedule
from infobound.models.combined.stacking import ROWS, stacked_weights
from infobound.models.storage import entries
from infobound.models.templates.auto.model import AutoTemplates
from infobound.runtime.parallel import ordered_map, spans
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

    stored = Model.stored | entries("evidence_")

    evidence_: Evidence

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
            jobs = [
                (scheme.take(rows), {group: leaks[group] for group in own})
                for scheme, own in zip(schemes, groups, strict=True)
            ]
            found = ordered_map(partial(_stacked, x.take(rows).read_finite()), jobs, local=True)
            fitted.append(list(map(self._of, targets, found)))
        return list(map(list, zip(*fitted, strict=True)))

    def _of(self, traces: Labelled, evidence: Evidence) -> Self:
        model = self.clone()
        model._begin(traces)
        model.evidence_ = evidence
        model.n_features_in_ += len(evidence.graph.public)
        return model

    @property
    def inputs_(self) -> list[str]:
        return list(map(str, self.evidence_.graph.public))

    def _parts(self) -> list[Classes]:
        return list(dict.fromkeys(part for term in self.evidence_.terms for part in term.leak.parts))

    def main_terms(self) -> np.ndarray | None:
        each = [terms for part in self._parts() if (terms := part.model.main_terms()) is not None]
        return np.unique(np.concatenate([terms.ravel() for terms in each]))[:, None] if each else None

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
    def _posterior(self) -> "Posterior":
        return Posterior(self.evidence_, self.classes_, self.prior_)

    def plain_logits(self) -> "Posterior":
        return self._posterior

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self._posterior(x)


def _stacked(x: np.ndarray, job: tuple[Scheme, Mapping[Group, Leak]]) -> Evidence:
    scheme, leaks = job
    terms = map(Term, leaks, leaks.values(), stacked_weights(leaks, scheme, Block(x)).tolist())
    return Evidence([scheme.target], list(terms), scheme.ranges, scheme.public)


def _beside(x: np.ndarray, public: np.ndarray) -> np.ndarray:
    if np.abs(public).max(initial=0) > 1 << 53:
        raise DataError("A public input has more than 53 bits. Give its halves as two fields.")
    return np.hstack([x, public], dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The logits of a target's classes, from rows of samples and then of the graph's public inputs."""

    evidence: Evidence
    classes: np.ndarray
    prior: np.ndarray

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self.evidence.graph, [self.evidence.graph.placed[-1].variable])

    def blocks(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, Public]]:
        leaves = self.evidence.graph.public
        width = x.shape[1] - len(leaves)
        for span in spans(len(x), self.evidence.graph.block_rows):
            yield x[span, :width], dict(zip(leaves, x[span, width:].T.astype(np.int64), strict=True))

    def __call__(self, x: np.ndarray, _codes: np.ndarray | None = None) -> np.ndarray:
        return np.hstack(
            [
                self._logits(self.evidence.logs(samples, public), public, len(samples))
                for samples, public in self.blocks(x)
            ]
        ).T

    def without_each(self, samples: np.ndarray, public: Public) -> Iterator[np.ndarray]:
        """For one of the `blocks`, the logits from all intermediates, and then with each left out."""
        logs = self.evidence.logs(samples, public)
        yield self._logits(logs, public, len(samples)).T
        for place, rest in self._rests:
            own = None if rest is None else self.evidence.log(place, rest, Block(samples), public)
            yield self._logits([*logs[:place], own, *logs[place + 1 :]], public, len(samples)).T

    @cached_property
    def _rests(self) -> list[tuple[int, Leak | None]]:
        terms = enumerate(self.evidence.terms)
        return [(place, term.leak.without(node)) for place, term in terms for node in range(len(term.nodes))]

    def _logits(self, logs: Sequence[np.ndarray | None], public: Public, rows: int) -> np.ndarray:
        """The graph gives only the likelihood, so that public inputs alone can tell nothing of the target."""
        codes = self._codes(public) if public else self._fixed[0]
        before = self._classes({}, public, rows, codes) if public else self._fixed[1]
        after = self._classes(self.evidence.by_variable(logs), public, rows, codes)
        return np.log(after * (self.prior[:, None] / before))

    @cached_property
    def _fixed(self) -> tuple[np.ndarray, np.ndarray]:
        return (codes := self._codes({})), self._classes({}, {}, 1, codes)

    def _codes(self, public: Public) -> np.ndarray:
        """The map from the target's variable to its classes, or to one more where it is none of them."""
        variable, node = self.evidence.graph.placed[-1]
        values = evaluate_from(node, on_grid({variable: self.evidence.graph.sizes[variable]}, public))
        codes = np.searchsorted(self.classes, values)
        return np.where(self.classes.take(codes, mode="clip") == values, codes, len(self.classes)).astype(
            np.uint16
        )

    def _classes(
        self, evidence: dict[Node, np.ndarray], public: Public, rows: int, codes: np.ndarray
    ) -> np.ndarray:
        graph = self.evidence.graph
        if not evidence and graph.placed[-1].variable in graph.free.values():
            marginal = np.full(codes.shape, 1 / len(codes))
        else:
            (marginal,) = Beliefs(self._schedule, evidence, public, rows).settled()
        return push(marginal, codes, len(self.classes) + 1)[:-1] + FLOOR
