"""How often each code occurs. Several times quicker than `np.bincount`, which first widens them to 64 bits."""

import numpy as np

from infobound.runtime.jit import jit, read_only


@jit
def _count(codes: np.ndarray, counts: np.ndarray) -> None:
    last = len(counts) - 1
    for row in range(len(codes)):
        counts[np.uint64(row & last), codes[row]] += 1


def count_codes(codes: np.ndarray, classes: int) -> np.ndarray:
    """The counts of unsigned `codes`, which must all be below `classes`."""
    # With few classes, neighbours count in separate copies, so that none waits for the last.
    counts = np.zeros((4 if classes <= 1024 else 1, classes), np.int64)
    _count(read_only(codes), counts)
    return counts.sum(axis=0)
