"""One run: the points go to the device, a solver fits the weights, and the model is measured."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.results.findings import Finding
from infobound.robustness.ceiling.held_out import HeldOut
from infobound.robustness.certified.max_affine.linear import NO_GAIN, fit_linear
from infobound.robustness.certified.max_affine.region import has_closed_form
from infobound.robustness.certified.network.training import IntervalFit
from infobound.robustness.findings import Kind, found
from infobound.robustness.floor.job import finished_floor
from infobound.robustness.networks.architectures import Network
from infobound.robustness.networks.contexts import evaluating, on_device
from infobound.robustness.networks.inputs import checked_logits, input_dtype
from infobound.robustness.points import Points
from infobound.robustness.threats.plain import PlainForm
from infobound.robustness.threats.threat import Threat
from infobound.robustness.training.checkpoint import Checkpoint
from infobound.robustness.training.loop import Fit
from infobound.robustness.training.recipe import SOLVERS, Recipe
from infobound.robustness.training.rescaling import settle
from infobound.robustness.training.solving import solve_intervals, solve_linear, solve_pieces
from infobound.robustness.training.watch import Examples, Watch, is_certified

FINAL_STEPS = 48


class Run:
    """`used` and `findings` gather what the result should say about how the run went.

    moved: where a persistent attack left the points. hopeless: whether no linear model beats a constant, once known.
    points, unseen, threat: in the coordinates of the `form`. `given` is the threat as the caller gave it.
    """

    def __init__(
        self, network: Network, data: Dataset, points: Points, unseen: HeldOut, threat: Threat, recipe: Recipe
    ) -> None:
        self.network, self.data, self.given, self.recipe = network, data, threat, recipe
        self.form = form = PlainForm.of(threat, points)
        self.points, self.unseen, self.threat = (
            form.points(points),
            unseen.into(form),
            form.at(threat.epsilon),
        )
        if form.is_angular and recipe.architecture in SOLVERS:
            self.points = replace(self.points, x=form.centres(self.points.x, self.threat))
            self.unseen = replace(self.unseen, x=form.centres(self.unseen.x, self.threat))
        self.used: dict[str, Any] = {"bfloat16": False}
        self.findings: list[Finding] = []
        self.moved: torch.Tensor | None = None
        self.hopeless: bool | None = None

    @contextmanager
    def _in_coordinates(self) -> Iterator[None]:
        """The network takes the form's coordinates while it trains, and x / scale afterwards."""
        network, form = self.network, self.form
        network.directional = form.is_angular and network.architecture not in SOLVERS
        if form.is_stretched and network.architecture is None:
            with network.body.register_forward_pre_hook(lambda _, inputs: form.back(*inputs)):
                yield
            return
        yield
        network.directional = form.is_angular
        if form.is_stretched:
            network.stretch(form.units)

    def perform(
        self, checkpoint: Checkpoint | None, order: int, time_limit: float | None, seed: int
    ) -> dict[str, Any]:
        """Train the network, and return the measured fields of a `Training`."""
        network, points, recipe = self.network, self.points, self.recipe
        x = torch.from_numpy(points.inputs()).to(input_dtype(network.body))
        network.standardise_on(x, by_feature=self.form.is_stretched)
        with self._in_coordinates(), on_device(network, seed) as device:
            self.used["device"] = str(device)
            examples = self._placed(x, points.labels, device)
            self._check_outputs(examples)
            unseen = self._placed(torch.from_numpy(self.unseen.x), self.unseen.labels, device)
            watch = Watch(network, unseen if len(unseen) else None, self.threat)
            if recipe.solver == "l-bfgs":
                objective = self._solve_linear(watch)
            elif recipe.solver == "certificate":
                objective = solve_pieces(points, recipe, watch, seed)
            elif recipe.solver == "intervals":
                deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
                long = time_limit is not None and not recipe.epochs
                fit = IntervalFit(
                    network, examples.x, examples.labels, self.threat, recipe.epochs, deadline, long
                )
                objective, self.used["bfloat16"] = solve_intervals(fit, watch), fit.mixed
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
        targets = finished_floor(chosen, self.given, order, time_limit).soft_labels
        if targets.are_hard:
            self.findings.append(found(Kind.HARD_LABELS, epsilon=self.given.epsilon))
        return torch.tensor(targets.probabilities if self.recipe.method == "soft" else targets.clipped)
