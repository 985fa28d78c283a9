"""Whole commands, start-up included, beside the same job called from a warm Python."""

import contextlib
import functools
import importlib.util
import os
import shlex
import tempfile
from pathlib import Path

import h5py
import numpy as np
from bench_leakage import traces
from click.testing import CliRunner
from harness import Cost, Row, best_time, run_command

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
BUDGETS = ",".join(str(quarters / 4) for quarters in range(9, 29))

# What it is, its arguments, and the most seconds that it may take.
COMMANDS = [
    ("--help", "--help", 0.15),
    ("demo", "demo", 5),
    ("inspect, 2,500 x 4,000", f"inspect {CAPTURE}", None),
    ("snr, one byte", f"snr {BYTE}", None),
    ("bounds, one byte", f"bounds {BYTE}", 3),
    ("bounds, one byte, with a report", f"bounds {BYTE} --report page.html", None),
    ("bounds, 16 bytes, 2,500 x 4,000", f"bounds {CAPTURE} --target 'hw(sbox(plaintext ^ key))'", 20),
    ("bounds, 16 bytes, 20,000 x 50", f"bounds {shlex.quote(str(DPA))} --target {LAST_ROUND}", None),
    ("evaluate, 20,000 x 50", f"evaluate {shlex.quote(str(DPA))}", None),
    ("cpa, 16 bytes, 2,500 x 4,000", f"cpa {CAPTURE}", None),
    ("snr, 100,000 x 4,000, 256 classes", "snr wide.npz", None),
    ("bounds, pooled, 500,000 x 32, 256 classes", "bounds pooled.npz --samples 0:32 --model pooled", None),
    (
        "bounds, gaussian, 200,000 x 16, compressed HDF5",
        "bounds packed.h5 --samples 0:16 --model gaussian",
        None,
    ),
    ("bounds, lr1, 5 folds, 100,000 x 20, 256 classes", "bounds narrow.npz --samples 0:20 --model lr1", None),
    ("bounds, mlp, 5 folds, 100,000 x 20, 256 classes", "bounds narrow.npz --samples 0:20 --model mlp", None),
    ("curve, pooled, 500,000 x 32, 256 classes", "curve pooled.npz --samples 0:32 --model pooled", None),
    ("curve, one byte", f"curve {BYTE}", None),
    ("rank, one byte", f"rank {BYTE}", None),
    ("plan", "plan --classes 9 --dimensions 10 --traces 1e6", None),
    ("simulate, 1,000,000 x 20", "simulate -o small.h5 --traces 1e6 --noise-samples 19", None),
    ("floor, 1,000 a class", f"floor {PAIR} --per-class 1000 --certificate proof.npz", 1.5),
    ("verify, 1,000 a class", f"verify proof.npz {FASHION}", None),
    ("floor, 5,000 a class", f"floor {PAIR} --per-class 5000", None),
    ("floor, 20 budgets", f"floor {FASHION} --classes 3,7 --per-class 5000 --epsilon {BUDGETS}", None),
    ("floor, 10 classes, 1,000 a class", f"floor {FASHION} --per-class 1000 --epsilon 3", None),
    (
        "train, mlp, 3 epochs, 1,000 a class",
        f"train {PAIR} --per-class 1000 --architecture mlp --epochs 3 -o net.pt",
        None,
    ),
    ("audit, 100 a class", f"audit net.pt {FASHION} --per-class 100 --queries 500", None),
    ("report", "report saved.json -o page.html", None),
    (
        "gaussian-floor, fitted to 2,000 images",
        f"gaussian-floor {PAIR} --per-class 1000 --shrinkage 0.1",
        None,
    ),
]


def write_inputs(rows):
    for name, shape in ("wide", (rows, 4000)), ("pooled", (5 * rows, 32)), ("narrow", (rows, 20)):
        x, y = traces(*shape)
        np.savez(name, x=x, y=y[:, 0])
    x, y = traces(2 * rows, 16)
    with h5py.File("packed.h5", "w") as file:
        file.create_dataset("traces", data=x, compression="gzip")
        file["labels"] = y[:, 0]
    Path("saved.json").write_text(CliRunner().invoke(main, shlex.split(f"bounds {BYTE} --json")).stdout)


def in_python(arguments):
    assert CliRunner().invoke(main, shlex.split(arguments)).exit_code == 0


def rows(quick):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs(1000 if quick else 100_000)
        for job, arguments, most in COMMANDS[: 2 if quick else None]:
            warm = best_time(functools.partial(in_python, arguments), 2, 5)[0]
            seconds, peak = best_time(functools.partial(run_command, arguments), 3, 5)
            limit = "" if most is None else f"at most {most} s" + ("" if seconds <= most else ", **missed**")
            yield Row(f"`{job}`", Cost(seconds, peak), "the same in a warm Python", warm, None, limit)
        if not quick:
            first = Cost(*best_time(lambda: run_command("demo", NUMBA_CACHE_DIR=f"{folder}/empty"), 1))
            yield Row("`demo`, first run, compiling", first, "the limit", 40, 1)
