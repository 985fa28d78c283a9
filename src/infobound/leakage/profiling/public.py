"""Under few keys a target only relabels its public input, so it must earn the credit for a leak."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, log_ndtr

from infobound.data.labels import Target
from infobound.data.matrix import Matrix
from infobound.data.targets.evaluation import Fields, Rows, evaluate_targets, row_spans
from infobound.data.targets.keys import KeyPart, fixed_value, key_parts, labels_under_guesses
from infobound.data.targets.parser import parse
from infobound.data.targets.tree import Input, Node, Operation, inputs_of
from infobound.errors import DataError
from infobound.runtime.parallel import spans
from infobound.statistics.bases import inverse_root, mean_bases
from infobound.statistics.grams import centred_bits
from infobound.statistics.labelled import Public

STORED_LABELS = "sbox(plaintext[:16] ^ key[:16])", "hw(sbox(plaintext[:16] ^ key[:16]))"
BYTE = 256
# Without the better key, since reports quote this.
WRONG_KEY = "another key fits better, so the stated key is probably wrong"
ONLY_PUBLIC = (
    "what leaks cannot be told from the plaintext or ciphertext itself, which the target only relabels "
    "under so few keys"
)
MAX_PUBLIC_BYTES = 4
MAX_ROWS = 200_000
MAX_LABELS = 1 << 24  # Distinct inputs x guesses.
MAX_TERMS = 32
# Evidence is minus the logarithm of a p-value.
SIGNIFICANT = 7
BEYOND_DOUBT = 14


def _column(fields: Fields, leaf: Input, rows: slice | None = None) -> np.ndarray:
    return np.concatenate(
        [Rows(fields, span).read(leaf) for span in ([rows] if rows else row_spans(fields, leaf))]
    )


def _few_keys(part: KeyPart, fields: Fields) -> bool:
    """Whether the key part takes too few values to make the labels independent of the public input."""
    keys = _column(fields, part.leaf, slice(0, MAX_ROWS))
    shares = np.unique(keys, return_counts=True)[1] / len(keys)
    return bool(1 / (shares @ shares) < min(part.guesses / 2, len(keys) / 8))


def _with_literal_keys(node: Node, literals: dict[str, int], in_table: bool = False) -> Node:
    """A number that is XORed into a table's input is a key, whatever it is called."""
    if not isinstance(node, Operation):
        return node
    in_table |= node.table is not None
    operands = [_with_literal_keys(operand, literals, in_table) for operand in node.operands]
    for place, operand in enumerate(operands):
        if in_table and node.name == "^" and isinstance(operand, int):
            literals[name := f"the key written as {operand:#04x}"] = operand
            operands[place] = Input(name)
    return replace(node, operands=tuple(operands))


def _feeds_a_byte_table(node: Node, leaf: Input) -> bool:
    if not isinstance(node, Operation):
        return False
    own = node.table is not None and len(node.table) == BYTE and leaf in inputs_of(node)
    return own or any(_feeds_a_byte_table(operand, leaf) for operand in node.operands)


def _stored_as(target: Target, fields: Fields) -> str | None:
    """The usual expression that gives these stored labels, if one does."""
    some = {name: values[:256] for name, values in fields.items()}
    for text in STORED_LABELS if {"plaintext", "key"} <= fields.keys() else ():
        with contextlib.suppress(DataError):
            for candidate in evaluate_targets(text, some):
                if np.array_equal(candidate.values, target.values[:256]):
                    return candidate.expression
    return None


def _fixed_keys(target: Target, fields: Fields) -> tuple[tuple[KeyPart, ...], Fields]:
    """The target's key parts, if each takes only few values; and the fields, with those for its literal keys."""
    target = replace(target, expression=target.expression or _stored_as(target, fields))
    parts = key_parts(target, fields)
    if not parts and target.expression:
        literals: dict[str, int] = {}
        node = _with_literal_keys(parse(target.expression, fields)[0], literals)
        rows = len(target.values)
        fields = {
            **fields,
            **{name: np.broadcast_to(np.array(value), rows) for name, value in literals.items()},
        }
        constant = [leaf for leaf in inputs_of(node) if fixed_value(leaf, fields) is not None]
        parts = tuple(
            KeyPart(node, leaf, BYTE)
            for leaf in constant
            if fields[leaf.field].max() < BYTE and _feeds_a_byte_table(node, leaf)
        )
    return parts if all(_few_keys(part, fields) for part in parts) else (), fields


