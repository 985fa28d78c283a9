"""A model's loss under attack, beside the least that any model can have on the same points."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from infobound.checks import one_of, whole
from infobound.data.dataset import Dataset, require_dataset
from infobound.errors import DataError, import_extra
from infobound.robustness.audit.effort import ATTACKS, Effort
from infobound.robustness.audit.model import AuditedModel, Predictor
from infobound.robustness.audit.result import Audit, Score
from infobound.robustness.audit.worst_case import AuditError, WorstCase, toward_other_classes
from infobound.robustness.floor.job import finished_floor
from infobound.robustness.floor.result import Floor
from infobound.robustness.points import Points
from infobound.robustness.selection import pick_points
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.threat import Threat, require_threat

FLOOR_TOLERANCE = 1e-6
PROBE_ROWS = 16


def audit(
    model: Any,
    data: Dataset,
    threat: Threat | None = None,
    *,
    test: Dataset | None = None,
    split: str = "train",
    classes: Sequence[Any] | None = None,
    per_class: int | None = None,
    attacks: Sequence[str] = ATTACKS,
    steps: int = 100,
    restarts: int = 2,
    queries: int = 5000,
    batch_size: int = 512,
    input_shape: Sequence[int] | None = None,
    model_classes: Sequence[Any] | None = None,
    order: int = 3,
    time_limit: float | None = None,
    seed: int = 0,
) -> Audit:
    """Attack every point, keep its worst loss, and set the mean beside the floor of the same points.

    model: what `train` returned or wrote, a torch module or exported program (or its file) that maps
        x / scale to logits, or an object whose `predict_proba` takes flat rows of x.
    threat: one budget or several. For a network from `train`, it and the points default to its training's.
    test: held-out data; by default `data.test`. It gives at most `per_class` points of each class.
    split: what the result calls `data`: "train", or "test" if the model has not seen it.
    attacks: the searches to run on a torch model, where they suit it. Moves toward the nearest point of
        another class, and the common points of the floor's certificate, are always tried.
    steps, restarts, queries: of each gradient attack; of our PGD; of Square.
    input_shape: the shape in which the model takes one point.
    model_classes: the class of each output. By default the outputs are the audited classes in sorted order,
        or, when there are more outputs than classes, output i is the class i.
    order, time_limit: for the floor of more than two classes; see `loss_floor`.

    The measured loss is a lower estimate: a stronger attack may find more. It cannot be below the floor.
    """
    data, seed = require_dataset(data), whole("seed", seed, 0)
    one_of("The split", split, ("train", "test"))
    attacks = tuple(dict.fromkeys([attacks] if isinstance(attacks, str) else attacks))
    for attack in attacks:
        one_of("The attack", attack, ATTACKS)
    counts = {"steps": steps, "restarts": restarts, "queries": queries, "batch_size": batch_size}
    effort = Effort(attacks, **{name: whole(name, count, 1) for name, count in counts.items()})
    model = open_model(model)
    threat = trained_threat(model) if threat is None else require_threat(threat)
    if threat is None or not threat.budgets:
        raise DataError("Give the budgets to audit at (--epsilon), as in Threat('l2', [3, 4]).")
    if trained_threat(model):
        classes = model.classes if classes is None else classes
        if per_class is None and model.trained_with.get("fingerprint") == data.describe()["fingerprint"]:
            per_class = model.trained_with["per_class"]  # Other rows of this data are no training points.
    points, threat = pick_points(data, threat, classes, per_class)
    parts = {split: data.take(np.sort(points.positions))}
    test = data.test if test is None else require_dataset(test)
    if test is not None:
        parts["held-out" if split == "test" else "test"] = _held_out(test, data, points, threat, per_class)

    probes = points.inputs(np.linspace(0, len(points) - 1, PROBE_ROWS).astype(int))
    scores: list[Score] = []
    opened: AbstractContextManager[AuditedModel] = nullcontext(Predictor(model, data.scale))
    if hasattr(model, "forward"):
        from infobound.robustness.audit.torch_model import under_audit

        opened = under_audit(model, points, probes, input_shape, effort.batch_size, seed)
    with opened as audited:
        first = audited.logits(probes)
        outputs = _output_classes(audited, first, points.classes, model_classes)
        notes = [*points.notes]
        if not np.allclose(first, audited.logits(probes), rtol=1e-4, atol=1e-4, equal_nan=True):
            notes.append(
                "The model is random: it answers the same input differently. Each point's worst draw was "
                "kept, so the measured losses are no lower estimates of its expected loss."
            )
        for name, part in parts.items():
            floors = finished_floor(part, threat, order, time_limit)
            scores += _scores(name, audited, outputs, floors, effort, seed)

    settings = {
        "data": data.describe(),
        **({} if test is None else {"test": test.describe()}),
        "model": audited.name,
        "weights": audited.fingerprint,
        "threat": threat.describe(),
        "scale": data.scale,
        "classes": points.classes,
        "per_class": per_class,
        "attacks": attacks,
        **counts,
        "order": order,
        "time_limit": time_limit,
        "device": str(audited.device),
        "seed": seed,
    }
    return Audit(scores=tuple(scores), settings=settings, notes=(*data.notes, *notes, *_notes(scores)))


def open_model(model: Any) -> Any:
    """A predictor as it is, and anything else as a torch module."""
    model = getattr(model, "network", model) if hasattr(model, "to_json") else model
    if hasattr(model, "predict_proba") and not hasattr(model, "forward"):
        return model
    import_extra("torch", "torch")
    from infobound.robustness.audit.torch_model import as_module

    return as_module(model)


def trained_threat(model: Any) -> Threat | None:
    recorded = getattr(model, "trained_with", {}).get("threat")
    return Threat(**recorded) if recorded else None


def _held_out(test: Dataset, data: Dataset, points: Points, threat: Threat, per_class: int | None) -> Dataset:
    """The first rows of each audited class. Test sets are small, so fewer than `per_class` will do."""
    if test.x.shape[1] != data.x.shape[1]:
        raise DataError(f"A test point has {test.x.shape[1]:,} values, but a point has {data.x.shape[1]:,}.")
    if test.scale not in (None, data.scale or 1):
        raise DataError(f"The test data has the scale {test.scale}, but the data has {data.scale or 1}.")
    labels = test.only_target().values.astype(str)
    rows = [np.flatnonzero(labels == str(name))[:per_class] for name in points.classes]
    if sum(len(found) > 0 for found in rows) < 2:
        raise DataError("The test data has fewer than two of the audited classes. Check its labels.")
    chosen = test.replace(scale=data.scale, test=None).take(np.sort(np.concatenate(rows)))
    pick_points(chosen, threat)  # Bad values are refused now, not after the attacks on the training points.
    return chosen


def _output_classes(audited: AuditedModel, logits: np.ndarray, classes: np.ndarray, given: Any) -> list[str]:
    if logits.shape[:1] != (PROBE_ROWS,) or logits.ndim != 2:
        raise DataError(f"The model must return rows x classes, but {PROBE_ROWS} rows gave {logits.shape}.")
    count = logits.shape[1]
    named = audited.classes if given is None else given
    if named is None:
        named = classes if count == len(classes) else range(count)
    names = [str(name).strip().removesuffix(".0") for name in named]
    if len(set(names)) != count or len(names) != count or not set(names) >= set(map(str, classes)):
        raise DataError(
            f"The model's {count} outputs ({', '.join(names[:20])}) do not match the classes "
            f"{', '.join(map(str, classes[:20]))}. Choose the classes (--classes), or name the class of each "
            "output (--model-classes)."
        )
    return names


def _scores(
    split: str, audited: AuditedModel, outputs: list[str], floors: Floor[Points], effort: Effort, seed: int
) -> Iterator[Score]:
    """The budgets rise, and share one record: an attack within a smaller budget is within a larger one."""
    points, threat = floors.points, require_threat(floors.threat)
    codes = np.array([outputs.index(str(name)) for name in points.classes])[points.labels]
    worst = WorstCase(audited.logits, points, codes, threat)
    clean_loss, clean_error = float(worst.losses.mean()), float(worst.wrong.mean())
    for epsilon, floor in zip(floors.budgets, floors.entries, strict=True):
        worst.threat = threat.at(epsilon)
        for candidates, members in floor.certificate.common_points(points):
            worst.offer_common(candidates, members)
        for chosen, candidates in toward_other_classes(points, worst.threat, seed):
            worst.offer("rival", chosen, candidates)
        searches = audited.search(worst, effort)
        score = Score(
            split=split,
            epsilon=epsilon,
            clean_cross_entropy=clean_loss,
            clean_error_rate=clean_error,
            robust_cross_entropy=float(worst.losses.mean()),
            robust_error_rate=float(worst.wrong.mean()),
            floor=floor.cross_entropy,
            floor_error_rate=floor.error_rate,
            guarantee=floor.guarantee,
            attacks=("certificate", "rival", *searches),
            worst_found_by=dict(Counter(worst.found_by).most_common()),
            rows=points.rows,
            losses=worst.losses.copy(),
        )
        _require_above_floor(score)
        yield score


def _require_above_floor(score: Score) -> None:
    for name, measured, floor in (
        ("cross-entropy", score.robust_cross_entropy, score.floor),
        ("error rate", score.robust_error_rate, score.floor_error_rate),
    ):
        if measured < floor - FLOOR_TOLERANCE:
            raise AuditError(
                f"The robust {name} on the {score.split} data at epsilon {format_budget(score.epsilon)} "
                f"measures {measured:.7f}, below the floor of {floor:.7f} by more than the rounding "
                f"tolerance of {FLOOR_TOLERANCE:g}. No model can do that: the floor or the audit is at "
                "fault. Please report it."
            )


def _notes(scores: Sequence[Score]) -> Iterator[str]:
    first = scores[0]
    if not {"pgd", "apgd-ce"} & set(first.attacks):
        yield (
            "No gradient attack raised the loss, because none was chosen or the model gives no gradients. "
            "Its true robust loss may be far higher."
        )
    elif any(
        sum(score.worst_found_by.get(name, 0) for name in ("rival", "square")) > len(score.rows) / 2
        for score in scores
    ):
        yield (
            "At most points, attacks without gradients beat those with them. The model may mask its "
            "gradients, and its true robust loss may be far higher."
        )
    if first.clean_error_rate > 0.5:
        yield (
            "The model gets most clean points wrong. Check the order of its outputs (--model-classes) and "
            "its inputs: a torch model is given x / scale, and predict_proba is given x."
        )
    if any(np.isinf(score.robust_cross_entropy) for score in scores):
        yield "The model gives some point's own class a probability of 0, so its cross-entropy is infinite."
