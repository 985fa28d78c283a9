"""What to evaluate, where the user has not said."""

import contextlib
from dataclasses import dataclass

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.errors import DataError

USUAL = {
    "the S-box outputs of AES's first round": "first_sbox=hw(sbox(plaintext ^ key))",
    "the register changes of AES's last round": (
        "last_change=hw(inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext))"
    ),
    "the S-box inputs of AES's last round": "last_sbox=hw(inv_sbox(ciphertext ^ last_key))",
}


@dataclass(frozen=True, eq=False)
class Family:
    """Targets that are tried together, in the training and the test traces."""

    name: str
    targets: tuple[Target, ...]
    test_targets: tuple[Target, ...]
    definition: str | None = None


def families(data: Dataset, test: Dataset | None) -> list[Family]:
    """The data's own targets; and unless those were computed, the usual ones that its fields allow."""
    found = []
    if data.targets:
        found.append(Family("the given targets", data.targets, () if test is None else test.targets))
    if any(target.expression for target in data.targets):
        return found
    for name, expression in USUAL.items():
        if "key" in data.fields and data.fields["key"][0].size > 16:
            expression = expression.replace("^ key", "^ key[:16]")
        with contextlib.suppress(DataError):  # A field is missing, or holds something else.
            targets = data.evaluate(expression)
            if all(len(target.observed[0]) > 2 for target in targets):
                found.append(
                    Family(name, targets, () if test is None else test.evaluate(expression), expression)
                )
    return found


def with_targets(data: Dataset, test: Dataset | None, chosen: list[Family]) -> Dataset:
    """The data with these families' targets, and with the test traces as its test part."""
    if test is not None:
        test = test.replace(targets=tuple(target for family in chosen for target in family.test_targets))
    return data.replace(targets=tuple(target for family in chosen for target in family.targets), test=test)
