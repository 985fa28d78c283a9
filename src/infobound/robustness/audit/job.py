"""A model's loss under attack, beside the least that any model can have on the same points."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from infobound.checks import one_of, whole
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.layout import shortened
from infobound.errors import DataError
from infobound.results.findings import Finding
from infobound.robustness.audit.attacks.rivals import Pool
from infobound.robustness.audit.draws import DRAWS
from infobound.robustness.audit.effort import ATTACKS, GRADIENT_ATTACKS, Effort
from infobound.robustness.audit.model import AuditedModel, Predictor
from infobound.robustness.audit.narrowing import Narrowing
from infobound.robustness.audit.outputs import in_text_order, output_classes
from infobound.robustness.audit.result import Audit
from infobound.robustness.audit.score import Score
from infobound.robustness.audit.scoring import score_part
from infobound.robustness.ceiling.held_out import first_rows, matching_test
from infobound.robustness.certified.opening import (
    PROBE_ROWS,
    is_predictor,
    open_model,
    probes_of,
    require_blind_to_length,
    require_its_columns,
)
from infobound.robustness.findings import Kind, found
from infobound.robustness.floor.job import finished_floor
from infobound.robustness.points import Points
from infobound.robustness.selection import pick_points
from infobound.robustness.threats.plain import PlainForm
from infobound.robustness.threats.threat import Threat, any_threat
from infobound.robustness.wording import reported

ORDER_ROWS = 1024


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
    thorough: bool = False,
    input_shape: Sequence[int] | None = None,
    mean: Any = None,
    std: Any = None,
    model_classes: Sequence[Any] | Mapping[Any, int] | None = None,
    order: int = 3,
    time_limit: float | None = None,
    seed: int = 0,
) -> Audit:
    """Attack every point, keep its worst loss, and set the mean beside the floor of the same points.

    model: what `train` returned or wrote; a torch module, a function or an exported program (or its file) that
        maps x / scale to logits, or to an object with `.logits`; or an object whose `predict_proba` takes flat
        rows of x, and whose `predict`, if it has one, decides what counts as an error. Images' channels are
        moved to the front if the model needs them there.
    data: the points to attack.
    classes, per_class: the first `per_class` rows of each of these classes; everything by default.
    threat: one budget or several. For a network from `train`, it and the points default to its training's.
    test: held-out data; by default `data.test`. It gives at most `per_class` points of each class.
    split: what the result calls `data`: "train", or "test" if the model has not seen it.
    attacks: the searches to run, where they suit the model. Moves toward the nearest points of other
        classes, the common points of the floor's certificate, and any exact worst case are always tried.
    steps, restarts, queries: of each gradient attack; of our PGD; of the searches by scores and through
        trees, for each point.
    thorough: run the costly attacks and bounds on every point. By default each goes on only while it finds something.
    input_shape: the shape in which the model takes one point.
    mean, std: the model gets (x / scale - mean) / std. Each is one number, one a channel or one a feature.
        Budgets stay in units of x / scale.
    model_classes: the class of each output, or the output of each class, as in {"cat": 281}. By default the
        outputs are the audited classes in sorted order, or, when there are more outputs than classes, output
        i is the class i. Numbers are sorted as text if the model plainly was trained so. Outputs
        of other classes stay in the softmax.
    batch_size, seed: how many points the model gets at once, and the seed of the searches.
    order: for the floor of more than two classes; see `loss_floor`.
    time_limit: seconds for that floor, and as many for the costly part of the proofs. By default each proof has
        60, and 0.1 more for each point.

    The measured loss is a lower estimate: a stronger attack may find more. It cannot be below the floor.
    Linear and max-affine models, ReLU networks and ensembles of trees also get a certified loss, which no
    attack can pass.

    Returns an `Audit`.

    >>> data = ib.Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1])
    >>> floor = ib.loss_floor(data, ib.Threat("l2", 0.5))
    >>> round(ib.audit(floor.classifier, data, floor.threat).score().robust_cross_entropy, 4)
    0.3466
    """
    data, seed = require_dataset(data), whole("seed", seed, 0)
    one_of("The split", split, ("train", "test"))
    attacks = tuple(dict.fromkeys([attacks] if isinstance(attacks, str) else attacks))
    for attack in attacks:
        one_of("The attack", attack, ATTACKS)
    counts = {"steps": steps, "restarts": restarts, "queries": queries, "batch_size": batch_size}
    effort = Effort(
        attacks, **{name: whole(name, count, 1) for name, count in counts.items()}, thorough=thorough
    )
    model = open_model(model)
    threat = trained_threat(model) if threat is None else any_threat(threat)
    if threat is None or not threat.budgets:
        raise DataError("Give the budgets to audit at (--epsilon), as in Threat('l2', [3, 4]).")
    if trained_threat(model):
        classes = model.classes if classes is None else classes
        if per_class is None and model.trained_with.get("fingerprint") == data.describe()["fingerprint"]:
            per_class = model.trained_with["per_class"]  # Other rows of this data are no training points.
    points, threat = pick_points(data, threat, classes, per_class)
    require_its_columns(model, points)
    parts = {split: data.take(np.sort(points.positions))}
    test = data.test if test is None else require_dataset(test)
    if test is not None:
        parts["held-out" if split == "test" else "test"] = _held_out(test, data, points, threat, per_class)

    form = PlainForm.of(threat, points)
    probes = form.into(probes_of(points))
    scores: list[Score] = []
    opened: AbstractContextManager[AuditedModel]
    normalisation: dict[str, Any] = {}
    if not is_predictor(model):
        from infobound.robustness.audit.torch_model import under_audit
        from infobound.robustness.networks.foreign.adapted import numbers

        if not trained_threat(model):
            normalisation = {"mean": numbers(mean, "--mean"), "std": numbers(std, "--std")}
        opened = under_audit(
            model, points, probes, form, input_shape, effort.batch_size, seed, **normalisation
        )
    else:
        opened = nullcontext(Predictor(model, data.scale, probes, form))
    if not normalisation and (mean is not None or std is not None):
        raise DataError(
            "--mean and --std are for a torch model or a function. A network from train normalises its own "
            "inputs, and predict_proba is given x as it is."
        )
    with opened as audited:
        first = audited.logits(probes)
        outputs = _output_classes(audited, first, points.classes, model_classes)
        narrowing = Narrowing(audited, probes, threat)
        require_blind_to_length(audited.own_logits, probes_of(points), form)
        findings = [*points.findings, *narrowing.findings, *[found(Kind.DIRECTIONS)] * form.is_angular]
        if audited.uncovered:
            findings.append(found(Kind.UNCOVERED_LAYER, layer=audited.uncovered))
        if audited.certified and time_limit is not None:
            audited.certified = audited.certified.replace(
                seconds=time_limit / len(parts) / len(threat.budgets)
            )
        is_unnamed = model_classes is None and audited.classes is None and points.classes.dtype.kind in "iu"
        if is_unnamed and (by_text := _in_text_order(audited, outputs, data, points)):
            outputs = by_text
            findings.append(found(Kind.TEXT_ORDER, outputs=shortened(outputs)))
        findings += audited.name_outputs(outputs, probes)
        if others := len(outputs) - len(points.classes):
            findings.append(found(Kind.OTHER_OUTPUTS, others=others, outputs=len(outputs)))
        steady = np.array_equal(audited.decisions(probes, first), audited.decisions(probes, first))
        if not (steady and np.allclose(first, audited.logits(probes), rtol=1e-4, atol=1e-4, equal_nan=True)):
            audited.is_random = True
            findings.append(found(Kind.RANDOM_MODEL, draws=DRAWS))
        floors = [finished_floor(part, threat, order, time_limit) for part in parts.values()]
        coded = [(form.points(floor.points), _codes(floor.points, outputs)) for floor in floors]
        pool = Pool(coded, seed)
        for name, floor, (_, codes) in zip(parts, floors, coded, strict=True):
            narrow = narrowing.floors(parts[name], order, time_limit)
            scores += score_part(name, audited, codes, floor, pool, effort, narrow)

    settings = {
        "data": data.describe(),
        **({} if test is None else {"test": test.describe()}),
        "model": audited.name,
        "weights": audited.fingerprint,
        "threat": threat.describe(),
        "scale": data.scale,
        **normalisation,
        "classes": points.classes,
        "per_class": per_class,
        "attacks": attacks,
        **counts,
        "thorough": bool(thorough),
        "order": order,
        "time_limit": time_limit,
        "device": str(audited.device),
        "seed": seed,
    }
    findings += _findings(scores, bool(trained_threat(model)), audited.is_random)
    return Audit(scores=tuple(scores), settings=settings, **reported(findings, data.notes))


def trained_threat(model: Any) -> Threat | None:
    recorded = getattr(model, "trained_with", {}).get("threat")
    return Threat(**recorded) if recorded else None


def _held_out(test: Dataset, data: Dataset, points: Points, threat: Threat, per_class: int | None) -> Dataset:
    """The first rows of each audited class. Test sets are small, so fewer than `per_class` will do."""
    test = matching_test(test, data)
    rows = first_rows(test, points.classes, per_class)
    if sum(len(own) > 0 for own in rows) < 2:
        raise DataError("The test data has fewer than two of the audited classes. Check its labels.")
    chosen = test.take(np.sort(np.concatenate(rows)))
    pick_points(chosen, threat)  # Bad values are refused now, not after the attacks on the training points.
    return chosen


def _output_classes(audited: AuditedModel, logits: np.ndarray, classes: np.ndarray, given: Any) -> list[str]:
    if logits.shape[:1] != (PROBE_ROWS,) or logits.ndim != 2:
        raise DataError(f"The model must return rows x classes, but {PROBE_ROWS} rows gave {logits.shape}.")
    return output_classes(
        logits.shape[1], classes, audited.classes if given is None else given, audited.titles
    )


def _in_text_order(
    audited: AuditedModel, outputs: list[str], data: Dataset, points: Points
) -> list[str] | None:
    rows = np.unique(np.linspace(0, len(points) - 1, ORDER_ROWS).astype(int))
    every = data.only_target().observed[0]
    if len(every) != len(outputs) != len(points.classes):
        return None
    answers = audited.own_logits(points.inputs(rows)).argmax(1)
    return in_text_order(outputs, every, points.classes[points.labels[rows]], answers)


def _codes(points: Points, outputs: list[str]) -> np.ndarray:
    """The position of each point's class among the model's outputs."""
    return np.array([outputs.index(str(name)) for name in points.classes])[points.labels]


def _findings(scores: Sequence[Score], trained: bool, is_random: bool) -> Iterator[Finding]:
    first = scores[0]
    for score in scores:
        for attack, error in score.failed.items():
            yield found(Kind.ATTACK_FAILED, score.split, attack=attack, epsilon=score.epsilon, error=error)
    searched = [score for score in scores if score.measured != "exact" and "exact" not in score.searched]
    searched = [score for score in searched if not score.searched.get("trees")]
    if any(not set(GRADIENT_ATTACKS) & set(score.attacks) for score in searched):
        yield found(Kind.NO_GRADIENTS)
    elif not is_random and any(
        sum(score.worst_found_by.get(name, 0) for name in GRADIENT_ATTACKS)
        + score.worst_found_by.get("clean", 0)
        < len(score.rows) / 2
        for score in searched
    ):
        yield found(Kind.MASKED_GRADIENTS)
    if first.near_chance and not trained:
        yield found(
            Kind.NEAR_CHANCE, first.split, error_rate=first.clean_error_rate, chance=first.constant_error_rate
        )
    if any(np.isinf(score.robust_cross_entropy) for score in scores):
        yield found(Kind.INFINITE_LOSS)
