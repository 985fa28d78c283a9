"""TI and PI against the number of profiling traces, and how many traces are enough."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.leakage.bounds.job import information_bounds
from infobound.leakage.curve.gap_law import fit_gap_law
from infobound.leakage.curve.result import LearningCurve, ModelCurve
from infobound.leakage.profiling.campaign import Campaign, prepare
from infobound.leakage.profiling.options import line_up
from infobound.leakage.profiling.selection import Poi, Samples
from infobound.models.base import Model
from infobound.models.templates.gaussian import GaussianTemplates
from infobound.results import Estimate
from infobound.runtime.parallel import single_threaded_blas
from infobound.runtime.progress import track
from infobound.statistics.moments import typical_row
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


def _prefixes(sizes: np.ndarray, rows: int, rng: np.random.Generator) -> Subsets:
    """Nested random subsets of each size, and last all rows. The last group is the rows that give PI."""
    ends = np.array([*sizes, max(sizes[-1], int(TRAINING_SHARE * rows)), rows])
    groups = rng.permutation(np.repeat(np.arange(len(ends), dtype=np.uint8), np.diff(ends, prepend=0)))
    members = np.tri(len(ends), dtype=bool)
    return Subsets(groups, np.delete(members, len(sizes), axis=0))


def _fits(campaign: Campaign, model: Model, count: int) -> Iterator[Any]:
    """A function for each of the first `count` subsets that fits the model to its traces."""
    study, groups = campaign.studies[0], campaign.subsets.groups
    if not isinstance(model, GaussianTemplates):
        yield from (model.clone().learn for _ in range(count))
        return
    # Templates read each trace once, however many sizes it belongs to.
    origin = typical_row(study.train.x)
    stages = (model.accumulate(study.train.take(groups == stage), origin) for stage in range(count))
    for subset, moments in enumerate(itertools.accumulate(stages)):
        own = moments if study.choices is None else moments.take_columns(study.choices[subset])
        yield functools.partial(model.clone().learn_moments, moments=own)


def _points(
    campaign: Campaign,
    model: Model,
    sizes: np.ndarray,
    options: dict[str, Any],
    failures: dict[str, DataError],
) -> Iterator[tuple[Estimate, Estimate]]:
    """TI and PI at each size, for one shuffle. They are NaN where the traces are too few for the model."""
    study, groups = campaign.studies[0], campaign.subsets.groups
    scorable = sizes if study.test else sizes[sizes <= TRAINING_SHARE * len(groups)]
    # Larger sizes leave too few rows, and are cross-validated. Those rows are then free to score the others.
    test = study.test or study.train.take(groups >= len(scorable) + (len(scorable) == len(sizes)))
    fits = _fits(campaign, model, len(sizes))
    for subset, fit in enumerate(fits):
        rows = campaign.subsets.rows(subset)
        try:
            if subset < len(scorable):
                train = study.narrowed(study.train if rows.all() else study.train.take(rows), subset)
                fitted = fit(train)
                yield (
                    fitted.training_scores(train).estimate(),
                    fitted.scores(study.narrowed(test, subset)).estimate(),
                )
            else:
                whole = information_bounds(campaign.data.take(rows).replace(test=None), model, **options)[0]
                yield whole.ti, whole.pi
        except DataError as error:
            failures[model.name] = error
            yield Estimate(np.nan, np.nan), Estimate(np.nan, np.nan)


def _mean_and_band(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From repeats x sizes x (value, se): the mean, and how far one run strays from it 95% of the time."""
    values, errors = runs[..., 0], runs[..., 1]
    spread = values.std(axis=0, ddof=1) if len(runs) > 1 else 0
    return values.mean(axis=0), 1.96 * np.maximum(spread, errors.mean(axis=0))


@single_threaded_blas
def learning_curve(
    data: Dataset,
    models: Any = None,
    *,
    test: Dataset | None = None,
    samples: Samples = None,
    poi: Poi = None,
    prior: str = "auto",
    shares: Sequence[str] | None = None,
    reduce: str | None = None,
    sizes: int | Sequence[int] | None = None,
    repeats: int | None = None,
    gap: float = 0.01,
    seed: int = 0,
) -> LearningCurve:
    """TI and PI on random subsets of growing size, and the traces that bring TI - PI down to `gap` bit.

    What can be learnt lies between the two on average, and their gap falls as 1 / N. Its constant comes from
    one fit to all the training traces, so a small pilot can say how large the campaign must be.

    sizes: the numbers of traces, or how many to spread evenly on a log scale (12 by default).
    repeats: how many shuffles; by default up to 10, fewer as the data grows.
    The other arguments are those of `information_bounds`.
    """
    if not gap > 0 or not (repeats is None or 1 <= repeats <= MAX_REPEATS):
        raise DataError(f"The gap must be positive, and the repeats from 1 to {MAX_REPEATS:,}.")
    classes = len(data.only_target().observed[0])
    repeats = repeats or int(np.clip(50_000 // len(data), 1, 10))
    chosen = line_up(models, classes, shares, reduce, seed)
    options: dict[str, Any] = {"samples": samples, "poi": poi, "prior": prior, "shares": shares}
    rng = np.random.default_rng(seed)

    def split(state: Any, rows: int, has_test: bool) -> Subsets:
        rng.bit_generator.state = state
        return _prefixes(_choose_sizes(sizes, rows, has_test, classes), rows, rng)

    runs = []
    failures: dict[str, DataError] = {}
    for _ in track(range(repeats), "Shuffles", repeats):
        campaign = prepare(data, test, split=functools.partial(split, rng.bit_generator.state), **options)
        counts = _choose_sizes(sizes, len(campaign.data), campaign.test is not None, classes)
        points = [
            list(_points(campaign, model, counts, options | {"seed": seed}, failures)) for model in chosen
        ]
        runs.append([[[(each.value, each.se) for each in pair] for pair in curve] for curve in points])

    study, curves, notes = campaign.studies[0], [], list(campaign.notes)
    pilot = study.narrowed(study.train)
    for model, measured in zip(chosen, np.swapaxes(runs, 0, 1), strict=True):
        fitted = model.clone().learn(pilot)
        (ti, ti_band), (pi, pi_band) = _mean_and_band(measured[:, :, 0]), _mean_and_band(measured[:, :, 1])
        kept = np.isfinite(pi)
        if not kept.any():
            raise failures[model.name]
        if not kept.all():
            notes.append(
                f"The curve of {model.name} leaves out {(~kept).sum()} sizes. {failures[model.name]}"
            )
        law = fit_gap_law(model, fitted, pilot, seed)
        curves.append(
            ModelCurve(model.name, counts[kept], ti[kept], pi[kept], ti_band[kept], pi_band[kept], law)
        )
        notes += fitted.notes_
    if campaign.poi is not None:
        notes.append(
            "The trace counts hold for the samples now chosen. The curves also pay for choosing them."
        )
    settings = {
        "models": list(map(repr, chosen)),
        "sizes": counts,
        "repeats": repeats,
        "gap": gap,
        "seed": seed,
    }
    return LearningCurve(
        target=study.target.name,
        samples=study.final_samples,
        results=tuple(curves),
        settings=campaign.settings | settings,
        notes=tuple(dict.fromkeys(notes)),
    )