def public_input(target: Target, fields: Fields) -> Public | None:
    """What the target reads beside the key, if every key part takes only few values."""
    parts, fields = _fixed_keys(target, fields)
    if not parts:
        return None
    leaves = [leaf for leaf in inputs_of(parts[0].node) if all(leaf != part.leaf for part in parts)]
    words = [
        (column >> shift).astype(np.uint8)
        for column in (_column(fields, leaf) for leaf in leaves)
        for shift in range(0, max(1, int(column.max()).bit_length()), 8)
    ]
    if not 0 < len(words) <= MAX_PUBLIC_BYTES:
        return None
    public = Public(np.column_stack(words), np.eye(8 * len(words)))
    # A target such as hw(plaintext ^ key) is itself linear in those bits. Only their weight can be told from it.
    design = np.column_stack([np.ones(len(public.words[:4096])), centred_bits(public.words[:4096])])
    values = target.values[:4096].astype(float)
    linear = np.allclose(design @ np.linalg.lstsq(design, values)[0], values, atol=1e-6)
    return Public(public.words, np.repeat(np.eye(len(words)), 8, axis=0)) if linear else public


@dataclass(frozen=True)
class Attribution:
    """Whose leak some terms of the traces show.

    stands_out: the stated key explains them plainly better than a guess does.
    public_leaks: so do the bits of the public input, beside the target; or, if that does not stand out, its values.
    better_key: another guess explains them better than the stated key.
    """

    stands_out: bool
    public_leaks: bool
    better_key: bool

    @property
    def doubt(self) -> str | None:
        """Why the target gets no credit, as a clause."""
        if self.better_key:
            return WRONG_KEY
        return ONLY_PUBLIC if self.public_leaks and not self.stands_out else None


def _evidence(statistic: np.ndarray, freedom: int) -> np.ndarray:
    """Of chi-squared values, also far beyond the range of floats, by the saddle-point approximation."""
    ratio = np.maximum(statistic / freedom, 1.01)
    root = np.sqrt(freedom * (ratio - 1 - np.log(ratio)))
    return -log_ndtr(-root - np.log((ratio - 1) * np.sqrt(freedom / 2) / root) / root)


def _over_the_usual(statistic: np.ndarray, freedom: int) -> np.ndarray:
    """Guesses x terms of chi-squared values, each scaled down by as much as the median guess is too high.

    Every guess picks up a little of any strong leak, and of the luck by which the samples were chosen.
    """
    usual = np.median(statistic, axis=0) / chdtri(freedom, 0.5) if len(statistic) > 8 else 1
    return statistic / np.maximum(usual, 1)


