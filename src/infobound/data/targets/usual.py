"""The bytes of AES that devices usually leak, which are tried where no target is named."""

import re
from typing import NamedTuple

from infobound.data.targets.evaluation import Fields


class Word(NamedTuple):
    """public: the field that it reads beside the key."""

    name: str
    description: str
    public: str
    expression: str

    def on(self, fields: Fields) -> str:
        """Of a longer field, such as the key of AES-256, a round takes the first 16 bytes."""
        expression = self.expression
        for name in "plaintext", "key":
            if name in fields and fields[name][0].size > 16:
                expression = re.sub(rf"\b{name}\b", f"{name}[:16]", expression)
        return expression


FIRST_SBOX = Word(
    "first_sbox", "the S-box outputs of AES's first round", "plaintext", "sbox(plaintext ^ key)"
)
LAST_CHANGE = Word(
    "last_change",
    "the register changes of AES's last round",
    "ciphertext",
    "inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext)",
)
LAST_SBOX = Word(
    "last_sbox", "the S-box inputs of AES's last round", "ciphertext", "inv_sbox(ciphertext ^ last_key)"
)
USUAL_WORDS = FIRST_SBOX, LAST_CHANGE, LAST_SBOX
