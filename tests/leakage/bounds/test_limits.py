"""Every term of every limit, against the manual's formulas on each trace's own score.

Coverage tests cannot see a small term go missing, since the limits have some room to spare.
"""

import re

import numpy as np
import pytest
from oracles import profiling
from scipy import stats

import infobound as ib
from infobound.data.labels import Law, Target
from infobound.models.logistic import newton
from infobound.results.rounding import rounded_down, rounded_up

MISS = 0.025


def scores(model, data, target=0):
    y = np.searchsorted(model.classes_, data.targets[target].values)
    return (model.predict_log_proba(data.x)[np.arange(len(y)), y] - np.log(model.prior_[y])) / np.log(2)


def margin(variance, third, miss):
    z = stats.norm.isf(miss)
    return variance**0.5 * (z + np.clip(third / variance**1.5, 0, 1) * (2 * z**2 + 1) / 6)


def lower(s, entropy, miss):
    n = len(s)
    unseen = 2 * s.mean() / entropy / n
    variance, third = s.var(ddof=1) / n + unseen**2, unseen**3 - stats.moment(s, 3) / n**2
    return s.mean() - unseen - margin(variance, third, miss)


def upper(s, gap, miss, prior):
    """For a `prior` that is the labels' own frequencies."""
    shortfall = stats.chi2.isf(miss, len(prior) - 1) / (2 * len(s) * np.log(2))
    fitted = shortfall * (s.mean() / stats.entropy(prior, base=2)) ** 2
    return s.mean() + gap + fitted + margin(s.var(ddof=1) / len(s), stats.moment(s, 3) / len(s) ** 2, miss)


def three_targets(seed, rows=400):
    """A strong leak, a weak one, and a rare class whose scores are skewed upwards."""
    rng = np.random.default_rng(seed)
    y = (rng.random((rows, 3)) < [0.5, 0.5, 0.1]).astype(int)
    return ib.Dataset(rng.normal(size=(rows, 3)) + y * [2.5, 1, 2], y)


