"""From the evidence in one trace to the classes of a target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infobound.data.targets.tree import Node, evaluate_from
from infobound.models.combined.evidence import Evidence
from infobound.models.combined.factors import Public, on_grid
from infobound.models.combined.leaks import Block, Leak
from infobound.models.combined.messages import FLOOR, push
from infobound.models.combined.propagation import Beliefs, Schedule
from infobound.runtime.parallel import spans
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import log_likelihoods

POWERS = np.linspace(0.1, 1, 19)
TEMPERING_ROWS = 256


@dataclass(frozen=True, eq=False)
class Posterior:
    """The logits of a target's classes, from rows of samples and then of the graph's public inputs."""

    evidence: Evidence
    classes: np.ndarray
    prior: np.ndarray
    power: float = 1.0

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

    def best_power(self, traces: Labelled) -> float:
        """Evidence that goes round a loop counts many times. This power of the likelihood best undoes that."""
        if not self._schedule.sweep:
            return 1.0
        some, log_prior = (
            traces.take(slice(None, None, len(traces) // TEMPERING_ROWS + 1)),
            np.log(self.prior),
        )
        ratios = self(some.x.read_finite()) - log_prior
        return float(
            max(POWERS, key=lambda power: log_likelihoods(power * ratios + log_prior, some.codes).sum())
        )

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
        return self.power * np.log(after / before) + np.log(self.prior)[:, None]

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
