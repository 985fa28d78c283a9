import json

import pytest

PLAN = ("plan", "--classes", 256, "--dimensions", 10)


def test_the_table_marks_what_is_vacuous_and_states_the_assumptions(cli):
    text = cli(*PLAN, "--traces", "1e6").stdout
    lines = [line for line in text.splitlines() if line.startswith(("lr1 ", "pooled "))]
    assert ["vacuous" in line for line in lines[:5]] == [False, False, True, True, False]
    assert "logits within +-5" in text
    assert "not a bound" in text


def test_both_questions_as_json(cli):
    run = cli(*PLAN, "--traces", "1e5,1e6", "--slack", 0.01, "--model", "pooled", "--json")
    answer = json.loads(run.stdout)
    assert (answer["kind"], answer["unit"]) == ("plan", "bit")
    rows = [row for row in answer["results"] if row["source"] == "Thm 7"]
    assert [row["given"] for row in rows] == ["traces", "traces", "slack"]
    assert rows[0]["slack"] > 0.01 > rows[1]["slack"]
    assert 10**5 < rows[2]["traces"] < 10**6


@pytest.mark.parametrize("text", ["1000000", "1e6", "1,000,000", "1_000_000"])
def test_counts_as_people_type_them(cli, text):
    assert json.loads(cli(*PLAN, "--traces", text, "--json").stdout)["settings"]["traces"] == [10**6]


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ((), 2, "--slack"),
        (("--traces", "12,500"), 2, "12500"),
        (("--traces", "1e999999999"), 2, "whole number"),
        (("--traces", "nan"), 2, "whole number"),
        (("--traces", "10.5"), 2, "whole number"),
        (("--slack", -1), 1, "positive"),
        (("--slack", 1, "--model", "forest"), 1, "histogram"),
    ],
)
def test_bad_options(cli, options, code, cause):
    run = cli(*PLAN, *options)
    assert (run.exit_code, run.stdout) == (code, "")
    assert cause in run.stderr


def test_the_page(cli, tmp_path):
    assert cli(*PLAN, "--slack", 0.01, "--report", tmp_path / "plan.html").exit_code == 0
    assert "Slack against traces" in (tmp_path / "plan.html").read_text()


@pytest.mark.parametrize(
    "words", [("--like", "a.json", "--classes", 9), (*PLAN[1:], "--shares", 3), ("--traces", 100)]
)
def test_options_of_the_two_uses_do_not_mix(cli, words):
    run = cli("plan", *words)
    assert run.exit_code == 2 and "--like" in run.stderr
