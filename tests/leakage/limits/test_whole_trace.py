"""The default interval: an attacker on all samples below, and Wilks' limit above."""

import math

import numpy as np
import pytest
from oracles import captures
from scipy import special, stats

import infobound as ib
from infobound.leakage.limits.noise.lattice import Neighbours
from infobound.statistics import grams


def wilks_limit(x, y, miss=0.025):
    """From the two scatter matrices, by search on a grid."""
    (rows, samples), classes = x.shape, len(np.unique(y))
    within = np.vstack([x[y == label] - x[y == label].mean(axis=0) for label in np.unique(y)])
    logs = [
        2 * np.log(np.abs(np.linalg.qr(each, "r").diagonal())).sum() for each in (x - x.mean(axis=0), within)
    ]
    a, b = (rows - 1 - np.arange(samples)) / 2, (rows - classes - np.arange(samples)) / 2
    estimate = max(0, (logs[0] - logs[1] - (special.psi(a) - special.psi(b)).sum()) / 2)
    grid, rank = estimate + np.arange(0, 0.3, 1e-6), min(classes - 1, samples)
    variance = (special.polygamma(1, b) - special.polygamma(1, a)).sum() + 4 * rank * (
        1 - np.exp(-2 * grid / rank)
    ) / rows
    return grid[np.argmax(grid - stats.norm.isf(miss) * np.sqrt(variance / 4) >= estimate)] / np.log(2)


@pytest.mark.parametrize(("classes", "snr"), [(2, 0), (2, 0.5), (9, 2), (256, 1)])
def test_the_limit_is_wilks_statistic(classes, snr):
    data = captures.gaussian_leak(np.random.default_rng(0), 4000, 30, classes, snr, 0.8)
    result = ib.information_bounds(data, "auto")
    limit = result.upper if snr else result.sensitivity
    assert limit.value == pytest.approx(wilks_limit(data.x.read(), data.y), abs=1e-5)
    assert result.upper == result["auto"].upper


@pytest.mark.parametrize("correlation", [0.5, 0.999999])
def test_float32_products_are_used_only_where_they_keep_the_limit(monkeypatch, correlation):
    monkeypatch.setattr(grams, "FLOAT32_OPERATIONS", 0)
    data = captures.gaussian_leak(np.random.default_rng(0), 4000, 60, 9, 1, correlation)
    x = data.x.read()
    result = ib.information_bounds(ib.Dataset(np.column_stack([x + 1e4, x[:, :2] @ [1, 2]]), data.y), "auto")
    assert result.upper.value == pytest.approx(wilks_limit(x, data.y), abs=1e-5)
    assert ib.information_bounds(data, "auto").upper.value == pytest.approx(wilks_limit(x, data.y), abs=1e-5)


def test_classes_without_traces_and_outliers_may_leak_all_their_entropy():
    rng = np.random.default_rng(0)
    words = captures.random_bytes(rng, 500)
    words = words[words != 255][:400]
    x = rng.normal(size=(400, 4)) + 0.2 * captures.HW[words][:, None]
    x[:3] += 1000
    result = ib.information_bounds(ib.Dataset(x, fields={"word": words}, target="hw(word)"), "auto")
    plain, entropy = wilks_limit(x[3:], captures.HW[words[3:]]), stats.binom.entropy(8, 0.5) / math.log(2)
    assert set(captures.HW[words[3:]]) == set(range(8))
    assert result.upper.value == pytest.approx(plain + 8 / 256 + 3 / 400 * entropy, abs=1e-5)


def test_several_targets_share_the_chance_of_a_miss():
    data = captures.gaussian_leak(np.random.default_rng(0), 2000, 10, 2, 0.5)
    result = ib.information_bounds(data.replace(y=np.column_stack([data.y, np.roll(data.y, 1)])), "auto")
    assert result.targets[0].upper.value == pytest.approx(
        wilks_limit(data.x.read(), data.y, 0.0125), abs=1e-5
    )
    assert [each.lower.value > 0 for each in result.targets] == [True, False]


@pytest.mark.parametrize(
    ("classes", "rows", "samples", "snr", "correlation"),
    [(2, 150, 60, 0, 0.9), (2, 400, 8, 0.15, 0), (9, 150, 60, 2, 0.9), (9, 400, 8, 0.15, 0)],
)
@pytest.mark.study
def test_the_interval_covers_the_mi(classes, rows, samples, snr, correlation):
    rng, truth = np.random.default_rng(0), captures.information(classes, snr)
    draws = (captures.gaussian_leak(rng, rows, samples, classes, snr, correlation) for _ in range(100))
    results = [ib.information_bounds(data, "auto") for data in draws]
    assert np.mean([result.lower.value <= truth + 1e-9 <= result.upper.value for result in results]) >= 0.93
    assert np.mean([any(each.kind != "no_leak" for each in result.diagnostics) for result in results]) <= 0.02


@pytest.mark.parametrize("flaw", ["tails", "glitches", "clipping"])
@pytest.mark.parametrize("snr", [0.15, 2])
def test_with_other_noise_the_limit_covers_or_is_withdrawn(flaw, snr):
    rng = np.random.default_rng(0)
    draws = [captures.flawed_leak(rng, 3000, 9, snr, flaw) for _ in range(10)]
    assert all(ib.information_bounds(data, "auto").upper.value >= truth for data, truth in draws)


