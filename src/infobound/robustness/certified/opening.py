"""A user's model, from its file or factory to the form in which it has a proof."""

from collections.abc import Callable
from typing import Any

import numpy as np

from infobound.data.layout import shortened
from infobound.errors import DataError, import_extra
from infobound.robustness.certified.base import CertifiedModel, UncoveredError
from infobound.robustness.certified.registry import certified_kinds
from infobound.robustness.points import Points
from infobound.robustness.threats.plain import PlainForm
from infobound.runtime.output import PathLike

PROBE_ROWS = 16
NAMED_COLUMNS = 30


def is_predictor(model: Any) -> bool:
    return hasattr(model, "predict_proba") and not hasattr(model, "forward")


def open_model(model: Any, weights: PathLike | None = None) -> Any:
    """A predictor or a function as it is, and anything else as a torch module. A factory is run first."""
    if isinstance(model, str):
        from infobound.robustness.networks.foreign.factories import build, is_factory

        if is_factory(model):
            model, weights = build(model, weights), None
    if weights is not None:
        raise DataError("--weights needs the model as package.module:factory, which builds the module.")
    model = getattr(model, "network", model) if hasattr(model, "to_json") else model
    if is_predictor(model):
        return model
    import_extra("torch", "torch")
    from infobound.robustness.networks.foreign.modules import as_module

    return as_module(model)


def require_its_columns(model: Any, points: Points) -> None:
    """A model takes a row's values by position. Moving them for it would change what a threat's positions mean."""
    recorded = getattr(model, "trained_with", {}).get("columns", ())
    own, given = list(map(str, getattr(model, "feature_names_in_", recorded))), list(points.columns)
    if own and own != given and set(own) <= set(given):
        option = ",".join(own[:NAMED_COLUMNS]) + ",..." * (len(own) > NAMED_COLUMNS)
        raise DataError(
            f"The model was fitted on the columns {shortened(own)}, but the data has {shortened(given)}. "
            f"Choose the model's, in its order (--x {option})."
        )
    if (width := getattr(model, "n_features_in_", None)) not in (None, points.x.shape[1]):
        raise DataError(
            f"The model takes {width:,} values a row{f' ({shortened(own)})' * bool(own)}, but a point has "
            f"{points.x.shape[1]:,} numbers. Choose the columns (--x), and encode any text as numbers beforehand."
        )


def probes_of(points: Points) -> np.ndarray:
    return points.inputs(np.linspace(0, len(points) - 1, PROBE_ROWS).astype(int))


def _first(read: Callable[[type[CertifiedModel]], CertifiedModel | None], form: PlainForm) -> CertifiedModel:
    reason = UncoveredError()
    for kind in certified_kinds():
        try:
            if kind.covers(form.plain) and (model := read(kind)) is not None:
                return model.rescaled(form.units) if form.is_stretched else model
        except UncoveredError as error:
            reason = error
    raise reason


def proof_of_module(module: Any, probes: Any, form: PlainForm) -> CertifiedModel:
    """The module in eval mode as a certified model of the form's coordinates. `probes` are some of its inputs."""
    if form.is_angular and hasattr(module, "on_directions"):
        module = module.on_directions()
    return _first(lambda kind: kind.from_module(module, probes), form)


def proof_of_predictor(model: Any, probes: np.ndarray, scale: float, form: PlainForm) -> CertifiedModel:
    """The same for an object whose `predict_proba` takes `scale` times the inputs."""
    if not isinstance(model, CertifiedModel):
        return _first(lambda kind: kind.from_predictor(model, probes, scale), form)
    if not model.covers(form.plain) or (model.directional and not form.is_angular):
        raise UncoveredError
    units = form.units * (1 if model.directional else scale / model.scale)
    return model.rescaled(units) if (units != 1).any() else model


def require_blind_to_length(
    logits: Callable[[np.ndarray], np.ndarray], probes: np.ndarray, form: PlainForm
) -> None:
    """Under an angle a model is given directions, which says nothing of one that was made for other lengths."""
    if form.is_angular and not np.allclose(np.linalg.norm(probes, axis=1), 1, atol=0.01):
        own, scaled = (logits(rows) for rows in (probes, form.into(probes)))
        if not np.allclose(
            own - own.max(1, keepdims=True), scaled - scaled.max(1, keepdims=True), 1e-3, 1e-3
        ):
            raise DataError(
                "The model's answers depend on an input's length, which an attack by an angle changes freely. "
                "Scale the rows to length 1 and fit the model to those, or use --norm l2."
            )
