"""Reading saved results."""

import json
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import cattrs
import numpy as np

from infobound.checks import one_of
from infobound.errors import DataError
from infobound.results import views
from infobound.results.findings import Finding
from infobound.results.result import COLLECTION, FORMAT, Result, plain
from infobound.runtime.output import PathLike

CHARTS = {chart.__name__: chart for chart in typing.get_args(views.Chart)}
JSON_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", int: "a whole number"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SavedResult(Result):
    """A result read from its JSON form. It shows, plots and saves as the original did."""

    stored: Mapping[str, Any]
    stored_view: views.View
    stored_parts: tuple[Result, ...]

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.stored["kind"]

    @property
    def unit(self) -> str:  # type: ignore[override]
        return self.stored["unit"]

    @property
    def parts(self) -> tuple[Result, ...]:
        return self.stored_parts

    def records(self) -> list[dict[str, Any]]:
        return self.stored["results"]

    def view(self) -> views.View:
        return self.stored_view

    def to_dict(self) -> dict[str, Any]:
        return {**self.stored, "settings": plain(self.settings), "notes": list(self.notes)}


def load_result(path: PathLike) -> Result:
    """Read the result that `Result.save` or a command's `--json` wrote.

    path: a JSON file.

    Returns a `Result` that shows, plots and saves as the original did.

    >>> floor = ib.loss_floor(ib.Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1]), ib.Threat("l2", 0.5))
    >>> floor.save("floor.json")
    >>> ib.load_result("floor.json").conclusion == floor.conclusion
    True
    """
    results = load_results(path)
    if len(results) != 1:
        raise DataError(f"{path} holds {len(results)} results. Read them with load_results.")
    return results[0]


def load_results(path: PathLike) -> list[Result]:
    """Read every result in a file: one, or the several of a command such as `demo --json`.

    path: a JSON file.

    Returns a list of results.

    >>> floor = ib.loss_floor(ib.Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1]), ib.Threat("l2", 0.5))
    >>> floor.save("floor.json")
    >>> [result.kind for result in ib.load_results("floor.json")]
    ['floor']
    """
    advice = "Save one with a command's --json option, or with Result.save."
    try:
        stored = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not one whole JSON object ({error}). {advice}") from error
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int) or "kind" not in stored:
        raise DataError(f"{path} is not a saved result. {advice}")
    if stored["format"] > FORMAT:
        raise DataError(
            f"{path} has format {stored['format']}, but this release reads up to format {FORMAT}. "
            "Upgrade infobound to read it."
        )
    try:
        entries = _expect(stored["results"], list) if stored["kind"] == COLLECTION else [stored]
        return [_restore(entry) for entry in entries]
    except KeyError as error:
        raise DataError(f"The saved result {path} is damaged: it lacks {error}. {advice}") from error
    except (TypeError, ValueError, OverflowError, RecursionError, cattrs.errors.CattrsError) as error:
        raise DataError(f"The saved result {path} is damaged: {error}. {advice}") from error


def _restore(stored: Any) -> SavedResult:
    for key, kind in {"kind": str, "unit": str, "version": str, "settings": dict, "results": list}.items():
        _expect(_expect(stored, dict)[key], kind)
    json.dumps(stored, allow_nan=False)  # Python's reader also takes NaN and 1e999, which are not JSON.
    for entry in stored["settings"].values():
        if isinstance(entry, dict):
            _reader.structure(_expect(entry.get("files", []), list), list[str])
    return SavedResult(
        stored=stored,
        stored_view=_reader.structure(stored["view"], views.View),
        stored_parts=tuple(map(_restore, _expect(stored.get("parts", []), list))),
        settings=stored["settings"],
        notes=_reader.structure(_expect(stored["notes"], list), tuple[str, ...]),
        diagnostics=tuple(map(_finding, _expect(stored.get("diagnostics", []), list))),
        version=stored["version"],
    )


def _finding(stored: Any) -> Finding:
    return Finding(**{**_expect(stored, dict), "voids": tuple(_expect(stored["voids"], list))})


def _expect(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"it has {json.dumps(value)[:40]} in place of {JSON_NAMES.get(kind, 'a number')}")
    return value


def _number(value: Any, _: Any = None) -> float:
    if value is not None:
        float(_expect(value, int | float))  # Refuses a whole number that no float can hold.
    return math.nan if value is None else value


def _array(values: Any, kind: Any) -> np.ndarray | None:
    return None if values is None and kind == views.Numbers | None else np.array(_expect(values, list), float)


def _word(word: Any, kind: Any) -> str:
    one_of("a word", word, typing.get_args(kind))
    return word


def _part(stored: Any, kind: Any) -> Any:
    kind = CHARTS[stored["type"]] if kind == views.Chart else kind
    part = _reader.structure_attrs_fromdict(_expect(stored, dict), kind)
    if not _is_consistent(part):
        raise ValueError(f"the parts of a {kind.__name__} do not fit together")
    return views.Picture(part.caption, part.pixels.astype(np.uint8)) if kind is views.Picture else part


# The inverse of `plain`, led by the views' own annotations, so that the renderers meet no other types.
_reader = cattrs.BaseConverter(detailed_validation=False)
_reader.register_structure_hook_func(is_dataclass, _part)
_reader.register_structure_hook_func(lambda kind: typing.get_origin(kind) is typing.Literal, _word)
_HOOKS: dict[Any, Any] = {
    **dict.fromkeys([str, bool, int], _expect),
    **dict.fromkeys([np.ndarray, views.Numbers, views.Numbers | None], _array),
    float: _number,
    views.Cell: lambda cell, _: cell if isinstance(cell, str | None) else _number(cell),
    views.Chart: _part,
}
for _kind, _hook in _HOOKS.items():
    _reader.register_structure_hook(_kind, _hook)


def _is_consistent(part: Any) -> bool:
    match part:
        case views.Column(decimals=decimals, digits=digits):
            return all(
                type(each) is int and 0 <= each <= 20
                for each in (0 if decimals is None else decimals, digits)
            )
        case views.Table(columns=columns, rows=rows):
            return bool(columns) and all(len(row) == len(columns) for row in rows)
        case views.Series(x=x, y=y, low=low, high=high):
            return np.ndim(x) == 1 and all(
                np.shape(v) == np.shape(x) for v in (y, low, high) if v is not None
            )
        case views.IntervalChart(labels=labels, low=low, high=high, point=point):
            return len(labels) == len(low) == len(high) == len(point)
        case views.HeatMap(labels=labels, values=values):
            return values.shape == (len(labels), len(labels))
        case views.Picture(pixels=pixels):
            is_image = pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,)) and pixels.size > 0
            return is_image and bool(((pixels >= 0) & (pixels <= 255)).all())
    return True
