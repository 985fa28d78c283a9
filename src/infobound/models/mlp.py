"""A multi-layer perceptron on NumPy's matrix products and a few fused kernels."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from infobound.checks import positive
from infobound.data.matrix import GATHER_BYTES
from infobound.errors import DataError
from infobound.models.base import Model
from infobound.models.polynomial import Features
from infobound.models.storage import entries
from infobound.models.whitening import inverse_deviations
from infobound.runtime.jit import jit_fused
from infobound.runtime.parallel import ordered_map, spans
from infobound.runtime.progress import track
from infobound.statistics.adam import Adam
from infobound.statistics.bases import mean_bases
from infobound.statistics.class_sums.summation import class_moments
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import softmax_in_place
from infobound.statistics.scoring import score

MAX_WEIGHTS = 1 << 26
SHARD_ROWS = 512
STEPS_A_ROUND = 50
MAX_ROUNDS = 2000
MAX_VALIDATION_ROWS = 20_000
SHUFFLED_BYTES = GATHER_BYTES
AVERAGED_STEPS = 30
SHARING_CLASSES = 16
# Adam moves every weight equally fast, so these factors set how fast each kind of output weight learns.
INDICATOR_SHARE, BIT_SHARE, OWN_SHARE = 0.5, 0.1, 0.03


class MLP(Model, stored_as="MLP"):
    """ReLU layers of `hidden` units on standardised samples, trained with Adam. It gives a lower limit only.

    By default a tenth of the training traces (at most 20,000) is set aside. When the loss on them has not
    fallen for `patience` rounds of 50 steps the learning rate is cut, and at the third time training ends with
    the best weights seen. With `epochs`, it trains for exactly that long on all traces instead.

    Where the labels are words, classes share output weights through their bits and their Hamming weight.

    batch_size: by default 32 to 1,024 traces, more as there are more.
    learning_rate: Adam's, at first. It is lowered for over 20 samples.
    seed: of the first weights, and of the order of the traces.

    >>> traces = ib.Simulation(bits=2, snr=4).sample(2000)
    >>> model = ib.MLP(hidden=(8,), epochs=5).fit(traces.x, traces.y)
    >>> model.information(traces.x, traces.y).value > 0.5
    True
    """

    stored = Model.stored | entries("features_", "layers_")

    def __init__(
        self,
        hidden: int | Sequence[int] = (100,),
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.02,
        patience: int = 5,
        seed: int = 0,
    ) -> None:
        self.hidden = hidden
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.patience = patience
        self.seed = seed

    @classmethod
    def named(cls, name: str, seed: int) -> Self | None:
        match = re.fullmatch(r"mlp(?::([0-9]{1,6}(?:x[0-9]{1,6})*))?", name)
        return cls(tuple(map(int, (match[1] or "100").split("x"))), seed=seed) if match else None

    @property
    def name(self) -> str:
        layers = np.ravel(self.hidden).tolist()
        return "mlp" if layers == [100] else f"mlp:{'x'.join(map(str, layers))}"

    def _learn(self, traces: Labelled) -> None:
        sizes = [self.n_features_in_, *np.ravel(self.hidden).tolist(), len(self.prior_)]
        optional = {
            name: getattr(self, name) for name in ("epochs", "batch_size") if getattr(self, name) is not None
        }
        positive(hidden=min(sizes), patience=self.patience, learning_rate=self.learning_rate, **optional)
        # Column 0 is the bias.
        shapes = [(outputs, inputs + 1) for inputs, outputs in itertools.pairwise(sizes)]
        if sum(map(math.prod, shapes)) > MAX_WEIGHTS:
            raise DataError(f"{self.name} would have over {MAX_WEIGHTS:,} weights, which is the limit.")
        traces = replace(traces, x=traces.x.gathered(local=True))  # Batches come from all over them.
        moments = class_moments(traces, Wanted("diagonal"))
        self.features_ = Features(moments.origin + moments.mean, inverse_deviations(moments))
        rng = np.random.default_rng(self.seed)
        order = _RowOrder(traces, rng)
        aside = 0 if self.epochs else min(MAX_VALIDATION_ROWS, max(1, len(traces) // 10))
        batch_size = self.batch_size or int(
            np.clip(2 ** round(math.log2(len(traces) / 32)), 32, 2 * SHARD_ROWS)
        )
        batch_size = min(batch_size, len(traces) - aside)
        trainer = _Trainer(shapes, self.features_, traces, rng, _shared_outputs(self.classes_))
        batches = order.batches(aside, batch_size)
        # Wide inputs need smaller steps, or the first layer's outputs swing with every update.
        rate = self.learning_rate * min(1, math.sqrt(20 / self.n_features_in_))
        if self.epochs:
            steps = self.epochs * (len(traces) // batch_size)
            for step in track(range(steps), "Training the MLP", steps):
                trainer.step(next(batches), rate * min(1, 2 * (1 - step / steps)))
            self.layers_ = trainer.averaged_layers()
        else:
            self._train_until_stalled(trainer, batches, traces.take(np.sort(order.rows(0, aside))), rate)

    def _train_until_stalled(
        self, trainer: "_Trainer", batches: Iterator[np.ndarray], validation: Labelled, rate: float
    ) -> None:
        self.layers_, best, stalled, cuts = trainer.averaged_layers(), 0.0, 0, 0
        for _ in track(range(MAX_ROUNDS), "Training the MLP"):
            for _ in range(STEPS_A_ROUND):
                trainer.step(next(batches), rate / 3**cuts)
            layers = trainer.averaged_layers()
            information = score(functools.partial(_logits, layers, self.features_), validation).cumulants()[0]
            stalled = 0 if information > best * 1.001 else stalled + 1
            if information > best:
                self.layers_, best = layers, information
            # A high-order leak shows only after a long plateau, so finding nothing yet earns more patience.
            if stalled >= self.patience * (1 if best > 0.01 else 4) / (1 + cuts):
                stalled, cuts = 0, cuts + 1
                if cuts == 3:
                    break

    def logits(self, x: np.ndarray) -> np.ndarray:
        return _logits(self.layers_, self.features_, x)


def _shared_outputs(classes: np.ndarray) -> np.ndarray | None:
    """Classes x functions of a word: its weight, each weight's indicator, and its bits."""
    bases = mean_bases(classes)
    if (
        len(classes) < SHARING_CLASSES
        or (weight := bases.get("weight")) is None
        or (bits := bases["bits"]) is None
    ):
        return None
    centred = (weight - weight.mean()) / weight.std()
    return np.hstack(
        [centred, INDICATOR_SHARE * (weight == np.unique(weight)), BIT_SHARE * (bits - 0.5)]
    ).astype(np.float32)


