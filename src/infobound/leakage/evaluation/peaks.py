"""Where each of many bytes shows most in the traces, by its Hamming weight or by something else of it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.labels import Target
from infobound.data.matrix import Index, Matrix, as_positions
from infobound.data.ranges import Samples, named_samples
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.findings import Kind, found
from infobound.results.findings import Finding
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.bases import mean_bases, orthonormal
from infobound.statistics.moments import Moments
from infobound.statistics.snr import noise_level

BYTE = 256
KEPT_SAMPLES = 4
WORD_SHARE = 0.5  # A byte has far more classes than its weight, so its signal counts for this much.
FEW_ROWS, STRIP = 8 * BYTE, 2048  # So few rows are multiplied sooner than they are summed by class.
KEY_ROWS = 10_000  # A leak of the key itself that so many do not show hardly shortens an attack.


class Peak(NamedTuple):
    """The share of a sample's variance, beyond chance, that a byte or its weight explains at the best `samples`."""

    signal: float
    by_weight: bool
    samples: np.ndarray


class _Strip(NamedTuple):
    """Its best few places with their signals, first for the weight and then for the byte."""

    width: int
    best: list[tuple[np.ndarray, np.ndarray]]


class _Word:
    """`free`: whether each value may have a mean of its own, and not only each bit."""

    def __init__(self, values: np.ndarray, free: bool, tests: int) -> None:
        counts, bases = np.bincount(values, minlength=BYTE), mean_bases(np.arange(BYTE))
        rows, self.values, self.free = len(values), values, free and len(values) >= 2 * BYTE
        each = [orthonormal(np.asarray(bases[name]), counts / rows) for name in ("weight", "bits")]
        self.functions = np.hstack(each).T / rows
        sizes = 2, 9, int(np.count_nonzero(counts))
        self.chances = [1 - 1 / (1 + noise_level(rows, size, tests, DIAGNOSTIC_LEVEL)) for size in sizes]

    def strip(self, squares: np.ndarray, between: np.ndarray | float = 0) -> _Strip:
        """From functions x samples of squared correlations, and the share that free means explain."""
        whole = np.maximum(squares[1:].sum(axis=0) - self.chances[1], between - self.chances[2])
        best = []
        for signal in squares[0] - self.chances[0], WORD_SHARE * whole:
            places = np.flatnonzero(signal > 0)
            places = places[np.argsort(-signal[places], kind="stable")[:KEPT_SAMPLES]]
            best.append((places, signal[places]))
        return _Strip(squares.shape[1], best)

    def of_sums(self, moments: Moments) -> _Strip:
        variances = moments.variances()
        scale = np.divide(1, variances, np.zeros_like(variances), where=variances > 0)
        between = moments.between_classes() / moments.count * scale if self.free else 0
        return self.strip(np.square(self.functions @ moments.sums) * scale, between)


def _of_rows(words: Sequence[_Word], functions: np.ndarray, x: Matrix) -> list[_Strip]:
    values = x.read_finite().astype(np.float64)
    values -= values[0].copy()
    values /= np.maximum(np.abs(values).max(axis=0), 1e-300)
    values -= values.mean(axis=0)
    values /= np.maximum(values.std(axis=0), 1e-300)
    squares = np.square(functions @ values.astype(np.float32))
    return [word.strip(own) for word, own in zip(words, np.split(squares, len(words)), strict=True)]


def _peak(strips: Sequence[_Strip], numbers: np.ndarray) -> Peak:
    starts, forms = np.cumsum([0, *(strip.width for strip in strips)]), []
    for form in range(2):
        places = np.concatenate(
            [start + each.best[form][0] for start, each in zip(starts, strips, strict=False)]
        )
        signals = np.concatenate([each.best[form][1] for each in strips]).astype(np.float32)
        best = np.sort(places[np.argsort(-signals, kind="stable")[:KEPT_SAMPLES]])
        forms.append(Peak(float(signals.max(initial=0)), form == 0, numbers[best]))
    return max(forms, key=lambda peak: peak.signal)


def peaks(capture: Capture, columns: Index, free: Sequence[bool]) -> list[Peak]:
    """That of each of the capture's targets, which are bytes."""
    sums, tests = capture.sums(columns), len(free) * len(columns)
    words = [_Word(target.values, own, tests) for target, own in zip(capture.targets, free, strict=True)]
    summed = [word for word in words if word.free or len(capture.data) > FEW_ROWS]
    strips: dict[_Word, Sequence[_Strip]] = {}
    if summed:
        labels = [(word.values, BYTE) for word in summed]
        table = sums.visit(labels, None, lambda at, moments: summed[at].of_sums(moments), "Leakage models")
        strips |= zip(summed, zip(*(each for (each,) in table), strict=True), strict=True)
    if direct := [word for word in words if word not in strips]:
        functions = np.vstack([word.functions[:, word.values] for word in direct], dtype=np.float32)
        x = sums.gathered()
        parts = [x.take_columns(span) for span in spans(x.shape[1], STRIP)]
        products = ordered_map(
            functools.partial(_of_rows, direct, functions), parts, "Leakage models", local=True
        )
        strips |= zip(direct, zip(*products, strict=True), strict=True)
    numbers = as_positions(columns)
    return [_peak(strips[word], numbers) for word in words]


def key_leak(capture: Capture, samples: Samples) -> Finding | None:
    """Whether the key's own bytes show, on one trace of each key. No target that also reads an input sees that."""
    keys = capture.screened.fields.get("key")
    if keys is None or keys.dtype != np.uint8:
        return None
    keys = keys[:KEY_ROWS].reshape(min(len(keys), KEY_ROWS), -1)
    rows = np.sort(np.unique(keys, axis=0, return_index=True)[1])
    if len(rows) < BYTE:
        return None
    targets = tuple(Target(str(place), column.copy()) for place, column in enumerate(keys[rows].T))
    own = capture.with_data(lambda data: data.replace(test=None).take(rows).replace(targets=targets))
    shown = peaks(own, named_samples(samples, own.data.x.shape[1]), [False] * len(targets))
    count = sum(peak.signal > 0 for peak in shown)
    return found(Kind.KEY_ITSELF, count=count) if count else None
