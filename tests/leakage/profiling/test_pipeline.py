import numpy as np
import pytest
from oracles import profiling
from sklearn.ensemble import RandomForestClassifier

import infobound as ib

DEVICE = ib.Simulation(snr=4, noise_samples=19, aes=True, label="hw")


@pytest.mark.parametrize("samples", [3, 40])
def test_noise_stacked_twice_has_the_snr_of_one_copy(samples):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, samples)), rng.integers(64, size=2000)
    twice = ib.snr(ib.Dataset(np.tile(x, (2, 1)), np.tile(y, 2)))
    np.testing.assert_array_equal(twice.values, ib.snr(ib.Dataset(x, y)).values)
    assert "inconclusive" in twice.conclusion


def test_every_job_leaves_out_the_same_rows():
    data = DEVICE.sample(1000).take([*range(1000), 5, 6, 7])
    x = np.array(data.x)
    x[100] = 0
    data, test = data.replace(x=x), DEVICE.sample(300, seed=1)
    results = [
        ib.snr(data),
        ib.information_bounds(data, "pooled", poi=1),
        ib.learning_curve(data, "pooled", poi=1, sizes=2, repeats=1),
        ib.key_rank(data, poi=1, test=test, experiments=2),
    ]
    for result in results:
        assert result.settings["data"]["rows"] == 999
        assert result.notes[:2] == results[0].notes
    assert "(rows 100)" in results[0].notes[0] and "(rows 1000:1003)" in results[0].notes[1]


@pytest.mark.parametrize("order", [1, -1])
def test_models_of_one_name_are_told_apart(order):
    data = DEVICE.sample(1500)
    weak, strong = ib.Histogram(8, smoothing=1e4), ib.Histogram(8)
    models, options = [weak, strong][::order], {"samples": DEVICE.leaking_samples}
    names = ["histogram:8 #1", "histogram:8 #2"]
    bounds = ib.information_bounds(data, models, **options)
    assert bounds.pi == bounds[bounds.summary.model].pi == ib.information_bounds(data, strong, **options).pi
    assert bounds.summary.model == names[models.index(strong)]
    for result in ib.learning_curve(data, models, sizes=2, **options), ib.key_rank(data, models, **options):
        assert [row.model for row in result.results] == names


def test_an_unfitted_ensemble_ranks_keys():
    """It has a length, which fails before a fit, so it must not be asked whether it is true."""
    forest = RandomForestClassifier(10, min_samples_leaf=30, random_state=0)
    assert ib.key_rank(DEVICE.sample(3000), forest, poi=1, experiments=20)[0].recovered


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match="pois"):
        ib.information_bounds(DEVICE.sample(100), pois=3)


def test_the_fixed_class_of_a_noiseless_simulation_is_no_set_of_copies():
    rng = np.random.default_rng(0)
    values, group = rng.integers(256, size=(2000, 64), dtype=np.uint8), rng.integers(2, size=2000)
    values[group == 0] = values[0]
    data = ib.Dataset(np.bitwise_count(values).astype(float), group)
    np.testing.assert_allclose(ib.snr(data).values[0], profiling.snr(data.x.read(), group))
    assert ib.information_bounds(data, poi=5).lower.value > 0.5


@pytest.mark.parametrize("order", [1, -1])
def test_a_noiseless_trace_for_each_value_keeps_its_rows(order):
    rng = np.random.default_rng(0)
    value = rng.integers(256, size=1500)
    result = ib.snr(
        ib.Dataset(rng.normal(size=(256, 64))[value], np.c_[np.bitwise_count(value), value][:, ::order])
    )
    assert result.settings["data"]["rows"] == 1500 and result.values.max() > 1e9


@pytest.mark.parametrize("classes", [2, 256, 4096])
@pytest.mark.parametrize("fault", ["stacked 30 times", "drawn with replacement", "a stuck scope"])
def test_real_copies_go_also_where_they_fill_a_class(fault, classes):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(600, 40)), rng.integers(classes, size=600)
    if fault == "a stuck scope":
        x, y = np.r_[x, np.tile(x[0], (9000, 1))], np.r_[y, rng.choice(y[:100], 9000)]
    else:
        rows = np.tile(np.arange(600), 30) if fault == "stacked 30 times" else rng.integers(600, size=1200)
        x, y = x[rows], y[rows]
    assert ib.snr(ib.Dataset(x, y)).settings["data"]["rows"] == len(np.unique(np.c_[x, y], axis=0))
