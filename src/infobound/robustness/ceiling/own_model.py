"""A user's own model as the one behind a ceiling."""

from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.robustness.certified.base import CertifiedModel, UncoveredError
from infobound.robustness.certified.opening import (
    is_predictor,
    open_model,
    probes_of,
    proof_of_module,
    proof_of_predictor,
    require_its_columns,
)
from infobound.robustness.points import Points
from infobound.robustness.threats.plain import PlainForm


def certified_form(model: Any, points: Points, form: PlainForm) -> CertifiedModel:
    """Its logits, in the form's coordinates, for the points' classes."""
    model, probes = open_model(model), form.back(probes_of(form.points(points)))
    require_its_columns(model, points)
    try:
        if is_predictor(model):
            proven = proof_of_predictor(model, probes, points.data_scale, form)
        else:
            proven = _of_module(model, probes, points, form)
    except UncoveredError as error:
        raise DataError(
            f"The model (--ceiling-model) has no proof{f', since it uses {error}' if error.args else ''}. "
            "Give a linear model, a ReLU network or an ensemble of trees."
        ) from error
    named = getattr(model, "classes_", getattr(model, "classes", None))
    outputs, classes = proven.logits(form.into(probes)).shape[1], list(map(str, points.classes))
    if outputs != len(classes) or (named is not None and not _are_alike(named, points.classes)):
        raise DataError(
            f"The model (--ceiling-model) must have one output for each of the classes {', '.join(classes[:20])}, "
            f"in that order, but it has {outputs if named is None else ', '.join(map(str, named[:20]))}."
        )
    return proven.replace(hedge=None).sharpened(1.0)


def _are_alike(named: Any, classes: np.ndarray) -> bool:
    """XGBoost knows its classes only by their positions."""
    return list(np.asarray(named).tolist()) in (classes.tolist(), list(range(len(classes))))


def _of_module(model: Any, probes: np.ndarray, points: Points, form: PlainForm) -> CertifiedModel:
    import torch

    from infobound.robustness.networks.contexts import evaluating, on_device
    from infobound.robustness.networks.foreign.adapted import adapt
    from infobound.robustness.networks.inputs import checked_logits, input_dtype, point_shape

    module = adapt(model, points.item_shape, classes=len(points.classes))
    shape = point_shape(points.item_shape, getattr(module, "input_shape", None))
    with on_device(module, 0) as device, evaluating(module):
        x = torch.tensor(probes, dtype=input_dtype(module), device=device).reshape(-1, *shape)
        checked_logits(module, x)
        return proof_of_module(module, x, form)
