"""The key test: whether a leak is the stated key's, another key's, or only that of the public input.

Under few keys every guess picks up a little of whatever else depends on the public input, and enough traces make
that significant. So each input counts once, by the mean of its traces. Against those means, a random table in
place of the S-box explains a share that has a beta law, whatever the device leaks of the input.

A guess must explain the means better than the input's own bits do. Models are compared by their evidence, minus
the logarithm of that law's tail, which charges each for its parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import betainc, betaln, fdtrc, softmax

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.matrix import Matrix
from infobound.leakage.budget import Budget
from infobound.leakage.findings import Kind, found
from infobound.leakage.keys.hypotheses import MOST_BITS, Hypotheses
from infobound.results.findings import Finding
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.blocks import block_means, tiling

Leak = Literal["another key", "public", "none", "own"]  # The gravest first.

MOST_TERMS = 32
MOST_PREDICTIONS = 1 << 24  # Inputs x guesses. Beyond that, the commonest inputs are kept.
BLOCK_PREDICTIONS = 1 << 19  # So many also get a weight for each bit, from the leading guesses on.


@dataclass(frozen=True)
class Attribution:
    """leak: whose it is. Where no key is stated, that of any guess is "own".

    guess, alone: the one that fits best, and whether it stands out from chance and from all others.
    bits_leak: the bits of the public input leak too, or alone.
    beyond_bits: where no guess explains the traces, they depend on the input in some other way.
    """

    leak: Leak
    guess: int = 0
    alone: bool = False
    bits_leak: bool = False
    beyond_bits: bool = False

    def finding(self, target: str) -> Finding | None:
        """Why a figure that includes what the public input leaks is not the target's."""
        kind = {"another key": Kind.WRONG_KEY, "public": Kind.ONLY_PUBLIC}.get(self.leak)
        return None if kind is None else found(kind, target)


def evidence(share: np.ndarray, terms: int, inputs: np.ndarray) -> np.ndarray:
    """Minus the logarithm of the chance that so many random `terms` explain this `share` of the inputs' means."""
    left, a, b = np.clip(1 - share, 1e-12, 1), terms / 2, np.maximum(inputs - 1 - terms, 0) / 2
    with np.errstate(all="ignore"):
        chance = betainc(b, a, left)
        tail = b * np.log(left) + (a - 1) * np.log1p(-left) - np.log(b) - betaln(a, b)
        return np.where(a * b == 0, 0, -np.where(chance > 1e-300, np.log(chance), tail))


def _bits(values: np.ndarray, width: int) -> np.ndarray:
    """... x bits x inputs."""
    return values[..., None, :] >> np.arange(width, dtype=np.uint8)[:, None] & 1


