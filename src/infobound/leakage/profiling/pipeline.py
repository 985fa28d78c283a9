"""The way from a prepared capture to a `Campaign`, which every profiling job takes: select, then gather."""

from dataclasses import replace

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.matrix import Index
from infobound.data.ranges import named_samples
from infobound.data.targets.keys import is_fixed_key
from infobound.errors import DataError
from infobound.leakage.capture.prepared import Capture, as_given, prepare
from infobound.leakage.profiling.gathering import Campaign, gather
from infobound.leakage.profiling.options import Profiling
from infobound.leakage.profiling.selection import Split, attacks_fixed_target, select, unsplit

MOST_UNCHOSEN = 100  # Of more samples than this, the default models that cannot choose get the best by SNR.
LEAST_ATTACK = 100


def capture_for(data: Dataset | Capture, options: Profiling) -> Capture:
    named_samples(options.samples, as_given(data).x.shape[1])
    as_given(data).require_targets()
    if options.test is None and not isinstance(data, Capture):
        data = with_fixed_key_apart(as_given(data))
    return prepare(data, test=options.test, align=options.align, independent=options.independent)


def with_fixed_key_apart(data: Dataset) -> Dataset:
    """A capture that ends with a long run of one key, whose value is the target, has its attack traces there."""
    if data.test is not None or not data.targets or len(data) < 2 * LEAST_ATTACK:
        return data
    changed = np.logical_or.reduce([target.values != target.values[-1] for target in data.targets])
    start = len(data) - int(changed[::-1].argmax())
    if not changed.any() or not LEAST_ATTACK <= len(data) - start <= len(data) / 2:
        return data
    head, tail = data.take(slice(start)), data.take(slice(start, None))
    # Where other keys come in runs too, the last is nothing special.
    varied = all(np.mean(target.values[1:] != target.values[:-1]) > 1 / 4 for target in head.targets)
    if not varied or not all(is_fixed_key(target, tail.fields) for target in tail.targets):
        return data
    return head.replace(
        test=tail,
        notes=(*data.notes, f"The last {len(tail):,} rows have one key, so they are the test traces."),
    )


def for_information(capture: Capture) -> Capture:
    """Information is a mean over the keys, which test traces of one target value cannot give."""
    if not attacks_fixed_target(capture):
        return capture
    note = "The test traces have one value of the target, so the information comes from the training traces alone."
    return capture.with_data(lambda data: data.replace(test=None, notes=(*data.notes, note)))


def campaign_of(capture: Capture, options: Profiling, split: Split = unsplit) -> Campaign:
    candidates, notes = _candidates(capture.data, capture.test, options)
    classes = max(len(target.observed[0]) for target in capture.targets)
    many = len(candidates) > min(MOST_UNCHOSEN, len(capture.data) / (4 * classes))
    if options.models is None and options.poi is None and many:
        options = replace(options, poi="auto")
    if (
        options.models is None
        and options.poi == "auto"
        and options.default_models(classes, len(capture.data)) == ["auto"]
    ):
        options = replace(options, poi=None)  # That model chooses its own samples.
    return gather(select(capture, options, candidates, split), notes)


def _candidates(data: Dataset, test: Dataset | None, options: Profiling) -> tuple[Index, list[str]]:
    """The samples to choose from, and notes on them."""
    width, samples, poi = data.x.shape[1], options.samples, options.poi
    columns = named_samples(samples, width)
    if test is None or test.x.shape[1] == width:
        return columns, []
    lengths = f"The training traces have {width:,} samples and the test traces {test.x.shape[1]:,}"
    chosen = poi is not None or options.models is None
    if samples is None and chosen:
        columns = range(min(width, test.x.shape[1]))
    if (samples is None and not chosen) or np.max(columns) >= test.x.shape[1]:
        raise DataError(f"{lengths}. Choose samples that both have, with --samples or --poi.")
    return columns, [f"{lengths}. They are taken to start at the same moment."]
