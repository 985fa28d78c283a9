"""The proof of a floor, which can be saved, and checked later without solving again."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.robustness.checker.proof import Bracket, bracket, check_sets
from infobound.robustness.conflicts.base import Conflicts
from infobound.robustness.geometry.coordinates.projected import LinearMap
from infobound.robustness.points import Points, Sample
from infobound.robustness.solvers.solution import Constraints, Optimum, Solution
from infobound.robustness.threats.budgets import exact_fraction
from infobound.robustness.threats.plain import PlainForm
from infobound.robustness.threats.registry import FLOOR_ONLY
from infobound.robustness.threats.threat import Threat
from infobound.runtime.output import PathLike, atomic_output
from infobound.runtime.parallel import spans

FORMAT = 2
PLAIN_FORMAT = 1  # Written where it will do, so that earlier releases can check the file.
KIND = "infobound certificate"
# The file's keys, which no renaming in the code may change.
PROGRAMS = ("cross_entropy", "error_rate")
SET_ARRAYS = ("pairs", "pair_weights", "hyperedges", "hyperedge_weights", "witnesses", "denominators")
MAX_EXPANSION = 2000  # Deflate cannot exceed about 1,030.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error)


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
    def epsilon(self) -> Fraction | None:
        return None if self.threat is None else self.threat.epsilon

    @property
    def gap(self) -> float:
        """The most, in nats, by which the best floor of this order can exceed the proven one."""
        return max(0.0, self.cross_entropy.upper - self.cross_entropy.lower)

    @property
    def error_gap(self) -> float:
        return max(0.0, self.error_rate.upper - self.error_rate.lower)

    def __repr__(self) -> str:
        return f"<Certificate of {self.cross_entropy.lower:.10g} nat for {self.threat}, gap {self.gap:.1e}>"

    def facts(self) -> list[tuple[str, str]]:
        """What it is about, for a view."""
        sample, threat = self.sample, self.threat
        classes = [f"{name} ({count:,})" for name, count in zip(sample.classes, sample.counts, strict=True)]
        facts = [
            ("Points", f"{len(sample):,}" + ", weighted" * sample.weighted),
            ("Classes", ", ".join(classes) if len(classes) <= 12 else f"{len(classes):,}"),
        ]
        if threat is None:
            return facts
        inputs = "x" if sample.data_scale == 1 else f"x / {sample.data_scale:g}"
        box = ", inside [{:g}, {:g}]".format(*threat.bounds) if isinstance(threat.box, tuple) else ""
        facts.append(("Attack", f"{threat.norm} on {inputs}{box}"))
        facts += threat.feature_facts()
        if threat.through is not None:
            facts.append(
                ("Map", f"rank {threat.through.rank:,} on {threat.through.matrix.shape[1]:,} values")
            )
        return facts

    @property
    def classifiers(self) -> str:
        """The kind of classifier for which the floor holds, in the singular."""
        mapped = self.threat is not None and self.threat.through is not None
        return "classifier" + " that sees its input only through this map" * mapped

    def save(self, path: PathLike) -> None:
        """Write a .npz file that `infobound verify` checks against the data."""
        save_certificates([self], path)

    def common_points(self, points: Points, batch: int = 1024) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The attack that forces the floor: a point in all the balls of each weighted set of either program.

        Yields (inputs, members): flat inputs in the coordinates of the threat's `PlainForm`, and for each the
        positions in `points` of those that may be moved there, padded with -1.
        """
        if self.threat is None:
            raise DataError("A floor from a graph has no inputs to attack.")
        if self.threat.norm in FLOOR_ONLY or self.threat.through is not None:
            self.threat.require_plain("The attack of a certificate")
        form, scale = PlainForm.of(self.threat, points), float(self.threat.coordinates(points).points.scale)
        threat, points = form.plain, form.points(points)

        def boxed(common: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return common.clip(*threat.limits(points.inputs(members[:, 0]))), members

        constraints = [optimum.constraints for optimum in self.solution.optima]
        witnessed = [sets for sets in constraints if len(sets.witnesses)]
        for size in range(2, 1 + (3 if witnessed else max(sets.hyperedges.shape[1] for sets in constraints))):
            members = np.unique(np.sort(np.concatenate([sets.of_size(size) for sets in constraints])), axis=0)
            for part in spans(len(members), batch):
                yield boxed(threat.norm.centres(points.inputs(members[part])), members[part])
        for sets in witnessed:
            members = sets.hyperedges[sets.hyperedges[:, 3] >= 0]
            for part in spans(len(members), batch):
                divisor = 1 if sets.denominators is None else sets.denominators[part, None]
                yield boxed(sets.witnesses[part] / divisor / scale, members[part])


def certify(solution: Solution, conflicts: Conflicts) -> Certificate:
    """Have the checker prove a solution's floors, against the conflicts at one budget."""
    points, relation = conflicts.points, conflicts.relation()
    first, second = (optimum.constraints for optimum in solution.optima)
    check_sets(first, points.labels, points.rows, relation)
    if second.pairs is not first.pairs or second.hyperedges.size:
        check_sets(second, points.labels, points.rows, relation)
    cross_entropy = bracket(solution.cross_entropy, points.weights, logarithmic=True)
    error_rate = bracket(solution.error_rate, points.weights, logarithmic=False)
    return Certificate(conflicts.threat, points, solution, cross_entropy, error_rate)


def save_certificates(
    certificates: Sequence[Certificate], path: PathLike, inputs: Iterable[PathLike] = ()
) -> None:
    """Write the certificates of one sample as arrays and one JSON entry, with nothing pickled."""
    sample = certificates[0].sample
    arrays: dict[str, Any] = {"rows": sample.rows, "labels": sample.labels, "weights": sample.weights}
    budgets = []
    for index, certificate in enumerate(certificates):
        solution, threat = certificate.solution, certificate.threat
        search = {"order": solution.order, "exact": solution.exact, "stopped": solution.stopped}
        claims = {"cross_entropy": certificate.cross_entropy, "error_rate": certificate.error_rate}
        budgets.append({"threat": threat and threat.describe(), **search, **claims})
        for name, optimum in zip(PROGRAMS, solution.optima, strict=True):
            arrays[f"{index}.{name}.q"] = optimum.q
            for key in SET_ARRAYS:
                if (values := getattr(optimum.constraints, key)) is not None:
                    arrays[f"{index}.{name}.{key}"] = values
    if threat is not None and threat.through is not None:
        arrays["through"] = threat.through.matrix
    version = PLAIN_FORMAT if threat is None or threat.is_plain else FORMAT
    header = {"kind": KIND, "format": version, "classes": sample.classes.tolist(), "scale": sample.data_scale}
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
            expanded = sum(entry.file_size for entry in archive.infolist())
        if expanded > MAX_EXPANSION * Path(path).stat().st_size:
            raise ValueError("its entries claim impossible sizes")
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            if header["kind"] != KIND:
                raise ValueError("it is of another kind")
            if header["format"] not in (PLAIN_FORMAT, FORMAT):
                raise DataError(
                    f"{path} has certificate format {header['format']}, and this release reads up to "
                    f"{FORMAT}. Upgrade infobound."
                )
            return _certificates(header, arrays)
    except DataError:
        raise
    except DAMAGE as error:
        raise DataError(
            f"{path} is not a certificate from infobound floor, or is damaged: {error}"
        ) from error


def _certificates(header: dict[str, Any], arrays: Any) -> list[Certificate]:
    def read(key: str) -> np.ndarray:
        whole = key.endswith(("rows", "labels", "pairs", "hyperedges"))
        return arrays[key].astype(np.int64 if whole else np.float64, casting="safe")

    scale = float(exact_fraction(header["scale"], "The certificate's scale"))
    classes = np.fromiter(header["classes"], object)
    sample = Sample(read("rows"), read("labels"), classes, read("weights"), scale)
    if not sample.rows.shape == sample.labels.shape == sample.weights.shape == (len(sample.rows),):
        raise ValueError("its rows, labels and weights differ in shape")
    through = LinearMap(read("through")) if "through" in arrays else None
    if through is not None and through.matrix.ndim != 2:
        raise ValueError("its map is no matrix")
    certificates = []
    for index, entry in enumerate(header["budgets"]):
        optima = []
        for name in PROGRAMS:
            keys = {field: f"{index}.{name}.{field}" for field in SET_ARRAYS}
            constraints = Constraints(**{field: read(key) for field, key in keys.items() if key in arrays})
            optima.append(Optimum(read(f"{index}.{name}.q"), constraints))
        solution = Solution(optima[0], optima[1], int(entry["order"]), bool(entry["exact"]), entry["stopped"])
        threat = None if entry["threat"] is None else Threat(**entry["threat"]).replace(through=through)
        claims = (Bracket(*map(float, entry[name])) for name in PROGRAMS)
        certificates.append(Certificate(threat, sample, solution, *claims))
    if len({certificate.threat and certificate.threat.at(0) for certificate in certificates}) != 1:
        raise ValueError("it must hold budgets of one norm and box")
    return certificates
