"""Whole commands, start-up included, beside the same job called from a warm Python. Also files beyond memory."""

import importlib.util
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from click.testing import CliRunner
from harness import Row, best_time

import infobound as ib
from infobound.cli import main

SCA101 = Path(importlib.util.find_spec("cwtraces").origin).parent / "sca101"
FASHION = shlex.quote(os.environ.get("INFOBOUND_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
DPA = Path(os.environ.get("INFOBOUND_TEST_DATA", ".")).resolve() / "traces/dpa_v2_sub.ets"
CAPTURE = shlex.join(
    [
        f"{SCA101}/lab3_3_traces.npy",
        f"--field=plaintext={SCA101}/lab3_3_textin.npy",
        "--field=key=2b7e151628aed2a6abf7158809cf4f3c",
    ]
)
BYTE = f"{CAPTURE} --target 'hw(sbox(plaintext[0] ^ key[0]))'"
LAST_ROUND = "'hw(inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext))'"
LAST_ROUND += " --field last_key=539fb188407e2b3f2d5a245f50febee1"
PAIR = f"{FASHION} --classes 3,7 --epsilon 5"

# What it is, its arguments, and the most seconds that it may take.
COMMANDS = [
    ("--help", "--help", 0.15),
    ("demo", "demo", 5),
    ("inspect, 2,500 x 4,000", f"inspect {CAPTURE}", None),
    ("snr, one byte", f"snr {BYTE}", None),
    ("bounds, one byte", f"bounds {BYTE}", 1.5),
    ("bounds, one byte, with a report", f"bounds {BYTE} --report page.html", None),
    ("bounds, 16 bytes, 2,500 x 4,000", f"bounds {CAPTURE} --target 'hw(sbox(plaintext ^ key))'", 5),
    ("bounds, 16 bytes, 20,000 x 50", f"bounds {shlex.quote(str(DPA))} --target {LAST_ROUND}", 5),
    ("curve, one byte", f"curve {BYTE}", None),
    ("rank, one byte", f"rank {BYTE}", None),
    ("plan", "plan --classes 9 --dimensions 10 --traces 1e6", None),
    ("simulate, 1,000,000 x 20", "simulate -o small.h5 --traces 1e6 --noise-samples 19", None),
    ("floor, 1,000 a class", f"floor {PAIR} --per-class 1000 --certificate proof.npz", 1.5),
    ("verify, 1,000 a class", f"verify proof.npz {FASHION}", None),
    ("floor, 5,000 a class", f"floor {PAIR} --per-class 5000", None),
    (
        "gaussian-floor, fitted to 2,000 images",
        f"gaussian-floor {PAIR} --per-class 1000 --shrinkage 0.1",
        None,
    ),
]


def run(arguments, **environment):
    """Run a command, and return the peak of its own memory in GB. Mapped pages of the file are not its own."""
    command = [sys.executable, "-m", "infobound", *shlex.split(arguments)]
    peak = 0
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=os.environ | environment
    ) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("RssAnon"))])
            time.sleep(0.004)
        assert process.returncode == 0, process.stderr.read().decode()
    return peak * 1024 / 1e9


def forget(path):
    """Drop the file from the page cache, so that large and small files are both read from the disk."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def large_files(rows):
    times = []
    for count in rows, 10 * rows:
        path = Path("large.h5")
        ib.Simulation(snr=0.5, noise_samples=3999, quantise=12, label="hw").write(path, count)
        forget(path)
        seconds, peak = best_time(lambda: run("bounds large.h5"), 1)
        times.append(seconds)
        job = f"bounds on a {path.stat().st_size / 1e9:.2g} GB file ({count:,} x 4,000), from the disk"
        path.unlink()
    return Row(job, times[1], "a tenth of the rows", times[0], 1 / 11, f"{peak:.2f} GB (under 1 GB)")


def rows(quick):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for job, arguments, most in COMMANDS[: 2 if quick else None]:
            seconds, peak = best_time(lambda arguments=arguments: run(arguments), 3)
            warm = best_time(lambda arguments=arguments: CliRunner().invoke(main, shlex.split(arguments)), 2)[
                0
            ]
            limit = (
                "" if most is None else f"; at most {most} s" + ("" if seconds <= most else ", **missed**")
            )
            yield Row(f"`{job}`", seconds, "the same in a warm Python", warm, None, f"{peak:.2f} GB{limit}")
        if not quick:
            first = best_time(lambda: run("demo", NUMBA_CACHE_DIR=f"{folder}/empty"), 1)[0]
            yield Row("`demo`, first run, compiling", first, "the limit", 40, 1)
        yield large_files(2000 if quick else 250_000)
