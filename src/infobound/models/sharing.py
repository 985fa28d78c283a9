"""How shares make up a secret, as their values show it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from infobound.data.targets.scheme import Scheme
from infobound.data.targets.tree import Input, Node, Operation
from infobound.errors import DataError

MOST_SIGNED = 4
SAMPLE_ROWS = 32


class Sharing(NamedTuple):
    """The secret is the XOR of the shares or, with a `modulus`, their sum with these `signs`.

    by_weight: the label is the secret's Hamming weight.
    """

    by_weight: bool
    modulus: int = 0
    signs: tuple[int, ...] = ()

    def labels(self, shares: np.ndarray) -> np.ndarray:
        secret = (
            shares @ np.array(self.signs) % self.modulus
            if self.modulus
            else np.bitwise_xor.reduce(shares, axis=1)
        )
        return np.bitwise_count(secret) if self.by_weight else secret

    def target(self, shares: Sequence[Node]) -> Node:
        secret: Node = 0 if self.modulus else shares[0]
        for share, sign in zip(shares, self.signs, strict=False):
            secret = Operation("+" if sign > 0 else "-", (secret, share))
        for share in () if self.modulus else shares[1:]:
            secret = Operation("^", (secret, share))
        secret = Operation("%", (secret, self.modulus)) if self.modulus else secret
        return Operation("hw", (secret,)) if self.by_weight else secret


def _modular_sharings(shares: np.ndarray, labels: np.ndarray) -> Iterator[Sharing]:
    """Those that fit a few rows. The modulus lies between the largest share and the next power of two."""
    top, count = int(shares.max()), shares.shape[1]
    moduli = np.arange(top + 1, (1 << top.bit_length()) + 1)[:, None]
    every_sign = itertools.product((1, -1), repeat=count) if count <= MOST_SIGNED else [(1,) * count]
    for signs in every_sign if labels.dtype.kind in "iu" else ():
        secrets = shares[:SAMPLE_ROWS] @ np.array(signs) % moduli
        for by_weight, guessed in (False, secrets), (True, np.bitwise_count(secrets)):
            for modulus in moduli[(guessed == labels[:SAMPLE_ROWS]).all(axis=1), 0]:
                yield Sharing(by_weight, int(modulus), signs)


def sharing_of(shares: np.ndarray, labels: np.ndarray, name: str = "The target") -> Sharing:
    """The one way in which rows x shares give the labels in every row."""
    for sharing in itertools.chain([Sharing(False), Sharing(True)], _modular_sharings(shares, labels)):
        if np.array_equal(sharing.labels(shares), labels):
            return sharing
    raise DataError(
        f"{name} is neither the XOR of its shares, nor their sum or difference modulo some number, nor the Hamming "
        'weight of these. Name every share: for one mask, --share "VALUE ^ MASK" --share "MASK".'
    )


def share_inputs(count: int) -> list[Input]:
    return [Input("share", index) for index in range(count)]


def scheme_of(shares: np.ndarray, labels: np.ndarray, name: str = "The target") -> Scheme:
    """Each share is an unknown of its own that leaks, whatever it was computed from."""
    sharing, inputs = sharing_of(shares, labels, name), share_inputs(shares.shape[1])
    values = range(sharing.modulus or 1 << max(1, int(shares.max()).bit_length()))
    return Scheme(
        sharing.target(inputs),
        dict.fromkeys(inputs),
        dict.fromkeys(inputs, values),
        frozenset(),
        {"share": shares},
    )
