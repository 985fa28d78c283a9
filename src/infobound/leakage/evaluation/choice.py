"""Which families of targets a device leaks, and whether by their Hamming weights or by something else of them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infobound.data.matrix import Index
from infobound.data.targets.keys import key_inputs
from infobound.data.targets.parser import parse
from infobound.data.targets.tree import Input
from infobound.leakage.bounds.rivals import RIVAL
from infobound.leakage.budget import Budget
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.evaluation.peaks import peaks
from infobound.leakage.evaluation.targets import Family
from infobound.models.templates.pairs.search import hidden_beyond_weight


class _Peak(NamedTuple):
    """The share of a sample's variance that one byte of a family explains, at the best of these `samples`."""

    signal: float
    family: Family
    word: int
    samples: np.ndarray


def choose(
    tried: Sequence[Family], capture: Capture, columns: Index, budget: Budget
) -> tuple[list[Family], list[Family]]:
    """The families to bound, each as weights or as bytes, and those passed over.

    A family is kept if, for some byte of the key, its peak rivals that of any family.
    """
    owners = [family for family in tried if family.words for _ in family.targets]
    if not owners:
        return list(tried), []
    words = tuple(word for family in tried if family.words for word in family.words.targets)
    capture = capture.with_data(lambda data: data.replace(targets=words, test=None))
    best: dict[Input, float] = {}
    rivals: dict[str | None, _Peak] = {}  # By expression, since some bytes of two families are the same.
    for peak in sorted(_peaks(capture, owners, columns), key=lambda peak: -peak.signal):
        text = words[peak.word].expression
        leaves = key_inputs(parse(text or "", capture.data.fields)[0])
        if text not in rivals and peak.signal > RIVAL * min(best.get(leaf, 0) for leaf in leaves):
            tested = capture.key_test(peak.word, peak.samples[:, None], len(columns), budget)
            if tested is None or tested.leak == "own":
                rivals[text], best = peak, dict.fromkeys(leaves, peak.signal) | best

    def signal(form: Family | None) -> float:
        return sum(peak.signal for peak in rivals.values() if peak.family is form)

    totals = {family: signal(family) + signal(family.words) for family in tried if family.words}
    # Without a peak of theirs, the main families' leak may still be masked, or spread too thinly for one sample.
    unseen = not (top := max((total for family, total in totals.items() if family.main), default=0))
    added = _with_added_shares(capture, owners, columns) if unseen else set()
    chosen, passed_over = [], []
    for family in tried:
        as_words = family.words and (family in added or signal(family.words) > signal(family))
        form = family.words if family.words and as_words else family
        # The leading families keep their silent bytes too, which may be masked.
        if (
            family.words is None
            or (family.main and totals[family] == top)
            or 0 < totals[family] == max(totals.values())
        ):
            chosen.append(form)
        elif totals[family]:
            own = [
                peak.word - owners.index(family) for peak in rivals.values() if owners[peak.word] is family
            ]
            chosen.append(form.only(sorted(own)))
        else:
            passed_over.append(family)
    return chosen, passed_over


def _with_added_shares(capture: Capture, owners: Sequence[Family], columns: Index) -> set[Family]:
    """The main families of which pairs of samples leak the bytes, and hardly their weights."""
    places, data = [place for place, family in enumerate(owners) if family.main], capture.data
    inputs = [few.words(few.fields) if (few := capture.few_keys[place]) else None for place in places]
    hidden = hidden_beyond_weight(
        data.x.take_columns(columns),
        [capture.targets[place].values for place in places],
        [np.empty((len(data), 0), np.uint8) if each is None else each for each in inputs],
    )
    return {owners[place] for place in itertools.compress(places, hidden)}


def _peaks(capture: Capture, owners: Sequence[Family], columns: Index) -> list[_Peak]:
    # Free means cannot tell a byte from a function of it, nor under few keys from the public input.
    free = [family.main and not capture.few_keys[word] for word, family in enumerate(owners)]
    return [
        _Peak(peak.signal, family if peak.by_weight else family.words or family, word, peak.samples)
        for word, (family, peak) in enumerate(zip(owners, peaks(capture, columns, free), strict=True))
    ]
