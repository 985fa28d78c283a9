"""The effective PI: what a model would score if it were neither too sure nor too unsure of itself."""

import bisect
import functools
import operator
from collections.abc import Sequence

import numpy as np

from infobound.leakage.profiling.validation import HeldOut
from infobound.results import LN2, Estimate
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import log_likelihoods
from infobound.statistics.scoring import Logits, Scores

POWERS = np.concatenate([[0], 2 ** (np.arange(-28, 9) / 4)])


def effective_information(held_out: HeldOut) -> Estimate:
    """PI with the likelihood raised to its best power (Ito, Ueno and Homma), which changes no key rank.

    Each half of the traces is scored with the power that is best on the other half.
    """
    halves = [
        [(logits, traces.take(slice(half, None, 2))) for logits, traces in held_out.pieces] for half in (0, 1)
    ]
    powers = [_best_power(half) for half in halves]
    tempered = [
        (functools.partial(_tempered, logits, np.log(traces.prior), power), traces)
        for half, power in zip(halves, reversed(powers), strict=True)
        for logits, traces in half
    ]
    return HeldOut.of(held_out.method, tempered).scores.estimate()


def _raise(logits: np.ndarray, log_prior: np.ndarray, power: float) -> np.ndarray:
    return float(power) * logits + ((1 - power) * log_prior).astype(logits.dtype)


def _tempered(
    logits: Logits, log_prior: np.ndarray, power: float, x: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    return _raise(logits(x, codes), log_prior, power)


def _best_power(pieces: Sequence[tuple[Logits, Labelled]]) -> float:
    log_prior = np.log(pieces[0][1].prior)
    rows = max(8, min(4096, (1 << 21) // len(log_prior)) // len(pieces))
    some = [
        (logits, traces.take(slice(None, None, len(traces) // rows + 1)))
        for logits, traces in pieces
        if len(traces)
    ]
    blocks = [(logits(traces.x.read(), traces.codes), traces) for logits, traces in some]

    def information(power: float) -> float:
        parts = (
            Scores.of(
                (log_likelihoods(_raise(logits, log_prior, power), traces.codes) - log_prior[traces.codes])
                / LN2,
                traces,
            )
            for logits, traces in blocks
        )
        return functools.reduce(operator.add, parts).cumulants()[0]

    # The score is concave in the power, so bisection finds where it stops rising.
    peak = bisect.bisect(
        range(len(POWERS) - 1), False, key=lambda k: information(POWERS[k + 1]) <= information(POWERS[k])
    )
    return float(POWERS[peak])
