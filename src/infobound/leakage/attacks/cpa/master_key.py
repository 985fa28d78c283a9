"""From the best guesses of an AES-128 round key to the key itself, which one encryption can prove."""

from collections.abc import Mapping

import numpy as np

from infobound.data.targets.ciphers import aes
from infobound.data.targets.evaluation import Fields
from infobound.data.targets.tree import Input
from infobound.data.targets.usual import CHECKED_ROWS, encrypts


def master_key(guesses: Mapping[Input, int], fields: Fields) -> bytes | None:
    """The key that these guesses spell if they are a whole round key, and it encrypts or decrypts as the device did."""
    sources = {(leaf.field, leaf.round, leaf.schedule) for leaf in guesses}
    by_index = {leaf.index: guess for leaf, guess in guesses.items()}
    if len(sources) != 1 or by_index.keys() != set(range(16)) or max(by_index.values()) > 255:
        return None
    field, number, schedule = sources.pop()
    if schedule not in ("", "round_key") or (schedule and field in fields and fields[field][0].size != 16):
        return None
    round_key = np.array([by_index[index] for index in range(16)], np.uint8)
    key = aes.first_key(round_key, 10 if field == "last_key" else number or 0)
    keys = np.tile(key, (CHECKED_ROWS, 1))
    return (
        key.tobytes() if encrypts(fields, keys, "plaintext") or encrypts(fields, keys, "ciphertext") else None
    )
