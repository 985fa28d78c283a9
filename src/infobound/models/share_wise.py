"""Masked implementations whose shares are known: the simplest case of combining intermediates."""

from collections.abc import Mapping
from typing import Any, Self

from infobound.models.adapters import as_model
from infobound.models.base import Model
from infobound.models.combined.evidence import Evidence, Term
from infobound.models.combined.leaks import Classes
from infobound.models.combined.model import Combined
from infobound.models.sharing import Sharing, share_inputs


class ShareWise(Combined, stored_as="ShareWise"):
    """One `model` for each share, on the samples that leak it. Only profiling needs the shares, not the attack.

    The shares are Boolean, or add up modulo some number. Which of these is told from their values.

    That model is anything that `as_model` takes. By default it is `auto`, which chooses its own samples.

    >>> device = ib.Simulation(bits=2, shares=2, snr=10)
    >>> bounds = ib.information_bounds(device.sample(3000), ib.ShareWise(), shares=["shares"])
    >>> abs(bounds.pi.value - device.mutual_information()) < 0.05
    True
    """

    def __init__(self, model: Any = None) -> None:
        self.model = model

    @property
    def name(self) -> str:
        return "shares" if self.model is None else f"shares({as_model(self.model).name})"

    def _model(self) -> Model:
        return as_model("auto" if self.model is None else self.model)

    def choices(self) -> dict[str, Any]:
        shares = [part.model.choices() for part in self._parts()]
        return (chosen := super().choices()) and chosen | {"shares": shares}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        if "evidence_" in state:
            return super().from_state(state)
        # Files up to 0.3.0 hold the sharing and each share's model. Those of 0.2.0 have no modulus.
        sharing = Sharing(state["by_weight_"], state.get("modulus_", 0), state.get("signs_", ()))
        leaks = list(map(Classes, state["models_"], state["columns_"]))
        inputs = share_inputs(len(leaks))
        terms = [Term((share,), leak, 1.0) for share, leak in zip(inputs, leaks, strict=True)]
        ranges = dict.fromkeys(inputs, range(state["values_"]))
        evidence = Evidence([sharing.target(inputs)], terms, ranges, frozenset())
        return super().from_state({**state, "evidence_": evidence})
