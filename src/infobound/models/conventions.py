"""Input checks in the words and types that scikit-learn's tools look for."""

import sys
import warnings
from typing import Any

import numpy as np

from infobound.data.labels import clean_labels
from infobound.data.matrix import Matrix, as_matrix
from infobound.errors import DataError


def _sklearn_class(name: str, otherwise: type) -> Any:
    """A caller who can catch scikit-learn's class has imported it already."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, otherwise)


def check_fitted(model: Any) -> None:
    if not hasattr(model, "prior_"):
        raise _sklearn_class("NotFittedError", DataError)(
            f"This {type(model).__name__} is not fitted. Call fit."
        )


def checked_matrix(X: Any) -> Matrix:
    if hasattr(X, "toarray"):
        raise DataError("Sparse input is not supported: traces are dense. Call toarray().")
    if not isinstance(X, Matrix) and not hasattr(X, "chunks") and not hasattr(X, "detach"):
        X = np.asarray(X)
        if X.dtype.kind == "c":
            raise DataError("Complex data not supported. Give the real and imaginary parts as samples.")
        X = X.astype(np.float64) if X.dtype == object else X
    x = as_matrix(X)
    if not x.item_shape:
        raise DataError(
            "X must be rows x samples. Reshape your data with X.reshape(-1, 1) if it has one sample."
        )
    if 0 in x.shape:
        raise DataError(
            f"X has 0 {'feature' if len(x) else 'row'}(s) (shape={x.shape}) while a minimum of 1 is required."
        )
    return x


def checked_labels(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise DataError("A model requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.shape == (rows, 1):
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, _sklearn_class("DataConversionWarning", UserWarning), stacklevel=3)
        labels = labels[:, 0]
    if labels.shape != (rows,):
        raise DataError(f"X has {rows:,} rows, but y has the shape {labels.shape}.")
    return clean_labels(labels, "y")


def like_labels(classes: np.ndarray, y: Any) -> np.ndarray:
    """Numeric classes in the type that the caller's labels have, so that predictions match them."""
    dtype = np.asarray(y).dtype
    return classes.astype(dtype) if dtype.kind in "biuf" else classes
