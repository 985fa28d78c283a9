"""Ten-class floors on the MNIST and Fashion-MNIST training images, in l2 at budget 3."""

import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
from harness import Cost, Row, apart, best_time, status_gigabytes
from scipy import sparse

import infobound as ib

THREAT = ib.Threat("l2", 3)
PEER_SECONDS = 100


def load(name):
    folders = {
        "MNIST": Path(os.environ["INFOBOUND_TEST_DATA"]) / "mnist",
        "Fashion-MNIST": os.environ.get("INFOBOUND_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"),
    }
    return ib.load(folders[name], split="train")


def images_by_class(name, per_class):
    points = ib.loss_floor(load(name), THREAT.at(0), per_class=per_class, order=2).points
    return np.split(points.x, np.cumsum(points.counts)[:-1])


def our_floor(name, per_class, order):
    """The cost, with the whole process's peak, and a remark with the values."""
    data = load(name)
    ib.loss_floor(data, THREAT, per_class=100, order=order)  # Loads the compiled kernels.
    seconds, floor = best_time(lambda: ib.loss_floor(data, THREAT, per_class=per_class, order=order), 3)
    values = f"{floor.cross_entropy:.6f} nat, error rate {floor.error_rate:.6f}"
    remark = f"{values}, gap {floor.certificate.gap:.0e}, {floor.conflicts:,} conflicts"
    return Cost(seconds, status_gigabytes("VmHWM")), remark


def bare_product(classes):
    """Seconds for the float32 products of all the pairs of differently labelled images."""
    classes = [images.astype(np.float32) for images in classes]
    room = np.empty(max(map(len, classes)) ** 2, np.float32)

    def multiply():
        for place, left in enumerate(classes):
            for right in classes[place + 1 :]:
                np.matmul(left, right.T, out=room[: len(left) * len(right)].reshape(len(left), -1))

    return best_time(multiply, 3)[0]


def list_conflicts(classes):
    """Every conflicting pair, and every triple whose smallest enclosing ball fits the budget."""
    x = np.vstack(classes).astype(np.float64)
    labels = np.repeat(np.arange(len(classes)), [len(images) for images in classes])
    squares, radius_squared = x @ x.T, float(THREAT.epsilon * 255) ** 2
    sizes = squares.diagonal().copy()
    squares *= -2
    squares += sizes
    squares += sizes[:, None]
    later = (squares <= 4 * radius_squared) & (labels[:, None] < labels)
    triples = []
    for first, row in enumerate(later):
        near = np.flatnonzero(row)
        second, third = (near[end] for end in np.nonzero(later[np.ix_(near, near)]))
        a, b, c = squares[first, second], squares[first, third], squares[second, third]
        obtuse = 2 * np.maximum(np.maximum(a, b), c) >= a + b + c
        meet = obtuse | (a * b * c <= radius_squared * (4 * a * b - (a + b - c) ** 2))
        triples.append(np.column_stack([np.full(meet.sum(), first), second[meet], third[meet]]))
    return np.argwhere(later), np.vstack(triples)


def listed_floor(classes):
    """Seconds to list every set and solve both programs with cvxpy, and a remark."""
    import cvxpy

    start, size = time.perf_counter(), sum(map(len, classes))
    pairs, triples = list_conflicts(classes)
    members = np.concatenate([pairs.ravel(), triples.ravel()])
    starts = np.concatenate([[0], np.cumsum([2] * len(pairs) + [3] * len(triples))])
    matrix = sparse.csr_array((np.ones(len(members)), members, starts), (len(starts) - 1, size))
    q, outcomes = cvxpy.Variable(size, nonneg=True), []
    for losses in (-cvxpy.log(q), 1 - q):
        problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(losses)), [matrix @ q <= 1, q <= 1])
        try:
            value = problem.solve(cvxpy.CLARABEL) / size
            outcomes.append(f"{value:.6f} ({problem.status})")
        except cvxpy.SolverError:
            outcomes.append("failed")
    return time.perf_counter() - start, f"peer: {len(triples):,} triples, {' and '.join(outcomes)}"


def rows(quick):
    whole, part = (100, 50) if quick else (None, 1000)
    for name in ("MNIST", "Fashion-MNIST"):
        classes = images_by_class(name, whole)
        job = f"{name}, 10 classes, {sum(map(len, classes)):,} images"
        flops = 784 * (sum(map(len, classes)) ** 2 - sum(len(images) ** 2 for images in classes))
        ours, remark = apart(our_floor, name, whole, 2)
        yield Row(
            f"{job}, pairs",
            ours,
            "the bare float32 product",
            bare_product(classes),
            1 / 5,
            remark,
            flops=flops,
        )
        ours, remark = apart(our_floor, name, whole, 3)
        yield Row(f"{job}, order 3", ours, "a budget of 10 minutes", 600, 1, remark, flops=flops)

        ours, remark = apart(our_floor, name, part, 3)
        try:
            peer, outcome = apart(listed_floor, [images[:part] for images in classes], seconds=PEER_SECONDS)
        except multiprocessing.TimeoutError:
            peer, outcome = PEER_SECONDS, "the peer was stopped unfinished, so the true ratio is higher"
        job = f"{name}, {part:,} a class, order 3"
        yield Row(job, ours, "every triple for cvxpy (Clarabel)", peer, 10, f"{remark}; {outcome}")

        ours, remark = apart(our_floor, name, part, 10)
        yield Row(f"{name}, {part:,} a class, order 10", ours, "a budget of a minute", 60, 1, remark)
