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


def test_test_data_split_off_after_oversampling_is_left_out():
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=(20, 10)), rng.integers(20, size=(2, 200))
    data, test = (ib.Dataset(x[part], part % 2) for part in rows)
    result = ib.loss_floor(data.replace(test=test), ib.Threat("l2", 0.1), ceiling=True)
    assert any("repeats points" in note for note in result.notes)
