"""How a device hides its values, as far as the file's hidden fields and the traces show it."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from infobound.data.dataset import Dataset, is_constant
from infobound.data.formats.names import LIKE_LABELS
from infobound.data.labels import MAX_CLASSES, Target
from infobound.data.quality.masks import MAX_MASKS, first_rows, mask_advice, strengths
from infobound.data.ranges import named_samples
from infobound.data.targets.evaluation import Rows, input_size
from infobound.data.targets.keys import fixed_key, key_inputs
from infobound.data.targets.parser import is_key, parse
from infobound.data.targets.tree import Input, Node, Operation, evaluate_from, inputs_of
from infobound.leakage.bounds.words import word_of
from infobound.leakage.capture.prepared import Capture
from infobound.leakage.evaluation.targets import Family, with_targets
from infobound.leakage.profiling.options import Profiling
from infobound.leakage.profiling.order import by_slot, is_order, slots_of
from infobound.leakage.profiling.schemes import public_fields
from infobound.models.combined.model import Combined
from infobound.statistics.subsets import GROUPS, as_rows

MOST_MASKS = 3  # Under which one value may lie.
MOST_IN_SETS = 6
CLEARER = 1.25  # So that a form which hardly differs from the bare word does not pass it by chance.
ECHO = 0.05  # What leaks on one side of AES's S-box shows at most 1/64 as strongly on the other.
_MASK_NAME = re.compile(r"mask|share|^r(in|out|_.*|[0-9]*)$", re.IGNORECASE)


class Plan(NamedTuple):
    families: list[Family]
    capture: Capture
    options: Profiling


def hidden_fields(data: Dataset, options: Profiling) -> list[str]:
    """Those that could be masks or an order: small whole numbers that vary, and that no target is."""
    taken = {*public_fields(data.fields, options.public), "secret", "data"}
    return [
        name
        for name, values in data.fields.items()
        if name not in taken
        and not (is_key(name) or LIKE_LABELS.fullmatch(name.lower()))
        and values.dtype.kind in "iuf"
        and not is_constant(values)
        and 0 <= values.min() <= values.max() < MAX_CLASSES
        and (values.dtype.kind != "f" or not (values % 1).any())
    ]


def found_plans(plain: Plan, passed_over: Sequence[Family]) -> list[Plan]:
    """One for each family that leaks under the hidden fields, with the order in which its values are computed.

    A masked family has no peak of its own, so those that were `passed_over` are tried too.
    """
    chosen, capture, options = plain
    data = capture.data
    if options.combines or not (hidden := hidden_fields(data, options)):
        return []
    order = next((name for name in hidden if _orders(data, name)), None)
    # Without test traces the last fold is attacked, so its hidden fields stay unread.
    profiled = (
        data if capture.test else data.take(as_rows(capture.dependence.groups(options.seed) < GROUPS - 1))
    )
    profiled = first_rows(profiled if options.samples is None else _on_samples(profiled, options))
    profiled = profiled if order is None else by_slot(profiled, slots_of(profiled, order))
    columns = (node for name in hidden if name != order for node in parse(name, data.fields)[:MAX_MASKS])
    masks = [leaf for node in columns for leaf in inputs_of(node)]
    only = replace(
        options, models=Combined() if options.models is None else options.models, shuffled_by=order
    )
    plans, tried = [], [*chosen, *(family for family in passed_over if family.main)]
    for family in _words(tried, capture.screened) if masks and "shares" not in hidden else ():
        if masked := _masked(profiled, [_sides(target, data) for target in family.targets], masks):
            nodes = [*(leaf for node in masked for leaf in inputs_of(node) if leaf in masks), *masked]
            shared = replace(only, intermediates=list(map(str, dict.fromkeys(nodes))))
            plans.append(Plan([family], capture.with_data(partial(with_targets, [family])), shared))
    if plans:
        return plans
    computed = [family for family in chosen if all(target.expression for target in family.targets)]
    if order and computed:
        return [Plan(computed, capture.with_data(partial(with_targets, computed)), only)]
    # Stored labels, and shares as such, have no expression that ties them together.
    advice = mask_advice(data, data.targets[0] if len(data.targets) == 1 else None)
    if advice is None or not advice.shares or advice.value is None:
        return []
    return [
        Plan(
            [replace(chosen[0], definition=advice.value)],
            capture.with_data(lambda data: data.replace(target=advice.value)),
            replace(options, shares=advice.shares),
        )
    ]


def unused_masks(data: Dataset, runs: Sequence[Profiling]) -> list[str]:
    """The hidden fields that are named as masks, and whose values no run reads under any name."""
    texts = [text for options in runs for text in (*(options.shares or ()), *(options.intermediates or ()))]
    read = {leaf.field for text in texts for node in parse(text, data.fields) for leaf in inputs_of(node)}
    read |= {"secret"} & data.fields.keys()  # A lone share is no mask.
    sample = first_rows(data)

    def columns(names: Iterable[str]) -> set[tuple[int, ...]]:
        return {tuple(each) for name in names for each in sample.fields[name].reshape(len(sample), -1).T}

    return [
        name
        for name in (hidden_fields(data, runs[0]) if runs else ())
        if all(name != options.shuffled_by for options in runs)
        and _MASK_NAME.search(name)
        and not columns([name]) <= columns(read)
    ]


def _on_samples(data: Dataset, options: Profiling) -> Dataset:
    return data.replace(x=data.x.take_columns(named_samples(options.samples, data.x.shape[1])), test=None)


def _orders(data: Dataset, name: str) -> bool:
    values = data.fields[name]
    return is_order(values) and any(
        data.fields[leaf.field][0].size >= values.shape[1]
        for target in data.targets
        if target.expression
        for leaf in inputs_of(parse(target.expression, data.fields)[0])
    )


def _words(chosen: Sequence[Family], data: Dataset) -> Iterator[Family]:
    """What masks hide are whole words, whose weights the usual targets are."""
    for family in chosen:
        if family.words and family.main:
            yield family.words
        elif family.main:
            yield family
        elif all(target.expression for target in family.targets):
            words = [word_of(target, data) or target for target in family.targets]
            tests = data.test.evaluate([word.expression or "" for word in words]) if data.test else ()
            yield replace(family, targets=tuple(words), test_targets=tests, definition=None, words=None)


def _sides(target: Target, data: Dataset) -> list[Node]:
    """Under one key, an S-box's input cannot be told from the masked plaintext."""
    (node,) = parse(target.expression or "", data.fields)
    if isinstance(node, Operation) and node.table is not None and fixed_key(target, data.fields) is None:
        return [node, *node.operands]
    return [node]


