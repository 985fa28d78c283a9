"""Each target's limit, from the sums that the default attacker has taken anyway."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.labels import with_weights
from infobound.leakage.budget import USUAL, Budget
from infobound.leakage.findings import Kind, found
from infobound.leakage.limits.base import Cap, UpperLimit
from infobound.leakage.limits.noise.covariance import chance_of_covariances
from infobound.leakage.limits.noise.shape import LEAKIEST, leakiest_columns, noise_shape, tails
from infobound.leakage.limits.noise.whitened import FLOAT32_PIVOT, Whitened, class_sums, whitened
from infobound.leakage.limits.whole_trace.wilks import Wilks, rows_needed
from infobound.leakage.limits.worst_case.fitting import Devices
from infobound.leakage.profiling.gathering import Study
from infobound.models.base import Tags
from infobound.results.findings import Finding
from infobound.runtime.parallel import ordered_map
from infobound.statistics.bases import MAX_FREE_CLASSES
from infobound.statistics.grams import MAX_WIDTH
from infobound.statistics.labelled import Labelled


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


class WholeTrace(UpperLimit):
    assumption = "the leak is first-order, in Gaussian noise that all classes share"
    scope = "first-order leakage in Gaussian noise that all classes share"
    blind_to = "masking, shuffling, delays or jitter"

    _held: Whitened

    def refuted_by(self, model: Tags) -> Kind | None:
        return Kind.SECOND_ORDER if model.only_products else None

    def caps(self, studies: Sequence[Study]) -> list[Cap]:
        caps = [Cap(finding=_obstacle(study.train)) for study in studies]
        places = [place for place, cap in enumerate(caps) if cap.finding is None]
        labels = [(studies[place].train.codes, len(studies[place].train.prior)) for place in places]
        waiting, devices = iter(places), Devices(self.campaign, studies)
        for batch in class_sums(self.campaign.sums, labels):
            self._held, own = whitened(self.campaign, batch[0]), [next(waiting) for _ in batch]
            jobs = [(studies[place].train, sums) for place, sums in zip(own, batch, strict=True)]
            for place, cap in zip(own, ordered_map(self._cap, jobs, local=True), strict=True):
                # Tails that fail end the tests here, so the device's own have to cover the rest.
                fitted = functools.partial(devices.of, studies[place], thorough=cap.finding is not None)
                caps[place] = replace(cap, fitted=fitted)
        return caps

    def _cap(self, job: tuple[Labelled, np.ndarray]) -> Cap:
        (traces, sums), total = job, self._held.total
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
        codes, leakiest = traces.codes[self._held.some], np.argsort(counts @ means**2)[-1:]
        if reason := self._refutation(codes, counts, means, white, direction, traces.classes):
            return replace(cap, finding=reason)
        leaks = np.hstack([self._held.white @ direction, self._held.standard[:, leakiest]])
        if (fine := self._held.fine_information(leaks[:, 1:], with_weights(codes, traces.classes))) > usual:
            return replace(cap, finding=found(Kind.FEW_LEVELS, bits=fine))
        noise = leaks - np.hstack([white @ direction, means[:, leakiest]])[codes]
        return replace(cap, known_noise=self._held.known.explained(noise))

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
        plain, uncorrelated, along = (
            noise_shape(values, codes, centres, counts)
            for values, centres in [
                (self._held.standard, means),
                (self._held.white, white),
                (self._held.white @ direction, white @ direction),
            ]
        )
        signal = counts @ means**2
        leakiest = leakiest_columns(signal)
        for shape, weights in (uncorrelated, np.ones(len(signal))), (along, np.ones(1)), (plain, leakiest):
            if reason := tails(shape, weights):
                return reason
        leak = np.hstack([self._held.white @ direction, self._held.standard[:, leakiest > 0][:, :LEAKIEST]])
        spaces = [*((each, codes[self._held.compared]) for each in self._held.compact), (leak, codes)]
        if any(chance_of_covariances(*space, classes) < DIAGNOSTIC_LEVEL / len(spaces) for space in spaces):
            return found(Kind.UNEQUAL_NOISE)
        return None
