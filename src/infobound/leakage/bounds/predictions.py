"""A user's own predictions in place of a model, and our held-out posteriors for the user's own tools."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from infobound.data.matrix import as_positions
from infobound.leakage.bounds.evidence import Evidence, Options, weigh
from infobound.leakage.bounds.summary import Outcome
from infobound.leakage.keys.public import FewKeys
from infobound.leakage.profiling.credit import Credit
from infobound.leakage.profiling.gathering import Campaign
from infobound.leakage.profiling.posteriors import Posteriors
from infobound.leakage.profiling.predictions import Given, Predictions
from infobound.leakage.profiling.validation import Assessed, HeldOut
from infobound.results import Estimate


def given_evidence(campaign: Campaign, predictions: Predictions, options: Options) -> Iterator[Evidence]:
    scored = campaign.test or campaign.data
    for target, study in enumerate(campaign.studies):
        rows = study.test or study.train
        traces = replace(
            predictions.labelled(scored, target, study.prior),
            batches=rows.batches,
            reweighted=rows.reweighted,
        )
        fitted = Given().learn(traces)
        held_out = HeldOut.of("given", [(fitted.plain_logits(), traces)])
        credit = Credit(
            campaign.dependence.doubts[target], FewKeys.of(scored.targets[target], scored.fields) is not None
        )
        entry = weigh(
            campaign, target, fitted.name, Assessed(study, fitted, held_out.scores, held_out), credit, options
        )
        yield replace(entry, bounds=replace(entry.bounds, ti=Estimate(np.nan, np.nan)))


def best_posteriors(campaign: Campaign, found: Sequence[Outcome]) -> list[Posteriors]:
    """Each target's, from the model that gave its lower limit."""
    numbers = as_positions((campaign.test or campaign.data).x.row_numbers)
    return [
        Posteriors(
            each.bounds.target,
            each.bounds.model,
            held_out.pieces,
            numbers if held_out.folds is None else numbers[np.argsort(held_out.folds, kind="stable")],
        )
        for each in found
        for held_out in [each.source.assessed.held_out]
    ]
