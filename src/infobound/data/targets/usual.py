"""The bytes of AES that devices usually leak, which are tried where no target is named."""

from typing import NamedTuple

from infobound.data.targets.evaluation import Fields


class Word(NamedTuple):
    """public: the field that it reads beside the key."""

    name: str
    description: str
    public: str
    expression: str

    def on(self, fields: Fields) -> str:
        """The first round takes only the first 16 bytes of a longer key."""
        long_key = "key" in fields and fields["key"][0].size > 16
        return self.expression.replace("^ key", "^ key[:16]") if long_key else self.expression


USUAL_WORDS = (
    Word("first_sbox", "the S-box outputs of AES's first round", "plaintext", "sbox(plaintext ^ key)"),
    Word(
        "last_change",
        "the register changes of AES's last round",
        "ciphertext",
        "inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext)",
    ),
    Word(
        "last_sbox", "the S-box inputs of AES's last round", "ciphertext", "inv_sbox(ciphertext ^ last_key)"
    ),
)
