import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import infobound as ib
from infobound.leakage.simulation import device as simulated

KEY = "2b7e151628aed2a6abf7158809cf4f3c"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(simulated, "BLOCK_ROWS", 64)


def assert_same_rows(first, second):
    np.testing.assert_array_equal(first.x.read(), second.x.read(), strict=True)
    np.testing.assert_array_equal(first.y, second.y)
    for name, values in first.fields.items():
        np.testing.assert_array_equal(values, second.fields[name])


@given(st.integers(1, 16), st.integers(1, 6), st.booleans(), st.integers(0, 9))
def test_each_leaking_sample_is_the_weight_of_its_share(bits, shares, summed, noise_samples):
    device = ib.Simulation(bits, shares, 1e8, summed, noise_samples)
    data = device.sample(20)
    weights = np.array([[int(share).bit_count() for share in row] for row in data.fields["shares"]])
    expected = weights.sum(1, keepdims=True) if summed else weights
    np.testing.assert_array_equal(data.x[:, device.leaking_samples].round(), expected)
    np.testing.assert_array_equal(np.bitwise_xor.reduce(data.fields["shares"], 1), data.y)
    assert data.x.shape[1] == expected.shape[1] + noise_samples


def test_noise_and_labels_follow_their_laws():
    device = ib.Simulation(shares=2, snr=0.5, noise_samples=3)
    data = device.sample(100_000)
    noise = data.x.read() - 4.0
    noise[:, device.leaking_samples] += 4.0 - np.bitwise_count(data.fields["shares"])
    assert stats.kstest(noise.ravel(), stats.norm(0, 2).cdf).pvalue > 0.001
    assert np.abs(np.corrcoef(noise.T) - np.eye(5)).max() < 0.015
    for values in (data.y, *data.fields["shares"].T):
        assert stats.chisquare(np.bincount(values)).pvalue > 0.001
    assert data.only_target().law.name == "uniform"


def test_nothing_leaks_at_snr_zero():
    device = ib.Simulation(snr=0, label="hw")
    data = device.sample(50_000)
    assert device.mutual_information() == 0
    assert abs(np.corrcoef(data.x[:, 0], data.y)[0, 1]) < 0.015


@pytest.mark.parametrize("key", [KEY, None])
def test_aes_labels_follow_from_the_fields(key):
    data = ib.Simulation(shares=3, aes=True, key=key, byte=5, label="hw").sample(500)
    for target in ("hw(sbox(plaintext[5] ^ key[5]))", "hw(shares[0] ^ masks[0] ^ masks[1])"):
        np.testing.assert_array_equal(data.evaluate(target)[0].values, data.y)
    keys = {bytes(row).hex() for row in data.fields["key"]}
    assert keys == {KEY} if key else len(keys) == 500


def test_rows_depend_on_the_seed_alone(small_blocks):
    device = ib.Simulation(shares=3, aes=True, noise_samples=2)
    with ib.computing(threads=1):
        serial = device.sample(1000, seed=3)
    with ib.computing(threads=4):
        assert_same_rows(serial, device.sample(1000, seed=3))
    assert_same_rows(device.sample(71, seed=3), serial.take(slice(71)))
    both = np.vstack([serial.x.read(), device.sample(1000, seed=4).x.read()])
    assert len(np.unique(both, axis=0)) == 2000


@pytest.mark.parametrize("name", ["traces.h5", "traces.npz"])
@pytest.mark.parametrize(
    "settings", [{}, {"key": KEY, "shares": 2, "quantise": 10}, {"bits": 12, "noise_samples": 4}]
)
def test_a_file_loads_as_the_sample(tmp_path, small_blocks, name, settings):
    device = ib.Simulation(**settings)
    written = device.write(tmp_path / name, 300, seed=2)
    assert_same_rows(device.sample(300, seed=2), ib.load(tmp_path / name))
    assert (written.mi.value, written.mi.guarantee) == (device.mutual_information(), "exact")
    assert KEY not in written.to_json() + repr(written) + repr(device)


@pytest.mark.parametrize("name", ["large.h5", "large.npz"])
def test_writing_streams(tmp_path, monkeypatch, name):
    monkeypatch.setattr(simulated, "BLOCK_VALUES", 1 << 15)
    device = ib.Simulation(noise_samples=199)
    device.write(tmp_path / name, 10)
    with ib.computing(threads=2):
        tracemalloc.start()
        device.write(tmp_path / name, 20_000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < (tmp_path / name).stat().st_size / 8


def test_an_interrupted_write_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "traces.h5"
    path.write_text("earlier")

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ib.Simulation, "blocks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ib.Simulation().write(path, 100)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("traces.h5", "earlier")]


def test_many_shares_get_an_estimate(tmp_path, monkeypatch):
    estimate = ib.Simulation.estimate_information
    monkeypatch.setattr(
        ib.Simulation, "estimate_information", lambda device, seed: estimate(device, 2000, seed)
    )
    written = ib.Simulation(bits=4, shares=12, snr=30).write(tmp_path / "many.h5", 10)
    assert written.mi.guarantee == "estimate"
    assert written.mi_se > 0
    assert "estimated" in written.conclusion


def test_sizes_past_the_limits_are_refused_at_once(tmp_path):
    with pytest.raises(ib.DataError, match="write"):
        ib.Simulation().sample(10**13)
    with pytest.raises(ib.DataError, match="free"):
        ib.Simulation().write(tmp_path / "huge.h5", 10**18)
    with pytest.raises(ib.DataError, match=r"\.h5"):
        ib.Simulation().write(tmp_path / "traces.csv", 10)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bits": 0}, "bits"),
        ({"bits": 2.5}, "bits"),
        ({"shares": 33}, "shares"),
        ({"snr": -3}, "decibels"),
        ({"snr": np.nan}, "snr"),
        ({"snr": np.inf}, "snr"),
        ({"quantise": True}, "quantise"),
        ({"noise_samples": -1}, "noise_samples"),
        ({"key": "2b7e"}, "16 bytes"),
        ({"key": 16}, "16 bytes"),
        ({"aes": True, "bits": 4}, "8 bits"),
        ({"byte": 3}, "--aes"),
        ({"label": "weight"}, "value, hw"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(ib.DataError, match=cause):
        ib.Simulation(**settings)
