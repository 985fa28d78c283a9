"""What the floor at a budget shows beside its figures."""

import math
from collections.abc import Iterator

from infobound.results.findings import Finding
from infobound.robustness.findings import Kind, found
from infobound.robustness.floor.entry import BudgetFloor


def floor_findings(entry: BudgetFloor) -> Iterator[Finding]:
    epsilon, order, stopped = entry.epsilon, entry.order, entry.certificate.solution.stopped
    if entry.conflicts == 0:
        yield found(Kind.NO_CONFLICTS, epsilon=epsilon, points=len(entry.certificate.sample))
    if entry.guarantee != "exact" and stopped:
        yield found(Kind.ENDED_EARLY, epsilon=epsilon, reason=stopped)
    elif entry.guarantee != "exact":
        yield found(Kind.LOW_ORDER, epsilon=epsilon, order=order)
    if entry.capped:
        yield found(Kind.CAPPED, epsilon=epsilon, order=order, most=math.log(order))
    if entry.growth and entry.growth.rising:
        yield found(Kind.STILL_RISING, epsilon=epsilon, rise=entry.growth.rise)


def ceiling_findings(entry: BudgetFloor, confidence: float) -> Iterator[Finding]:
    if (limits := entry.ends(confidence)) is None:
        return
    least, most, fewest, most_errors = limits
    if least.value > most.value or fewest.value > most_errors.value:
        yield found(
            Kind.ENDS_CROSS, shown_at=entry.epsilon
        )  # It is about the data, so it holds at every budget.
    elif most.guarantee == "proven":
        yield found(Kind.CONSTANT_CEILING, epsilon=entry.epsilon)
