"""A file or an array for each group of a t-test."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import infobound as ib

pytestmark = pytest.mark.usefixtures("here")

FIXED, RANDOM = np.split(np.random.default_rng(0).normal(size=(260, 40)), [120])
FIXED[:, 20] += 1
T = (FIXED.mean(0) - RANDOM.mean(0)) / np.sqrt(FIXED.var(0) / 120 + RANDOM.var(0) / 140)


def test_each_form_gives_welchs_t(cli):
    for name, x in {"fixed": FIXED, "random": RANDOM}.items():
        Path(name).mkdir()
        np.save(name, x)
        for row, trace in enumerate(x):
            np.save(f"{name}/t{row}", trace)
    np.savez("both.npz", traces_random=RANDOM, traces_fixed=FIXED, fixed_plaintext=np.arange(16))
    np.savez("other.npz", a=FIXED, b=RANDOM)
    for arguments in (
        ["fixed.npy", "random.npy"],
        ["fixed", "random"],
        ["fixed/*.npy", "random/*.npy"],
        ["both.npz"],
        ["other.npz", "--x", "a,b"],
    ):
        first = json.loads(cli("ttest", *arguments, "--independent", "--json").stdout)["results"][0]
        assert (first["samples"], first["leaks"]) == ([20], True)
        assert first["max_t"] == pytest.approx(T[20])
    frames = [pd.DataFrame(x).add_prefix("s") for x in (FIXED, RANDOM)]
    for sources in (
        (FIXED, RANDOM),
        ("fixed.npy", RANDOM),
        ("both.npz",),
        (frames[0], frames[1].iloc[:, ::-1]),
    ):
        data = ib.load_groups(*sources)
        np.testing.assert_allclose(ib.ttest(data, 1, independent=True).values[0], T, atol=1e-5)
        assert np.array_equal(pickle.loads(pickle.dumps(data.x)), np.r_[FIXED, RANDOM])


def test_two_batches_with_their_own_groups_stay_one_set(cli):
    order = np.random.default_rng(1).permutation(260)
    for name, rows in zip("ab", np.split(order, 2), strict=True):
        np.savez(name, traces=np.r_[FIXED, RANDOM][rows], labels=rows >= 120)
    first = json.loads(cli("ttest", "a.npz", "b.npz", "--json").stdout)["results"][0]
    assert first["max_t"] == pytest.approx(T[20])


def test_options_hold_for_each_group_and_misfits_are_refused(cli):
    assert ib.load_groups(FIXED, RANDOM, rows=":50").y.tolist() == [0] * 50 + [1] * 50
    assert "differ in type" in ib.load_groups(FIXED, RANDOM.astype("i2")).notes[-1]
    np.save("a.npy", FIXED)
    np.save("labels.npy", np.arange(120) % 2)
    assert "goes after --y" in cli("ttest", "a.npy", "labels.npy").stderr
    assert "twice" in cli("ttest", "a.npy", "a.npy").stderr
    with pytest.raises(ib.DataError, match="a source for each group"):
        ib.load_groups(FIXED)
