"""The customary TVLA rule, and the power of a t-test."""

import json
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import infobound as ib
from infobound.leakage.budget import Budget
from infobound.leakage.detection.ttest import power
from infobound.leakage.detection.ttest.welch import univariate


def plain_t(first, second, order):
    if order > 1:
        first, second = (((x - x.mean(0)) / (x.std(0) if order > 2 else 1)) ** order for x in (first, second))
    return (first.mean(0) - second.mean(0)) / np.sqrt(first.var(0) / len(first) + second.var(0) / len(second))


def noise(sizes, samples, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(sum(sizes), samples)), rng.permutation(np.repeat([0, 1], sizes))


@settings(max_examples=25)
@given(st.integers(8, 700), st.integers(8, 700), st.sampled_from([0, 1e6]), st.integers(0, 2**32))
def test_the_halves_are_tests_of_their_own(first, second, apart, seed):
    x, y = noise((first, second), 3, seed)
    x[:, 1] += apart * y
    halves = zip(*(np.array_split(x[y == group], 2) for group in (0, 1)), strict=True)
    expected = [[plain_t(*groups, order) for order in (1, 2, 3)] for groups in halves]
    found = univariate(ib.Dataset(x, y).x, y.astype(np.uint8), 3)
    np.testing.assert_allclose(found.halves, expected, rtol=1e-4, atol=1e-4)


def test_the_rule_needs_both_halves_at_one_sample_with_one_sign():
    x, y = noise((2000, 2000), 12)
    early = np.arange(4000) < 2000
    x[:, 3] += y
    x[:, 4] -= y
    x[:, 5] += y * early
    x[:, 6] += y * ~early
    x[:, 7] += y * np.where(early, 2, -1)
    x[:, 8] += 0.17 * y
    x[:, 9] *= 1 + y
    result = ib.ttest(ib.Dataset(x, y), pairs=True, samples="2:12", align="none")
    assert result[1].tvla_samples.tolist() == [3, 4] and result[1].samples.tolist() == [3, 4, 5, 6, 7, 8]
    assert 9 in result[2].tvla_samples and result["pairs"].tvla_samples is None
    assert result.tvla_leaks and result.sensitivity is None
    weak = ib.ttest(ib.Dataset(x[:, 8:9], y))
    assert weak.leaks and not weak.tvla_leaks and "flags no sample." in weak.conclusion


def test_the_rule_flags_drift_between_blocks_which_is_no_leak():
    x, y = noise((1000, 1000), 4)
    result = ib.ttest(ib.Dataset(x + np.linspace(0, 2, 2000)[:, None], np.sort(y)), 1)
    assert result.tvla_leaks and not result.leaks and result.sensitivity is None
    assert result.conclusion.startswith("Inconclusive") and "flags 4 samples" in result.conclusion


@pytest.mark.parametrize("sizes", [(6, 6), (30, 30), (15, 400), (100, 900), (1000, 1000)])
def test_the_stated_power_matches_simulation(sizes):
    """Each of 1,000 samples is a trial of the whole verdict."""
    quiet = ib.ttest(ib.Dataset(*noise(sizes, 1000)), 1, align="none")
    found = []
    for seed in (1, 2):
        x, y = noise(sizes, 1000, seed)
        shifted = ib.Dataset(x + quiet.sensitivity * y[:, None], y)
        found.append(ib.ttest(shifted, 1, align="none")[1].over_threshold / 1000)
    assert np.mean(found) == pytest.approx(0.95, abs=0.03)


def test_the_sensitivity_solves_students_law_exactly():
    result = ib.ttest(ib.Dataset(*noise((50, 50), 7)))
    least = stats.t.isf(0.01 / 14 / 2, 49) * np.sqrt(49 / 50)
    shift = result.sensitivity / np.sqrt(2 / 50)
    chance = integrate.quad(
        lambda s: stats.chi2.pdf(s, 98) * stats.norm.sf(least * np.sqrt(s / 98) - shift), 0, 400
    )
    assert chance[0] == pytest.approx(0.95, abs=1e-7)


@pytest.mark.parametrize(("share", "effect"), [(0.5, 0.04), (0.5, 0.01), (0.1, 0.01), (0.5, 1e-5)])
def test_many_traces_follow_the_normal_formula(share, effect):
    """With its correction for Student's quantile and for the noise of the variance, each of order 1 / n."""
    z, spare = NormalDist().inv_cdf(1 - 1e-5 / 2), NormalDist().inv_cdf(0.95)
    normal = ((z + spare) / effect) ** 2 / (share * (1 - share))
    needed = power.traces_needed(effect, np.array([share, 1 - share]), Budget(1e-5))
    assert 0 < needed - normal < z**2 / share


def test_the_traces_needed_are_the_fewest_and_those_at_hand_for_the_sensitivity():
    data = ib.Dataset(*noise((300, 100), 5))
    reached = ib.ttest(data).sensitivity
    needed = ib.ttest(data, effect_sizes=[reached * (1 + 1e-9), reached * (1 - 1e-9), 1e9]).traces_needed
    assert list(needed.values()) == [400, 401, 20]
    for effect in (0, -1, np.nan, np.inf, 1e-30):
        with pytest.raises(ib.DataError, match="effect_sizes"):
            ib.ttest(data, effect_sizes=effect)


def test_dependent_traces_get_no_sensitivity():
    x, y = noise((100, 100), 5)
    assert (
        ib.ttest(ib.Dataset(np.tile(x, (20, 1)) + noise((2000, 2000), 5, 1)[0], y.repeat(20))).sensitivity
        is None
    )


def test_the_command_and_its_json(cli, tmp_path):
    x, y = noise((500, 500), 40)
    np.savez(path := tmp_path / "quiet.npz", traces=x, labels=y)
    shown = json.loads(cli("ttest", path, "--effect-size", "0.04,0.01", "--json").stdout)
    result = ib.ttest(ib.Dataset(x, y), effect_sizes=(0.04, 0.01))
    assert (shown["sensitivity"], shown["power"], shown["tvla_leaks"]) == (result.sensitivity, 0.95, False)
    assert shown["traces_needed"][1] == {"effect_size": 0.01, "traces": result.traces_needed[0.01]}
    assert shown["results"][0]["tvla_samples"] == []
    text = cli("ttest", path, "--effect-size", "0.04").stdout
    assert f"{result.traces_needed[0.04]:,}" in text and "differ by 0.349 standard deviations" in text
