"""Where the traces leak: the signal-to-noise ratio of each sample."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.matrix import Index, Matrix, as_positions
from infobound.data.priors import check_classes
from infobound.data.ranges import Samples, describe_samples, format_indices, named_samples
from infobound.errors import DataError
from infobound.leakage.budget import Budget
from infobound.leakage.capture.alignment import Align
from infobound.leakage.capture.drift import differs_within
from infobound.leakage.capture.prepared import Capture, as_given, prepare_alone
from infobound.leakage.detection.charts import families_of, five_digits, over_samples
from infobound.leakage.findings import Kind, found
from infobound.leakage.keys.attribution import MOST_TERMS
from infobound.leakage.wording import clause
from infobound.results import Result
from infobound.results.findings import Finding
from infobound.results.views import Column, LineChart, Series, Table, View
from infobound.runtime.parallel import ordered_map, single_threaded_blas
from infobound.statistics.snr import best_samples, noise_level, snr_table

NOISE = Budget(0.05)
CLIPPED, TAIL_SAMPLES = (
    3,
    4,
)  # Deviations. Unclipped, jittered noise passed a level of 5% in 10% to 15% of runs.
FAR_VALUES = (
    400  # What one value at 20 deviations adds to a sum of squares. Larger peaks need no second look.
)


def snr_chart(
    names: Sequence[str],
    samples: np.ndarray,
    curves: Sequence[np.ndarray],
    marked: Sequence[np.ndarray],
    mark: str,
) -> LineChart:
    """The highest curve of each family of targets over the `samples`, with points at the `marked` positions."""
    families = families_of(names)
    labels = (
        name if len(own) == 1 else f"{name}, the highest of {len(own)}" for name, own in families.items()
    )
    highest = (functools.reduce(np.maximum, (curves[place] for place in own)) for own in families.values())
    series = over_samples(labels, samples, highest)
    heights = np.concatenate([curve[chosen] for curve, chosen in zip(curves, marked, strict=True)])
    series.append(Series(mark, samples[np.concatenate(marked)], five_digits(heights), style="points"))
    return LineChart("Signal-to-noise ratio", "Sample", "SNR", series)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SignalToNoise(Result):
    """`values` is targets x samples. Noise alone stays below each target's `noise_levels` in 95% of runs.

    doubts: for each target, why a peak may be an artefact of the campaign and no leak of its own; or None.
    """

    kind = "snr"
    unit = "ratio"

    targets: tuple[str, ...]
    samples: np.ndarray
    values: np.ndarray
    noise_levels: np.ndarray
    doubts: tuple[str | None, ...]

    def best(self, count: int = 5, target: int = 0) -> np.ndarray:
        """The samples of highest SNR. To evaluate a model on such samples, pass `poi=`: it selects in each fold."""
        return self.samples[best_samples(self.values[target], count)]

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "target": target,
                "peak": values.max(),
                "peak_sample": self.samples[values.argmax()],
                "noise_level": level,
                "samples_above_noise": np.count_nonzero(values > level),
                "leaks": bool(values.max() > level and doubt is None),
                "doubt": doubt,
                "values": values,
            }
            for target, values, level, doubt in zip(
                self.targets, self.values, self.noise_levels, self.doubts, strict=True
            )
        ]

    def view(self) -> View:
        records = self.records()
        rows = [
            (
                record["target"],
                float(record["peak"]),
                str(record["peak_sample"]),
                float(record["noise_level"]),
                int(record["samples_above_noise"]),
                describe_samples(self.best(5, index)),
            )
            for index, record in enumerate(records)
        ]
        headings = "Target", "Peak SNR", "At sample", "Noise level", "Samples above it", "Best five"
        peaks = [np.array([values.argmax()]) for values in self.values]
        return View(
            "Signal-to-noise ratio",
            self._conclusion(records),
            facts=[("Traces", f"{self.settings['data']['rows']:,}"), ("Samples", f"{len(self.samples):,}")],
            tables=[Table("Peaks", [Column(heading) for heading in headings], rows)],
            charts=[snr_chart(self.targets, self.samples, list(self.values), peaks, "peak")],
        )

    def _conclusion(self, records: list[dict[str, Any]]) -> str:
        leaking = [record for record in records if record["leaks"]]
        doubted = [record for record in records if record["samples_above_noise"] and record["doubt"]]
        if doubted and not leaking:
            first = doubted[0]
            return (
                f"The result is inconclusive: the SNR of {first['target']} stands out, but {first['doubt']}."
            )
        if not leaking:
            return (
                "The result is inconclusive: no sample's SNR rises above what noise alone would give. The SNR sees "
                "only the mean of one sample at a time, so masked and other higher-order leakage was not tested."
            )
        top = max(leaking, key=lambda record: record["peak"])
        many = (
            f"The SNR is above the noise for {len(leaking)} of {len(records)} targets. "
            if len(records) > 1
            else ""
        )
        return (
            f"{many}The SNR of {top['target']} peaks at {top['peak']:.6g}, at sample {top['peak_sample']}. "
            "This is an estimate that shows where the traces leak; the bounds say how much."
            + "".join(
                f" {record['target']} is not counted, since {record['doubt']}." for record in doubted[:1]
            )
            + f" Nor are {len(doubted) - 1} more." * (len(doubted) > 1)
        )


def _labels(data: Dataset) -> list[tuple[np.ndarray, int]]:
    for target in data.targets:
        check_classes(target)
        if len(target.observed[0]) == len(data):
            raise DataError(
                f"Every trace has its own value of '{target.name}', so the noise cannot be estimated."
            )
    return [(codes, int(codes.max()) + 1) for codes in map(_own_codes, data.targets)]


def _own_codes(target: Target) -> np.ndarray:
    """Bytes with few gaps serve as they are, since a class without rows changes nothing."""
    classes = target.observed[0]
    return (
        target.values
        if target.values.dtype == np.uint8 and classes[-1] < 2 * len(classes)
        else target.codes(classes)
    )


def _tails(x: Matrix, target: Target, level: float) -> Finding | None:
    """The noise level is that of Gaussian noise, and a few far values in a rare class can pass it."""
    values = x.read().astype(np.float64)
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    clipped = snr_table(Matrix(values.clip(-CLIPPED, CLIPPED)), [target.codes(target.observed[0])])
    kurtosis = float(np.mean(values[:, 0] ** 4)) - 3
    return (
        None
        if clipped.max() > level or kurtosis <= 0
        else found(Kind.HEAVY_TAILS, target.name, kurtosis=kurtosis)
    )


def _doubt(
    capture: Capture, index: int, columns: np.ndarray, values: np.ndarray, level: float, budget: Budget
) -> Finding | None:
    """Why the SNR of these samples, where it passes the noise `level`, is not the target's leak."""
    target, depends, above = capture.targets[index], capture.dependence, np.flatnonzero(values > level)
    if depends.doubts[index] or len(above) == 0:
        return depends.doubts[index]
    above, budget = above[np.argsort(-values[above])], budget.split(len(capture.targets))
    # Not only the highest, since drift or the public input may outshine the target.
    places = np.unique(np.geomspace(1, len(above), MOST_TERMS).astype(int)) - 1
    samples = columns[above if len(above) <= MOST_TERMS else above[places]]
    peak, least = (np.sqrt(snr / (1 + snr)) for snr in (values.max(), level))
    if len(capture.data) * (peak**2 - least**2) < FAR_VALUES and (
        tails := _tails(capture.data.x.take_columns(samples[:TAIL_SAMPLES]), target, level)
    ):
        return tails
    if peak - least < depends.trend(target).correlation:
        codes, each = target.codes(target.observed[0]), budget.split(len(columns))
        # Without a key test, one sample that holds is enough, and the highest usually does.
        for some in (samples,) if capture.few_keys[index] else (samples[:1], samples):
            if (held := differs_within(capture.data.x.take_columns(some), codes, depends, each)).any():
                break
        else:
            return found(Kind.DRIFT, target.name)
        samples = some[held]
    attribution = capture.key_test(index, samples[:, None], len(columns), budget)
    return None if attribution is None else attribution.finding(target.name)


