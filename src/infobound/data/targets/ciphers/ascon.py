"""The parts of Ascon that targets are made of. Its S-box takes one bit from each of the state's five words."""

from typing import Literal

import numpy as np

from infobound.data.targets.ciphers.cipher import Cipher
from infobound.data.targets.ciphers.words import bits_of, words_of

SBOX = np.frombuffer(
    bytes.fromhex("040b1f141a1509021b0508121d03061c1e13070e000d1118100c0119160a0f17"), np.uint8
)


def _columns(blocks: np.ndarray, bit_order: Literal["big", "little"]) -> np.ndarray:
    """The 64 columns of one to five 8-byte words. The first word gives each column's highest bit."""
    bits = bits_of(blocks, (8, 16, 24, 32, 40), "A part of Ascon's state", bit_order).reshape(
        len(blocks), -1, 64
    )
    return words_of(bits.swapaxes(1, 2), bits.shape[1])[..., 0]


def columns(blocks: np.ndarray) -> np.ndarray:
    """Ascon v1.2 loads its words big-endian. Column 0 is their most significant bit."""
    return _columns(blocks, "big")


def nist_columns(blocks: np.ndarray) -> np.ndarray:
    """NIST SP 800-232 loads them little-endian. Column 0 is their least significant bit."""
    return _columns(blocks, "little")


ASCON = Cipher(
    tables={"ascon_sbox": SBOX}, layouts={"ascon_columns": columns, "ascon_nist_columns": nist_columns}
)
