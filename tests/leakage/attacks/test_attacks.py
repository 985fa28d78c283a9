import json

import numpy as np
import pytest
from oracles import profiling
from sklearn.dummy import DummyClassifier

import infobound as ib
from infobound.data.targets.ciphers.aes import SBOX
from infobound.leakage.theorems import information_needed

PROFILING = ib.Simulation(aes=True, snr=1, label="hw")
FIXED = ib.Simulation(aes=True, snr=1, label="hw", key="c0" * 16)


@pytest.mark.study
def test_three_shares_among_1000_samples_reach_ninety_percent_of_the_mi():
    simulation = ib.Simulation(bits=4, shares=3, snr=10, noise_samples=997)
    data, test = simulation.sample(5000), simulation.sample(20_000, 1)
    result = ib.information_bounds(data, "pooled", test=test, poi=10, shares=["shares"])
    assert set(simulation.leaking_samples) <= set(result.samples)
    assert result["shares"].pi.value >= 0.9 * simulation.mutual_information()
    assert result["pooled"].lower.value == 0


def test_shares_that_do_not_make_up_the_target_are_refused():
    data = ib.Simulation(bits=4, shares=3).sample(500)
    with pytest.raises(ib.DataError, match="neither the XOR"):
        ib.information_bounds(data, shares=["shares[0]", "shares[1]"])


def test_fano_constant():
    assert information_needed(0.9, 256) == pytest.approx(6.7316, abs=1e-4)


@pytest.mark.parametrize("attacked", [FIXED, PROFILING], ids=["one key", "a key a trace"])
def test_a_key_unseen_in_profiling_is_recovered(attacked):
    result = ib.key_rank(PROFILING.sample(5000), test=attacked.sample(3000, 1))
    assert result[0].recovered
    assert result[0].traces_predicted < result[0].traces_measured < 60
    assert "is recovered" in result.conclusion


def test_ranks_match_a_plain_template_attack():
    data, test = PROFILING.sample(20_000), FIXED.sample(4000, 1)
    rank = ib.key_rank(data, test=test, max_traces=8, experiments=2000)[0]
    prior = PROFILING.law.probabilities
    likelihoods = profiling.template_log_posteriors(data.x[:], data.y, prior, "pooled", test.x[:]) - np.log(
        prior
    )
    labels = np.bitwise_count(SBOX[test.fields["plaintext"][:, :1] ^ np.arange(256)])
    evidence = np.take_along_axis(likelihoods, labels, axis=1)
    totals = evidence[np.random.default_rng(0).integers(4000, size=(4000, 8))].sum(axis=1)
    ranks = 1 + (totals > totals[:, [0xC0]]).sum(axis=1)
    assert rank.guessing_entropy[-1] == pytest.approx(ranks.mean(), rel=0.12)
    assert rank.success_rate[-1] == pytest.approx(np.mean(ranks == 1), abs=0.04)


def test_a_model_that_knows_nothing_gives_the_middle_rank():
    result = ib.key_rank(
        PROFILING.sample(5000), DummyClassifier(), test=FIXED.sample(300, 1), prior="empirical"
    )
    assert (result[0].guessing_entropy == 128.5).all()
    assert result[0].success_rate == pytest.approx(1 / 256)
    assert result.conclusion.startswith("Inconclusive")


def test_command_attacks_a_masked_implementation(cli, tmp_path):
    masked = ib.Simulation(aes=True, shares=2, snr=10, noise_samples=20)
    masked.write(tmp_path / "masked.h5", 6000)
    shown = cli("rank", tmp_path / "masked.h5", "--target", masked.expression, "--share", "shares", "--json")
    (row,) = json.loads(shown.stdout)["results"]
    assert (row["model"], row["recovered"]) == ("shares", True)


def test_a_target_without_a_key_byte_is_refused():
    with pytest.raises(ib.DataError, match="exactly one key byte"):
        ib.key_rank(ib.Simulation().sample(100))
