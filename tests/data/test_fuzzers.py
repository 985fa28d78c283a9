import pytest
from fuzz import FUZZERS


@pytest.mark.parametrize("name", FUZZERS)
def test_any_input_gives_a_result_or_a_message(name):
    FUZZERS[name]()
