"""A whole evaluation, beside a SCALib script that takes the same steps."""

import numpy as np
from harness import Row, best_time, measure
from scalib.metrics import SNR
from scalib.modeling import Lda, LdaAcc
from scalib.postprocessing import rank_nbin
from scipy.stats import binom

import infobound as ib

HW = np.bitwise_count(np.arange(256))
SBOX = ib.Dataset(np.zeros((256, 1)), fields={"byte": np.arange(256)}, target="sbox(byte)").y
PRIOR = binom.pmf(range(9), 8, 0.5)
POI, FOLDS, EXPERIMENTS = 10, 5, 200


def capture(rows, samples):
    """Random keys. Each S-box output leaks its weight in five samples."""
    rng = np.random.default_rng(0)
    plaintext, key = rng.integers(256, size=(2, rows, 16), dtype=np.uint8)
    x = np.vstack(
        [(200 * rng.standard_normal((rows // 10, samples), np.float32)).astype(np.int16) for _ in range(10)]
    )
    x[:, :80] += np.repeat(30 * HW[SBOX[plaintext ^ key]].astype(np.int16), 5, axis=1)
    return x, plaintext, key


def templates(x, y):
    snr = SNR(9)
    snr.fit_u(x, y)
    sums = LdaAcc(nc=9, pois=np.sort(np.argsort(-snr.get_snr())[:, :POI]).tolist())
    sums.fit_u(x, y)
    return Lda(sums, p=8)


def log_ratios(model, x):
    likelihoods = model.predict_proba(x)
    return np.log(likelihoods / (likelihoods @ PRIOR)[..., None] + 1e-30)


def information(model, x, y):
    return np.take_along_axis(log_ratios(model, x), y.T[..., None], 2).mean(axis=(1, 2)) / np.log(2)


def script(x, plaintext, key, counts, ranked):
    """Range and copies; SNR; TI and 5-fold PI with selection inside each fold; a curve; attacks and the full key."""
    y, size = HW[SBOX[plaintext ^ key]].astype(np.uint16), len(x) // FOLDS
    x.min(axis=0), x.max(axis=0), np.unique(np.ascontiguousarray(x[:, :16]).view("V32"))
    information(templates(x, y), x, y)
    pis, twice, labels = [], np.vstack([x, x[: 3 * size]]), np.vstack([y, y[: 3 * size]])
    for fold in range(FOLDS):
        rest, held = slice((fold + 1) % FOLDS * size, None), slice(fold * size, (fold + 1) * size)
        model = templates(twice[rest][: 4 * size], labels[rest][: 4 * size])
        pis.append(information(model, x[held], y[held]))
    one = np.ascontiguousarray(y[:, :1])
    for count in np.geomspace(min(3000, 4 * size), 4 * size, 8).astype(int):
        fitted = templates(x[:count], one[:count])
        information(fitted, x[:count], one[:count]), information(fitted, x[held], one[held])
    guessed = HW[SBOX[(plaintext ^ key)[held].T[..., None] ^ np.arange(256, dtype=np.uint8)]]
    evidence, rng = (
        np.take_along_axis(log_ratios(model, x[held]).astype(np.float32), guessed, 2),
        np.random.default_rng(0),
    )
    for _ in range(EXPERIMENTS):
        rows = rng.choice(size, counts[-1], replace=False)
        totals = np.add.reduceat(evidence[:, rows], np.append(0, counts[:-1]), axis=1).cumsum(axis=1)
        (totals > totals[..., :1]).sum(axis=2)
        for scores in totals[:, counts.searchsorted(ranked)].transpose(1, 0, 2):
            if scores.argmax(axis=1).any():
                rank_nbin(-scores.astype(float), [0] * 16, 512)
    return np.mean(pis)


def rows(quick):
    x, plaintext, key = capture(*(3000, 100) if quick else (100_000, 4000))
    data = ib.Dataset(x, fields={"plaintext": plaintext, "key": key})
    ours, result = measure(lambda: ib.evaluate(data, "pooled"), 2)
    counts = result.attack[0].counts, result.attack.full_key.counts
    theirs, pi = best_time(lambda: script(x, plaintext, key, *counts), 2)
    job, mean = (
        f"Evaluation, {len(x):,} x {x.shape[1]:,} int16, 16 bytes",
        np.mean([row.pi.value for row in result.bounds.results]),
    )
    yield Row(f"{job}, pooled templates", ours, "a SCALib script", theirs, 2, f"PI {mean:.4f} and {pi:.4f}")
    ours, _ = measure(lambda: ib.evaluate(data), 1)
    yield Row(
        f"{job}, defaults",
        ours,
        "the same script",
        theirs,
        None,
        "also auto, lr1, pairs and the whole-trace limit",
    )
