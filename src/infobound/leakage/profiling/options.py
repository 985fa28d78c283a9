"""The models that a job runs."""

from collections.abc import Sequence
from typing import Any

from infobound.errors import DataError
from infobound.models.base import Model
from infobound.models.reduction import reduced
from infobound.models.registry import as_models
from infobound.models.share_wise import ShareWise

# Beyond this, a mean or a weight vector for each class takes more traces and time than a lab has.
MAX_FREE_CLASSES = 1024


def line_up(
    models: Any, classes: int, shares: Sequence[str] | None, reduction: str | None, seed: int
) -> list[Model]:
    """The models given, or the defaults, each behind the reduction; with shares, the share-wise model too."""
    if models is None:
        models = ["bits"] if classes > MAX_FREE_CLASSES else ["pooled", "mlp" if shares else "lr1"]
    chosen = [
        model if isinstance(model, ShareWise) else reduced(model, reduction)
        for model in as_models(models, seed)
    ]
    if shares and not any(isinstance(model, ShareWise) for model in chosen):
        chosen.append(ShareWise())
    if not chosen:
        raise DataError("The list of models is empty.")
    return chosen
