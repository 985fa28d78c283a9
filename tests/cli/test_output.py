import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from example_results import COMMAND, ordinary, showing

import infobound as ib
from infobound.cli import Commands
from infobound.cli.command_line import recorded_command
from infobound.cli.files import OutputFile
from infobound.cli.output import shows_result
from infobound.runtime.parallel import resources

KEY = "2b7e151628aed2a6abf7158809cf4f3c"
SAMPLE = Path(__file__).parents[1] / "stored/0.1.0/results/example.json"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, job=ordinary):
    @click.command()
    @click.argument("data", nargs=-1)
    @click.option("--field", multiple=True)
    @click.option("--model-file", type=OutputFile())
    @shows_result
    def command(**_):
        return job()

    class OneCommand(Commands):
        def get_command(self, ctx, cmd_name):
            return command

    return CliRunner().invoke(OneCommand(), ["job", *arguments], catch_exceptions=False)


def never():
    pytest.fail("The job ran although its output was bound to fail.")


def test_the_result_goes_to_stdout_and_the_rest_to_stderr():
    shown = run("--report", "a.html", "--plot", "a.svg", "--csv", "a.csv")
    assert shown.exit_code == 0
    assert shown.stdout == repr(ordinary(notes=())) + "\n"
    assert shown.stderr == "Note: Class 8 has only 3 traces.\nWrote a.csv\nWrote a.html\nWrote a.svg\n"
    assert all("1.17342" in Path(name).read_text("utf-8") for name in ("a.html", "a.csv"))
    assert Path("a.svg").read_text("utf-8").startswith("<?xml")


def test_json_is_one_strict_object_that_records_the_command():
    stored = json.loads(run("my traces.h5", "--json").stdout, parse_constant=pytest.fail)
    assert (stored["format"], stored["kind"]) == (1, "example")
    assert stored["settings"]["command"] == 'infobound job "my traces.h5" --json'


def test_threads_reach_the_job():
    shown = run("--threads", "7", job=lambda: showing(facts=[("Threads", str(resources().threads))]))
    assert "Threads  7" in shown.stdout


def test_an_interrupted_result_is_shown_and_saved_and_then_exits_130():
    shown = run("--csv", "a.csv", job=lambda: ordinary(settings={"interrupted": True}))
    assert (shown.exit_code, COMMAND in shown.stdout, Path("a.csv").exists()) == (130, True, True)


@pytest.mark.parametrize("spelling", [["--field", f"key={KEY}"], [f"--field=key={KEY}"]])
def test_a_key_reaches_no_output(spelling):
    shown = run(*spelling, "--json", "--report", "a.html", job=showing)
    page = Path("a.html").read_text("utf-8")
    assert KEY not in shown.output + page
    assert json.loads(shown.stdout)["settings"]["command"].startswith(
        'infobound job --field key="$INFOBOUND_KEY"'
    )
    assert "<code>INFOBOUND_KEY</code>" in page


def test_a_shell_restores_the_recorded_command_from_the_withheld_values():
    Path("plain text.npy").touch()
    arguments = ["it's $HOME.h5", "--field", "text=plain text.npy", "--field", f"key={KEY}"]
    arguments += ["--test-field", "key=00 ff", "--field", "KEY=0x11", "--key", "22"]
    settings = recorded_command(arguments)
    values = dict(zip(settings["withheld"], [KEY, "00 ff", "0x11", "22"], strict=True))
    script = settings["command"].replace("infobound", r"printf '%s\n'", 1)
    assert subprocess.check_output(script, shell=True, env=values, text=True).splitlines() == arguments


def test_a_key_typed_without_its_name_is_withheld_too():
    assert KEY not in json.dumps(recorded_command(["--field", KEY])).lower()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("--report absent/a.html", 1, "folder absent does not exist"),
        ("--plot a.bmp", 2, "must end in .png or .svg or .pdf"),
        ("--report traces.csv", 2, "must end in .html"),
        ("--csv a.csv --model-file folder/../a.csv", 1, "both write"),
        ("traces.csv --csv ./traces.csv", 1, "also an input"),
        ("traces.csv --report link.html", 1, "also an input"),
        ("--field key=traces.csv --csv traces.csv", 1, "also an input"),
        ("folder --csv folder/labels.csv", 1, "a file of the input folder"),
        ("capture.cwp --model-file capture_data/traces/0.npy", 1, "a file of the input capture.cwp"),
    ],
)
def test_outputs_are_checked_before_the_job(line, code, message):
    for name in ("traces.csv", "folder/labels.csv", "capture.cwp", "capture_data/traces/0.npy"):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).touch()
    Path("link.html").symlink_to("traces.csv")
    shown = run(*shlex.split(line), job=never)
    assert (shown.exit_code, shown.stdout) == (code, "")
    assert message in shown.stderr


def test_a_report_beside_the_data_can_be_written_again():
    assert [run(".", "--report", "a.html", job=showing).exit_code for _ in range(2)] == [0, 0]


def test_a_failed_output_loses_neither_the_result_nor_the_other_outputs():
    Path("gone").mkdir()
    shown = run("--csv", "gone/a.csv", "--report", "a.html", job=lambda: Path("gone").rmdir() or showing())
    assert (shown.exit_code, Path("a.html").exists()) == (1, True)
    assert "A conclusion." in shown.stdout
    assert "Cannot write gone/a.csv" in shown.stderr


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (
            MemoryError("Unable to allocate 9 TiB"),
            "Error: Out of memory (Unable to allocate 9 TiB). Use fewer",
        ),
        (PermissionError(13, "Permission denied", "a.h5"), "Error: a.h5: Permission denied.\n"),
        (ib.DataError("No column \x1b[2J."), "Error: No column \\x1b[2J.\n"),
    ],
)
def test_a_failure_is_one_message(error, message):
    def fail():
        raise error

    shown = run(job=fail)
    assert shown.exit_code == 1
    assert shown.stderr.startswith(message)


def test_a_closed_pipe_is_quiet_and_printing_loads_no_drawing_library():
    code = "import sys, infobound.cli; infobound.cli.main(standalone_mode=False)\n"
    code += "print(*sys.modules, file=sys.stderr)"
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run(
        [sys.executable, "-c", code, "report", SAMPLE], stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    note, modules = ended.stderr.splitlines()
    assert (ended.returncode, note) == (0, "Note: Class 8 has only 3 traces.")
    assert not {"matplotlib", "jinja2"} & set(modules.split())


def test_report_reads_single_and_several_results(cli):
    Path("several.json").write_text(run("--json", job=lambda: [showing(), showing()]).stdout)
    assert cli("report", SAMPLE, "several.json").stdout.count("A conclusion.") == 2
    assert cli("report", SAMPLE, "several.json", "-o", "all.html", "--title", "Card <B>").exit_code == 0
    page = Path("all.html").read_text("utf-8")
    assert "<h1>Card &lt;B&gt;</h1>" in page
    assert page.count("<section") == 3


def test_report_keeps_the_old_page_when_a_file_is_damaged(cli):
    Path("all.html").write_text("old")
    Path("cut.json").write_text(SAMPLE.read_text()[:99])
    shown = cli("report", SAMPLE, "cut.json", "-o", "all.html")
    assert (shown.exit_code, Path("all.html").read_text()) == (1, "old")
    assert "cut.json is not one whole JSON object" in shown.stderr
