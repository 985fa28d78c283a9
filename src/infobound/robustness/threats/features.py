"""Naming features: those that are fixed, and those with a budget or a box of their own."""

import difflib
import math
import numbers
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.robustness.threats.budgets import exact_fraction

Key = str | int  # A column's name, a position among a point's values, or "A:B" for those from A to B - 1.
_RANGE = re.compile(r"(\d+)(?::(\d+))?")


def read_fixed(fixed: Any) -> tuple[Key, ...]:
    """From "a,b", names and positions, or a mask in the shape of a point."""
    if fixed is None:
        return ()
    if isinstance(fixed, str):
        fixed = fixed.split(",")
    elif isinstance(fixed, numbers.Integral):
        fixed = [fixed]
    elif not isinstance(fixed, Iterable):
        raise DataError(f"The fixed features (--fixed) are names, positions or a mask, not {fixed!r}.")
    elif (flags := _flags(fixed)) is not None:
        fixed = [key for key, flag in flags.items() if flag]
    elif isinstance(fixed, Mapping):
        raise DataError("A mapping of fixed features (--fixed) gives True or False for each.")
    elif (listed := np.asarray(fixed := fixed if hasattr(fixed, "shape") else list(fixed))).dtype == bool:
        fixed = np.flatnonzero(listed).tolist()
    elif listed.dtype.kind in "iuf" and listed.size > 2 and np.isin(listed, (0, 1)).all():
        raise DataError(
            "The fixed features (--fixed) are all 0 or 1. Give a mask as booleans, or each position once."
        )
    elif hasattr(fixed, "shape"):
        fixed = listed.tolist()
    return tuple(dict.fromkeys(_key(key, "--fixed") for key in fixed))


def _by_name(given: Any) -> dict[Any, Any] | None:
    """A mapping, or a pandas Series whose index holds names. Their order need not be that of the features."""
    items = dict(given.items()) if hasattr(given, "items") else {}
    return items if isinstance(given, Mapping) or any(isinstance(key, str) for key in items) else None


def _flags(fixed: Any) -> dict[Any, Any] | None:
    named = _by_name(fixed)
    return (
        named
        if named is not None and all(isinstance(flag, bool | np.bool_) for flag in named.values())
        else None
    )


def read_feature_budgets(budgets: Any) -> tuple[tuple[Key, Fraction], ...]:
    """From "a=2,b=500", a mapping or its items, or one number a feature."""
    if budgets is None:
        return ()
    pairs = _pairs(budgets, "--feature-budgets", "age=2,income=500")
    if pairs is None:
        values = np.asarray(budgets).ravel()
        known = {value: _budget(value) for value in set(values)}
        return tuple(enumerate(known.get(value) or _budget(value) for value in values))
    return tuple((key, _budget(value)) for key, value in pairs)


def names_features(box: Any) -> bool:
    """Whether a box is given feature by feature."""
    if isinstance(box, str):
        return "=" in box
    return isinstance(box, Mapping) or (
        isinstance(box, Iterable) and any(np.ndim(end) or _by_name(end) for end in box)
    )


def read_feature_boxes(boxes: Any) -> tuple[tuple[Key, tuple[float, float]], ...]:
    """From "a=0:1,b=18:90", a mapping or its items, or (lows, highs)."""
    if boxes is None:
        return ()
    pairs = _pairs(_named_ends(boxes), "--box", "age=18:90,ratio=0:1")
    if pairs is None:
        try:
            lows, highs = np.broadcast_arrays(*boxes)
        except ValueError as error:
            raise DataError("A box for each feature is (lows, highs), with one number a feature.") from error
        pairs = list(enumerate(zip(lows.ravel().tolist(), highs.ravel().tolist(), strict=True)))
    return tuple((key, _interval(key, ends)) for key, ends in pairs)


def _named_ends(boxes: Any) -> Any:
    """(lows, highs) as a mapping from names, if either has names, as a DataFrame's min() and max() do."""
    if not isinstance(boxes, list | tuple) or len(boxes) != 2:
        return boxes
    named = list(map(_by_name, boxes))
    if not any(named) or any(own is None and np.ndim(end) for own, end in zip(named, boxes, strict=True)):
        return boxes
    return {
        key: tuple(end if own is None else own.get(key) for own, end in zip(named, boxes, strict=True))
        for keys in filter(None, named)
        for key in keys
    }


