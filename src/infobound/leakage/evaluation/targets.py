"""What to evaluate, where the user has not said."""

import contextlib
from dataclasses import dataclass

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.errors import DataError

USUAL = {
    "the S-box outputs of AES's first round": ("first_sbox", "sbox(plaintext ^ key)"),
    "the register changes of AES's last round": (
        "last_change",
        "inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext)",
    ),
    "the S-box inputs of AES's last round": ("last_sbox", "inv_sbox(ciphertext ^ last_key)"),
}


@dataclass(frozen=True, eq=False)
class Family:
    """Targets that are tried together, in the training and the test traces.

    words: for a usual family of Hamming weights, the bytes themselves.
    """

    name: str
    targets: tuple[Target, ...]
    test_targets: tuple[Target, ...]
    definition: str | None = None
    words: "Family | None" = None


def _usual(name: str, data: Dataset, test: Dataset | None) -> Family:
    short, word = USUAL[name]
    if "key" in data.fields and data.fields["key"][0].size > 16:
        word = word.replace("^ key", "^ key[:16]")

    def family(text: str, words: Family | None) -> Family:
        return Family(name, data.evaluate(text), () if test is None else test.evaluate(text), text, words)

    weights = family(f"{short}=hw({word})", family(f"{short}={word}", None))
    if any(len(target.observed[0]) <= 2 for target in weights.targets):
        raise DataError("Their values hardly vary from trace to trace.")
    return weights


def families(data: Dataset, test: Dataset | None) -> list[Family]:
    """The data's own targets; and unless those were computed, the usual ones that its fields allow."""
    found = []
    if data.targets:
        found.append(Family("the given targets", data.targets, () if test is None else test.targets))
    for name in () if any(target.expression for target in data.targets) else USUAL:
        with contextlib.suppress(DataError):  # A field is missing, or holds something else.
            found.append(_usual(name, data, test))
    return found


def obstacle(data: Dataset, test: Dataset | None) -> str:
    """Why there is no family, and what would give one."""
    for name, (_, word) in USUAL.items():
        if "key" in data.fields and any(
            field in data.fields for field in ("plaintext", "ciphertext") if field in word
        ):
            try:
                _usual(name, data, None)
            except DataError as error:
                return f"The fields do not give {name}. {error} For another cipher, give --target."
            try:
                _usual(name, data, test)
            except DataError as error:
                return (
                    f"The fields of the test traces do not give {name}. {error} Add them with --test-field."
                )
    return (
        "The capture needs labels, or a varying plaintext or ciphertext of AES. "
        "Add them with --field plaintext=FILE and --field key=HEX, or give --target or --y."
    )


def with_targets(data: Dataset, test: Dataset | None, chosen: list[Family]) -> Dataset:
    """The data with these families' targets, and with the test traces as its test part."""
    if test is not None:
        test = test.replace(targets=tuple(target for family in chosen for target in family.test_targets))
    return data.replace(targets=tuple(target for family in chosen for target in family.targets), test=test)
