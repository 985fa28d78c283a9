"""Inputs on which a careless limit or sentence claims more than the traces show."""

import numpy as np
import pytest

import infobound as ib


def noise(rng, labels, samples=2):
    return ib.Dataset(rng.normal(size=(len(labels), samples)), labels)


@pytest.mark.parametrize("held_out", [False, True])
def test_ruling_out_classes_that_have_no_traces_is_no_leak(held_out):
    rng = np.random.default_rng(0)
    data, test = (noise(rng, rng.integers(1, 8, 10_000)) for _ in range(2))
    result = ib.information_bounds(
        data, ["lr1", "histogram:2"], prior="binomial", test=test if held_out else None
    )
    assert [row.lower.value for row in result.results] == [0, 0]
    # Weights 0 and 8 were never measured, and might each give away their 8 bits.
    assert result.upper.value > 2 * 8 / 256


def test_a_class_of_one_trace_shows_no_leak_in_noise():
    rng = np.random.default_rng(0)
    for _ in range(20):
        data = noise(rng, np.arange(500) == 0, 3)
        assert ib.information_bounds(data, "histogram").lower.value == 0


@pytest.mark.parametrize(("histogram", "limits"), [("histogram:2", False), ("histogram", True)])
def test_a_limit_on_coarse_bins_closes_no_interval_of_another_model(histogram, limits):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 3000)
    x = np.round(10 * (y + rng.normal(size=3000)))[:, None]
    summary = ib.information_bounds(ib.Dataset(x, y), ["pooled", histogram]).summary
    assert summary.model == "pooled"
    assert ("between" in summary.sentence) == limits


def test_a_key_byte_that_ranks_first_by_luck_is_not_recovered(tmp_path):
    rng = np.random.default_rng(26)

    def capture(rows, keys):
        rng.normal(size=(rows, 2))
        np.savez(
            tmp_path / f"{rows}.npz",
            traces=rng.normal(size=(rows, 2)),
            plaintext=rng.integers(0, 256, (rows, 16), dtype="u1"),
            key=np.broadcast_to(rng.integers(0, 256, (keys, 16), dtype="u1"), (rows, 16)),
        )
        return ib.load(tmp_path / f"{rows}.npz", target="hw(sbox(plaintext[4] ^ key[4]))")

    result = ib.key_rank(capture(500, 500), "pooled", test=capture(100, 1), experiments=20)
    assert result[0].guessing_entropy[-1] == 1
    assert not result[0].recovered
    assert "Ranked first, but only" in result.view().conclusion


def test_stored_labels_under_one_key_get_the_note_on_plaintext_leakage(tmp_path):
    rng = np.random.default_rng(0)
    for keys, noted in (np.ones((200, 16), "u1"), True), (rng.integers(0, 256, (200, 16), "u1"), False):
        path = tmp_path / f"{noted}.npz"
        np.savez(path, traces=rng.normal(size=(200, 2)), labels=np.arange(200) % 2, key=keys)
        notes = ib.information_bounds(ib.load(path), "pooled").notes
        assert any("one fixed key" in note for note in notes) == noted


def test_the_number_of_sizes_may_be_a_numpy_integer():
    data = noise(np.random.default_rng(0), np.arange(400) % 2)
    curve = ib.learning_curve(data, "pooled", sizes=np.int64(3), repeats=1)
    assert len(curve.results[0].sizes) == 3
