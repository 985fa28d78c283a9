"""The floor of a user's own conflict graph, for threats that are not norm balls."""

import os
import re
import zipfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from infobound.checks import check_confidence
from infobound.data.dataset import Dataset
from infobound.data.labels import Target, clean_labels
from infobound.data.loading.fields import given_fields
from infobound.data.matrix import Matrix
from infobound.errors import DataError
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.floor.job import Search, sample_notes, solve_budget
from infobound.robustness.floor.result import Floor
from infobound.robustness.points import Points, checked_weights, pick_rows

_SEPARATORS = re.compile(r"[\s,;\"]+")


class GivenGraph(NamedTuple):
    """Edges (m x 2) between vertices counted from 0, each vertex's label, and the files that were read."""

    edges: np.ndarray
    labels: np.ndarray
    files: tuple[str, ...]

    def pick(
        self, weights: np.ndarray, classes: Any = None, per_class: int | None = None
    ) -> tuple[Points, np.ndarray]:
        """The chosen vertices, and the conflicts among them as positions in those points."""
        names, rows, labels = pick_rows(Target("labels", self.labels), weights, classes, per_class)
        x = np.empty((len(rows), 0), np.uint8)
        points = Points(x, labels, names, weights[rows], rows, rows, Fraction(1), True, (0,), Matrix(x))
        places = np.full(len(self.labels), -1)
        places[rows] = np.arange(len(rows))
        first, second = places[self.edges.T]
        kept = (first >= 0) & (second >= 0) & (labels[first] != labels[second])
        return points, np.column_stack([first[kept], second[kept]])


def graph_floor(
    graph: Any,
    labels: Any = None,
    *,
    classes: Any = None,
    per_class: int | None = None,
    weights: Any = None,
    confidence: float = 0.95,
) -> Floor:
    """The optimal losses when the attacker can make the two ends of each edge look the same.

    graph: pairs of vertices counted from 0, in any direction and with any repeats; a SciPy sparse matrix or
        a boolean array; or a file of these (text, .npy, .npz from `scipy.sparse.save_npz`, or .mtx).
    labels: one for each vertex, as an array, a file or a Dataset. Without labels a matrix's rows are class 0
        and its columns are class 1, numbered after the rows.
    weights: one for each vertex, as an array or a file.

    Edges say nothing of larger conflict sets, so with more than two classes this is the pairwise bound.

    >>> round(graph_floor([(0, 1), (0, 2), (0, 3)], [0, 1, 1, 1]).cross_entropy, 6)
    0.562335
    """
    check_confidence(confidence)
    given = read_graph(graph, labels)
    weights, files = column_from(weights, "weights")
    points, edges = given.pick(checked_weights(weights, len(given.labels)), classes, per_class)
    entry = solve_budget(points, ConflictGraph.from_edges(points.labels, *edges.T), edges, Search())
    alike = int((given.labels[given.edges[:, 0]] == given.labels[given.edges[:, 1]]).sum())
    notes = [f"{alike:,} edges join vertices of one class. They are no conflicts, and were left out."] * bool(
        alike
    )
    settings = {
        "graph": {"files": (*given.files, *files), "vertices": len(given.labels), "edges": len(given.edges)},
        "classes": points.classes.tolist(),
        "counts": points.counts.tolist(),
        "per_class": per_class,
        "weights": weights is not None,
        "confidence": confidence,
    }
    return Floor(
        points=points,
        threat=None,
        entries=(entry,),
        confidence=confidence,
        settings=settings,
        notes=(*notes, *sample_notes(points)),
    )


def column_from(source: Any, name: str) -> tuple[Any, tuple[str, ...]]:
    """One value a vertex, read from a file if `source` names one, and the files read."""
    if not isinstance(source, str | os.PathLike):
        return source, ()
    if not Path(source).is_file():
        raise DataError(f"There is no file {source} with the {name}.")
    fields, files = given_fields({name: source})
    return fields[name], tuple(map(str, files))


