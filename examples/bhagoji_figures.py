"""Redraw Figures 1 to 5 and 8 of the supplement to Bhagoji et al. (2021).

    python examples/bhagoji_figures.py --mnist mnist --fashion-mnist fashion-mnist --cifar10 cifar10
    python examples/bhagoji_figures.py 8 --quick

`infobound fetch` downloads the image sets. A figure shows those of its sets that are given. Figures 4 and 5
time a generic solver too, so they need cvxpy and a quiet machine.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from scipy.special import ndtri

import infobound as ib

NAMES = {"mnist": "MNIST", "fashion_mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
BUDGETS = {"mnist": (2, 5.6), "fashion_mnist": (2, 8), "cifar10": (3, 9)}
SOLVER_SECONDS = 12


def panels(count, x_label, y_label):
    figure = Figure(figsize=(4.2 * count + 0.4, 3.3), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False, sharey=True)[0]
    for axis in axes:
        axis.set_xlabel(x_label)
        axis.grid(alpha=0.3)
    axes[0].set_ylabel(y_label)
    return figure, axes


def draw_sweep(axis, floor, measure):
    """The mean and the range of each subsample size, and the whole sample."""
    budgets = np.array(floor.budgets, float)
    for index, draws in enumerate(floor.entries[0].subsamples):
        values = np.array([getattr(entry.subsamples[index], measure) for entry in floor.entries])
        axis.plot(budgets, values.mean(axis=1), label=f"{draws.size:,} a class", linewidth=1.2)
        axis.fill_between(budgets, values.min(axis=1), values.max(axis=1), alpha=0.2)
    axis.plot(budgets, getattr(floor, measure), "k", label=f"{floor.points.counts[0]:,} a class")
    axis.legend(frameon=False)


def against_budget(sets, classes, measure, label, quick):
    """Figures 1 to 3. Sets that lack the classes are left out."""
    sets = {name: data for name, data in sets.items() if np.isin(classes, data.y).all()}
    if not sets:
        return None
    figure, axes = panels(len(sets), "Budget (l2)", label)
    for axis, (name, data) in zip(axes, sets.items(), strict=True):
        count = min(60 if quick else 5000, *((data.y == one).sum() for one in classes))
        sizes = [size for size in ((20,) if quick else (200, 500, 1000, 2500)) if size < count]
        threat = ib.Threat("l2", np.linspace(*BUDGETS[name], 4 if quick else 25).round(3))
        draw_sweep(axis, ib.loss_floor(data, threat, classes=classes, per_class=count, sizes=sizes), measure)
        axis.set_title(f"{NAMES[name]}, {classes[0]} against {classes[1]}")
    return figure


def generic_floor(points, epsilon):
    """The same program, given to cvxpy's default interior-point solver."""
    import cvxpy

    first, second = (points.x[points.labels == side].astype(float) for side in (0, 1))
    squares = np.add.outer((first**2).sum(axis=1), (second**2).sum(axis=1)) - 2 * first @ second.T
    ends = np.argwhere(squares <= (2 * 255 * epsilon) ** 2) + np.array([0, len(first)])
    starts = np.arange(0, ends.size + 1, 2)
    edges = sparse.csr_array((np.ones(ends.size), ends.ravel(), starts), (len(ends), len(points)))
    q = cvxpy.Variable(len(points))
    problem = cvxpy.Problem(cvxpy.Minimize(-cvxpy.sum(cvxpy.log(q))), [q <= 1, edges @ q <= 1])
    try:
        return problem.solve(solver="CLARABEL", time_limit=SOLVER_SECONDS) / len(points)
    except cvxpy.SolverError:
        return np.nan


def timed(job, *arguments, **options):
    start = time.perf_counter()
    result = job(*arguments, **options)
    return time.perf_counter() - start, result


