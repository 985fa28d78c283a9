"""The bytes of AES that devices usually leak, which are tried where no target is named."""

import re
from typing import NamedTuple

import numpy as np

from infobound.data.targets.ciphers import aes
from infobound.data.targets.evaluation import Fields

CHECKED_ROWS = 8
_OTHER = {"plaintext": "ciphertext", "ciphertext": "plaintext"}


class Word(NamedTuple):
    """public: the field that it reads beside the key. main: it is bounded even where nothing shows a leak."""

    name: str
    description: str
    public: str
    expression: str
    main: bool = False

    def on(self, fields: Fields) -> str:
        """Of a longer field, such as the key of AES-256, a round takes the first 16 bytes."""
        expression = self.expression
        for name in "plaintext", "ciphertext", "key":
            if name in fields and fields[name][0].size > 16:
                expression = re.sub(rf"\b{name}\b", f"{name}[:16]", expression)
        return expression

    def decrypting(self, main: bool) -> "Word":
        """The same byte where the device decrypts, so that its input holds ciphertexts."""
        expression = self.expression.replace(self.public, _OTHER[self.public])
        description = f"{self.description}, which the device undoes"
        return Word(f"undone_{self.name}", description, _OTHER[self.public], expression, main and self.main)


def _first(name: str, what: str, expression: str, main: bool = False) -> Word:
    return Word(f"first_{name}", f"{what} of AES's first round", "plaintext", expression, main)


def _last(name: str, what: str, expression: str, main: bool = False) -> Word:
    return Word(f"last_{name}", f"{what} of AES's last round", "ciphertext", expression, main)


_OUT, _IN = "sbox(plaintext ^ key)", "inv_sbox(ciphertext ^ last_key)"
FIRST_SBOX = _first("sbox", "the S-box outputs", _OUT, True)
LAST_CHANGE = _last("change", "the register changes", f"{_IN} ^ shift_rows(ciphertext)", True)
LAST_SBOX = _last("sbox", "the S-box inputs", _IN, True)
USUAL_WORDS = (
    FIRST_SBOX,
    LAST_CHANGE,
    LAST_SBOX,
    _first("addition", "the key additions", "plaintext ^ key"),
    _first("lookup", "the changes from S-box input to output", f"{_OUT} ^ plaintext ^ key"),
    _first("overwrite", "the changes from plaintext to S-box output", f"{_OUT} ^ plaintext"),
    _first("next", "the changes from one S-box output to the next", f"{_OUT}[:-1] ^ {_OUT}[1:]"),
    _last("addition", "the key additions", "ciphertext ^ last_key"),
    _last("lookup", "the changes from S-box input to output", f"{_IN} ^ ciphertext ^ last_key"),
    _last("overwrite", "the changes from S-box input to ciphertext", f"{_IN} ^ ciphertext"),
)


def encrypts(fields: Fields, keys: np.ndarray, source: str) -> bool:
    """Whether one of the first rows' `keys` turns the field `source` into the other of plaintext and ciphertext."""
    blocks = [fields[name][:CHECKED_ROWS] for name in (source, _OTHER[source]) if name in fields]
    if len(blocks) < 2 or any(each.shape[1:] != (16,) or each.dtype.kind not in "iu" for each in blocks):
        return False
    rows = zip(blocks[0].astype(np.uint8), keys, blocks[1], strict=False)
    return any(np.array_equal(aes.encrypt(given[None], key)[0], made) for given, key, made in rows)


def usual_words(fields: Fields) -> list[Word]:
    """Those whose public field the data has. Unless an encryption shows the direction, decryption is tried too."""
    keys = fields.get("key", np.empty((1, 0)))
    known = keys.shape[1:] in [(size,) for size in aes.KEY_SIZES] and keys.dtype.kind in "iu"
    if known and encrypts(fields, keys, "plaintext"):
        words = list(USUAL_WORDS)
    elif known and encrypts(fields, keys, "ciphertext"):
        words = [word.decrypting(True) for word in USUAL_WORDS]
    else:
        words = [*USUAL_WORDS, *(word.decrypting(False) for word in USUAL_WORDS if word.main)]
    return [word for word in words if word.public in fields]


def attacked_words(fields: Fields) -> list[Word]:
    """Those that an attack without a target tries in turn: each depends on one key byte through an S-box."""
    words = [word for word in usual_words(fields) if fields[word.public][0].size == 16]
    return [word for word in words if not word.name.endswith(("addition", "next"))]
