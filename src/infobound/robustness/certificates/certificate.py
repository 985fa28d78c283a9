"""The proof of a floor, which can be saved, and checked later without solving again."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.robustness.checker import proof as checker
from infobound.robustness.checker.proof import Bracket
from infobound.robustness.points import Points
from infobound.robustness.solvers.solution import Constraints, Optimum, Solution
from infobound.robustness.threats.threat import Threat, exact_fraction
from infobound.runtime.output import PathLike, atomic_output
from infobound.runtime.parallel import spans

FORMAT = 1
KIND = "infobound certificate"
PROGRAMS = ("cross_entropy", "error_rate")
MAX_EXPANSION = 2000  # Deflate cannot exceed about 1,030.


@dataclass(frozen=True, eq=False)
class Sample:
    """Which points a certificate is about: their rows in the source, and each one's class and weight."""

    rows: np.ndarray
    labels: np.ndarray
    classes: tuple[Any, ...]
    weights: np.ndarray
    scale: float | None

    @classmethod
    def of(cls, points: Points) -> "Sample":
        scale = float(points.scale / (points.grid or 1))
        return cls(points.rows, points.labels, tuple(points.classes.tolist()), points.weights, scale)


@dataclass(frozen=True, eq=False)
class Certificate:
    """A solution at one budget, and the losses that the checker derived from it.

    `threat` is None for a user's own graph. Each `Bracket` holds the proven floor, and the loss of the
    solution's q. Arithmetic on the weights is in float64, so values are good to about 1e-14.
    """

    threat: Threat | None
    sample: Sample
    solution: Solution
    cross_entropy: Bracket
    error_rate: Bracket

    @property
    def gap(self) -> float:
        """The most, in nats, by which the best floor of this order can exceed the proven one."""
        return max(0.0, self.cross_entropy.upper - self.cross_entropy.lower)

    @property
    def error_gap(self) -> float:
        return max(0.0, self.error_rate.upper - self.error_rate.lower)

    def __repr__(self) -> str:
        return f"<Certificate of {self.cross_entropy.lower:.10g} nat for {self.threat}, gap {self.gap:.1e}>"

    def save(self, path: PathLike) -> None:
        """Write a .npz file that `infobound verify` checks against the data."""
        save_certificates([self], path)

    def common_points(self, points: Points, batch: int = 1024) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The attack that forces the floor: a point in all the balls of each weighted set of either program.

        Yields (inputs, members): flat inputs in units of x / scale, and for each the positions in `points`
        of those that may be moved there, padded with -1.
        """
        if self.threat is None:
            raise DataError("A floor from a graph has no inputs to attack.")
        threat, constraints = self.threat, [getattr(self.solution, name).constraints for name in PROGRAMS]

        def finished(inputs: np.ndarray) -> np.ndarray:
            return inputs.clip(*threat.box) if isinstance(threat.box, tuple) else inputs

        groups = [[sets.pairs for sets in constraints]]
        for size in range(3, 1 + max(sets.hyperedges.shape[1] for sets in constraints)):
            if size == 3 or threat.norm == "linf":
                groups.append([_of_size(sets.hyperedges, size) for sets in constraints])
        for group in groups:
            members = np.unique(np.sort(np.concatenate(group), axis=1), axis=0)
            for part in spans(len(members), batch):
                yield finished(_centres(points.inputs(members[part]), threat.norm)), members[part]
        for sets in constraints if threat.norm != "linf" else ():
            members = sets.hyperedges[(sets.hyperedges >= 0).sum(axis=1) > 3]
            for part in spans(len(members), batch):
                divisor = 1 if sets.denominators is None else sets.denominators[part, None]
                yield finished(sets.witnesses[part] / divisor / float(points.scale)), members[part]


def _of_size(hyperedges: np.ndarray, size: int) -> np.ndarray:
    return hyperedges[(hyperedges >= 0).sum(axis=1) == size, :size].reshape(-1, size)


def _centres(corners: np.ndarray, norm: str) -> np.ndarray:
    """The centre of the smallest ball around each set: sets x members x values. Over three needs linf."""
    if norm == "linf" or corners.shape[1] == 2:
        return (corners.min(axis=1) + corners.max(axis=1)) / 2
    sets = np.arange(len(corners))
    if norm == "l1":
        # Walk from the median towards the farthest member, until the second farthest is as far.
        median = np.median(corners, axis=1)
        lengths = np.abs(corners - median[:, None]).sum(axis=2)
        _, second, longest = np.sort(lengths, axis=1).T
        step = (longest - second) / (2 * np.where(longest > 0, longest, 1))
        return median + step[:, None] * (corners[sets, lengths.argmax(axis=1)] - median)
    edges = np.roll(corners, 1, axis=1) - np.roll(corners, 2, axis=1)
    opposite = np.square(edges / np.abs(edges).max(axis=(1, 2), keepdims=True).clip(1e-300)).sum(axis=2)
    shares = opposite * (opposite.sum(axis=1, keepdims=True) - 2 * opposite)  # Of the circumcentre.
    flat = shares.min(axis=1) <= 0
    shares[flat] = np.arange(3) != opposite[flat].argmax(axis=1)[:, None]  # The middle of the longest side.
    shares /= shares.sum(axis=1, keepdims=True)
    return corners[:, 0] + np.einsum("sm,smv->sv", shares, corners - corners[:, :1])


def balls_of(points: Points, threat: Threat) -> checker.Balls:
    return checker.Balls(points.x, threat.norm, threat.epsilon * points.scale, points.whole)


def certify(solution: Solution, points: Points, conflicts: Threat | np.ndarray) -> Certificate:
    """Have the checker prove a solution's floors, against a threat or against a list of edges."""
    threat = conflicts if isinstance(conflicts, Threat) else None
    balls = None if threat is None else balls_of(points, threat)
    meet = checker.listed_in(np.asarray(conflicts), len(points)) if balls is None else balls.meet
    first, second = solution.cross_entropy.constraints, solution.error_rate.constraints
    checker.check_sets(first, points.labels, points.rows, meet, balls)
    if second.pairs is not first.pairs or second.hyperedges.size:
        checker.check_sets(second, points.labels, points.rows, meet, balls)
    return Certificate(
        threat,
        Sample.of(points),
        solution,
        checker.bracket(solution.cross_entropy, points.weights, logarithmic=True),
        checker.bracket(solution.error_rate, points.weights, logarithmic=False),
    )