def _masked(sample: Dataset, words: Sequence[list[Node]], masks: Sequence[Input]) -> list[Node]:
    """The masked forms that leak. Larger sets of masks are tried only for the words that smaller ones leave."""
    rows, leaking = Rows(sample.fields, slice(0, len(sample))), list[Node]()
    leaves = {*masks, *(leaf for sides in words for word in sides for leaf in inputs_of(word))}
    known: dict[Node, np.ndarray] = {leaf: rows.read(leaf) for leaf in leaves}
    masks = [mask for mask in masks if np.ptp(known[mask])]
    sizes = {
        mask: min(input_size(mask, sample.fields) or 0, 1 << int(known[mask].max()).bit_length())
        for mask in masks
    }
    waiting = list(words)
    for count in range(1, MOST_MASKS + 1):
        tried = [
            (sides, [list(_forms(word, chosen, sizes[chosen[0]])) for word in sides])
            for sides in waiting
            for chosen in itertools.combinations(
                masks if count == 1 else _own_masks(sides[0], masks, len(words)), count
            )
            if not set(chosen) & set(inputs_of(sides[0]))
        ]
        forms = [
            *itertools.chain(*waiting),
            *(form for _, by_side in tried for own in by_side for form in own),
        ]
        values = (evaluate_from(form, dict(known)) for form in forms)
        shown = dict(zip(forms, strengths(sample, values, MOST_MASKS), strict=True))
        for sides, by_side in tried:
            # A sum shares its lowest bit with an XOR, so only the strongest of a word's forms counts.
            best = [max(own, key=shown.__getitem__) for own in by_side]
            # A field that hides only some bits would pass for a mask where the bare word leaks.
            least = max(ECHO * max(map(shown.__getitem__, best)), *(CLEARER * shown[word] for word in sides))
            if found := [form for form in best if shown[form] > least]:
                leaking, waiting = leaking + found, [each for each in waiting if each is not sides]
    return leaking


def _forms(word: Node, masks: Sequence[Input], modulus: int) -> Iterator[Node]:
    for name in "^+-":
        form = word
        for mask in masks:
            form = Operation(name, (form, mask))
        yield form if name == "^" else Operation("%", (form, modulus))


def _own_masks(word: Node, masks: Sequence[Input], words: int) -> list[Input]:
    """Those to try in sets: of a field with some columns for each word, only this word's."""
    index, own = next((leaf.index for leaf in key_inputs(word)), None), []
    for _, group in itertools.groupby(masks, lambda mask: mask.field):
        columns = list(group)
        each = len(columns) // max(words, 16)
        if each and index is not None:
            columns = [*columns[index :: len(columns) // each], *columns[index * each : (index + 1) * each]]
        own += columns
    return list(dict.fromkeys(own))[:MOST_IN_SETS]
