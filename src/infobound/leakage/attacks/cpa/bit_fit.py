"""How well a guess explains one sample if each bit of the guessed word has a weight of its own."""

import numpy as np

from infobound.leakage.attacks.cpa.hypotheses import MOST_BITS, Hypotheses
from infobound.runtime.parallel import ordered_map, spans

BLOCK_WORDS = 1 << 19


def fit_bits(
    points: Hypotheses, counts: np.ndarray, sums: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, int]:
    """The multiple correlation under each of the `guesses`, and the width of the word.

    Each point stands for `counts` rows and has their `sums` of the sample, which is centred and of length 1.
    """
    blocks = spans(len(guesses), max(1, BLOCK_WORDS // max(len(points), 256)))
    fits = list(
        ordered_map(lambda some: _fit(points.words(guesses[some]).T, counts, sums), blocks, local=True)
    )
    return np.concatenate([fit for fit, _ in fits]), max(width for _, width in fits)


def _fit(words: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, int]:
    width = min(MOST_BITS, max(int(words.max()), -int(words.min())).bit_length())
    values, words = np.arange(1 << width), words.astype(np.intp, "C") & (1 << width) - 1
    bits = (values[:, None] >> np.arange(width) & 1).astype(np.float64)
    scatters, products = np.empty((len(words), width, width)), np.empty((len(words), width, 1))
    for own, scatter, product in zip(words, scatters, products, strict=True):
        rows = np.bincount(own, counts, len(values))
        seen = np.flatnonzero(rows)
        centred = bits[seen] - rows[seen] @ bits[seen] / rows.sum()
        scatter[:] = centred.T * rows[seen] @ centred
        product[:, 0] = np.bincount(own, sums, len(values))[seen] @ centred
    explained = (products * (np.linalg.pinv(scatters, 1e-10, hermitian=True) @ products)).sum(axis=(1, 2))
    return np.sqrt(np.maximum(explained, 0)), width
