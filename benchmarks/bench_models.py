"""The other models and leakage jobs, beside the quickest way to do each with the usual libraries."""

import numpy as np
from bench_leakage import LN2, scalib_information, shape_text, traces
from harness import Row, best_time, measure
from scalib.metrics import SNR
from scalib.modeling import Lda, LdaAcc, RLDAClassifier
from scipy.linalg import hadamard
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

import infobound as ib
from infobound.data.targets.ciphers.aes import SBOX


def fitted_lda(x, y, classes, samples):
    accumulator = LdaAcc(nc=classes, pois=[list(samples)])
    accumulator.fit_u(x, y)
    return accumulator


def compared(job, ours, peer_name, peer, **work):
    """Both sides return the same information, in bits."""
    (cost, value), (seconds, other) = measure(ours), best_time(peer, 3)
    return Row(job, cost, peer_name, seconds, 2, f"{value:.3f} and {other:.3f} bit", **work)


def diagonal_row(rows, samples, classes):
    x, y = traces(rows, samples, classes)
    y = y[:, 0]
    return compared(
        f"Diagonal templates, fit and score, {shape_text(x, classes)}",
        lambda: ib.GaussianTemplates("diagonal").fit(x, y).information(x, y).value,
        "scikit-learn GaussianNB",
        lambda: (
            np.log2(classes) + GaussianNB().fit(x, y).predict_log_proba(x)[np.arange(rows), y].mean() / LN2
        ),
        reads=2 * x.nbytes,
        flops=4 * x.size * classes,
    )


def bits_row(rows, samples, bits, scored):
    (x, y), (test_x, test_y) = traces(rows, samples, 1 << bits), traces(scored, samples, 1 << bits, seed=1)

    def peer():
        model = RLDAClassifier(bits, min(samples, bits))
        model.fit_u(x, y.astype(np.uint64))
        model.solve()
        parts = zip(
            *(np.array_split(side, scored << bits >> 24 or 1) for side in (test_x, test_y[:, 0])), strict=True
        )
        own = [model.predict_proba(part, 0)[np.arange(len(part)), labels] for part, labels in parts]
        return bits + np.log2(np.concatenate(own)).mean()

    return compared(
        f"Bit regression, {shape_text(x, 1 << bits)}, PI on {scored:,}",
        lambda: (
            ib.GaussianTemplates(means="bits")
            .fit(x, y[:, 0], "uniform")
            .information(test_x, test_y[:, 0])
            .value
        ),
        "SCALib RLDA",
        peer,
        reads=x.nbytes,
        flops=x.size * samples + (2 * test_x.size << bits),
    )


