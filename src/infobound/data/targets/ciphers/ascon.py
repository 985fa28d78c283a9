"""The parts of Ascon that targets are made of. Its S-box takes one bit from each of the state's five words."""

import numpy as np

from infobound.data.targets.ciphers.cipher import Cipher
from infobound.data.targets.ciphers.words import bits_of, words_of

SBOX = np.frombuffer(
    bytes.fromhex("040b1f141a1509021b0508121d03061c1e13070e000d1118100c0119160a0f17"), np.uint8
)


def columns(blocks: np.ndarray) -> np.ndarray:
    """The 64 columns of one to five 8-byte words. The first word gives each column's highest bit."""
    bits = bits_of(blocks, (8, 16, 24, 32, 40), "A part of Ascon's state").reshape(len(blocks), -1, 64)
    return words_of(bits.swapaxes(1, 2), bits.shape[1])[..., 0]


ASCON = Cipher(tables={"ascon_sbox": SBOX}, layouts={"ascon_columns": columns})
