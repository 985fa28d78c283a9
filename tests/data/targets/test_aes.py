import numpy as np
import pytest
from oracles import data as oracle

from infobound.data.targets.ciphers import aes
from infobound.errors import DataError


def test_sbox_follows_its_definition():
    assert aes.SBOX.tolist() == oracle.SBOX
    assert aes.SBOX[0x53] == 0xED
    assert aes.INV_SBOX[aes.SBOX].tolist() == list(range(256))


@pytest.mark.parametrize(
    ("key", "last"),
    [  # FIPS 197, appendix C.
        (bytes(range(16)), "13111d7fe3944a17f307a78b4d2b30c5"),
        (bytes(range(24)), "a4970a331a78dc09c418c271e3a41d5d"),
        (bytes(range(32)), "24fc79ccbf0979e9371ac23c6d68de36"),
    ],
)
def test_key_schedule(key, last):
    assert aes.key_schedule(key)[-1].tobytes().hex() == last
    many = aes.key_schedule(np.array([list(key[::-1]), list(key)]))
    assert many[1, -1].tobytes().hex() == last
    assert many[0, 0].tobytes() == key[::-1][:16]


def test_shift_rows_moves_row_r_left_by_r():
    state = np.arange(16).reshape(4, 4).T
    shifted = np.array([np.roll(row, -number) for number, row in enumerate(state)])
    assert list(aes.SHIFT_ROWS) == shifted.T.ravel().tolist()
    assert [aes.SHIFT_ROWS[position] for position in aes.INV_SHIFT_ROWS] == list(range(16))


def test_other_key_sizes_are_refused():
    with pytest.raises(DataError, match="not 15"):
        aes.key_schedule(bytes(15))
