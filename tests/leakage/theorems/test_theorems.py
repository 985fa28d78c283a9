import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles.theory import cases, close_to, enumerated_ehi, table_information
from scipy import integrate, special, stats

import infobound as ib
from infobound.leakage import theorems

LN2 = math.log(2)


def assert_reference(bits, case):
    assert bits * LN2 == close_to(case["value"])
    assert (bits > math.log2(case["Q"])) == case["vacuous"]


def arguments(case, names):
    return [case[name] for name in names.split()]


@cases("thm5_rederived")
def test_theorem_5(case):
    settings = arguments(case, "pdim Q V N delta")
    assert_reference(theorems.uniform_deviation(*settings), case)
    assert theorems.learning_shortfall(*settings) * LN2 == close_to(2 * case["value"])


@cases("thm5_signfixed")
def test_theorem_5_as_proved(case):
    assert_reference(theorems.uniform_deviation_as_proved(*arguments(case, "pdim Q V N delta")), case)


@cases("cor2")
def test_corollary_2(case):
    assert_reference(theorems.logistic_regret(case["D"], 1, *arguments(case, "Q R S N delta")), case)


@cases("cor3")
def test_corollary_3(case):
    assert_reference(theorems.logistic_regret(case["D"], 2, *arguments(case, "Q R S N delta")), case)


@cases("cor4")
def test_corollary_4(case):
    assert_reference(theorems.mlp_regret(*arguments(case, "W L Q R S N delta")), case)


@cases("ekl")
def test_expected_template_regret(case):
    bound = theorems.expected_template_regret(
        case["covariance"], case["D"], [case["n_per_class"]] * case["Q"]
    )
    assert bound * LN2 == close_to(case["value"])


@cases("ehi_mean")
def test_expected_ehi(case):
    assert theorems.expected_ehi(case["joint"], case["N"]) == close_to(case["value"])
    assert table_information(np.array(case["joint"])) == close_to(case["mi_bits"])


@pytest.mark.parametrize("known_entropy", [True, False])
def test_expected_ehi_against_every_sample(known_entropy):
    joint = np.array([[0.5, 0.1], [0.0, 0.4]])
    assert theorems.expected_ehi(joint, 4, known_entropy) == close_to(enumerated_ehi(joint, 4, known_entropy))


@given(st.integers(2, 4), st.integers(1, 6), st.sampled_from([1, 3, 20, 500]), st.integers(0, 99))
def test_theorem_1_holds_and_the_bias_falls(classes, bins, traces, seed):
    joint = np.random.default_rng(seed).dirichlet(np.full(classes * bins, 0.4)).reshape(classes, bins)
    bias, later = (theorems.expected_ehi(joint, n) - table_information(joint) for n in (traces, traces + 1))
    assert -1e-12 <= later <= bias + 1e-12
    assert bias <= theorems.ehi_bias_bound(bins, classes, traces)


def test_the_bias_bound_takes_any_number_of_bins():
    assert theorems.ehi_bias_bound(2**8000, 257, 1024) == pytest.approx(8000 + 8 - 10)
    assert theorems.ehi_bias_bound(10, 256, 10**9) == pytest.approx(2560e-9)
    assert theorems.ehi_bias_limit(2**8000, 2) == math.inf


def test_theorem_3_counts_the_monomials():
    from sklearn.preprocessing import PolynomialFeatures

    assert theorems.pseudo_dimension(7, 3) == PolynomialFeatures(3).fit(np.zeros((1, 7))).n_output_features_


@given(st.integers(1, 10**4), st.integers(2, 256), st.floats(0.5, 50), st.integers(3, 15))
def test_the_new_theorem_5_is_the_smaller_where_either_says_anything(pdim, classes, v, digits):
    settings = (pdim, classes, v, 10**digits, 0.05)
    trivial = (2 * v + math.log(classes)) / LN2
    assert min(theorems.uniform_deviation(*settings), trivial) <= theorems.uniform_deviation_as_proved(
        *settings
    )


