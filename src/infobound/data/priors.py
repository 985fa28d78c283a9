"""The one prior that serves in the score, in Bayes' rule and as the law of the labels."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from infobound.checks import one_of
from infobound.data.labels import Law, Target, binomial_law, uniform_law
from infobound.errors import DataError

PRIORS = ("auto", "uniform", "binomial", "empirical")
REJECTION_LEVEL = 0.001
MAX_UNSEEN_MASS = 0.01


@dataclass(frozen=True, eq=False)
class Prior(Law):
    """A law, and whether the training and test labels depart from it, so that their rows must be weighed."""

    reweighted: bool = False
    test_reweighted: bool = False
    notes: tuple[str, ...] = ()


def _counts(target: Target, classes: np.ndarray) -> np.ndarray:
    observed, counts = target.observed
    full = np.zeros(len(classes), np.int64)
    full[np.searchsorted(classes, observed)] = counts
    return full


def follows(target: Target, law: Law, law_rows: float = math.inf) -> bool:
    """Pearson's test of the labels against a law, which may itself come from `law_rows` other labels."""
    if not np.isin(target.observed[0], law.classes).all():
        return False
    counts = _counts(target, law.classes)
    rows = counts.sum()
    expected = rows * law.probabilities
    rare = expected < min(5, expected.max() / 2)  # A rare class on its own would break the chi-squared law.
    if rare.any():
        order = np.argsort(expected, kind="stable")
        merged = max(
            int(rare.sum()), min(int(np.cumsum(expected[order]).searchsorted(5)) + 1, len(order) - 1)
        )
        cells = np.maximum(np.arange(len(order)) - merged + 1, 0)
        counts, expected = np.bincount(cells, counts[order]), np.bincount(cells, expected[order])
    statistic = ((counts - expected) ** 2 / expected).sum() / (1 - rows / law_rows)
    return len(counts) < 2 or bool(chdtrc(len(counts) - 1, statistic) >= REJECTION_LEVEL)


def _binomial(target: Target, classes: np.ndarray) -> Law:
    if classes.dtype.kind not in "iu" or classes[0] < 0 or classes[-1] > 64:
        raise DataError(
            f"A binomial prior needs Hamming weights, but '{target.name}' runs from {classes[0]} to {classes[-1]}."
        )
    # The mean weight is half the word's width, which the largest weight seen may not reach.
    return binomial_law(max(int(classes[-1]), round(2 * float(target.values.mean()))))


def _named_law(target: Target, name: str, classes: np.ndarray) -> Law:
    if target.law is not None and target.law.name == name:
        return target.law
    return _binomial(target, classes) if name == "binomial" else uniform_law(classes)


def _check_weighable(target: Target, law: Law, which: str) -> None:
    counts = np.bincount(target.codes(law.classes), minlength=len(law.classes))
    if (unseen := law.probabilities[counts == 0].sum()) > MAX_UNSEEN_MASS:
        raise DataError(
            f"The {which} labels of '{target.name}' do not follow the {law.name} prior, and lack "
            f"{(counts == 0).sum()} classes that hold {unseen:.0%} of it, so no weighting can mend that. "
            + ("Use --prior empirical." if which == "training" else "Use test traces that cover the classes.")
        )


def check_classes(target: Target) -> None:
    classes = target.observed[0]
    if len(classes) < 2:
        raise DataError(
            f"'{target.name}' is {classes[0]} in every row. With one class there is nothing to learn."
        )


def choose_prior(target: Target, name: str = "auto", test: Target | None = None) -> Prior:
    """The named prior. "auto" is the law that the target implies unless its labels reject it."""
    one_of("The prior", name, PRIORS)
    classes = target.observed[0]
    check_classes(target)
    if test is not None:
        if (classes.dtype.kind == "U") != (test.values.dtype.kind == "U"):
            raise DataError("The training and test labels must both be numbers, or both be text.")
        classes = np.union1d(classes, test.observed[0])
    notes = []
    law = None if name == "empirical" else target.law if name == "auto" else _named_law(target, name, classes)
    if (
        name == "auto"
        and law is not None
        and not (follows(target, law) and np.isin(classes, law.classes).all())
    ):
        notes.append(
            f"The labels of '{target.name}' do not follow the {law.name} law that it implies "
            f"({len(classes)} of {len(law.classes)} values occur), so their observed frequencies are the prior."
        )
        law = None
    if law is None:
        law, test_reweighted = _empirical(target, test, classes)
        reweighted = False
    else:
        reweighted, test_reweighted = not follows(target, law), test is not None and not follows(test, law)
    for labels, weighed, which in (target, reweighted, "training"), (test, test_reweighted, "test"):
        if labels is not None and weighed:
            _check_weighable(labels, law, which)
            notes.append(
                f"The {which} labels of '{target.name}' depart from the {law.name} prior, "
                "and are weighed to match it."
            )
    return Prior(law.name, law.classes, law.probabilities, reweighted, test_reweighted, tuple(notes))


def _empirical(target: Target, test: Target | None, classes: np.ndarray) -> tuple[Law, bool]:
    """The training frequencies, and whether the test labels depart from them."""
    counts = _counts(target, classes)
    departs = False
    if test is not None:
        both = counts + _counts(test, classes)
        departs = not follows(test, Law("empirical", classes, both / both.sum()), both.sum())
        if departs and counts[classes.searchsorted(test.observed[0])].min() == 0:
            raise DataError(
                f"The test labels of '{target.name}' follow another law than the training labels, and include "
                f"{classes[counts == 0][0]}, which no training trace has. Check that both mean the same."
            )
    counts = np.maximum(counts, 0.5)  # A class that only the test traces show still needs a probability.
    return Law("empirical", classes, counts / counts.sum()), departs
