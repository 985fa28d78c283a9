"""Detection and correlation give the same from memory, from a file in pieces, and on a cluster."""

import h5py
import numpy as np
import pytest
from distributed import Client

import infobound as ib

TARGETS = "hw(sbox(plaintext ^ key))", "hw(sbox(plaintext[0] ^ key[0]) ^ plaintext[1])"


def answers(data):
    test = ib.ttest(data.replace(target="plaintext[0] & 1"), 3, pairs=True)
    attacks = [ib.cpa(data, target, experiments=2) for target in TARGETS]
    masked = ib.cpa(data, TARGETS[0], order=2, samples=slice(20, 40), experiments=0)
    assert ("were aligned" in str(test.notes)) == (data.x.shape[1] > 64)
    assert all(part.found for attack in attacks for part in attack.results)
    parts = [part for attack in (*attacks, masked) for part in attack.results]
    return [test.values, test.pair_values, *(part.values for part in parts)]


@pytest.mark.parametrize("shifted", [False, True])
def test_the_answers_do_not_depend_on_where_the_traces_are(tmp_path, monkeypatch, shifted):
    rng = np.random.default_rng(0)
    fields = {"plaintext": rng.integers(256, size=(6000, 2), dtype=np.uint8), "key": np.uint8([[3, 4]])}
    x = 100 * rng.normal(size=96) + rng.normal(0, 10, (6000, 96))
    x[:, 30:33] += 3 * ib.Dataset(x, fields=fields, target=TARGETS).y
    x = np.array([np.roll(row, rng.integers(-5, 6)) for row in x]) if shifted else x[:, :40]
    with h5py.File(tmp_path / "traces.h5", "w") as file:
        file.create_dataset("traces", data=x.astype(np.int16), chunks=(200, 20), compression=1)
    expected = answers(ib.Dataset(x.astype(np.int16), fields=fields))
    for module in "data.matrix", "statistics.class_sums.summation", "statistics.labelled":
        monkeypatch.setattr(f"infobound.{module}.CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr("infobound.leakage.attacks.cpa.products.TASK_VALUES", 1 << 15)
    data = ib.load(tmp_path / "traces.h5", fields=fields)
    here = answers(data)
    with (
        Client(
            processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None, set_as_default=False
        ) as client,
        ib.computing(cluster=client),
    ):
        there = answers(data)
    for plain, streamed, remote in zip(expected, here, there, strict=True):
        np.testing.assert_allclose(streamed, plain, atol=1e-5)
        np.testing.assert_array_equal(remote, streamed)
