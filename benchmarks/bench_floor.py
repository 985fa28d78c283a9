"""Two-class floors beside BLAS and SciPy, on two classes of Fashion-MNIST and on larger made-up sets."""

from pathlib import Path

import numpy as np
from bench_multiclass import apart, load
from harness import Row, best_time
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow
from scipy.spatial.distance import cdist

import infobound as ib

CLASSES = (3, 7)
BLOCK = 2000


def two_classes(per_class):
    data = load("Fashion-MNIST")
    return [np.asarray(data.x.take(np.flatnonzero(data.y == label)[:per_class])) for label in CLASSES]


def as_dataset(first, second):
    scale = 255 if first.dtype == np.uint8 else None
    return ib.Dataset(
        np.concatenate([first, second]), np.repeat(CLASSES, [len(first), len(second)]), scale=scale
    )


def scipy_floor(first, second, epsilon):
    """The peer: distances by a float64 product, which is exact on pixels, and cuts by SciPy's Dinic."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    squares = np.add.outer((first**2).sum(axis=1), (second**2).sum(axis=1)) - 2 * first @ second.T
    graph = sparse.csr_array(squares <= (2 * 255 * epsilon) ** 2)
    blocks, loss = [graph[graph.sum(axis=1) > 0][:, graph.sum(axis=0) > 0].astype(np.int32)], 0.0
    while blocks:
        block = blocks.pop()
        a, b = block.shape
        if a * b == 0:
            continue
        # The vertices are the source, the first class, the second class and the sink.
        starts = np.concatenate(
            [[0], a + block.indptr, a + block.nnz + np.arange(1, b + 1), [a + block.nnz + b]]
        )
        ends = np.concatenate([np.arange(1, a + 1), block.indices + a + 1, np.full(b, a + b + 1)])
        capacities = np.repeat(np.int32([b, a * b, a]), [a, block.nnz, b])
        network = sparse.csr_array(
            (capacities, ends.astype(np.int32), starts.astype(np.int32)), (a + b + 2,) * 2
        )
        result = maximum_flow(network, 0, a + b + 1)
        if result.flow_value == a * b:
            loss -= a * np.log(a / (a + b)) + b * np.log(b / (a + b))
            continue
        reached = np.zeros(a + b + 2, bool)
        reached[breadth_first_order(network - result.flow > 0, 0, return_predecessors=False)] = True
        blocks += [block[side[1 : a + 1]][:, side[a + 1 : -1]] for side in (reached, ~reached)]
    return loss / (len(first) + len(second))


def bare_product(first, second):
    first, second = first.astype(np.float32), second.astype(np.float32)
    tile = np.empty((BLOCK, len(second)), np.float32)

    def multiply():
        for start in range(0, len(first), BLOCK):
            rows = first[start : start + BLOCK]
            np.matmul(rows, second.T, out=tile[: len(rows)])

    return best_time(multiply, 2)[0]


def jittered_images(count):
    """More images than the data set has: each class repeated, with noise of a few grey levels."""
    random, sides = np.random.default_rng(0), []
    for images in two_classes(6000):
        copies = images[np.arange(count) % len(images)]
        sides.append((copies + random.integers(-8, 9, copies.shape, np.int16)).clip(0, 255).astype(np.uint8))
    return sides


def gaussians(count, shift):
    first, second = np.random.default_rng(0).standard_normal((2, count, 64), np.float32)
    second[:, 0] += shift
    return first, second


def large_floor(make, arguments, epsilon):
    """Seconds, and a remark with the values and this process's peak memory."""
    data, threat = as_dataset(*make(*arguments)), ib.Threat("l2", epsilon)
    ib.loss_floor(data, threat, per_class=100)  # Loads the compiled kernels.
    seconds, floor = best_time(lambda: ib.loss_floor(data, threat), 2)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    gigabytes = int(peak.split()[1]) * 1024 / 1e9
    return seconds, f"{floor.cross_entropy:.6f} nat, {floor.conflicts:,} conflicts, {gigabytes:.2f} GB"


def against_scipy(count):
    sides, data = two_classes(count), load("Fashion-MNIST")

    def ours(epsilon):
        threat = ib.Threat("l2", epsilon)
        return best_time(lambda: ib.loss_floor(data, threat, classes=CLASSES, per_class=count))

    for epsilon in (5, 2, 3, 4, 6, 7, 8):
        seconds, floor = ours(epsilon)
        peer, loss = best_time(lambda epsilon=epsilon: scipy_floor(*sides, epsilon), 2)
        assert abs(loss - floor.cross_entropy) < 1e-10
        job, goal = f"Floor, {count:,} a class, l2, epsilon {epsilon}", 10 if epsilon == 5 else 3
        yield Row(job, seconds, "BLAS and SciPy's max-flow", peer, goal, f"{floor.conflicts:,} conflicts")
    yield Row(
        "Floor, 20 budgets from 2.25 to 7", ours(np.linspace(2.25, 7, 20))[0], "one budget", ours(5)[0], 1 / 5
    )


def against_cdist(count):
    """Our whole floor, against the peer's distances alone."""
    pixels, random = two_classes(count), np.random.default_rng(0)
    floats = [(side + random.random(side.shape, np.float32)) / 255 for side in pixels]
    for kind, sides, scale in (("8-bit", pixels, 255), ("float32", floats, 1)):
        for norm, metric, epsilon in (("linf", "chebyshev", 0.45), ("l1", "cityblock", 80)):
            data, threat = as_dataset(*sides), ib.Threat(norm, epsilon)
            seconds, floor = best_time(lambda data=data, threat=threat: ib.loss_floor(data, threat))
            peer, distances = best_time(lambda sides=sides, metric=metric: cdist(*sides, metric), 1)
            assert abs(np.count_nonzero(distances <= 2 * epsilon * scale) - floor.conflicts) <= 2
            job = f"Floor, {count:,} a class, {kind}, {norm}, epsilon {epsilon}"
            yield Row(job, seconds, "SciPy's cdist alone", peer, 10, f"{floor.cross_entropy:.4f} nat")


def large_cases(quick):
    images, points = (600, 2000) if quick else (30_000, 200_000)
    for job, make, arguments, epsilon, goal in (
        (f"Floor, {images:,} images a side (under 1 GB)", jittered_images, (images,), 5, 1 / 2),
        (f"Floor, {points:,} x 64 a side, sparse (under 4 GB)", gaussians, (points, 1), 3.8, None),
        (f"Floor, {points:,} x 64 a side, dense (under 4 GB)", gaussians, (points, 20), 10.1, None),
    ):
        seconds, remark = apart(large_floor, make, arguments, epsilon)
        yield Row(job, seconds, "bare float32 product", bare_product(*make(*arguments)), goal, remark)


def rows(quick):
    count = 200 if quick else 5000
    yield from against_scipy(count)
    yield from against_cdist(count)
    yield from large_cases(quick)
