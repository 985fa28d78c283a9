import pytest
from hypothesis import given
from hypothesis import strategies as st

from infobound.data.ranges import format_indices, parse_indices, parse_rows
from infobound.errors import DataError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1:4,8", [1, 2, 3, 8]),
        (" 7 , :2,", [7, 0, 1]),
        ("-2:", [8, 9]),
        ("0:10:4", [0, 4, 8]),
        ("3,3", [3, 3]),
        ("0\x1f,", [0]),
    ],
)
def test_indices(text, expected):
    assert parse_indices(text, 10).tolist() == expected


@pytest.mark.parametrize(
    "text", ["", "a", "1-5", "1.5", "10", "0:11", "5:5", "6:2", "1,,2", "::0", "9" * 5000]
)
def test_bad_indices_get_a_message(text):
    with pytest.raises(DataError):
        parse_indices(text, 10)


def test_a_huge_list_is_refused_before_it_is_built():
    with pytest.raises(DataError, match="many times over"):
        parse_indices(",".join([":"] * 1000), 10**9)


def test_rows():
    assert parse_rows("2:5", 10) == parse_rows(slice(2, -5), 10) == parse_rows(range(2, 5), 10) == slice(2, 5)
    assert parse_rows(":", 10) == slice(0, 10)
    for bad in ("5", "0:20", "0:4,6:8", slice(0, 4, 2)):
        with pytest.raises(DataError):
            parse_rows(bad, 10)


@given(st.lists(st.integers(0, 12), min_size=1))
def test_formatted_indices_read_back(indices):
    assert parse_indices(format_indices(indices), 13).tolist() == indices


def test_runs_are_shortened():
    assert format_indices([3, 4, 5, 9]) == "3:6,9"
