"""Huge budgets, many classes, and no time."""

import numpy as np
import pytest

import infobound as ib
from infobound.robustness.certified.max_affine import pieces


def blobs(classes, each=20):
    random, y = np.random.default_rng(0), np.arange(classes * each) % classes
    return ib.Dataset(random.normal(size=(classes, 8))[y] + 0.1 * random.normal(size=(len(y), 8)), y)


@pytest.mark.parametrize("norm", ["l2", "linf", "l1"])
@pytest.mark.parametrize("box", [None, (-9, 9)])
@pytest.mark.parametrize("epsilon", [1e3, 1e160, 1e300])
def test_a_huge_budget_has_the_constants_ceiling(norm, box, epsilon):
    floor = ib.loss_floor(blobs(2), ib.Threat(norm, epsilon, box=box), ceiling=True)
    assert (floor.ceiling.value, floor.ceiling.guarantee) == (pytest.approx(np.log(2)), "proven")
    assert floor.to_json()


def test_many_classes_get_a_ceiling():
    assert ib.loss_floor(blobs(40), ib.Threat("l2", 0.4), ceiling=True).ceiling.value < 1


def test_the_time_limit_ends_the_training(monkeypatch):
    epochs, run = [], pieces.PieceFit.run
    monkeypatch.setattr(pieces.PieceFit, "run", lambda fit: (epochs.append(loss) for loss in run(fit)))
    floor = ib.loss_floor(blobs(3, 100), ib.Threat("l2", [0.1, 0.2]), ceiling=True, time_limit=0)
    assert len(epochs) == 2 and floor.at(0.2).ceiling.value < np.log(3)
