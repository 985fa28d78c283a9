"""What a fitted device would leak with more shares, or in more noise."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.fft import fft

from infobound.checks import positive, whole
from infobound.errors import DataError
from infobound.leakage.limits.worst_case import attack
from infobound.leakage.limits.worst_case.channel import entropies_of, log_likelihoods
from infobound.leakage.limits.worst_case.regression import characters
from infobound.leakage.limits.worst_case.shares import Shares
from infobound.models.combined.messages import FLOOR, cyclic_convolve, from_logs, normalise, xor_convolve
from infobound.results import LN2, Result
from infobound.results.result import plain
from infobound.results.saved import load_result
from infobound.results.views import Column, LineChart, Series, Table, View
from infobound.runtime.output import PathLike
from infobound.runtime.parallel import ordered_map, single_threaded_blas

MOST_SHARES = 32
TRACES = 16_384
WEAK = 0.01  # Below this chi-squared, the information is proportional to it, and the traces to its inverse.


@dataclass(frozen=True)
class Variant:
    """The device with so many `shares`, and `noise` times its noise's variance. All figures are estimates.

    information: the MI in bits. traces: what the best attack on one key part needs; None if guesses tie for ever.
    """

    shares: int
    noise: float
    information: float
    traces: float | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WhatIf(Result):
    """`results` has an entry for each number of shares and level of noise, with its `information` and `traces`.

    shares_needed: for each level of noise, the fewest shares that reach the traces asked for; None beyond 32.
    """

    kind = "what-if"
    unit = "bit"

    results: tuple[Variant, ...]
    shares_needed: dict[float, int | None]

    def records(self) -> list[dict[str, Any]]:
        return [plain(each) | {"guarantee": "estimate"} for each in self.results]

    def to_dict(self) -> dict[str, Any]:
        needed = [{"noise": noise, "shares": shares} for noise, shares in self.shares_needed.items()]
        return super().to_dict() | {"shares_needed": needed}

    def view(self) -> View:
        columns = [Column("Shares"), Column("Noise"), Column("Information (bit)"), Column("Attack traces")]
        rows = [
            (
                each.shares,
                f"x {each.noise:g}",
                float(f"{each.information:.2g}"),
                each.traces and _about(each.traces),
            )
            for each in self.results
        ]
        levels = itertools.groupby((each for each in self.results if each.traces), lambda each: each.noise)
        series = [
            Series(f"noise x {noise:g}", *np.array([(each.shares, each.traces) for each in own]).T)
            for noise, own in levels
        ]
        facts = [
            ("Fitted device", f"{self.settings['target']}, in {_shares(self.settings['fitted_shares'])}"),
            ("Noise", "a multiple of the fitted variance"),
            ("Attack", "the best on one key part behind an S-box, with 90% success and random inputs"),
        ]
        chart = LineChart(
            "Traces of the best attack (estimates)", "Shares", "Attack traces", series, log_y=True
        )
        return View("What if", self._conclusion(), facts, (), [Table("Estimates", columns, rows)], [chart])

    def _conclusion(self) -> str:
        if goal := self.settings["attack_traces"]:
            answers = [
                f"{_shares(shares) if shares else f'over {MOST_SHARES} shares'} {_noise(noise)}"
                for noise, shares in self.shares_needed.items()
            ]
            text = f"for the best attack to need {goal:,} traces it takes {', '.join(answers)}"
        else:
            first = [each for each in self.results if each.noise == self.results[0].noise and each.traces]
            answers = [f"{_traces(each.traces or 0)} with {_shares(each.shares)}" for each in first]
            needs = ", ".join(answers) or "endless traces"
            text = f"{_noise(self.results[0].noise)} the best attack needs about {needs}"
        noise = "" if self.settings["gaussian"] else " and the noise were Gaussian, which it is not,"
        return (
            f"If all shares leak independently, each as the fitted ones do,{noise} then {text}. "
            "These are estimates, not limits: glitches, coupling or a register that holds one share after another "
            "can undo any number of shares."
        )


def _shares(count: int) -> str:
    return f"{count} share" + "s" * (count > 1)


def _noise(factor: float) -> str:
    return "at the fitted noise" if factor == 1 else f"at {factor:g} times the noise"


def _traces(count: float) -> str:
    return "1 trace" if _about(count) == "1" else f"{_about(count)} traces"


def _about(traces: float) -> str:
    return f"{float(f'{traces:.2g}'):{',.0f' if traces < 1e12 else '.1e'}}"


@single_threaded_blas
def what_if(
    like: Result | PathLike,
    *,
    shares: int | Sequence[int] | None = None,
    noise: float | Sequence[float] = (1, 2, 4),
    attack_traces: float | None = None,
) -> WhatIf:
    """The information and the best attack's traces, if a measured device had other shares or noise.

    Every share is taken to leak as one of the fitted ones does, in samples of its own.

    like: the result of `information_bounds` or `evaluate`, or the JSON file that it was saved to.
    shares: the numbers of shares. By default that of the device, and up to three more.
    noise: the factors on the noise's variance.
    attack_traces: also find the fewest shares with which the best attack needs so many traces.

    Returns a `WhatIf`.

    >>> bounds = ib.information_bounds(ib.Simulation(bits=4, snr=1).sample(2000), "auto")
    >>> ib.what_if(bounds, shares=2, noise=1, attack_traces=3000).shares_needed
    {1.0: 4}
    """
    result = load_result(like) if isinstance(like, str | os.PathLike) else like
    device = Shares.stored(result.to_dict().get("device") if isinstance(result, Result) else None)
    fitted = len(device.means)
    given = range(fitted, fitted + 4) if shares is None else np.atleast_1d(shares).tolist()
    counts = sorted({whole("shares", count, 1, MOST_SHARES) for count in given})
    levels = sorted(set(np.atleast_1d(np.array(noise, float)).tolist()))
    for level in levels:
        positive(noise=level)
    if not counts or not levels:
        raise DataError("Give at least one number of shares, and one level of noise.")
    goal = None if attack_traces is None else whole("attack_traces", attack_traces, 1)

    def at(level: float) -> tuple[list[Variant], int | None]:
        seen, enough = [], None
        for variant in itertools.islice(_variants(device, level), MOST_SHARES):
            seen.append(variant)
            enough = enough or (variant.shares if goal and (variant.traces or math.inf) >= goal else None)
            if variant.shares >= counts[-1] and (enough or not goal):
                break
        return [each for each in seen if each.shares in counts], enough

    rows, needed = zip(*ordered_map(at, levels, "Simulating", local=True), strict=True)
    settings = {"target": device.target, "fitted_shares": fitted, "shares": counts, "noise": levels}
    settings |= {"attack_traces": goal, "gaussian": device.gaussian}
    settings |= {"like": {"files": [] if result is like else [str(like)]}}
    return WhatIf(
        results=tuple(itertools.chain(*rows)),
        shares_needed=dict(zip(levels, needed, strict=True)) if goal else {},
        settings=settings,
    )


def _variants(device: Shares, noise: float) -> Iterator[Variant]:
    """With one share, two, and so on.

    Few simulated traces of many shares are typical. But the mean chi-squared of the secret's posterior is a sum of
    products over the shares' spectra, which are easy to simulate, so each figure is scaled to agree with that.
    """
    rng, size = np.random.default_rng(0), len(device.means[0])
    each = [
        from_logs(log_likelihoods(means / noise**0.5, rng.integers(size, size=TRACES), rng))
        for means in device.tables()
    ]
    transforms = (fft(own, axis=0)[1:] if device.modulus else characters(size).T @ own for own in each)
    spectra = [np.square(np.abs(own)).mean(axis=1) for own in transforms]
    convolve, secret, spectrum, drawn = (
        cyclic_convolve if device.modulus else xor_convolve,
        each[0],
        1.0,
        math.inf,
    )
    for count in itertools.count():
        spectrum = spectrum * spectra[count % len(each)]
        if drawn > WEAK:
            own = each[count % len(each)]
            secret = normalise(convolve(secret, np.roll(own, count, axis=1)), FLOOR) if count else own
            drawn = max(size * float(np.square(secret).sum(axis=0).mean()) - 1, 1e-300)
            nats = math.log(size) - float(entropies_of(secret).mean())
            curve = attack.simulate(rng.permuted(np.log(secret).T, axis=1), nats)
        scale = max(float(np.sum(spectrum)) / drawn, 1e-300)
        traces = curve and max(1.0, attack.traces_for([curve], 0.9) / scale)
        yield Variant(count + 1, noise, min(nats * scale / LN2, math.log2(size)), traces)
