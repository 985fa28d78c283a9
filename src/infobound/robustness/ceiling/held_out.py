"""Points of the same classes that a job's own points do not include."""

from dataclasses import dataclass, replace

import numpy as np

from infobound.data.dataset import Dataset, require_dataset
from infobound.errors import DataError
from infobound.results.findings import Finding
from infobound.robustness.ceiling.copies import share_copied
from infobound.robustness.findings import Kind, found
from infobound.robustness.points import Points
from infobound.robustness.selection import pick_points
from infobound.robustness.threats.plain import PlainForm
from infobound.robustness.threats.threat import Threat

SHARED = 0.01


@dataclass(frozen=True, eq=False)
class HeldOut:
    """x: rows x features, in units of x / scale. labels: positions in the job's classes. sources: in words."""

    x: np.ndarray
    labels: np.ndarray
    sources: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: np.ndarray) -> "HeldOut":
        return replace(self, x=self.x[chosen], labels=self.labels[chosen])

    def into(self, form: PlainForm) -> "HeldOut":
        return replace(self, x=form.into(self.x)) if len(self) else self

    def plus(self, x: np.ndarray, labels: np.ndarray, source: str) -> "HeldOut":
        if not len(x):
            return self
        both = np.concatenate([self.x, x]), np.concatenate([self.labels, labels])
        return HeldOut(*both, (*self.sources, f"{len(x):,} {source}"), self.findings)


def matching_test(test: Dataset, data: Dataset) -> Dataset:
    """The test data with the scale and the order of columns of `data`, once it is known to be as wide."""
    if require_dataset(test).x.shape[1] != data.x.shape[1]:
        raise DataError(f"A test point has {test.x.shape[1]:,} values, but a point has {data.x.shape[1]:,}.")
    if test.scale not in (None, data.scale or 1):
        raise DataError(f"The test data has the scale {test.scale}, but the data has {data.scale or 1}.")
    places = {name: place for place, name in enumerate(test.columns)}
    if test.columns != data.columns and sorted(places) == sorted(data.columns):
        x = test.x.take_columns([places[name] for name in data.columns])
        test = test.replace(x=x, columns=data.columns, test=None)
    return test.replace(scale=data.scale, test=None)


def first_rows(data: Dataset, classes: np.ndarray, most: int | None) -> list[np.ndarray]:
    """The first rows of each of these classes, of which there may be none."""
    labels = data.only_target().values.astype(str)
    return [np.flatnonzero(labels == str(name))[:most] for name in classes]


def _shuffled_rows(data: Dataset, classes: np.ndarray, seed: int) -> list[np.ndarray]:
    random = np.random.default_rng(seed)
    return [random.permutation(rows) for rows in first_rows(data, classes, None)]


def redrawn(data: Dataset, points: Points, threat: Threat, seed: int) -> Points:
    """As many points of each class, drawn from all of its rows. A file's first rows may be its easiest."""
    shuffled = _shuffled_rows(data, points.classes, seed)
    rows = np.sort(np.concatenate([own[:count] for own, count in zip(shuffled, points.counts, strict=True)]))
    drawn = pick_points(data.take(rows), threat)[0]
    return replace(drawn, positions=rows[drawn.positions])


def test_points(
    data: Dataset, test: Dataset | None, points: Points, threat: Threat, most: int, seed: int
) -> HeldOut:
    """Draw up to `most` points a class from the test data."""
    held = HeldOut(np.empty((0, points.x.shape[1])), np.empty(0, np.intp))
    if test is not None:
        test = matching_test(test, data)
        x, labels = _read(test, [rows[:most] for rows in _shuffled_rows(test, points.classes, seed)], threat)
        if share_copied(x, points.inputs()) > SHARED:
            held = HeldOut(held.x, held.labels, findings=(found(Kind.TEST_REPEATS_DATA),))
        else:
            held = held.plus(x, labels, "test points")
    return held


def held_out(
    data: Dataset, test: Dataset | None, points: Points, threat: Threat, most: int, seed: int
) -> HeldOut:
    """The `test_points`, and then rows of `data` that were not picked, up to `most` a class."""
    held = test_points(data, test, points, threat, most, seed)
    room = most - np.bincount(held.labels, minlength=len(points.classes))
    spare = [rows[~np.isin(rows, points.positions)] for rows in _shuffled_rows(data, points.classes, seed)]
    chosen = [rows[:count] for rows, count in zip(spare, room, strict=True)]
    return held.plus(*_read(data, chosen, threat), "further rows of the data")


def _read(data: Dataset, rows: list[np.ndarray], threat: Threat) -> tuple[np.ndarray, np.ndarray]:
    counts = list(map(len, rows))
    if np.count_nonzero(counts) < 2:  # One class alone says nothing about a classifier.
        return np.empty((0, data.x.shape[1])), np.empty(0, np.intp)
    chosen, labels = np.concatenate(rows), np.repeat(np.arange(len(rows)), counts)
    order = np.argsort(chosen)
    points = pick_points(data.take(chosen[order]), threat)[0]
    return points.inputs(), labels[order][points.positions]