@pytest.fixture(scope="module")
def run():
    train, test = three_targets(0), three_targets(1)
    result = ib.information_bounds(train, ["pooled", "lr1"], test=test)
    assert not any("weighed" in note for note in result.notes)
    rows = [
        (row, scores(row.fitted, train, place // 2), scores(row.fitted, test, place // 2))
        for place, row in enumerate(result.results)
    ]
    return result, rows


def test_each_row_is_a_two_sided_interval_of_its_own(run):
    _, rows = run
    for row, training, held_out in rows:
        assert row.lower.value == pytest.approx(lower(held_out, row.entropy, MISS), abs=1e-12)
        if row.model == "lr1":
            assert row.upper.value == pytest.approx(
                upper(training, row.gap, MISS, row.fitted.prior_), abs=1e-12
            )
    assert stats.skew(rows[1][2]) < -1 and stats.skew(rows[5][1]) > 1  # Both skew terms were at work.


def test_the_summary_divides_the_chance_of_a_miss_among_all_that_were_tried(run):
    result, rows = run
    lowers = [lower(held_out, row.entropy, MISS / 6) for row, _, held_out in rows]
    uppers = [upper(training, row.gap, MISS / 3, row.fitted.prior_) for row, training, _ in rows[1::2]]
    assert result.lower.value == pytest.approx(max(lowers), abs=1e-12)
    assert result.upper.value == pytest.approx(max(uppers), abs=1e-12)


def test_the_summary_takes_the_widest_family():
    result = ib.information_bounds(ib.Simulation(bits=1, shares=2, snr=5).sample(2000), ["lr1", "lr2"])
    assert result.upper == result["lr2"].upper
    assert result.upper.value > result.lower.value > result["lr1"].upper.value


@pytest.mark.parametrize("seed", range(8))
def test_the_sentence_rounds_outwards(seed):
    result = ib.information_bounds(ib.Simulation(bits=2).sample(500, seed), "lr1")
    least, most = map(float, re.search(r"between (\S+) and (\S+) bit", result.conclusion).groups())
    assert least <= result.lower.value < least + 0.001
    assert most - 0.001 < result.upper.value <= most


@pytest.mark.parametrize(
    ("value", "down", "up"),
    [
        (0.12349, "0.1234", "0.1235"),
        (0.3, "0.3000", "0.3000"),
        (9.99999e-6, "0.000009999", "0.000010000"),
        (0, "0", "0"),
    ],
)
def test_rounding_keeps_four_digits_and_leaves_a_round_number_alone(value, down, up):
    assert (rounded_down(value), rounded_up(value)) == (down, up)


@pytest.mark.parametrize("reduce", [None, "pca:2"])
def test_the_limit_of_an_unfinished_fit_includes_its_gap(monkeypatch, reduce):
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 2000, 2, 3)
    data = ib.Dataset(x**3, y)
    best = ib.information_bounds(data, "lr1", folds=2).ti.value
    monkeypatch.setattr(newton, "MAX_STEPS", 1)
    result = ib.information_bounds(data, "lr1", folds=2, reduce=reduce)
    assert 1e-5 < best - result.ti.value <= result.gap
    expected = upper(scores(result.fitted, data), result.gap, MISS, result.fitted.prior_)
    assert result.upper.value == pytest.approx(expected, abs=1e-9)


def test_the_gap_allows_for_the_residual():
    class StandIn:
        """A loss whose dual point lies 0.25 nat below, with a residual that rounding might leave."""

        shape, rows, large, stiff = (2, 1), 10, False, False

        def hessian(self, weights, cutoff):
            return np.eye(2)

        def dual(self, weights, cutoff, step):
            return 0.25, np.full((2, 1), 5e-11), True

    fit = newton.Iterate(np.array([[3e8], [-1e8]]), 0.5, np.full((2, 1), 1e-3))
    assert newton.certify(StandIn(), fit).gap == pytest.approx(0.25 + 5e-11 * 4e8)


def test_a_fit_that_proves_nothing_has_its_whole_loss_as_its_gap(monkeypatch):
    monkeypatch.setattr(newton, "CUTOFFS", ())
    result = ib.information_bounds(
        ib.Dataset(*profiling.gaussian_classes(np.random.default_rng(0), 300, 2, 3)), "lr1"
    )
    assert result.ti.value + result.gap == pytest.approx(result.entropy, abs=1e-9)


def test_the_finite_sample_limit_is_the_empirical_bernstein_bound():
    device = ib.Simulation(bits=2, snr=3)
    train, test = device.sample(1000), device.sample(3000, seed=1)
    result = ib.information_bounds(train, "pooled", test=test, finite_sample=True)
    mixed = np.log2(0.999 * 2 ** scores(result.fitted, test) + 0.001)
    span, odds = np.log2(1 + 0.999 / (0.001 / 4)), np.log(2 / MISS)
    expected = mixed.mean() - np.sqrt(2 * mixed.var(ddof=1) * odds / 3000) - 7 * span * odds / (3 * 2999)
    assert result.lower.value == pytest.approx(expected, abs=1e-12)


def test_the_histograms_limit_adds_the_slack_of_a_sample_optimum():
    result = ib.information_bounds(ib.Simulation(bits=2, quantise=3).sample(5000), "histogram")
    slack = min(1 + np.log(5000), np.sqrt(8 * 3)) * np.sqrt(np.log(1 / MISS) / (2 * 5000))
    assert result.upper.value == pytest.approx(result.ehi + slack / np.log(2), abs=1e-12)


def test_scores_that_are_all_alike_but_sum_to_little_show_no_leak():
    y = np.arange(200) % 2
    timid = ib.Histogram(smoothing=1e4)
    result = ib.information_bounds(ib.Dataset(y[:, None], y), timid)
    assert 0 < 200 * result.pi.value < np.log2(1 / MISS) and result.pi.se < 1e-9
    assert result.lower.value == 0


def test_an_absent_class_earns_no_credit_and_may_leak_fully():
    prior = np.array([0.496, 0.496, 0.008])

    def without_the_rare_class(seed):
        rng = np.random.default_rng(seed)
        y = (rng.random(3000) < 0.3).astype(np.uint8)
        target = Target("y", y, Law("uniform", np.arange(3), prior))
        return ib.Dataset(rng.normal(size=(3000, 1)) + y[:, None]).replace(targets=(target,))

    train, test = map(without_the_rare_class, (0, 1))
    result = ib.information_bounds(train, "lr1", test=test, prior="uniform")
    ruling_out, own_share = -0.992 * np.log2(0.992), -0.008 * np.log2(0.008)
    z = stats.norm.isf(MISS)
    assert result.lower.value == pytest.approx(result.pi.value - ruling_out - z * result.pi.se, abs=1e-3)
    assert result.upper.value == pytest.approx(result.ti.value + own_share + z * result.ti.se, abs=1e-3)


@pytest.mark.parametrize("value", [1.23456e-305, 5e-324, 1.23456e300])
def test_rounding_holds_at_the_ends_of_the_floats(value):
    assert 0.999 * value <= float(rounded_down(value)) <= value <= float(rounded_up(value)) <= 1.001 * value
