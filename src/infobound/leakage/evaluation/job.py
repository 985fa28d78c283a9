"""Running the jobs of an evaluation, on traces that are aligned and screened once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from infobound.checks import check_confidence
from infobound.data.dataset import Dataset, require_dataset
from infobound.data.quality.findings import data_findings
from infobound.data.quality.masks import mask_advice
from infobound.data.ranges import Samples, named_samples
from infobound.errors import DataError
from infobound.leakage.attacks.cpa.job import cpa
from infobound.leakage.attacks.cpa.result import Correlations
from infobound.leakage.bounds.evidence import Options
from infobound.leakage.bounds.job import Measured, measure
from infobound.leakage.curve.job import learning_curve
from infobound.leakage.curve.result import LearningCurve
from infobound.leakage.detection.snr import SignalToNoise, snr
from infobound.leakage.detection.ttest.groups import with_groups
from infobound.leakage.detection.ttest.job import ttest
from infobound.leakage.detection.ttest.result import TTest
from infobound.leakage.evaluation.answers import wrong_key
from infobound.leakage.evaluation.attack import attack_key, least_traces
from infobound.leakage.evaluation.checksums import checksums
from infobound.leakage.evaluation.result import Evaluation
from infobound.leakage.evaluation.targets import Family, families, obstacle, takes_usual, with_targets
from infobound.leakage.evaluation.weights import as_they_leak
from infobound.leakage.profiling.alignment import Align, aligned
from infobound.leakage.profiling.options import Poi, Profiling
from infobound.leakage.profiling.public import WRONG_KEY
from infobound.leakage.profiling.shares import named_shares
from infobound.runtime.parallel import single_threaded_blas

CURVE_SIZES = 8
# Traces x samples squared. Beyond this, tuning anew at every size would outlast the rest.
CURVE_OPERATIONS = 1e11


@single_threaded_blas
def evaluate(
    data: Dataset,
    models: Any = None,
    *,
    about: Mapping[str, str] | None = None,
    test: Dataset | None = None,
    samples: Samples = None,
    poi: Poi = "auto",
    shares: Sequence[str] | None = None,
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
    check_confidence(confidence, least=0.5)
    test = require_dataset(data).test if test is None else require_dataset(test)
    settings: dict[str, Any] = {"data": data.describe(), "test": None if test is None else test.describe()}
    findings = data_findings(data, test)
    data, test = aligned(data, test, align, takes_usual(data))
    common: dict[str, Any] = {"samples": samples, "align": "none", "independent": independent}
    detection = _ttest(data, common)
    found, recovery = families(data, test), None
    if not any(target.expression for family in found for target in family.targets):
        recovery, data, test = _without_key(data, test, common)
        found = families(data, test)
    if not found and detection is not None:
        found, test = [Family("the two groups of the t-test", with_groups(data).targets, ())], None
    if test is None and settings["test"] is not None:
        settings["test"] = None
        findings = [*findings, "The test traces were not used: that needs their key, or their labels."]
    if not found and recovery is None:
        raise DataError(f"There is nothing to evaluate. {obstacle(data, test)}")

    signal, chosen, runs = None, found, []
    if found:
        tried = sum(len(each.targets) * (1 + (each.words is not None)) for each in found)
        found = as_they_leak(found, data, data.x.take_columns(named_samples(samples, data.x.shape[1])))
        signal = snr(with_targets(data, None, found), **common)
        chosen = _leaking(found, signal)
        data = with_targets(data, test, chosen)
        shared = Profiling(models, poi=poi, shares=shares, seed=seed, **common)
        plans = [(data, shared), *_with_known_shares(data, shared)]
        # Whichever families the traces single out, each has only its own part of the chance of a miss.
        level = 1 - (1 - confidence) * len(data.targets) / tried / len(plans)
        options = Options(level, 5, False, False, False, None, seed)
        runs = [measure(*plan, options, with_words=True) for plan in plans]
    best = max(runs, key=lambda run: run.bounds.lower.value, default=None)
    attack = recovery if recovery is not None or best is None else attack_key(best)
    bounds = [run.bounds for run in sorted(runs, key=lambda run: run is not best)]
    if void := wrong_key(bounds[0] if bounds else None, attack):
        bounds = [each.without_upper_limits(WRONG_KEY) for each in bounds]
    return Evaluation(
        findings=tuple(findings),
        tried=tuple(family.name for family in chosen),
        passed_over=tuple(family.name for family in found if family not in chosen),
        snr=signal,
        ttest=detection,
        bounds=bounds[0] if bounds else None,
        other_bounds=tuple(bounds[1:]),
        curve=None if best is None or void else _curve(best),
        attack=attack,
        attack_traces=None if best is None or void else least_traces(best),
        settings=settings
        | {
            "about": {str(name): str(value) for name, value in (about or {}).items()},
            "targets": [family.definition for family in chosen if family.definition],
            "sha256": checksums([*data.files, *(() if test is None else test.files)]),
            "confidence": confidence,
            "align": str(align),
            "independent": independent,
            "seed": seed,
        },
        notes=data.notes if best is None else best.bounds.notes,
    )


def _ttest(data: Dataset, common: Mapping[str, Any]) -> TTest | None:
    """Where the capture has two groups."""
    for candidate in data, data.replace(targets=()):
        try:
            grouped = with_groups(candidate)
        except DataError:
            continue
        return ttest(grouped, **common)
    return None


def _without_key(
    data: Dataset, test: Dataset | None, common: Mapping[str, Any]
) -> tuple[Correlations | None, Dataset, Dataset | None]:
    """An attack that needs no key, where the inputs allow one; and the traces with the key, if that finds it."""
    inputs = [data.fields[name] for name in ("plaintext", "ciphertext") if name in data.fields]
    if "key" in data.fields or not any(values[0].size == 16 for values in inputs):
        return None, data, test
    result = replace(cpa(data.replace(targets=()), **common), withheld=True)
    first_round = all(part.found and part.key_part.startswith("key[") for part in result.results)
    if (key := result.key or (bytes(result.best_guesses) if first_round else None)) is None:
        return result, data, test
    note = "No key was given, so the targets use the one that the correlation attack found."
    data = data.replace(fields=data.fields | {"key": key}, test=None, notes=(*data.notes, note))
    return result, data, None


def _leaking(found: Sequence[Family], signal: SignalToNoise) -> list[Family]:
    """The families in which the SNR shows nearly as many leaks as in any, and the data's own labels."""
    leaks = np.array([record["leaks"] for record in signal.records()])
    counts = [own.sum() for own in np.split(leaks, np.cumsum([len(each.targets) for each in found])[:-1])]
    usual = max((count for family, count in zip(found, counts, strict=True) if family.definition), default=0)
    return [
        family
        for family, count in zip(found, counts, strict=True)
        if not family.definition or 4 * count >= usual
    ]


