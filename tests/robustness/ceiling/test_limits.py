import numpy as np
import pytest
from scipy.stats import binom

from infobound.robustness.ceiling.limits import lower_rate, upper_mean


@pytest.mark.parametrize(("count", "chance"), [(20, 0.02), (100, 0.03), (400, 0.3)])
@pytest.mark.parametrize("guess", [1e-6, 0.5, 100])
def test_the_upper_limit_holds_for_rare_large_losses_whatever_the_guess(count, chance, guess):
    """Two-valued losses are the worst case, and their chance of a miss is a finite sum."""
    hits = np.arange(int(count * chance) + 1)
    limits = np.array([upper_mean(5.0 * (np.arange(count) < hit), 5, guess, 0.05) for hit in hits])
    assert binom.pmf(hits, count, chance)[limits < 5 * chance].sum() <= 0.05


def test_the_upper_limit_is_within_three_standard_errors():
    values = np.random.default_rng(0).exponential(0.3, 4000).clip(0, 6)
    assert 1.96 < (upper_mean(values, 6, 0.09, 0.025) - values.mean()) / (0.3 / np.sqrt(4000)) < 3
    assert upper_mean(np.ones(3), 1, 1, 0.025) == 1


@pytest.mark.parametrize(("count", "chance"), [(5, 0.5), (50, 0.1), (500, 0.3)])
def test_the_lower_limit_on_a_rate_holds_and_is_not_idle(count, chance):
    hits = np.arange(count + 1)
    limits = np.array([lower_rate(hit / count, count, 0.05) for hit in hits])
    assert 0.002 < binom.pmf(hits, count, chance)[limits > chance].sum() <= 0.05
