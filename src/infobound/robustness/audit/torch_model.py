"""A torch model under audit."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from infobound.errors import DataError
from infobound.robustness.audit.attacks import autoattack, gradients
from infobound.robustness.audit.effort import GRADIENT_ATTACKS, Effort
from infobound.robustness.audit.model import AuditedModel
from infobound.robustness.audit.schedule import Schedule
from infobound.robustness.audit.worst_case import WorstCase
from infobound.robustness.certified.base import UncoveredError
from infobound.robustness.certified.opening import proof_of_module
from infobound.robustness.findings import Kind
from infobound.robustness.networks.architectures import Network
from infobound.robustness.networks.contexts import evaluating, frozen, on_device
from infobound.robustness.networks.foreign.adapted import adapt, output_titles, unadapted
from infobound.robustness.networks.foreign.first_layer import first_layer
from infobound.robustness.networks.inputs import checked_logits, has_channels_last, input_dtype, point_shape
from infobound.robustness.networks.pgd import Logits
from infobound.robustness.networks.storage import digest
from infobound.robustness.points import Points
from infobound.robustness.threats.plain import PlainForm
from infobound.robustness.threats.threat import Threat
from infobound.runtime.parallel import spans

# The share of the points on which each costly attack starts. All but the first stop at a changed label, so they
# are spent only on points whose label still holds.
SHARES = {"apgd-ce": 0.25, "apgd-dlr": 0.25, "apgd-t": 0.15, "fab-t": 0.05, "square": 0.05}
ON_TRIAL = ("fab-t", "square")
TRIAL = 5  # A trial has this many times fewer steps and queries.
NEAR_FALLING, MOST_COPIES = 0.2, 24


class AuditedModule(AuditedModel):
    def __init__(
        self,
        module: nn.Module,
        probes: np.ndarray,
        form: PlainForm,
        shape: tuple[int, ...],
        device: Any,
        rows: int,
    ) -> None:
        self.module, self.form, self.shape, self.device, self.rows = module, form, shape, device, rows
        self.dtype = input_dtype(module)
        model = unadapted(module)
        self.name, self.titles = getattr(model, "__name__", type(model).__name__), output_titles(model)
        if isinstance(model, Network):
            self.name, self.classes = model.architecture or type(model.body).__name__, model.classes
        tensors = (*module.parameters(), *module.buffers())
        self.fingerprint = digest(tensor.detach().cpu().to_dense().double().numpy() for tensor in tensors)
        x = self._tensor(form.back(probes)).to(self.dtype)
        self.outputs, self.precision = self._probe(x.clone().requires_grad_()), torch.finfo(self.dtype).eps
        try:
            self.certified = proof_of_module(module, x, form)
        except UncoveredError as error:
            self.uncovered = str(error)

    def _probe(self, x: Tensor) -> int:
        with torch.no_grad():
            logits = checked_logits(self.module, x.detach())
        if (logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-5).all() and logits.std(0).any():
            raise DataError("The model returns probabilities. Return their logarithms, or drop its softmax.")
        try:
            torch.autograd.grad(self.module(x).sum(), x)
            self.differentiable = True
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            self.differentiable = False
        return logits.shape[1]

    def _tensor(self, inputs: np.ndarray) -> Tensor:
        return torch.tensor(inputs, device=self.device).reshape(-1, *self.shape)

    def _forward(self, x: Tensor) -> Tensor:
        return self.module(self.form.back(x).to(self.dtype))

    def own_logits(self, inputs: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            parts = [
                self.module(self._tensor(inputs[span]).to(self.dtype))
                for span in spans(len(inputs), self.rows)
            ]
        return torch.cat(parts).cpu().double().numpy()

    def first_layer(self, probes: np.ndarray, radius: float) -> np.ndarray | Kind:
        x = self._tensor(probes).to(self.dtype)
        return first_layer(self.module, x, radius) if self.differentiable else Kind.HIDDEN_FIRST_LAYER

    def _autoattack(
        self, part: str, x: Tensor, labels: Tensor, threat: Threat, effort: Effort, rivals: int
    ) -> list[Tensor]:
        there, back = ((0, 3, 1, 2), (0, 2, 3, 1)) if has_channels_last(self.shape) else (range(x.ndim),) * 2
        x, steps = x.permute(*there).contiguous(), effort.queries if part == "square" else effort.steps

        def model(images: Tensor) -> Tensor:
            return self._forward(images.permute(*back).contiguous())

        found = autoattack.attack(part, model, x, labels, threat, rivals, steps)
        return [images.permute(*back) for images in found]

    def _attack(
        self, name: str, schedule: Schedule, effort: Effort, chosen: np.ndarray, to_fell: bool = False
    ) -> None:
        worst = schedule.worst
        x, threat = self._tensor(worst.points.inputs(chosen)), worst.threat
        labels = torch.tensor(worst.codes[chosen], dtype=torch.long, device=self.device)
        found: Iterable[tuple[Any, Tensor]]
        if name == "frank-wolfe":
            found = gradients.frank_wolfe(
                self._forward, x, labels, threat, effort, lambda: worst.standing[chosen]
            )
        elif name == "pgd":
            real = torch.promote_types(self.dtype, torch.float32)
            start = self._tensor(worst.worst[chosen]).to(real)

            def rival() -> Tensor:
                return self._tensor(schedule.pool.rivals(worst.codes[chosen])).to(real)

            model: Logits = self._forward
            if to_fell:
                model, labels = gradients.against_the_leader(model, labels)
            rounds = gradients.pgd(model, x.to(real), start, rival, labels, threat, effort)
            found = ((..., each) for each in rounds)
        else:
            rivals = self._open_rivals(worst, chosen)
            found = ((..., each) for each in self._autoattack(name, x, labels, threat, effort, rivals))
        for rows, points in found:
            worst.offer(name, chosen[rows], points.flatten(1).cpu().double().numpy())

    def _open_rivals(self, worst: WorstCase, chosen: np.ndarray) -> int:
        """How many of the likeliest rivals hold all that no proof has ruled out, for each of these points."""
        ranks = (-self.logits(worst.points.inputs(chosen))).argsort(1).argsort(1)
        return int(ranks.max(initial=1, where=~worst.beaten[chosen]))

    def _fell(self, schedule: Schedule, chosen: np.ndarray) -> None:
        """A label that barely holds may fall at one start in ten, so the nearer a point is, the more starts it gets."""
        ranks = (-schedule.worst.leads[chosen]).argsort().argsort()
        copies = np.repeat(chosen, np.maximum(1, min(MOST_COPIES, len(chosen) // 2) // (1 + ranks)))
        for block in spans(len(copies), self.rows):
            self._attack("pgd", schedule, schedule.effort, copies[block], to_fell=True)

    def search(self, schedule: Schedule) -> None:
        worst, effort = schedule.worst, schedule.effort
        shape = (self.shape[2], *self.shape[:2]) if has_channels_last(self.shape) else self.shape
        short = replace(effort, steps=-(-effort.steps // TRIAL), queries=-(-effort.queries // TRIAL))

        def rising() -> np.ndarray:
            return ~worst.settled if effort.thorough else worst.rising

        for name in (*(GRADIENT_ATTACKS if self.differentiable else ()), "square"):
            if name not in effort.attacks or not autoattack.suits(name, self.outputs, shape):
                continue
            if name in SHARES and worst.threat.sides:  # AutoAttack knows one box for all features.
                continue
            attack, trial = (
                functools.partial(self._attack, name, schedule, each) for each in (effort, short)
            )
            if name in SHARES:
                eligible = rising() if name == "apgd-ce" else worst.standing
                schedule.while_it_pays(
                    name, attack, eligible, SHARES[name], trial if name in ON_TRIAL else None
                )
            else:
                schedule.run(name, trial, np.flatnonzero(~worst.settled & worst.safe))
                schedule.run(name, attack, np.flatnonzero(rising()))
            if name == "pgd":
                schedule.tighten()
                schedule.while_it_pays(
                    name, functools.partial(self._fell, schedule), worst.standing, NEAR_FALLING
                )
            if name == "square":  # Even where no label was left for it.
                self.searches_by_scores = name not in schedule.failed and shape[1] == shape[2]


@contextmanager
def under_audit(
    model: Callable[..., Any],
    points: Points,
    probes: np.ndarray,
    form: PlainForm,
    shape: Sequence[int] | None,
    rows: int,
    seed: int,
    mean: Any = None,
    std: Any = None,
) -> Iterator[AuditedModule]:
    """The model in eval mode, on `rows` inputs at a time. Afterwards it is as it came."""
    module = adapt(model, points.item_shape, shape, mean, std, len(points.classes))
    shape = point_shape(
        points.item_shape, (shape if module is model else None) or getattr(module, "input_shape", None)
    )
    with on_device(module, seed) as device, evaluating(module), frozen(module):
        yield AuditedModule(module, probes, form, shape, device, rows)