def test_theorem_6_stays_positive_for_tiny_norms():
    assert theorems.fast_rate_regret(100, 1e-9, 1e-9, 0.1, 10, 0.05) * LN2 == close_to(
        (8 * math.log(20) + 1) / 10
    )


def test_gaussian_divergence_against_torch():
    import torch

    random = np.random.default_rng(0)
    first, second = ((random.normal(size=4), np.cov(random.normal(size=(4, 9)))) for _ in range(2))
    laws = [torch.distributions.MultivariateNormal(*map(torch.tensor, law)) for law in (first, second)]
    expected = torch.distributions.kl_divergence(*laws).item()
    assert theorems.gaussian_divergence(*first, *second) * LN2 == close_to(expected)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "pooled"])
def test_template_expectation_against_fits_with_unequal_classes(covariance):
    random, counts, prior = np.random.default_rng(1), (14, 30), (0.3, 0.7)
    draws = []
    for _ in range(1500):
        classes = [random.normal(size=(count, 3)) for count in counts]
        own = [np.cov(points.T) for points in classes]
        pooled = np.average(own, 0, np.subtract(counts, 1))
        fits = {"full": own, "diagonal": own * np.eye(3), "pooled": [pooled] * 2}[covariance]
        divergences = [
            theorems.gaussian_divergence(np.zeros(3), np.eye(3), points.mean(0), fit)
            for points, fit in zip(classes, fits, strict=True)
        ]
        draws.append(theorems.template_regret_bound(divergences, prior))
    expected = theorems.expected_template_regret(covariance, 3, counts, prior)
    assert np.mean(draws) == pytest.approx(expected, abs=3.5 * stats.sem(draws))
    assert np.mean(np.array(draws) > theorems.template_regret(covariance, 3, counts, 0.2, prior)) <= 0.2


def test_theorem_7_bounds_the_regret():
    true, fitted = stats.norm([-1, 0.5], [1, 2]), stats.norm([-0.6, 0.2], [1.3, 1.5])

    def regret_density(x):
        right, ours = (special.log_softmax(law.logpdf(x)) for law in (true, fitted))
        return true.pdf(x) @ (right - ours) / 2 / LN2

    moments = np.transpose([true.mean(), true.var(), fitted.mean(), fitted.var()])
    bound = theorems.template_regret_bound([theorems.gaussian_divergence(*row) for row in moments])
    assert 0 < integrate.quad(regret_density, -20, 20)[0] < bound


def test_template_expectation_keeps_its_digits_and_knows_its_range():
    assert theorems.expected_divergence(10, 1e15 - 1, 1e15) * LN2 == pytest.approx(
        130 / 4e15, rel=1e-9, abs=0
    )
    assert theorems.expected_template_regret("full", 10, [12, 1000]) == math.inf
    assert theorems.expected_template_regret("full", 10, [13, 1000]) < math.inf
    assert theorems.expected_template_regret("pooled", 10, [0, 1000]) == math.inf


@pytest.mark.parametrize(
    "call",
    [
        lambda: theorems.uniform_deviation(2, 2, 1, 100, 0),
        lambda: theorems.uniform_deviation(2, 1, 1, 100, 0.05),
        lambda: theorems.uniform_deviation(2, 2, math.nan, 100, 0.05),
        lambda: theorems.uniform_deviation_as_proved(2, 2, 0.4, 100, 0.05),
        lambda: theorems.logistic_regret(2, 1, 2, 1, 1, 4, 0.05),
        lambda: theorems.mlp_regret(10, 2, 2, 1, 0.5, 100, 0.05),
        lambda: theorems.expected_ehi([[0.5, 0.6]], 10),
        lambda: theorems.expected_ehi([[0.25, 0.25], [0.2, 0.3]], 10**16),
        lambda: theorems.expected_template_regret("tied", 2, [10, 10]),
        lambda: theorems.template_regret_bound([1, 2], [1]),
        lambda: theorems.gaussian_divergence([0], [[1]], [0], [[0]]),
    ],
)
def test_arguments_outside_a_theorem_are_refused(call):
    with pytest.raises(ib.DataError):
        call()
