import numpy as np
import pytest

import infobound as ib

DEVICE = ib.Simulation(snr=4, aes=True, label="hw")


def test_shuffled_labels_show_no_leak():
    data = DEVICE.sample(3000)
    shuffled = np.random.default_rng(0).permutation(data.y)
    control = data.replace(y=shuffled)
    np.testing.assert_array_equal(control.y, shuffled)
    assert ib.information_bounds(control).lower.value == 0
    assert ib.information_bounds(data).lower.value > 0.9


def test_computed_labels_follow_new_fields():
    data, other = DEVICE.sample(200), DEVICE.sample(200, seed=1)
    np.testing.assert_array_equal(data.replace(fields=other.fields).y, other.y)
    with pytest.raises(ib.DataError, match="'plaintext', which the data lacks"):
        data.replace(fields={"key": bytes(16)})


def test_a_new_target_holds_for_the_test_part_too():
    data = DEVICE.sample(200).replace(test=DEVICE.sample(100, seed=1)).replace(target="secret & 1")
    for part in data, data.test:
        np.testing.assert_array_equal(part.y, part.fields["secret"] & 1)


def test_new_values_keep_their_labels():
    data = DEVICE.sample(200)
    doubled = data.replace(x=2 * np.asarray(data.x))
    np.testing.assert_allclose(ib.snr(doubled).values, ib.snr(data).values)
    assert doubled.targets == data.targets


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": [0, 1]}, "one of x, y, .* not 'labels'"),
        ({"y": [0, 1]}, "3 rows, but the labels"),
        ({"x": np.zeros((2, 1))}, "2 rows, but there are 3 labels"),
        ({"scale": 0}, "positive"),
    ],
)
def test_a_replacement_is_checked_as_a_new_dataset_is(changes, message):
    with pytest.raises(ib.DataError, match=message):
        ib.Dataset(np.eye(3), [0, 1, 1]).replace(**changes)


@pytest.mark.parametrize("job", [ib.snr, ib.information_bounds, ib.learning_curve, ib.key_rank])
def test_an_array_in_place_of_a_dataset_gets_a_message(job):
    with pytest.raises(ib.DataError, match=r"must be a Dataset.*Dataset\(x, y\)"):
        job(np.zeros((50, 3)))
    if job is not ib.snr:
        with pytest.raises(ib.DataError, match="must be a Dataset"):
            job(DEVICE.sample(100), test=np.zeros((50, 1)))


def test_the_test_part_is_never_left_behind_in_silence():
    data = DEVICE.sample(50).replace(test=DEVICE.sample(20, seed=1))
    assert data.replace(scale=255).test.scale == 255
    assert data.replace(y=data.y[::-1]).test is data.test
    for changes in {"x": np.zeros((50, 1))}, {"fields": data.fields}:
        with pytest.raises(ib.DataError, match="Replace test too"):
            data.replace(**changes)
        assert data.replace(**changes, test=None).test is None


def test_other_wrong_types_get_a_message():
    data = DEVICE.sample(50)
    for call in (
        lambda: ib.Dataset(data.x, test=np.eye(2)),
        lambda: ib.inspect(data),
        lambda: ib.model_named(3),
    ):
        with pytest.raises(ib.DataError):
            call()
