"""The Gaussian floor beside a generic convex solver, and the simulator beside plain NumPy."""

import numpy as np
from harness import Row, best_time, measure

import infobound as ib


def gaussian_row(norm, dimensions):
    import cvxpy

    random = np.random.default_rng(0)
    factor = random.normal(size=(dimensions, 2 * dimensions))
    covariance, mean = factor @ factor.T / (2 * dimensions), random.normal(size=dimensions) / dimensions**0.5
    order = {"l2": 2, "linf": np.inf, "l1": 1}[norm]
    epsilon = np.linalg.norm(mean, order) / 3

    def generic():
        u = cvxpy.Variable(dimensions)
        within = cvxpy.norm(mean - np.linalg.cholesky(covariance) @ u, order) <= epsilon
        return cvxpy.Problem(cvxpy.Minimize(cvxpy.norm(u)), [within]).solve(solver=cvxpy.CLARABEL)

    ours, floor = measure(
        lambda: ib.gaussian_floor(ib.GaussianPair(mean, covariance), ib.Threat(norm, epsilon))
    )
    peer, margin = best_time(generic, repeats=2)
    assert abs(floor.margin - margin) < 1e-5
    return Row(f"Gaussian floor, {dimensions} dimensions, {norm}", ours, "CVXPY with Clarabel", peer, 2)


def simulation_row(traces, samples):
    def plain():
        random = np.random.default_rng(0)
        x = random.standard_normal((traces, samples), np.float32) * np.float32(2**0.5)
        x[:, 0] += np.bitwise_count(random.integers(256, size=traces))
        return x

    ours, _ = measure(lambda: ib.Simulation(noise_samples=samples - 1).sample(traces))
    return Row(f"Simulate {traces:,} x {samples:,}", ours, "NumPy in one call", best_time(plain)[0], 2)


def rows(quick):
    for norm in ("l2", "linf", "l1"):
        yield gaussian_row(norm, 20 if quick else 784)
    yield simulation_row(*((1000, 10) if quick else (100_000, 1000)))
