import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infobound.report.text import format_cell, guarantee_name, passages, shorten, visible
from infobound.results import Limit


@pytest.mark.parametrize(
    ("cell", "decimals", "shown"),
    [
        (1.173421, 5, "1.17342"),
        (3.2e-7, 5, "3.2e-07"),
        (-3.2e-7, 5, "-3.2e-07"),
        (0.0, 5, "0.00000"),
        (-0.0, 3, "0.000"),
        (0, 3, "0.000"),
        (np.float32(0.25), None, "0.25"),
        (np.int64(1234567), None, "1,234,567"),
        (2**70, None, "1,180,591,620,717,411,303,424"),
        (1e300, 5, "1e+300"),
        (float("inf"), 5, "inf"),
        (float("nan"), 5, "-"),
        (None, 5, "-"),
        ("8/255", 5, "8/255"),
    ],
)
def test_cells(cell, decimals, shown):
    assert format_cell(cell, decimals) == shown


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 8))
def test_a_cell_reads_back_with_its_sign_and_size(value, decimals):
    read = float(format_cell(value, decimals).replace(",", ""))
    assert np.sign(read) == np.sign(value)
    assert abs(read - value) <= 0.5000001 * 10**-decimals + 1e-5 * abs(value)


def test_a_level_is_never_rounded_up_to_certainty():
    assert guarantee_name(Limit(1, "confidence", "", 0.95)) == "95% confidence"
    assert guarantee_name(Limit(1, "confidence", "", 1 - 1e-7)) == "99.99999% confidence"


def test_control_characters_are_spelled_out_and_other_scripts_are_kept():
    assert visible("a\x1b[2J\r\x9b\u202e\udcff") == "a\\x1b[2J\\r\\x9b\\u202e\\udcff"
    assert visible("température\u00a0鍵 می\u200cروم") == "température\u00a0鍵 می\u200cروم"


def test_only_names_that_differ_in_their_indices_are_shortened():
    names = [f"p[{byte}] ^ k[{byte}]" for byte in range(6)]
    assert shorten(names)[3] == ("p[i] ^ k[i]", "i = 3")
    assert shorten([*names, "p[1] ^ k[2]", "m[1]"])[6:] == [("p[i] ^ k[j]", "i = 1, j = 2"), ("", "m[1]")]
    assert shorten([f"{name} ^ m[15]" for name in names])[0] == ("p[i] ^ k[i] ^ m[15]", "i = 0")
    assert shorten(names[:2]) == [("", name) for name in names[:2]]


def test_commands_are_told_from_prose():
    assert passages("Next: infobound snr a.h5") == [("Next:", False), ("infobound snr a.h5", True)]
    assert passages("Try\n  infobound snr a.h5") == [("Try", False), ("infobound snr a.h5", True)]
    assert passages("So infobound cannot tell.") == [("So infobound cannot tell.", False)]
