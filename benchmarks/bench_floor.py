"""Two-class floors beside BLAS and SciPy, on two classes of Fashion-MNIST and on larger made-up sets."""

import numpy as np
from bench_multiclass import load
from harness import Cost, Row, apart, best_time, measure, status_gigabytes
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
    reach = 2 * epsilon * (255 if first.dtype == np.uint8 else 1)
    first, second = first.astype(np.float64), second.astype(np.float64)
    squares = np.add.outer((first**2).sum(axis=1), (second**2).sum(axis=1)) - 2 * first @ second.T
    graph = sparse.csr_array(squares <= reach**2)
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
    """The cost, with the whole process's peak, and a remark with the values."""
    data, threat = as_dataset(*make(*arguments)), ib.Threat("l2", epsilon)
    ib.loss_floor(data, threat, per_class=100)  # Loads the compiled kernels.
    seconds, floor = best_time(lambda: ib.loss_floor(data, threat), 2)
    return Cost(
        seconds, status_gigabytes("VmHWM")
    ), f"{floor.cross_entropy:.6f} nat, {floor.conflicts:,} conflicts"


def product_flops(first, second):
    return 2 * first.size * len(second)


def against_scipy(count):
    sides, data = two_classes(count), load("Fashion-MNIST")

    def ours(epsilon):
        threat = ib.Threat("l2", epsilon)
        return measure(lambda: ib.loss_floor(data, threat, classes=CLASSES, per_class=count))

    for epsilon in (5, 2, 3, 4, 6, 7, 8):
        cost, floor = ours(epsilon)
        peer, loss = best_time(lambda epsilon=epsilon: scipy_floor(*sides, epsilon), 2)
        assert abs(loss - floor.cross_entropy) < 1e-10
        job, goal = f"Floor, {count:,} a class, l2, epsilon {epsilon}", 10 if epsilon == 5 else 3
        yield Row(
            job,
            cost,
            "BLAS and SciPy's max-flow",
            peer,
            goal,
            f"{floor.conflicts:,} conflicts",
            flops=product_flops(*sides),
        )
    yield Row(
        "Floor, 20 budgets from 2.25 to 7",
        ours(np.linspace(2.25, 7, 20))[0],
        "one budget",
        ours(5)[0].seconds,
        1 / 5,
    )


def against_cdist(count):
    """Our whole floor, against the peer's distances alone."""
    pixels, random = two_classes(count), np.random.default_rng(0)
    floats = [(side + random.random(side.shape, np.float32)) / 255 for side in pixels]
    for kind, sides, scale in (("8-bit", pixels, 255), ("float32", floats, 1)):
        for norm, metric, epsilon in (("linf", "chebyshev", 0.45), ("l1", "cityblock", 80)):
            data, threat = as_dataset(*sides), ib.Threat(norm, epsilon)
            cost, floor = measure(lambda data=data, threat=threat: ib.loss_floor(data, threat))
            peer, distances = best_time(lambda sides=sides, metric=metric: cdist(*sides, metric), 1)
            assert abs(np.count_nonzero(distances <= 2 * epsilon * scale) - floor.conflicts) <= 2
            job = f"Floor, {count:,} a class, {kind}, {norm}, epsilon {epsilon}"
            yield Row(job, cost, "SciPy's cdist alone", peer, 10, f"{floor.cross_entropy:.4f} nat")


def other_shapes(count):
    images = two_classes(count)
    plane = [side[:, :2].astype(np.float64) for side in gaussians(count, 2)]
    for what, sides, epsilon in (
        ("images", (images[0], images[1][: count // 10]), 5),
        ("images", [side[: count // 20] for side in images], 5),
        ("points in 64 dimensions, sparse", gaussians(count, 1), 4.1),
        ("points in 64 dimensions, dense", gaussians(count, 20), 10.5),
        ("points in the plane, sparse", plane, 0.02),
        ("points in the plane, dense", plane, 0.3),
    ):
        data, threat = as_dataset(*sides), ib.Threat("l2", epsilon)
        cost, floor = measure(lambda data=data, threat=threat: ib.loss_floor(data, threat))
        peer, loss = best_time(lambda sides=sides, epsilon=epsilon: scipy_floor(*sides, epsilon), 2)
        assert abs(loss - floor.cross_entropy) < 1e-10
        job, remark = (
            f"Floor, {len(sides[0]):,} and {len(sides[1]):,} {what}",
            f"{floor.conflicts:,} conflicts",
        )
        yield Row(job, cost, "BLAS and SciPy's max-flow", peer, 2, remark, flops=product_flops(*sides))


def large_cases(quick):
    images, points = (600, 2000) if quick else (30_000, 200_000)
    for job, make, arguments, epsilon, goal in (
        (f"Floor, {images:,} images a side (under 1 GB)", jittered_images, (images,), 5, 1 / 2),
        (f"Floor, {points:,} x 64 a side, sparse (under 4 GB)", gaussians, (points, 1), 3.8, None),
        (f"Floor, {points:,} x 64 a side, dense (under 4 GB)", gaussians, (points, 20), 10.1, 1 / 4),
    ):
        cost, remark = apart(large_floor, make, arguments, epsilon)
        sides = make(*arguments)
        yield Row(
            job, cost, "bare float32 product", bare_product(*sides), goal, remark, flops=product_flops(*sides)
        )


def rows(quick):
    count = 200 if quick else 5000
    yield from against_scipy(count)
    yield from against_cdist(count)
    yield from other_shapes(count)
    yield from large_cases(quick)
