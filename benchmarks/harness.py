"""What every benchmark file shares. A file `bench_NAME.py` has a generator `rows(quick)` that yields `Row`s."""

import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float | None = None


@dataclass
class Row:
    """Our cost beside a peer's seconds. `goal` is the least ratio of the peer's time to ours.

    `reads` (bytes) and `flops` are the least that the plain method needs, to set against the machine's limits.
    """

    job: str
    ours: Cost
    peer_name: str
    peer: float
    goal: float | None = None
    remark: str = ""
    reads: float = 0
    flops: float = 0


def best_time(job, repeats=5, budget=10.0):
    """The shortest of `repeats` runs, and the last result. Quick jobs run for a second, slow ones for `budget`."""
    times = []
    while (len(times) < repeats and sum(times) < budget) or (repeats > 1 and sum(times) < 1):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def measure(job, repeats=5):
    """`best_time`, and the peak of what one more run allocates. The first run loads the compiled kernels."""
    job()
    seconds, result = best_time(job, repeats)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Cost(seconds, peak / 1e9), result


def apart(job, *arguments, seconds=None):
    """Run in a fresh process, which has its own peak memory and can be ended after `seconds`."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(job, arguments).get(seconds)


def status_gigabytes(entry, process="self"):
    """An entry of a process's status. Unlike getrusage, "VmHWM" does not count the peak of the parent."""
    found = re.search(rf"{entry}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0


def run_command(arguments, **environment):
    """Run a command, and return the peak of its own memory in GB. Mapped pages of a file are not its own."""
    command, peak = [sys.executable, "-m", "infobound", *shlex.split(arguments)], 0
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=os.environ | environment
    ) as process:
        while process.poll() is None:
            peak = max(peak, status_gigabytes("RssAnon", process.pid))
            time.sleep(0.004)
        assert process.returncode == 0, process.stderr.read().decode()
    return peak
