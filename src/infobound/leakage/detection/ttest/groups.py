"""The two groups of a t-test: from labels, or from an input that repeats."""

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.targets.parser import fields_used
from infobound.errors import DataError
from infobound.runtime.parallel import spans

INPUTS = ("plaintext", "key", "ciphertext")
SAMPLE_ROWS = 2048
LEAST_TRACES = 5


def with_groups(data: Dataset) -> Dataset:
    """The dataset with one target of two classes. The first is group 0."""
    if len(data.targets) == 1 and len(data.targets[0].observed[0]) == 2:
        return _without_fixed(data)
    if not any(target.expression for target in data.targets):
        for name in (*INPUTS, *sorted(data.fields.keys() - set(INPUTS))):
            if name in data.fields and (found := _by_repeated_input(name, data.fields[name])):
                return data.replace(targets=found[:1], notes=(*data.notes, found[1]))
    if len(data.targets) > 1:
        problem = f"there are {len(data.targets)} targets"
    elif data.targets:
        problem = f"'{data.targets[0].name}' has {len(data.targets[0].observed[0]):,} value(s)"
    else:
        problem = "the data has no labels, and no plaintext that repeats"
    raise DataError(
        f"A t-test compares two groups, but {problem}. Name labels of two values (--y), add the plaintexts of a "
        "fixed-against-random capture (--field plaintext=FILE), or give one bit as the target, such as "
        '--target "sbox(plaintext[0] ^ key[0]) & 1".'
    )


def _without_fixed(data: Dataset) -> Dataset:
    """A specific test takes the random inputs alone. All that a fixed one leaks would be put down to its bit."""
    (target,) = data.targets
    for name in fields_used(target.expression) if target.expression else ():
        if name in data.fields and (found := _by_repeated_input(name, data.fields[name])):
            others = np.flatnonzero(found[0].values)
            if np.bincount(target.codes(target.observed[0])[others], minlength=2).min() >= LEAST_TRACES:
                note = (
                    f"Left out {len(data) - len(others):,} traces of one fixed {name}, which would stand for their "
                    "group. To test them against the others, give no target."
                )
                return data.take(others).replace(notes=(*data.notes, note))
    return data


def _by_repeated_input(name: str, values: np.ndarray) -> tuple[Target, str] | None:
    """Groups and a note, if one value of the field far outnumbers any other, or there are just two."""
    if values.dtype.kind not in "iu" or values.strides[0] == 0 or not (name in INPUTS or values[0].size >= 8):
        return None
    blocks = values.reshape(len(values), -1)
    rows = np.random.default_rng(0).choice(len(blocks), min(len(blocks), SAMPLE_ROWS), replace=False)
    some = np.ascontiguousarray(blocks[np.sort(rows)])
    _, firsts, counts = np.unique(some.view(f"V{some[0].nbytes}"), return_index=True, return_counts=True)
    if (
        len(counts) < 2
        or counts.max() < LEAST_TRACES
        or (len(counts) > 2 and counts.max() < 5 * np.sort(counts)[-2])
    ):
        return None
    fixed = some[firsts[counts.argmax()]]
    others = np.concatenate([(blocks[span] != fixed).any(axis=1) for span in spans(len(blocks), 1 << 16)])
    note = (
        f"The groups come from the field '{name}': {np.count_nonzero(~others):,} traces have that of row "
        f"{others.argmin()}, and {np.count_nonzero(others):,} have {'another' if len(counts) == 2 else 'others'}."
    )
    return Target(f"fixed {name}", others.view(np.uint8)), note


def group_codes(target: Target) -> np.ndarray:
    classes, counts = target.observed
    if len(classes) < 2 or counts.min() < LEAST_TRACES:
        raise DataError(
            f"A t-test needs two groups of at least {LEAST_TRACES} traces, but those of '{target.name}' have "
            f"{' and '.join(map(str, counts))}."
        )
    return target.codes(classes)
