"""The cheapest path of lags through a band, for many traces side by side in the vector lanes (Viterbi).

Time never runs backwards: a lag may rise by any step, which skips samples of the trace, but falls by one at most.
Else a path would stray to the next turn of a loop wherever that fits a little better.
"""

import numpy as np

from infobound.runtime.jit import jit_fused

LANES = 32


@jit_fused
def fill_costs(
    values: np.ndarray, shape: np.ndarray, weights: np.ndarray, tolls: np.ndarray, prices: np.ndarray,
    costs: np.ndarray, moves: np.ndarray,
) -> None:  # fmt: skip
    """Carry `costs`, the least cost of reaching each lag, along the reference. `moves` records how each was reached.

    values: samples x lanes, flat, with NaN outside the trace. `costs` and a row of `moves` are lags x lanes, flat.
    `tolls` is samples x 2: what a rise and a fall cost there. `prices` are those of each step of a rise, of a sample
    that the trace lacks, and of the worst match.
    """
    size, slope, lacking, worst = len(costs), prices[0], prices[1], prices[2]
    before, rising = np.full(size + LANES, np.inf, np.float32), np.full(size + LANES, np.inf, np.float32)
    above = before[LANES:]
    for sample in range(len(shape)):
        seen, own = values[sample * LANES :], moves[sample]
        centre, weight, rise, fall = shape[sample], weights[sample], tolls[sample, 0], tolls[sample, 1]
        for at in range(size):
            before[at] = costs[at]
            rising[at + LANES] = min(rising[at], costs[at]) + slope
        for at in range(size):
            distance = (seen[at] - centre) * (seen[at] - centre) * weight
            match = min(distance, worst) if distance == distance else lacking
            risen, fallen = rising[at] + rise, above[at] + fall + min(match, lacking)
            kept = match + min(before[at], risen)
            costs[at] = min(kept, fallen)
            own[at] = (risen < before[at]) | (fallen < kept) << 1 | (rising[at] < before[at]) << 2


@jit_fused
def trace_back(moves: np.ndarray, ends: np.ndarray, lags: np.ndarray) -> None:
    """Fill lanes x samples with the positions in the band that the paths take, from their `ends` back."""
    now = ends.copy()
    for sample in range(lags.shape[1] - 1, -1, -1):
        own = moves[sample]
        for lane in range(len(lags)):
            lags[lane, sample] = lag = now[lane]
            move = own[np.uint64(lag * LANES + lane)]
            if move & 2:
                now[lane] = lag + 1
            elif move & 1:
                lag -= 1
                while own[np.uint64(lag * LANES + lane)] & 4:
                    lag -= 1
                now[lane] = lag


@jit_fused
def side_by_side(rows: np.ndarray, starts: np.ndarray, values: np.ndarray) -> None:
    """Fill samples x lanes from each row's start on."""
    for lane in range(len(rows)):
        row, start = rows[lane], starts[lane]
        for sample in range(len(values)):
            inside = 0 <= start + sample < len(row)
            values[sample, lane] = row[np.uint64(start + sample)] if inside else np.nan
