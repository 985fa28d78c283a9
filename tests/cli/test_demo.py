import json
import subprocess
import sys


def test_demo_shows_both_jobs_and_its_interval_holds_the_truth(cli):
    bounds, floor = json.loads(cli("demo", "--json").stdout)["results"]
    assert (bounds["kind"], floor["kind"]) == ("bounds", "floor")
    summary = bounds["summary"]
    assert summary["lower"]["value"] < bounds["settings"]["mutual_information"] < summary["upper"]["value"]
    assert all(0 < row["cross_entropy"] < 0.6931 for row in floor["results"])


def test_help_imports_nothing_heavy():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "infobound", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in shown.stderr.splitlines()}
    assert "bounds" in shown.stdout
    assert not imported & {"numpy", "numba", "torch", "pandas", "rich"}


def test_ctrl_c_does_not_wait_for_a_stuck_thread():
    program = """
import threading, infobound.cli, infobound.cli.commands.demo

def interrupted(seed):
    threading.Thread(target=threading.Event().wait).start()
    raise KeyboardInterrupt

infobound.cli.commands.demo._leakage = interrupted
infobound.cli.run()
"""
    ended = subprocess.run(
        [sys.executable, "-c", program, "demo"], capture_output=True, text=True, timeout=120
    )
    assert (ended.returncode, ended.stderr) == (130, "Interrupted.\n")