def _with_known_shares(data: Dataset, shared: Profiling) -> list[tuple[Dataset, Profiling]]:
    """The value that the file's masks hide, where the traces leak its shares."""
    advice = None if shared.shares else mask_advice(data, data.targets[0] if len(data.targets) == 1 else None)
    if advice is None or not advice.shares or advice.value is None:
        return []
    return [(data.replace(target=advice.value), replace(shared, shares=advice.shares))]


def _curve(run: Measured) -> LearningCurve | None:
    """Of the leakiest target, by the model that did best on it."""
    source, shared, data = run.top.source, run.shared, run.campaign.data
    model = source.bounds.fitted.clone()
    if model.chooses_samples and len(data) * len(run.campaign.candidates) ** 2 > CURVE_OPERATIONS:
        model = next(
            (row.fitted.clone() for row in run.bounds.results if not row.fitted.chooses_samples), model
        )
    test = run.campaign.test and run.campaign.test.replace(
        targets=run.campaign.test.targets[source.target :][:1]
    )
    one = data.replace(targets=(data.targets[source.target],), test=test)
    options = {name: value for name, value in vars(shared).items() if name not in ("models", "test")}
    if shared.shares:
        options["shares"] = [share.expression for share in named_shares(data, shared.shares)[source.target]]
    try:
        return learning_curve(one, model, sizes=CURVE_SIZES, repeats=1, **options)
    except DataError:  # Too few traces for any of the sizes.
        return None
