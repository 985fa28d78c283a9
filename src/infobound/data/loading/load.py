"""From files to a `Dataset`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from infobound.checks import one_of
from infobound.data.dataset import Dataset
from infobound.data.formats import names
from infobound.data.formats.raw import Stated
from infobound.data.loading.fields import slice_of
from infobound.data.loading.part import Part, PartSpec, Rows
from infobound.data.loading.request import Request
from infobound.data.sources import is_source
from infobound.data.targets.parser import fields_used, tables_used
from infobound.errors import DataError
from infobound.runtime.output import PathLike

Paths = PathLike | Sequence[PathLike]


def load(
    paths: Paths,
    *,
    x: str | None = None,
    y: Any = None,
    target: str | Sequence[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    rows: Rows | None = None,
    split: str | None = None,
    scale: float | None = None,
    dtype: Any = None,
    width: int | None = None,
    test: Paths | None = None,
    test_rows: Rows | None = None,
    test_fields: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open a file, a folder, a pattern, or several as one set. The values stay on disk until a job reads them.

    paths: one or several.
    x: the array (or a table's columns) that holds the values; not needed for a known layout.
    y: the labels: the name of an array, column or field, a file, or an array.
    target: expressions over the fields, in place of `y`, such as "hw(sbox(plaintext[0] ^ key[0]))".
    fields: more metadata by name, each an array, bytes, hex text, a file, or a slice such as "data[32:48]".
    rows: a slice or "A:B", counted in the file, padding included.
    split: "train" or "test", for one part alone of a source that has both.
    scale: budgets are in units of x / scale. IDX and CIFAR-10 imply 255.
    dtype, width: the type of a sample and the number in a trace, for raw binary files.
    test, test_rows, test_fields: the held-out part, which becomes the result's `test`. By default it is the
        source's own test part, opened on first use. `test_rows` alone takes it out of the training rows.
        Constant `fields` hold for it too, unless it has its own.

    Returns a `Dataset`. Its `describe()` names the arrays or columns that became the values and the labels.

    >>> np.save("traces.npy", np.random.default_rng(0).normal(size=(100, 50)))
    >>> np.save("textin.npy", np.random.default_rng(1).integers(256, size=(100, 16)))
    >>> ib.load("traces.npy", fields={"plaintext": "textin.npy"}, target="hw(plaintext[0])")
    <Dataset of 100 x 50 float64; targets: hw(plaintext[0])>
    """
    if is_source(paths):
        if any(option is not None for option in (rows, split, dtype, width, test, test_rows, test_fields)):
            raise DataError("Rows and parts are chosen in files only. Use the result's take() or test.")
        return Dataset(paths, y, columns=x.split(",") if x else (), scale=scale, fields=fields, target=target)
    spec = part_spec(
        paths, x=x, y=y, target=target, fields=fields, split=split, scale=scale, dtype=dtype, width=width
    )
    return with_test(Part(spec), rows=rows, test=test, test_rows=test_rows, test_fields=test_fields)


def part_spec(
    paths: Paths,
    *,
    x: str | None = None,
    y: Any = None,
    target: str | Sequence[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    split: str | None = None,
    scale: float | None = None,
    dtype: Any = None,
    width: int | None = None,
) -> PartSpec:
    if y is not None and target is not None:
        raise DataError("Give either labels (--y) or a target expression (--target), not both.")
    if split is not None:
        one_of("The split", split, ("train", "test"))
    fields = dict(fields or {})
    if given_labels := y is not None and not _names_an_array(y):
        fields["y"], y = y, "y"
    targets = (target,) if isinstance(target, str) else tuple(target or ())
    used = [name for text in targets for name in fields_used(text)] if y is None else [names.identifier(y)]
    used += [part[0] for source in fields.values() if (part := slice_of(source))]
    request = Request(
        x, y, split, tuple(used), given_labels, tuple(tables_used(targets)), Stated.checked(dtype, width)
    )
    return PartSpec(_as_paths(paths), request, targets, fields, scale)


def with_test(
    training: Part,
    *,
    rows: Rows | None = None,
    test: Paths | None = None,
    test_rows: Rows | None = None,
    test_fields: Mapping[str, Any] | None = None,
) -> Dataset:
    """The training rows, with the held-out rows as their `test`."""
    spec, chosen = training.spec, training.rows(rows)
    may_shrink = rows is None and test_rows is not None
    if test is None and test_rows is not None:
        if test_fields:
            raise DataError("With --test-rows alone the test rows share the fields of the data. Use --field.")
        held_out = training.rows(test_rows)
        return training.dataset(chosen, held_out, may_shrink).replace(test=training.dataset(held_out))

    first = training.capture
    request = replace(
        spec.request, split=None, prefers_test=True, columns=first.columns, left_out=first.left_out
    )
    test_spec = replace(spec, request=request, fields=test_fields or {}, inherited=training.constants)
    if test is not None:
        testing = Part(replace(test_spec, paths=_as_paths(test)))
        held_out = testing.rows(test_rows)
        data = training.dataset(
            chosen, held_out if testing.identity == training.identity else None, may_shrink
        )
        return data.replace(test=testing.dataset(held_out))
    if training.capture.has_test:
        return _DatasetWithSplit(training.dataset(chosen), test_spec)
    if test_fields:
        raise DataError("--test-field needs held-out traces. Name them with --test.")
    return training.dataset(chosen)


class _DatasetWithSplit(Dataset):
    """A dataset whose source has a test part, which is opened on first use."""

    def __init__(self, training: Dataset, test_spec: PartSpec) -> None:
        vars(self).update(vars(training))
        del vars(self)["test"]
        self._test_spec = test_spec
        self._folder = Path.cwd()

    @cached_property
    def test(self) -> Dataset:  # type: ignore[override]
        spec = self._test_spec
        if Path.cwd() != self._folder:
            spec = replace(spec, paths=tuple(self._folder / path for path in spec.paths))
        testing = Part(spec)
        return testing.dataset(testing.rows(None))


def _names_an_array(y: Any) -> bool:
    """Whether `y` is a name inside the data. A bare word is one even when a file is called so too."""
    if not isinstance(y, str):
        return False
    return y.isidentifier() or not (os.path.isfile(y) or y.endswith((".npy", ".csv", ".txt")))  # noqa: PTH113


def _as_paths(paths: Paths) -> tuple[Path, ...]:
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not listed or not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in listed):
        raise DataError(
            "Give the path of a file or folder, or a list of them. For arrays, use Dataset(x, y)."
        )
    return tuple(Path(os.path.expanduser(path)) for path in listed)  # noqa: PTH111 (Path raises on ~unknown)
