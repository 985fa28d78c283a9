import numpy as np
import pytest
from oracles.captures import HW, SBOX

import infobound as ib


def test_each_slot_leaks_its_value_and_its_index():
    data = ib.Simulation(aes=True, snr=1e9, shuffled=True, byte=3).sample(200)
    slots, order = data.x[:].reshape(200, 16, 5), data.fields["order"]
    outputs = SBOX[data.fields["plaintext"] ^ data.fields["key"]]
    np.testing.assert_allclose(slots[:, :, 0], HW[np.take_along_axis(outputs, order, 1)], atol=1e-3)
    np.testing.assert_allclose(slots[:, :, 1:] @ [1, 2, 4, 8] / 8**0.5, order, atol=1e-2)
    assert (np.sort(order) == np.arange(16)).all() and len(np.unique(order[:, 0])) == 16


def test_idle_samples_come_as_often_as_stated():
    def lateness(**hiding):
        """Of the last sample of the work, which the idle level of 0 follows."""
        x = ib.Simulation(snr=1e9, noise_samples=399, **hiding).sample(4000).x[:]
        return x.shape[1] - 400 - (abs(x) > 0.01)[:, ::-1].argmax(axis=1)

    assert np.unique(lateness(delays=7)).tolist() == list(range(8))
    assert (lateness(jitter=0.2).mean(), lateness(jitter=0.2).var()) == pytest.approx((20, 16), rel=0.06)


def test_a_hidden_file_claims_only_a_limit_and_streams_the_same_rows(tmp_path):
    device = ib.Simulation(shares=2, noise_samples=9, quantise=8, jitter=0.1, delays=2, shuffled=True)
    for name in "hidden.npz", "hidden.h5":
        written = device.write(tmp_path / name, 50)
        np.testing.assert_array_equal(ib.load(tmp_path / name).x[:], device.sample(80).x[:50])
    assert "at most" in written.conclusion and "knows its timing" in written.mi.covers


@pytest.mark.parametrize("hiding", [{"jitter": 0.1}, {"delays": 3}])
def test_the_converter_has_room_for_the_shape_that_all_traces_share(hiding):
    codes = ib.Simulation(snr=0.2, noise_samples=200, quantise=8, **hiding).sample(500).x[:]
    assert np.isin(codes, (0, 255)).mean() < 0.002


def test_many_leaking_samples_are_counted_and_not_listed(tmp_path):
    written = ib.Simulation(shuffled=True).write(tmp_path / "traces.h5", 10)
    assert "80 samples, from 0 to 79" in str(written)


@pytest.mark.parametrize("bad", [{"jitter": 2}, {"jitter": float("nan")}, {"delays": -1}])
def test_impossible_hiding_is_refused(bad):
    with pytest.raises(ib.DataError, match=next(iter(bad))):
        ib.Simulation(**bad)
