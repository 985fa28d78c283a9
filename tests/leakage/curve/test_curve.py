import json

import numpy as np
import pytest
from oracles import captures

import infobound as ib

SIMULATION = ib.Simulation(bits=2, snr=1, noise_samples=9)
PARAMETERS = 3 * 11


def test_the_last_point_equals_the_bounds_of_all_traces():
    data, test = SIMULATION.sample(900), SIMULATION.sample(500, 1)
    models = ["pooled", "gaussian", "diagonal", "lr1", "histogram:2"]
    curve = ib.learning_curve(data, models, test=test, poi=3, sizes=[100, 300, 900], repeats=2)
    for row in ib.information_bounds(data, models, test=test, poi=3).results:
        assert curve[row.model].sizes.tolist() == [100, 300, 900]
        assert (curve[row.model].ti[-1], curve[row.model].pi[-1]) == pytest.approx(
            (row.ti.value, row.pi.value), abs=1e-6
        )


def test_without_a_test_set_the_largest_sizes_are_cross_validated():
    data = SIMULATION.sample(1000)
    curve = ib.learning_curve(data, "pooled", sizes=[200, 800, 1000], repeats=1)
    assert curve.pi[-1] == pytest.approx(ib.information_bounds(data, "pooled").pi.value)


@pytest.mark.parametrize("sizes", [[100, 400, 800], [100, 400, 950], None])
def test_selection_invents_no_pi_at_any_size(sizes):
    rng = np.random.default_rng(0)
    data = ib.Dataset(rng.normal(size=(1000, 2000)), rng.integers(2, size=1000))
    curve = ib.learning_curve(data, "pooled", poi=10, sizes=sizes, repeats=4)
    assert (curve.pi < 0).all()
    assert (curve.ti > 0.02).all()


@pytest.mark.parametrize("model", ["pooled", "lr1"])
def test_the_constant_from_a_pilot_predicts_the_gap_of_larger_campaigns(model):
    law = ib.learning_curve(SIMULATION.sample(1000, 99), model, sizes=1, repeats=1)[0].law
    test = SIMULATION.sample(200_000, 100)
    best = ib.GaussianTemplates().fit(test.x, test.y, "uniform")
    gaps = []
    for seed in range(20):
        data = SIMULATION.sample(3000, seed)
        fitted = ib.model_named(model).fit(data.x, data.y, "uniform")
        excess = [
            fitted.information(part.x, part.y).value - best.information(part.x, part.y).value
            for part in (data, test)
        ]
        gaps.append(3000 * (excess[0] - excess[1]))
    assert law.constant == pytest.approx(np.mean(gaps), rel=0.2)
    assert np.mean([law.low < gap < law.high for gap in gaps]) >= 0.85


def test_a_regression_is_not_extrapolated_from_under_ten_traces_a_parameter():
    curve = ib.learning_curve(SIMULATION.sample(10 * PARAMETERS - 1), "lr1", repeats=1)
    assert "too small" in curve.conclusion
    with pytest.raises(ib.DataError, match="330 or more"):
        curve.traces_for(0.01)


def test_a_network_that_learnt_nothing_is_not_extrapolated():
    curve = ib.learning_curve(ib.Simulation(bits=2, snr=0).sample(2000), "mlp:8", sizes=1, repeats=1)
    assert "learnt too little" in curve.conclusion


def test_sizes_too_small_for_a_model_are_left_out_with_a_note():
    curve = ib.learning_curve(SIMULATION.sample(500), "pooled", sizes=[8, 100], repeats=1)
    assert curve.sizes.tolist() == [100]
    assert any("leaves out 1 sizes" in note for note in curve.notes)


def test_command_gives_the_documented_json_and_both_plots(cli, tmp_path):
    SIMULATION.write(tmp_path / "pilot.h5", 1000)
    options = "--model", "pooled", "--model", "mlp:8", "--sizes", "100,500", "--repeats", 1, "--gap", 0.01
    shown = cli("curve", tmp_path / "pilot.h5", *options, "--json", "--plot", tmp_path / "curve.svg")
    pooled, _ = json.loads(shown.stdout)["results"]
    assert {"model", "sizes", "ti", "pi", "gap_constant"} <= pooled.keys()
    assert pooled["traces_needed"]["traces"] == pytest.approx(pooled["gap_constant"] / 0.01, abs=1)
    assert (tmp_path / "curve.svg").stat().st_size > 0


def test_the_count_for_a_narrower_interval_comes_true():
    device = ib.Simulation(bits=1, snr=0.1, noise_samples=29)
    need = ib.learning_curve(device.sample(3000), "auto", sizes=2, repeats=1, interval=0.02).narrowing
    bounds = ib.information_bounds(device.sample(need.traces, 1), "auto")
    assert bounds.upper.value - bounds.lower.value == pytest.approx(0.02, rel=0.3)


def test_without_a_leak_no_count_is_called_enough():
    curve = ib.learning_curve(ib.Simulation(bits=1, snr=0).sample(5000), sizes=2, repeats=1, gap=0.1)
    assert curve.conclusion.startswith("No leak shows yet") and "at hand are enough" not in curve.conclusion


def test_masked_leakage_gets_a_curve_and_no_first_order_interval():
    curve = ib.learning_curve(captures.masked(np.random.default_rng(0), 5000, 41, gain=2), sizes=2, repeats=1)
    assert curve.leak == curve["pairs"].pi[-1] > 0.03 and curve.narrowing.traces is None


def test_the_effective_parameters_of_many_traces_come_from_a_sample_of_them(monkeypatch):
    traces = ib.Simulation(snr=0.5, noise_samples=3, label="hw").sample(60_000)

    def needed():
        return ib.learning_curve(traces, "lr1", sizes=[1000], repeats=1).traces_for(1e-4).traces

    whole = needed()
    monkeypatch.setattr("infobound.models.logistic.regression.TAKEUCHI_ROWS", 20_000)
    assert whole != needed() == pytest.approx(whole, rel=0.1)
