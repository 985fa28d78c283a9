"""Many attacks on one key part, each on a random order of the same traces."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infobound.data.targets.evaluation import Fields
from infobound.data.targets.keys import KeyPart, labels_under_guesses
from infobound.runtime.jit import jit
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.bases import mean_bases
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import block_rows, log_softmax
from infobound.statistics.scoring import Logits


class Evidence(NamedTuple):
    """guesses: rows x guesses of log-likelihoods, with the prior removed.

    expected: rows x functions of the label, as the model expects them. The key test takes these for samples.
    """

    guesses: np.ndarray
    expected: np.ndarray


def evidence_for(logits: Logits, traces: Labelled, part: KeyPart, fields: Fields) -> Evidence:
    """A class unknown to the model counts as neutral."""
    evidence, classes = np.empty((len(traces), part.guesses), np.float32), traces.classes
    # The column of each value from one below the classes to one above. Unknown ones take an added column of zeros.
    below = int(classes[0]) - 1
    columns = np.full(int(classes[-1]) - below + 2, len(classes))
    columns[classes.astype(np.int64) - below] = np.arange(len(classes))
    bases = [basis for basis in mean_bases(classes).values() if basis is not None] or [classes[:, None]]
    functions = (np.hstack(bases) * traces.prior[:, None]).astype(np.float32)
    expected = np.empty((len(traces), functions.shape[1]))

    def fill(span: slice) -> None:
        ratios = np.zeros((span.stop - span.start, len(classes) + 1), np.float32)
        block = logits(traces.x.take(span).read_finite(), traces.codes[span])
        ratios[:, :-1] = log_softmax(block) - np.log(traces.prior)
        guessed = labels_under_guesses(part, {name: values[span] for name, values in fields.items()})
        places = columns.take(np.subtract(guessed, below, dtype=np.int64), mode="clip")
        evidence[span] = np.take_along_axis(ratios, places, 1)
        expected[span] = np.exp(ratios[:, :-1]) @ functions

    rows = block_rows(max(part.guesses, len(classes)), traces.x.shape[1])
    list(ordered_map(fill, spans(len(traces), rows), local=True))
    return Evidence(evidence, expected)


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

    def order(self, attack: int, rows: int) -> np.ndarray:
        return np.random.default_rng([self.seed, attack]).choice(rows, self.counts[-1], replace=False)

    def run(self, evidence: np.ndarray) -> Outcomes:
        leads = np.empty((self.ranked, len(self.ranked_counts), evidence.shape[1]), np.float32)
        slots = np.where(
            np.isin(self.counts, self.ranked_counts), self.ranked_counts.searchsorted(self.counts), -1
        )
        nowhere = np.empty((0, 0), np.float32)

        def attack(number: int) -> np.ndarray:
            order = self.order(number, len(evidence))
            return _attack(
                evidence, order, self.counts, slots, leads[number] if number < self.ranked else nowhere
            )

        ahead, tied = np.moveaxis(np.array(list(ordered_map(attack, range(self.attacks), local=True))), -1, 0)
        return Outcomes(1 + ahead + tied / 2, (ahead == 0) / (1 + tied), leads)
