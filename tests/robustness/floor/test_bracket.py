import json

import numpy as np
import pytest
from oracles.attacks import blobs

import infobound as ib
from infobound.runtime.progress import listening


def gaussians(mean, counts, seed):
    y = np.repeat([0, 1], counts)
    return ib.Dataset(
        (2 * y - 1)[:, None] * mean + np.random.default_rng(seed).normal(size=(len(y), len(mean))), y
    )


@pytest.mark.study
def test_the_bracket_holds_the_closed_form_in_95_percent_of_200_draws():
    mean, held, widths = np.array([1.5, 0.7]), [], []
    for seed in range(200):
        threat = ib.Threat(("l2", "linf", "l1")[seed % 3], 0.4)
        truth = ib.gaussian_floor(ib.GaussianPair(mean), threat)
        data = gaussians(mean, 40, seed).replace(test=gaussians(mean, 300, 1000 + seed))
        floor = ib.loss_floor(data, threat, ceiling=True, growth=False, seed=seed)
        loss = floor.population.value <= truth.cross_entropy <= floor.ceiling.value
        held.append((loss, floor.population_error.value <= truth.error_rate <= floor.error_ceiling.value))
        widths.append(floor.ceiling.value - truth.cross_entropy)
    assert np.mean(held, axis=0).min() >= 0.95
    assert np.median(widths) < 0.15


def test_where_the_floor_is_0_the_ceiling_still_answers():
    mean = np.full(100, 0.2)
    data, threat = gaussians(mean, 1000, 0), ib.Threat("l2", [1, 2.1])
    floor, truth = ib.loss_floor(data, threat, ceiling=True), ib.gaussian_floor(ib.GaussianPair(mean), threat)
    assert not floor.cross_entropy.any()
    assert truth.cross_entropy[0] < floor.at(1).ceiling.value < truth.cross_entropy[0] + 0.15
    assert "lies between 0 and" in floor.at(1).conclusion
    assert (floor.at(2.1).ceiling.value, floor.at(2.1).ceiling.guarantee) == (
        pytest.approx(np.log(2)),
        "proven",
    )
    assert "constant" in floor.conclusion


def test_the_limit_is_for_the_class_proportions_of_the_floors_points():
    mean, threat = np.array([1.5]), ib.Threat("l2", 0.3)
    data = gaussians(mean, (1800, 200), 0).replace(test=gaussians(mean, (1000, 4000), 1))
    truth = ib.gaussian_floor(ib.GaussianPair(mean, probability=0.1), threat).cross_entropy
    assert truth < ib.loss_floor(data, threat, ceiling=True).ceiling.value < truth + 0.06


def test_test_data_that_repeats_the_data_is_not_scored():
    data = blobs(60, 3, (30,), spread=0.3)
    plain, repeated = (
        ib.loss_floor(each, ib.Threat("l2", 0.1), ceiling=True) for each in (data, data.replace(test=data))
    )
    assert repeated.ceiling == plain.ceiling and "repeats points" in repeated.notes[-1]


def test_test_data_from_another_population_is_called_out():
    data = gaussians(np.array([0.1]), 300, 0)
    data = data.replace(test=gaussians(np.array([30.0]), 2000, 1))
    floor = ib.loss_floor(data, ib.Threat("l2", 0.01), ceiling=True)
    assert (
        floor.population_error.value > floor.error_ceiling.value
        and "not independent draws" in floor.conclusion
    )
    assert [named.limit.guarantee for named in floor.view().limits] == ["exact", "exact"]


def test_the_command_reports_both_ends_on_fashion_mnist(cli, fashion_mnist, tmp_path):
    options = (
        "--classes",
        "3,7",
        "--per-class",
        500,
        "--rows",
        "0:6000",
        "--epsilon",
        3,
        "--ceiling",
        "--json",
    )
    shown = json.loads(cli("floor", fashion_mnist, *options, "--plot", tmp_path / "floor.png").stdout)
    (result,) = shown["results"]
    assert (
        result["population"]["value"]
        < result["certified_model"]["held_out_loss"]["value"]
        < result["ceiling"]["value"]
        < 0.27
    )
    assert (result["ceiling"]["guarantee"], result["ceiling"]["level"]) == ("confidence", 0.95)


def test_ctrl_c_keeps_the_floors():
    def listener(steps, label, total):
        if label.startswith("Ceiling at 2"):
            raise KeyboardInterrupt
        return steps

    with listening(listener):
        floor = ib.loss_floor(blobs(), ib.Threat("l2", [1, 2]), ceiling=True)
    assert floor.at(1).ceiling and floor.at(2).ceiling is None and "1 of 2 ceilings" in repr(floor)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"per_class": 3}, "at least 8 points"), ({"weights": np.arange(1, 81)}, "weighted")],
)
def test_a_ceiling_without_a_sample_gets_a_message(options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.loss_floor(blobs(), ib.Threat("l2", 1), ceiling=True, **options)


@pytest.mark.parametrize("seed", range(5))
def test_a_floor_says_when_it_is_still_rising(seed):
    """In 10 dimensions 400 points reach a part of the population's floor. On a line, 20,000 reach all of it."""
    threat = ib.Threat("l2", 1)
    rising = ib.loss_floor(gaussians(np.full(10, 0.3), 200, seed), threat)
    assert rising.growth.rising and "still rising" in rising.conclusion
    settled = ib.loss_floor(gaussians(np.array([1.5]), 10_000, seed), threat.at(0.2))
    assert not settled.growth.rising and "still rising" not in settled.conclusion
