"""What every benchmark file shares. A file `bench_NAME.py` has a generator `rows(quick)` that yields `Row`s."""

import time
from dataclasses import dataclass


@dataclass
class Row:
    """Our time beside a peer's, in seconds. `goal` is the least ratio of the peer's time to ours."""

    job: str
    ours: float
    peer_name: str
    peer: float
    goal: float | None = None
    remark: str = ""


def best_time(job, repeats=5, budget=10.0):
    """The shortest of up to `repeats` runs, and the last result. Runs stop once `budget` seconds are spent."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result
