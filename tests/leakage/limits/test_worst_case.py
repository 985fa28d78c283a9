"""The limit with named shares or intermediates, and the simulated best attack, from traces to sentences."""

import functools
import json
import math

import numpy as np
import pytest
from oracles.known_devices import BITS, WEIGHT, Known, scaled
from scipy.integrate import quad
from scipy.stats import norm

import infobound as ib
from infobound.leakage.budget import USUAL
from infobound.leakage.limits.named_values import NamedValues
from infobound.leakage.limits.worst_case import attack
from infobound.leakage.limits.worst_case.leaks import Noise, set_apart
from infobound.leakage.limits.worst_case.regression import Design, Value, characters, products
from infobound.leakage.profiling.options import Profiling
from infobound.leakage.profiling.pipeline import campaign_of, capture_for

TWO = Known([scaled(WEIGHT, 5)] * 2, 6, correlation=0.6)
TWO_BITS, TWO_TRACES = 0.088, 138  # By `Known.information` and by plain attacks.


def cap_of(data, **options):
    shared = Profiling(align="none", **options)
    campaign = campaign_of(capture_for(data, shared), shared)
    return NamedValues(campaign).caps(campaign.whole)[0]


@functools.cache
def evaluation():
    return ib.evaluate(TWO.traces(12_000), ib.ShareWise(), shares=TWO.shares)


@pytest.mark.parametrize("samples", [3, 24, 60])
def test_the_regression_is_least_squares(samples):
    rng = np.random.default_rng(0)
    own = [Value("", np.arange(size), rng.integers(size, size=900).astype(np.uint16)) for size in (16, 5)]
    other = Value("", np.arange(32), rng.integers(32, size=900).astype(np.uint16))
    x = rng.normal(size=(900, samples)) + 0.3 * own[0].codes[:, None] + (other.codes[:, None] & 1)
    x -= x.mean(axis=0)
    design = Design(own, [other], products([other], [other], (False, False)))
    sums = {each: np.eye(len(each.classes))[each.codes].T @ x for each in (*own, other)}
    columns = np.hstack([*(np.eye(len(each.classes))[each.codes] for each in own), BITS[other.codes, :5]])
    residuals = x.copy()
    projected = design.project(lambda value, whole: value.project(sums[value], whole))
    design.subtract(residuals, np.arange(900), projected)
    assert residuals == pytest.approx(x - columns @ np.linalg.lstsq(columns, x)[0], abs=1e-5)
    assert design.freedom == 900 - 1 - 15 - 4 - 5

    white = np.linalg.inv(np.linalg.cholesky(x.T @ x / 900)).T
    first = design.fit(projected @ white, 1e-9).coefficients[0]
    means = np.linalg.lstsq(columns, x)[0][:16]
    means -= means.mean(axis=0)
    precision = np.linalg.inv(residuals.T @ residuals / (design.freedom - samples - 1))
    assert first.unit @ first.values @ (first.unit @ first.values).T == pytest.approx(
        means @ precision @ means.T, abs=1e-4
    )


@pytest.mark.parametrize("size", [2, 9, 251, 256])
def test_characters_are_orthonormal_and_centred(size):
    basis = np.column_stack([np.ones(size), characters(size)])
    assert basis.T @ basis / size == pytest.approx(np.eye(size), abs=1e-9)


def test_the_arithmetic_of_a_raised_energy():
    noise = Noise(200, 10_200)
    assert noise.deviation(5000, 1) == pytest.approx(math.sqrt(20_400 * 1.02 * 1.0001 + 5000))
    assert noise.raised(5000, 1, 2) - 2 * noise.deviation(noise.raised(5000, 1, 2), 1) == pytest.approx(5000)
    assert noise.raised(-50, 8, 2) == noise.raised(0, 8, 2) > 2 * math.sqrt(3200)


def test_noise_alone_stays_just_below_the_edge():
    rng, edge = np.random.default_rng(0), Noise(20, 100).edge(8)
    scatters = (each.T @ each / 79 for each in rng.normal(size=(2000, 100, 20)))
    roots = [
        np.linalg.eigvalsh((z := rng.normal(size=(8, 20))) @ np.linalg.solve(s, z.T))[-1] for s in scatters
    ]
    assert np.quantile(roots, 0.995) < edge < 1.3 * np.quantile(roots, 0.995)


