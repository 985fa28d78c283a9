"""A whole evaluation, beside a SCALib script that takes the same steps."""

import numpy as np
from harness import Row, best_time, measure
from scalib.metrics import SNR
from scalib.modeling import Lda, LdaAcc
from scalib.postprocessing import rank_nbin
from scalib.tools import ContextExecutor
from scipy.sparse import csr_array
from scipy.stats import binom

import infobound as ib
from infobound.runtime.parallel import resources

HW = np.bitwise_count(np.arange(256))
SBOX = ib.Dataset(np.zeros((256, 1)), fields={"byte": np.arange(256)}, target="sbox(byte)").y
PRIOR = binom.pmf(range(9), 8, 0.5)
POI, FOLDS, EXPERIMENTS = 10, 5, 200
BINS = 512


def capture(rows, samples):
    """Random keys. Each S-box output leaks its weight in five samples."""
    rng = np.random.default_rng(0)
    plaintext, key = rng.integers(256, size=(2, rows, 16), dtype=np.uint8)
    x = np.vstack(
        [(200 * rng.standard_normal((rows // 10, samples), np.float32)).astype(np.int16) for _ in range(10)]
    )
    x[:, :80] += np.repeat(30 * HW[SBOX[plaintext ^ key]].astype(np.int16), 5, axis=1)
    return x, plaintext, key


def templates(x, y, pieces):
    """On the rows of some slices, which SCALib takes one after another without a copy."""
    snr = SNR(9)
    for rows in pieces:
        snr.fit_u(x[rows], y[rows])
    sums = LdaAcc(nc=9, pois=np.sort(np.argsort(-snr.get_snr())[:, :POI]).tolist())
    for rows in pieces:
        sums.fit_u(x[rows], y[rows])
    return Lda(sums, p=8)


def information(model, x, y):
    likelihoods = model.predict_proba(x)
    own = np.take_along_axis(likelihoods, y.T[..., None], 2)[..., 0]
    return np.log2(own / (likelihoods @ PRIOR)).mean(axis=1)


def attacks(evidence, counts, ranked):
    """`evidence` is traces x (bytes x guesses). A sparse product sums the traces between counts without a copy."""
    ends = np.append(0, counts)

    def attack(seed):
        rows = np.random.default_rng(seed).choice(len(evidence), counts[-1], replace=False)
        between = csr_array((np.ones(len(rows), np.float32), rows, ends), (len(counts), len(evidence)))
        totals = (between @ evidence).cumsum(axis=0).reshape(len(counts), 16, 256)
        ranks = (totals > totals[..., :1]).sum(axis=2)
        for at in counts.searchsorted(ranked):
            if ranks[at].any():
                rank_nbin(-totals[at].astype(float), [0] * 16, BINS)

    with ContextExecutor(resources().threads) as pool:
        list(pool.map(attack, range(EXPERIMENTS)))


def script(x, plaintext, key, counts, ranked):
    """Range and copies; SNR; TI and 5-fold PI with selection inside each fold; a curve; attacks and the full key."""
    y, size = HW[SBOX[plaintext ^ key]].astype(np.uint16), len(x) // FOLDS
    x.min(axis=0), x.max(axis=0), np.unique(np.ascontiguousarray(x[:, :16]).view("V32"))
    information(templates(x, y, [slice(None)]), x, y)
    pis = []
    for start in range(0, len(x), size):
        held, rest = slice(start, start + size), [slice(0, start), slice(start + size, len(x))]
        model = templates(x, y, [rows for rows in rest if rows.start < rows.stop])
        pis.append(information(model, x[held], y[held]))
    one = np.ascontiguousarray(y[:, :1])
    for count in np.geomspace(min(3000, 4 * size), 4 * size, 8).astype(int):
        fitted = templates(x, one, [slice(count)])
        information(fitted, x[:count], one[:count]), information(fitted, x[held], one[held])
    logs = np.log(model.predict_proba(x[held]).astype(np.float32) + 1e-30).transpose(1, 0, 2)
    guessed = HW[SBOX[np.arange(256)[:, None] ^ np.arange(256)]][(plaintext ^ key)[held]]
    attacks(np.take_along_axis(logs, guessed, 2).reshape(size, -1), counts, ranked)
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
        1.5,
        "also ten families of targets, auto, unknown masks, upper limits and the best attack",
    )
