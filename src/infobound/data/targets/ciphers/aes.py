"""The parts of AES that targets are made of (FIPS 197). Bytes of a block are in the standard's order."""

from typing import Any

import numpy as np

from infobound.data.targets.ciphers.cipher import Cipher
from infobound.errors import DataError

KEY_SIZES = (16, 24, 32)


def _double(byte: int) -> int:
    """Multiply by x in AES's field."""
    return (byte << 1) ^ (0x11B if byte & 0x80 else 0)


def _sbox() -> np.ndarray:
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ _double(powers[-1]))  # 3 generates the field.
    inverse = np.zeros(256, np.uint16)
    inverse[powers] = [powers[-exponent] for exponent in range(255)]
    spread = np.bitwise_xor.reduce([inverse << shift for shift in range(5)])
    return (spread ^ (spread >> 8) ^ 0x63).astype(np.uint8)


SBOX = _sbox()
INV_SBOX = np.argsort(SBOX).astype(np.uint8)
# ShiftRows(state)[i] is state[SHIFT_ROWS[i]].
SHIFT_ROWS = tuple(5 * position % 16 for position in range(16))
INV_SHIFT_ROWS = tuple(map(SHIFT_ROWS.index, range(16)))
SBOX.flags.writeable = INV_SBOX.flags.writeable = False


def key_schedule(key: Any) -> np.ndarray:
    """The round keys: bytes, or an array (..., 16, 24 or 32), gives (..., rounds + 1, 16)."""
    key = np.frombuffer(key, np.uint8) if isinstance(key, bytes) else np.asarray(key, np.uint8)
    if key.shape[-1] not in KEY_SIZES:
        raise DataError(f"An AES key has 16, 24 or 32 bytes, not {key.shape[-1]}.")
    length = key.shape[-1] // 4
    rounds = length + 6
    words = np.split(key, length, axis=-1)
    constant = 1
    for position in range(length, 4 * rounds + 4):
        word = words[-1]
        if position % length == 0:
            word = SBOX[np.roll(word, -1, axis=-1)]
            word[..., 0] ^= constant
            constant = _double(constant)
        elif length == 8 and position % length == 4:
            word = SBOX[word]
        words.append(words[-length] ^ word)
    return np.concatenate(words, axis=-1).reshape(*key.shape[:-1], rounds + 1, 16)


def first_key(round_key: np.ndarray, number: int) -> np.ndarray:
    """The 16-byte key whose round key `number` this is."""
    words, constants = round_key.reshape(4, 4).copy(), [1]
    for _ in range(number):
        constants.append(_double(constants[-1]))
    for constant in reversed(constants[:-1]):
        words[1:] ^= words[:-1].copy()
        words[0] ^= SBOX[np.roll(words[3], -1)]
        words[0, 0] ^= constant
    return words.ravel()


def encrypt(blocks: np.ndarray, key: Any) -> np.ndarray:
    """Rows x 16 bytes under one key."""
    first, *middle, last = key_schedule(key)
    doubled, state = np.array([_double(byte) for byte in range(256)], np.uint8), blocks ^ first
    for round_key in middle:
        columns = SBOX[state[:, SHIFT_ROWS]].reshape(-1, 4, 4)
        others = columns ^ np.bitwise_xor.reduce(columns, axis=2, keepdims=True)
        state = (others ^ doubled[columns ^ np.roll(columns, -1, axis=2)]).reshape(-1, 16) ^ round_key
    return SBOX[state[:, SHIFT_ROWS]] ^ last


AES = Cipher(
    tables={"sbox": SBOX, "inv_sbox": INV_SBOX},
    permutations={"shift_rows": SHIFT_ROWS, "inv_shift_rows": INV_SHIFT_ROWS},
    schedules={"round_key": key_schedule},
    key_sizes=KEY_SIZES,
)
