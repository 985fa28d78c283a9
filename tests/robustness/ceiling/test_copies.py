import numpy as np

import infobound as ib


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