class KeyCheck:
    """Regresses terms of the traces jointly on the public bits and on the target, under each guess of a key part.

    units: each row's independent unit, where the rows are not.
    """

    def __init__(
        self, target: Target, fields: Fields, public: Public, units: np.ndarray | None = None
    ) -> None:
        parts, fields = _fixed_keys(target, fields)
        self._linear = public.terms.shape[1] < len(public.terms)
        leaves = inputs_of(parts[0].node)
        inputs = np.column_stack([_column(fields, leaf, slice(0, MAX_ROWS)) for leaf in leaves])
        if len(np.unique(inputs, axis=0)) * (guesses := max(part.guesses for part in parts)) > MAX_LABELS:
            inputs = inputs[: MAX_LABELS // guesses]
        _, firsts, self._cells, counts = np.unique(inputs, True, True, True, axis=0)
        some = {name: fields[name][firsts] for name in {leaf.field for leaf in leaves}}
        self._labels = [labels_under_guesses(part, some).T for part in parts]
        self._shares = counts / len(inputs)
        self._draws = len(inputs) if units is None else len(np.unique(units[: len(inputs)]))
        terms = centred_bits(public.words[firsts]) @ public.terms
        terms -= self._shares @ terms
        self._public = terms @ inverse_root(terms.T @ (terms * self._shares[:, None]))
        values = np.arange(max(int(labels.max()) for labels in self._labels) + 1)
        named = {name: basis for name, basis in mean_bases(values).items() if basis is not None}
        self._bases = [named[name] for name in ("weight", "bits") if name in named] or [values[:, None] * 1.0]

    def attribute(self, x: Matrix, terms: np.ndarray) -> Attribution:
        """`terms` is terms x factors of samples. Their centred products are what is regressed."""
        rows, terms = len(self._cells), terms[:MAX_TERMS]
        columns, places = np.unique(terms, return_inverse=True)
        values = x.take(slice(rows)).take_columns(columns).read().astype(np.float64)
        values = (values - values.mean(axis=0))[:, places.reshape(terms.shape)].prod(axis=2)
        values -= values.mean(axis=0)
        values /= np.maximum(values.std(axis=0), 1e-300)
        means = np.array([np.bincount(self._cells, column) for column in values.T]).T / rows
        public = self._public.T @ means
        left = values.T @ values / rows - public.T @ public
        means -= (self._public * self._shares[:, None]) @ public
        white, deviations = inverse_root(left), np.sqrt(np.maximum(left.diagonal(), 1e-9))
        own, better = np.inf, False
        for labels in self._labels:
            evidence = np.max(
                [self._by_guess(labels, basis, means, white, deviations) for basis in self._bases], 0
            )
            own = min(own, evidence[0])
            least = max(BEYOND_DOUBT + np.log(len(evidence)), 1.05 * evidence[0] + SIGNIFICANT)
            better |= bool(evidence.max() > least)
        means += (self._public * self._shares[:, None]) @ public
        # Uneven weights of the public bits make some guess fit, whatever the key.
        if self._linear and better:
            return Attribution(False, True, False)
        stands_out = bool(own > SIGNIFICANT)
        return Attribution(stands_out, self._public_leaks(means, by_values=not stands_out), better)

    def _by_guess(
        self,
        labels: np.ndarray,
        basis: np.ndarray,
        means: np.ndarray,
        white: np.ndarray,
        deviations: np.ndarray,
    ) -> np.ndarray:
        """The evidence for each guess: from all terms together, or from the best alone."""
        together, alone, rank = [], [], basis.shape[1]
        known = np.column_stack([np.ones(len(self._shares)), self._public]) * self._shares[:, None]
        for span in spans(len(labels), max(1, (1 << 20) // (labels.shape[1] * rank))):
            design = np.ascontiguousarray(basis[labels[span]].transpose(0, 2, 1))
            flat = design.reshape(-1, design.shape[2])
            overlap = (flat @ known).reshape(len(design), rank, -1)
            spread = (design * self._shares) @ design.transpose(0, 2, 1) - overlap @ overlap.transpose(
                0, 2, 1
            )
            sizes, axes = np.linalg.eigh(spread)
            roots = np.where(sizes > 1e-6, 1 / np.sqrt(np.maximum(sizes, 1e-6)), 0)[:, :, None]
            slopes = roots * (axes.transpose(0, 2, 1) @ (flat @ means).reshape(len(design), rank, -1))
            together.append(slopes @ white)
            alone.append(np.square(slopes / deviations).sum(axis=1))
        # A leak inflates its own direction only, so each principal axis is set against the usual guess by itself.
        slopes = np.concatenate(together)
        axes = np.linalg.eigh(np.tensordot(slopes, slopes, ([0, 1], [0, 1])))[1]
        by_axis = _over_the_usual(self._draws * np.square(slopes @ axes).sum(axis=1), rank)
        by_term = _over_the_usual(self._draws * np.concatenate(alone), rank)
        return np.maximum(
            _evidence(by_axis.sum(axis=1), rank * len(white)),
            _evidence(by_term, rank).max(axis=1) - np.log(by_term.shape[1]),
        )

    def _public_leaks(self, means: np.ndarray, by_values: bool) -> bool:
        """Whether the public bits explain a term beyond what the target does under the stated key.

        by_values: or a mean for each input does. Any leak of the input shows a little in the target, under any key.
        """
        root = np.sqrt(self._shares)[:, None]
        target = (
            np.column_stack([np.ones(len(root)), self._bases[0 if self._linear else -1][self._labels[0][0]]])
            * root
        )

        def beyond_target(values: np.ndarray) -> np.ndarray:
            return values - target @ np.linalg.lstsq(target, values)[0]

        left = beyond_target(self._public * root)
        slopes = (left @ inverse_root(left.T @ left, 1e-6)).T @ (means / root)
        evidence = _evidence(self._draws * np.square(slopes).sum(axis=0), len(slopes))
        if by_values:
            rest = beyond_target(means / root)
            evidence = np.maximum(evidence, _evidence(self._draws * np.square(rest).sum(axis=0), len(rest)))
        return bool(evidence.max() > BEYOND_DOUBT)
