"""Running the jobs of an evaluation, on traces that are aligned and screened once."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset, require_dataset
from infobound.data.quality.findings import data_findings
from infobound.data.quality.marks import Marked
from infobound.data.quality.survey import survey
from infobound.data.quality.withholding import without_key
from infobound.data.ranges import Samples, named_samples
from infobound.data.targets.ciphers import aes
from infobound.data.targets.evaluation import Fields
from infobound.data.targets.keys import key_parts
from infobound.errors import DataError
from infobound.leakage.attacks.cpa.job import cpa
from infobound.leakage.attacks.cpa.result import Correlations
from infobound.leakage.bounds.job import Measured
from infobound.leakage.budget import Budget
from infobound.leakage.capture.alignment import Align
from infobound.leakage.capture.prepared import Capture, as_given, prepare, with_test
from infobound.leakage.curve.job import learning_curve
from infobound.leakage.curve.result import LearningCurve
from infobound.leakage.detection.snr import snr
from infobound.leakage.detection.ttest.groups import with_groups
from infobound.leakage.detection.ttest.job import ttest
from infobound.leakage.detection.ttest.result import TTest
from infobound.leakage.evaluation.answers import wrong_key
from infobound.leakage.evaluation.attack import attack_key, beats, needs_of
from infobound.leakage.evaluation.checksums import checksums
from infobound.leakage.evaluation.peaks import key_leak
from infobound.leakage.evaluation.pictures import leak_chart
from infobound.leakage.evaluation.result import Evaluation
from infobound.leakage.evaluation.schemes import unused_masks
from infobound.leakage.evaluation.targets import families, obstacle, takes_usual
from infobound.leakage.evaluation.trials import Trial, best_trial, families_or_groups, unnamed_leak
from infobound.leakage.findings import Kind, found
from infobound.leakage.profiling.options import Poi, Profiling
from infobound.leakage.profiling.pipeline import with_fixed_key_apart
from infobound.leakage.profiling.schemes import named_shares
from infobound.leakage.wording import sentence
from infobound.models.registry import model_named
from infobound.runtime.parallel import single_threaded_blas

CURVE_SIZES = 8
# Traces x samples squared. Beyond this, tuning anew at every size would outlast the rest.
CURVE_OPERATIONS = 1e11


@single_threaded_blas
def evaluate(
    data: Dataset | Capture,
    models: Any = None,
    *,
    about: Mapping[str, str] | None = None,
    test: Dataset | None = None,
    samples: Samples = None,
    poi: Poi = "auto",
    shares: Sequence[str] | None = None,
    intermediates: Sequence[str] | None = None,
    public: Sequence[str] | None = None,
    shuffled_by: str | None = None,
    align: Align = "auto",
    independent: bool = False,
    confidence: float = 0.95,
    seed: int = 0,
) -> Evaluation:
    """A whole leakage evaluation: inspection, alignment, detection, bounds, a learning curve, and an attack on the key.

    data: traces x samples, with their plaintexts or ciphertexts and their key as fields, or with labels. Unless it
        has computed targets, the usual ones of AES are tried, and the confidence allows for that.
    about: your own entries for the first page, such as {"Device": "Rev. B"}.
    The other arguments are those of `information_bounds`.

    Returns an `Evaluation`, which answers a certifier's questions and holds each job's result.

    >>> traces = ib.Simulation(aes=True, snr=0.5, label="hw").sample(3000)
    >>> evaluation = ib.evaluate(traces, about={"Device": "simulated"})
    >>> evaluation.leaks, evaluation.attack.results[0].recovered
    (True, True)
    """
    budget, given = Budget.at(confidence), data.given if isinstance(data, Capture) else as_given(data)
    named_samples(samples, given.x.shape[1])
    given = given if test is None else given.replace(test=require_dataset(test))
    given = given if isinstance(data, Capture) else with_fixed_key_apart(given)
    settings: dict[str, Any] = {"data": given.describe(), "test": given.test and given.test.describe()}
    values, marked = survey(given.x)
    findings = data_findings(given, given.test, values, marked)
    if isinstance(data, Capture):
        capture = prepare(data, test=test, align=align, independent=independent)
    else:
        capture = _prepared(given, align, independent, marked)
    # The lower limits take one end's chance of a false leak. The t-test and the attack share the rest.
    aside = budget.end.split(2)
    detection = _ttest(capture, samples, aside)
    usual, recovery = families(capture.screened), None
    if not any(target.expression for family in usual for target in family.targets):
        recovery, capture = _without_key(capture, samples, aside)
        usual = families(capture.screened)
    if not usual and detection is not None:
        capture = capture.without_test()
        usual = families_or_groups(capture.screened)
    if capture.screened.test is None and settings["test"] is not None:
        settings["test"] = None
        findings = [*findings, "The test traces were not used: that needs their key, or their labels."]
    if not usual and recovery is None:
        raise DataError(f"There is nothing to evaluate. {obstacle(capture.screened)}")
    shared = Profiling(
        models,
        samples=samples,
        poi=poi,
        shares=shares,
        intermediates=intermediates,
        public=public,
        shuffled_by=shuffled_by,
        seed=seed,
        baselines=False,
    )
    chosen, passed_over, runs = best_trial(capture, usual, shared, budget) if usual else Trial([], [], [])
    best = runs[0] if runs else None
    signal = None if best is None else snr(best.campaign.capture, samples=samples)
    attack = recovery if recovery is not None or best is None else attack_key(best, aside)
    bounds = [run.bounds for run in runs]
    unused = [
        found(Kind.UNUSED_MASK, field=name)
        for name in unused_masks(capture.data, [run.shared for run in runs])
    ]
    findings = [*findings, *map(sentence, unused)]
    loaded = key_leak(best.campaign.capture, samples) if best and takes_usual(given) else None
    if void := wrong_key(bounds[0] if bounds else None, attack):
        bounds = [each.without_upper_limits(found(Kind.WRONG_KEY)) for each in bounds]
    elif unnamed := unnamed_leak(runs):
        bounds[0] = bounds[0].without_upper_limits(unnamed)
    needs = None if best is None or void or loaded or unnamed else needs_of(best, attack, confidence)
    least, device = needs or (None, None)
    if least and beats(attack, least):
        bounds[0] = bounds[0].without_upper_limits(found(Kind.EXCEEDED, model="the attack on the key"))
        least = device = None
    evaluation = Evaluation(
        findings=tuple(findings),
        diagnostics=(
            *(each for part in (detection, *bounds[:1], attack) if part for each in part.diagnostics),
            *unused,
            *([loaded] if loaded else []),
        ),
        tried=tuple(family.name for family in chosen),
        passed_over=tuple(family.name for family in passed_over),
        keyed=best is not None
        and any(
            each.bounds.lower.value
            and key_parts(each.source.assessed.study.target, best.campaign.data.fields)
            for each in best.found
        ),
        snr=signal,
        places=leak_chart(best, signal) if best and signal else None,
        ttest=detection,
        bounds=bounds[0] if bounds else None,
        other_bounds=tuple(bounds[1:]),
        curve=None if best is None or void else _curve(best),
        attack=attack,
        least=least,
        device=device,
        settings=settings
        | {
            "about": {str(name): str(value) for name, value in (about or {}).items()},
            "targets": [family.definition for family in chosen if family.definition],
            "sha256": checksums(
                [*given.files, *(given.test.files if given.test and settings["test"] else ())]
            ),
            "confidence": confidence,
            "align": str(capture.align),
            "view": next((part.settings["view"] for part in (*bounds, recovery) if part), capture.view),
            "independent": capture.independent,
            "seed": seed,
        },
        notes=capture.screened.notes if best is None else best.bounds.notes,
    )
    return without_key(evaluation, given, given.test, capture.screened)


def _grouped(data: Dataset) -> Dataset | None:
    """With the two groups of a t-test as its target, where it has any."""
    for candidate in data, data.replace(targets=()):
        with contextlib.suppress(DataError):
            return with_groups(candidate)
    return None


def _prepared(data: Dataset, align: Align, independent: bool, marked: Marked) -> Capture:
    """Screening spares far traces that are a class's leak, so it is shown every target that may be tried."""
    own, grouped = len(data.targets), _grouped(data)
    data = with_test(data, None)
    tried = [target for family in families(data, only_main=True) if family.main for target in family.targets]
    tried += grouped.targets if grouped is not None and len(grouped) == len(data) else ()
    capture = Capture.of(data.replace(targets=(*data.targets, *tried)), align, independent, marked)
    return capture.with_given(data).with_data(lambda kept: kept.replace(targets=kept.targets[:own]))


