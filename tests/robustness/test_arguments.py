import numpy as np
import pytest
from oracles.attacks import linear_model

import infobound as ib

X, THREAT = np.array([[0.0], [1.0]]), ib.Threat("l2", 1)
DATA = ib.Dataset(X, [0, 1])
JOBS = {
    "floor": ib.loss_floor,
    "gaussian": ib.gaussian_floor,
    "train": ib.train,
    "audit": lambda data, threat: ib.audit(linear_model(1), data, threat),
}
MORE_JOBS = {
    "audit's test": lambda data, threat: ib.audit(linear_model(1), DATA, threat, test=data),
    "verify": lambda data, threat: ib.verify(ib.loss_floor(DATA, threat).certificate, data),
    "verify a graph": lambda data, _: ib.verify(
        ib.graph_floor([(0, 1)], [0, 1]).certificate, data, graph=[(0, 1)]
    ),
}


@pytest.mark.parametrize("data", [X, (X, [0, 1]), "points.npz"], ids=["array", "pair", "path"])
@pytest.mark.parametrize("job", JOBS | MORE_JOBS)
def test_every_job_asks_for_a_dataset(job, data):
    with pytest.raises(ib.DataError, match="Dataset"):
        (JOBS | MORE_JOBS)[job](data, THREAT)


@pytest.mark.parametrize("job", JOBS)
def test_every_job_asks_for_a_threat(job):
    with pytest.raises(ib.DataError, match="as a Threat"):
        JOBS[job](DATA, 0.5)


def test_the_result_classes_are_public():
    floor = ib.loss_floor(DATA, THREAT)
    training = ib.train(DATA, THREAT, epochs=1.0)
    assert isinstance(floor, ib.Floor) and isinstance(ib.verify(floor.certificate, DATA), ib.Verification)
    assert isinstance(training, ib.Training) and isinstance(ib.audit(training, DATA, steps=1.0), ib.Audit)
    assert isinstance(ib.gaussian_floor(ib.GaussianPair([1]), THREAT), ib.GaussianFloor)
