"""Which view of a capture shows the most, without fitting models to those that cannot."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from infobound.data.ranges import Samples, named_samples
from infobound.leakage.bounds.result import Bounds
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.findings import Kind, any_of
from infobound.models.templates.pairs import scope
from infobound.statistics.snr import snr_table

T = TypeVar("T")
RIVAL = (
    0.25  # Of the highest SNR. A leak of one function of a key byte shows about 3% as strongly in the others.
)


def _signal(view: Capture, samples: Samples) -> float:
    x = view.data.x.take_columns(named_samples(samples, view.data.x.shape[1]))
    return sum(float(snr_table(x, [each.codes(each.observed[0])]).max()) for each in view.targets)


def _merit(bounds: Bounds) -> tuple[bool, float]:
    return any_of(Kind.WRONG_KEY, bounds.diagnostics), sum(each.lower.value for each in bounds.targets)


def best_of_views(
    views: Sequence[Capture], samples: Samples, job: Callable[[Capture], T], bounds: Callable[[T], Bounds]
) -> T:
    """By all that its targets were shown to leak. Among equals, the plainest view wins.

    Once a leak is too strong for a mask to hide more, views without a rival SNR are passed over. The SNR says
    nothing of a model that follows a shuffle.
    """
    signals = {view: _signal(view, samples) if len(views) > 1 else 0 for view in views}
    done: dict[Capture, T] = {}
    for view in sorted(views, key=lambda view: -signals[view]):
        unshuffled = (each for each in map(bounds, done.values()) if not each.settings["shuffled_by"])
        targets = (target for each in unshuffled for target in each.targets)
        strong = any(each.lower.value > scope.STRONG * each.entropy for each in targets)
        if not strong or signals[view] > RIVAL * max(signals.values()):
            done[view] = job(view)
    return max((done[view] for view in views if view in done), key=lambda run: _merit(bounds(run)))
