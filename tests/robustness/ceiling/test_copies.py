from statistics import NormalDist

import numpy as np
import pytest

import infobound as ib
from infobound.robustness.ceiling.copies import copies


def test_oversampled_noise_gets_no_ceiling_below_chance():
    rng = np.random.default_rng(0)
    rows = np.r_[np.arange(300), rng.integers(300, 330, 300)]
    data = ib.Dataset(rng.normal(size=(330, 100))[rows], (rows >= 300) * 1)
    result = ib.loss_floor(data, ib.Threat("l2", 0.1), ceiling=True)
    assert result.ceiling.value >= np.log(2) - 1e-9 and result.error_ceiling.value >= 0.5
    assert any("copies" in note for note in result.notes)


def test_rows_that_repeat_by_chance_keep_their_ceiling():
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    data = ib.Dataset(rng.integers(0, 3, (1000, 2)) + 9.0 * labels[:, None], labels)
    assert ib.loss_floor(data, ib.Threat("l2", 0.1), ceiling=True).error_ceiling.value < 0.1


def test_a_fresh_test_part_of_one_hot_rows_is_used_although_they_all_repeat():
    codes = np.random.default_rng(0).integers(5, size=(1500, 3))
    data = ib.Dataset(np.eye(5)[codes].reshape(1500, -1), codes[:, 0] % 2)
    data = data.take(slice(1000)).replace(test=data.take(slice(1000, None)))
    result = ib.loss_floor(data, ib.Threat("l2", 0.1), ceiling=True)
    assert not any("repeats points" in note for note in result.notes)


def shots(objects, rows, features, noise, seed=1):
    """Shots of objects whose labels are arbitrary, so that every classifier errs on half of new objects."""
    rng = np.random.default_rng(seed)
    shown = rng.integers(objects, size=rows)
    return rng.normal(size=(objects, features))[shown] + noise * rng.normal(size=(rows, features)), shown % 2


def test_near_copies_get_no_ceiling_below_chance_unless_they_are_called_independent():
    data, threat = ib.Dataset(*shots(40, 1200, 20, 0.001)), ib.Threat("l2", 0.1)
    result = ib.loss_floor(data, threat, ceiling=True)
    assert result.error_ceiling.guarantee == "proven" and result.error_ceiling.value > 0.47
    assert any("near-copies" in note for note in result.notes)
    assert ib.loss_floor(data, threat, ceiling=True, independent=True).error_ceiling.value < 0.05


def test_some_copies_leave_a_ceiling_well_below_chance():
    rng = np.random.default_rng(0)
    rows = np.r_[np.arange(4000), rng.choice(4000, 400)]
    x = rng.normal(size=(4000, 30))[rows] + 0.001 * rng.normal(size=(4400, 30))
    x[:, 0] += 4 * (rows % 2)
    result = ib.loss_floor(ib.Dataset(x, rows % 2), ib.Threat("l2", 0.3), ceiling=True)
    assert result.ceiling.value < 0.6 and any("near-copies" in note for note in result.notes)


def share_of_copies(x, y):
    quarter = len(x) // 4
    return copies(x[:quarter], y[:quarter], x[quarter:], y[quarter:], np.random.default_rng(0)).mean()


@pytest.mark.parametrize(
    ("objects", "rows", "features", "noise"),
    [(20, 4000, 50, 0.2), (200, 2000, 10, 0.02), (40, 1200, 2, 0.001)],
)
def test_near_copies_are_found_in_groups_of_any_size(objects, rows, features, noise):
    assert share_of_copies(*shots(objects, rows, features, noise)) > 0.95


@pytest.mark.parametrize("dimension", [1, 2, 10])
@pytest.mark.parametrize("modes", [1, 3])
def test_independent_points_are_no_copies_even_on_a_line(dimension, modes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, dimension)) + 100 * rng.integers(modes, size=(4000, 1))
    assert share_of_copies(x @ rng.normal(size=(dimension, 20)), np.arange(4000) % 2) < 0.003


@pytest.mark.parametrize(("rows", "test"), [(60_000, False), (800, False), (60_000, True)])
def test_a_file_sorted_by_difficulty_has_a_ceiling_above_the_best_error(rows, test):
    y, x = np.arange(rows) % 2, np.random.default_rng(1).normal(size=(rows, 2))
    x[:, 0] += 3 * y - 1.5
    order = np.argsort(-abs(x[:, 0]))
    data = ib.Dataset(x[order], y[order])
    if test:
        data = data.take(slice(0, None, 75)).replace(test=data.take(np.arange(rows) % 75 > 0))
    result = ib.loss_floor(data, ib.Threat("l2", 0.5), per_class=200, ceiling=True)
    best = NormalDist().cdf(0.5 - 1.5)
    assert best < result.error_ceiling.value < best + (0.03 if rows > 800 else 0.1)


def test_rows_of_weight_zero_play_no_part_in_a_ceiling():
    y = np.arange(400) % 2
    x = np.random.default_rng(0).normal(9 * np.where(np.arange(400) < 200, y, 1 - y))[:, None]
    data, threat = ib.Dataset(x, y), ib.Threat("l2", 0.1)
    weighted = ib.loss_floor(data, threat, weights=1.0 * (np.arange(400) < 200), ceiling=True)
    assert weighted.ceiling.value == ib.loss_floor(data.take(slice(200)), threat, ceiling=True).ceiling.value