@pytest.mark.parametrize("seed", range(5))
def test_leaks_set_apart_can_simulate_those_in_common_samples(seed):
    rng = np.random.default_rng(seed)
    leaks = [
        rng.normal(size=(6, rank)) @ rng.normal(size=(rank, 4)) * 10 ** rng.uniform(-1, 1)
        for rank in (1, 2, 3)
    ]
    apart = np.zeros((18, 18))
    for place, each in enumerate(set_apart(leaks, 5)):
        apart[6 * place : 6 * place + 6, 6 * place : 6 * place + 6] = each @ each.T
    assert np.linalg.eigvalsh(apart - np.vstack(leaks) @ np.vstack(leaks).T).min() > -1e-8 * apart.max()


@pytest.mark.parametrize(("guesses", "energy"), [(256, 0.5), (16, 1e-5), (7, 0.01)])
def test_doubling_matches_the_integral_for_orthogonal_signals(guesses, energy):
    logs = energy**0.5 * np.random.default_rng(1).normal(size=(8192, guesses)) + energy * np.eye(guesses)[0]
    traces = attack.traces_for([attack.simulate(logs, energy / 2)], 0.9)
    rate = quad(lambda z: norm.pdf(z) * norm.cdf(z + (traces * energy) ** 0.5) ** (guesses - 1), -9, 9)[0]
    assert rate == pytest.approx(0.9, abs=0.015)


def test_guesses_that_tie_have_no_count():
    logs = np.repeat(np.random.default_rng(0).normal(size=(4096, 2)), 2, axis=1)
    assert attack.simulate(logs, 0.2) is None


def test_the_simulated_attack_is_the_plain_one():
    known = Known([scaled(WEIGHT, 10)])
    simulated = known.channel.simulate(list(known.means))
    curve = attack.simulate(simulated.guesses, simulated.nats)
    assert [curve.after(count) for count in range(1, 10)] == pytest.approx(known.success(9, 2000), abs=0.03)
    assert simulated.nats / math.log(2) == pytest.approx(ib.Simulation(snr=10).mutual_information(), rel=0.03)
    assert attack.traces_for([curve], 0.9) == 7 < attack.traces_for([curve] * 16, 0.9)


def test_the_first_page_brackets_the_best_attack():
    result = evaluation()
    least, ours = result.attack_traces, result.attack.results[0].traces_measured
    assert (
        TWO_BITS < result.bounds.upper.value < 1.35 * TWO_BITS
        and result.bounds.upper.guarantee == "confidence"
    )
    assert 0.7 * TWO_TRACES < least.value < TWO_TRACES and (least.guarantee, least.level) == (
        "confidence",
        0.95,
    )
    assert (
        f"needs between {least.value} and {ours} traces"
        in dict(result.view().facts)["What does an attack need?"]
    )
    assert least.value > 1.4 * 6.73 / result.bounds.upper.value
    assert [each.label for each in result.view().charts[0].series] == [
        "a key part: at most",
        "a key part: ours",
    ]


def test_intermediates_and_modular_shares_give_the_same_limit_as_shares():
    known = Known(TWO.leaks, 6, modular=True)
    data = known.traces(8000)
    caps = [cap_of(data, **{name: known.shares}) for name in ("shares", "intermediates")]
    limits = [cap.bits(USUAL) for cap in caps]
    assert [cap.fitted().shares.modulus for cap in caps] == [256, 256]
    assert limits[0] == pytest.approx(limits[1], rel=0.06) and 1 < limits[0] / known.information(16_000) < 1.4


def distance(x, shares, rng):
    x[:, 4] += 0.08 * WEIGHT[shares[0] ^ shares[1]]
    return x


def glitches(x, shares, rng):
    return x + 4 * rng.normal(size=x.shape) * (rng.random((len(x), 1)) < 0.03)


def noise_by_share(x, shares, rng):
    x[:, 1] += rng.normal(size=len(x)) * 0.3 * (4 + WEIGHT[shares[1]])
    return x


@pytest.mark.parametrize(
    ("extra", "kind"),
    [(distance, "lower_order"), (glitches, "heavy_tails"), (noise_by_share, "unequal_noise")],
)
def test_what_refutes_the_device(extra, kind):
    assert cap_of(TWO.traces(8000, extra=extra), shares=TWO.shares).finding.kind == kind


