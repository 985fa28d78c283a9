"""The points that cost the most, and the points that they collide with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.results.views import Gallery, Picture
from infobound.robustness.floor.soft_labels import partners
from infobound.robustness.points import Points, Sample
from infobound.robustness.solvers.solution import Optimum

PARTNERS = 4
MAX_SIDE = 64


@dataclass(frozen=True)
class HardPoint:
    """A row, its optimal probability, and the rows that hold it down, by falling dual weight."""

    row: int
    label: Any
    q: float
    collides_with: tuple[int, ...]


def _hardest(optimum: Optimum, count: int) -> list[list[int]]:
    """The positions of the points of least q, each followed by its partners."""
    point, partner, weight = partners(optimum)
    groups = []
    for hard in np.argsort(optimum.q, kind="stable")[:count].tolist():
        own = np.flatnonzero(point == hard)
        others = dict.fromkeys(partner[own[np.argsort(-weight[own], kind="stable")]].tolist())
        if others:
            groups.append([hard, *others])
    return groups


def hardest_points(points: Sample, optimum: Optimum, count: int) -> list[HardPoint]:
    return [
        HardPoint(
            int(points.rows[hard]),
            points.classes[points.labels[hard]].item(),
            float(optimum.q[hard]),
            tuple(points.rows[others].tolist()),
        )
        for hard, *others in _hardest(optimum, count)
    ]


def hardest_gallery(title: str, points: Sample, optimum: Optimum, count: int) -> Gallery | None:
    """Pictures of the hardest points and their partners, or None when the points are not images."""
    groups = [group[: 1 + PARTNERS] for group in _hardest(optimum, count)]
    if not groups or not isinstance(points, Points) or _as_image(points.x[0], points.item_shape) is None:
        return None
    shown = points.x[np.concatenate(groups)]
    full_range = points.scale == 255 and shown.dtype == np.uint8
    low, high = (0.0, 255.0) if full_range else (shown.min(), shown.max())

    def picture(point: int) -> Picture:
        grey = (points.x[point].astype(np.float64) - low) / ((float(high) - float(low)) or 1)
        pixels: Any = _as_image(np.rint(255 * grey).astype(np.uint8), points.item_shape)
        name = points.classes[points.labels[point]]
        return Picture(f"row {points.rows[point]}, class {name}, q {optimum.q[point]:.3f}", pixels)

    return Gallery(title, [list(map(picture, group)) for group in groups])


def _as_image(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Height x width, with three channels last if in colour, and thinned so that a report stays small."""
    image = values.reshape(shape).squeeze()
    if image.ndim == 3 and image.shape[0] == 3 != image.shape[2]:
        image = image.transpose(1, 2, 0)
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)) or min(image.shape[:2]) < 4:
        return None
    step = -(-max(image.shape) // MAX_SIDE)
    return image[::step, ::step]
