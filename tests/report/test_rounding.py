import pytest
from hypothesis import given
from hypothesis import strategies as st

from infobound.report.text import format_cell


@given(st.floats(-1e6, 1e6).filter(lambda value: abs(value) > 1e-30), st.sampled_from([None, 0, 2, 5]))
def test_a_printed_limit_still_holds(value, decimals):
    low, high = (float(format_cell(value, decimals, side).replace(",", "")) for side in ("lower", "upper"))
    noise = 1e-6 * abs(value)
    assert low - noise <= value <= high + noise
    assert high - low <= 1.01 * max(abs(value) / 10, 10.0 ** -(decimals or 0))


@pytest.mark.parametrize(
    ("value", "lower", "upper"),
    [(0.123456, "0.12345", "0.12346"), (0.3, "0.30000", "0.30000"), (1.26e-7, "1.2e-07", "1.3e-07")],
)
def test_limits_round_outwards(value, lower, upper):
    assert (format_cell(value, 5, "lower"), format_cell(value, 5, "upper")) == (lower, upper)
