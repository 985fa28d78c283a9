"""How the two ends of the population's best loss read: the floor's limit below, and the ceiling above."""

from collections.abc import Iterator, Sequence

from infobound.results.rounding import rounded_down, rounded_up
from infobound.results.views import Cell, Column, NamedLimit, Series, Table
from infobound.robustness.floor.entry import BudgetFloor
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.features import in_words


def bracket_sentences(entry: BudgetFloor, confidence: float) -> Iterator[str]:
    threat = entry.certificate.threat
    if threat is None or (limits := entry.ends(confidence)) is None:
        return
    least, most, fewest, most_errors = (limit.value for limit in limits)
    attack = f"Under {threat.norm} attack at epsilon {format_budget(threat.epsilon)}"
    attack += " times each feature's own budget" * bool(threat.feature_budgets)
    attack += f", with {in_words(threat.fixed)} fixed" if threat.fixed else ""
    yield (
        f"{attack}, the best cross-entropy that any classifier can have on this population lies between "
        f"{rounded_down(least)} and {rounded_up(most)} nat, and the best error rate between "
        f"{rounded_down(fewest)} and {rounded_up(most_errors)} (each at {100 * confidence:g}% confidence)."
    )


def ceiling_limits(entry: BudgetFloor, place: str) -> Iterator[NamedLimit]:
    if ceiling := entry.ceiling:
        yield NamedLimit(
            f"{place}best population cross-entropy at most (nat)", ceiling.cross_entropy, "upper"
        )
        yield NamedLimit(f"{place}best population error rate at most", ceiling.error_rate, "upper")


def ceiling_facts(entry: BudgetFloor) -> list[tuple[str, str]]:
    return [("Held out for the ceiling", "; ".join(entry.ceiling.sources))] if entry.ceiling else []


def bracket_tables(entries: Sequence[BudgetFloor], confidence: float) -> Iterator[Table]:
    brackets: list[list[Cell]] = []
    models: list[list[Cell]] = []
    for entry in entries:
        if entry.ceiling and entry.epsilon is not None and (limits := entry.ends(confidence)):
            budget, loss = format_budget(entry.epsilon), entry.ceiling.held_out_loss
            brackets.append([budget, *(limit.value for limit in limits)])
            models.append(
                [
                    budget,
                    entry.ceiling.model.description,
                    loss.value,
                    loss.se,
                    entry.ceiling.held_out_error.value,
                ]
            )
    columns = [
        Column("Loss at least (nat)", 4, "lower"),
        Column("at most", 4, "upper"),
        Column("Error rate at least", 4, "lower"),
        Column("at most", 4, "upper"),
    ]
    title = f"The best classifier on the population, each range at {100 * confidence:g}% confidence"
    yield Table(title, [Column("Epsilon"), *columns], brackets)
    columns = [Column("Model"), Column("Loss (nat)", 4), Column("se", 4), Column("Error rate", 4)]
    yield Table("The certified model on the held-out points", [Column("Epsilon"), *columns], models)


def ceiling_series(entries: Sequence[BudgetFloor], measure: str, level: str) -> list[Series]:
    """The ceiling of "cross_entropy" or "error_rate" against the budget, if there is one."""
    found = [
        (float(e.epsilon or 0), getattr(e.ceiling, measure).value)
        for e in entries
        if hasattr(e.ceiling, measure)
    ]
    if not found:
        return []
    budgets, values = zip(*found, strict=True)
    return [
        Series(
            f"population, {level} ceiling", budgets, values, style="dashed" if len(found) > 1 else "points"
        )
    ]
