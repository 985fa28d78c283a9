"""Commands on files of 2 and 20 GB. Ten times the rows may take 11 times as long, and under 1 GB of memory."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

import numpy as np
from harness import Cost, Row, best_time, run_command

import infobound as ib

ALLOWED_BYTES = 1_500_000_000
PLAIN = "--model pooled --model lr1"
JOBS = ["bounds", f"bounds {PLAIN}", "snr", f"curve {PLAIN}"]


def from_the_disk(job, path):
    def run():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # Drops it from the page cache.
        return run_command(f"{job} {path}")

    return Cost(*best_time(run, 2, 12))


def all_spare_memory():
    """Holding this leaves too little for the system to cache either file, so that every pass reads the disk."""
    available = int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024
    return np.ones(max(0, available - ALLOWED_BYTES), np.uint8)


def compare(jobs, rows, samples, crowded):
    paths = Path("small.h5"), Path("large.h5")
    for path, count in zip(paths, (rows, 10 * rows), strict=True):
        ib.Simulation(snr=0.5, noise_samples=samples - 1, quantise=12, label="hw").write(path, count)
    size = paths[1].stat().st_size

    def row(job, how):
        run_command(
            f"{job} {paths[0]} --rows 0:20000" if rows > 20_000 else f"{job} {paths[0]}"
        )  # Compiles what it needs.
        small, large = (from_the_disk(job, path) for path in paths)
        what = f"`{job}`, {size / 1e9:.2g} GB ({10 * rows:,} x {samples:,}), {how}"
        remark = f"{large.seconds / small.seconds:.1f}x the time" + ", over 1 GB: **missed**" * (
            large.gigabytes >= 1
        )
        return Row(what, large, "a tenth of the rows", small.seconds, 1 / 11, remark)

    held = all_spare_memory() if crowded else None
    how = f"{ALLOWED_BYTES / 1e9} GB of memory free" if crowded else "cached once read"
    yield from (row(job, how) for job in jobs)
    del held


def rows(quick):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if quick:
            yield from compare(JOBS, 2000, 40, False)
            return
        yield from compare(JOBS, 250_000, 4000, True)
        yield from compare(["bounds"], 5_000_000, 20, False)
