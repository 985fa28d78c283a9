"""The result of `train`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from infobound.results import Result
from infobound.results.views import Column, LineChart, Series, Table, View
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.threat import Threat

if TYPE_CHECKING:  # Torch is optional.
    from infobound.robustness.networks.architectures import Network


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Training(Result):
    """A trained `network`, and the mean of the training objective in each epoch.

    The objective is no robust loss: the inner attack is short, and soft labels and TRADES change the target.
    """

    kind = "train"
    unit = "nat"

    network: "Network"
    objective: np.ndarray

    def records(self) -> list[dict[str, Any]]:
        return [{"epoch": epoch, "objective": value} for epoch, value in enumerate(self.objective, 1)]

    def view(self) -> View:
        settings, epochs = self.settings, np.arange(1, len(self.objective) + 1)
        threat = Threat(**settings["threat"])
        method = settings["method"] + f", beta {settings['beta']:g}" * (settings["method"] == "trades")
        shown = np.unique(np.linspace(0, len(epochs) - 1, 6).astype(int))
        rows = [(int(epochs[index]), float(self.objective[index])) for index in shown]
        label, classes = "Objective (nat)", ", ".join(map(str, settings["classes"]))
        curve = Series(method, epochs, self.objective)
        return View(
            title="Robust training",
            conclusion=(
                f"The training objective ended at {self.objective[-1]:.4f} nat. That is no robust loss: "
                "audit the model to measure one and set it beside the floor."
            ),
            facts=[
                ("Model", settings["architecture"] or "your own module"),
                ("Method", method),
                ("Threat", f"{threat.norm}, epsilon {format_budget(threat.epsilon)}"),
                ("Points", f"{settings['points']:,} of the classes {classes}"),
                ("Device", settings["device"] + (", bfloat16" if settings["bfloat16"] else "")),
                *([("Saved as", settings["output"])] if settings["output"] else []),
            ],
            tables=[Table("Progress", [Column("Epoch"), Column(label, 4)], rows)],
            charts=[LineChart("Training objective", "Epoch", label, [curve])],
        )
