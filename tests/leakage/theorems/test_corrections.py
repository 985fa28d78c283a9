"""The evidence for each place where we depart from Masure et al. as printed."""

import math

import numpy as np
import pytest
from oracles.theory import table_information
from scipy import optimize, special, stats

import infobound as ib
from infobound.leakage import theorems

LN2 = math.log(2)


def test_hi_is_no_upper_bound_on_pi():
    def excess(snr):
        limits = ib.Simulation(bits=2, shares=2, snr=snr, summed=True).template_limits()
        return limits.hi - limits.pi

    assert excess(2) == pytest.approx(-0.063, abs=1e-3)
    assert optimize.brentq(excess, 10, 100, xtol=1e-4) == pytest.approx(41.65, abs=0.01)


def test_equation_44_fails_because_a_bin_holds_fewer_than_n_traces():
    # The mean divergence within one of 8 equal bins, over the number of traces that it receives.
    held = np.arange(75, 180)
    within = stats.binom.pmf(held, 1000, 1 / 8) @ [
        theorems.expected_ehi(np.full((4, 1), 0.25), n) for n in held
    ]
    assert within == pytest.approx(0.0175, abs=1e-4)
    assert within > 4 * math.log2(1 + 3 / 1000)


@pytest.mark.parametrize(("known_entropy", "limit"), [(True, 17.31), (False, 15.15)])
def test_equation_5_has_another_limit(known_entropy, limit):
    joint = np.random.default_rng(0).dirichlet(np.full(8, 5), 4) / 4
    scaled = 10**5 * (theorems.expected_ehi(joint, 10**5, known_entropy) - table_information(joint))
    assert scaled == pytest.approx(limit, abs=0.01)  # The paper has B Q / 2 = 16.
    assert theorems.ehi_bias_limit(8, 4, known_entropy) == pytest.approx(limit, abs=0.01)


def sampled_ehi(joint, traces, draws=4000):
    counts = np.random.default_rng(0).multinomial(traces, joint.ravel(), draws).reshape(draws, *joint.shape)
    uncertainty = special.entr(counts / traces).sum((1, 2)) - special.entr(counts.sum(1) / traces).sum(1)
    return stats.entropy(joint.sum(1), base=2) - uncertainty / LN2


def test_theorem_2_holds_but_one_side_has_a_far_smaller_limit():
    joint = np.array([[0.25, 0.15, 0.1], [0.05, 0.15, 0.3]])
    ehi, printed = sampled_ehi(joint, 10_000), theorems.ehi_concentration(10_000, 0.05)
    assert 50 * np.quantile(np.abs(ehi - theorems.expected_ehi(joint, 10_000)), 0.95) < printed
    ours = theorems.ehi_deviation(2, 10_000, 0.05)
    assert np.quantile(table_information(joint) - ehi, 0.95) < ours < printed / 15


def test_without_leakage_the_spread_of_ehi_falls_as_one_over_n():
    few, many = (sampled_ehi(np.full((2, 3), 1 / 6), traces).std() for traces in (1000, 100_000))
    assert few / many == pytest.approx(100, rel=0.1)  # The paper's rate would give 10.


def test_theorem_5_as_printed_takes_the_root_of_a_negative_number():
    pdim, q, span, surprise = 2, 2, 2 + math.log(2), math.log(20)
    h = math.log(math.e * span * q**1.5) + math.log(math.e * pdim + 1) / pdim + LN2 / (pdim * q)

    def printed_square(n):
        eta = math.log(64 * span**2 / n) + math.log(pdim * q * h + surprise)
        return 64 * span**2 * (surprise + pdim * q * (h + eta / 2)) / n

    assert math.sqrt(printed_square(1e8)) == pytest.approx(0.0021, abs=1e-4)
    assert theorems.uniform_deviation_as_proved(2, 2, 1, 10**8, 0.05) * LN2 == pytest.approx(0.0133, abs=1e-4)
    assert printed_square(1e9) < 0


def test_the_bias_of_the_log_determinant_is_negative():
    covariances = stats.wishart(19, np.eye(5) / 19).rvs(4000, random_state=0)
    logs = np.linalg.slogdet(covariances)[1]
    bias = theorems.log_determinant_bias(5, 19) * LN2
    assert logs.mean() == pytest.approx(bias, abs=3 * stats.sem(logs))
    assert bias == pytest.approx(-0.88, abs=0.01)  # Theorem 9 prints +5 * 6 / 40 = +0.75.


def pooled_errors(dimensions, distance, traces, draws=4000):
    """The errors beta and gamma of pooled templates on two whitened classes, from their exact laws."""
    random, true = np.random.default_rng(0), distance * np.eye(dimensions)[0]
    means = np.array([-true / 2, true / 2]) + random.normal(size=(draws, 2, dimensions)) * np.sqrt(2 / traces)
    covariances = stats.wishart(traces - 2, np.eye(dimensions) / (traces - 2)).rvs(draws, random_state=random)
    weights = np.linalg.solve(covariances, (means[:, 1] - means[:, 0])[..., None])[..., 0]
    return weights - true, -(weights * means.mean(1)).sum(1)


def test_the_variances_of_lemma_16():
    beta, gamma = pooled_errors(3, 3.0, 100_000)
    assert 100_000 * gamma.var() == pytest.approx(9, rel=0.08)  # Printed: 3.25.
    assert 100_000 * beta.var(0) == pytest.approx([22, 13, 13], rel=0.08)  # Printed: 5.5, 3.25, 3.25.


@pytest.mark.parametrize(("dimensions", "distance"), [(2, 0.5), (5, 2.0), (10, 5.0)])
def test_the_limit_of_theorem_11_matches_fits_and_equation_40_is_loose(dimensions, distance):
    beta, gamma = pooled_errors(dimensions, distance, 100_000)
    z, step = np.linspace(-9, 9, 181, retstep=True)

    def loss(weights, bias):
        deviation = np.linalg.norm(weights, axis=1)[:, None]
        centres = (weights[:, :1] * distance / 2 + sign * bias[:, None] for sign in (1, -1))
        return sum(np.logaddexp(0, -c - deviation * z) for c in centres) @ stats.norm.pdf(z) * step / 2

    true = distance * np.eye(dimensions)[:1]
    regrets = loss(true + beta, gamma) - loss(true, np.zeros(1))
    limit = theorems.pooled_regret_limit(dimensions, distance) * LN2 / 100_000
    assert regrets.mean() == pytest.approx(limit, abs=3.5 * stats.sem(regrets))
    assert np.mean(gamma**2 + (beta**2).sum(1) + np.abs(gamma * beta[:, 0])) > 8 * limit
