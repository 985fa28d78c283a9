"""Training targets from a floor: what the optimal classifier says about each point."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.robustness.points import Sample
from infobound.robustness.solvers.solution import Optimum
from infobound.runtime.output import PathLike, atomic_output

FORMAT = 1
ARRAYS = ("rows", "labels", "classes", "probabilities", "clipped")  # The keys of a .npz file.
CLIPPED = 0.6


@dataclass(frozen=True, eq=False)
class SoftLabels:
    """One row a point, and one column for each of `classes`. `np.asarray` gives `probabilities`.

    rows: each point's row number in the source. labels: the position of its own class in `classes`.
    probabilities: q for its own class; the rest goes to the classes that it conflicts with, by dual weight.
    clipped: the same with each q of at most a half raised to 0.6, so that the true class stays ahead.
    """

    rows: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    clipped: np.ndarray

    @classmethod
    def of(cls, points: Sample, optimum: Optimum) -> "SoftLabels":
        own = np.arange(len(points)), points.labels
        others = np.zeros((len(points), len(points.classes)))
        point, partner, weight = partners(optimum)
        np.add.at(others, (point, points.labels[partner]), weight)
        others[others.sum(axis=1) == 0] = 1
        others[own] = 0
        others /= others.sum(axis=1, keepdims=True)

        def spread(q: np.ndarray) -> np.ndarray:
            targets = others * (1 - q)[:, None]
            targets[own] = q
            return targets

        q = np.minimum(optimum.q, 1)
        return cls(
            points.rows, points.labels, points.classes, spread(q), spread(np.where(q > 0.5, q, CLIPPED))
        )

    @property
    def are_hard(self) -> bool:
        """Whether each point's own class has all of the probability, as it has where no points conflict."""
        return bool((self.probabilities[np.arange(len(self)), self.labels] == 1).all())

    def __len__(self) -> int:
        return len(self.rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.probabilities, dtype, copy=copy)

    def save(self, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
        """Write the arrays to a .npz file, or a table in row order to a .csv file."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".npz", ".csv"):
            raise DataError(f"Soft labels are saved as .npz or .csv, not as {path}.")
        with atomic_output(path, inputs) as draft:
            if suffix == ".npz":
                with draft.open("wb") as file:
                    np.savez_compressed(file, format=FORMAT, **{key: getattr(self, key) for key in ARRAYS})
                return
            with draft.open("w", newline="", encoding="utf-8") as text:
                self._write_table(csv.writer(text, quoting=csv.QUOTE_NONNUMERIC))

    def _write_table(self, writer: Any) -> None:
        names = [_printable(name) if isinstance(name, str) else name for name in self.classes.tolist()]
        writer.writerow(["row", "label", *(f"{kind}_{name}" for kind in ("p", "clipped") for name in names)])
        # A spreadsheet would run such a name as a formula.
        names = [
            f"'{name}" if isinstance(name, str) and name.lstrip().startswith(tuple("=+-@")) else name
            for name in names
        ]
        for point in np.argsort(self.rows, kind="stable"):
            targets = (*self.probabilities[point].tolist(), *self.clipped[point].tolist())
            writer.writerow([int(self.rows[point]), names[self.labels[point]], *targets])


def _printable(name: str) -> str:
    """Control characters as escapes: they could break a row, or command the terminal that shows the file."""
    return "".join(
        letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in name
    )


def partners(optimum: Optimum) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each ordered pair of members of each weighted set, as arrays (point, partner, weight)."""
    sets = optimum.constraints
    points, others, weights = [], [], []
    for members, z in ((sets.pairs, sets.pair_weights), (sets.hyperedges, sets.hyperedge_weights)):
        for first, second in np.argwhere(~np.eye(members.shape[1], dtype=bool)):
            present = members[:, max(first, second)] >= 0
            points.append(members[present, first])
            others.append(members[present, second])
            weights.append(z[present])
    return np.concatenate(points), np.concatenate(others), np.concatenate(weights)
