"""The result of `train`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from infobound.results import Result
from infobound.results.result import plain
from infobound.results.rounding import rounded_up
from infobound.results.views import Column, LineChart, Series, Table, View
from infobound.robustness.findings import Kind
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.threat import Threat
from infobound.robustness.wording import concluded

SUMMARY = ("loss", "held_out_loss", "constant_loss", "certified", "gain", "hopeless")

if TYPE_CHECKING:  # Torch is optional.
    from infobound.robustness.networks.architectures import Network


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Training(Result):
    """A trained `network` and its losses, in nats.

    objective: the mean of what was minimised, in each epoch. It is no robust loss: the inner attack is short,
        and soft labels and TRADES change the target.
    loss: the final model's loss on its training points under a short attack, or under any if `certified`.
    held_out: the same on held-out points, by epoch. Only the last is of the final, rescaled model.
    constant_loss: H(Y), the loss of answering the class proportions.
    hopeless: whether it is shown that no linear model beats that. It is tested only for "linear".
    """

    kind = "train"
    unit = "nat"

    network: "Network"
    objective: np.ndarray
    loss: float
    held_out: Mapping[int, float]
    constant_loss: float
    hopeless: bool
    certified: bool

    @property
    def held_out_loss(self) -> float | None:
        """The final model's loss under attack on the held-out points, if there are any."""
        return self.held_out.get(len(self.objective))

    @property
    def gain(self) -> float:
        """The factor on the logits: 1 if they are as trained, and 0 if the model is a constant."""
        return float(self.network.gain)

    def records(self) -> list[dict[str, Any]]:
        return [
            {"epoch": epoch, "objective": value, "held_out": self.held_out.get(epoch)}
            for epoch, value in enumerate(self.objective, 1)
        ]

    def to_dict(self) -> dict[str, Any]:
        summary = {name: getattr(self, name) for name in SUMMARY}
        return super().to_dict() | {"summary": plain(summary)}

    def _sentences(self) -> Iterator[str]:
        constant, name = f"{self.constant_loss:.4f}", self.settings["architecture"]
        yield from concluded(self.diagnostics, Kind.HOPELESS)
        yield from concluded(self.diagnostics, Kind.CONSTANT_MODEL)
        if self.gain < 1 and name is None:
            yield f"The model is `.network`, which scales your module's logits by {self.gain:.3g}."
        if self.gain == 0 or (self.hopeless and self.settings["optimizer"] == "l-bfgs"):
            return
        proven = self.certified
        figure = rounded_up if proven else "{:.4f}".format
        opening = (
            "Under any attack the model loses at most" if proven else "Under a short attack the model loses"
        )
        held_out = (
            "" if self.held_out_loss is None else f" and {figure(self.held_out_loss)} on held-out points"
        )
        yield f"{opening} {figure(self.loss)} nat on its training points{held_out}; a constant loses {constant}."
        yield from concluded(
            self.diagnostics, Kind.WORSE_THAN_CONSTANT, Kind.NOTHING_HELD_OUT, Kind.OVERFITTED
        )
        if not proven:
            yield "A stronger attack may find more, and the objective is no robust loss: audit the model."

    def view(self) -> View:
        settings, epochs = self.settings, np.arange(1, len(self.objective) + 1)
        threat = Threat(**settings["threat"])
        method = settings["method"] + (
            f", beta {settings['beta']:g}" if settings["method"] == "trades" else ""
        )
        shown = sorted(
            {1, *self.held_out} if self.held_out else np.unique(np.linspace(1, len(epochs), 6, dtype=int))
        )
        rows = [(int(epoch), float(self.objective[epoch - 1]), self.held_out.get(epoch)) for epoch in shown]
        columns = [
            Column("Epoch"),
            Column("Objective (nat)", 4),
            Column("Held-out loss under attack (nat)", 4),
        ]
        width, classes = 3 if self.held_out else 2, ", ".join(map(str, settings["classes"]))
        curves = [
            Series(f"objective ({method})", epochs, self.objective),
            Series("held-out loss under attack", list(self.held_out), list(self.held_out.values())),
            Series("a constant", [1, len(epochs)], [self.constant_loss] * 2, style="dashed"),
        ]
        facts = {
            "Model": (settings["architecture"] or "your own module")
            + f", {settings['pieces']} pieces a class" * bool(settings["pieces"]),
            "Method": f"{method}, by {settings['optimizer']}",
            "Threat": f"{threat.norm}, epsilon {format_budget(threat.epsilon)}",
            "Points": f"{settings['points']:,} of the classes {classes}",
            "Held out": "; ".join(settings["held_out"]),
            "Logits scaled by": f"{self.gain:.3g}" * (self.gain < 1),
            "Device": settings["device"] + ", bfloat16" * settings["bfloat16"],
            "Saved as": settings["output"],
        }
        return View(
            title="Robust training",
            conclusion=" ".join(self._sentences()),
            facts=[(name, value) for name, value in facts.items() if value],
            tables=[Table("Progress", columns[:width], [row[:width] for row in rows])],
            charts=[
                LineChart("Training", "Epoch", "Loss (nat)", [curve for curve in curves if len(curve.x)])
            ],
        )
