"""SNR, templates, logistic regression, the MLP and learning curves, beside their fastest peers."""

import numpy as np
import torch
from harness import Row, best_time, measure
from scalib.metrics import SNR
from scalib.modeling import Lda, LdaAcc
from scipy.signal import lfilter
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import PolynomialFeatures, scale

import infobound as ib

LN2 = np.log(2)


def traces(rows, samples, classes=256, targets=1, dtype=np.int16, seed=0, unequal=False):
    """Each bit of the first target leaks with its own weight in every sample. Unequal classes are binomial."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=(rows, targets), dtype=np.uint16)
    if unequal:
        y = rng.binomial(classes - 1, 0.5, y.shape).astype(np.uint16)
    bits = np.arange(classes)[:, None] >> np.arange(16) & 1
    means = (
        (bits - bits.mean(axis=0)) @ np.random.default_rng(99).normal(size=(16, samples)) * (2 / samples**0.5)
    )
    means, gain = means.astype(np.float32), 12 if np.dtype(dtype).itemsize == 1 else 200
    x = np.empty((rows, samples), dtype)
    for start in range(0, rows, 10_000):
        part = means[y[start : start + 10_000, 0]]
        x[start : start + 10_000] = gain * (part + rng.standard_normal(part.shape, np.float32))
    return x, y


def as_int16(x):
    """SCALib takes nothing else, so a user with other traces pays for this."""
    return x.astype(np.int16, copy=False)


def shape_text(x, classes, unequal=False):
    return f"{len(x):,} x {x.shape[1]:,} {x.dtype}, {classes:,} {'unequal ' * unequal}classes"


def snr_row(rows, samples, classes=256, targets=1, dtype=np.int16, unequal=False):
    x, y = traces(rows, samples, classes, targets, dtype, unequal=unequal)
    most = np.bincount(y[:, 0]).max()

    def peer():
        accumulator = SNR(classes, use_64bit=bool(most > 500_000))
        accumulator.fit_u(as_int16(x), y)
        return accumulator.get_snr()

    ours, result = measure(lambda: ib.snr(ib.Dataset(x, y)), 9)
    theirs, values = best_time(peer, 9)
    np.testing.assert_allclose(result.values, values, rtol=0.02, atol=1e-4)
    job = f"SNR, {shape_text(x, classes, unequal)}" + f", {targets} targets" * (targets > 1)
    return Row(job, ours, "SCALib", theirs, 2, reads=x.nbytes)


def scalib_information(accumulator, classes, samples, *sets):
    model = Lda(accumulator, p=min(8, samples, classes - 1))
    return [np.log2(classes) + model.predict_log2_proba_class(as_int16(x), y).mean() for x, y in sets]


def pooled_row(rows, samples, goal=2, classes=256, dtype=np.int16, unequal=False):
    """Both sides fit, then score the training traces (TI) and as many others (PI)."""
    train, test = (traces(rows, samples, classes, dtype=dtype, seed=seed, unequal=unequal) for seed in (0, 1))

    def peer():
        accumulator = LdaAcc(nc=classes, pois=[list(range(samples))])
        accumulator.fit_u(as_int16(train[0]), train[1])
        return scalib_information(accumulator, classes, samples, train, test)

    ours, result = measure(
        lambda: ib.information_bounds(ib.Dataset(*train), "pooled", test=ib.Dataset(*test))
    )
    theirs, (_, pi) = best_time(peer)
    job = f"Pooled templates, TI and PI, {shape_text(train[0], classes, unequal)}"
    remark = f"PI {result.pi.value:.3f}" + ("; the peer takes no prior" if unequal else f" and {pi:.3f}")
    flops = rows * samples * (samples + 4 * classes)
    return Row(job, ours, "SCALib LDA, 8 dimensions", theirs, goal, remark, 3 * train[0].nbytes, flops)


def per_class_row(rows, samples):
    x, y = traces(rows, samples)
    y = y[:, 0]
    ours, result = measure(lambda: ib.GaussianTemplates("full").fit(x, y).information(x, y))
    theirs, _ = best_time(
        lambda: QuadraticDiscriminantAnalysis().fit(x, y).predict_log_proba(x)[np.arange(rows), y]
    )
    job = f"Per-class templates, fit and score, {rows:,} x {samples}, 256 classes"
    return Row(
        job,
        ours,
        "scikit-learn QDA",
        theirs,
        20,
        f"TI {result.value:.3f}",
        flops=256 * rows * samples * (samples + 3),
    )


def torch_lbfgs(x, y, classes, wanted):
    inputs, labels = torch.tensor(x, dtype=torch.float32), torch.tensor(y.astype(np.int64))
    layer = torch.nn.Linear(x.shape[1], classes)
    torch.nn.init.zeros_(layer.weight), torch.nn.init.zeros_(layer.bias)
    optimiser = torch.optim.LBFGS(
        layer.parameters(), max_iter=1000, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    def loss():
        optimiser.zero_grad()
        value = torch.nn.functional.cross_entropy(layer(inputs), labels)
        if value <= wanted:
            raise StopIteration
        value.backward()
        return value

    try:
        optimiser.step(loss)
    except StopIteration:
        return True
    return False


def logistic_row(rows, samples, classes=256, goal=20, memory=0, unequal=False, degree=1, apart=0):
    """The peers get standardised traces, and stop as soon as they are within 1e-4 bit of the certified optimum."""
    x, y = traces(rows, samples, classes, unequal=unequal)
    y = y[:, 0]
    if apart:  # Class means so many standard deviations apart leave the classes nearly separable.
        x = (x + 200 * apart * np.random.default_rng(0).normal(size=(classes, samples))[y]).astype(np.int16)
    if memory:  # A probe's low-pass filter, which correlates neighbouring samples as in measured traces.
        x = lfilter([1 - memory], [1, -memory], x).astype(np.int16)

    def fit():
        model = ib.LogisticRegression(degree).fit(x, y)
        return model, model.information(x, y).value

    ours, (model, ti) = measure(fit)
    wanted = (-model.prior_ @ np.log2(model.prior_) - ti + 1e-4) * LN2
    standard = scale(PolynomialFeatures(degree, include_bias=False).fit_transform(scale(x)))
    times = {}
    seconds, reached = best_time(lambda: torch_lbfgs(standard, y, classes, wanted), 3, 5)
    if reached:
        times["torch L-BFGS"] = seconds
    for tolerance in 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6:
        peer = LogisticRegression(C=np.inf, tol=tolerance, max_iter=2000)
        seconds, _ = best_time(lambda peer=peer: peer.fit(standard, y), 3, 2)
        if -peer.predict_log_proba(standard)[np.arange(rows), y].mean() <= wanted:
            times["scikit-learn"] = seconds
        if "scikit-learn" in times or seconds > min(times.values(), default=np.inf):
            break
    fastest = min(times, key=times.get)
    job = (
        f"LR{degree} to 1e-4 bit, certified, {shape_text(x, classes, unequal)}"
        + ", low-pass filtered" * bool(memory)
    )
    job += ", nearly separable" * bool(apart)
    one_gradient = 4 * standard.size * classes
    return Row(job, ours, fastest, times[fastest], goal, f"gap {model.gap_:.0e} bit", x.nbytes, one_gradient)


def torch_mlp(data, test, wanted, max_epochs=25):
    """Fused Adam at our batch size, with a falling learning rate. The check after each epoch is not timed."""
    mean, deviation = data.x[:].mean(axis=0), data.x[:].std(axis=0)
    (x, y), (test_x, test_y) = (
        (
            torch.tensor((part.x[:] - mean) / deviation, dtype=torch.float32),
            torch.tensor(part.y.astype(np.int64)),
        )
        for part in (data, test)
    )
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Linear(x.shape[1], 100), torch.nn.ReLU(), torch.nn.Linear(100, 256)
    )
    optimiser = torch.optim.Adam(network.parameters(), 0.01, fused=True)

    def epoch():
        for batch in torch.randperm(len(x)).split(1024):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
            optimiser.step()

    seconds = []
    while len(seconds) < max_epochs:
        seconds.append(best_time(epoch, 1)[0])
        optimiser.param_groups[0]["lr"] *= 0.85
        with torch.no_grad():
            pi = 8 - torch.nn.functional.cross_entropy(network(test_x), test_y).item() / LN2
        if pi >= wanted:
            break
    return sum(seconds), len(seconds), pi


def mlp_row(rows):
    simulation = ib.Simulation(shares=2, snr=10)
    data, test = simulation.sample(rows), simulation.sample(rows // 2, 1)
    ours, model = measure(lambda: ib.MLP().fit(data.x, data.y, "uniform"), 3)
    pi = model.information(test.x, test.y).value
    theirs, epochs, reached = torch_mlp(data, test, pi - 0.001)
    remark = f"PI {pi:.4f} and {reached:.4f} ({epochs} epochs); MI {simulation.mutual_information():.4f}"
    return Row(
        f"MLP, 100 units, {rows:,} two-share traces, to the same PI",
        ours,
        "torch, fused Adam",
        theirs,
        2,
        remark,
    )


def curve_row(rows, samples):
    train, test = traces(rows, samples), traces(rows // 2, samples, seed=1)
    sizes = np.geomspace(rows // 100, rows, 12).astype(int)

    def peer():
        accumulator = LdaAcc(nc=256, pois=[list(range(samples))])
        for start, stop in zip([0, *sizes], sizes, strict=False):
            accumulator.fit_u(train[0][start:stop], train[1][start:stop])
            scalib_information(accumulator, 256, samples, (train[0][:stop], train[1][:stop]), test)

    ours, _ = measure(
        lambda: ib.learning_curve(
            ib.Dataset(*train), "pooled", test=ib.Dataset(*test), sizes=sizes, repeats=1
        )
    )
    job = f"Learning curve, 12 sizes, pooled, {rows:,} x {samples}, 256 classes"
    flops = 2 * 256 * samples * (sizes.sum() + len(sizes) * len(test[0]))
    return Row(job, ours, "SCALib in a loop, accumulating", best_time(peer, 3)[0], 5, flops=flops)


def rows(quick):
    if quick:
        yield from (snr_row(9000, 40), pooled_row(9000, 8), per_class_row(9000, 4), logistic_row(2000, 3, 9))
        yield from (mlp_row(4000), curve_row(400_000, 2))
        return
    yield snr_row(100_000, 4000)
    yield snr_row(100_000, 4000, targets=16)
    yield pooled_row(500_000, 32, goal=6)
    yield pooled_row(200_000, 256)
    yield pooled_row(50_000, 1024)
    yield per_class_row(200_000, 16)
    yield logistic_row(100_000, 20)
    yield logistic_row(100_000, 20, memory=0.8)
    yield mlp_row(500_000)
    yield curve_row(500_000, 32)
