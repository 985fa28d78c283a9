"""Each target's limit, from the sums that the default attacker has taken anyway."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from infobound.data.dataset import Dataset
from infobound.data.labels import with_weights
from infobound.data.quality.inputs import public_bytes
from infobound.leakage.whole_trace.lattice import Neighbours
from infobound.leakage.whole_trace.noise import KnownInputs, information_in_variances, noise_shape, tails
from infobound.leakage.whole_trace.wilks import Wilks, rows_needed
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.cholesky import factorise, solve
from infobound.statistics.grams import MAX_WIDTH, Grams, group_grams
from infobound.statistics.group_sums import GroupSums, SharedSums
from infobound.statistics.labelled import Labelled

REDUNDANT = 1e-11
FLOAT32_PIVOT = 1e-3  # Where the other samples leave less of one's variance, float32 products are too coarse.
NOISE_ROWS, NOISE_VALUES = 50_000, 1 << 22
KNOWN_ROWS = 8192
LATTICE_VALUES = 1 << 19
LEAKIEST = 8
NEGLIGIBLE = 0.05  # Of the limit.


@dataclass(frozen=True)
class WholeTrace:
    """One target's limit on first-order leakage, or the `reason` why there is none, as a clause.

    stretch: see `Wilks.limit`. unseen: the bits that classes without traces, and outliers, may leak.
    known_noise: the share of the noise at the leak that the public inputs explain.
    refuted: whether the reason is that the data contradicts the limit's assumption.
    """

    wilks: Wilks | None
    stretch: float = 1.0
    unseen: float = 0.0
    reason: str | None = None
    refuted: bool = False
    known_noise: float = 0.0

    def limit(self, miss: float) -> float:
        return (
            np.inf
            if self.wilks is None or self.reason
            else self.wilks.limit(miss, self.stretch) + self.unseen
        )

    def withdrawn(self, reason: str) -> "WholeTrace":
        return replace(self, reason=reason, refuted=True)


def obstacle(traces: Labelled) -> str | None:
    """Why these traces cannot give a limit, and what would."""
    (rows, samples), classes = traces.x.shape, int(np.count_nonzero(traces.counts()))
    needed, window = rows_needed(samples, classes), min(MAX_WIDTH, (rows - classes) // 2)
    if samples > MAX_WIDTH:
        return f"it takes {MAX_WIDTH:,} samples at most. A window of {window:,} (--samples) would do"
    if rows >= needed:
        return None
    shorter = f", or a window of {window:,} samples (--samples)" if rows >= rows_needed(1, classes) else ""
    return (f"{samples:,} samples need" if samples > 1 else "it needs") + f" {needed:,} traces{shorter}"


class _Total:
    """The factor of the covariance of all rows, on the samples `kept` that the others do not explain."""

    def __init__(self, sums: GroupSums, grams: Grams) -> None:
        self.grams, self.rows, samples = grams, int(sums.counts.sum()), np.arange(sums.samples)
        mean = sums.sums.sum(axis=(0, 1))[samples] / self.rows
        squares = grams.squares(samples).sum(axis=0) / self.rows
        self.kept = np.flatnonzero(squares - mean**2 > 1e-14 * squares)
        self.mean, self.scale = mean[self.kept], (squares - mean**2)[self.kept] ** -0.5
        self.factor = self._correlation()
        pivot = self.factor.diagonal().min(initial=1) ** 2 if len(self.kept) and factorise(self.factor) else 0
        self.sound = grams.exact or pivot > FLOAT32_PIVOT
        if grams.exact and pivot < REDUNDANT and len(self.kept):
            del self.factor
            factor, pivots, rank, _ = lapack.dpstrf(
                self._correlation().T, REDUNDANT, lower=True, overwrite_a=True
            )
            order, self.factor = pivots[:rank] - 1, np.ascontiguousarray(factor.T[:rank, :rank])
            self.kept, self.mean, self.scale = self.kept[order], self.mean[order], self.scale[order]

    def _correlation(self) -> np.ndarray:
        weights = np.full((1, self.grams.packed.shape[1]), 1 / self.rows)
        (matrix,) = self.grams.products(self.kept, weights)
        for span in spans(len(matrix), 128):
            matrix[span] -= np.outer(self.mean[span], self.mean)
            matrix[span] *= np.outer(self.scale[span], self.scale)
        return matrix

    def standard(self, values: np.ndarray) -> np.ndarray:
        """From rows in the units of the sums."""
        return (values.take(self.kept, axis=1) - self.mean) * self.scale

    def white(self, standard: np.ndarray) -> np.ndarray:
        pieces = np.array_split(standard, 1 + standard.size // (1 << 19))
        return np.concatenate(list(ordered_map(functools.partial(solve, self.factor), pieces, local=True)))


class WholeTraceLimits:
    """Is called with the sums of consecutive targets, and keeps each one's limit in `found`."""

    def __init__(self, data: Dataset, targets: Sequence[Labelled]) -> None:
        self._data = data
        crowded = "the classes are too many for so many samples. A window (--samples) would do"
        self.found = [WholeTrace(None, reason=obstacle(traces) or crowded) for traces in targets]
        self._done = 0
        self._total: _Total | None = None

    def __call__(self, batch: list[GroupSums]) -> None:
        places = [place for place, sums in enumerate(batch) if obstacle(sums.traces) is None]
        if places and self._total is None:
            self._prepare(batch[0])
        limits = ordered_map(self._limit, [batch[place] for place in places], local=True)
        for place, limit in zip(places, limits, strict=True):
            self.found[self._done + place] = limit
        self._done += len(batch)

    def relabelled(self, targets: Sequence[Labelled]) -> list[WholeTrace]:
        """The limits for other labels of the same traces, once some target has one. They need only class sums."""
        assert self._total is not None

        def limit(sums: GroupSums) -> WholeTrace:
            return WholeTrace(None, reason=reason) if (reason := obstacle(sums.traces)) else self._limit(sums)

        batches = SharedSums.ungrouped(targets, self._total.grams).batches()
        return [found for batch in batches for found in ordered_map(limit, batch, local=True)]

    def _prepare(self, sums: GroupSums) -> None:
        x, total = sums.traces.x, _Total(sums, sums.grams)
        if not total.sound:
            del total
            total = _Total(sums, group_grams(x, np.zeros(len(x), np.uint8), 1, exact=True))
        count = min(len(x), NOISE_ROWS, max(1000, NOISE_VALUES // x.shape[1]))
        self._total, self._some = total, np.arange(count) * len(x) // count
        self._standard = total.standard((x.take(self._some).read() - total.grams.origin) * total.grams.scale)
        self._known = KnownInputs(public_bytes(self._data, self._some[:KNOWN_ROWS]))
        self._few = slice(None, None, max(1, count // max(1000, LATTICE_VALUES // x.shape[1])))
        self._neighbours = Neighbours(self._standard[self._few], 2)
        self._white = total.white(self._standard) if len(total.kept) else self._standard

    def _limit(self, sums: GroupSums) -> WholeTrace:
        total, traces, counts = self._total, sums.traces, sums.counts.sum(axis=0)
        assert total is not None
        if len(total.kept) == 0:
            return WholeTrace(None, reason="every sample is constant")
        seen, shares = counts > 0, counts / total.rows
        means = total.standard(sums.sums.sum(axis=0) / np.maximum(counts, 1)[:, None]) * seen[:, None]
        white = total.white(means)
        between = white * np.sqrt(shares)[:, None]
        correlations, axes = np.linalg.eigh(between @ between.T)
        if (
            not total.grams.exact and correlations[-1] > 1 - FLOAT32_PIVOT
        ):  # Rounding could hide a perfect leak.
            correlations[-1] = 1
        wilks = Wilks.of(correlations.clip(0), total.rows, len(total.kept), int(seen.sum()))
        stretch = float((traces.prior[seen] / shares[seen]).max()) if traces.reweighted else 1.0
        unseen = traces.prior[~seen]
        entropy = -traces.prior @ np.log2(traces.prior)
        found = WholeTrace(wilks, stretch, float(self._data.outlying * entropy - unseen @ np.log2(unseen)))
        if wilks.information == np.inf:
            return found

        direction = between.T @ axes[:, -1:] / np.sqrt(max(correlations[-1], 1e-12))
        codes, leakiest = traces.codes[self._some], np.argsort(counts @ means**2)[-1:]
        if reason := self._refutation(codes, counts, means, white, direction, found.limit(0.025)):
            return found.withdrawn(reason)
        leaks = np.hstack([self._white @ direction, self._standard[:, leakiest]])
        if (fine := self._fine_information(leaks, with_weights(codes, traces.classes))) > found.limit(0.025):
            return found.withdrawn(
                f"the noise keeps to a few levels, between which a sample leaks about {fine:.2g} bit or more"
            )
        noise = leaks - np.hstack([white @ direction, means[:, leakiest]])[codes]
        return replace(found, known_noise=self._known.explained(noise))

    def _fine_information(self, leaks: np.ndarray, labels: list[np.ndarray]) -> float:
        """Every sample is tried on some rows, and the columns of `leaks` on all that are held."""
        tried = (self._neighbours, self._few), (Neighbours(leaks, 16), slice(None))
        return max(neighbours.information(codes[rows]) for neighbours, rows in tried for codes in labels)

    def _refutation(
        self,
        codes: np.ndarray,
        counts: np.ndarray,
        means: np.ndarray,
        white: np.ndarray,
        direction: np.ndarray,
        limit: float,
    ) -> str | None:
        """The noise is tested in the samples, in their uncorrelated parts, and along the leak's main `direction`."""
        plain, whitened, along = (
            noise_shape(values, codes, centres, counts)
            for values, centres in [
                (self._standard, means),
                (self._white, white),
                (self._white @ direction, white @ direction),
            ]
        )
        signal = counts @ means**2
        clear = np.maximum(signal - 2 * np.median(signal), 0) if len(signal) > LEAKIEST else signal
        leakiest = np.where(clear >= np.sort(clear)[-LEAKIEST:][0], clear, 0)
        for shape, weights in (whitened, np.ones(len(signal))), (along, np.ones(1)), (plain, leakiest):
            if reason := tails(shape, weights):
                return reason
        extra = max(information_in_variances(shape, shape is whitened) for shape in (plain, whitened, along))
        if extra > NEGLIGIBLE * limit:
            return f"the noise differs between the classes, which leaks about {extra:.2g} bit"
        return None
