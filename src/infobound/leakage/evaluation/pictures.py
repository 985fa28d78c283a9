"""The pictures of an evaluation: what an attack needs, how the key falls, and where each leak lies."""

from dataclasses import replace

import numpy as np

from infobound.data.alignment.detection import spread_rows
from infobound.leakage.bounds.job import Measured
from infobound.leakage.bounds.least_traces import LeastTraces
from infobound.leakage.bounds.summary import Outcome
from infobound.leakage.detection.charts import families_of
from infobound.leakage.detection.snr import SignalToNoise
from infobound.leakage.evaluation.answers import Attack
from infobound.leakage.evaluation.attack import quickest
from infobound.results.views import LineChart, Series, extremes


def opening_charts(least: LeastTraces | None, attack: Attack) -> list[LineChart]:
    """The best attack's success lies between the curves of the first. Attacks that found nothing have none."""
    part, key = quickest(attack), attack.full_key if attack and attack.recovery() else None
    curves = {"a key part": part, "the key": key if key and key.repeatable else None}
    ours = [
        Series(f"{name}: ours", each.counts, each.success_rate, group=name)
        for name, each in curves.items()
        if each
    ]
    charts = least.chart(ours) if least else []
    if charts:
        charts = [replace(charts[0], title="Traces that the best attack needs")]
    elif ours:
        charts = [LineChart("Traces that our attack needs", "Attack traces", "Success rate", ours, True)]
    if key and len(key.counts) > 1:
        charts.append(replace(key.chart(), title="Rank of the key in our attack"))
    elif part:
        rank = Series(part.key_byte, part.counts, part.guessing_entropy, *part.rank_band)
        charts.append(
            LineChart("Rank of the key part in our attack", "Attack traces", "Mean rank", [rank], True, True)
        )
    return charts


def _samples(found: Outcome, signal: SignalToNoise, shares: int) -> list[int]:
    """That of the peak SNR; or for a leak of a higher order, those of its first term or of each share."""
    values, fit = signal.values[found.source.target], found.source.assessed
    terms = fit.fitted.main_terms()
    if values.max() > signal.noise_levels[found.source.target] or terms is None or len(terms) == 0:
        return [signal.samples[values.argmax()]]
    return list(fit.study.samples[np.unique(terms[: max(1, shares, len(found.source.bounds.adds or ()))])])


def leak_chart(run: Measured, signal: SignalToNoise) -> LineChart | None:
    """`signal` is of the run's targets."""
    if not (leaking := [each for each in run.found if each.bounds.lower.value > 0]):
        return None
    mean = spread_rows(run.campaign.data.x, 64).mean(axis=0).astype(np.float32)
    series = [Series("mean trace", kept := extremes(mean), mean[kept], style="faint")]
    for family, own in families_of([each.bounds.target for each in leaking]).items():
        marks = sorted(
            (sample, leaking[place].bounds.target)
            for place in own
            for sample in _samples(leaking[place], signal, len(run.shared.shares or ()))
        )
        places = np.array([sample for sample, _ in marks])
        indices = [name.partition("[")[2].partition("]")[0] for _, name in marks if len(own) > 1]
        series.append(Series(family, places, mean[places], style="points", names=indices))
    return LineChart("Where each leak is strongest", "Sample", "Mean", series)
