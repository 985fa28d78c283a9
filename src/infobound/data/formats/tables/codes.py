"""Codes such as 01 and 1, which only their spelling tells apart."""

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

_PADDED = re.compile(r"\t0[0-9]")


class Paddings:
    """Where a table's whole numbers have zeros in front."""

    def __init__(self) -> None:
        self._rows: defaultdict[int, defaultdict[str, array[int]]] = defaultdict(
            lambda: defaultdict(lambda: array("I"))
        )

    def note(self, row: int, positions: Sequence[int], cells: Sequence[str], joined: str) -> None:
        """`joined` is the `cells` with tabs between them, and clears most rows at a glance."""
        if _PADDED.search(f"\t{joined}"):
            for position, cell in zip(positions, map(str.strip, cells), strict=True):
                if len(cell) > 1 and cell[0] == "0" and cell.isdecimal():
                    self._rows[position][cell].append(row)

    def codes(self, position: int, values: np.ndarray) -> np.ndarray | None:
        """A column of whole numbers as text, if one of them is written with more zeros in some rows than in others."""
        if not (padded := self._rows.get(position)) or not (values == np.round(values)).all():
            return None
        numbers, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        if all(counts[places[rows[0]]] == len(rows) for rows in padded.values()):
            return None
        cells = np.array([f"{number:.0f}" for number in numbers], object)[places]
        for cell, rows in padded.items():
            cells[np.asarray(rows)] = cell
        return cells.astype(str)
