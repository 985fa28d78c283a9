"""A file or an array for each of two groups, as one set whose labels tell them apart."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.formats import names
from infobound.data.formats.contents import Array
from infobound.data.formats.memory.reader import is_in_memory
from infobound.data.formats.views import joined
from infobound.data.labels import Target
from infobound.data.loading.inference.columns import in_same_order
from infobound.data.loading.load import load, part_spec
from infobound.data.loading.part import open_sources
from infobound.data.matrix import Matrix
from infobound.errors import DataError

FIXED, RANDOM = {"fixed", "fix"}, {"random", "rand", "rnd"}


def _two_arrays(source: Any, x: str | Sequence[str] | None) -> list[str]:
    """The arrays that `x` names, or else those named as fixed and as random traces."""
    contents = open_sources(part_spec(source))[0][0]
    if contents.holds == "columns":
        return []
    if x is not None:
        return x.split(",") if isinstance(x, str) else list(x)
    words = {name: set(names.column_identifier(name).split("_")) for name in contents.arrays}
    free = [name for name in words if words[name].isdisjoint((*names.COMMON, *names.LABELS))]
    fixed, random = ([name for name in free if words[name] & kind] for kind in (FIXED, RANDOM))
    return fixed + random if len(fixed) == 1 else []


def are_two_groups(sources: Sequence[Any], x: str | None) -> bool:
    try:
        return len(sources) == 2 or (len(sources) == 1 and len(_two_arrays(sources[0], x)) == 2)
    except DataError:
        return False


def _title(source: Any, otherwise: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


def load_groups(first: Any, second: Any = None, **options: Any) -> Dataset:
    """Two groups of traces, such as those of a fixed and of random inputs, as one set for `ttest`.

    first, second: each an array, a file, a folder or a pattern. Or one source alone with both arrays, which are
        named "fixed" and "random", or by x=("a", "b").
    options: those of `load`, which hold for each group.

    Returns a `Dataset` with the first group's rows and then the second's, and the labels 0 and 1.

    >>> fixed, random = np.random.default_rng(0).normal(size=(2, 500, 40))
    >>> fixed[:, 20] += 1
    >>> ib.ttest(ib.load_groups(fixed, random), independent=True)[1].samples.tolist()
    [20]
    """
    if stated := [name for name in options if name in ("y", "target") or name.startswith("test")]:
        raise DataError(f"The groups are the labels, and have no test part. Leave out {stated[0]}.")
    if second is not None:
        titles = [_title(first, "the first"), _title(second, "the second")]
        one, other = (load(source, **options) for source in (first, second))
        if twice := set(one.files) & set(other.files) - set(map(str, options.get("fields", {}).values())):
            raise DataError(f"{min(twice)} is named twice. Give each group its own files.")
    elif len(titles := _two_arrays(first, options.get("x"))) == 2:
        others = {name: value for name, value in options.items() if name != "x"}
        one, other = (load(first, x=name, **others) for name in titles)
    else:
        raise DataError(
            'Give a source for each group, or name two arrays of one, as in x=("fixed", "random").'
        )
    groups = one, other = one, _like(other, one, titles)
    is_held = is_in_memory(first) and (second is None or is_in_memory(second))
    arrays = [Array(each.x.shape, each.x.dtype, partial(_itself, each.x), is_held) for each in groups]
    x = Matrix(joined(arrays).stored(" and ".join(titles)))
    x.title = " and ".join(dict.fromkeys(str(each.x.title) for each in groups))
    labels = np.repeat(np.arange(2, dtype=np.uint8), [len(one), len(other)])
    note = f"The groups are {titles[0]} ({len(one):,} traces) and {titles[1]} ({len(other):,})."
    data = Dataset(
        x,
        scale=one.scale,
        columns=one.columns,
        files=list(dict.fromkeys([*one.files, *other.files])),
        notes=list(dict.fromkeys([note, *one.notes, *other.notes])),
    )
    return data.replace(targets=(Target("group", labels, source=" against ".join(titles)),))


def _itself(x: Matrix) -> Matrix:
    return x


def _like(other: Dataset, one: Dataset, titles: Sequence[str]) -> Dataset:
    """The second group, with its samples as the first has them. Any other difference would pass for a leak."""
    if other.x.shape[1] != one.x.shape[1]:
        raise DataError(
            f"The traces of {titles[0]} have {one.x.shape[1]:,} samples, but those of {titles[1]} have "
            f"{other.x.shape[1]:,}. Each group needs the same. A file of labels goes after --y."
        )
    if other.x.dtype != one.x.dtype:
        note = f"The groups differ in type ({one.x.dtype}, {other.x.dtype}). Check that they share one scale."
        other = other.replace(notes=(*other.notes, note))
    if not (one.columns and other.columns):
        return other
    order = list(map(other.columns.index, in_same_order(list(other.columns), one.columns, titles[1])))
    return other.replace(x=other.x.take_columns(order), test=None)
