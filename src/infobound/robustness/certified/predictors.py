"""Classifiers in scikit-learn's manner: what is inside them, and the rows that they take."""

from importlib.util import find_spec
from typing import Any

import numpy as np

SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")


def library_class(model: Any) -> str | None:
    """The name of a library's own class. A subclass may do anything."""
    is_known = type(model).__module__.partition(".")[0] in ("sklearn", "xgboost", "lightgbm")
    return type(model).__name__ if is_known else None


def as_fitted(model: Any, rows: Any) -> Any:
    """scikit-learn wants the names that it was fitted with, and a pipeline may pick columns by them."""
    if (
        type(model).__module__.startswith("sklearn.")
        and hasattr(model, "feature_names_in_")
        and find_spec("pandas")
    ):
        import pandas as pd

        return pd.DataFrame(np.asarray(rows), columns=model.feature_names_in_)
    return rows


def _is_affine(step: Any) -> bool:
    """Whether it only shifts and stretches each finite feature."""
    if library_class(step) == "SimpleImputer":
        return not step.add_indicator and str(step.missing_values) == "nan"
    return library_class(step) in SCALERS and not getattr(step, "clip", False)


def behind_scalers(model: Any) -> tuple[list[Any], Any]:
    """Any scalers, and the classifier whose answers these are, behind those and any searches for parameters."""
    if library_class(model) in ("GridSearchCV", "RandomizedSearchCV"):
        return behind_scalers(model.best_estimator_)
    if library_class(model) == "Pipeline" and all(map(_is_affine, steps := [s for _, s in model.steps[:-1]])):
        later, classifier = behind_scalers(model[-1])
        return [*steps, *later], classifier
    return [], model


def transformed(steps: list[Any], rows: np.ndarray) -> Any:
    for step in steps:
        rows = step.transform(as_fitted(step, rows)) if hasattr(step, "transform") else rows
    return rows
