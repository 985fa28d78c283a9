"""Checking a saved certificate against the data, without solving again."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset
from infobound.errors import DataError
from infobound.results import Guarantee, Limit, Result
from infobound.results.views import Cell, Column, NamedLimit, Table, View
from infobound.robustness.certificates.certificate import (
    PROGRAMS,
    Certificate,
    Sample,
    balls_of,
    certify,
    load_certificates,
)
from infobound.robustness.checker import proof as checker
from infobound.robustness.conflicts.given import read_graph
from infobound.robustness.floor.view import sample_facts
from infobound.robustness.points import Points, checked_weights, pick_points
from infobound.robustness.threats.threat import Threat, format_budget
from infobound.runtime.output import PathLike

AGREEMENT = 1e-9


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Verification(Result):
    """Certificates that passed, with their values computed afresh.

    `attained` says for each whether it was also shown that no floor is higher.
    """

    kind = "verify"
    unit = "nat"

    points: Points
    certificates: tuple[Certificate, ...]
    attained: tuple[bool, ...]

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "epsilon": certificate.threat and certificate.threat.epsilon,
                "cross_entropy": certificate.cross_entropy.lower,
                "error_rate": certificate.error_rate.lower,
                "guarantee": "exact" if attained else "estimate",
                "attained": attained,
                "certificate": {"gap": certificate.gap},
            }
            for certificate, attained in zip(self.certificates, self.attained, strict=True)
        ]

    def view(self) -> View:
        covers = "every classifier under this attack, on these points; the floor is proven"
        limits = []
        rows: list[list[Cell]] = []
        for record in self.records():
            budget = "graph" if record["epsilon"] is None else format_budget(record["epsilon"])
            guarantee: Guarantee = record["guarantee"]
            reach = " and attained" if record["attained"] else ", and the exact one may be higher"
            place = "" if record["epsilon"] is None else f"epsilon {budget}: "
            limit = Limit(record["cross_entropy"], guarantee, covers + reach)
            limits.append(NamedLimit(f"{place}cross-entropy at least (nat)", limit))
            rows.append(
                [budget, limit.value, record["error_rate"], "yes" if record["attained"] else "not shown"]
            )
        columns = [
            Column("Epsilon"),
            Column("Cross-entropy (nat)", 10),
            Column("Error rate", 6),
            Column("Attained"),
        ]
        conclusion = (
            f"The certificate holds: no classifier can do better on these {len(self.points):,} points."
        )
        if all(self.attained):
            conclusion += " Every pair was checked, and a classifier attains these floors."
        return View(
            title="Certificate check",
            conclusion=conclusion,
            facts=list(sample_facts(self.points, self.certificates[0].threat)),
            limits=limits,
            tables=[Table("Proven floors", columns, rows)],
        )


def verify(
    certificate: Certificate | PathLike,
    data: Dataset | None = None,
    *,
    graph: Any = None,
    labels: Any = None,
    attained: bool = True,
) -> Verification:
    """Check a certificate or its file against the data, or against a graph and its labels.

    The lower bound is checked from the weighted sets alone, which is quick. With `attained`, a two-class
    certificate's probabilities are also checked against every pair. Raises `CertificateError` if it fails.
    """
    claimed = [certificate] if isinstance(certificate, Certificate) else load_certificates(certificate)
    sample, threat = claimed[0].sample, claimed[0].threat
    files = () if isinstance(certificate, Certificate) else (os.fspath(certificate),)
    settings: dict[str, Any] = {"certificate": {"files": files}, "attained": attained}
    if threat is None:
        if graph is None:
            raise DataError("This certificate is for a graph. Give that graph (--graph) and its labels.")
        given = read_graph(graph, data if labels is None else labels)
        available = len(given.labels)
        weights = np.zeros(available)
        weights[_positions(sample, range(available))] = checked_weights(sample.weights, len(sample.rows))
        points, edges = given.pick(weights)
        settings["graph"] = {"files": given.files}
    else:
        if data is None or graph is not None:
            raise DataError("This certificate is for points under a norm. Give their data, and no graph.")
        points, available = _points(sample, data, threat), len(data)
        settings |= {"data": data.describe(), "norm": threat.norm, "box": threat.box}
    same = np.array_equal(points.rows, sample.rows) and np.array_equal(points.labels, sample.labels)
    if not same or list(map(str, points.classes.tolist())) != list(map(str, sample.classes)):
        raise checker.rejection("its rows have other labels in this data. Check the file, --split and --y")
    checked, shown = [], []
    for claim in claimed:
        fresh = certify(claim.solution, points, claim.threat or edges)
        _compare(claim, fresh)
        answers = [getattr(claim.solution, name).q for name in PROGRAMS]
        every_pair = attained and len(points.classes) == 2
        if every_pair and claim.threat is None:
            checker.check_edges(answers, edges, points.rows)
        elif every_pair and claim.threat is not None:
            checker.check_all_pairs(answers, points.labels, points.rows, balls_of(points, claim.threat))
        checked.append(fresh)
        shown.append(every_pair and fresh.gap < 1e-6 and fresh.error_gap < 1e-4)
    distinct = len(np.unique(points.rows))
    notes = [f"The certificate covers {distinct:,} of the {available:,} rows."] * (distinct < available)
    if distinct < len(points) or (points.weights != points.weights[0]).any():
        notes.append("The certificate weights its points unequally, and its floors hold for those weights.")
    return Verification(
        points=points,
        certificates=tuple(checked),
        attained=tuple(shown),
        settings=settings,
        notes=tuple(notes),
    )


def _positions(sample: Sample, row_numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where each of the certificate's rows is in the data."""
    numbers = np.asarray(row_numbers)
    order = np.argsort(numbers, kind="stable")
    positions = order.take(np.searchsorted(numbers[order], sample.rows), mode="clip")
    absent = sample.rows[numbers[positions] != sample.rows]
    if len(absent):
        raise checker.rejection(f"it needs row {absent[0]}, which the data lacks. Check --split and --rows")
    return positions


def _points(sample: Sample, data: Dataset, threat: Threat) -> Points:
    if data.scale is not None and data.scale != sample.scale:
        raise checker.rejection(
            f"its budgets are for the scale {sample.scale:g}, and the data's is {data.scale:g}"
        )
    if not sample.scale or sample.scale < 0:
        raise checker.rejection("its scale is not positive")
    chosen = data.replace(scale=sample.scale).take(_positions(sample, data.x.row_numbers))
    return pick_points(chosen, threat, weights=sample.weights)[0]


def _compare(claim: Certificate, fresh: Certificate) -> None:
    for name in PROGRAMS:
        for end, said, found in zip(
            ("floor", "attained loss"), getattr(claim, name), getattr(fresh, name), strict=True
        ):
            if not (said == found or abs(said - found) <= AGREEMENT):
                what = name.replace("_", " ")
                raise checker.rejection(
                    f"it claims {said:.10g} as the {what}'s {end}, but gives {found:.10g}"
                )
