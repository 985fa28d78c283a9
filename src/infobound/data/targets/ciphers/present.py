"""The parts of PRESENT that targets are made of (Bogdanov et al., CHES 2007). Nibble 0 is the most significant."""

import numpy as np

from infobound.data.targets.ciphers.cipher import Cipher
from infobound.data.targets.ciphers.words import bits_of, hex_table, words_of

SBOX = hex_table("c56b90ad3ef84712")
INV_SBOX = np.argsort(SBOX).astype(np.uint8)


def key_schedule(keys: np.ndarray) -> np.ndarray:
    """Keys x 32 rounds x 16 nibbles, for keys of 80 or 128 bits."""
    register = bits_of(keys, (10, 16), "A PRESENT key")
    boxed, counter = (4, slice(60, 65)) if keys.shape[-1] == 10 else (8, slice(61, 66))
    rounds = []
    for number in range(1, 33):
        rounds.append(words_of(register[:, :64], 4))
        register = np.roll(register, -61, axis=1)
        top = SBOX[words_of(register[:, :boxed], 4)]
        register[:, :boxed] = np.unpackbits(top[..., None], axis=-1)[..., 4:].reshape(len(keys), boxed)
        register[:, counter] ^= np.unpackbits(np.array([number], np.uint8))[3:]
    return np.stack(rounds, axis=1)


PRESENT = Cipher(
    tables={"present_sbox": SBOX, "present_inv_sbox": INV_SBOX},
    schedules={"present_round_key": key_schedule},
)
