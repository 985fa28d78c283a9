import math

import numpy as np
import pytest
from scipy import special, stats

from infobound.errors import DataError
from infobound.results.slack import sample_optimum_slack


def test_it_takes_the_smaller_of_its_two_forms():
    root = math.sqrt(math.log(20) / 2000)
    assert sample_optimum_slack(2, 1000, 0.05) == pytest.approx(math.sqrt(8) * root)
    assert sample_optimum_slack(256, 1000, 0.05) == pytest.approx((1 + math.log(1000)) * root)


def test_chernoffs_form_waits_for_enough_rows():
    assert sample_optimum_slack(2, 20, 1e-12) == pytest.approx(
        (1 + math.log(20)) * math.sqrt(math.log(1e12) / 40)
    )


@pytest.mark.parametrize("rows", [3, 30, 3000])
@pytest.mark.parametrize("p", [0.001, 0.03, 0.2, 0.5])
def test_it_covers_the_entropy_of_a_coin(rows, p):
    # With no features the best loss is an entropy, and the chance of a miss is an exact binomial sum.
    heads = np.arange(rows + 1)
    sample = special.entr(heads / rows) + special.entr(1 - heads / rows)
    missed = sample - sample_optimum_slack(2, rows, 0.3) > stats.entropy([p, 1 - p])
    assert stats.binom.pmf(heads, rows, p)[missed].sum() <= 0.3


@pytest.mark.parametrize(
    "arguments", [(1, 10, 0.05), (2, 0, 0.05), (2, 10, 0), (2, 10, 1), (2, 10, math.nan)]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(DataError):
        sample_optimum_slack(*arguments)
