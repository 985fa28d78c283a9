"""Reading the chosen samples once, into what a model can be fitted to."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset, is_constant
from infobound.data.labels import Target, name_classes
from infobound.data.matrix import Index, Matrix, as_positions
from infobound.data.priors import Prior
from infobound.data.quality.drift import drift, keys_differ
from infobound.data.quality.runs import STRETCHES, Trend
from infobound.data.ranges import format_indices
from infobound.data.targets.evaluation import Fields
from infobound.data.targets.keys import fixed_key
from infobound.errors import DataError
from infobound.leakage.capture.dependence import Dependence
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.profiling.options import listed
from infobound.leakage.profiling.schemes import for_attack
from infobound.leakage.profiling.selection import Choice, Selection
from infobound.models.base import Model
from infobound.results import Estimate
from infobound.statistics.kept_sums import KeptSums, Summed
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Scores
from infobound.statistics.subsets import Subsets

FEW_TRACES = 3


@dataclass(frozen=True, eq=False)
class Study:
    """One target. `train` and `test` hold the `samples` that any subset of the rows has chosen.

    picks: for each subset, its own as positions in `samples`; None when nothing is selected.
    snr: over all candidate samples, on the last subset.
    """

    target: Target
    prior: Prior
    train: Labelled
    test: Labelled | None
    samples: np.ndarray
    picks: Sequence[np.ndarray] | None
    snr: np.ndarray | None

    def narrowed(self, traces: Labelled, subset: int = -1) -> Labelled:
        return traces if self.picks is None else traces.take_columns(self.picks[subset])

    @property
    def final_samples(self) -> np.ndarray:
        return self.samples if self.picks is None else self.samples[self.picks[-1]]


@dataclass(frozen=True, eq=False)
class Campaign:
    """The studies of all targets, and what they share. For `textbook`, see `Profiling`."""

    capture: Capture
    sums: KeptSums
    candidates: np.ndarray
    poi: int | None
    subsets: Subsets
    studies: Sequence[Study]
    notes: tuple[str, ...]
    settings: dict[str, Any]
    textbook: bool

    @property
    def data(self) -> Dataset:
        return self.capture.data

    @property
    def test(self) -> Dataset | None:
        return self.capture.test

    @property
    def dependence(self) -> Dependence:
        return self.capture.dependence

    @functools.cached_property
    def trends(self) -> list[Trend]:
        """Those of the labels on which models are scored."""
        return list(map(self.capture.scored_dependence.trend, (self.test or self.data).targets))

    @functools.cached_property
    def whole(self) -> list[Study]:
        """The studies on all candidate samples, for the models that choose their own."""
        x, studies, test_x = self.sums.gathered(), [], None
        if self.test is not None and self.poi is not None:
            start, count = int(self.candidates[0]), len(self.candidates)
            stretch = np.array_equal(self.candidates, np.arange(start, start + count))
            test_x = self.test.x.take_columns(
                range(start, start + count) if stretch else self.candidates
            ).gathered()
        for study, few in zip(self.studies, self.capture.few_keys, strict=True):
            public = few.public(study.target) if few else None
            train = Summed(**vars(replace(study.train, x=x, public=public)), kept=self.sums)
            test = study.test if study.test is None or test_x is None else replace(study.test, x=test_x)
            if test and self.test and few and public and (words := few.words(self.test.fields)) is not None:
                test = replace(test, public=replace(public, words=words))
            studies.append(replace(study, train=train, test=test, samples=self.candidates, picks=None))
        return studies

    def studies_for(self, model: Model) -> Sequence[Study]:
        if model.tags.pretrained and self.test is None:
            raise DataError(
                f"{model.name} is used as it was trained, so it may have seen these traces and would show a leak in "
                "pure noise. Give traces that it has never seen as test=, or let it be trained anew."
            )
        return self.whole if model.tags.chooses_samples else self.studies

    @property
    def combines(self) -> bool:
        return self.studies[0].train.scheme is not None

    @property
    def classes(self) -> int:
        return max(len(study.prior.classes) for study in self.studies)

    def pi(self, held_out: Scores) -> Estimate:
        return (held_out if self.textbook else held_out.safest()).estimate(self.dependence.units is not None)

    def notes_with(self, more: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.notes, *more]))


def gather(selection: Selection, notes: Sequence[str]) -> Campaign:
    capture, options, choices, candidates = (
        selection.capture,
        selection.options,
        selection.choices,
        selection.candidates,
    )
    data, test, sums = capture.data, capture.test, capture.sums(candidates, options.seed)
    picks = [pick for choice in choices for pick in choice.picks or ()]
    used = np.unique(np.concatenate(picks)) if picks else np.arange(len(candidates))
    columns = as_positions(candidates)[used] if picks else candidates
    x = data.x.take_columns(columns).gathered() if picks else sums.gathered()
    test_x = None if test is None else test.x.take_columns(columns).gathered()
    batches = capture.dependence.batches(STRETCHES, options.seed)
    test_batches = None if test is None else capture.scored_dependence.batches(STRETCHES, options.seed)
    studies = [
        _study(
            choice, used, as_positions(columns), x, test_x, test.fields if test else {}, batches, test_batches
        )
        for choice in choices
    ]

    notes = [*capture.notes, *notes]
    if (
        test
        and test_x
        and (remark := drift(_some_rows(x), _some_rows(test_x), keys_differ(data.fields, test.fields)))
    ):
        notes.append(remark)
    notes += _label_notes(data, studies)
    settings = capture.settings() | {
        "test": None if test is None else test.describe(),
        "samples": format_indices(candidates),
        "poi": selection.poi,
        "prior": ", ".join(dict.fromkeys(choice.prior.name for choice in choices)),
        "shares": [share.name for share in choices[0].shares],
        "intermediates": listed(options.intermediates),
        "public": listed(options.public),
        "shuffled_by": options.shuffled_by,
    }
    return Campaign(
        capture,
        sums,
        as_positions(candidates),
        selection.poi,
        selection.subsets,
        studies,
        tuple(notes),
        settings,
        options.textbook,
    )


def _study(
    choice: Choice,
    used: np.ndarray,
    samples: np.ndarray,
    x: Matrix,
    test_x: Matrix | None,
    test_fields: Fields,
    batches: np.ndarray,
    test_batches: np.ndarray | None,
) -> Study:
    """The columns of `x` and `test_x` are the `samples`, which lie at the positions `used` among the candidates."""
    own: Index = range(len(used))
    prior, picks = choice.prior, None
    if choice.picks is not None:
        mine = np.unique(np.concatenate(choice.picks))
        own, picks = np.searchsorted(used, mine), [np.searchsorted(mine, pick) for pick in choice.picks]
    train = Labelled(
        x.take_columns(own),
        choice.codes,
        prior.probabilities,
        prior.classes,
        prior.reweighted,
        choice.scheme,
        batches=batches,
    )
    test = None
    if test_x is not None and choice.test_target is not None:
        codes = choice.test_target.codes(prior.classes)
        test = Labelled(
            test_x.take_columns(own),
            codes,
            prior.probabilities,
            prior.classes,
            prior.test_reweighted,
            for_attack(choice.scheme, test_fields),
            batches=test_batches,
        )
    return Study(choice.target, prior, train, test, samples[as_positions(own)], picks, choice.snr)


def _some_rows(x: Matrix) -> np.ndarray:
    """Rows from all over the capture, since a file may be sorted by class. Enough to show a plain drift."""
    return (
        x.take(slice(None, None, len(x) // 256 + 1))
        .take_columns(slice(None, None, x.shape[1] // 256 + 1))
        .read_finite()
    )


def _label_notes(data: Dataset, studies: Sequence[Study]) -> list[str]:
    rare = [
        f"'{study.target.name}' has fewer than {FEW_TRACES} training traces in "
        f"{name_classes(study.prior.classes[few])}, which is too few for a mean of their own."
        for study in studies
        if (few := study.train.counts() < FEW_TRACES).any()
    ]
    priors = [" ".join(study.prior.notes) for study in studies if study.prior.notes]
    notes = [
        first + f" Much the same holds for {len(others):,} more of the targets." * bool(others)
        for first, *others in filter(None, (priors, rare))
    ]
    if any(fixed_key(study.target, data.fields) is not None for study in studies):
        notes.append(
            "The profiling traces have one fixed key, so the target only relabels the plaintext or ciphertext, and a "
            "model's PI includes what that leaks by itself. Profile with random keys to see all of the target's leak."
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
