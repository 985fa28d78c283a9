from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infobound as ib
from infobound.data.matrix import Matrix
from infobound.models.histogram.grid import Grid
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import score


@pytest.mark.parametrize("samples", [1, 3, 7])
def test_ehi_is_the_plug_in_information(samples):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=900)
    x = rng.integers(2, size=(900, samples)) + (y[:, None] == 0)
    cells, joint = Counter(map(tuple, x)), Counter(zip(map(tuple, x), y, strict=True))
    expected = 2 + sum(count / 900 * np.log2(count / cells[cell]) for (cell, _), count in joint.items())
    result = ib.information_bounds(ib.Dataset(x, y), "histogram", prior="uniform")
    assert result.ehi == pytest.approx(expected, abs=1e-12)
    assert result.ti.value == pytest.approx(expected, abs=1e-12)
    assert result.ehi_bias.guarantee == "expectation"
    assert "every model" in result.upper.covers


def test_histogram_limits_enclose_the_mi_in_every_draw():
    simulation = ib.Simulation(bits=2, shares=2, snr=10, quantise=3)
    truth = simulation.mutual_information()
    results = [ib.information_bounds(simulation.sample(5000, seed), "histogram") for seed in range(30)]
    assert all(truth <= result.upper.value < 1.5 for result in results)
    assert np.mean([result.lower.value <= truth for result in results]) >= 0.9
    assert truth < np.mean([result.ehi for result in results]) < truth + results[0].ehi_bias.value


@given(st.integers(0, 2**32), st.integers(0, 300), st.sampled_from([1e-300, 1e-9, 1, 1e150]))
def test_a_bin_is_the_number_of_edges_below(seed, count, size):
    rng = np.random.default_rng(seed)
    edges = np.sort(size * rng.standard_cauchy(count).round(1))
    x = np.concatenate([edges, np.nextafter(edges, np.inf), size * rng.standard_cauchy(200), [-1e308, 1e308]])
    np.testing.assert_array_equal(Grid([edges], 2).keys(x[:, None]), np.searchsorted(edges, x))


# Counted densely; sorted as 32-bit numbers; as 64-bit numbers; and as bytes.
@pytest.mark.parametrize(("samples", "classes"), [(1, 3), (2, 200), (6, 5), (12, 4)])
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_scores_and_predictions_follow_from_the_counts(tmp_path, samples, classes, dtype):
    rng = np.random.default_rng(1)
    patterns = rng.integers(-100, 100, (150, samples)).astype(dtype)
    x, y = patterns[rng.integers(150, size=7000)], rng.permutation(np.arange(7000) % classes)
    x[6000:, 0] = rng.permutation(x[6000:, 0]) if samples > 1 else x[6000:, 0]  # Mostly cells never seen.
    model = ib.Histogram(smoothing=2).fit(x[:5000], y[:5000], "uniform")
    joint = Counter(zip(map(bytes, x[:5000]), y[:5000], strict=True))
    counts = np.array([[joint[bytes(row), label] for label in range(classes)] for row in x]) + 2 / classes
    totals, own = counts.sum(axis=1), counts[np.arange(7000), y]
    model.save(tmp_path / "model.npz")
    for each in model, ib.load_model(tmp_path / "model.npz"):
        np.testing.assert_allclose(each.predict_proba(x), counts / totals[:, None], rtol=1e-12)
        assert each.information(x, y).value == pytest.approx(
            np.log2(classes * own / totals).mean(), abs=1e-12
        )
    traces = Labelled(Matrix(x[:5000]), y[:5000].astype(np.uint16), model.prior_, model.classes_)
    left_out = np.log2(classes * (own[:5000] - 1) / (totals[:5000] - 1)).mean()
    for logits in model.left_out_logits(), model.left_out_logits().__call__:  # With and without the shortcut.
        assert score(logits, traces).estimate().value == pytest.approx(left_out, abs=1e-12)


def test_a_second_fit_forgets_the_first():
    x, y = np.arange(40)[:, None] % 2, np.arange(40) % 2
    np.testing.assert_array_equal(ib.Histogram().fit(x, y).fit(x, 1 - y).predict(x), 1 - y)


@pytest.mark.parametrize("bins", [100, 65_536])  # The finer grid has too many cells to number.
@pytest.mark.parametrize(("samples", "key"), [(4, "<u8"), (6, "V12")])
def test_cells_are_stored_in_the_order_of_format_1(tmp_path, bins, samples, key):
    x, y = np.random.default_rng(2).normal(size=(300, samples)), np.arange(300) % 3
    ib.Histogram(bins).fit(x, y).save(tmp_path / "model.npz")
    model = ib.load_model(tmp_path / "model.npz")
    cells = model.state()["cells_"].view(key)[:, 0]
    assert cells.tobytes() == np.sort(cells).tobytes()
    np.testing.assert_array_equal(model.predict(x), y)
