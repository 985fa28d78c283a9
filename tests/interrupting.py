"""Send Ctrl-C at random moments: python tests/interrupting.py calls|commands TRIES [NAME...]

calls: a first call from Python is interrupted, and a second must give the right answer.
commands: a command that would replace a file is interrupted. It must exit 130 and keep the old file.
Moments are drawn in CPU time, so that other load does not move them. The test suite makes a few tries.
"""

import collections
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CALLS = {
    "snr": "ib.snr(ib.load('traces.h5')).values.max()",
    "bounds": "ib.information_bounds(ib.load('traces.h5'), ib.LogisticRegression(), poi=2).pi.value",
    "floor": "ib.loss_floor(ib.load('points.npz'), ib.Threat('l2', 1)).cross_entropy",
    "train": "bool(ib.train(ib.load('points.npz'), ib.Threat('l2', 0.1), architecture='linear', epochs=1))",
}
TWICE = """
import os, sys, time
import infobound as ib
try:
    print("started", flush=True)
    with ib.computing(threads=2):
        {call}
    print("finished", flush=True)
    time.sleep(0 if sys.argv[1] == "whole" else 5)
except BaseException as error:
    print(type(error).__name__, flush=True)
with ib.computing(threads=2):
    print({call}, flush=True)
os._exit(0)
"""
COMMANDS = {
    "simulate-h5": "simulate --traces 3e5 --noise-samples 50 -o old.h5",
    "simulate-npz": "simulate --traces 3e5 --noise-samples 50 -o old.npz",
    "snr": "snr traces.h5 --csv old.csv",
    "bounds": "bounds traces.h5 --model pooled --poi 2 --report old.html",
    "floor": "floor points.npz --epsilon 1 --certificate old.npz --soft-labels old.csv",
    "gaussian-floor": "gaussian-floor points.npz --epsilon 1 -o old.npz",
    "train": "train points.npz --epsilon 0.1 --architecture linear --epochs 1 -o old.pt",
    "report": "report saved.json -o old.html --plot old.svg",
}
PROGRAM = "from infobound.cli import run; print('started', flush=True); run()"


def write_inputs(folder):
    import infobound as ib

    ib.Simulation(bits=2, noise_samples=20).write(folder / "traces.h5", 3000)
    labels = np.arange(400) % 2
    np.savez(
        folder / "points.npz", x=np.random.default_rng(0).normal(size=(400, 8)) + labels[:, None], y=labels
    )
    ib.snr(ib.load(folder / "traces.h5")).save(folder / "saved.json")


def cpu_seconds(process):
    times = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


def run(arguments, folder, after=None, until=None):
    """Interrupt `after` so much CPU time. Gives the status, the output, and the CPU time up to the line `until`."""
    with (folder / "log").open("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-c", *arguments],
            cwd=folder,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
        )
        while process.poll() is None and "started" not in (folder / "log").read_text():
            time.sleep(0.002)
        start, used = cpu_seconds(process), 0
        while process.poll() is None and (after is None or used < after):
            used = cpu_seconds(process) - start
            if until(folder) if until else False:
                break
            time.sleep(0.002)
        if after is not None:
            process.send_signal(signal.SIGINT)
        try:
            status = process.wait(300)
        except subprocess.TimeoutExpired:
            process.kill()
            status = "hung"
    return status, (folder / "log").read_text(), used


def calls(name, tries, folder, draw):
    code = TWICE.format(call=CALLS[name])

    def finished(folder):
        return "finished" in (folder / "log").read_text()

    run([code, "whole"], folder)  # Fills the kernel cache.
    _, output, length = run([code, "whole"], folder, until=finished)
    expected = output.split()[-1]
    for _ in range(tries):
        status, output, _ = run([code, "cut"], folder, draw.uniform(0, length), finished)
        yield (
            "right" if (status, output.split()[-1]) == (0, expected) else f"WRONG: {status} {output[-1500:]}"
        )


def commands(name, tries, folder, draw):
    words = COMMANDS[name].split()
    outputs = [folder / word for word in words if word.startswith("old.")]

    def replaced(_=None):
        return [path.stat().st_size != 3 for path in outputs]

    def attempt(after):
        for path in folder.glob("old.*"):
            path.unlink()
        for path in outputs:
            path.write_text("old")
        return run([PROGRAM, *words], folder, after, lambda _: any(replaced()))

    attempt(None)
    status, output, length = attempt(None)
    assert status == 0, output
    while tries:
        status, output, _ = attempt(draw.uniform(0, length))
        if status == 0 and all(replaced()) and "KeyboardInterrupt" not in output:
            yield "done before the signal"
            continue
        tries -= 1
        kept = status == 130 and not any(replaced()) and not list(folder.glob(".old*"))
        yield (
            "right"
            if kept and "Traceback" not in output
            else f"WRONG: {status} {replaced()} {output[-1500:]}"
        )


def main(kind, tries, *names):
    campaign, known = {"calls": (calls, CALLS), "commands": (commands, COMMANDS)}[kind]
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for name in names or known:
            outcomes = collections.Counter(campaign(name, int(tries), Path(folder), random.Random()))
            print(
                name, *(f"{count} x {outcome}" for outcome, count in outcomes.items()), sep="\n  ", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
