from dataclasses import replace

import numpy as np

import infobound as ib
from infobound.robustness.checker.proof import Bracket


class Coin:
    def predict_proba(self, x):
        return np.full((len(x), 2), 0.5)


def test_no_conclusion_rounds_a_floor_up():
    """The floor is ln(2) / 2 = 0.346574."""
    data, threat = ib.Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1]), ib.Threat("l2", 0.5)
    assert "below 0.3465 nat" in ib.loss_floor(data, threat).conclusion
    assert "less than 0.3465 nat" in ib.audit(Coin(), data, threat).conclusion


def test_a_sweep_rounds_each_floor_down():
    """One pair of three points conflicts, and then two: (2 ln 2) / 3 = 0.462098, and H(1/3) = 0.636514."""
    floor = ib.loss_floor(ib.Dataset([[0], [1], [-3]], [0, 1, 1]), ib.Threat("l2", [0.5, 2]))
    assert "below 0.4620 nat or an error rate below 0.3333 " in floor.conclusion
    assert "rises to 0.6365 nat" in floor.conclusion


def test_the_gap_in_a_sentence_is_rounded_up():
    floor = ib.graph_floor([(0, 1)], [0, 1])
    (entry,), open_gap = floor.entries, Bracket(0.5, 0.5 + 2.01e-6)
    entry = replace(entry, certificate=replace(entry.certificate, cross_entropy=open_gap))
    assert "to within 2.1e-06" in replace(floor, entries=(entry,)).conclusion


def test_a_page_says_that_a_floor_which_is_not_attained_is_still_a_bound(tmp_path):
    floor = ib.loss_floor(ib.Dataset(np.zeros((3, 1)), [0, 1, 2]), ib.Threat("l2", 1), order=2)
    ib.write_report([floor], tmp_path / "floor.html")
    page = (tmp_path / "floor.html").read_text()
    assert floor.guarantee == "proven"
    assert "it is a proven lower bound" in page
    assert "unless the words beside it say so" in page
