"""Which of a file's masks hides a target, as its traces show it."""

import ast
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from infobound.data.dataset import Dataset, is_constant
from infobound.data.labels import Target
from infobound.data.targets.parser import syntax_tree
from infobound.data.targets.usual import FIRST_SBOX
from infobound.errors import DataError
from infobound.runtime import shell
from infobound.runtime.parallel import spans

LEVEL = 1e-3  # The chance that any share of one search passes for leaking when none does.
MAX_MASKS = 64
ROWS = 1000, 10_000  # Fewer of long traces, so that advice stays quick.
VALUES = 5 * 10**7
STRIP = 2048
BATCH = 64


class Advice(NamedTuple):
    """What the traces show, in a sentence, and the value and shares to profile with, if there are any."""

    sentence: str
    value: str | None = None
    shares: Sequence[str] = ()

    @property
    def options(self) -> str:
        return shell.join(word for share in self.shares for word in ("--share", share))


def first_rows(data: Dataset) -> Dataset:
    return data.take(slice(0, int(np.clip(VALUES // data.x.shape[1], *ROWS))))


def _bit_basis(values: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span the centred bits of the values."""
    shifts = np.arange(max(int(values.max()).bit_length(), 1), dtype=np.uint8)
    bits = (values >> shifts[:, None] & 1).astype(np.float32)
    bits -= bits.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(bits @ bits.T)
    return (axes[:, variances > 0.1] / np.sqrt(variances[variances > 0.1])).T @ bits


def strengths(sample: Dataset, shares: Iterable[np.ndarray], searches: int = 1) -> np.ndarray:
    """The most of any sample's variance that each share's bits explain, or 0 where chance explains as much."""
    from scipy.special import betaincc

    x = np.empty(sample.x.shape, np.float32)
    for strip in spans(x.shape[1], STRIP):
        values = np.nan_to_num(sample.x.take_columns(strip).read().astype(np.float64), posinf=0, neginf=0)
        values -= values.mean(axis=0)
        x[:, strip] = values / np.maximum(np.linalg.norm(values, axis=0), 1e-300)
    found, waiting = [], iter(shares)
    while bases := [_bit_basis(share[: len(x)]) for share in itertools.islice(waiting, BATCH)]:
        explained = np.split(
            np.square(np.vstack(bases) @ x), np.cumsum(list(map(len, bases[:-1])), dtype=int)
        )
        found += [(own.sum(axis=0).max(), len(own)) for own in explained]
    best, sizes = np.reshape(found, (-1, 2)).T
    # Without leakage, the R squared of a Gaussian sample has a beta law.
    chances = betaincc(sizes / 2, (len(x) - 1 - sizes) / 2, np.minimum(best, 1))
    return np.where(chances * x.shape[1] * len(best) * searches < LEVEL, best, 0)


def _values(data: Dataset, expression: str) -> list[Target]:
    try:
        found = data.evaluate(expression)
    except DataError:
        return []
    return [target for target in found if target.values.dtype.kind == "u"]


def _masked_values(sample: Dataset, target: Target | None) -> list[Target]:
    """The value that a target is, or is the weight of. Without a target, each S-box output."""
    if target is not None and target.expression:
        match syntax_tree(target.expression):
            case ast.Call(ast.Name("hw"), [value]):
                return _values(sample, ast.unparse(value))
        return _values(sample, target.expression)
    outputs = _values(sample, FIRST_SBOX.on(sample.fields))
    if target is None:
        return outputs
    labels = target.values[: len(sample)]
    same = [
        output
        for output in outputs
        if any(np.array_equal(form, labels) for form in (output.values, np.bitwise_count(output.values)))
    ]
    return same[:1] or _values(sample, "secret") or _values(sample, target.name)


def _secret(sample: Dataset) -> str | None:
    """The field of that name; or the S-box output that it equals, through which the key can be attacked."""
    if "secret" not in sample.fields:
        return None
    secret = sample.fields["secret"].ravel()
    outputs = _values(sample, FIRST_SBOX.on(sample.fields))
    return next((each.expression for each in outputs if np.array_equal(each.values, secret)), "secret")


def _names(targets: Sequence[Target]) -> str:
    return ", ".join(target.name for target in targets[:6]) + (", ..." if len(targets) > 6 else "")


def mask_advice(data: Dataset, target: Target | None) -> Advice | None:
    """The shares of the target that the traces leak. None when the data has no masks or shares that vary."""
    if "shares" in data.fields and (count := data.fields["shares"][0].size) > 1:
        shares = [f"shares[{share}]" for share in range(count)]
        return Advice("The data holds the shares.", _secret(first_rows(data)), shares)
    if "masks" not in data.fields or is_constant(data.fields["masks"]):
        return None
    sample = first_rows(data)
    masks = [mask for mask in _values(sample, "masks")[:MAX_MASKS] if not is_constant(mask.values)]
    values = _masked_values(sample, target)
    if not (masks and values):
        return None
    own = strengths(sample, [mask.values for mask in masks])
    leaking = [mask for mask, strength in zip(masks, own, strict=True) if strength]
    if not leaking:
        return Advice(
            f"The data holds masks, but none of them shows a leak in the first {len(sample):,} traces."
        )
    for value in values:
        masked = strengths(sample, [value.values ^ mask.values for mask in leaking], len(values))
        if masked.any():
            mask = leaking[int(np.argmax(masked * own[own > 0]))].name
            hidden = f"({value.name}) ^ {mask}" if "|" in value.name else f"{value.name} ^ {mask}"
            return Advice(f"The traces leak {mask}, and the value masked by it.", value.name, [hidden, mask])
    what = values[0].name if len(values) == 1 else "an S-box output"
    return Advice(
        f"The traces leak {_names(leaking)}, but not {what} XORed with any of them. "
        "The masking may be of another kind than Boolean, such as affine."
    )


def hint_at_shares(data: Dataset, target: Target, named: Sequence[Target] = ()) -> str:
    """What to add to an inconclusive result: the `named` shares that do not leak, and those that do."""
    sentences = []
    if named:
        sample = first_rows(data)
        shown = strengths(sample, [share.values for share in named])
        if not (silent := [share for share, strength in zip(named, shown, strict=True) if not strength]):
            return ""
        verb = "share {} does" if len(silent) == 1 else "shares {} do"
        sentences.append(
            f"The {verb.format(_names(silent))} not leak, as far as {len(sample):,} traces show."
        )
    advice = mask_advice(data, target)
    if advice and not (
        named and ("shares" in data.fields or {share.name for share in named} == set(advice.shares))
    ):
        sentences.append(advice.sentence)
        if advice.shares:
            sentences.append(f"Profile with {advice.options}")
    return "".join(f" {sentence}" for sentence in sentences)
