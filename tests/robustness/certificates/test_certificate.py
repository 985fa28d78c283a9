import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import floor as oracle
from oracles.floor import LENGTHS

import infobound as ib
from infobound.robustness.certificates.certificate import certify
from infobound.robustness.conflicts.balls import BallConflicts
from infobound.robustness.selection import pick_points
from infobound.robustness.solvers.solution import Constraints, Optimum, Solution

X, Y = oracle.clouds(0, count=30, spread=0.7)
DATA = ib.Dataset(X, Y)


@pytest.fixture
def saved(tmp_path):
    ib.loss_floor(DATA, ib.Threat("l2", 0.6)).certificate.save(tmp_path / "proof.npz")
    return tmp_path / "proof.npz"


def rewrite(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    arrays["header"] = json.loads(arrays["header"].item())
    change(arrays)
    np.savez(path, **arrays | {"header": json.dumps(arrays["header"])})


@pytest.mark.parametrize("norm", LENGTHS)
def test_a_saved_sweep_is_verified_from_the_whole_file(tmp_path, norm):
    data = ib.Dataset(*oracle.clouds(1, count=50, classes=3))
    weights = np.arange(120) % 3 + 0.5
    floor = ib.loss_floor(
        data.take(slice(30, 150)),
        ib.Threat(norm, [0, 0.5, 8 / 7]),
        classes=(0, 2),
        per_class=25,
        weights=weights,
    )
    floor.save_certificate(tmp_path / "proof.npz")
    checked = ib.verify(tmp_path / "proof.npz", data)
    assert [record["cross_entropy"] for record in checked.records()] == floor.cross_entropy.tolist()
    assert checked.attained == (True, True, True)
    assert "50 of the 150 rows" in checked.notes[0] and "weights" in checked.notes[1]
    assert ib.verify(tmp_path / "proof.npz", data, attained=False).attained == (False, False, False)


def test_repeated_and_reordered_rows_are_verified():
    data = DATA.take(np.random.default_rng(0).integers(60, size=60))
    floor = ib.loss_floor(data, ib.Threat("l2", 0.6))
    assert ib.verify(floor.certificate, data).attained == (True,)
    reversed_floor = ib.loss_floor(DATA.take(slice(None, None, -1)), ib.Threat("l2", 0.6))
    assert ib.verify(reversed_floor.certificate, DATA).attained == (True,)


def _set(key, index, value):
    return lambda arrays: arrays[key].__setitem__(index, value)


def _budget(**changes):
    return lambda arrays: arrays["header"]["budgets"][0].update(changes)


TAMPERING = {
    "a higher claim": (_budget(cross_entropy=[0.6, 0.6]), "claims 0.6"),
    "a higher error claim": (_budget(error_rate=[0.45, 0.45]), "claims 0.45"),
    "a NaN claim": (_budget(error_rate=[math.nan, math.nan]), "claims nan"),
    "a smaller budget": (_budget(threat={"norm": "l2", "epsilon": ["1/2"], "box": None}), "do not conflict"),
    "a larger budget": (_budget(threat={"norm": "l2", "epsilon": ["1"], "box": None}), "sum to over 1"),
    "another norm": (_budget(threat={"norm": "l1", "epsilon": ["3/5"], "box": None}), "do not conflict"),
    "a pair of one class": (_set("0.cross_entropy.pairs", 0, (0, 1)), "same label"),
    "a pair of one point": (_set("0.error_rate.pairs", 0, (3, 3)), "same label"),
    "a point out of range": (_set("0.cross_entropy.pairs", 0, (0, 60)), "does not exist"),
    "a negative point": (_set("0.cross_entropy.pairs", 0, (0, -1)), "does not exist"),
    "a negative weight": (_set("0.cross_entropy.pair_weights", 0, -0.1), "out of range"),
    "a NaN weight": (_set("0.error_rate.pair_weights", 0, np.nan), "out of range"),
    "a changed weight": (_set("0.cross_entropy.pair_weights", 0, 0.2), "claims"),
    "a changed q": (_set("0.cross_entropy.q", 0, 0.123), "claims"),
    "a q over 1": (_set("0.cross_entropy.q", 0, 2), "not probabilities"),
    "a changed label": (_set("labels", 0, 1), "other labels"),
    "a label out of range": (_set("labels", 0, 9), "other labels"),
    "a changed point weight": (_set("weights", 0, 9), "claims"),
    "a missing row": (_set("rows", 0, 60), "row 60"),
}


@pytest.mark.parametrize("name", TAMPERING)
def test_a_tampered_file_is_rejected(saved, name):
    change, message = TAMPERING[name]
    rewrite(saved, change)
    with pytest.raises(ib.CertificateError, match=message):
        ib.verify(saved, DATA)


@given(st.integers(0, 10**6))
def test_no_choice_of_weights_proves_more_than_the_floor(seed):
    floor = ib.loss_floor(DATA, ib.Threat("l2", 0.6))
    solution, random = floor.certificate.solution, np.random.default_rng(seed)

    def disturbed(optimum):
        weights = optimum.constraints.pair_weights
        changed = weights * random.lognormal(random.normal(0, 0.1), 0.1, len(weights))
        return replace(optimum, constraints=replace(optimum.constraints, pair_weights=changed))

    forged = certify(
        Solution(disturbed(solution.cross_entropy), disturbed(solution.error_rate)),
        BallConflicts(floor.points, floor.threat),
    )
    assert forged.cross_entropy.lower < floor.cross_entropy and forged.error_rate.lower < floor.error_rate


def test_other_data_is_rejected(saved):
    for data, message in [
        (ib.Dataset(X * 1.5, Y), "do not conflict"),
        (ib.Dataset(X, 1 - Y), "other labels"),
        (ib.Dataset(X, Y + 5), "other labels"),
        (DATA.take(slice(0, 50)), "lacks"),
        (ib.Dataset(X, Y, scale=2), "scale"),
    ]:
        with pytest.raises(ib.CertificateError, match=message):
            ib.verify(saved, data)


def test_damaged_foreign_and_newer_files_get_a_message(saved, tmp_path):
    content, other = saved.read_bytes(), tmp_path / "other.npz"
    for damaged in (b"", b"text", content[: len(content) // 2], content[:300] + bytes(40) + content[340:]):
        other.write_bytes(damaged)
        with pytest.raises(ib.DataError, match="not a certificate"):
            ib.verify(other, DATA)
    np.savez(other, header=np.array([{}], object))
    with pytest.raises(ib.DataError, match="not a certificate"):
        ib.verify(other, DATA)
    with pytest.raises(ib.DataError, match="no file"):
        ib.verify(tmp_path / "absent.npz", DATA)
    rewrite(saved, lambda arrays: arrays["header"].update(format=3))
    with pytest.raises(ib.DataError, match=r"format 3.*Upgrade"):
        ib.verify(saved, DATA)


def two_points(q=(0.5, 0.5), correct=(1, 0), weight=1.0, error_weight=0.5):
    """A certificate for two equal points, whose floors are ln 2 and 1/2, and its data."""
    data, pair = ib.Dataset([[0], [0]], [0, 1]), np.array([[0, 1]])
    optima = (
        Optimum(np.array(values, float), Constraints(pair, np.array([z])))
        for values, z in ((q, weight), (correct, error_weight))
    )
    return certify(Solution(*optima), BallConflicts(*pick_points(data, ib.Threat("l2", 1)))), data


def test_a_floor_is_attained_only_when_both_gaps_are_closed():
    assert ib.verify(*two_points()).attained == (True,)
    loose, data = two_points(q=(0.49, 0.51))
    assert (loose.gap, loose.error_gap) == pytest.approx((-math.log(4 * 0.49 * 0.51) / 2, 0))
    assert ib.verify(loose, data).attained == (False,)
    loose, data = two_points(error_weight=0.499)
    assert (loose.gap, loose.error_gap) == pytest.approx((0, 0.001))
    assert ib.verify(loose, data).attained == (False,)


@pytest.mark.parametrize("answers", [{"q": (0.5, 0.5000001)}, {"correct": (1, 1e-7)}])
def test_probabilities_a_little_over_one_are_rejected(answers):
    with pytest.raises(ib.CertificateError, match="sum to over 1"):
        ib.verify(*two_points(**answers))


def test_a_claim_a_little_too_high_is_rejected():
    certificate, data = two_points()
    claim = certificate.cross_entropy._replace(lower=math.log(2) + 1e-7)
    with pytest.raises(ib.CertificateError, match=r"claims 0\.6931472"):
        ib.verify(replace(certificate, cross_entropy=claim), data)
