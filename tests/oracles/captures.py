"""Simulated captures whose right verdict is known, and the exact information of a leak along one direction."""

import functools

import numpy as np
from scipy.signal import lfilter
from scipy.special import logsumexp
from scipy.stats import binom, norm

import infobound as ib

HW = np.bitwise_count(np.arange(256))
SBOX = ib.Dataset(np.zeros((256, 1)), fields={"byte": np.arange(256)}, target="sbox(byte)").y
KEY = np.frombuffer(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"), np.uint8)
BYTE = "sbox(plaintext[0] ^ key[0])"
WEIGHT = f"hw({BYTE})"
# The law of the labels, and what each class leaks.
CLASSES = {
    2: (np.full(2, 0.5), np.array([-1.0, 1.0])),
    9: (binom.pmf(range(9), 8, 0.5), (np.arange(9) - 4) / 2**0.5),
    256: (np.full(256, 1 / 256), (HW - 4.0) / 2**0.5),
}


@functools.cache
def information(classes, snr, density=lambda noise: np.exp(-(noise**2) / 2), reach=12):
    """The MI in bits of `sqrt(snr)` times the class's leak plus noise of this density, by quadrature."""
    prior, leak = CLASSES[classes]
    grid = np.linspace(-1, 1, 40_001) * (3 * snr**0.5 + reach)
    levels, places = np.unique(leak, return_inverse=True)
    logs = np.log(density(grid - snr**0.5 * levels[:, None]) + 1e-300)
    logs -= logsumexp(logs, axis=1, keepdims=True)
    shares = np.bincount(places, prior)
    return float(
        shares @ (np.exp(logs) * (logs - logsumexp(logs, 0, shares[:, None]))).sum(axis=1) / np.log(2)
    )


def coloured(white, correlation):
    """Each sample follows the last, and keeps unit variance."""
    white = white.copy()
    white[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], white, axis=1)


def gaussian_leak(rng, rows, samples, classes, snr, correlation=0.0, every=10):
    """A leak spread over every tenth sample, whose best projection has this SNR."""
    prior, leak = CLASSES[classes]
    y, places = rng.choice(classes, rows, p=prior), np.arange(samples)
    shape = (places % every == min(5, every - 1, samples - 1)) * 1.0
    shape *= np.sqrt(snr / (shape @ np.linalg.solve(correlation ** abs(places[:, None] - places), shape)))
    return ib.Dataset(coloured(rng.standard_normal((rows, samples)), correlation) + leak[y, None] * shape, y)


def flawed_leak(rng, rows, classes, snr, flaw):
    """A leak in the first of 20 samples with noise that is not Gaussian, and its MI."""
    prior, leak = CLASSES[classes]
    y, noise = rng.choice(classes, rows, p=prior), rng.standard_normal((rows, 20))
    if flaw == "tails":
        noise, truth = rng.standard_t(4, (rows, 20)), information(classes, snr, _student, 60)
    elif flaw == "glitches":  # The other samples show which traces glitched.
        noise *= np.where(rng.random((rows, 1)) < 0.05, 5, 1)
        truth = 0.95 * information(classes, snr) + 0.05 * information(classes, snr / 25)
    else:
        truth = _clipped_information(classes, snr)
    noise[:, 0] += snr**0.5 * leak[y]
    return ib.Dataset(noise.clip(-1, 1) if flaw == "clipping" else noise, y), truth


def _student(noise):
    return (1 + noise**2 / 4) ** -2.5


def _clipped_information(classes, snr):
    prior, leak = CLASSES[classes]
    edges = np.concatenate([[-np.inf], np.linspace(-1, 1, 400), [np.inf]])
    cells = np.diff(norm.cdf(edges - snr**0.5 * leak[:, None]), axis=1) + 1e-300
    return float(prior @ (cells * np.log2(cells / (prior @ cells))).sum(axis=1))


def random_bytes(rng, *shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


def repeated_plaintexts(rng, inputs=150, repeats=8, in_a_row=True, own_leak=0.0):
    """Only bytes 1 to 15 leak, unless `own_leak` is given."""
    plaintext = random_bytes(rng, inputs, 16)
    plaintext = np.repeat(plaintext, repeats, axis=0) if in_a_row else np.tile(plaintext, (repeats, 1))
    x = rng.standard_normal((len(plaintext), 20))
    x[:, :16] += np.append(own_leak, np.full(15, 0.7)) * HW[SBOX[plaintext ^ KEY]]
    return ib.Dataset(x, fields={"plaintext": plaintext, "key": KEY}, target=WEIGHT)


def drifting_blocks(rng, rows=2000, runs=2):
    """Nothing leaks. With over two runs, each has a random label."""
    labels = np.arange(2) if runs == 2 else rng.integers(2, size=runs)
    drift = np.cumsum(rng.normal(0, 0.03, (rows, 1)), axis=0) + np.linspace(0, 0.5, rows)[:, None]
    return ib.Dataset(rng.standard_normal((rows, 10)) + drift, np.repeat(labels, rows // runs))


def keyed(rng, keys, sbox_leak, target=BYTE):
    """The plaintext's weight leaks in samples 0 to 9, and that of the S-box's output in sample 20."""
    plaintext, key = random_bytes(rng, len(keys), 1), np.uint8(keys)[:, None]
    x = rng.standard_normal((len(keys), 30))
    x[:, :10] += 0.5 * HW[plaintext]
    x[:, 20] += sbox_leak * HW[SBOX[plaintext ^ key]][:, 0]
    return ib.Dataset(x, fields={"plaintext": plaintext, "key": key}, target=target)


def masked(rng, rows, samples=60, gain=1.0, flaw=0.0, target=WEIGHT):
    """Two shares leak in samples 10 and 40, and the secret itself by `flaw` in sample 25."""
    fields = {"plaintext": random_bytes(rng, rows, 16), "key": random_bytes(rng, rows, 16)}
    secret, mask = SBOX[fields["plaintext"][:, 0] ^ fields["key"][:, 0]], random_bytes(rng, rows)
    x = rng.standard_normal((rows, samples))
    x[:, [10, 40, 25]] += np.column_stack([gain * HW[mask], gain * HW[secret ^ mask], flaw * HW[secret]])
    return ib.Dataset(x, fields=fields, target=target)
