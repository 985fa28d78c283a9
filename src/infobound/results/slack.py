"""How far the best loss on a sample can lie above the best loss on the population."""

import math

from infobound.checks import surprise
from infobound.errors import DataError


def sample_optimum_slack(classes: int, rows: int, delta: float) -> float:
    """The t, in nats, with L* >= L_N - t at probability 1 - delta.

    L_N is the least mean log-loss of any classifier on N i.i.d. rows, with or without an attacker, and L* is
    the same on the population. With Q classes,

        t = min(1 + ln N, sqrt(8 (Q - 1))) * sqrt(ln(1 / delta) / (2 N)).

    The first factor is McDiarmid's: one more row raises N L_N by between 0 and 1 + ln N. The second is
    Chernoff's, for N >= ln(1 / delta): the best classifier beats the uniform one, so E[1 / q] <= Q.
    """
    if classes < 2 or rows < 1:
        raise DataError(f"The limit needs at least 2 classes and 1 row, not {classes} and {rows}.")
    log_odds = surprise(delta)
    spread = 1 + math.log(rows)
    if rows >= log_odds:
        spread = min(spread, math.sqrt(8 * (classes - 1)))
    return spread * math.sqrt(log_odds / (2 * rows))
