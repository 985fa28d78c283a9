"""What Masure et al. claim of TI, PI and HI, shown on simulated traces through the public interface."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import infobound as ib

# One bit in Gaussian noise has a posterior that is linear in the samples, so its LI is the MI.
LINEAR = ib.Simulation(bits=1, snr=0.1, noise_samples=5)


def training_information(traces, runs):
    def measure(seed):
        data = LINEAR.sample(traces, seed)
        return ib.LogisticRegression().fit(data.x, data.y, prior="uniform").information(data.x, data.y).value

    return np.array([measure(seed) for seed in range(traces, traces + runs)])


def test_mean_ti_falls_with_the_traces_and_stays_above_the_learnable_information():
    runs = [training_information(traces, 120) for traces in (60, 180, 540)]
    means = np.array([*map(np.mean, runs), LINEAR.mutual_information()])
    errors = np.array([*map(stats.sem, runs), 0])
    assert (means[:-1] - means[1:] > 2 * np.hypot(errors[:-1], errors[1:])).all()


def test_one_ti_is_no_upper_bound():
    assert 0.35 < np.mean(training_information(20_000, 100) < LINEAR.mutual_information()) < 0.6


@pytest.mark.parametrize(("snr", "side"), [(0.02, 0), (2, -1), (200, 1)])
def test_hi_can_be_at_below_or_above_pi(snr, side):
    device = ib.Simulation(bits=2, shares=2, snr=snr, summed=True)
    data, test = device.sample(200_000, 0), device.sample(200_000, 1)
    bounds = ib.information_bounds(data, ib.GaussianTemplates("full"), test=test, hypothetical=True)
    difference, error = bounds.hi.value - bounds.pi.value, np.hypot(bounds.hi.se, bounds.pi.se)
    assert side * difference > 10 * error if side else abs(difference) < 3 * error < 0.001
    limits = device.template_limits()
    assert bounds.pi.value == pytest.approx(limits.pi, abs=4 * bounds.pi.se)
    assert bounds.hi.value == pytest.approx(limits.hi, abs=4 * error)


@pytest.mark.parametrize("model", ["lr1", "pooled", "diagonal", "gaussian"])
def test_the_gap_falls_as_one_over_n_at_the_planned_rate(model):
    device, sizes = ib.Simulation(bits=4, snr=0.1, noise_samples=5), [2000, 4000, 8000, 16_000]
    curve = ib.learning_curve(
        device.sample(64_000), model, test=device.sample(100_000, 1), sizes=sizes, repeats=8
    )
    gaps = curve.ti - curve.pi
    assert np.polyfit(np.log(sizes), np.log(gaps), 1)[0] == pytest.approx(-1, abs=0.2)
    planned = ib.plan(classes=16, dimensions=6, traces=sizes[1], models=model).rows[-1].estimated_slack
    assert gaps[1] == pytest.approx(2 * planned, rel=0.25)


@pytest.mark.study
def test_on_two_shares_linear_models_learn_nothing_and_the_mlp_beats_lr2():
    device = ib.Simulation(bits=4, shares=2, snr=10)
    models = ["pooled", "lr1", "lr2", "mlp"]
    bounds = ib.information_bounds(device.sample(40_000), models, test=device.sample(40_000, 1))
    assert bounds["pooled"].lower.value == bounds["lr1"].lower.value == 0
    assert bounds["lr1"].upper.value < 0.002
    assert bounds["lr2"].lower.value > 0.2
    # The MLP beats not only this fit, but every model of degree 2.
    assert bounds["lr2"].upper.value < bounds["mlp"].lower.value < device.mutual_information()


@pytest.mark.study
def test_the_figures_are_drawn(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "masure_figures.py"
    subprocess.run([sys.executable, script, "--quick", "--output", tmp_path], check=True, capture_output=True)
    pictures = {path.name: path.read_bytes()[:4] for path in tmp_path.iterdir()}
    assert pictures == {f"masure-figure-{number}.png": b"\x89PNG" for number in (1, 2, 3, 5)}