def _ttest(capture: Capture, samples: Samples, budget: Budget) -> TTest | None:
    given = _grouped(capture.given)
    if given is None or any(_grouped(view.screened) is None for view in capture.views):
        return None
    grouped = capture.with_given(given).with_data(lambda data: _grouped(data) or data)
    return ttest(grouped, samples=samples, confidence=budget.confidence)


def _without_key(capture: Capture, samples: Samples, budget: Budget) -> tuple[Correlations | None, Capture]:
    """An attack that needs no key, where the inputs allow one; and the capture with the key, if that finds it."""
    fields = capture.screened.fields
    if "key" in fields or not any(
        name in fields and fields[name][0].size == 16 for name in ("plaintext", "ciphertext")
    ):
        return None, capture

    def attack(capture: Capture) -> Correlations:
        unlabelled = capture.with_data(lambda data: data.replace(targets=()))
        return replace(cpa(unlabelled, samples=samples, confidence=budget.confidence), withheld=True)

    blind = attack(capture)
    if (key := blind.key or _unconfirmed_key(blind, fields)) is None:
        return blind, capture
    note = "No key was given, so the targets use the one that the correlation attack found."
    capture = capture.with_data(
        lambda data: data.replace(fields=data.fields | {"key": key}, test=None, notes=(*data.notes, note))
    )
    # With the key it can count the traces that it needs. Without an encryption, that may be half of a longer key.
    counted = attack(capture)
    counted = counted if blind.key else replace(counted, full_key=None)
    return counted if counted.recovery() else blind, capture