def histogram_row(rows, samples, classes):
    train, test = (traces(rows, samples, classes, dtype=np.int8, seed=seed) for seed in (0, 1))

    def peer():
        own, other = (
            np.ravel_multi_index((*x.T.view(np.uint8), y[:, 0]), (*[256] * samples, classes))
            for x, y in (train, test)
        )
        counts = np.bincount(own, minlength=256**samples * classes).reshape(-1, classes)
        totals = counts.sum(axis=1, keepdims=True)
        np.log2(counts.take(own) / totals.take(own // classes)).mean()
        return (
            np.log2(classes)
            + np.log2((counts.take(other) + 1 / classes) / (totals.take(other // classes) + 1)).mean()
        )

    return compared(
        f"Histogram, eHI and PI, {shape_text(train[0], classes)}",
        lambda: ib.information_bounds(ib.Dataset(*train), "histogram", test=ib.Dataset(*test)).pi.value,
        "NumPy's bincount",
        peer,
        reads=2 * train[0].nbytes,
    )


def reduced_row(rows, samples, classes):
    x, y = traces(rows, samples, classes)
    y = y[:, 0]

    def peer():
        projected = PCA(8, svd_solver="covariance_eigh").fit_transform(x.astype(np.float32))
        model = LinearDiscriminantAnalysis("lsqr").fit(projected, y)
        return np.log2(classes) + model.predict_log_proba(projected)[np.arange(rows), y].mean() / LN2

    return compared(
        f"Pooled templates on 8 principal components, {shape_text(x, classes)}",
        lambda: ib.Reduced(ib.GaussianTemplates(), "pca", 8).fit(x, y).information(x, y).value,
        "scikit-learn",
        peer,
        flops=x.size * samples,
    )


def folds_row(rows, samples, classes):
    x, y = traces(rows, samples, classes)

    def fit(x, y, *sets):
        snr = SNR(classes)
        snr.fit_u(x, y)
        chosen = np.sort(np.argsort(snr.get_snr()[0])[-10:])
        return scalib_information(fitted_lda(x, y, classes, chosen), classes, 10, *sets)[0]

    def peer():
        fit(x, y, (x, y))
        folds = (np.arange(rows) % 5 == fold for fold in range(5))
        return np.mean([fit(x[~inside], y[~inside], (x[inside], y[inside])) for inside in folds])

    return compared(
        f"Pooled templates, 5 folds that each choose 10 samples, {shape_text(x, classes)}",
        lambda: ib.information_bounds(ib.Dataset(x, y), "pooled", poi=10).pi.value,
        "SCALib in a loop",
        peer,
        reads=x.nbytes,
    )


def shares_row(rows):
    (first, a), (second, b) = traces(2 * rows, 8), traces(2 * rows, 8, seed=1)
    x, fields = np.hstack([first, second]), {"a": a.astype(np.uint8), "b": b.astype(np.uint8)}
    data, transform = ib.Dataset(x, fields=fields, target="a[0] ^ b[0]"), hadamard(256, np.float64)

    def peer():
        models = [
            Lda(fitted_lda(side[:rows], y[:rows], 256, range(8)), p=8)
            for side, y in ((first, a), (second, b))
        ]
        spectra = [
            model.predict_proba(side)[0] @ transform
            for model, side in zip(models, (first, second), strict=True)
        ]
        own = np.einsum("ij,ij,ij->i", *spectra, transform[(a ^ b)[:, 0]]) / 256
        return 8 + np.log2(own[rows:]).mean()

    def ours():
        model, train, test = (
            ib.ShareWise(ib.GaussianTemplates()),
            data.take(slice(rows)),
            data.take(slice(rows, None)),
        )
        return ib.information_bounds(train, model, test=test, shares=["a[0]", "b[0]"]).pi.value

    job = f"Two known shares, TI and PI, {rows:,} x 16, 256 classes"
    return compared(job, ours, "SCALib and a Hadamard product", peer, flops=2 * rows * 4 * 256 * 8)


def rank_row(rows, attack):
    x, y = traces(rows + attack, 10)
    plaintext = np.argsort(SBOX).astype(np.uint8)[y]
    data = ib.Dataset(
        x, fields={"plaintext": plaintext, "key": bytes(1)}, target="sbox(plaintext[0] ^ key[0])"
    )

    def peer():
        likelihoods = np.log(
            Lda(fitted_lda(x[:rows], y[:rows], 256, range(10)), p=8).predict_proba(x[rows:])[0]
        )
        guessed = SBOX[plaintext[rows:] ^ np.arange(256, dtype=np.uint8)]
        evidence, random = (
            np.take_along_axis(likelihoods, guessed, 1).astype(np.float32),
            np.random.default_rng(0),
        )
        counts = np.unique(np.geomspace(1, attack, 100).round().astype(int))
        for _ in range(200):
            totals = np.add.reduceat(evidence[random.permutation(attack)], [0, *counts[:-1]]).cumsum(axis=0)
            (totals > totals[:, :1]).sum(axis=1)

    ours, _ = measure(lambda: ib.key_rank(data.take(slice(rows)), test=data.take(slice(rows, None))))
    job = f"Key rank, {rows:,} x 10 to profile, 200 attacks of {attack:,} traces"
    return Row(job, ours, "SCALib and NumPy", best_time(peer, 3)[0], 2, reads=200 * attack * 256 * 4)


def rows(quick):
    scale = 20 if quick else 1
    yield diagonal_row(200_000 // scale, 20, 9)
    yield bits_row(200_000 // scale, 16, 8, 200_000 // scale)
    yield bits_row(1_000_000, 16, 16, 5000 // scale)
    yield histogram_row(2_000_000 // scale, 1, 9)
    yield histogram_row(2_000_000 // scale, 2, 256)
    yield reduced_row(200_000 // scale, 200, 9)
    yield folds_row(200_000 // scale, 1000, 9)
    yield shares_row(100_000 // scale)
    yield rank_row(200_000 // scale, 10_000 // scale)
