"""Models by name."""

import re
from typing import Any

from infobound.errors import DataError
from infobound.models.adapters import as_model
from infobound.models.base import Model
from infobound.models.histogram.empirical import Histogram
from infobound.models.logistic.regression import LogisticRegression
from infobound.models.mlp import MLP
from infobound.models.templates.gaussian import GaussianTemplates


def model_named(name: str, seed: int = 0) -> Model:
    """pooled, gaussian, diagonal, bits, lrK, mlp (or mlp:200x100 for its layers), histogram (or histogram:BINS)."""
    key = name.strip().lower()
    if key in ("pooled", "diagonal", "gaussian", "bits"):
        covariance: Any = {"gaussian": "full", "bits": "pooled"}.get(key, key)
        return GaussianTemplates(covariance, "bits" if key == "bits" else "free")
    if match := re.fullmatch(r"lr([1-9][0-9]{0,3})", key):
        return LogisticRegression(int(match[1]))
    if match := re.fullmatch(r"mlp(?::([0-9]{1,6}(?:x[0-9]{1,6})*))?", key):
        return MLP(tuple(map(int, (match[1] or "100").split("x"))), seed=seed)
    if match := re.fullmatch(r"histogram(?::([0-9]{1,6}))?", key):
        return Histogram(int(match[1])) if match[1] else Histogram()
    raise DataError(
        f"There is no model '{name}'. Choose from pooled, gaussian, diagonal, bits, lr1, lr2 (any lrK), "
        "mlp and histogram."
    )


def as_models(models: Any, seed: int = 0) -> list[Model]:
    """Our models from one or a list of: models, names, scikit-learn classifiers and torch modules."""
    listed = models if isinstance(models, list | tuple) else [models]
    return [model_named(model, seed) if isinstance(model, str) else as_model(model) for model in listed]