def test_noise_that_differs_by_class_withdraws_the_limit():
    result = ib.information_bounds(variance_leak(), "auto")
    assert result.upper.value >= result.entropy
    assert "differs between the classes" in result.conclusion


def variance_leak():
    rng = np.random.default_rng(0)
    y, x = rng.integers(2, size=6000), rng.normal(size=(6000, 30))
    x[:, 7] *= 1 + 0.25 * y
    return ib.Dataset(x, y)


def test_a_model_that_beats_the_limit_withdraws_it():
    result = ib.information_bounds(
        captures.masked(np.random.default_rng(0), 6000, gain=2), ["auto", "lr2"], samples=[10, 40]
    )
    assert result.lower.value > 0.02
    assert (result.upper.value, result.upper.guarantee) == (result.entropy, "proven")


def test_samples_that_only_cancel_noise_are_used():
    rng = np.random.default_rng(0)
    y = captures.HW[captures.random_bytes(rng, 20_000)]
    x = 0.7 * rng.standard_normal((len(y), 200)) + 4 * rng.standard_normal((len(y), 1))
    x[:, 100:112] += 0.5 * y[:, None]
    result = ib.information_bounds(ib.Dataset(x, y))
    truth = captures.information(9, 2 * 0.25 * (12 - 144 / (200 + 0.49 / 16)) / 0.49)
    assert 1.75 <= result.lower.value < truth < result.upper.value < truth + 0.08
    assert result["pooled"].pi.value < 0.05


@pytest.mark.parametrize(
    ("shape", "least"),
    [((3000, 300, 9, 0.5, 0.9), 0.16), ((3000, 60, 256, 2, 0, 60), 0.7)],
    ids=["weak", "256"],
)
@pytest.mark.study
def test_weak_samples_and_many_classes(shape, least):
    rng, truth = np.random.default_rng(0), captures.information(*shape[2:4])
    results = [ib.information_bounds(captures.gaussian_leak(rng, *shape)) for _ in range(5)]
    lower, upper = np.median([(result.lower.value, result.upper.value) for result in results], axis=0)
    assert least <= lower < truth < upper


def test_one_leaking_sample_of_256_classes():
    rng = np.random.default_rng(2)
    y = captures.random_bytes(rng, 3000)
    x = rng.standard_normal((3000, 60))
    x[:, 30] += captures.HW[y]
    result = ib.information_bounds(ib.Dataset(x, y))
    assert 0.7 <= result.lower.value < 0.792 < result.upper.value < 0.792 + 0.08


def test_a_noiseless_leak_is_shown_and_no_pi_is_absurd():
    rng = np.random.default_rng(0)
    x, plaintext = captures.random_bytes(rng, 500, 40), captures.random_bytes(rng, 500, 16)
    x[:, 7] = captures.SBOX[plaintext[:, 0] ^ captures.KEY[0]]
    result = ib.information_bounds(
        ib.Dataset(x, fields={"plaintext": plaintext, "key": captures.KEY}, target=captures.BYTE)
    )
    assert (result.lower.value > 7.9, result.upper.value) == (True, 8)
    assert min(row.pi.value for row in result.results) > -9


def test_the_assumption_comes_first_and_gives_the_least_traces():
    result = ib.information_bounds(captures.gaussian_leak(np.random.default_rng(0), 3000, 20, 9, 0.05))
    assert result.attack_traces.value == math.ceil(6.7316 / result.upper.value)
    text = result.conclusion
    assert (
        text.index("first-order")
        < text.index("no model gets more")
        < text.index(f"{result.attack_traces.value} traces")
    )


def test_unequal_counts_are_stretched_to_the_prior():
    rng, truth = np.random.default_rng(0), captures.information(2, 0.3)
    for _ in range(10):
        data = captures.gaussian_leak(rng, 6000, 5, 2, 0.3)
        rare = data.take((data.y == 0) | (rng.random(6000) < 0.1))
        assert truth < ib.information_bounds(rare, "auto", prior="uniform").upper.value < 0.5


def test_a_flawed_mask_is_searched_further_and_withdraws_the_limit():
    result = ib.information_bounds(captures.masked(np.random.default_rng(0), 12_000, gain=1.5, flaw=0.07))
    assert 0 < result["auto"].lower.value < 0.01 < 0.03 < result.lower.value
    assert (result.summary.model, result["pairs"].samples.tolist()) == ("pairs", [10, 40])
    assert result.upper.value == result.entropy


def test_a_first_order_leak_shows_no_pairs_however_uneven_its_classes():
    rng = np.random.default_rng(0)
    y = (rng.random(20_000) < 0.1).astype(int)
    result = ib.information_bounds(ib.Dataset(rng.normal(size=(20_000, 4)) + 0.5 * y[:, None], y))
    assert [row.model for row in result.results] == ["auto", "pooled", "lr1"]


