"""What to evaluate, where the user has not said."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.targets.usual import Word, usual_words
from infobound.errors import DataError


@dataclass(frozen=True, eq=False)
class Family:
    """Targets that are tried together, in the training and the test traces.

    words: for a usual family of Hamming weights, the bytes themselves. main: see `Word`.
    """

    name: str
    targets: tuple[Target, ...]
    test_targets: tuple[Target, ...]
    definition: str | None = None
    words: "Family | None" = None
    main: bool = False

    def only(self, places: Sequence[int]) -> "Family":
        targets, tests = (
            tuple(each[place] for place in places if each) for each in (self.targets, self.test_targets)
        )
        return replace(self, targets=targets, test_targets=tests)


def _usual(usual: Word, data: Dataset, test: Dataset | None) -> Family:
    def family(text: str, words: Family | None) -> Family:
        return Family(
            usual.description,
            data.evaluate(text),
            () if test is None else test.evaluate(text),
            text,
            words,
            usual.main,
        )

    word = usual.on(data.fields)
    weights = family(f"{usual.name}=hw({word})", family(f"{usual.name}={word}", None))
    if any(len(target.observed[0]) <= 2 for target in weights.targets):
        raise DataError("Their values hardly vary from trace to trace.")
    return weights


def takes_usual(data: Dataset) -> bool:
    """Stored labels do not say what is attacked, as a computed target does."""
    return not any(target.expression for target in data.targets)


def families(data: Dataset, only_main: bool = False) -> list[Family]:
    """The data's own targets; and unless those were computed, the usual ones that its fields allow."""
    found, test = [], data.test
    if data.targets:
        found.append(Family("the given targets", data.targets, () if test is None else test.targets))
    usual = []
    for word in usual_words(data.fields) if takes_usual(data) else ():
        with contextlib.suppress(DataError):  # A field is missing, or holds something else.
            usual += [_usual(word, data, test)] if word.main or not only_main else []
    return found + usual * any(family.main for family in usual)


def obstacle(data: Dataset) -> str:
    """Why there is no family, and what would give one."""
    for word in usual_words(data.fields):
        if word.main and "key" in data.fields:
            try:
                _usual(word, data, None)
            except DataError as error:
                return (
                    f"The fields do not give {word.description}. {error} For another cipher, give --target."
                )
            try:
                _usual(word, data, data.test)
            except DataError as error:
                lack = f"The fields of the test traces do not give {word.description}."
                return f"{lack} {error} Add them with --test-field."
    return (
        "The capture needs labels, or a varying plaintext or ciphertext of AES. "
        "Add them with --field plaintext=FILE and --field key=HEX, or give --target or --y."
    )


def with_targets(chosen: list[Family], data: Dataset) -> Dataset:
    """The data with these families' targets, in its test part too."""
    if (test := data.test) is not None:
        test = test.replace(targets=tuple(target for family in chosen for target in family.test_targets))
    return data.replace(targets=tuple(target for family in chosen for target in family.targets), test=test)