def test_a_share_that_does_not_leak_and_a_biased_mask_give_no_limit():
    silent = Known([TWO.leaks[0], 0 * TWO.leaks[0]], 6)
    finding = cap_of(silent.traces(8000), shares=TWO.shares).finding
    assert (finding.kind, finding.numbers["value"]) == ("silent_share", "masks")
    data = TWO.traces(12_000)
    biased = data.take((data.fields["masks"][:, 0] & 1 == 0) | (np.arange(12_000) % 4 > 0))
    assert cap_of(biased, shares=TWO.shares).finding.kind == "biased_mask"
    assert cap_of(TWO.traces(700), shares=TWO.shares).finding.kind == "unseen_values"


def test_the_simulated_secret_has_to_follow_the_prior():
    data = TWO.traces(12_000)
    assert cap_of(data.take(data.y < 128), shares=TWO.shares).finding.kind == "not_uniform"
    weights = data.replace(target=f"hw({data.targets[0].expression})")
    assert cap_of(weights, shares=TWO.shares, prior="uniform").finding.kind == "not_uniform"
    assert cap_of(weights, shares=TWO.shares, prior="empirical").finding is None


def test_heavy_tails_leave_an_estimate_only_beside_a_measured_attack():
    result = ib.evaluate(TWO.traces(12_000, extra=glitches), ib.ShareWise(), shares=TWO.shares)
    assert result.bounds.upper.value == 8 and result.bounds.attack_traces is result.bounds.device is None
    assert (result.attack_traces.guarantee, result.attack_traces.level) == ("estimate", None)
    assert dict(result.view().facts)["What does an attack need?"].startswith("Only an estimate")
    assert "Gaussian, which it is not" in ib.what_if(result, shares=1, noise=1).conclusion


def test_a_mask_that_key_parts_have_in_common_is_revealed():
    rng = np.random.default_rng(0)
    plaintext, key = rng.integers(256, size=(2, 8000, 2), dtype=np.uint8)
    data = ib.Dataset(
        np.zeros((8000, 1)), fields={"plaintext": plaintext, "key": key, "r": rng.permutation(key[:, 0])}
    )
    shares = ["sbox(plaintext ^ key) ^ r", "r"]
    x = np.column_stack([WEIGHT[each.values] for text in shares for each in data.evaluate(text)])
    data = data.replace(x=x + 2**0.5 * rng.normal(size=x.shape), target="sbox(plaintext ^ key)")
    for option in "shares", "intermediates":
        assert (
            1
            < cap_of(data, **{option: shares}).bits(USUAL) / ib.Simulation(snr=1).mutual_information()
            < 1.25
        )


def test_what_if_agrees_with_exact_figures(tmp_path):
    evaluation().save(tmp_path / "evaluation.json")
    plan = ib.what_if(tmp_path / "evaluation.json", shares=[2, 4], noise=[1, 5], attack_traces=1e5)
    for each in plan.results:
        exact = ib.Simulation(shares=each.shares, snr=5 / each.noise).mutual_information()
        assert each.information == pytest.approx(exact, rel=0.2)
    assert plan.results[0].traces == pytest.approx(TWO_TRACES, rel=0.2) and plan.shares_needed == {1: 5, 5: 4}
    assert ib.Simulation(shares=5, snr=5).mutual_information() < 12.8 / 1e5 < plan.results[1].information
    assert (
        plan.conclusion.startswith("If all shares leak independently")
        and "5 shares at the fitted noise" in plan.conclusion
    )


@pytest.mark.parametrize(
    "device",
    [None, {"target": "y"}, {"target": "y", "modulus": 0, "means": [[[1], [2], [3]]], "diffuse": [0]}],
)
def test_what_if_needs_a_whole_device(tmp_path, device):
    (tmp_path / "result.json").write_text(json.dumps(evaluation().to_dict() | {"device": device}))
    with pytest.raises(ib.DataError, match="fitted device"):
        ib.what_if(tmp_path / "result.json")


def test_curve_says_how_many_traces_narrow_the_bracket():
    curve = ib.learning_curve(
        TWO.traces(3000), ib.ShareWise(), shares=TWO.shares, sizes=2, repeats=1, ratio=1.15
    )
    assert curve.bracketing.now > 1.15 and 3000 < curve.bracketing.traces < 60_000
    assert "would narrow that to 1.15" in curve.conclusion
