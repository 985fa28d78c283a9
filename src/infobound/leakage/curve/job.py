"""TI and PI against the number of profiling traces, and how many traces are enough."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from infobound.checks import positive, whole
from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.leakage.capture.dependence import Dependence
from infobound.leakage.capture.prepared import Capture, as_given
from infobound.leakage.curve.pilot import Pilot
from infobound.leakage.curve.result import LearningCurve, ModelCurve
from infobound.leakage.profiling import validation
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.leakage.profiling.options import Profiling, ProfilingKeywords
from infobound.leakage.profiling.pipeline import campaign_of, capture_for, for_information
from infobound.leakage.wording import clause
from infobound.models.base import Model
from infobound.models.templates.pairs import scope
from infobound.models.templates.pairs.model import PairTemplates
from infobound.results import Estimate
from infobound.runtime.parallel import single_threaded_blas
from infobound.runtime.progress import track, track_unequal
from infobound.statistics.subsets import Subsets

DEFAULT_SIZES = 12
MAX_SIZES = 100
MAX_REPEATS = 10_000
TRAINING_SHARE = 0.8  # Without test traces, the rest of each shuffle gives PI.


def _choose_sizes(sizes: int | Sequence[int] | None, rows: int, has_test: bool, classes: int) -> np.ndarray:
    if sizes is None or isinstance(sizes, int | np.integer):
        largest = rows if has_test else int(TRAINING_SHARE * rows)
        smallest = min(max(largest // 100, 4 * classes, 50), max(1, largest // 4))
        count = DEFAULT_SIZES if sizes is None else min(max(sizes, 0), MAX_SIZES + 1)
        chosen = np.geomspace(largest, smallest, count).round()
    else:
        chosen = np.asarray(sizes, float)
    if not 1 <= len(chosen) <= MAX_SIZES:
        raise DataError(f"A curve takes 1 to {MAX_SIZES} sizes.")
    if not 1 <= chosen.min() <= chosen.max() <= rows:
        raise DataError(f"The sizes must lie between 1 and the {rows:,} training traces.")
    return np.unique(chosen.astype(int))


def _prefixes(sizes: np.ndarray, dependence: Dependence, rng: np.random.Generator) -> Subsets:
    """Nested random subsets of each size, and last all rows. The last group is the rows that give PI."""
    rows = dependence.rows
    ends = np.array([*sizes, max(sizes[-1], int(TRAINING_SHARE * rows)), rows])
    groups = dependence.shuffled(
        np.repeat(np.arange(len(ends), dtype=np.uint8), np.diff(ends, prepend=0)), rng
    )
    members = np.tri(len(ends), dtype=bool)
    return Subsets(groups, np.delete(members, len(sizes), axis=0))


def _study(campaign: Campaign, model: Model) -> Study:
    """A curve is of the model as it is, so no fit to the target's own part is needed."""
    (study,) = campaign.studies_for(model)
    return replace(study, train=replace(study.train, public=None))


def _cross_validated(
    whole: Campaign, rows: np.ndarray, options: Profiling, model: Model
) -> tuple[Estimate, Estimate]:
    """TI and PI as `information_bounds` finds them without test traces."""
    split = functools.partial(validation.folds_without_test, None, options.seed)
    campaign = campaign_of(
        whole.capture.with_data(lambda _: whole.data.take(rows).replace(test=None)), options, split
    )
    study = _study(campaign, model)
    assessed = (
        validation.assess_together([study], model)[0][0]
        if model.tags.chooses_samples
        else validation.assess(campaign, study, model, None)
    )
    return assessed.training.estimate(), campaign.pi(assessed.held_out.scores)


