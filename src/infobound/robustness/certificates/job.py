"""Checking a saved certificate against the data, without solving again."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset, require_dataset
from infobound.errors import DataError
from infobound.robustness.certificates.certificate import Certificate, certify, load_certificates
from infobound.robustness.certificates.result import Verification
from infobound.robustness.checker.proof import rejection
from infobound.robustness.conflicts.balls import BallConflicts
from infobound.robustness.conflicts.base import Conflicts
from infobound.robustness.conflicts.given import GraphConflicts, read_graph
from infobound.robustness.findings import Kind, found
from infobound.robustness.points import Points, Sample
from infobound.robustness.selection import checked_weights, pick_rows, pick_under_any_threat
from infobound.robustness.threats.threat import Threat
from infobound.robustness.wording import reported
from infobound.runtime.output import PathLike

AGREEMENT = 1e-9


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

    certificate: a floor's, or its file.
    data: the `Dataset` that the floor was found on.
    graph, labels: in its place, what `graph_floor` was given.

    Returns a `Verification`.

    >>> data = ib.Dataset([[0.0], [1.0], [5.0], [9.0]], [0, 1, 0, 1])
    >>> ib.verify(ib.loss_floor(data, ib.Threat("l2", 0.5)).certificate, data).kind
    'verify'
    """
    data = None if data is None else require_dataset(data)
    claimed = [certificate] if isinstance(certificate, Certificate) else load_certificates(certificate)
    sample, threat = claimed[0].sample, claimed[0].threat
    files = () if isinstance(certificate, Certificate) else (os.fspath(certificate),)
    settings: dict[str, Any] = {"certificate": {"files": files}, "attained": attained}
    if threat is None:
        if graph is None:
            raise DataError("This certificate is for a graph. Give that graph (--graph) and its labels.")
        edges, target, read = read_graph(graph, data if labels is None else labels)
        available = len(target.values)
        weights = np.zeros(available)
        weights[_positions(sample, range(available))] = checked_weights(sample.weights, len(sample))
        points = pick_rows(target, weights)
        sources: list[Conflicts] = [GraphConflicts(points, edges, available)] * len(claimed)
        settings["graph"] = {"files": read.files}
    else:
        if data is None or graph is not None:
            raise DataError("This certificate is for points under a norm. Give their data, and no graph.")
        points, available = _points(sample, data, threat), len(data)
        sources = [BallConflicts(points, claim.threat) for claim in claimed if claim.threat]
        settings |= {"data": data.describe(), **threat.describe()}
        del settings["epsilon"]
    same = np.array_equal(points.rows, sample.rows) and np.array_equal(points.labels, sample.labels)
    if not same or list(map(str, points.classes.tolist())) != list(map(str, sample.classes.tolist())):
        raise rejection(
            "its rows have other labels or fixed features in this data. Check the file, --split and --y"
        )
    every_pair = attained and len(points.classes) == 2
    checked = tuple(_check(*both, every_pair) for both in zip(claimed, sources, strict=True))
    shown = tuple(every_pair and fresh.gap < 1e-6 and fresh.error_gap < 1e-4 for fresh in checked)
    distinct = len(np.unique(points.rows))
    findings = [found(Kind.SOME_ROWS, rows=distinct, available=available)] if distinct < available else []
    if distinct < len(points) or points.weighted:
        findings.append(found(Kind.UNEQUAL_WEIGHTS))
    if unseen := [name for name in data.text if name not in threat.fixed] if data and threat else []:
        findings.append(found(Kind.TEXT_UNSEEN, columns=unseen))
    return Verification(certificates=checked, attained=shown, settings=settings, **reported(findings))


def _check(claim: Certificate, conflicts: Conflicts, every_pair: bool) -> Certificate:
    """The certificate with its values computed afresh, which must be those that it claims."""
    fresh, points = certify(claim.solution, conflicts), conflicts.points
    for name, claimed, computed in (
        ("cross entropy", claim.cross_entropy, fresh.cross_entropy),
        ("error rate", claim.error_rate, fresh.error_rate),
    ):
        for end, said, derived in zip(("floor", "attained loss"), claimed, computed, strict=True):
            if not (said == derived or abs(said - derived) <= AGREEMENT):
                raise rejection(f"it claims {said:.10g} as the {name}'s {end}, but gives {derived:.10g}")
    if every_pair:
        answers = [optimum.q for optimum in claim.solution.optima]
        conflicts.relation().check_all_pairs(answers, points.labels, points.rows)
    return fresh


def _positions(sample: Sample, row_numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where each of the certificate's rows is in the data."""
    numbers = np.asarray(row_numbers)
    order = np.argsort(numbers, kind="stable")
    positions = order.take(np.searchsorted(numbers[order], sample.rows), mode="clip")
    absent = sample.rows[numbers[positions] != sample.rows]
    if len(absent):
        raise rejection(f"it needs row {absent[0]}, which the data lacks. Check --split and --rows")
    return positions


def _points(sample: Sample, data: Dataset, threat: Threat) -> Points:
    scale = sample.data_scale
    if data.scale is not None and data.scale != scale:
        raise rejection(f"its budgets are for the scale {scale:g}, and the data's is {data.scale:g}")
    if scale <= 0:
        raise rejection("its scale is not positive")
    chosen = data.replace(scale=scale, test=None).take(_positions(sample, data.x.row_numbers))
    if threat.through is not None:
        if threat.through.matrix.shape[1] != data.x.shape[1]:
            raise rejection(
                f"its map takes {threat.through.matrix.shape[1]:,} values, not {data.x.shape[1]:,}"
            )
        if threat.box is not None or threat.feature_boxes:
            raise rejection("a map proves no floor inside a box")
    return pick_under_any_threat(chosen, threat, None, None, sample.weights)[0]
