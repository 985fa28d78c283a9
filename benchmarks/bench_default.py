"""`bounds` with its defaults, which answer for the whole trace, beside the one product that they cannot avoid."""

import importlib.util
from pathlib import Path

import numpy as np
from bench_leakage import shape_text, traces
from harness import Row, best_time, measure

import infobound as ib

KEY = "2b7e151628aed2a6abf7158809cf4f3c"


def gram_time(floats):
    return best_time(lambda: floats.T @ floats, 2)[0]


def wide_row(rows, samples, targets, goal):
    x, y = traces(rows, samples, 9, targets, unequal=True)
    theirs = gram_time(x.astype(np.float32))
    ours, result = measure(lambda: ib.information_bounds(ib.Dataset(x, y)), 1)
    job = f"Default bounds, {shape_text(x, 9)}" + f", {targets} targets of which one leaks" * (targets > 1)
    remark = f"{result.lower.value:.3f} to {result.upper.value:.3f} bit"
    return Row(job, ours, "one float32 Gram product", theirs, 1 / goal, remark)


def measured_row(target, name, seconds):
    folder = Path(importlib.util.find_spec("cwtraces").origin).parent / "sca101"
    fields = {"plaintext": folder / "lab3_3_textin.npy", "key": KEY}
    data = ib.load(folder / "lab3_3_traces.npy", fields=fields, target=target)
    ours, result = measure(lambda: ib.information_bounds(data), 2)
    remark = f"at least {result.lower.value:.3f} bit"
    return Row(
        f"Default bounds, 2,500 x 4,000 measured, {name}",
        ours,
        f"a budget of {seconds} s",
        seconds,
        1,
        remark,
    )


def rows(quick):
    shape = (1000, 40) if quick else (100_000, 4000)
    yield wide_row(*shape, 1, 2)
    yield wide_row(*shape, 16, 6)
    if quick:
        return
    yield measured_row("hw(sbox(plaintext[0] ^ key[0]))", "1 byte", 3)
    yield measured_row("hw(sbox(plaintext ^ key))", "16 bytes", 20)