def test_predictions_and_posteriors_make_a_round_trip(cli, tmp_path):
    data = captures.gaussian_leak(np.random.default_rng(0), 1500, 12, 9, 1)
    np.savez(tmp_path / "data.npz", x=data.x.read(), y=data.y)
    ours = ib.information_bounds(data, "auto", independent=True, posteriors=tmp_path / "posteriors.npz")
    with np.load(tmp_path / "posteriors.npz") as saved:
        np.save(tmp_path / "p.npy", saved["posteriors_0"][np.argsort(saved["rows_0"])])
    given = ib.information_bounds(data, predictions=tmp_path / "p.npy")
    assert given.pi.value == pytest.approx(ours.pi.value, abs=1e-3)
    assert (
        f"{given.pi.value:.5f}"
        in cli("bounds", tmp_path / "data.npz", "--predictions", tmp_path / "p.npy").stdout
    )


def test_noise_that_the_plaintext_explains_lowers_the_least_traces():
    rng = np.random.default_rng(0)
    plaintext, key = captures.random_bytes(rng, 2, 20_000, 16)
    weights, x = captures.HW[captures.SBOX[plaintext[:, :1] ^ key[:, :1]]], rng.normal(size=(20_000, 4))
    x[:, :1] = 0.3 * x[:, :1] + 0.5 * weights + captures.HW[plaintext].sum(axis=1, keepdims=True)
    data = ib.Dataset(x, fields={"plaintext": plaintext, "key": key}, target=captures.WEIGHT)
    result, informed = ib.information_bounds(data, "auto"), captures.information(9, 0.5 / 0.09)
    assert result.upper.value < 0.02 and result.attack_traces.value <= math.ceil(6.7316 / informed)


def test_skewed_noise_withdraws_the_limit():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=20_000)
    result = ib.information_bounds(ib.Dataset(rng.gamma(10, size=(20_000, 3)) + y[:, None], y), "auto")
    assert "skewed" in result.targets[0].no_upper


def test_class_means_that_curve_with_the_weight_are_no_pairs():
    rng = np.random.default_rng(0)
    y, x = captures.random_bytes(rng, 5000), rng.normal(size=(5000, 10))
    x[:, 3] += 0.12 * captures.HW[y].astype(float) ** 2
    assert ib.information_bounds(ib.Dataset(x, y), poi=2).targets[0].no_upper is None


def test_a_wide_target_leaves_the_others_their_default():
    rng = np.random.default_rng(0)
    data = captures.gaussian_leak(rng, 6000, 30, 9, 1, 0.9)
    both = ib.information_bounds(data.replace(y=np.column_stack([data.y, rng.integers(1500, size=6000)])))
    assert both["y[0]", "auto"].pi == ib.information_bounds(data, "auto").pi
    assert "at most 1,024 classes" in both.targets[1].no_upper and both["y[1]"].model == "bits"


def test_a_small_test_set_is_not_said_to_defeat_the_models():
    data = captures.gaussian_leak(np.random.default_rng(0), 20_100, 3, 2, 0.02)
    result = ib.information_bounds(data.take(slice(20_000)), test=data.take(slice(20_000, None)))
    assert (
        result.lower.value > 0
        and "too few to confirm" in result.conclusion
        and "first-order" in result.conclusion
    )


@pytest.mark.parametrize(
    ("classes", "leak"),
    [
        (2, lambda rng, y: 0.3 * y + rng.binomial(8, 0.5, len(y)) + rng.normal(0, 0.1, len(y))),
        (2, lambda rng, y: y + 8 * np.round(rng.normal(0, 5, len(y)))),
        (2, lambda rng, y: 0.001 * y + rng.normal(size=40)[rng.integers(40, size=len(y))]),
        (256, lambda rng, y: 0.1 * captures.HW[y] + np.round(rng.normal(0, 3, len(y)))),
    ],
    ids=["another weight", "steps", "uneven levels", "256"],
)
def test_a_leak_between_the_levels_of_the_noise_withdraws_the_limit(classes, leak):
    rng = np.random.default_rng(0)
    y, x = rng.integers(classes, size=3000), rng.normal(size=(3000, 20))
    x[:, 2] = leak(rng, y)
    result = ib.information_bounds(ib.Dataset(x, y), "auto")
    assert "few levels" in result.targets[0].no_upper and result.upper.value >= result.entropy


@pytest.mark.parametrize(("classes", "snr", "step"), [(2, 0, 1), (2, 0.3, 1), (9, 2, 0.5), (256, 1, 0.1)])
def test_neighbours_claim_no_more_than_the_mi_of_quantised_traces(classes, snr, step):
    rng, truth = np.random.default_rng(0), captures.information(classes, snr)
    for _ in range(100):
        data = captures.gaussian_leak(rng, 2000, 1, classes, snr)
        order = np.argsort(data.y)  # Ties must not bring the rows of a class together.
        assert Neighbours(np.round(data.x[order] / step), 16).information(data.y[order]) <= truth + 1e-9


def test_measured_integers_keep_their_limit(test_data):
    data = ib.load(test_data / "traces" / "dpa_v2_sub.ets", target="hw(ciphertext[0])")
    assert ib.information_bounds(data, "auto").upper.value < 0.02
