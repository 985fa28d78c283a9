"""The worst-case device over many fits: its information against the MI, and its count against the best attack's."""

import numpy as np
import pytest
from oracles.known_devices import BITS, WALSH, WEIGHT, Known, scaled
from scipy.special import rel_entr
from scipy.stats import t as student

from infobound.data.targets.ciphers.aes import SBOX
from infobound.leakage.budget import USUAL
from infobound.leakage.limits.named_values import NamedValues
from infobound.leakage.limits.worst_case.attack import traces_for
from infobound.leakage.profiling.options import Profiling
from infobound.leakage.profiling.pipeline import campaign_of, capture_for


def weight(snr):
    return scaled(WEIGHT, snr)


def bits(snr, *weights):
    return scaled(BITS[:, : len(weights)] @ weights, snr)


UNEQUAL = bits(1, 1.5, 0.4, -1, 0.8, 1.2, 0.1, -0.6, 1)
TABLE_TOO = np.c_[weight(1), scaled(WEIGHT[np.argsort(SBOX)], 1)]
SETTINGS = {
    "1 share, SNR 0.05": (Known([weight(0.05)], 20), 20_000),
    "1 share, SNR 10, few traces": (Known([weight(10)], 50), 2000),
    "1 share, nonlinear, many traces": (Known([TABLE_TOO * 0.5], 4), 200_000),
    "1 share, as many samples as allowed": (Known([UNEQUAL], 1150), 2000),
    "2 shares, SNR 1": (Known([weight(1)] * 2, 100), 20_000),
    "2 shares, SNR 10, many traces": (Known([weight(10)] * 2, 4), 200_000),
    "2 shares, SNR 0.05, a hidden parity": (
        Known([np.c_[weight(0.05), 0.05 * WALSH[:, -1]]] * 2, 20),
        50_000,
    ),
    "2 shares, on different bits": (Known([bits(1, 1, 0.1), bits(1, 0.1, 1)], 4), 20_000),
    "2 shares, nonlinear, few traces": (Known([TABLE_TOO] * 2, 20), 2000),
    "2 shares in one sample": (Known([weight(3)] * 2, 20, parallel=True), 10_000),
    "2 shares modulo 256": (Known([weight(3)] * 2, 20, modular=True), 10_000),
    "3 shares, unequal bits": (Known([UNEQUAL * 2] * 3, 20), 50_000),
    "4 shares, SNR 10": (Known([weight(10)] * 4, 20), 50_000),
}


def ratios(name, draws, rows=100_000):
    """Draws x (the limit over the MI, the least count over the best attack's)."""
    known, traces = SETTINGS[name]
    information, needed = known.truth(rows)
    return np.array(
        [
            (device.bits(USUAL) / information, traces_for([device.success(USUAL)], 0.9) / needed)
            for device in known.fits(traces, draws)
        ]
    )


@pytest.mark.study
@pytest.mark.parametrize("name", SETTINGS)
def test_coverage(name):
    limits, counts = ratios(name, 200).T
    print(
        name, (limits < 1).sum(), (counts > 1).sum(), np.percentile([limits, counts], [0, 50, 100], axis=1).T
    )
    assert (limits < 1).sum() <= 9 and (counts > 1).sum() <= 9  # 2.5% of 200 exceeds 9 in 3% of studies.


@pytest.mark.parametrize("name", ["1 share, SNR 0.05", "2 shares, SNR 10, many traces"])
def test_a_few_fits_are_covered_closely(name):
    limits, counts = ratios(name, 3, rows=20_000).T
    assert 1 < limits.min() <= limits.max() < 1.6 and 0.6 < counts.min() <= counts.max() <= 1


def end_to_end(known, rows, seed, **options):
    """The limit on whole traces, or None where it is withdrawn."""
    shared = Profiling(align="none", shares=known.shares)
    campaign = campaign_of(capture_for(known.traces(rows, seed, **options), shared), shared)
    (cap,) = NamedValues(campaign).caps(campaign.whole)
    return None if cap.finding else cap.bits(USUAL)


@pytest.mark.study
def test_coverage_on_traces_with_correlated_noise():
    known = Known([UNEQUAL * 2] * 2, 20, correlation=0.9)
    limits = np.array([end_to_end(known, 5000, seed) for seed in range(40)], float) / known.information()
    print(np.isnan(limits).sum(), np.nanpercentile(limits, [0, 50, 100]))
    assert np.isnan(limits).sum() <= 2 and (limits < 1).sum() <= 3


@pytest.mark.study
def test_a_distance_between_shares_is_covered_or_found():
    known, rows, outcomes = Known([weight(0.2)] * 2, 20), 20_000, []
    alone = known.information()
    for seed, score in enumerate(np.linspace(1.5, 7, 60)):

        def distance(x, shares, _, snr=score**2 / rows):
            x[:, 5] += weight(snr)[shares[0] ^ shares[1], 0]
            return x

        most = alone + score**2 / rows / (2 * np.log(2))
        outcomes.append((end_to_end(known, rows, seed, extra=distance) or np.nan) / most)
    print(np.isnan(outcomes).sum(), np.nanpercentile(outcomes, [0, 50, 100]))
    assert (np.array(outcomes) < 1).sum() <= 3 < np.isnan(outcomes).sum()


@pytest.mark.study
@pytest.mark.parametrize("freedom", [4, 8, 11, 16])
def test_heavy_tails_are_covered_or_found(freedom):
    known, noise = Known([weight(1)] * 2, 3), student(freedom, scale=(1 - 2 / freedom) ** 0.5)

    def heavy(x, shares, rng):
        return noise.rvs(x.shape, random_state=rng) + known.means[0][shares[0]] + known.means[1][shares[1]]

    rng, leak = np.random.default_rng(0), weight(1)[:, 0]
    levels, places = np.unique(leak.round(9), return_inverse=True)
    traces = rng.choice(leak, (2, 100_000, 1)) + noise.rvs((2, 100_000, 1), random_state=rng)
    # The secret's weight is all that two weights tell of it.
    counts = np.zeros((9, 9, 9))
    np.add.at(counts, (places[:, None], places, places[np.arange(256)[:, None] ^ np.arange(256)]), 1)
    joint = np.einsum("ra,rb,abs->rs", *noise.pdf(traces - levels), counts, optimize=True)
    truth = rel_entr(joint / joint.sum(axis=1, keepdims=True), np.bincount(places) / 256).sum(
        axis=1
    ).mean() / np.log(2)
    limits = np.array([end_to_end(known, 100_000, seed, extra=heavy) for seed in range(10)], float) / truth
    print(freedom, limits.round(2))
    assert (limits < 1).sum() <= 1
