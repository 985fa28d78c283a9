import io
import re

import pytest
from example_results import COMMAND, HOSTILE_SHOWN, hostile, many_targets, ordinary, showing
from rich.cells import cell_len

from infobound.report.progress import progress_bars
from infobound.report.terminal import as_text, styled_result
from infobound.results.views import Column, Table
from infobound.runtime.progress import track, track_unequal

STYLES = re.compile(r"\x1b\[[0-9;]*m")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "70")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return Terminal()


def test_each_limit_has_its_guarantee_and_coverage_and_the_conclusion_is_last():
    text = repr(ordinary())
    assert re.search(r"95% confidence; covers any model on 10 samples\s+MI at least \(bit\) +1.13838", text)
    assert re.search(r"expectation; covers linear models.*\s+Learnable at most \(bit\) +1.30871", text)
    *_, conclusion, command = text.splitlines()
    assert conclusion.startswith("These traces leak")
    assert command.strip() == COMMAND
    assert "Note: Class 8 has only 3 traces." in text


@pytest.mark.parametrize("width", [1, 20, 40, 60, 80, 100, 200, None])
def test_no_number_or_command_is_cut_at_any_width(width):
    text = as_text(ordinary(), width)
    numbers = {"1.17342", "0.02130", "1.23456", "1,234,567", "-0.00312", "3.2e-07", "1.30871", "1.13838"}
    assert numbers <= set(text.split())
    assert COMMAND in [line.strip() for line in text.splitlines()]


@pytest.mark.parametrize("width", [60, 80, 100])
def test_lines_fit_the_terminal(width):
    for result in (ordinary(), many_targets(50)):
        assert max(len(line) for line in as_text(result, width).splitlines() if COMMAND not in line) <= width


def test_a_cut_table_keeps_each_error_beside_its_value():
    text = as_text(ordinary(), 80)
    assert re.search(r"pooled.* 1.17342 +0.02130", text)
    assert re.search(r"pooled.* 1.23456 +0.02070", text)


def test_long_text_wraps_inside_its_column():
    remark = "needs a bound of 1,100 on the weights, and a true posterior inside the family of the model"
    table = Table("", [Column("model"), Column("remark"), Column("slack")], [["mlp", remark, 0.125]])
    lines = as_text(showing(tables=[table]), 50).splitlines()[4:-2]
    assert re.fullmatch("mlp .* 0.125", lines[0])
    assert " ".join(line[7:43].strip() for line in lines) == remark


def test_a_pipe_gets_whole_rows_and_no_colour(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert styled_result(ordinary(), io.StringIO()) == as_text(ordinary(notes=())) + "\n"


def test_a_terminal_gets_colour_and_its_own_width(terminal):
    text = styled_result(ordinary(), terminal)
    assert STYLES.search(text)
    assert STYLES.sub("", text) == as_text(ordinary(notes=()), 70) + "\n"


def test_users_text_stays_text(terminal):
    assert repr(hostile()).count(HOSTILE_SHOWN) == 10
    assert "\x1b" not in STYLES.sub("", styled_result(hostile(), terminal))


def test_wide_characters_keep_columns_aligned():
    table = Table("", [Column("class"), Column("rows")], [["猫", 1], ["dog", 22]])
    assert {cell_len(line) for line in repr(showing(tables=[table])).splitlines()[2:6]} == {11}


def test_many_limits_stay_compact():
    text = as_text(many_targets(50), 100)
    assert len(text.splitlines()) <= 20
    assert text.count("95% confidence") == text.count("hw(sbox(plaintext[i] ^ key[i])), ") == 2
    assert all(len(re.findall(f"i = {byte} +{1 + byte / 37:.5f}", text)) == 2 for byte in range(16))


def test_nested_jobs_show_nested_bars_that_leave_nothing_behind(terminal, monkeypatch):
    monkeypatch.setattr("infobound.report.progress.QUIET_SECONDS", 0)
    with progress_bars(terminal) as bars:
        for _ in track(range(2), "[red]folds", 2):
            for step in track(iter(range(9)), "epochs"):
                if step == 3:
                    bars.live.refresh()
                    break
        assert not bars.tasks
    assert re.search(r"\[red\]folds .* 1/2.*\n  epochs .* 3/\?", STYLES.sub("", terminal.getvalue()))
    assert "folds" not in terminal.getvalue().rpartition("\x1b[2K")[2]


def test_the_time_left_follows_the_work_of_unequal_steps_that_take_minutes(terminal):
    clock = [0]
    with progress_bars(terminal) as bars:
        bars.get_time = lambda: clock[0]
        left = []
        for amount in track_unequal([1, 3, 9], "sizes", [1, 3, 9]):
            left.append(bars.tasks[0].time_remaining)
            clock[0] += 64 * amount
    assert left == [None, 64 * 12, 64 * 9]
