"""A user's own conflict graph, for threats that are not norm balls."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import Target, check_spellings, clean_labels
from infobound.errors import DataError
from infobound.robustness.checker.proof import EdgeList, Relation
from infobound.robustness.conflicts.base import Conflicts
from infobound.robustness.conflicts.graph import ConflictGraph
from infobound.robustness.conflicts.graph_files import Read, graph_in, vertex_values
from infobound.robustness.points import Sample


class GraphConflicts(Conflicts[Sample]):
    """The `edges` (m x 2) between so many `vertices` that join two classes of the `points`, whose rows they name."""

    def __init__(self, points: Sample, edges: np.ndarray, vertices: int) -> None:
        places = np.full(vertices, -1)
        places[points.rows] = np.arange(len(points))
        first, second = places[edges.T]
        kept = (first >= 0) & (second >= 0) & (points.labels[first] != points.labels[second])
        self.points, self._pairs = points, np.column_stack([first[kept], second[kept]])

    def graphs(self) -> Iterator[list[ConflictGraph]]:
        yield [ConflictGraph.from_edges(self.points.labels, *self._pairs.T)]

    def take(self, chosen: np.ndarray) -> Self:
        rows = self.points.rows
        return type(self)(self.points.take(chosen), rows[self._pairs], rows.max() + 1)

    def relation(self) -> Relation:
        return EdgeList(self._pairs, len(self.points))


def read_graph(graph: Any, labels: Any) -> tuple[np.ndarray, Target, Read]:
    """Edges (m x 2) between vertices counted from 0, each vertex's label, and the files and notes of both."""
    if isinstance(labels, Dataset):
        labelling = Read(labels.only_target().values, labels.files)
    else:
        labelling = vertex_values(labels, "labels")
    given = graph_in(Path(graph)) if isinstance(graph, str | os.PathLike) else Read(graph)
    graph, labels = given.values, labelling.values
    both = Read(None, given.files + labelling.files, given.notes + labelling.notes)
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
    check_spellings(target := Target("labels", clean_labels(labels.ravel(), "labels")))
    return _checked_edges(edges, len(labels)), target, both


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
