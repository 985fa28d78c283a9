"""The passes of the search that would otherwise write out every product."""

import numpy as np

from infobound.runtime.jit import jit_sums, read_only

STRETCH, TILE = 512, 64


@jit_sums
def passing(sums: np.ndarray, subsets: np.ndarray, least: float) -> np.ndarray:
    """For each column, whether some row of `subsets @ sums` exceeds `least` in size."""
    passed, scores = np.zeros(sums.shape[1], np.bool_), np.empty(STRETCH, np.float32)
    for start in range(0, len(passed), STRETCH):
        marks = passed[start : start + STRETCH]
        for subset in range(len(subsets)):
            scores[:] = 0
            for group in range(len(sums)):
                line, factor = sums[group, start:], subsets[subset, group]
                for column in range(len(marks)):
                    scores[column] += factor * line[column]
            for column in range(len(marks)):
                marks[column] |= abs(scores[column]) > np.float32(least)
    return passed


@jit_sums
def _moments(values: np.ndarray, weights: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The sums of p, w p, w w p and w w p p, for each product p of three columns. One past the last is 1."""
    moments, tile = np.zeros((4, len(terms))), np.ones((values.shape[1] + 1, TILE), np.float32)
    for start in range(0, len(values), TILE):
        own = weights[start : start + TILE]
        for row in range(len(own)):
            line = values[start + row]
            for column in range(len(line)):
                tile[column, row] = line[column]
        for term in range(len(terms)):
            first, second, third = tile[terms[term, 0]], tile[terms[term, 1]], tile[terms[term, 2]]
            plain = once = twice = squared = np.float32(0)
            for row in range(len(own)):
                product = first[row] * second[row] * third[row]
                weighted = own[row] * product
                plain += product
                once += weighted
                twice += own[row] * weighted
                squared += weighted * weighted
            for place, total in enumerate((plain, once, twice, squared)):
                moments[place, term] += total
    return moments


def weighted_products(values: np.ndarray, weights: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """For terms x two or three columns, the sums of their centred product times the `weights`, and of its square."""
    factors = np.full((len(terms), 3), values.shape[1])
    factors[:, : terms.shape[1]] = terms
    plain, once, twice, squared = _moments(read_only(values), read_only(weights), factors)
    mean = plain / max(1, len(values))
    return np.array(
        [once - mean * weights.sum(), (squared - mean * (2 * twice - mean * (weights @ weights))).clip(0)]
    )
