"""Columns of Python objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from infobound.data.formats.tensors import as_array
from infobound.data.pictures import Pictures, cell_content, is_picture
from infobound.errors import DataError


def plain(value: Any) -> Any:
    if hasattr(value, "detach"):
        return as_array(value)
    if isinstance(value, np.ndarray) and value.dtype.hasobject and value.size:  # Arrow's nested lists.
        return np.array(list(map(plain, value)))
    return value


def pictures(name: str, cells: Sequence[Any], decode: Any = None) -> Pictures:
    """`decode` opens an image that a cell names only by its path."""

    def place(row: int) -> str:
        return f"row {row} of the column '{name}'"

    def load(row: int) -> Any:
        on_disk = decode is not None and cells[row] is not None and cells[row]["bytes"] is None
        return decode(cells[row]) if on_disk else cell_content(cells[row], place(row))

    return Pictures(len(cells), load, place)


def from_cells(name: str, cells: Any) -> Any:
    """Numbers, rows of numbers or pictures where the cells are such, and else the cells as they are."""
    first = next((cell for cell in cells if cell is not None), None)
    if is_picture(first):
        return pictures(name, cells)
    if isinstance(first, list | tuple | np.ndarray) or hasattr(first, "detach"):
        rows = list(map(plain, cells))
        if np.asarray(rows[0]).dtype.kind in "biuf":
            for row in (row for row, values in enumerate(rows) if np.shape(values) != np.shape(rows[0])):
                raise DataError(
                    f"The rows of '{name}' differ in size: row 0 has the shape {np.shape(rows[0])}, and row "
                    f"{row} {np.shape(rows[row])}. A distance needs one size, so resize, crop or pad them."
                )
            return np.array(rows)
    elif isinstance(first, int | float | np.number | np.bool_):
        numbers = np.array([np.nan if cell is None else cell for cell in cells])
        if numbers.dtype.kind in "biuf":
            return numbers
    return np.fromiter(cells, object, len(cells))