def _points(
    campaign: Campaign, model: Model, sizes: np.ndarray, options: Profiling, failures: list[DataError]
) -> Iterator[tuple[Estimate, Estimate]]:
    """TI and PI at each size, for one shuffle. They are NaN where the traces are too few for the model."""
    study, groups = _study(campaign, model), campaign.subsets.groups
    scorable = sizes if study.test else sizes[sizes <= TRAINING_SHARE * len(groups)]
    # Larger sizes leave too few rows, and are cross-validated. Those rows are then free to score the others.
    test = study.test or study.train.take(groups >= len(scorable) + (len(scorable) == len(sizes)))
    columns = [None if study.picks is None else study.picks[subset] for subset in range(len(sizes))]
    for subset, fit in enumerate(model.nested_fits(study.train, groups, columns)):
        rows = campaign.subsets.rows(subset)
        try:
            if subset < len(scorable):
                train = study.narrowed(study.train if rows.all() else study.train.take(rows), subset)
                fitted = fit(train)
                piece = [fitted.applied_to(study.narrowed(test, subset))]
                yield (
                    fitted.training_scores(train).estimate(),
                    campaign.pi(validation.HeldOut.of("held out", piece).scores),
                )
            else:
                yield _cross_validated(campaign, rows, options, model)
        except DataError as error:
            failures.append(DataError(*error.args))  # Without the traceback, which holds the traces.
            yield Estimate(np.nan, np.nan), Estimate(np.nan, np.nan)


