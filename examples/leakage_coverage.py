"""How often the default interval covers the true MI, over many simulated captures. It takes about half an hour.

python examples/leakage_coverage.py [DRAWS]
"""

import itertools
import sys
from pathlib import Path

import numpy as np

import infobound as ib

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles import captures

LEAKS = {"none": 0, "weak": 0.15, "strong": 2}
# Classes, noise correlation, traces, samples
SHAPES = [
    (2, 0, 1000, 20),
    (2, 0.9, 300, 120),
    (9, 0, 1000, 20),
    (9, 0.9, 300, 120),
    (256, 0, 2000, 20),
    (256, 0.9, 1300, 520),
]


def row(name, truths, results):
    lower, upper = (
        np.array([getattr(result, end).value for result in results]) for end in ("lower", "upper")
    )
    covered = np.mean((lower <= truths + 1e-9) & (truths <= upper))
    withdrawn = np.mean([result.targets[0].no_upper is not None for result in results])
    figures = f"{truths:.3f} | {covered:.1%} | {np.mean(lower > 0):.1%} | {withdrawn:.1%}"
    print(f"| {name} | {figures} | {np.median(lower):.3f} to {np.median(upper):.3f} |", flush=True)


def main(draws):
    print(
        "| Capture | MI (bit) | Covered | Leak shown | Withdrawn | Median interval |\n|---|---|---|---|---|---|"
    )
    seeds = (np.random.default_rng(seed) for seed in itertools.count())
    for flaw, leak in itertools.product(["tails", "glitches", "clipping"], ["weak", "strong"]):
        drawn = [captures.flawed_leak(next(seeds), 2000, 9, LEAKS[leak], flaw) for _ in range(draws)]
        row(f"9 classes, {flaw}, {leak}", drawn[0][1], [ib.information_bounds(data) for data, _ in drawn])
    for (classes, correlation, rows, samples), (leak, snr) in itertools.product(SHAPES, LEAKS.items()):
        drawn = (
            captures.gaussian_leak(next(seeds), rows, samples, classes, snr, correlation)
            for _ in range(draws)
        )
        name = f"{classes} classes, {rows:,} x {samples}, {'correlated' if correlation else 'white'}, {leak}"
        row(name, captures.information(classes, snr), [ib.information_bounds(data, poi=3) for data in drawn])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
