import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles.theory import cases, close_to

import infobound as ib

LN2 = math.log(2)
NORMS = {"trace_norm": 5, "weight_norm": 2, "pseudo_dimension": 500}


def assert_reference(row, case):
    assert row.limit.value * LN2 == close_to(case["value"])
    assert row.vacuous == case["vacuous"]
    assert (row.limit.guarantee, row.limit.level) == ("confidence", 1 - case["delta"])


def planned(case, model, **settings):
    return ib.plan(
        classes=case["Q"], traces=case["N"], confidence=1 - case["delta"], models=model, **settings
    )


@cases("thm5_rederived")
def test_theorem_5_for_both_families(case):
    settings = {"dimensions": case["pdim"] - 1, "logit_bound": case["V"], "pseudo_dimension": case["pdim"]}
    for model in ("lr1", "mlp"):
        assert_reference(planned(case, model, **settings).row(model, "Thm 5"), case)


@cases("cor3")
def test_corollary_3(case):
    plan = planned(case, "lr2", dimensions=case["D"], trace_norm=case["R"], weight_norm=case["S"])
    assert_reference(plan.row("lr2", "Cor. 3"), case)


@cases("cor4")
def test_corollary_4(case):
    settings = {"weights": case["W"], "layers": case["L"], "trace_norm": case["R"], "weight_norm": case["S"]}
    assert_reference(planned(case, "mlp", dimensions=1, **settings).row("mlp", "Cor. 4"), case)


@cases("ekl")
def test_templates(case):
    model = case["covariance"].replace("full", "gaussian")
    plan = ib.plan(
        classes=case["Q"], dimensions=case["D"], traces=case["Q"] * case["n_per_class"], models=model
    )
    expected, likely = plan.rows
    assert (expected.limit.value * LN2, expected.limit.guarantee) == (close_to(case["value"]), "expectation")
    assert likely.limit.value == close_to(20 * expected.limit.value)
    assert expected.estimated_slack < expected.limit.value


@given(st.integers(2, 17), st.integers(1, 3), st.floats(1e-3, 0.5), st.sampled_from(["uniform", "binomial"]))
def test_the_traces_found_are_the_fewest_that_reach_the_slack(classes, dimensions, slack, prior):
    settings = {"classes": classes, "dimensions": dimensions, "prior": prior, **NORMS}
    for row in ib.plan(slack=slack, models=["gaussian", "lr3", "histogram"], **settings).rows:
        if row.traces not in (None, 10):
            forwards = ib.plan(traces=[row.traces, row.traces - 1], models=row.model, **settings).rows
            enough, too_few = (other.slack for other in forwards if other.source == row.source)
            assert enough <= slack < too_few


def test_a_bound_that_lacks_its_constants_says_so_and_gives_only_the_estimate():
    plan = ib.plan(classes=4, dimensions=10, traces=10_000)
    row = plan.row("lr1", "Cor. 2")
    assert (row.limit, row.slack, row.vacuous) == (None, None, False)
    assert "--trace-norm" in row.needs
    assert row.estimated_slack == close_to(33 / (2 * 10_000 * LN2))
    assert plan.row("lr1", "Thm 5").estimated_slack == close_to(2 * row.estimated_slack)
    assert plan.row("mlp", "Thm 5").needs == "--pseudo-dimension"


def test_theorem_11_is_never_shown_as_a_bound():
    row = ib.plan(classes=2, dimensions=10, traces=1000, distance=0).row("pooled", "Thm 11, Cor. 7")
    assert (row.limit, row.guarantee) == (None, "estimate")
    assert row.estimated_slack == close_to(10 / (2 * 1000 * LN2))


def test_rare_classes_need_more_traces():
    uniform, binomial = (
        ib.plan(classes=9, dimensions=10, traces=3000, prior=prior).row("gaussian", "Thm 7")
        for prior in ("uniform", "binomial")
    )
    assert not uniform.vacuous
    assert (binomial.slack, binomial.vacuous) == (math.inf, True)


def test_too_few_traces_give_no_estimate_in_words():
    plan = ib.plan(classes=256, dimensions=10, traces=100, models="lr1")
    assert all(row.rough and row.estimated_slack is None for row in plan.rows)
    assert plan.conclusion.startswith("100 traces are too few")


@pytest.mark.parametrize("question", [{"traces": 10}, {"traces": 1e18}, {"slack": 1e-300}, {"slack": 1e9}])
def test_extreme_plans_still_show(question):
    plan = ib.plan(
        classes=256,
        dimensions=1000,
        models=["pooled", "lr16", "mlp", "histogram"],
        layers=5000,
        **question,
        **NORMS | {"trace_norm": 1e30},
    )
    assert len(json.loads(plan.to_json())["results"]) == len(plan.rows) == 11
    assert "histogram" in repr(plan)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"traces": ()}, "--slack"),
        ({"traces": 2}, "traces"),
        ({"slack": 0}, "slack"),
        ({"slack": math.nan}, "slack"),
        ({"classes": 1}, "classes"),
        ({"dimensions": 10**9}, "dimensions"),
        ({"confidence": 95}, "0.95"),
        ({"models": "svm"}, "pooled"),
        ({"models": "lr0"}, "lr1"),
        ({"models": []}, "at least one"),
        ({"trace_norm": 1}, "together"),
        ({"logit_bound": -1}, "logit_bound"),
        ({"distance": 1}, "2 classes"),
        ({"prior": "binomial", "classes": 256}, "9 classes"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(ib.DataError, match=cause):
        ib.plan(**{"classes": 4, "dimensions": 3, "traces": 100} | settings)
