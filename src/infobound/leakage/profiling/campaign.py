"""Getting from a dataset to what a model can be fitted to: clean rows, a prior, and samples for each fold."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from infobound.data.counting import count_codes
from infobound.data.dataset import Dataset
from infobound.data.labels import Target
from infobound.data.loading.fields import is_constant
from infobound.data.matrix import Index, Matrix, as_positions
from infobound.data.priors import Prior, choose_prior
from infobound.data.quality.copies import drift
from infobound.data.ranges import format_indices
from infobound.data.targets.evaluation import input_values, key_bytes
from infobound.errors import DataError
from infobound.leakage.profiling.screening import screen
from infobound.leakage.profiling.selection import (
    Poi,
    Samples,
    named_samples,
    poi_count,
)
from infobound.models.share_wise import named_shares
from infobound.models.templates.gaussian import name_classes
from infobound.statistics.class_sums.summation import snr_table, snr_table_and_glance, worth_one_reading
from infobound.statistics.labelled import Labelled
from infobound.statistics.snr import best_samples, significant_samples
from infobound.statistics.subsets import Subsets

FEW_TRACES = 3


@dataclass(frozen=True, eq=False)
class Study:
    """One target. `train` and `test` hold the `samples` that any subset of the rows has chosen.

    choices: for each subset, its own choice as positions in `samples`; None when nothing is selected.
    snr: over all candidate samples, on the last subset.
    """

    target: Target
    prior: Prior
    train: Labelled
    test: Labelled | None
    samples: np.ndarray
    choices: Sequence[np.ndarray] | None
    snr: np.ndarray | None

    def narrowed(self, traces: Labelled, subset: int = -1) -> Labelled:
        return traces if self.choices is None else traces.take_columns(self.choices[subset])

    @property
    def final_samples(self) -> np.ndarray:
        return self.samples if self.choices is None else self.samples[self.choices[-1]]


@dataclass(frozen=True, eq=False)
class Campaign:
    """The studies of all targets, and what they share."""

    data: Dataset
    test: Dataset | None
    candidates: np.ndarray
    poi: int | None
    subsets: Subsets
    studies: Sequence[Study]
    notes: tuple[str, ...]
    settings: dict[str, Any]


def _paired_test(data: Dataset, test: Dataset | None) -> Dataset | None:
    test = data.test if test is None else test
    if test is None:
        return None
    expressions = [target.expression for target in data.targets if target.expression]
    if not test.targets and expressions:
        test = test.replace(targets=test.evaluate(expressions))
    if len(test.require_targets()) != len(data.targets):
        raise DataError(
            f"The data has {len(data.targets)} targets, but the test data has {len(test.targets)}."
        )
    if len(test) < 2:
        raise DataError("The test data needs at least two traces.")
    return test


def _target_pairs(data: Dataset, test: Dataset | None) -> list[tuple[Target, Target | None]]:
    return list(itertools.zip_longest(data.targets, () if test is None else test.targets))


def _candidates(data: Dataset, test: Dataset | None, samples: Samples, poi: Poi, notes: list[str]) -> Index:
    width = data.x.shape[1]
    columns = named_samples(samples, width)
    if test is None or test.x.shape[1] == width:
        return columns
    lengths = f"The training traces have {width:,} samples and the test traces {test.x.shape[1]:,}"
    if samples is None and poi is not None:
        columns = range(min(width, test.x.shape[1]))
    if (samples is None and poi is None) or np.max(columns) >= test.x.shape[1]:
        raise DataError(f"{lengths}. Choose samples that both have, with --samples or --poi.")
    notes.append(f"{lengths}. They are taken to start at the same moment.")
    return columns


def fixed_key(data: Dataset, target: Target) -> tuple[int, ...] | None:
    """The key bytes that the target reads, if it reads any and they are the same in every trace."""
    leaves = key_bytes(target.expression, data.fields) if target.expression else ()
    values = [input_values(leaf, data.fields) for leaf in leaves]
    return (
        tuple(int(byte[0]) for byte in values)
        if values and all(np.ptp(byte) == 0 for byte in values)
        else None
    )


def _label_notes(data: Dataset, studies: Sequence[Study]) -> list[str]:
    notes = [note for study in studies for note in study.prior.notes]
    for study in studies:
        counts = study.train.counts()
        if (few := counts < FEW_TRACES).any():
            notes.append(
                f"'{study.target.name}' has fewer than {FEW_TRACES} training traces in "
                f"{name_classes(study.prior.classes[few])}, which no model can learn well."
            )
    if any(fixed_key(data, study.target) is not None for study in studies):
        notes.append(
            "The profiling traces have one fixed key, so the target only relabels the plaintext or ciphertext. The "
            "information includes what that leaks by itself, and a wrong key would show some too. "
            "Profile with random keys to tell them apart."
        )
    elif (
        any(not study.target.expression for study in studies)
        and "key" in data.fields
        and is_constant(data.fields["key"])
    ):
        notes.append(
            "The profiling traces have one fixed key. Labels such as an S-box output then only relabel the "
            "plaintext or ciphertext, and the information includes what that leaks by itself."
        )
    return notes


@dataclass(frozen=True, eq=False)
class _Selection:
    """For each target: its prior, codes and shares, the samples that each subset picks from its own rows, and
    the SNR behind the last pick. `glanced` is the glance at the traces, if it was taken on the way.
    """

    priors: list[Prior]
    codes: list[np.ndarray]
    shares: list[list[Target]]
    subsets: Subsets
    count: int | None
    choices: list[list[np.ndarray]] | None = None
    snrs: list[np.ndarray] | None = None
    glanced: np.ndarray | None = None


def _choose(x: Matrix, selection: _Selection, count: int, glancing: bool) -> _Selection:
    shares, subsets = selection.shares, selection.subsets
    distinct = list({share.name: share for group in shares for share in group}.values())
    codes = [share.codes(share.observed[0]) for share in distinct] or selection.codes
    table, glanced = (
        snr_table_and_glance(x, codes, subsets) if glancing else (snr_table(x, codes, subsets), None)
    )
    if not distinct:
        choices = [[best_samples(snr, count) for snr in table[:, index]] for index in range(len(codes))]
        return replace(selection, choices=choices, snrs=list(table[-1]), glanced=glanced)
    snrs = {share.name: table[:, index] for index, share in enumerate(distinct)}
    sizes = subsets.members @ count_codes(subsets.groups, subsets.members.shape[1])

    def pick(share: Target, subset: int) -> np.ndarray:
        return significant_samples(
            snrs[share.name][subset], count, sizes[subset], len(share.observed[0]), x.shape[1]
        )

    choices = [
        [np.unique(np.concatenate([pick(share, subset) for share in group])) for subset in range(len(sizes))]
        for group in shares
    ]
    peaks = [np.max([snrs[share.name][-1] for share in group], axis=0) for group in shares]
    return replace(selection, choices=choices, snrs=peaks, glanced=glanced)


def prepare(
    data: Dataset,
    test: Dataset | None,
    samples: Samples,
    poi: Poi,
    prior: str,
    shares: Sequence[Any] | None,
    split: Callable[[int, bool], Subsets],
) -> Campaign:
    """`split(rows, has_test)` names the subsets of the training rows that each choose their own samples.

    It may be asked twice, and must give the same answer to the same question.
    """
    if not isinstance(data, Dataset) or not isinstance(test, Dataset | None):
        raise DataError(
            "The data must be a Dataset. Make one with infobound.Dataset(x, y) or infobound.load."
        )
    data.require_targets()
    test = _paired_test(data, test)
    notes: list[str] = []
    candidates = _candidates(data, test, samples, poi, notes)

    def select(data: Dataset, test: Dataset | None, glancing: bool = False) -> _Selection:
        priors = [choose_prior(target, prior, other) for target, other in _target_pairs(data, test)]
        codes = [target.codes(law.classes) for target, law in zip(data.targets, priors, strict=True)]
        spare_rows = len(data) - max(len(target.observed[0]) for target in data.targets)
        count = poi_count(poi, len(candidates), spare_rows)
        selection = _Selection(
            priors, codes, named_shares(data, shares), split(len(data), test is not None), count
        )
        return (
            selection
            if count is None
            else _choose(data.x.take_columns(candidates), selection, count, glancing)
        )

    selection = None
    if poi is not None and worth_one_reading(data.x, candidates):
        with contextlib.suppress(DataError):  # Screening may yet mend it. If not, it is raised again.
            selection = select(data, test, glancing=True)
    screened = screen(data, test, selection.glanced if selection else None)
    if selection is None or screened[0] is not data or screened[1] is not test:
        data, test = screened
        selection = select(data, test)
    selection = replace(selection, glanced=None)  # Frees 8 bytes a row before the samples are gathered.
    priors, codes, share_sets, choices = (
        selection.priors,
        selection.codes,
        selection.shares,
        selection.choices,
    )

    columns = candidates
    if choices is not None:
        used = np.unique(np.concatenate([choice for target in choices for choice in target]))
        columns = as_positions(candidates)[used]
    x = data.x.take_columns(columns).gathered()
    test_x = None if test is None else test.x.take_columns(columns).gathered()
    if test_x is not None and (remark := drift(_some_rows(x), _some_rows(test_x))):
        notes.append(remark)

    studies = []
    for index, ((target, other), law) in enumerate(zip(_target_pairs(data, test), priors, strict=True)):
        own: Index = range(len(columns))
        picks = None
        if choices is not None:
            mine = np.unique(np.concatenate(choices[index]))
            own, picks = (
                np.searchsorted(used, mine),
                [np.searchsorted(mine, choice) for choice in choices[index]],
            )
        known = np.column_stack([share.values for share in share_sets[index]]) if share_sets[index] else None
        train = Labelled(
            x.take_columns(own), codes[index], law.probabilities, law.classes, law.reweighted, known
        )
        held_out = None
        if test_x is not None and other is not None:
            held_out = replace(
                train,
                x=test_x.take_columns(own),
                codes=other.codes(law.classes),
                reweighted=law.test_reweighted,
                shares=None,
            )
        snr = None if selection.snrs is None else selection.snrs[index]
        studies.append(
            Study(target, law, train, held_out, as_positions(columns)[as_positions(own)], picks, snr)
        )

    notes = [*data.notes, *(() if test is None else test.notes), *notes, *_label_notes(data, studies)]
    settings = {
        "data": data.describe(),
        "test": None if test is None else test.describe(),
        "samples": format_indices(candidates),
        "poi": selection.count,
        "prior": ", ".join(dict.fromkeys(law.name for law in priors)),
        "shares": [share.name for share in share_sets[0]],
    }
    return Campaign(
        data,
        test,
        as_positions(candidates),
        selection.count,
        selection.subsets,
        studies,
        tuple(dict.fromkeys(notes)),
        settings,
    )


def _some_rows(x: Matrix) -> np.ndarray:
    """Rows from all over the capture, since a file may be sorted by class. Enough to show a plain drift."""
    return (
        x.take(slice(None, None, len(x) // 256 + 1))
        .take_columns(slice(None, None, x.shape[1] // 256 + 1))
        .read_finite()
    )
