"""Who attacks what: models that are profiled here, or predictions that were made elsewhere."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.priors import choose_prior
from infobound.errors import DataError
from infobound.leakage.budget import Budget
from infobound.leakage.capture.prepared import Capture, as_given, prepare_alone, with_test
from infobound.leakage.profiling.credit import Fit, credits
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.profiling.options import Profiling
from infobound.leakage.profiling.pipeline import campaign_of, capture_for
from infobound.leakage.profiling.predictions import Given, Predictions
from infobound.leakage.profiling.validation import HeldOut
from infobound.models.base import Model
from infobound.results import Estimate
from infobound.results.findings import Finding
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Logits

LUCK = Budget(0.01)  # For all parts and models together.


@dataclass(frozen=True, eq=False)
class Attacker:
    """A fitted model's logits, and the attack traces as it takes them. `target` is a position among the targets."""

    target: int
    name: str
    logits: Logits
    traces: Labelled
    samples: np.ndarray
    pi: Estimate
    doubt: Finding | None


@dataclass(frozen=True, eq=False)
class Setting:
    """Who attacks what. `profiled` is None where the traces that made the predictions are unknown."""

    profiled: Dataset | None
    attacked: Dataset
    attackers: Sequence[Attacker]
    settings: dict[str, Any]
    notes: tuple[str, ...]
    luck: Budget = LUCK


def _with_last_fifth(data: Dataset) -> Dataset:
    cut = len(data) * 4 // 5
    note = f"With no attack traces given, the last {len(data) - cut:,} rows are attacked."
    return data.take(slice(cut)).replace(test=data.take(slice(cut, None)).replace(notes=(note,)))


def _fits(campaign: Campaign, model: Model) -> list[Fit]:
    """The model on all training traces of each target; under few keys, on the target's own part of them."""
    studies = campaign.studies_for(model)
    if not model.tags.chooses_samples:
        return [Fit(study, model.for_prediction().learn(study.narrowed(study.train))) for study in studies]
    learnt = model.learn_together([study.train for study in studies], folds=False)
    return [
        Fit(study, fitted.own_part() or fitted, fitted.own_part() is not None)
        for study, (fitted,) in zip(studies, learnt, strict=True)
    ]


def by_profiling(data: Dataset | Capture, options: Profiling) -> Setting:
    if options.test is None and as_given(data).test is None:
        data = data.with_data(_with_last_fifth) if isinstance(data, Capture) else _with_last_fifth(data)
    job = functools.partial(profiled_setting, options)
    return capture_for(data, options).best_view(
        LUCK, job, lambda setting: sum(each.pi.value for each in setting.attackers)
    )


def profiled_setting(options: Profiling, capture: Capture, budget: Budget) -> Setting:
    campaign = campaign_of(capture, options)
    if campaign.test is None:
        raise DataError("The attack traces are copies of the profiling traces. Give others with --test.")
    models = options.models_by_name(options.default_attackers(campaign.classes, len(campaign.data)))

    notes: list[str] = []

    def attackers() -> Iterator[Attacker]:
        for name, model in models.items():
            for target, fit in enumerate(_fits(campaign, model)):
                study, fitted = fit.study, fit.model
                assert study.test is not None
                (logits, traces), terms = fitted.applied_to(study.narrowed(study.test)), fitted.main_terms()
                scores = HeldOut.of("held out", [(logits, traces)]).scores
                pi = campaign.pi(scores)
                notes.extend(fitted.notes_)
                samples = study.final_samples if terms is None else study.final_samples[np.unique(terms)]
                yield Attacker(
                    target,
                    name,
                    logits,
                    traces,
                    samples,
                    pi,
                    credits(campaign, target, [fit], budget.split(len(campaign.studies)))[0].doubt,
                )

    ordered = sorted(attackers(), key=lambda attacker: attacker.target)
    settings = campaign.settings | {"models": list(map(repr, models.values()))}
    return Setting(campaign.data, campaign.test, ordered, settings, campaign.notes_with(notes), budget)


def by_predictions(data: Dataset | Capture, options: Profiling, source: Any) -> Setting:
    if options.models is not None or options.combines:
        raise DataError(
            "Predictions take the place of a model. Leave out --model, and what it would combine."
        )
    independent = data.independent if isinstance(data, Capture) else options.independent
    data = with_test(data.given if isinstance(data, Capture) else data, options.test)
    test, predictions = data.test, Predictions.read(source, data.test or data)
    capture = prepare_alone(predictions.scored, "none", independent)
    attacked, attackers, priors = capture.data, [], []
    for target, doubt in enumerate(capture.dependence.doubts):
        priors.append(choose_prior(attacked.targets[target], options.prior))
        traces = predictions.labelled(attacked, target, priors[-1])
        fitted, samples = Given().learn(traces), np.empty(0, np.intp)
        attackers.append(
            Attacker(
                target,
                fitted.name,
                fitted.plain_logits(),
                traces,
                samples,
                fitted.scores(traces).estimate(),
                doubt,
            )
        )
    notes = [*attacked.notes, *(note for prior in priors for note in prior.notes), predictions.note]
    if test is None:
        notes.append(
            "The profiling traces are not given. If they had this same fixed key, a rank is no evidence."
        )
    settings = {
        "data": data.describe(),
        "test": attacked.describe(),
        "predictions": predictions.describe(),
        "independent": independent,
        "prior": ", ".join(dict.fromkeys(prior.name for prior in priors)),
    }
    return Setting(None if test is None else data, attacked, attackers, settings, tuple(dict.fromkeys(notes)))
