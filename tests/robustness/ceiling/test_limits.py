import math

import numpy as np
import pytest
from scipy.stats import binom, entropy

import infobound as ib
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


def wealth(mean, values, most, variance, miss):
    """What the three gamblers end with together, if they bet that the mean is below this one."""
    best = math.sqrt(2 * math.log(1 / miss) / (len(values) * variance))
    return sum(
        purse * math.prod(1 + min(stake * best, risked / (most - mean)) * (mean - value) for value in values)
        for purse, stake, risked in ((0.15, 0.5, 0.5), (0.7, 1, 0.8), (0.15, 2, 0.95))
    )


@pytest.mark.parametrize(("variance", "miss"), [(0.01, 0.025), (0.6, 0.025), (3, 0.001)])
def test_the_upper_limit_is_where_the_gamblers_reach_one_over_the_miss(variance, miss):
    values = np.arange(200) % 7 / 3
    limit = upper_mean(values, 2.5, variance, miss)
    assert wealth(limit, values, 2.5, variance, miss) == pytest.approx(1 / miss, rel=1e-8)


@pytest.mark.parametrize(("confidence", "miss"), [(0.95, 0.025), (0.8, 0.1)])
def test_each_end_of_the_bracket_gets_half_of_the_chance_of_a_miss(confidence, miss):
    """Of 100 and 300 held-out points, 4 and 6 lie with the other class. The floor's classes are equal in size."""
    y, held = np.arange(80) % 2, np.repeat([0, 1, 0, 1], [96, 294, 4, 6])
    sides, random = np.repeat([0, 1, 1, 0], [96, 294, 4, 6]), np.random.default_rng(0)
    test = ib.Dataset(random.normal(20 * sides)[:, None], held)
    data = ib.Dataset(random.normal(20 * y)[:, None], y, test=test)
    floor = ib.loss_floor(data, ib.Threat("l2", [1, 10]), ceiling=True, confidence=confidence)
    weighted = np.where(held, 200 / 300, 200 / 100) * (sides != held)
    guess = 1 / 12  # No error among 12 tuning points.
    assert wealth(floor.at(1).error_ceiling.value, weighted, 2, guess, miss) == pytest.approx(
        1 / miss, rel=1e-8
    )
    rate, least = floor.at(10).error_rate, floor.at(10).population_error.value
    assert 80 * entropy([rate, 1 - rate], [least, 1 - least]) == pytest.approx(math.log(1 / miss), rel=1e-8)
