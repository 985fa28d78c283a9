"""Undoing jitter on one core, beside dtaidistance's dynamic time warping."""

import dataclasses

import numpy as np
from dtaidistance import dtw
from harness import Row, best_time, measure

import infobound as ib

SAMPLES, REACH = 840, 30


def rows(quick):
    count = 200 if quick else 20_000
    x = ib.Simulation(snr=10, noise_samples=SAMPLES, jitter=0.2).sample(count).x[:, :SAMPLES].copy()
    with ib.computing(threads=1):
        found = ib.align(ib.Dataset(x), "warp").x.warp
        warp = dataclasses.replace(found, band=range(-REACH, REACH + 1), usual_costs=np.array([np.inf]))
        paths, _ = measure(lambda: [warp.apply(part) for part in np.array_split(x, count // 512 + 1)])
        whole, _ = measure(lambda: ib.align(ib.Dataset(x), "warp").x[:], 2)
    some, reference = x[: count // 10].astype(float), x[0].astype(float)
    theirs, _ = best_time(
        lambda: [dtw.warping_path_fast(row, reference, window=REACH + 1) for row in some], 2
    )
    job, peer = f"Warping, {count:,} x {SAMPLES}, one core", "dtaidistance, on a tenth"
    yield Row(f"{job}, a band of 61", paths, peer, 10 * theirs, 10)
    yield Row(
        f"{job}, with finding its reference and its band of {len(found.band)}", whole, peer, 10 * theirs
    )