def _unconfirmed_key(blind: Correlations, fields: Fields) -> bytes | None:
    """The AES-128 key that has the round key which was found, unless an encryption has refuted it."""
    found = [part.key_part for part in blind.results if part.found]
    if found == [f"key[{place}]" for place in range(16)]:
        return bytes(blind.best_guesses)
    if (
        found == [f"last_key[{place}]" for place in range(16)]
        and not {"plaintext", "ciphertext"} <= fields.keys()
    ):
        return aes.first_key(np.array(blind.best_guesses, np.uint8), 10).tobytes()
    return None


def _curve(run: Measured) -> LearningCurve | None:
    """Of the leakiest target, by the model that did best on it."""
    source, shared, data = run.top.source, run.shared, run.campaign.data
    model = source.bounds.fitted.clone()
    if model.tags.chooses_samples and len(data) * len(run.campaign.candidates) ** 2 > CURVE_OPERATIONS:
        model = model if shared.shares or model.tags.order != 1 else model_named("pooled")

    def only_it(data: Dataset) -> Dataset:
        return data.replace(targets=(data.targets[source.target],), test=data.test and only_it(data.test))

    options = {name: value for name, value in vars(shared).items() if name != "models"}
    if shared.shares:
        options["shares"] = [share.expression for share in named_shares(data, shared.shares)[source.target]]
    elif shared.intermediates and (scheme := source.assessed.study.train.scheme):
        options["intermediates"] = list(map(str, scheme.intermediates))
    try:
        return learning_curve(
            run.campaign.capture.with_data(only_it), model, sizes=CURVE_SIZES, repeats=1, **options
        )
    except DataError:  # Too few traces for any of the sizes.
        return None
