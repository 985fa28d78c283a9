import numpy as np
import pytest
from oracles.theory import cases, close_to, quantised_information, table_information
from scipy import stats

import infobound as ib
from infobound.leakage.simulation.channel import Channel


@cases("mi")
def test_reference_information(case):
    assert ib.Simulation(case["bits"], case["shares"], case["snr"]).mutual_information() == close_to(
        case["value"]
    )


@cases("entropy_hw")
def test_without_noise_the_information_is_the_entropy_of_the_weight(case):
    device = ib.Simulation(case["bits"], snr=1e9, label="hw")
    assert device.mutual_information() == close_to(case["value"])
    assert stats.entropy(device.law.probabilities, base=2) == close_to(case["value"])


def summed(case):
    return ib.Simulation(case["bits"], 2, case["snr"], summed=True)


@cases("summed_MI")
def test_reference_information_of_summed_shares(case):
    assert summed(case).mutual_information() == close_to(case["value"])


@cases("summed_gPI")
def test_reference_limit_of_pi(case):
    assert summed(case).template_limits().pi == close_to(case["value"])


@cases("summed_gHI")
def test_reference_limit_of_hi(case):
    limits = summed(case).template_limits()
    assert limits.hi == close_to(case["value"])
    difference = limits.hi - limits.pi
    assert case["regime"] == ("HI~PI" if abs(difference) < 1e-3 else "HI>PI" if difference > 0 else "HI<PI")


def test_templates_are_right_without_masking():
    device = ib.Simulation(snr=3)
    limits = device.template_limits()
    assert limits.pi == close_to(device.mutual_information())
    assert limits.hi == close_to(device.mutual_information())


@pytest.mark.parametrize(
    "setting",
    [
        (3, 1, 2, False, 3),
        (3, 2, 5, False, 4),
        (2, 3, 30, False, 3),
        (1, 5, 9, False, 1),
        (3, 3, 50, True, 5),
    ],
)
def test_quantisation_against_enumeration(setting):
    bits, shares, snr, is_summed, resolution = setting
    device = ib.Simulation(bits, shares, snr, is_summed, quantise=resolution)
    assert device.mutual_information() == close_to(quantised_information(*setting))


@pytest.mark.parametrize("is_summed", [False, True])
def test_the_sampled_codes_hold_the_stated_information(is_summed):
    device = ib.Simulation(2, 2, 4, is_summed, quantise=2)
    data = device.sample(400_000)
    joint = np.zeros((4, 16))
    np.add.at(joint, (data.y, data.x.read() @ 4 ** np.arange(device.samples)), 1 / len(data))
    assert table_information(joint) == pytest.approx(device.mutual_information(), abs=0.003)


@pytest.mark.parametrize(("bits", "shares"), [(1, 3), (4, 2), (16, 2)])
def test_a_finer_grid_changes_nothing(bits, shares, monkeypatch):
    from infobound.leakage.simulation.exact import mutual_information

    channels = [Channel(bits, sigma) for sigma in (0.001, 0.075, 0.3, 0.55, 4)]
    usual = [mutual_information(bits, shares, False, channel) for channel in channels]
    step = Channel._step
    monkeypatch.setattr(Channel, "_step", lambda channel: step(channel) / 1.7)
    assert [mutual_information(bits, shares, False, c) for c in channels] == pytest.approx(usual, abs=1e-10)


@pytest.mark.parametrize("shares", [1, 2, 4])
def test_a_tiny_information_keeps_its_digits(shares):
    # To first order each of the 8 bits gives (snr / 8) ** shares / 2 nats.
    expected = 8 * (1e-7 / 8) ** shares / 2 / np.log(2)
    assert ib.Simulation(8, shares, 1e-7).mutual_information() == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    "settings", [{"shares": 3}, {"shares": 2, "summed": True}, {"shares": 2, "quantise": 3}]
)
def test_the_estimate_covers_the_exact_value(settings):
    device = ib.Simulation(bits=2, snr=4, **settings)
    estimates = [device.estimate_information(1000, seed) for seed in range(200)]
    errors = np.array([(e.value - device.mutual_information()) / e.se for e in estimates])
    assert 0.90 <= np.mean(np.abs(errors) < 1.96) <= 0.99
    assert abs(errors.mean()) < 0.25


def test_too_large_a_grid_is_refused_and_can_be_estimated():
    device = ib.Simulation(bits=4, shares=12, snr=30)
    with pytest.raises(ib.DataError, match="estimate_information"):
        device.mutual_information()
    estimate = device.estimate_information(5000)
    assert 5 * estimate.se < estimate.value < ib.Simulation(bits=4, shares=2, snr=30).mutual_information()


def test_template_limits_need_one_sample_with_spread():
    with pytest.raises(ib.DataError, match="sum the shares"):
        ib.Simulation(shares=2).template_limits()
    with pytest.raises(ib.DataError, match="no spread"):
        ib.Simulation(snr=1e6, quantise=2).template_limits()
