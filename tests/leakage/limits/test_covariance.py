import numpy as np
import pytest
from oracles import captures, devices

from infobound.leakage.limits.noise.covariance import chance_of_covariances, compact
from infobound.statistics.contrasts import contrasts


def test_the_turned_residuals_are_orthonormal_and_free_of_the_means():
    codes = np.array([1, 0, 1, 1, 0, 3, 1], np.uint16)
    turned, kept = contrasts(np.eye(7), codes, np.arange(7))
    np.testing.assert_allclose(turned @ turned.T, np.eye(4), atol=1e-6)
    np.testing.assert_allclose(turned @ np.eye(4)[codes], 0, atol=1e-6)
    assert kept.tolist() == [0, 1, 1, 1]


def test_fewer_dimensions_change_nothing():
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(300, 700)), captures.HW[captures.random_bytes(rng, 300)]
    x[200] = x[100]
    chances = [chance_of_covariances(each, codes, np.arange(9)) for each in (x, compact(x))]
    assert compact(x).shape == (300, 300) and chances[1] == pytest.approx(chances[0], rel=0.01)


@pytest.mark.parametrize(("rows", "samples", "correlation"), [(1500, 12, 0.9), (300, 400, 0)])
def test_its_tail_is_that_of_permuted_labels(rows, samples, correlation):
    rng = np.random.default_rng(0)
    x, classes = captures.coloured(rng.normal(size=(rows, samples)), correlation), np.arange(9)
    codes = captures.HW[captures.random_bytes(rng, rows)]
    chances = np.array([chance_of_covariances(x, rng.permutation(codes), classes) for _ in range(100)])
    assert 10 <= (chances < 0.2).sum() <= 30 and (chances < 0.01).sum() <= 3


@pytest.mark.study
@pytest.mark.parametrize(
    ("rows", "samples", "classes"), [(300, 1, 2), (400, 8, 9), (3000, 60, 256), (150, 60, 9)]
)
def test_gaussian_noise_seldom_fails_it(rows, samples, classes):
    rng = np.random.default_rng(0)
    draws = (captures.gaussian_leak(rng, rows, samples, classes, 2, 0.8) for _ in range(2000))
    assert sum(chance_of_covariances(each.x.read(), each.y, np.arange(classes)) < 1e-4 for each in draws) <= 3


def test_it_sees_what_no_single_pair_shows():
    data = devices.oversampled_shares(np.random.default_rng(0), 4000, 100).replace(target=captures.WEIGHT)
    assert chance_of_covariances(data.x.read(), data.y, np.arange(9)) < 1e-6