@single_threaded_blas
def snr(
    data: Dataset | Capture, *, samples: Samples = None, align: Align = "auto", independent: bool = False
) -> SignalToNoise:
    """Var(E[x | y]) / E[Var(x | y)] for every sample and target, with classes weighted by their counts.

    data: traces x samples, with one label a trace for each target; or a capture from `prepare`.
    samples: which to measure; by default all.
    align: "auto", "none", "shift", "warp" or a window of samples. See `align`.
    independent: the rows are not in the order of their capture, so labels in blocks are no sign of drift.

    Returns a `SignalToNoise`, whose `values` is targets x samples.

    >>> traces = ib.Simulation(snr=0.5, noise_samples=99, label="hw").sample(20_000)
    >>> result = ib.snr(traces)
    >>> result.values.shape, round(float(result.values.max()), 1)
    ((1, 100), 0.5)
    """
    as_given(data).require_targets()
    columns = named_samples(samples, as_given(data).x.shape[1])
    return prepare_alone(data, align, independent).best_view(
        NOISE, functools.partial(snr_of, columns), _merit
    )


def _merit(result: SignalToNoise) -> float:
    return sum(record["peak"] for record in result.records() if record["leaks"])


def snr_of(columns: Index, capture: Capture, budget: Budget) -> SignalToNoise:
    numbers = as_positions(columns)
    values, rows = capture.sums(columns).snr(_labels(capture.data))[0], int(capture.dependence.effective_rows)
    levels = np.array(
        [noise_level(rows, len(each.observed[0]), values.size, budget.miss) for each in capture.targets]
    )
    doubts = list(
        ordered_map(
            lambda at: _doubt(capture, at, numbers, values[at], levels[at], budget),
            range(len(values)),
            local=True,
        )
    )
    return SignalToNoise(
        targets=tuple(target.name for target in capture.targets),
        samples=numbers,
        values=values,
        noise_levels=levels,
        doubts=tuple(map(clause, doubts)),
        diagnostics=tuple(filter(None, doubts)),
        settings=capture.settings() | {"samples": format_indices(columns)},
        notes=capture.notes,
    )
