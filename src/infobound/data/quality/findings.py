"""What looks wrong in the labels, in repeated rows, and between the training and test parts."""

import numpy as np

from infobound.data.alignment.detection import out_of_line
from infobound.data.dataset import Dataset, is_constant
from infobound.data.labels import Target
from infobound.data.matrix import Matrix, as_positions
from infobound.data.quality.copies import copies_among, row_hashes
from infobound.data.quality.drift import drift, drift_along, keys_differ, one_kind_of_key
from infobound.data.quality.inputs import first_with_input
from infobound.data.quality.marks import Marked
from infobound.data.quality.outliers import outliers
from infobound.data.quality.runs import Trend, in_blocks, label_runs
from infobound.data.quality.survey import Survey, brief, value_findings

FEW_ROWS = 5
DRIFT_BYTES = 32 << 20


def _common_columns(data: Dataset, test: Dataset) -> list[Matrix]:
    width = min(data.x.shape[1], test.x.shape[1])
    return [part.x.take_columns(slice(0, width)) for part in (data, test)]


def copy_findings(data: Dataset, test: Dataset | None, hashes: np.ndarray) -> list[str]:
    """`hashes` are the quick ones of all of `data`."""
    parts = [data.x] if test is None else _common_columns(data, test)
    known = [hashes if parts[0].shape == data.x.shape else None, None][: len(parts)]
    copies, firsts = copies_among(parts, np.zeros(sum(map(len, parts)), np.uint16), known)
    findings = []
    repeats, originals = copies[copies < len(data)], firsts[copies < len(data)]
    if len(repeats):
        rows = brief(as_positions(data.x.take(repeats).row_numbers))
        findings.append(f"Duplicates: {len(repeats):,} of the rows repeat an earlier one ({rows}).")
        if clashes := max(
            (np.count_nonzero(t.values[repeats] != t.values[originals]) for t in data.targets), default=0
        ):
            findings[-1] += f" The label differs in {clashes:,} of them."
    if test is not None and len(shared := copies[(copies >= len(data)) & (firsts < len(data))] - len(data)):
        rows = brief(as_positions(test.x.take(shared).row_numbers))
        findings.append(f"Duplicates: {len(shared):,} of the test rows are also training rows ({rows}).")
    return findings


def data_findings(data: Dataset, test: Dataset | None, found: Survey, marked: Marked) -> list[str]:
    """All that looks wrong in a capture of traces, given its `survey`."""
    hashes, far = marked
    findings = value_findings(found, len(data), images=False)
    findings += [] if test is None else split_findings(data, test)
    return findings + copy_findings(data, test, hashes) + campaign_findings(data, far)


def _has_trend(target: Target) -> bool:
    return label_runs(target) is None and Trend.of(target).clear_bits > 0


def campaign_findings(data: Dataset, far: np.ndarray) -> list[str]:
    """What would pass for a leak, or hide one: outliers, repeated inputs, labels in blocks, and drift."""
    findings = []
    far = outliers(far, data.targets, len(data))
    if len(far := far[row_hashes(data.x.take(far)) != 0]):  # Rows of zeros have a finding of their own.
        rows = brief(as_positions(data.x.take(far).row_numbers))
        findings.append(
            f"Outliers: {len(far):,} of the traces lie far from all others, as after a missed trigger ({rows}). "
            "The leakage jobs leave them out."
        )
    if (first := first_with_input(data)) is not None:
        findings.append(
            f"Repeated inputs: the {len(data):,} traces have only {len(np.unique(first)):,} different ones. "
            "The leakage jobs keep the traces of one input together."
        )
    if blocked := [(target, runs) for target in data.targets if (runs := in_blocks(target))]:
        findings.append(
            f"Labels in blocks: '{blocked[0][0].name}' comes in only {blocked[0][1]:,} runs, so a leak cannot be told "
            "from drift. If the file was sorted after the capture, give the leakage jobs --independent."
        )
    elif first is None and (moving := next(filter(_has_trend, data.targets), None)):
        findings.append(
            f"Labels with a trend: the classes' shares in '{moving.name}' change along the capture, so drift could "
            "pass for a leak. The leakage jobs compare the classes within stretches."
        )
    if out_of_line([data.x]):
        findings.append(
            "Out of line: the traces are shifted, jittered or delayed against each other. The leakage jobs try them "
            "as captured and brought into line."
        )
    if remark := drift_along(data.x.take(one_kind_of_key(data.fields))):
        findings.append(remark)
    return findings


def split_findings(data: Dataset, test: Dataset) -> list[str]:
    findings = []
    if data.x.shape[1] != test.x.shape[1]:
        findings.append(
            f"Lengths differ: {data.x.shape[1]:,} samples in training and {test.x.shape[1]:,} in the test "
            "part. Only samples that both have can be used."
        )
    blocks = [
        x.take(slice(None, None, len(x) * x.shape[1] * 8 // DRIFT_BYTES + 1)).read()
        for x in _common_columns(data, test)
    ]
    if all(np.isfinite(block).all() for block in blocks) and (
        remark := drift(blocks[0], blocks[1], keys_differ(data.fields, test.fields))
    ):
        findings.append(remark)
    keys = [part.fields["key"] for part in (data, test) if "key" in part.fields]
    if len(keys) == 2 and all(map(is_constant, keys)) and np.array_equal(keys[0][0], keys[1][0]):
        findings.append(
            "One key: the training and test parts share a fixed key. Information about an S-box output then "
            "includes what the plaintext leaks, and a key rank is no evidence of key recovery."
        )
    return findings


def label_findings(data: Dataset, test: Dataset | None) -> list[str]:
    single, rare, unseen = [], [], []
    for position, target in enumerate(data.targets):
        classes, counts = target.observed
        if len(classes) == 1:
            single.append(
                f"One class: '{target.name}' is the same in every row, so there is nothing to learn."
            )
        elif few := classes[counts < FEW_ROWS].tolist():
            rare.append(f"Rare classes: '{target.name}' has fewer than {FEW_ROWS} rows of {_listed(few)}.")
        if test is not None and len(test.targets) == len(data.targets):
            known = set(classes.tolist())
            if new := [label for label in test.targets[position].observed[0].tolist() if label not in known]:
                unseen.append(f"Unseen classes: '{target.name}' has {_listed(new)} only in the test part.")
    return [
        first + (f" The same holds for {len(others):,} more of the targets." if others else "")
        for first, *others in filter(None, (single, rare, unseen))
    ]


def _listed(labels: list[object]) -> str:
    return ", ".join(map(str, labels[:8])) + (f" and {len(labels) - 8:,} more" if len(labels) > 8 else "")
