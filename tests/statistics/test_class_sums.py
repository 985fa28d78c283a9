import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infobound as ib
from infobound.data.matrix import Matrix
from infobound.data.transforms import Transformed
from infobound.statistics.class_sums.summation import ClassSums
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.subsets import Subsets

SPREADS = ["total", "diagonal", "pooled", "full"]


def check(moments, x, codes, order):
    members, centred = np.eye(len(moments.counts))[codes], x - moments.origin.astype(float)
    squares = {
        "total": "rc,ri,ri->i",
        "diagonal": "rc,ri,ri->ci",
        "pooled": "rc,ri,rj->ij",
        "full": "rc,ri,rj->cij",
    }
    expected = [
        members.sum(axis=0),
        members.T @ centred,
        np.einsum(squares[moments.spread], members, centred, centred),
        *(members.T @ centred**power for power in range(3, order + 1)),
    ]
    for ours, plain in zip(
        [moments.counts, moments.sums, moments.squares, *moments.higher], expected, strict=True
    ):
        np.testing.assert_allclose(ours, plain, rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize(("spread", "order"), list(itertools.product(SPREADS, [2, 5])))
@given(seed=st.integers(0, 2**32), dtype=st.sampled_from(["int16", "float64"]), width=st.integers(1, 20))
def test_every_target_and_subset_gets_the_sums_of_its_own_rows(spread, order, seed, dtype, width):
    rng = np.random.default_rng(seed)
    x, classes = rng.normal(100, 4, (150, width)).astype(dtype), [2, 7]
    codes = [rng.integers(count, size=150, dtype=np.uint16) for count in classes]
    subsets = Subsets(
        rng.integers(3, size=150, dtype=np.uint8), np.array([[1, 0, 1], [0, 1, 0], [1, 1, 1]], bool)
    )
    (table,) = ClassSums(Matrix(x), codes, classes, subsets, Wanted(spread, order)).run(
        lambda each: each, None
    )
    for subset, target in itertools.product(range(3), range(2)):
        rows = subsets.rows(subset)
        check(table[subset][target], x[rows], codes[target][rows], order)


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
@pytest.mark.parametrize("span", [0, 1, 255, 4095, 4369, 8191, 8192, 65535])
def test_sums_of_many_targets_are_exact_at_either_end_of_any_range(dtype, span):
    """Short runs of rows are added in 16 bits. Here all rows but one lie at the top of the range, which fills those."""
    rng, limits = np.random.default_rng(span), np.iinfo(dtype)
    codes = [rng.integers(count, size=2500, dtype=np.uint16) for count in (2, 200)]
    for low in limits.min, limits.max - span:
        x = np.full((2500, 70), low + span, dtype)
        x[7, -1] = low
        ((each,),) = ClassSums(Matrix(x), codes, [2, 200]).run(lambda moments: moments, None)
        for moments, own in zip(each, codes, strict=True):
            expected = np.eye(len(moments.counts))[own].T @ (x - moments.origin.astype(float))
            np.testing.assert_array_equal(moments.sums, expected)


class Pickling(ThreadPoolExecutor):
    """Sends each task as a cluster would."""

    def submit(self, function, task):
        return super().submit(function, pickle.loads(pickle.dumps(task)))


def neighbours_product(rows):
    return rows[:, 1:] * rows[:, :-1].astype(float)


@pytest.mark.parametrize("wanted", [Wanted(), Wanted("pooled", 4)], ids=["plain", "gram"])
def test_a_transform_of_a_file_is_summed_alike_on_threads_and_on_a_cluster(tmp_path, wanted):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150_000, 6)).astype(np.float32), rng.integers(3, size=150_000, dtype=np.uint16)
    with h5py.File(tmp_path / "traces.h5", "w") as file:
        file.create_dataset("traces", data=x, chunks=(1000, 6))
    rows = np.flatnonzero(rng.random(len(x)) < 0.9)
    lazy = Transformed(ib.load(tmp_path / "traces.h5").x.take_columns([0, 1, 2, 5]), neighbours_product, 3)
    sums = ClassSums(lazy.take(rows).take_columns([2, 0]), [y[rows]], [3], wanted=wanted)
    (((here,),),) = sums.run(lambda each: each, None)
    check(here, neighbours_product(x[rows][:, [0, 1, 2, 5]])[:, [2, 0]], y[rows], wanted.order)
    with Pickling(2) as workers, ib.computing(cluster=workers):
        (((there,),),) = sums.run(lambda each: each, None)
    np.testing.assert_array_equal(there.squares, here.squares)


def test_a_transform_names_the_bad_value_of_its_source():
    x = np.ones((10, 4))
    x[7, 3] = np.nan
    with pytest.raises(ib.DataError, match="NaN at row 7, column 3"):
        Transformed(Matrix(x), neighbours_product, 3).take(slice(5, None)).read()


def test_higher_powers_come_in_strips(monkeypatch):
    monkeypatch.setattr("infobound.statistics.class_sums.summation.SUM_BYTES", 1)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 40)), rng.integers(3, size=300, dtype=np.uint16)
    strips = ClassSums(Matrix(x), [y], [3], wanted=Wanted("diagonal", 4)).run(lambda each: each, None)
    for ((moments,),), columns in zip(strips, np.split(x, [16, 32], axis=1), strict=True):
        check(moments, columns, y, 4)


def test_a_transform_of_bytes_does_not_wrap():
    assert Transformed(Matrix(np.int8([[100, 100]])), np.square, 2).read().tolist() == [[1e4, 1e4]]
