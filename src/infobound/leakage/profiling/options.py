"""The options that every profiling job takes, and the models that follow from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from infobound.data.dataset import Dataset
from infobound.data.ranges import Samples
from infobound.errors import DataError
from infobound.leakage.capture.alignment import Align
from infobound.models.adapters import as_model
from infobound.models.base import Model
from infobound.models.combined.model import Combined
from infobound.models.reduction import reduced
from infobound.models.registry import model_named
from infobound.models.share_wise import ShareWise
from infobound.models.templates.auto.tuning import LEAST_ROWS
from infobound.statistics.bases import MAX_FREE_CLASSES

Poi = int | Literal["auto"] | None


def listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class ProfilingKeywords(TypedDict, total=False):
    """`Profiling` as the keywords of a job, for editors and type checkers."""

    test: Dataset | None
    samples: Samples
    poi: Poi
    prior: str
    shares: Sequence[str] | None
    intermediates: Sequence[str] | None
    public: Sequence[str] | None
    shuffled_by: str | None
    reduce: str | None
    align: Align
    independent: bool
    seed: int


@dataclass(frozen=True, eq=False)
class Profiling:
    """What to fit, and to which traces and samples. `information_bounds` describes each option."""

    models: Any = None
    test: Dataset | None = None
    samples: Samples = None
    poi: Poi = None
    prior: str = "auto"
    shares: Sequence[str] | None = None
    intermediates: Sequence[str] | None = None
    public: Sequence[str] | None = None
    shuffled_by: str | None = None
    reduce: str | None = None
    align: Align = "auto"
    independent: bool = False
    seed: int = 0
    baselines: bool = True  # Whether the default models include those that are only there for comparison.

    @property
    def textbook(self) -> bool:
        """Named models on named samples are the textbook estimators, with no safeguard that would move TI or PI."""
        return self.models is not None and self.samples is not None and self.poi is None

    @property
    def combines(self) -> bool:
        """Whether a model profiles other values than the target, and combines their evidence."""
        return bool(self.shares or self.intermediates or self.shuffled_by)

    def default_models(self, classes: int, rows: int) -> list[str]:
        if classes > MAX_FREE_CLASSES:
            return ["bits"]
        if (self.combines or not self.baselines) and not self.shares and rows >= LEAST_ROWS:
            return ["auto"]
        return ["pooled", "mlp"] if self.shares else ["auto"] * (rows >= LEAST_ROWS) + ["pooled", "lr1"]

    def default_attackers(self, classes: int, rows: int) -> list[str]:
        """For a key rank. A number of samples to select asks for templates on those."""
        if self.combines:
            return []
        return (
            ["pooled"] if isinstance(self.poi, int) or self.reduce else self.default_models(classes, rows)[:1]
        )

    def models_by_name(self, default: Sequence[str]) -> dict[str, Model]:
        """The models, each behind the reduction; and the one that combines, if any is to. Namesakes get a number."""
        given = default if self.models is None else self.models
        models = [
            model_named(model, self.seed) if isinstance(model, str) else as_model(model)
            for model in (given if isinstance(given, list | tuple) else [given])
        ]
        models = [model if self.textbook else model.guarded() for model in models]
        models = [
            model if model.tags.needs_shares or model.tags.chooses_samples else reduced(model, self.reduce)
            for model in models
        ]
        if self.combines and not any(model.tags.needs_shares for model in models):
            models.append(ShareWise() if self.shares else Combined())
        if not models:
            raise DataError("The list of models is empty.")
        names = [model.name for model in models]
        counts = Counter(names)
        return {
            name if counts[name] == 1 else f"{name} #{names[: place + 1].count(name)}": model
            for place, (name, model) in enumerate(zip(names, models, strict=True))
        }