class _RowOrder:
    """The rows in random order. Those of a large file are shuffled in short runs, which can be read at once."""

    def __init__(self, traces: Labelled, rng: np.random.Generator) -> None:
        self._count, self._rng = len(traces), rng
        self._run = 1 if traces.x.nbytes <= SHUFFLED_BYTES else 32
        whole = len(traces) // self._run
        self._runs = np.append(rng.permutation(whole), whole)  # A last, shorter run stays last.

    def rows(self, start: int, stop: int) -> np.ndarray:
        runs, within = np.divmod(np.arange(start, stop), self._run)
        return self._runs[runs] * self._run + within

    def batches(self, aside: int, size: int) -> Iterator[np.ndarray]:
        """Epoch after epoch of all but the first `aside` rows."""
        while True:
            for start in range(aside, self._count - size + 1, size):
                yield self.rows(start, start + size)
            free = self._runs[-(-aside // self._run) : -1]
            free[:] = free[self._rng.permutation(len(free))]


def _activations(layers: Sequence[np.ndarray], inputs: np.ndarray) -> list[np.ndarray]:
    """Each layer's inputs as units x rows, under a row of ones, and last the logits."""
    activations = [inputs]
    for layer in layers[:-1]:
        hidden = np.empty((len(layer) + 1, inputs.shape[1]), inputs.dtype)
        np.matmul(layer, activations[-1], out=hidden[1:])
        activations.append(_rectify(hidden))
    return [*activations, layers[-1] @ activations[-1]]


def _logits(
    layers: Sequence[np.ndarray], features: Features, x: np.ndarray, _codes: object = None
) -> np.ndarray:
    # Float64 on a few rows, so that a prediction does not depend on which rows come with it.
    return _activations(layers, features(x, np.float32 if len(x) >= 256 else np.float64))[-1].T


@jit_fused
def _rectify(hidden: np.ndarray) -> np.ndarray:
    """Fill the row of ones, and set negative outputs to 0."""
    for row in range(hidden.shape[1]):
        hidden[0, row] = 1
    for unit in range(1, len(hidden)):
        line = hidden[unit]
        for row in range(len(line)):
            # A choice would compile to masked stores, which AVX2 does slowly.
            line[row] *= np.float32(line[row] > 0)
    return hidden


@jit_fused
def _subtract_labels(probabilities: np.ndarray, codes: np.ndarray) -> None:
    for row in range(len(codes)):
        probabilities[codes[row], row] -= 1


@jit_fused
def _pass_active(errors: np.ndarray, hidden: np.ndarray) -> None:
    for unit in range(len(errors)):
        error, output = errors[unit], hidden[unit]
        for row in range(len(error)):
            error[row] = error[row] if output[row] > 0 else 0


@jit_fused
def _follow(average: np.ndarray, weights: np.ndarray, averaging: float) -> None:
    share = np.float32(averaging)
    for index in range(len(weights)):
        average[index] += share * (weights[index] - average[index])


class _Trainer:
    """Adam on one flat vector of weights. Their running average is what predicts: it has less noise.

    shared: classes x functions. Each class's output weights are then its own, which learn slowly, plus those of its
    functions, which learn from the traces of all classes.
    """

    def __init__(
        self,
        shapes: list[tuple[int, int]],
        features: Features,
        traces: Labelled,
        rng: np.random.Generator,
        shared: np.ndarray | None = None,
    ) -> None:
        self._shapes = shapes if shared is None else [*shapes, (shared.shape[1], shapes[-1][1])]
        self._features, self._traces, self._shared = features, traces, shared
        self._class_weights = traces.class_weights().astype(np.float32)
        self._weights = np.zeros(sum(map(math.prod, self._shapes)), np.float32)
        *hidden, output = self._split(self._weights)[: len(shapes)]
        for layer in hidden:
            layer[:] = rng.normal(0, layer.shape[1] ** -0.5, layer.shape)
        # It starts as the prior, whose information is 0.
        output[:, 0] = np.log(traces.prior) / (1 if shared is None else OWN_SHARE)
        self._adam, self._average = Adam(self._weights), self._weights.copy()
        self._layers = self._joined(self._weights)

    def _joined(self, flat: np.ndarray) -> list[np.ndarray]:
        if self._shared is None:
            return self._split(flat)
        *hidden, own, common = self._split(flat)
        return [*hidden, np.float32(OWN_SHARE) * own + self._shared @ common]

    def _split(self, flat: np.ndarray) -> list[np.ndarray]:
        ends = itertools.accumulate(map(math.prod, self._shapes))
        return [
            flat[end - math.prod(shape) : end].reshape(shape)
            for end, shape in zip(ends, self._shapes, strict=True)
        ]

    def averaged_layers(self) -> list[np.ndarray]:
        return self._joined(self._average.copy())

    def _gradient(self, rows: np.ndarray) -> np.ndarray:
        codes = self._traces.codes[rows]
        inputs = self._features(self._traces.x.take(rows).read(), np.float32).astype(np.float32, copy=False)
        *activations, errors = _activations(self._layers, inputs)
        softmax_in_place(errors, codes)
        _subtract_labels(errors, codes)
        if self._traces.reweighted:
            errors *= self._class_weights[codes]
        gradient = np.zeros_like(self._weights)
        for depth, target in reversed(list(enumerate(self._split(gradient)[: len(self._layers)]))):
            np.matmul(errors, activations[depth].T, out=target)
            if depth:
                errors = self._layers[depth][:, 1:].T @ errors
                _pass_active(errors, activations[depth][1:])
        return gradient

    def step(self, rows: np.ndarray, rate: float) -> None:
        shards = [rows[span] for span in spans(len(rows), SHARD_ROWS)]
        heavy = len(self._weights) > 10_000  # Lighter shards take less time than handing them to a thread.
        gradients = ordered_map(self._gradient, shards, local=True) if heavy else map(self._gradient, shards)
        gradient = functools.reduce(np.add, gradients)
        if self._shared is not None:
            *_, own, common = self._split(gradient)
            np.matmul(self._shared.T, own, out=common)
        self._adam.step(gradient, rate)
        _follow(self._average, self._weights, max(1 / AVERAGED_STEPS, 4 / (3 + self._adam.steps)))
        self._layers = self._joined(self._weights)
