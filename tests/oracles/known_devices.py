"""Devices whose leaks are known, an oracle for them that shares no code with the limit, and their fits."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import hadamard, solve_triangular
from scipy.special import log_softmax
from scipy.stats import wishart

import infobound as ib
from infobound.data.targets.ciphers.aes import SBOX
from infobound.data.targets.parser import parse
from infobound.data.targets.scheme import Scheme
from infobound.data.targets.tree import Input
from infobound.leakage.limits.worst_case import attack
from infobound.leakage.limits.worst_case.channel import Channel
from infobound.leakage.limits.worst_case.device import Device, Together
from infobound.leakage.limits.worst_case.leaks import estimates
from infobound.leakage.limits.worst_case.regression import Design, Fit, Value, characters

SECRET = "sbox(plaintext[0] ^ key[0])"
BITS = (np.arange(256)[:, None] >> np.arange(8) & 1) - 0.5
WEIGHT = BITS.sum(axis=1)
WALSH = hadamard(256, float)


def scaled(leak: np.ndarray, snr: float) -> np.ndarray:
    leak = (leak - leak.mean(axis=0)).reshape(256, -1)
    return leak * math.sqrt(snr / leak.var(axis=0).sum())


@dataclass(frozen=True, eq=False)
class Known:
    """Shares of an S-box's output, each with its `leaks` of values x samples in white noise.

    parallel: all leak in the same samples, and not one after another. modular: they add up modulo 256.
    correlation: that of neighbouring samples' noise, in `traces`. The leak is filtered alike, so the MI stays.
    """

    leaks: list[np.ndarray]
    samples: int = 20
    parallel: bool = False
    modular: bool = False
    correlation: float = 0.0

    @functools.cached_property
    def means(self) -> np.ndarray:
        """Shares x values x samples."""
        means, start = np.zeros((len(self.leaks), 256, self.samples)), 0
        for own, leak in zip(means, self.leaks, strict=True):
            own[:, start : start + leak.shape[1]] = leak
            start += 0 if self.parallel else leak.shape[1]
        return means

    @property
    def shares(self) -> list[str]:
        masks = [f"masks[{place}]" for place in range(len(self.leaks) - 1)]
        masked = f"({' - '.join([SECRET, *masks])}) % 256" if self.modular else " ^ ".join([SECRET, *masks])
        return [masked, *masks]

    def split(self, secrets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Shares x rows."""
        masks = rng.integers(256, size=(len(self.leaks) - 1, len(secrets)), dtype=np.uint8)
        first = (
            secrets - masks.sum(axis=0, dtype=np.uint8)
            if self.modular
            else secrets ^ np.bitwise_xor.reduce(masks)
        )
        return np.vstack([first, masks])

    def traces(self, rows: int, seed: int = 0, extra=lambda x, shares, rng: x) -> ib.Dataset:
        rng = np.random.default_rng(seed)
        plaintext, key = rng.integers(256, size=(2, rows, 16), dtype=np.uint8)
        shares = self.split(SBOX[plaintext[:, 0] ^ key[:, 0]], rng)
        x = rng.standard_normal((rows, self.samples)) + sum(
            map(np.take, self.means, shares, [0] * len(shares))
        )
        x = extra(x, shares, rng)
        for sample in range(1, self.samples):
            x[:, sample] += self.correlation * x[:, sample - 1]
        masks = {"masks": shares[1:].T.copy()} if len(shares) > 1 else {}
        return ib.Dataset(x, fields={"plaintext": plaintext, "key": key} | masks).replace(target=SECRET)

    def _posteriors(self, secrets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Rows x the secret's values, in logs."""
        means = self.means[:, :, self.means.any(axis=(0, 1))]
        x = sum(map(np.take, means, self.split(secrets, rng), [0] * len(means)))
        x = x + rng.standard_normal(x.shape)
        if self.parallel:  # The joint means of one sample lie on few levels.
            values = np.arange(256)
            sums = means[0, values[:, None] ^ values, 0] + means[1, :, 0]
            levels, places = np.unique(sums.round(9), return_inverse=True)
            counts = np.array([np.bincount(row, minlength=len(levels)) for row in places.reshape(256, 256)])
            return log_softmax(np.log(np.exp(-0.5 * (x - levels) ** 2) @ counts.T + 1e-300), axis=1)
        each = [np.exp(log_softmax(x @ own.T - np.square(own).sum(axis=1) / 2, axis=1)) for own in means]
        if self.modular:
            joined = np.fft.irfft(math.prod(map(np.fft.rfft, each)))
        else:
            joined = math.prod(own @ WALSH for own in each) @ WALSH / 256
        return np.log(joined.clip(1e-15))

    def information(self, rows: int = 100_000) -> float:
        """In bits."""
        rng = np.random.default_rng(1)
        logs = (
            self._posteriors(rng.integers(256, size=4000, dtype=np.uint8), rng) for _ in range(rows // 4000)
        )
        return float(np.mean([8 + (np.exp(each) * each).sum(axis=1).mean() / math.log(2) for each in logs]))

    def _guesses(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Rows x guesses of log-likelihoods, where the key is 0."""
        plaintexts = rng.integers(256, size=rows, dtype=np.uint8)
        logs = self._posteriors(SBOX[plaintexts], rng)
        return np.take_along_axis(logs, SBOX[plaintexts[:, None] ^ np.arange(256, dtype=np.uint8)], 1)

    def success(self, longest: int, attacks: int) -> np.ndarray:
        """After 1 to so many traces, in plain attacks on fresh traces."""
        rng, wins, step = np.random.default_rng(2), [], max(1, 4000 // longest)
        for _ in range(attacks // step):
            totals = self._guesses(step * longest, rng).reshape(step, longest, 256).cumsum(axis=1)
            best = totals > totals.max(axis=2, keepdims=True) - 1e-9
            wins.append(best[:, :, 0] / best.sum(axis=2))
        return np.vstack(wins).mean(axis=0)

    def truth(self, rows: int = 100_000) -> tuple[float, int]:
        """The MI, and the best attack's traces. Plain attacks take too long, so the doubling is that under test."""
        bits, logs = self.information(rows), self._guesses(32_768, np.random.default_rng(3))
        logs = log_softmax(logs, axis=1)
        nats = math.log(256) + (np.exp(logs) * logs).sum(axis=1).mean()
        curve = attack.simulate(logs, nats)
        return bits, attack.traces_for([curve._replace(counts=curve.counts * nats / math.log(2) / bits)], 0.9)

    @functools.cached_property
    def channel(self) -> Channel:
        fields = self.traces(4000).fields
        target, *nodes = (parse(text, fields)[0] for text in (SECRET, *self.shares))
        leaves = [Input("plaintext", 0), Input("key", 0), *nodes[1:]]
        ranges = dict.fromkeys(leaves, range(256))
        scheme = Scheme(target, dict.fromkeys(nodes), ranges, frozenset(leaves[:1]), fields)
        return Channel(scheme, [np.arange(256)] * len(nodes), frozenset(), leaves[1])

    def fits(self, rows: int, draws: int, seed: int = 0):
        """Devices from the exact law of the coefficients and of the residual scatter, given one draw of the shares.

        Whitening undoes any correlation of the noise, so this law does not depend on that.
        """
        rng = np.random.default_rng(seed)
        shares = np.zeros((1, 1))
        while min(len(np.unique(own)) for own in shares) < 256:
            shares = self.split(rng.integers(256, size=rows, dtype=np.uint8), rng)
        design = Design(
            [Value("", np.arange(256), own.astype(np.uint16)) for own in shares], [], np.empty((0, 0))
        )
        truth = np.vstack([characters(256).T @ own / 256 for own in self.means])
        for _ in range(draws):
            slopes = truth + solve_triangular(design._factor.T, rng.standard_normal(truth.shape))
            scatter = np.atleast_2d(wishart.rvs(design.freedom, np.eye(self.samples), random_state=rng))
            axes = np.linalg.inv(np.linalg.cholesky(scatter / (design.freedom - self.samples - 1)))
            fit = Fit(design.standardised(slopes @ axes.T), axes, self.samples, design.freedom)
            # No allowance for a leak of two shares together, which would only help.
            yield Device(
                self.channel,
                estimates(fit),
                rows,
                together=Together(0, math.inf) if len(shares) > 1 else None,
            )