def _mean_and_band(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From repeats x sizes x (value, se): the mean, and how far one run strays from it 95% of the time."""
    values, errors = runs[..., 0], runs[..., 1]
    spread = values.std(axis=0, ddof=1) if len(runs) > 1 else 0
    return values.mean(axis=0), 1.96 * np.maximum(spread, errors.mean(axis=0))


@single_threaded_blas
def learning_curve(
    data: Dataset | Capture,
    models: Any = None,
    *,
    sizes: int | Sequence[int] | None = None,
    repeats: int | None = None,
    gap: float | None = None,
    interval: float | None = None,
    ratio: float | None = None,
    **profiling: Unpack[ProfilingKeywords],
) -> LearningCurve:
    """TI and PI on random subsets of growing size, and the traces that bring TI - PI down to `gap` bit.

    What can be learnt lies between the two on average, and their gap falls as 1 / N. Its constant comes from
    one fit to all the training traces, so a small pilot can say how large the campaign must be.

    data: traces with one target.
    sizes: the numbers of traces, or how many to spread evenly on a log scale (12 by default).
    repeats: how many shuffles; by default up to 10, fewer as the data grows and for the model `auto`.
    gap: by default a tenth of the leak. Where none shows, a tenth of the most that could, and at most 0.01 bit.
    interval: the width in bits to which the interval on the whole trace should narrow; by default about half.
    ratio: also estimate the traces with which our attack needs at most this times the least traces.
    The other arguments are those of `information_bounds`.

    Returns a `LearningCurve`, with one `ModelCurve` a model.

    >>> traces = ib.Simulation(snr=0.5, label="hw").sample(2000)
    >>> ib.learning_curve(traces, "pooled", sizes=4).traces_for(0.001).traces > 2000
    True
    """
    options, classes = (
        Profiling(models, **profiling),
        len((given := as_given(data)).only_target().observed[0]),
    )
    positive(
        **{name: value for name, value in {"gap": gap, "interval": interval}.items() if value is not None}
    )
    if ratio is not None and not 1 < ratio < np.inf:
        raise DataError(f"ratio must be a number above 1, not {ratio}.")
    chosen = options.models_by_name(options.default_models(classes, len(given)))
    shuffles = {name: _shuffles(repeats, given, model) for name, model in chosen.items()}
    rng, views = np.random.default_rng(options.seed), for_information(capture_for(data, options)).views
    capture = (
        max(views, key=functools.partial(_held_out_information, options, chosen)) if views[1:] else views[0]
    )

    def split(rows: Dependence, has_test: bool) -> Subsets:
        return _prefixes(_choose_sizes(sizes, rows.rows, has_test, classes), rows, rng)

    runs: dict[str, list[Any]] = {name: [] for name in chosen}
    failures: dict[str, list[DataError]] = {name: [] for name in chosen}
    repeats = max(shuffles.values())
    for shuffle in track(range(repeats), "Shuffles", repeats):
        campaign = campaign_of(capture, options, split)
        counts = _choose_sizes(sizes, len(campaign.data), campaign.test is not None, classes)
        waiting = [name for name in chosen if shuffle < shuffles[name]]
        for name in waiting:
            steps = _points(campaign, chosen[name], counts, options, failures[name])
            points = list(track_unequal(steps, f"Traces fitted by {name}", counts.tolist()))
            runs[name].append([[(each.value, each.se) for each in pair] for pair in points])
            if shuffle == 0 and models is None and name == "auto" and _hides_pairs(campaign, points[-1][1]):
                chosen["pairs"], runs["pairs"], failures["pairs"], shuffles["pairs"] = (
                    PairTemplates(),
                    [],
                    [],
                    1,
                )
                waiting.append("pairs")

    curves, notes, pilot = [], [], Pilot(campaign, options.seed, interval, ratio)
    for name, model in chosen.items():
        measured = np.array(runs[name])
        (ti, ti_band), (pi, pi_band) = _mean_and_band(measured[:, :, 0]), _mean_and_band(measured[:, :, 1])
        kept = np.isfinite(pi)
        if not kept.any():
            raise failures[name][-1]
        if not kept.all():
            notes.append(f"The curve of {name} leaves out {(~kept).sum()} sizes. {failures[name][-1]}")
        law = pilot.add(model, Estimate(pi[kept][-1], pi_band[kept][-1] / 1.96), len(chosen))
        curves.append(ModelCurve(name, counts[kept], ti[kept], pi[kept], ti_band[kept], pi_band[kept], law))
    if campaign.poi is not None and not all(model.tags.chooses_samples for model in chosen.values()):
        notes.append(
            "The trace counts hold for the samples now chosen. The curves also pay for choosing them."
        )
    settings = {
        "models": list(map(repr, chosen.values())),
        "sizes": counts,
        "repeats": repeats,
        "gap": gap or pilot.default_gap(),
        "interval": interval,
        "ratio": ratio,
        "seed": options.seed,
    }
    study = campaign.studies[0]
    return LearningCurve(
        target=study.target.name,
        samples=campaign.candidates
        if all(model.tags.chooses_samples for model in chosen.values())
        else study.final_samples,
        results=tuple(curves),
        leak=pilot.leak,
        doubt=clause(pilot.doubt),
        diagnostics=() if pilot.doubt is None else (pilot.doubt,),
        narrowing=pilot.narrowing,
        bracketing=pilot.bracketing,
        settings=campaign.settings | settings,
        notes=campaign.notes_with([*notes, *pilot.notes]),
    )


def _held_out_information(options: Profiling, models: Mapping[str, Model], view: Capture) -> float:
    """What the first model reaches on a view of the traces."""
    campaign = campaign_of(view, options)
    return _cross_validated(campaign, np.ones(len(view.data), bool), options, next(iter(models.values())))[
        1
    ].value


def _hides_pairs(campaign: Campaign, first_order: Estimate) -> bool:
    """Whether a search finds masked leakage beside a weak first-order PI. That needs a curve of its own."""
    if first_order.value > scope.STRONG * campaign.studies[0].prior.entropy:
        return False
    model = PairTemplates()
    return len(model.learn(_study(campaign, model).train).main_terms()) > 0


def _shuffles(repeats: int | None, data: Dataset, model: Model) -> int:
    if repeats is not None:
        return whole("repeats", repeats, 1, MAX_REPEATS)
    if model.tags.chooses_samples:
        return int(np.clip(min(50_000 // len(data), 1_000_000 // (len(data) * data.x.shape[1])), 1, 3))
    return int(np.clip(50_000 // len(data), 1, 10))
