import json

import numpy as np

import infobound as ib
from infobound.robustness import wording
from infobound.robustness.findings import Kind


def test_every_kind_has_its_words():
    assert {*wording.NOTES, *wording.CONCLUSIONS} == set(Kind)


def test_a_floors_findings_follow_their_budget_and_are_saved(tmp_path):
    data = ib.Dataset(np.array([[0.1], [0.5], [0.9]]), [0, 1, 2])
    floor = ib.loss_floor(data, ib.Threat("l2", [0.1, 1]), order=2)
    assert [finding.kind for finding in floor.at(0.1).diagnostics] == ["on_a_grid", "no_conflicts"]
    assert [finding.kind for finding in floor.at(1).diagnostics] == ["on_a_grid", "low_order", "capped"]
    assert len(floor.notes) == 1 and "is what binds at epsilon 1." in floor.conclusion
    floor.save(tmp_path / "floor.json")
    assert ib.load_result(tmp_path / "floor.json").diagnostics[-1].numbers == {
        "epsilon": 1.0,
        "order": 2,
        "most": np.log(2),
    }


def test_a_finding_says_what_it_voids():
    shown = json.loads(ib.graph_floor([(0, 1)], [0, 1], weights=[1, 2]).to_json())
    assert shown["diagnostics"] == [
        {"kind": "weighted", "target": None, "numbers": {}, "voids": ["population"]}
    ]
