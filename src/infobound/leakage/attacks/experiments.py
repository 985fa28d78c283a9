"""Many attacks on one key part, each on a random order of the same traces."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from infobound.data.targets.evaluation import Fields
from infobound.data.targets.keys import KeyPart, labels_under_guesses
from infobound.data.targets.tree import inputs_of
from infobound.leakage.attacks.ghosts import ALIKE, FEW
from infobound.runtime.jit import jit
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import block_rows, log_softmax
from infobound.statistics.scoring import Logits

MISFIT_LEVEL = 1e-4


class Evidence(NamedTuple):
    """guesses: rows x guesses of log-likelihoods, with the prior removed.

    pairing: what each row's own label gains over the labels of other rows, less what that label gains on any row.
        If traces and labels are independent, its mean is 0, whatever the model's bias.
    """

    guesses: np.ndarray
    pairing: np.ndarray

    def beats_chance(self, independent_rows: float, level: float) -> bool:
        # The root mean square, since the deviation of a few skewed values would overstate their mean.
        spread = math.sqrt(np.square(self.pairing).mean())
        return bool(self.pairing.mean() * math.sqrt(independent_rows) > -ndtri(level) * spread + 1e-5)


def evidence_for(logits: Logits, traces: Labelled, part: KeyPart, fields: Fields) -> Evidence:
    """A class unknown to the model counts as neutral."""
    evidence, classes = np.empty((len(traces), part.guesses), np.float32), traces.classes
    # The column of each value from one below the classes to one above. Unknown ones take an added column of zeros.
    below = int(classes[0]) - 1
    columns = np.full(int(classes[-1]) - below + 2, len(classes))
    columns[classes.astype(np.int64) - below] = np.arange(len(classes))
    shares, pairing = traces.counts() / len(traces), np.empty(len(traces))

    def fill(span: slice) -> np.ndarray:
        ratios = np.zeros((span.stop - span.start, len(classes) + 1), np.float32)
        block = logits(traces.x.take(span).read_finite(), traces.codes[span])
        ratios[:, :-1] = log_softmax(block) - np.log(traces.prior)
        guessed = labels_under_guesses(
            part, {leaf.field: fields[leaf.field][span] for leaf in inputs_of(part.node)}
        )
        places = columns.take(np.subtract(guessed, below, dtype=np.int64), mode="clip")
        evidence[span] = np.take_along_axis(ratios, places, 1)
        pairing[span] = ratios[np.arange(len(ratios)), traces.codes[span]] - ratios[:, :-1] @ shares
        return ratios[:, :-1].sum(axis=0, dtype=np.float64)

    rows = block_rows(max(part.guesses, len(classes)), traces.x.shape[1])
    usual = sum(ordered_map(fill, spans(len(traces), rows), local=True), np.zeros(len(classes)))
    usual /= len(traces)
    return Evidence(evidence, pairing - (usual - usual @ shares)[traces.codes])


def better_guess(evidence: np.ndarray, independent_rows: float) -> tuple[int, bool] | None:
    """A guess that beats the stated key, guess 0, by more than luck allows; and whether it is no ghost."""
    totals = evidence.sum(axis=0, dtype=np.float64)
    best = int(totals.argmax())
    leads = evidence[:, best].astype(np.float64) - evidence[:, 0]
    least = -ndtri(MISFIT_LEVEL / evidence.shape[1])
    clear = independent_rows >= 30 and leads.mean() * math.sqrt(independent_rows) > least * leads.std() + 1e-4
    others = np.delete(totals, best)
    stands_out = totals[best] - others.mean() > least * others.std()
    return (best, bool(stands_out or not _unlike_the_rest(evidence, best))) if clear else None


def _unlike_the_rest(evidence: np.ndarray, guess: int) -> bool:
    """Whether a right guess would stand out from all the others.

    Another leak of the public input puts some guess ahead by more than noise allows, but spreads the others too.
    """
    if evidence.shape[1] <= FEW:
        return False
    some = evidence[: max(256, (1 << 20) // evidence.shape[1])]
    some = some - some.mean(axis=1, keepdims=True)
    some -= some.mean(axis=0)
    some /= np.maximum(np.linalg.norm(some, axis=0), 1e-30)
    return bool(np.delete(some[:, guess] @ some, guess).max() <= ALIKE)


@jit
def _attack(
    evidence: np.ndarray, order: np.ndarray, counts: np.ndarray, slots: np.ndarray, leads: np.ndarray
) -> np.ndarray:
    """After each count of traces, how many guesses beat the true key (guess 0), and how many tie with it.

    Where a count has a slot among the `leads`, that gets each guess's lead over the true key.
    """
    totals = np.zeros(evidence.shape[1])
    outcome = np.zeros((len(counts), 2))
    used = 0
    for step in range(len(counts)):
        while used < counts[step]:
            line = evidence[order[used]]
            for guess in range(len(totals)):
                totals[guess] += line[guess]
            used += 1
        rounding, ahead, tied = 1e-9 * used, 0, -1
        for guess in range(len(totals)):
            ahead += totals[guess] - totals[0] > rounding
            tied += abs(totals[guess] - totals[0]) <= rounding
        outcome[step] = ahead, tied
        if 0 <= slots[step] < len(leads):
            for guess in range(len(totals)):
                lead = totals[guess] - totals[0]
                leads[slots[step], guess] = lead if abs(lead) > rounding else 0
    return outcome


class Outcomes(NamedTuple):
    """ranks, wins: attacks x counts. A win shared with others counts as its share.

    leads: of each guess over the true one, for the plan's `ranked` attacks and counts.
    """

    ranks: np.ndarray
    wins: np.ndarray
    leads: np.ndarray


@dataclass(frozen=True, eq=False)
class Plan:
    """The attacks that every part undergoes, on the same orders, so that their outcomes can be joined.

    ranked, ranked_counts: the first so many attacks also rank the full key, at some of the `counts`.
    """

    attacks: int
    counts: np.ndarray
    seed: int
    ranked: int
    ranked_counts: np.ndarray

    def run(self, evidence: np.ndarray) -> Outcomes:
        leads = np.empty((self.ranked, len(self.ranked_counts), evidence.shape[1]), np.float32)
        slots = np.where(
            np.isin(self.counts, self.ranked_counts), self.ranked_counts.searchsorted(self.counts), -1
        )
        nowhere = np.empty((0, 0), np.float32)

        def attack(number: int) -> np.ndarray:
            order = np.random.default_rng([self.seed, number]).choice(
                len(evidence), self.counts[-1], replace=False
            )
            return _attack(
                evidence, order, self.counts, slots, leads[number] if number < self.ranked else nowhere
            )

        ahead, tied = np.moveaxis(np.array(list(ordered_map(attack, range(self.attacks), local=True))), -1, 0)
        return Outcomes(1 + ahead + tied / 2, (ahead == 0) / (1 + tied), leads)