def run_times(sets, name, budgets, quick):
    """Figures 4 and 5. The generic solver's curve ends where it runs out of time or misses the optimum."""
    if name not in sets:
        return None
    sizes = (100, 200) if quick else (200, 500, 1000, 2000, 5000)
    figure, axes = panels(len(budgets), "Points a class", "Seconds")
    for axis, epsilon in zip(axes, budgets, strict=True):
        ours, generic = [], []
        for size in sizes:
            job = ib.loss_floor, sets[name], ib.Threat("l2", epsilon)
            runs = [timed(*job, classes=(3, 7), per_class=size) for _ in range(3)]
            ours.append(min(seconds for seconds, _ in runs))
            floor = runs[0][1]
            if len(generic) == len(ours) - 1 and sum(generic) < SOLVER_SECONDS / 4:
                if not generic:
                    generic_floor(floor.points, epsilon)  # Loads the solver.
                seconds, loss = timed(generic_floor, floor.points, epsilon)
                generic += [seconds] * bool(abs(loss - floor.cross_entropy) < 1e-4)
        axis.loglog(sizes[: len(generic)], generic, "s--", label="cvxpy with Clarabel")
        axis.loglog(sizes, ours, "o-", label="infobound")
        axis.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axis.set_xticks([], minor=True)
        axis.set_title(f"{NAMES[name]}, 3 against 7, budget {epsilon}")
        axis.legend(frameon=False)
    return figure


def gaussians(quick):
    """Figure 8 (two dimensions), and the main paper's larger cases beside it."""
    figure, axes = panels(3, "Budget (l2)", "Cross-entropy floor (nat)")
    random, count = np.random.default_rng(0), 100 if quick else 5000
    for axis, dimensions in zip(axes, (2, 10, 100), strict=True):
        variances = random.random(dimensions)
        mean = ndtri(0.99) * np.sqrt(variances / dimensions)
        labels = np.repeat([-1, 1], count)
        x = labels[:, None] * mean + np.sqrt(variances) * random.normal(size=(len(labels), dimensions))
        widest = 1.1 * max(np.linalg.norm(mean), np.sqrt(variances.sum() / 2))
        threat = ib.Threat("l2", np.linspace(0, widest, 4 if quick else 25).round(3))
        population = ib.gaussian_floor(ib.GaussianPair(mean, variances), threat)
        axis.plot(
            np.array(threat.budgets, float), population.cross_entropy, "r--", label="population", zorder=3
        )
        sizes = (20,) if quick else (200, 1000)
        draw_sweep(axis, ib.loss_floor(ib.Dataset(x, labels), threat, sizes=sizes), "cross_entropy")
        axis.set_title(f"Gaussian pair, {dimensions} dimensions")
    return figure


FIGURES = {
    1: lambda sets, quick: against_budget(sets, (1, 9), "cross_entropy", "Cross-entropy floor (nat)", quick),
    2: lambda sets, quick: against_budget(sets, (2, 8), "cross_entropy", "Cross-entropy floor (nat)", quick),
    3: lambda sets, quick: against_budget(
        sets, (3, 7), "collision_probability", "Collision probability", quick
    ),
    4: lambda sets, quick: run_times(sets, "mnist", (3.4, 4.2), quick),
    5: lambda sets, quick: run_times(sets, "fashion_mnist", (3.6, 5), quick),
    8: lambda _, quick: gaussians(quick),
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figures", nargs="*", type=int, help="any of 1 2 3 4 5 8; all by default")
    for name, title in NAMES.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=Path, metavar="PATH", help=f"the {title} files"
        )
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the PNG files")
    parser.add_argument("--quick", action="store_true", help="tiny samples, only to show that it runs")
    options = parser.parse_args()
    if not set(options.figures) <= set(FIGURES):
        parser.error("the figures are 1, 2, 3, 4, 5 and 8")
    sets = {name: ib.load(getattr(options, name)) for name in NAMES if getattr(options, name)}
    options.out.mkdir(parents=True, exist_ok=True)
    for number in options.figures or FIGURES:
        figure, path = FIGURES[number](sets, options.quick), options.out / f"bhagoji-figure-{number}.png"
        if figure is None:
            print(f"Figure {number} needs an image set that was not given.")
        else:
            figure.savefig(path, dpi=80)
            print(f"Wrote {path}")


if __name__ == "__main__":
    main()
