"""Blocks of bytes as bits, and as words of other sizes. The most significant bit comes first."""

from typing import Literal

import numpy as np

from infobound.data.targets.ciphers.cipher import Cipher
from infobound.errors import DataError


def bits_of(
    blocks: np.ndarray, sizes: tuple[int, ...], what: str, bit_order: Literal["big", "little"] = "big"
) -> np.ndarray:
    """Rows x bits, of rows x bytes that must have one of these `sizes`."""
    if blocks.shape[-1] not in sizes:
        raise DataError(f"{what} has {' or '.join(map(str, sizes))} bytes, not {blocks.shape[-1]}.")
    return np.unpackbits(blocks, axis=-1, bitorder=bit_order)


def words_of(bits: np.ndarray, size: int) -> np.ndarray:
    """The last axis in words of `size` bits, at most 8."""
    return np.packbits(bits.reshape(*bits.shape[:-1], -1, size), axis=-1)[..., 0] >> 8 - size


def hex_table(digits: str) -> np.ndarray:
    return np.array([int(digit, 16) for digit in digits.replace(" ", "")], np.uint8)


WORDS = Cipher({}, layouts={"nibbles": lambda blocks: words_of(np.unpackbits(blocks, axis=-1), 4)})