def implied_width(fixed: Any, budgets: Any, boxes: Any) -> int | None:
    """The number of features for which a mask, or an array of budgets or boxes, was made."""
    widths = set()
    if fixed is not None and _flags(fixed) is None and (mask := np.asarray(fixed)).dtype == bool:
        widths.add(mask.size)
    if budgets is not None and _pairs(budgets, "", "") is None:
        widths.add(np.asarray(budgets).size)
    if boxes is not None and _pairs(_named_ends(boxes), "", "") is None:
        widths.add(np.broadcast(*boxes).size)
    if len(widths) > 1:
        raise DataError(
            f"The threat's mask and arrays differ in size: {', '.join(map(str, sorted(widths)))}."
        )
    return widths.pop() if widths else None


def positions(key: Key, columns: Sequence[str], width: int, option: str, text: Collection[str] = ()) -> range:
    """Where a feature is among a point's `width` values. A column's name wins over a number."""
    if isinstance(key, str) and key in columns:
        return range(columns.index(key), columns.index(key) + 1)
    if match := _RANGE.fullmatch(str(key)):
        found = range(int(match[1]), int(match[2] or int(match[1]) + 1))
        if not found or found.stop > width:
            raise DataError(f"A point has the features 0 to {width - 1}, so there is no {key} ({option}).")
        return found
    if key in text:
        raise DataError(f"The column '{key}' holds text, which can only be fixed. Leave it out of {option}.")
    known = [*columns, *text]
    if not known:
        raise DataError(
            f"The data's features have no names, so '{key}' ({option}) must be a position from 0."
        )
    near = difflib.get_close_matches(str(key), known, 8, 0)
    raise DataError(f"The data has no feature '{key}' ({option}). The nearest names are {', '.join(near)}.")


def in_words(keys: Sequence[Key], word: Callable[[Key], str] = str) -> str:
    if len(keys) > 6 or not all(isinstance(key, str) and not _RANGE.fullmatch(key) for key in keys):
        count = sum(len(positions(key, (), 2**63, "")) if _RANGE.fullmatch(str(key)) else 1 for key in keys)
        return f"{count:,} feature{'s' * (count != 1)}"
    *first, last = map(word, keys)
    return f"{', '.join(first)} and {last}" if first else last


def _key(key: Any, option: str) -> Key:
    if isinstance(key, str) and key.strip():
        return key.strip()
    if isinstance(key, numbers.Integral) and not isinstance(key, bool) and int(key) >= 0:
        return int(key)
    raise DataError(f"A feature ({option}) is a name or a position from 0, not {key!r}.")


def _pairs(given: Any, option: str, example: str) -> list[tuple[Key, Any]] | None:
    """The (feature, value) pairs, or None if `given` is plain numbers."""
    if isinstance(given, str):
        parts = [part.rpartition("=") for part in given.strip().rstrip(",").split(",")]
        if not all(key.strip() for key, _, _ in parts):
            raise DataError(f"Write {option} as in {example}, not '{given}'.")
        items: Iterable[Any] = [(key, value) for key, _, value in parts]
    elif hasattr(given, "items"):
        items = given.items()
    elif isinstance(given, list | tuple) and all(map(_is_item, given)):
        items = given
    elif isinstance(given, Iterable):
        return None
    else:
        raise DataError(f"Give {option} for each feature, as in {example}, not {given!r}.")
    pairs = [(_key(key, option), value) for key, value in items]
    if len(dict(pairs)) < len(pairs):
        raise DataError(f"A feature is named twice in {option}.")
    return pairs


def _is_item(item: Any) -> bool:
    """Two bare numbers are a row of an array, and no (feature, value)."""
    is_pair = isinstance(item, list | tuple) and len(item) == 2
    return is_pair and isinstance(item[0], Key) and isinstance(item[1], str | Fraction | list | tuple)


def _budget(value: Any) -> Fraction:
    budget = exact_fraction(value, "A feature's budget (--feature-budgets)")
    if budget != 0 and not 1e-100 <= budget <= 1e100:
        raise DataError(f"A feature's budget must be 0, or from 1e-100 to 1e100, not {value}.")
    return budget


def _interval(key: Key, ends: Any) -> tuple[float, float]:
    try:
        low, high = ends.split(":") if isinstance(ends, str) else ends
        low, high = (
            (-math.inf if low in (None, "") else float(low)),
            (math.inf if high in (None, "") else float(high)),
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not low <= high:
        raise DataError(f"The box of the feature {key} must be LOW:HIGH with LOW at most HIGH, not {ends!r}.")
    return low, high