def read_graph(graph: Any, labels: Any) -> GivenGraph:
    labels, files = (
        (labels.only_target().values, labels.files)
        if isinstance(labels, Dataset)
        else column_from(labels, "labels")
    )
    if isinstance(graph, str | os.PathLike):
        graph, files = _read_file(Path(graph)), (os.fspath(graph), *files)
    if not hasattr(graph, "tocoo"):
        try:
            graph = np.asarray(list(graph) if isinstance(graph, Iterator | set) else graph)
        except ValueError as error:
            raise DataError("Each edge must be a pair of vertex numbers.") from error
    wide = graph.ndim == 2 and graph.shape[0] == graph.shape[1] > 2
    if hasattr(graph, "tocoo") or (graph.ndim == 2 and graph.dtype == bool) or wide:
        edges, labels = _matrix_edges(graph, labels)
    elif labels is None:
        raise DataError("An edge list needs every vertex's label (--labels), since some may have no edge.")
    else:
        edges = graph.reshape(0, 2) if graph.size == 0 else graph
    labels = np.asarray(labels)
    if labels.ndim == 0 or labels.size != len(labels) or labels.size == 0:
        raise DataError(f"Give one label for each vertex, not an array of the shape {labels.shape}.")
    return GivenGraph(_checked_edges(edges, len(labels)), clean_labels(labels.ravel(), "labels"), files)


def _matrix_edges(matrix: Any, labels: Any) -> tuple[np.ndarray, Any]:
    height, width = matrix.shape
    first, second = (index.astype(np.int64) for index in matrix.nonzero())
    if labels is not None:
        if not height == width == len(labels):
            raise DataError(
                f"The matrix is {height:,} x {width:,}, but there are {len(labels):,} labels. Give a square "
                "matrix over all the vertices, or class 0 x class 1 without labels."
            )
        return np.column_stack([first, second]), labels
    if height == width and len(first) and not (first == second).any():
        mirrored = np.array_equal(np.sort(first * width + second), np.sort(second * width + first))
        if mirrored or (first < second).all() or (first > second).all():
            raise DataError(
                "The matrix is symmetric or triangular, so it seems to join vertices of any class. Give "
                "their labels (--labels). If its rows and columns are the two classes, give an edge list."
            )
    return np.column_stack([first, second + height]), np.repeat([0, 1], [height, width])


def _checked_edges(edges: np.ndarray, vertices: int) -> np.ndarray:
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iuf":
        raise DataError(
            f"The edges must be m x 2 vertex numbers, not {edges.shape} of the type {edges.dtype}."
        )
    broken = np.flatnonzero(~((edges >= 0) & (edges < vertices) & (edges == np.floor(edges))).all(axis=1))
    if len(broken):
        first, second = edges[broken[0]].tolist()
        raise DataError(
            f"Edge {broken[0]} joins {first} and {second}, but the {vertices:,} labels name the vertices "
            f"0 to {vertices - 1}. Vertices are counted from 0."
        )
    return edges.astype(np.int64)


def _read_file(path: Path) -> Any:
    if not path.is_file():
        raise DataError(f"There is no graph file {path}.")
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False)
        if path.suffix.lower() == ".npz":
            from scipy.sparse import load_npz

            return load_npz(path)
        if path.suffix.lower() == ".mtx":
            from scipy.io import mmread

            return mmread(path)
        with path.open(encoding="utf-8-sig") as lines:
            return np.fromiter(_text_edges(lines), np.dtype((np.int64, 2)))
    except (ValueError, OverflowError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} cannot be read as a graph: {error}. Give UTF-8 text with two vertex numbers a line, an "
            "m x 2 .npy, a .npz from scipy.sparse.save_npz, or a .mtx."
        ) from error


def _text_edges(lines: Iterator[str]) -> Iterator[tuple[int, int]]:
    """Skips comments, blank lines and one heading. A third column might be an index, so it is refused."""
    started = False
    for number, line in enumerate(lines, 1):
        cells = [cell for cell in _SEPARATORS.split(line.partition("#")[0]) if cell not in ("", "{}")]
        if not cells or cells[0].startswith("%"):
            continue
        heading, started = not started and all(cell[0].isalpha() for cell in cells), True
        if heading:
            continue
        try:
            first, second = map(float, cells)
        except ValueError:
            first = second = 0.5
        if not (first.is_integer() and second.is_integer()):
            raise ValueError(f"line {number} is not two vertex numbers")
        yield int(first), int(second)
