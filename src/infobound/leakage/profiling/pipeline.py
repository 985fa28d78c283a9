"""The way from a dataset to a `Campaign`, which every profiling job takes: screen, select, gather."""

import functools
from dataclasses import replace

import numpy as np

from infobound.data.dataset import Dataset, require_dataset
from infobound.data.matrix import Index
from infobound.data.ranges import named_samples
from infobound.errors import DataError
from infobound.leakage.profiling.gathering import Campaign, gather
from infobound.leakage.profiling.options import Profiling
from infobound.leakage.profiling.screening import on_screened
from infobound.leakage.profiling.selection import Split, select, unsplit

MOST_UNCHOSEN = 100  # Of more samples than this, the default models that cannot choose get the best by SNR.


def prepare(data: Dataset, options: Profiling, split: Split = unsplit) -> Campaign:
    require_dataset(data).require_targets()
    test = _paired_test(data, options.test)
    candidates, notes = _candidates(data, test, options)
    classes = max(len(target.observed[0]) for target in data.targets)
    many = len(candidates) > min(MOST_UNCHOSEN, len(data) / (4 * classes))
    if options.models is None and options.poi is None and many:
        options = replace(options, poi="auto")
    summed = None if options.poi is None else candidates
    job = functools.partial(select, options, candidates, split)
    return gather(on_screened(data, test, summed, job, options.align), notes)


def _paired_test(data: Dataset, test: Dataset | None) -> Dataset | None:
    test = data.test if test is None else require_dataset(test)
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
