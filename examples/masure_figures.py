"""Redraw Figures 1, 2, 3 and 5 of Masure et al. from simulated traces, and print their main numbers.

python examples/masure_figures.py --output docs/images
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import infobound as ib
from infobound.leakage import theorems
from infobound.leakage.simulation.exact import summed_law

SUMMED = [ib.Simulation(bits=2, shares=2, snr=snr, summed=True) for snr in (0.02, 2, 200)]


def sampler():
    """A function that gives new traces at each call."""
    seeds = itertools.count()
    return lambda device, rows: device.sample(round(rows), next(seeds))


def panels(rows, columns, height, **options):
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def figure_1(fresh, quick):
    """The true densities of summed shares, and Gaussians fitted to 20 traces a class."""
    figure, axes = panels(1, 3, 2.8)
    for device, axis in zip(SUMMED, axes, strict=True):
        data, sigma = fresh(device, 400), device.channel.sigma
        grid = np.linspace(-0.5 - 3 * sigma, 4.5 + 3 * sigma, 800)
        by_weight = device.channel.likelihoods(grid) @ summed_law(2, 2).T
        for secret in range(4):
            traces = data.x[data.y == secret, 0][:20]
            axis.plot(grid, by_weight[:, secret.bit_count()], f"C{secret}", label=f"y = {secret}")
            axis.plot(grid, stats.norm.pdf(grid, traces.mean(), traces.std()), f"C{secret}--")
        axis.set(title=f"SNR {device.snr:g}", xlabel="Leakage")
    axes[0].set_ylabel("Density")
    axes[-1].legend(fontsize="small")
    return figure


def figure_2(fresh, quick):
    """PI and HI of per-class templates against the traces, with the MI and their exact limits."""
    sizes, repeats, tested = ([100, 1000], 1, 2000) if quick else (np.geomspace(100, 1e6, 9), 10, 1e6)
    figure, axes = panels(1, 3, 2.8)
    for device, axis in zip(SUMMED, axes, strict=True):

        def measure(size, seed, device=device):
            options = {"test": fresh(device, tested), "hypothetical": True, "seed": seed}
            bounds = ib.information_bounds(fresh(device, size), "gaussian", prior="uniform", **options)
            return bounds.pi.value, bounds.hi.value

        pi, hi = np.mean([[measure(size, seed) for size in sizes] for seed in range(repeats)], axis=0).T
        mi, limits = device.mutual_information(), device.template_limits()
        axis.axhline(mi, color="black", label="MI")
        for name, values, limit, colour in (("PI", pi, limits.pi, "C0"), ("HI", hi, limits.hi, "C1")):
            axis.semilogx(sizes, values, f"{colour}.-", label=name)
            axis.axhline(limit, color=colour, linestyle=":")
        axis.set(
            title=f"SNR {device.snr:g}",
            xlabel="Traces",
            ylim=(-4 * mi, 6 * mi) if mi < 0.01 else (0, 1.1 * mi),
        )
        print(f"Figure 2, SNR {device.snr:g}: MI {mi:.4g}, PI {pi[-1]:.4g}, HI {hi[-1]:.4g}; {limits}")
    axes[0].set_ylabel("Information (bit)")
    axes[-1].legend(fontsize="small")
    return figure


def figure_3(fresh, quick):
    """The excess of eHI over the MI with 16 classes and 4-bit samples, beside the bound of Theorem 1."""
    sizes, repeats = ([100, 1000], 1) if quick else (np.geomspace(100, 1e6, 9), 5)
    figure, axis = panels(1, 1, 3.6)
    for dimensions in range(1, 5):
        device = ib.Simulation(bits=4, snr=0.1, noise_samples=dimensions - 1, quantise=4)

        def ehi(size, device=device):
            data = fresh(device, size)
            return ib.information_bounds(data, ib.Histogram(), test=fresh(device, 100), prior="uniform").ehi

        excess = np.abs(
            [np.mean([ehi(size) for _ in range(repeats)]) - device.mutual_information() for size in sizes]
        )
        bound = [theorems.ehi_bias_bound(16**dimensions, 16, size) for size in sizes]
        axis.loglog(sizes, excess, f"C{dimensions - 1}.-", label=f"D = {dimensions}")
        axis.loglog(sizes, bound, f"C{dimensions - 1}:")
        print(f"Figure 3, D = {dimensions}: eHI - MI is {excess[-1]:.3g} with {sizes[-1]:,.0f} traces")
    axis.set(xlabel="Traces", ylabel="|eHI - MI| (bit)")
    axis.legend(fontsize="small")
    return figure


def convergence(fresh, device, model, sizes, repeats, tested):
    """TI, PI and their gap, as repeats x sizes.

    The luck of each set of traces would swamp a small gap. A fixed model, fitted elsewhere, has the same luck
    and no gap, so taking its difference away removes most of the noise and adds no bias.
    """
    test, elsewhere = fresh(device, tested), fresh(device, sizes[-1])
    fixed = model.clone().fit(elsewhere.x, elsewhere.y, prior="uniform")
    fixed_on_test = fixed.information(test.x, test.y).value

    def measure(size):
        data = fresh(device, size)
        bounds = ib.information_bounds(data, model, test=test, prior="uniform")
        luck = fixed.information(data.x, data.y).value - fixed_on_test
        return bounds.ti.value, bounds.pi.value, bounds.ti.value - bounds.pi.value - luck

    return np.moveaxis([[measure(size) for size in sizes] for _ in range(repeats)], -1, 0)


def figure_5(fresh, quick):
    """TI and PI of three models on a byte, without masking and with two shares."""
    bits, sizes, repeats, tested = (
        (2, [300, 900], 1, 2000) if quick else (8, np.geomspace(1e4, 3e5, 4), 5, 2e5)
    )
    settings = {
        "No masking": (1, [ib.LogisticRegression(), ib.GaussianTemplates("pooled"), ib.MLP()]),
        "Two shares": (2, [ib.LogisticRegression(2), ib.GaussianTemplates("full"), ib.MLP()]),
    }
    figure, axes = panels(2, 2, 6, sharex=True)
    for (title, (shares, models)), (top, bottom) in zip(settings.items(), axes.T, strict=True):
        device = ib.Simulation(bits, shares, snr=10)
        top.axhline(device.mutual_information(), color="black", label="MI")
        for index, model in enumerate(models):
            ti, pi, gap = convergence(fresh, device, model, sizes, repeats, tested)
            top.semilogx(sizes, pi.mean(axis=0), f"C{index}.-", label=model.name)
            top.semilogx(sizes, ti.mean(axis=0), f"C{index}.:")
            for runs in (ti, pi):
                top.fill_between(
                    sizes, runs.min(axis=0), runs.max(axis=0), color=f"C{index}", alpha=0.15, lw=0
                )
            mean_gap = np.abs(gap.mean(axis=0))
            bottom.loglog(sizes, mean_gap, f"C{index}.-")
            slope = np.polyfit(np.log(sizes), np.log(mean_gap), 1)[0]
            print(
                f"Figure 5, {title}, {model.name}: MI {device.mutual_information():.4f}, "
                f"TI {ti[:, -1].mean():.4f}, PI {pi[:, -1].mean():.4f}, slope of the gap {slope:.2f}"
            )
        bottom.loglog(sizes, 2**bits / np.array(sizes), "k--", lw=0.8, label="Slope -1")
        top.set(title=f"{title}, SNR 10", ylabel="TI (dotted) and PI (bit)")
        bottom.set(xlabel="Traces", ylabel="TI - PI (bit)")
        top.legend(fontsize="small")
        bottom.legend(fontsize="small")
    return figure


def main():
    figures = {1: figure_1, 2: figure_2, 3: figure_3, 5: figure_5}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the PNG files")
    parser.add_argument("--figures", type=int, nargs="+", choices=figures, default=list(figures))
    parser.add_argument("--quick", action="store_true", help="a tiny scale, only to show that it runs")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    for number in options.figures:
        figures[number](sampler(), options.quick).savefig(
            options.output / f"masure-figure-{number}.png", dpi=90
        )


if __name__ == "__main__":
    main()
