"""The parts of DES that targets are made of (FIPS 46-3). Its tables count bits from 1."""

import numpy as np

from infobound.data.targets.ciphers.cipher import Cipher
from infobound.data.targets.ciphers.words import bits_of, hex_table, words_of

_BOXES = (
    "e4d12fb83a6c5907 0f74e2d1a6cb9538 41e8d62bfc973a50 fc8249175b3ea06d",
    "f18e6b34972dc05a 3d47f28ec01a69b5 0e7ba4d158c6932f d8a13f42b67c05e9",
    "a09e63f51dc7b428 d709346a285ecbf1 d6498f30b12c5ae7 1ad069874fe3b52c",
    "7de3069a1285bc4f d8b56f03472c1ae9 a690cb7df13e5284 3f06a1d8945bc72e",
    "2c417ab6853fd0e9 eb2c47d150fa3986 421bad78f9c5630e b8c71e2d6f09a453",
    "c1af92680d34e75b af427c9561de0b38 9ef528c3704a1db6 432c95fabe17608d",
    "4b2ef08d3c975a61 d0b7491ae35c2f86 14bdc37eaf680592 6bd814a7950fe23c",
    "d2846fb1a93e50c7 1fd8a374c56b0e92 7b419ce206adf358 21e74a8dfc90356b",
)
_INPUTS = np.arange(64)
# An input's outer bits choose the row, and its inner bits the column.
SBOXES = np.array(
    [hex_table(box)[(_INPUTS & 32) | (_INPUTS & 1) << 4 | (_INPUTS >> 1 & 15)] for box in _BOXES]
)

INITIAL = (np.array([58, 60, 62, 64, 57, 59, 61, 63])[:, None] - 8 * np.arange(8)).ravel() - 1
EXPANSION = (4 * np.arange(8)[:, None] + np.arange(-1, 5)).ravel() % 32
_CHOICE_1 = np.r_[57:0:-8, 58:0:-8, 59:0:-8, 60:35:-8, 63:0:-8, 62:0:-8, 61:0:-8, 28:0:-8] - 1
_CHOICE_2 = np.array([
    14, 17, 11, 24, 1, 5, 3, 28, 15, 6, 21, 10, 23, 19, 12, 4, 26, 8, 16, 7, 27, 20, 13, 2,
    41, 52, 31, 37, 47, 55, 30, 40, 51, 45, 33, 48, 44, 49, 39, 56, 34, 53, 46, 42, 50, 36, 29, 32,
]) - 1  # fmt: skip
_ROTATIONS = np.cumsum([1, 1, 2, 2, 2, 2, 2, 2, 1, 2, 2, 2, 2, 2, 2, 1])
_KEY_BITS = np.array(
    [np.roll(_CHOICE_1.reshape(2, 28), -steps, axis=1).ravel()[_CHOICE_2] for steps in _ROTATIONS]
)


def key_schedule(keys: np.ndarray) -> np.ndarray:
    """Keys x rounds x 8 words of 6 bits. Triple DES has 48 rounds, and decrypts in the middle 16.

    With two keys in place of three, the first is also the last.
    """
    bits = bits_of(keys, (8, 16, 24), "A key of DES or triple DES").reshape(len(keys), -1, 64)
    rounds = words_of(bits[:, :, _KEY_BITS], 6)
    if (count := rounds.shape[1]) == 1:
        return rounds[:, 0]
    return np.concatenate([rounds[:, 0], rounds[:, 1, ::-1], rounds[:, 2 % count]], axis=1)


def expand(blocks: np.ndarray) -> np.ndarray:
    """The 8 words that meet the key: in the first round for a plaintext, and in the last for a ciphertext."""
    return words_of(bits_of(blocks, (8,), "A DES block")[:, INITIAL[32:][EXPANSION]], 6)


DES = Cipher(
    tables={f"des_sbox{number}": box for number, box in enumerate(SBOXES, 1)},
    layers={"des_sbox": [f"des_sbox{number}" for number in range(1, 9)]},
    layouts={"des_expand": expand},
    schedules={"des_round_key": key_schedule},
)
