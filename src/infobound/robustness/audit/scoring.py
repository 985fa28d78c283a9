"""All the attacks on one part of the data, budget by budget, and the checks of what they measured."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from infobound.robustness.audit.attacks.decisions import steering
from infobound.robustness.audit.attacks.rivals import Pool, toward_rivals
from infobound.robustness.audit.attacks.scores import ScoreSearch
from infobound.robustness.audit.attacks.transfer import transfer
from infobound.robustness.audit.draws import expected_figures
from infobound.robustness.audit.effort import Effort
from infobound.robustness.audit.model import AuditedModel
from infobound.robustness.audit.narrowing import collide, with_first_layer
from infobound.robustness.audit.proof import Proven
from infobound.robustness.audit.schedule import Schedule
from infobound.robustness.audit.score import ClassScore, Score
from infobound.robustness.audit.worst_case import AuditError, WorstCase
from infobound.robustness.floor.entry import BudgetFloor
from infobound.robustness.floor.result import Floor
from infobound.robustness.points import Points
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.plain import PlainForm

FLOOR_TOLERANCE = 1e-6


def score_part(
    split: str,
    audited: AuditedModel,
    codes: np.ndarray,
    floors: Floor[Points],
    pool: Pool,
    effort: Effort,
    narrow: Floor[Points] | None = None,
) -> Iterator[Score]:
    """The budgets rise, and share one record: an attack within a smaller budget is within a larger one.

    `narrow` holds the floors through the model's first layer.
    """
    form, points = audited.form, audited.form.points(floors.points)
    worst = WorstCase(audited.logits, audited.decisions, points, codes, form.plain)
    nearest = pool.nearest(points, codes)
    for epsilon, floor in zip(floors.budgets, floors.entries, strict=True):
        worst.threat, schedule = form.at(epsilon), Schedule(worst, pool, effort)
        worst.settled, worst.safe = np.full((2, len(points)), not epsilon)
        for candidates, members in floor.certificate.common_points(floors.points):
            worst.offer_common(candidates, members)
        schedule.searched["certificate"] = len(points)
        if narrow is not None:
            collide(schedule, narrow.at(epsilon))
        with schedule.attempt("rival", len(points)):
            toward_rivals(worst, pool, nearest)
        proven = None
        if audited.certified and not audited.is_random:
            proven = Proven(schedule, audited.certified, form)
            schedule.tighten = proven.tighten
        audited.search(schedule)
        schedule.tighten()
        unsearched = schedule.blind or effort.thorough or not audited.searches_by_scores
        if epsilon and unsearched and ("exact" not in schedule.searched or form.is_angular):
            _search_by_scores(schedule)
            if worst.overruled and worst.standing.any():
                _search_by_decisions(schedule, audited)
        figures = expected_figures(worst) if audited.is_random else _figures(worst)
        score = _score(
            split, schedule, floor, form, figures, proven.checked(audited.precision) if proven else None
        )
        if not audited.is_random:  # Only answers that several points share are sure to reach the floor.
            _require_above_floor(score)
        yield score if narrow is None else with_first_layer(score, narrow.at(epsilon))


def _search_by_scores(schedule: Schedule) -> None:
    worst, pool, effort = schedule.worst, schedule.pool, schedule.effort
    count, features = worst.points.x.shape
    if "transfer" in effort.attacks and 2 * features <= count * effort.queries:
        with schedule.attempt("transfer", count):
            if transfer(worst, pool, count * effort.queries // 10):
                schedule.trust("transfer")
    if "scores" in effort.attacks:
        schedule.while_it_pays(
            "scores",
            lambda chosen: ScoreSearch(worst, pool, chosen, effort.queries).run(),
            ~worst.settled,
        )


def _search_by_decisions(schedule: Schedule, audited: AuditedModel) -> None:
    """The highest loss need not change the label, so the standing points are searched again for that alone."""
    worst, chosen = schedule.worst, np.flatnonzero(schedule.worst.standing)
    if not {"transfer", "scores"} & set(schedule.effort.attacks):
        return
    with schedule.attempt("decisions", len(chosen)):
        scores = steering(worst, schedule.pool, audited.decision_scores)
        aimed = WorstCase(
            scores, worst.decisions, worst.points.take(chosen), worst.codes[chosen], worst.threat
        )
        search = Schedule(aimed, schedule.pool, schedule.effort)
        _search_by_scores(search)
        schedule.failed.update(search.failed)
        found = [aimed.fooling.get(point, inputs) for point, inputs in enumerate(aimed.worst)]
        worst.offer("decisions", chosen, np.array(found))


def _figures(worst: WorstCase) -> np.ndarray:
    return np.array([np.logaddexp(0, worst.clean_odds), worst.clean_wrong, worst.losses, worst.wrong])


def _score(
    split: str,
    schedule: Schedule,
    floor: BudgetFloor,
    form: PlainForm,
    figures: np.ndarray,
    certified: tuple[np.ndarray, np.ndarray] | None,
) -> Score:
    worst, points = schedule.worst, schedule.worst.points
    clean_loss, clean_error, loss, error = figures.mean(1).tolist()
    by_class = [
        ClassScore(label, len(rows), *figures[:, rows].mean(1).tolist())
        for label, rows in zip(points.classes.tolist(), points.by_class(), strict=True)
    ]
    adversarial = fooling = (form.back(worst.worst) * points.data_scale).reshape(
        len(points), *points.item_shape
    )
    if elsewhere := list(worst.fooling):
        fooling = adversarial.copy()
        fooling.reshape(len(points), -1)[elsewhere] = (
            form.back(np.array(list(worst.fooling.values()))) * points.data_scale
        )
    return Score(
        split=split,
        epsilon=floor.epsilon or Fraction(0),
        clean_cross_entropy=clean_loss,
        clean_error_rate=clean_error,
        robust_cross_entropy=loss,
        robust_error_rate=error,
        certified_cross_entropy=float(certified[0].mean()) if certified else None,
        certified_error_rate=float(certified[1].mean()) if certified else None,
        constant_cross_entropy=points.entropy,
        constant_error_rate=float(1 - points.counts.max() / len(points)),
        floor=floor.cross_entropy,
        floor_error_rate=floor.error_rate,
        guarantee=floor.guarantee,
        by_class=tuple(by_class),
        searched=dict(schedule.searched),
        failed=schedule.failed,
        worst_found_by=dict(Counter(worst.found_by).most_common()),
        rows=points.rows,
        labels=points.classes[points.labels],
        losses=figures[2],
        wrong=figures[3] > 0.5,
        adversarial=adversarial,
        fooling=fooling,
    )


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