def _public_bases(points: Hypotheses, roots: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Orthonormal columns, and how many of them span a constant, the input's weights too, and its bits too."""
    bits = [_bits(values, width) for values, width in zip(points.points, points.widths, strict=False)]
    basis, sizes = (roots / np.linalg.norm(roots))[:, None], [1]
    for rows in np.array([each.sum(axis=0) for each in bits]), np.vstack(bits):
        new = (rows * roots).T
        new -= basis @ (basis.T @ new)
        variances, axes = np.linalg.eigh(new.T @ new)
        kept = variances > 1e-9 * (roots @ roots)
        basis = np.hstack([basis, new @ axes[:, kept] / np.sqrt(variances[kept])])
        sizes.append(basis.shape[1])
    return basis, sizes


class _Means(NamedTuple):
    """Each input's mean of each term, times the `roots` of its weight, centred and of length 1.

    known: the public columns, of which each model of the input takes one of the `sizes`.
    public: the values in those columns.
    """

    values: np.ndarray
    roots: np.ndarray
    known: np.ndarray
    sizes: list[int]
    public: np.ndarray

    def public_shares(self) -> np.ndarray:
        """Models of the input x terms."""
        return np.square(self.public).cumsum(axis=0)[np.array(self.sizes) - 1]

    def added_shares(self, designs: np.ndarray) -> np.ndarray:
        """Models of the input x guesses x terms: what guesses x functions x inputs explain beyond each."""
        designs = np.multiply(designs, self.roots, order="C")
        flat, shape = designs.reshape(-1, len(self.roots)), (*designs.shape[:2], -1)
        overlaps, products = (flat @ self.known).reshape(shape), (flat @ self.values).reshape(shape)
        scatters = designs @ designs.mT
        scatters += 1e-11 * (scatters.max(initial=0) + 1) * np.eye(shape[1])
        shares = []
        for size in self.sizes:
            overlap = overlaps[..., :size]
            own = products - overlap @ self.public[:size]
            shares.append((own * np.linalg.solve(scatters - overlap @ overlap.mT, own)).sum(axis=1))
        return np.array(shares)


def _weighed(points: Hypotheses, counts: np.ndarray, means: np.ndarray, noise: np.ndarray) -> _Means:
    """A mean of few traces counts for less, but only so far as `noise` is what sets the means apart."""
    known, _ = _public_bases(points, np.ones(len(counts)))
    spread = np.square(means - known @ (known.T @ means)).sum(axis=0) / max(1, len(known) - known.shape[1])
    lasting = np.max(spread / np.maximum(noise, 1e-12 * spread + 1e-300)) - np.mean(1 / counts)
    roots = (max(lasting, 0) + 1 / counts) ** -0.5
    roots /= roots.max()
    known, sizes = _public_bases(points, roots)
    values = means * roots[:, None]
    values -= known[:, :1] @ (known[:, :1].T @ values)
    values /= np.maximum(np.linalg.norm(values, axis=0), 1e-300)
    return _Means(values, roots, known, sizes, known.T @ values)


def _independent_inputs(added: np.ndarray, left: np.ndarray, inputs: int) -> np.ndarray:
    """A table has only as many entries as guesses. More inputs count so far as the other guesses' fits bear out."""
    guesses = len(added)
    usual = (added.sum(axis=0) - added.max(axis=0)) / (guesses - 1) / np.maximum(left, 1e-12)
    return np.clip(1 / np.maximum(usual, 1e-300), min(guesses, inputs), inputs)


def _evidences(points: Hypotheses, means: _Means) -> tuple[np.ndarray, np.ndarray, int]:
    """Models of the input x terms, alone; x guesses x terms, with the word's best model; and how many it has."""
    guesses, public = np.arange(points.aim.part.guesses), means.public_shares()
    block = max(8, BLOCK_PREDICTIONS // len(points))

    def of_block(some: slice) -> list[np.ndarray]:
        return [means.added_shares(each.T[:, None]) for each in points.simple_models(guesses[some])]

    simple = np.concatenate(list(ordered_map(of_block, spans(len(guesses), block), local=True)), axis=2)
    inputs = _independent_inputs(simple[0, -1], 1 - public[-1], len(points))

    def with_input(added: np.ndarray, terms: int) -> np.ndarray:
        each = zip(public, added, means.sizes, strict=True)
        return np.array([evidence(share + more, size - 1 + terms, inputs) for share, more, size in each])

    joint = np.max([with_input(added, 1) for added in simple], axis=0)
    promise = simple.max(axis=(0, 1, 3))
    promise[points.truth or 0] += points.truth is not None
    leading = np.argsort(-promise, kind="stable")[:block]
    words = np.ascontiguousarray(points.words(leading).T)
    width = min(MOST_BITS, max(int(words.max()), -int(words.min()), 1).bit_length())
    each = (_bits(words[some], width) for some in spans(len(words), max(1, block // 8)))
    by_bits = with_input(
        np.concatenate(list(ordered_map(means.added_shares, each, local=True)), axis=1), width
    )
    joint[:, leading] = np.maximum(joint[:, leading], by_bits)
    return with_input(np.zeros_like(public), 0), joint, len(simple) + (width + 1 < len(points))


def _depends_beyond_bits(
    points: Hypotheses, counts: np.ndarray, means: np.ndarray, noise: np.ndarray
) -> bool:
    known, values = _public_bases(points, np.sqrt(counts))[0], means * np.sqrt(counts)[:, None]
    between, within = len(counts) - known.shape[1], int(counts.sum()) - len(counts)
    if min(between, within) < 1:
        return False
    spread = np.square(values - known @ (known.T @ values)).sum(axis=0) / between
    ratios = spread / np.maximum(noise, 1e-12 * np.square(values).mean(axis=0) + 1e-300)
    return bool(fdtrc(between, within, ratios.max()) < DIAGNOSTIC_LEVEL / len(ratios))


def key_test(
    hypotheses: Hypotheses, values: np.ndarray, searched: float, budget: Budget, repeats: float = 1
) -> Attribution:
    """`values` is rows x terms of the traces, chosen in any way from so many that were `searched`.

    repeats: how many of the rows are worth one independent trace, at worst.
    """
    codes, points = hypotheses.distinct()
    counts, values = np.bincount(codes), values - values.mean(axis=0)
    means = np.column_stack([np.bincount(codes, column) for column in values.T]) / counts[:, None]
    scatter = np.square(values).sum(axis=0)
    noise = (scatter - counts @ means**2) / spare if (spare := len(codes) - len(counts)) else scatter
    kept = np.argsort(-counts, kind="stable")[: MOST_PREDICTIONS // points.aim.part.guesses]
    points, counts, means = points.take(kept), counts[kept], means[kept]

    alone, joint, models = _evidences(points, _weighed(points, counts, means, noise))
    gains = (joint.max(axis=0) - alone.max(axis=0)).max(axis=1)
    best, stated, tries = int(gains.argmax()), points.truth, searched * models
    stands_out = gains[best] > np.log(tries * len(gains) / budget.miss)
    single = bool(stands_out and softmax(gains)[best] >= budget.confidence)
    own = stands_out if stated is None else gains[stated] > np.log(tries / budget.miss)
    # What the stated key leaves of another's evidence must be beyond doubt by itself.
    lead = 0 if stated is None else gains[best] - max(gains[stated], 0)
    if lead > np.log((1 if own else tries) * len(gains) / DIAGNOSTIC_LEVEL):
        return Attribution("another key", best, single)
    fits = np.maximum(alone, joint[:, best if stated is None else stated]) if own else alone
    bits_leak = bool((fits[1:] - fits[0]).max() > np.log(2 * values.shape[1] / DIAGNOSTIC_LEVEL))
    if own:
        return Attribution("own", best, single, bits_leak)
    beyond_bits = _depends_beyond_bits(points, counts, means, noise * repeats)
    return Attribution("public" if bits_leak or beyond_bits else "none", best, single, bits_leak, beyond_bits)


def attribute(
    parts: Sequence[Hypotheses], x: Matrix, terms: np.ndarray, searched: float, budget: Budget, repeats: float
) -> Attribution:
    """The key test of the centred products in a model's `main_terms`. Every key part has to pass it."""
    if not parts or len(terms) == 0:
        return Attribution("none")
    factors, places = np.unique(terms.reshape(len(terms) * terms.shape[1], -1), axis=0, return_inverse=True)
    x, blocks = x.take(slice(len(parts[0]))).take_columns(factors), tiling(factors.size, factors.shape[1])
    values = np.vstack([block_means(x.take(span).read(), blocks) for span in spans(len(x), x.rows_a_read())])
    values = (values - values.mean(axis=0))[:, places.reshape(terms.shape[:2])].prod(axis=2)
    each = [key_test(part, values, searched, budget, repeats) for part in parts]
    return min(each, key=lambda one: get_args(Leak).index(one.leak))
