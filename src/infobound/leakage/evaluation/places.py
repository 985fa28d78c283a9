"""Where each leak lies, as a picture of a mean trace."""

import numpy as np

from infobound.data.alignment.detection import spread_rows
from infobound.leakage.bounds.job import Measured
from infobound.leakage.bounds.summary import Outcome
from infobound.leakage.detection.charts import families_of
from infobound.leakage.detection.snr import SignalToNoise
from infobound.results.views import LineChart, Series, extremes


def _samples(found: Outcome, signal: SignalToNoise) -> list[int]:
    """That of the peak SNR; or for a leak of a higher order, those of its model's first term."""
    values, fit = signal.values[found.source.target], found.source.assessed
    terms = fit.fitted.main_terms()
    if values.max() > signal.noise_levels[found.source.target] or terms is None or len(terms) == 0:
        return [signal.samples[values.argmax()]]
    return list(fit.study.samples[np.unique(terms[0])])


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
            for sample in _samples(leaking[place], signal)
        )
        places = np.array([sample for sample, _ in marks])
        indices = [name.partition("[")[2].partition("]")[0] for _, name in marks if len(own) > 1]
        series.append(Series(family, places, mean[places], style="points", names=indices))
    return LineChart("Where each leak is strongest", "Sample", "Mean", series)
