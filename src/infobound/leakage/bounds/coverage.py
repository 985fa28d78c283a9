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


def all_samples(campaign: Campaign) -> str:
    count, view = len(campaign.candidates), campaign.capture.view
    moved = f" of the {view} traces" * (view != "as captured")
    if count == campaign.data.x.shape[1]:
        return (f"all {count:,} samples" if count > 1 else "the one sample") + moved
    return f"samples {describe_samples(campaign.candidates)}{moved}"


def lower_covers(campaign: Campaign, model: Model, mixed: bool, finite_sample: bool) -> str:
    """mixed: the limit is that of the model mixed with the prior, which lies outside its family."""
    where = used_samples(campaign)
    if model.tags.chooses_samples:
        where = all_samples(campaign)
    elif campaign.poi is not None and campaign.test is None:
        where = "the samples that each fold chose by SNR"
    if finite_sample:
        return f"the mutual information in {where}, for any number of test traces, but not what one family can learn"
    if mixed or model.tags.chooses_samples:
        return f"the mutual information in {where}"
    learner = family(model.tags.logit_degree) if model.tags.logit_degree else f"the {model.name} model"
    return f"what {learner} can learn from {where}, and so the mutual information"


def upper_covers(campaign: Campaign, model: Model) -> str:
    where = model.scope(used_samples(campaign))
    if model.tags.logit_degree:
        return f"only {family(model.tags.logit_degree)} on {where}"
    return f"every model, but only on {where}, as the histogram bins them"
