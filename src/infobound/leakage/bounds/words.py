"""The words behind targets that are Hamming weights. An attacker is free to use all that a word leaks."""

from dataclasses import replace

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.priors import choose_prior
from infobound.data.targets.parser import parse
from infobound.data.targets.tree import Operation
from infobound.errors import DataError
from infobound.leakage.profiling.gathering import Study
from infobound.statistics.labelled import Labelled

MAX_VALUES = 256


def word_of(target: Target, data: Dataset) -> Target | None:
    """What the target is the weight of, if that has few enough values for a mean each."""
    node = parse(target.expression, data.fields)[0] if target.expression else None
    if not isinstance(node, Operation) or node.name != "hw":
        return None
    try:
        (word,) = data.evaluate(str(node.operands[0]))
    except DataError:  # Wider than any target may be.
        return None
    return word if len(word.observed[0]) <= MAX_VALUES else None


def word_study(study: Study, data: Dataset) -> Study | None:
    """The same training traces, labelled by the target's word."""
    if (word := word_of(study.target, data)) is None:
        return None
    prior = choose_prior(word)
    train = Labelled(
        study.train.x, word.codes(prior.classes), prior.probabilities, prior.classes, prior.reweighted
    )
    return replace(study, target=word, prior=prior, train=train, test=None)
