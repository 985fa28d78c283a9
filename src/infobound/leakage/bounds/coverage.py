"""In words: what a limit on information covers."""

from infobound.data.ranges import describe_samples
from infobound.leakage.profiling.gathering import Campaign
from infobound.models.base import Model


def family(degree: int) -> str:
    named = {1: "linear models (lr1, pooled templates)", 2: "quadratic models (lr2, all Gaussian templates)"}
    return named.get(degree, f"polynomial models of degree {degree} or less")


def used_samples(campaign: Campaign) -> str:
    if campaign.poi is None:
        return f"samples {describe_samples(campaign.candidates)}"
    if len(campaign.studies) > 1:
        return "the samples chosen for each target"
    return f"samples {describe_samples(campaign.studies[0].final_samples)}"


def lower_covers(campaign: Campaign, model: Model, finite_sample: bool) -> str:
    where = used_samples(campaign)
    if campaign.poi is not None and campaign.test is None:
        where = "the samples that each fold chose by SNR"
    if finite_sample:
        return f"the mutual information in {where}, for any number of test traces, but not what one family can learn"
    learner = family(model.logit_degree) if model.logit_degree else f"the {model.name} model"
    return f"what {learner} can learn from {where}, and so the mutual information"


def upper_covers(campaign: Campaign, model: Model) -> str:
    where = model.scope(used_samples(campaign))
    if model.logit_degree:
        return f"only {family(model.logit_degree)} on {where}"
    return f"every model, but only on {where}, as the histogram bins them"