def save_certificates(
    certificates: Sequence[Certificate], path: PathLike, inputs: Iterable[PathLike] = ()
) -> None:
    """Write the certificates of one sample as arrays and one JSON entry, with nothing pickled."""
    sample = certificates[0].sample
    arrays: dict[str, Any] = {name: getattr(sample, name) for name in ("rows", "labels", "weights")}
    budgets = []
    for index, certificate in enumerate(certificates):
        solution, threat = certificate.solution, certificate.threat
        entry = {name: getattr(solution, name) for name in ("order", "exact", "stopped")}
        claims = {name: getattr(certificate, name) for name in PROGRAMS}
        budgets.append({"threat": threat and threat.describe(), **entry, **claims})
        for name in PROGRAMS:
            optimum = getattr(solution, name)
            for field, values in {"q": optimum.q, **vars(optimum.constraints)}.items():
                if values is not None:
                    arrays[f"{index}.{name}.{field}"] = values
    header = {"kind": KIND, "format": FORMAT, "classes": sample.classes, "scale": sample.scale}
    text = json.dumps({**header, "budgets": budgets}, default=lambda value: value.item())
    with atomic_output(path, inputs) as draft, draft.open("wb") as file:
        np.savez_compressed(file, header=np.array(text), **arrays)


def load_certificates(path: PathLike) -> list[Certificate]:
    """The certificates in a file, as it claims them. Only `verify` shows that they hold."""
    if not Path(path).is_file():
        raise DataError(
            f"There is no file {path}. Save a certificate with: infobound floor --certificate FILE"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            if (
                sum(entry.file_size for entry in archive.infolist())
                > MAX_EXPANSION * Path(path).stat().st_size
            ):
                raise ValueError("its entries claim impossible sizes")
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            if header["kind"] != KIND:
                raise ValueError("it is of another kind")
            if header["format"] != FORMAT:
                raise DataError(
                    f"{path} has certificate format {header['format']}, and this release reads format "
                    f"{FORMAT}. Upgrade infobound."
                )
            return _certificates(header, arrays)
    except DataError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DataError(
            f"{path} is not a certificate from infobound floor, or is damaged: {error}"
        ) from error


def _certificates(header: dict[str, Any], arrays: Any) -> list[Certificate]:
    def read(key: str) -> np.ndarray:
        whole = key.endswith(("rows", "labels", "pairs", "hyperedges"))
        return arrays[key].astype(np.int64 if whole else np.float64, casting="safe")

    scale = float(exact_fraction(header["scale"], "The certificate's scale"))
    sample = Sample(read("rows"), read("labels"), tuple(header["classes"]), read("weights"), scale)
    if not sample.rows.shape == sample.labels.shape == sample.weights.shape == (len(sample.rows),):
        raise ValueError("its rows, labels and weights differ in shape")
    certificates = []
    for index, entry in enumerate(header["budgets"]):
        optima = []
        for name in PROGRAMS:
            keys = {field.name: f"{index}.{name}.{field.name}" for field in fields(Constraints)}
            constraints = Constraints(**{field: read(key) for field, key in keys.items() if key in arrays})
            optima.append(Optimum(read(f"{index}.{name}.q"), constraints))
        solution = Solution(optima[0], optima[1], int(entry["order"]), bool(entry["exact"]), entry["stopped"])
        threat = None if entry["threat"] is None else Threat(**entry["threat"])
        claims = (Bracket(*map(float, entry[name])) for name in PROGRAMS)
        certificates.append(Certificate(threat, sample, solution, *claims))
    if len({certificate.threat and certificate.threat.at(0) for certificate in certificates}) != 1:
        raise ValueError("it must hold budgets of one norm and box")
    return certificates
