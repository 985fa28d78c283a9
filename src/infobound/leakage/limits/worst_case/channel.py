"""Simulated traces of some leaks, and the exact posteriors that the graph of their values gives."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from infobound.data.targets.scheme import Scheme, range_of
from infobound.data.targets.tree import Input, Node, evaluate_from
from infobound.models.combined.factors import Public, on_grid
from infobound.models.combined.graph import Graph
from infobound.models.combined.messages import TINY, from_logs, pull, push
from infobound.models.combined.propagation import Beliefs, Schedule
from infobound.runtime.parallel import spans

BATCH, MOST_BATCHES = 2048, 16
PRECISION = 0.02  # Batches are added until the information has this relative error.
MAX_VALUES = 256


class Simulated(NamedTuple):
    """The `nats` that a trace tells of the target, with their relative `error`.

    guesses: traces x the log-likelihoods of the key part, if there is one.
    """

    nats: float
    error: float
    guesses: np.ndarray | None = None


def log_likelihoods(means: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Classes x traces, for traces that are the `means` of these `codes` plus unit noise."""
    means = means.astype(np.float32)
    traces = means[codes] + rng.standard_normal((len(codes), means.shape[1]), np.float32)
    return means @ traces.T - np.square(means).sum(axis=1, keepdims=True) / 2


def entropies_of(posteriors: np.ndarray) -> np.ndarray:
    """In nats, of values x traces."""
    return -np.einsum("v...,v...->...", posteriors, np.log(posteriors + TINY))


def information(entropies: np.ndarray, prior: np.ndarray) -> tuple[float, float]:
    """In nats, and its relative error. A posterior's entropy varies far less than the true value's score."""
    nats = max(float(entropies_of(prior) - entropies.mean()), 1e-300)
    return nats, float(entropies.std()) / math.sqrt(len(entropies)) / nats


class Channel:
    """A scheme's intermediates, of which each takes only its `classes`, as seen by an attacker who knows the leaks.

    All inputs are uniform: the public ones on the values that they take in the scheme's rows.
    """

    def __init__(
        self, scheme: Scheme, classes: Sequence[np.ndarray], revealed: frozenset[Input], key: Input | None
    ) -> None:
        self._scheme, self._classes = scheme, classes
        self._graph = Graph([*scheme.intermediates, scheme.target], scheme.ranges, scheme.public | revealed)
        self._root = self._graph.placed[-1].variable
        self._schedule = Schedule(self._graph, [self._root])
        self.keyed = self._graph.free.get(key) == self._root and self._graph.sizes[self._root] <= MAX_VALUES  # type: ignore[arg-type]
        self._public = {leaf: np.unique(scheme.values(leaf)) for leaf in scheme.public}

    @property
    def exact(self) -> bool:
        return not self._schedule.sweep

    def _inputs(self, rng: np.random.Generator) -> dict[Node, np.ndarray]:
        return {
            leaf: rng.choice(self._public.get(leaf, len(values)), BATCH)
            for leaf, values in self._scheme.ranges.items()
        }

    def labels(self) -> np.ndarray:
        """The target's, in many simulated traces."""
        rng = np.random.default_rng(0)
        return np.concatenate(
            [evaluate_from(self._scheme.target, self._inputs(rng)) for _ in range(MOST_BATCHES)]
        )

    def unseen(self) -> Node | None:
        """An intermediate that can take a value outside its classes."""
        inputs = self._inputs(np.random.default_rng(0))
        public = {leaf: inputs[leaf][:256] for leaf in self._graph.public}
        for place, (node, classes) in enumerate(zip(self._scheme.intermediates, self._classes, strict=True)):
            if not np.isin(self._values(place, public), classes).all():
                return node
        return None

    def _values(self, place: int, public: Public) -> np.ndarray:
        """Of an expression, on the values of its variable x the traces."""
        variable, node = self._graph.placed[place]
        return evaluate_from(node, on_grid({variable: self._graph.sizes[variable]}, public))

    def _posteriors(self, leaks: Sequence[np.ndarray], batch: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Those of the target's variable and of the target, as values x traces."""
        rng, graph = np.random.default_rng(batch), self._graph
        known, logs = self._inputs(rng), []
        for node, classes, means in zip(self._scheme.intermediates, self._classes, leaks, strict=True):
            # Values that only other keys give are taken to leak as the rest do.
            table = np.resize(
                means, (min(MAX_VALUES, range_of(node, self._scheme.ranges).stop), means.shape[1])
            )
            table[classes] = means
            logs.append(log_likelihoods(table, evaluate_from(node, known).clip(0, len(table) - 1), rng))
        size = range_of(self._scheme.target, self._scheme.ranges).stop
        for span in spans(BATCH, graph.block_rows if graph.factors else BATCH):
            public, sums = {leaf: known[leaf][span] for leaf in graph.public}, dict[Node, np.ndarray]()
            for place, own in enumerate(logs):
                positions = self._values(place, public).clip(0, len(own) - 1)
                variable = graph.placed[place].variable
                sums[variable] = sums.get(variable, 0) + pull(own[:, span], positions)
            evidence = {variable: from_logs(total) for variable, total in sums.items()}
            (root,) = Beliefs(self._schedule, evidence, public, span.stop - span.start).settled()
            yield root, push(root, self._values(-1, public).astype(np.uint16, order="C"), size)

    def simulate(self, leaks: Sequence[np.ndarray]) -> Simulated:
        """Each leak is classes x means."""
        entropies, guesses, prior = [], [], np.zeros(1)
        for batch in range(MOST_BATCHES):
            for root, target in self._posteriors(leaks, batch):
                entropies.append(entropies_of(target))
                prior = prior + target.sum(axis=1)
                if self.keyed:
                    guesses.append(root)
            nats, error = information(np.concatenate(entropies), prior / prior.sum())
            if error < PRECISION:
                break
        if not guesses:
            return Simulated(nats, error)
        return Simulated(nats, error, np.log(np.hstack(guesses)).T)
