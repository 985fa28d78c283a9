"""Scikit-learn classifiers and torch modules as models."""

import copy
import threading
from typing import Any

import numpy as np

from infobound.errors import DataError, import_extra
from infobound.models.base import Model
from infobound.models.registry import model_named
from infobound.runtime.products import torch_device
from infobound.runtime.progress import track
from infobound.statistics.labelled import Labelled

# Other libraries' models are not always safe to call from several threads.
_ONE_AT_A_TIME = threading.RLock()


def as_model(model: Any, **options: Any) -> Model:
    """Wrap a scikit-learn classifier or a torch module. Our own models, and their names, work too.

    model: has `fit` and `predict_proba`, or maps traces x samples to traces x classes.
    options: for a torch module: epochs (20; 0 scores it as it is), batch_size, learning_rate and seed.

    Returns a `Model`.

    >>> import torch
    >>> ib.as_model(torch.nn.Linear(1, 4), epochs=5).name
    'Linear'
    """
    if isinstance(model, str):
        model = model_named(model)
    if hasattr(model, "state_dict") and callable(model) and not isinstance(model, Model | type):
        return TorchModel(model).set_params(**options)
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict_proba")):
        raise DataError(
            f"{model!r} is not a model. Give one of infobound's, a classifier with fit and predict_proba, "
            "or a torch module that returns logits."
        )
    if options:
        raise DataError(
            f"Only a torch module takes options such as {next(iter(options))}. "
            f"Give those of a {type(model).__name__} to its own constructor."
        )
    return model if isinstance(model, Model) else SklearnModel(model)


def _prior_shift(traces: Labelled) -> np.ndarray:
    """What moves logits learnt on the training frequencies to the prior, where those differ by design."""
    return np.log(traces.class_weights())


def _parts(estimator: Any) -> list[Any]:
    """The estimator, and those nested in it."""
    return [estimator, *(estimator.get_params().values() if hasattr(estimator, "get_params") else ())]


class SklearnModel(Model):
    """A copy of `estimator`, fitted to the traces in memory.

    Trees and neighbours give probabilities of exactly 0, and no estimator knows a class that it never saw. So
    the posterior is mixed with one trace's worth of the prior, which costs at most 1.5 / N bit.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    @property
    def pretrained(self) -> bool:
        return any(
            type(part).__name__ == "FrozenEstimator" or getattr(part, "cv", None) == "prefit"
            for part in _parts(self.estimator)
        )

    def _learn(self, traces: Labelled) -> None:
        self.estimator_ = copy.deepcopy(self.estimator)
        for part in _parts(self.estimator_):
            if "warm_start" in getattr(part, "__dict__", ()):
                part.warm_start = False  # An earlier fit may have seen the held-out traces.
        self.estimator_.fit(np.array(traces.x.read_finite()), traces.codes.astype(np.intp))
        self.present_, self.shift_, self.rows_ = np.unique(traces.codes), _prior_shift(traces), len(traces)

    def logits(self, x: np.ndarray) -> np.ndarray:
        posteriors = np.zeros((len(x), len(self.prior_)))
        with _ONE_AT_A_TIME:
            posteriors[:, self.present_] = self.estimator_.predict_proba(np.array(x))
        posteriors *= np.exp(self.shift_)
        return np.log(self.rows_ * posteriors / posteriors.sum(axis=1, keepdims=True) + self.prior_)


class TorchModel(Model):
    """A copy of `module`, from rows x samples to one logit a class, trained with Adam on standardised traces.

    Training starts from new random weights, since the module's own may have seen the traces that score it.
    With `epochs=0` it is scored as it is, on separate test traces as they are. Outputs that are probabilities,
    as from a final softmax, are taken as such.
    """

    def __init__(
        self, module: Any, epochs: int = 20, batch_size: int = 128, learning_rate: float = 3e-3, seed: int = 0
    ) -> None:
        self.module = module
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.seed = seed

    @property
    def name(self) -> str:
        return type(self.module).__name__

    @property
    def pretrained(self) -> bool:
        return not self.epochs

    def _learn(self, traces: Labelled) -> None:
        import torch

        self.device_ = torch_device()
        self.module_ = copy.deepcopy(self.module).to(self.device_).eval()
        values = traces.x.read_finite()
        self.mean_, self.deviation_, self.shift_ = np.zeros(1), np.ones(1), np.zeros(len(self.prior_))
        if self.epochs:
            deviation = values.std(axis=0, dtype=np.float64)
            self.mean_, self.deviation_ = (
                values.mean(axis=0, dtype=np.float64),
                np.where(deviation > 0, deviation, 1),
            )
        self.gives_probabilities_ = False
        outputs = self.logits(values[:64])
        self.gives_probabilities_ = bool(
            outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
        )
        if self.epochs:
            with _ONE_AT_A_TIME, torch.random.fork_rng():
                torch.manual_seed(self.seed)
                _forget(self.module_)
                self._train(
                    self._tensor(values), torch.tensor(traces.codes.astype(np.int64), device=self.device_)
                )
            self.shift_ = _prior_shift(traces)

    def _train(self, inputs: Any, codes: Any) -> None:
        import torch

        import_extra("torch._dynamo", "torch")  # An optimiser would import it, open to Ctrl-C.
        batches = max(1, len(codes) // self.batch_size)
        optimiser = torch.optim.Adam(self.module_.parameters(), self.learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.epochs * batches)
        self.module_.train()
        for _ in track(range(self.epochs), f"Training {self.name}", self.epochs):
            for batch in torch.randperm(len(codes), device=self.device_).tensor_split(batches):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(self._logits(inputs[batch]), codes[batch]).backward()
                optimiser.step()
                schedule.step()
        self.module_.eval()

    def _logits(self, inputs: Any) -> Any:
        outputs = self.module_(inputs)
        return outputs.clamp_min(1e-37).log() if self.gives_probabilities_ else outputs

    def _tensor(self, x: np.ndarray) -> Any:
        import torch

        dtype = next((weights.dtype for weights in self.module_.parameters()), torch.float32)
        return torch.tensor((x - self.mean_) / self.deviation_, dtype=dtype, device=self.device_)

    def logits(self, x: np.ndarray) -> np.ndarray:
        import torch

        try:
            with _ONE_AT_A_TIME, torch.no_grad():
                logits = self._logits(self._tensor(x)).double().cpu().numpy()
        except RuntimeError as error:
            raise DataError(f"{self.name} fails on traces of {x.shape[1]:,} samples: {error}") from error
        if logits.shape != (len(x), len(self.prior_)):
            raise DataError(
                f"{self.name} must give {len(self.prior_)} logits a trace, not the shape {logits.shape[1:]}."
            )
        return logits + self.shift_


def _forget(module: Any) -> None:
    """Draw every weight anew, also those that are frozen, and reset running statistics."""
    import torch

    for weights in module.parameters():
        weights.requires_grad_(weights.is_floating_point())
        if weights.is_floating_point() and weights.numel() > 1:
            torch.nn.init.normal_(weights, std=weights[0].numel() ** -0.5 if weights.ndim > 1 else 0.1)
    for part in module.modules():
        if hasattr(part, "reset_parameters"):
            part.reset_parameters()
