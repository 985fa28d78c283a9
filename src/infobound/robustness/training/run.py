"""One run: the points go to the device, a solver fits the weights, and the model is measured."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.results.findings import Finding
from infobound.robustness.ceiling.held_out import HeldOut
from infobound.robustness.certified.max_affine.linear import NO_GAIN, fit_linear
from infobound.robustness.certified.max_affine.region import has_closed_form
from infobound.robustness.findings import Kind, found
from infobound.robustness.floor.job import finished_floor
from infobound.robustness.networks.architectures import Network
from infobound.robustness.networks.contexts import evaluating, on_device
from infobound.robustness.networks.inputs import checked_logits, input_dtype
from infobound.robustness.points import Points
from infobound.robustness.threats.threat import Threat
from infobound.robustness.training.checkpoint import Checkpoint
from infobound.robustness.training.loop import Fit
from infobound.robustness.training.recipe import Recipe
from infobound.robustness.training.rescaling import settle
from infobound.robustness.training.solving import solve_linear, solve_pieces
from infobound.robustness.training.watch import Examples, Watch, is_certified

FINAL_STEPS = 48


class Run:
    """`used` and `findings` gather what the result should say about how the run went.

    moved: where a persistent attack left the points. hopeless: whether no linear model beats a constant, once known.
    """

    def __init__(
        self, network: Network, data: Dataset, points: Points, unseen: HeldOut, threat: Threat, recipe: Recipe
    ) -> None:
        self.network, self.data, self.points, self.unseen = network, data, points, unseen
        self.threat, self.recipe = threat, recipe
        self.used: dict[str, Any] = {"bfloat16": False}
        self.findings: list[Finding] = []
        self.moved: torch.Tensor | None = None
        self.hopeless: bool | None = None

    def perform(
        self, checkpoint: Checkpoint | None, order: int, time_limit: float | None, seed: int
    ) -> dict[str, Any]:
        """Train the network, and return the measured fields of a `Training`."""
        network, points, recipe = self.network, self.points, self.recipe
        x = torch.from_numpy(points.inputs()).to(input_dtype(network.body))
        network.standardise_on(x)
        with on_device(network, seed) as device:
            self.used["device"] = str(device)
            examples = self._placed(x, points.labels, device)
            self._check_outputs(examples)
            unseen = self._placed(torch.from_numpy(self.unseen.x), self.unseen.labels, device)
            watch = Watch(network, unseen if len(unseen) else None, self.threat)
            if recipe.solver == "l-bfgs":
                objective = self._solve_linear(watch)
            elif recipe.solver == "certificate":
                objective = solve_pieces(points, recipe, watch, seed)
            else:
                soft = self._soft_labels(checkpoint, order, time_limit)
                objective = self._fit(Fit(watch, examples, soft, recipe), checkpoint, seed)
            rescale = recipe.rescale and recipe.solver != "l-bfgs"
            loss = settle(network.eval(), examples, self.threat, self.moved, rescale)
            watch.measure(len(objective), FINAL_STEPS)
        hopeless = self._is_hopeless(loss)
        self.findings += self._verdicts(loss, watch.losses.get(len(objective)), hopeless)
        return {
            "objective": objective,
            "loss": loss,
            "held_out": watch.losses,
            "hopeless": hopeless,
            "certified": is_certified(network),
        }

    def _verdicts(self, loss: float, held_out: float | None, hopeless: bool) -> Iterator[Finding]:
        constant = self.points.entropy
        if hopeless:
            yield found(Kind.HOPELESS, constant=constant)
        if self.network.gain == 0:
            yield found(Kind.CONSTANT_MODEL, constant=constant)
        elif loss > constant + NO_GAIN:
            yield found(Kind.WORSE_THAN_CONSTANT)
        elif held_out is None:
            yield found(Kind.NOTHING_HELD_OUT)
        elif held_out > constant + NO_GAIN:
            yield found(Kind.OVERFITTED)

    def _placed(self, x: torch.Tensor, labels: np.ndarray, device: torch.device) -> Examples:
        codes = torch.tensor(labels, device=device).long()
        return Examples(x.to(device, input_dtype(self.network.body)), codes, 2 * self.recipe.batch_size)

    def _solve_linear(self, watch: Watch) -> np.ndarray:
        solved = solve_linear(self.points, self.recipe, watch)
        self.hopeless = solved.hopeless
        if not solved.converged:
            self.findings.append(found(Kind.NOT_CONVERGED))
        return solved.objective

    def _fit(self, fit: Fit, checkpoint: Checkpoint | None, seed: int) -> np.ndarray:
        objective = fit.run(seed, checkpoint)
        self.moved, self.used["bfloat16"] = fit.moved, fit.mixed
        if fit.resumed_at:
            self.findings.append(found(Kind.RESUMED, step=fit.resumed_at))
        return objective

    def _is_hopeless(self, loss: float) -> bool:
        """A linear model that an optimizer left no better than a constant is solved exactly, to tell why."""
        stuck = self.recipe.architecture == "linear" and loss > self.points.entropy - NO_GAIN
        if self.hopeless is None and stuck and has_closed_form(self.threat):
            return fit_linear(self.points.inputs(), self.points.labels, self.threat).hopeless
        return bool(self.hopeless)

    def _check_outputs(self, examples: Examples) -> None:
        with evaluating(self.network), torch.no_grad():
            outputs = checked_logits(self.network.unscaled, examples.x[:2]).shape[1]
        if outputs != len(self.points.classes):
            raise DataError(
                f"The module has {outputs} outputs, but there are {len(self.points.classes)} classes."
            )

    def _soft_labels(
        self, checkpoint: Checkpoint | None, order: int, time_limit: float | None
    ) -> torch.Tensor | None:
        # A floor that ran against the clock may not come out the same again.
        if checkpoint and checkpoint.saved:
            return checkpoint.saved["soft_labels"]
        if self.recipe.method not in ("soft", "clipped"):
            return None
        chosen = self.data.take(np.sort(self.points.positions))
        targets = finished_floor(chosen, self.threat, order, time_limit).soft_labels
        return torch.tensor(targets.probabilities if self.recipe.method == "soft" else targets.clipped)
