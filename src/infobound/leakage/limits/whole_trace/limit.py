"""Each target's limit, from the sums that the default attacker has taken anyway."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.labels import with_weights
from infobound.data.matrix import Matrix
from infobound.data.quality.inputs import public_bytes
from infobound.leakage.budget import USUAL, Budget
from infobound.leakage.findings import Kind, found
from infobound.leakage.limits.base import Cap, UpperLimit
from infobound.leakage.limits.whole_trace.covariance import chance_of_covariances, rows_for
from infobound.leakage.limits.whole_trace.lattice import Neighbours
from infobound.leakage.limits.whole_trace.noise import (
    KnownInputs,
    noise_shape,
    tails,
)
from infobound.leakage.limits.whole_trace.wilks import Wilks, rows_needed
from infobound.leakage.profiling.gathering import Study
from infobound.models.base import Tags
from infobound.results.findings import Finding
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.bases import MAX_FREE_CLASSES
from infobound.statistics.cholesky import factorise, solve
from infobound.statistics.grams import MAX_WIDTH, Grams, group_grams
from infobound.statistics.group_sums import SUM_VALUES, in_units_of
from infobound.statistics.labelled import Labelled

REDUNDANT = 1e-11
FLOAT32_PIVOT = 1e-3  # Where the other samples leave less of one's variance, float32 products are too coarse.
NOISE_ROWS, NOISE_VALUES = 50_000, 1 << 23
KNOWN_ROWS = 8192
LATTICE_VALUES = 1 << 19
LEAKIEST = 8


@dataclass(frozen=True, kw_only=True)
class FirstOrder(Cap):
    """stretch: see `Wilks.limit`. unseen: the bits that classes without traces, and outliers, may leak."""

    wilks: Wilks
    stretch: float
    unseen: float

    def bits(self, budget: Budget) -> float:
        return self.wilks.limit(budget.miss, self.stretch) + self.unseen


def _obstacle(traces: Labelled) -> Finding | None:
    (rows, samples), classes = traces.x.shape, int(np.count_nonzero(traces.counts()))
    needed, window = rows_needed(samples, classes), min(MAX_WIDTH, (rows - classes) // 2)
    if len(traces.prior) > MAX_FREE_CLASSES:
        return found(Kind.TOO_MANY_CLASSES, classes=MAX_FREE_CLASSES)
    if rows < rows_needed(1, classes):
        return found(Kind.TOO_FEW_TRACES, traces=needed)
    if samples > MAX_WIDTH:
        return found(Kind.TOO_MANY_SAMPLES, most=MAX_WIDTH, window=window)
    return None if rows >= needed else found(Kind.TOO_LONG, samples=samples, traces=needed, window=window)


class _Total:
    """The factor of the covariance of all rows, on the samples `kept` that the others do not explain."""

    def __init__(self, rows: int, mean: np.ndarray, grams: Grams) -> None:
        self.grams, self.rows = grams, rows
        squares = grams.squares(np.arange(len(mean))).sum(axis=0) / self.rows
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


class WholeTrace(UpperLimit):
    assumption = "the leak is first-order, in Gaussian noise that all classes share"
    scope = "first-order leakage in Gaussian noise that all classes share"
    blind_to = "masking, shuffling, delays or jitter"

    _total: _Total | None = None

    def refuted_by(self, model: Tags) -> Kind | None:
        return Kind.SECOND_ORDER if model.only_products else None

    def caps(self, studies: Sequence[Study]) -> list[Cap]:
        masked = found(Kind.MASKED) if self.campaign.combines else None
        caps = [Cap(finding=masked or _obstacle(study.train)) for study in studies]
        places, kept = [place for place, cap in enumerate(caps) if cap.finding is None], self.campaign.sums
        for some in spans(
            len(places),
            max(1, SUM_VALUES // (kept.x.shape[1] * max(len(study.prior.classes) for study in studies))),
        ):
            targets = [studies[place].train for place in places[some]]
            strips = kept.visit(
                [(each.codes, len(each.prior)) for each in targets], None, lambda _, sums: sums, "Summing"
            )
            jobs = [(traces, np.empty((len(traces.prior), kept.x.shape[1]))) for traces in targets]
            for index, (_, sums) in enumerate(jobs):
                in_units_of(kept.grams(), [strip[0][index] for strip in strips], sums)
            if self._total is None:
                self._prepare(kept.x, jobs[0][1].sum(axis=0) / len(kept.x))
            for place, cap in zip(places[some], ordered_map(self._cap, jobs, local=True), strict=True):
                caps[place] = cap
        return caps

    def _prepare(self, x: Matrix, mean: np.ndarray) -> None:
        total = _Total(len(x), mean, self.campaign.sums.grams())
        if not total.sound:
            del total
            total = _Total(len(x), mean, group_grams(x, np.zeros(len(x), np.uint8), 1, exact=True))
        count = min(len(x), NOISE_ROWS, max(1400, NOISE_VALUES // x.shape[1]))
        self._total, self._some = total, np.arange(count) * len(x) // count
        self._standard = total.standard((x.take(self._some).read() - total.grams.origin) * total.grams.scale)
        self._known = KnownInputs(public_bytes(self.campaign.data, self._some[:KNOWN_ROWS]))
        self._few = slice(None, None, max(1, count // max(1000, LATTICE_VALUES // x.shape[1])))
        self._neighbours = Neighbours(self._standard[self._few], 2)
        self._white = total.white(self._standard) if len(total.kept) else self._standard

    def _cap(self, job: tuple[Labelled, np.ndarray]) -> Cap:
        (traces, sums), total = job, self._total
        assert total is not None
        if len(total.kept) == 0:
            return Cap(finding=found(Kind.CONSTANT))
        counts = traces.counts()
        seen, shares = counts > 0, counts / total.rows
        means = total.standard(sums / np.maximum(counts, 1)[:, None]) * seen[:, None]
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
        allowance = float(self.campaign.data.outlying * entropy - unseen @ np.log2(unseen))
        cap = FirstOrder(wilks=wilks, stretch=stretch, unseen=allowance)
        if (usual := cap.bits(USUAL)) == np.inf:
            return cap
        direction = between.T @ axes[:, -1:] / np.sqrt(max(correlations[-1], 1e-12))
        codes, leakiest = traces.codes[self._some], np.argsort(counts @ means**2)[-1:]
        if reason := self._refutation(codes, counts, means, white, direction, traces.classes):
            return replace(cap, finding=reason)
        leaks = np.hstack([self._white @ direction, self._standard[:, leakiest]])
        if (fine := self._fine_information(leaks[:, 1:], with_weights(codes, traces.classes))) > usual:
            return replace(cap, finding=found(Kind.FEW_LEVELS, bits=fine))
        noise = leaks - np.hstack([white @ direction, means[:, leakiest]])[codes]
        return replace(cap, known_noise=self._known.explained(noise))

    def _fine_information(self, leaks: np.ndarray, labels: list[np.ndarray]) -> float:
        """Every sample is tried on some rows, and the columns of `leaks` on all that are held.

        No fitted direction is among them, since it would tell these labels apart by overfitting.
        """
        tried = (self._neighbours, self._few), (Neighbours(leaks, 16), slice(None))
        return max(neighbours.information(codes[rows]) for neighbours, rows in tried for codes in labels)

    def _refutation(
        self,
        codes: np.ndarray,
        counts: np.ndarray,
        means: np.ndarray,
        white: np.ndarray,
        direction: np.ndarray,
        classes: np.ndarray,
    ) -> Finding | None:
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
        some = slice(None, None, len(codes) // rows_for(len(signal)) + 1)
        leak = np.hstack([self._white @ direction, self._standard[:, leakiest > 0][:, :LEAKIEST]])
        spaces = (self._standard[some], codes[some]), (self._white[some], codes[some]), (leak, codes)
        if any(chance_of_covariances(*space, classes) < DIAGNOSTIC_LEVEL / len(spaces) for space in spaces):
            return found(Kind.UNEQUAL_NOISE)
        return None
