"""Profiling the intermediates of several targets, each of them once, in passes that all share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from infobound.data.counting import count_codes
from infobound.data.targets.scheme import Scheme, Shuffle, range_of
from infobound.data.targets.tree import Node, Operation, evaluate_from, inputs_of
from infobound.models.base import Model
from infobound.models.combined.graph import Graph
from infobound.models.combined.joint_fit import BYTE, JointFit, Member
from infobound.models.combined.leaks import Classes, Leak, Shuffled
from infobound.models.combined.slots import pooled_slots
from infobound.models.templates.auto.model import AutoTemplates
from infobound.runtime.parallel import ordered_map
from infobound.statistics.bases import class_weights
from infobound.statistics.labelled import Labelled, Public
from infobound.statistics.snr import significant_samples, snr_table
from infobound.statistics.subsets import GROUPS

JOINT_ROWS = 1 << 15
DRAWS = 8

Group = tuple[Node, ...]


def groups_of(scheme: Scheme) -> list[Group]:
    """The intermediates that are fitted together: those of one variable, unless they are shuffled."""
    nodes, groups = list(scheme.intermediates), dict[object, list[Node]]()
    for place, (variable, _) in enumerate(Graph(nodes, scheme.ranges, scheme.public).placed):
        groups.setdefault((place,) if scheme.intermediates[nodes[place]] else variable, []).append(
            nodes[place]
        )
    return list(map(tuple, groups.values()))


class Profiles:
    """The fits for each of the `subsets` of the rows: with `folds` one without each group, and last all rows."""

    def __init__(self, model: Model, traces: Labelled, schemes: Sequence[Scheme], folds: bool) -> None:
        self._traces, self._auto, groups = traces, isinstance(model, AutoTemplates), traces.groups()
        self.subsets = [groups != fold for fold in (range(GROUPS + 1) if folds else [GROUPS])]
        self._scheme = replace(
            schemes[0],
            intermediates={node: shuffle for each in schemes for node, shuffle in each.intermediates.items()},
            ranges={leaf: values for each in schemes for leaf, values in each.ranges.items()},
            public=frozenset(leaf for each in schemes for leaf in each.public),
            fields={name: values for each in schemes for name, values in each.fields.items()},
        )
        shuffles, parts = self._scheme.intermediates, dict[Node, Labelled]()
        self._fits: dict[Node, Sequence[Classes | None]] = {}
        for node in shuffles:
            parts |= {} if shuffles[node] else {piece: self._labelled(piece) for piece in self._pieces(node)}
        for slots, order in dict.fromkeys((each.slots, each.order) for each in shuffles.values() if each):
            if order[0] not in parts:
                parts |= self._pool({index: self._labelled(index) for index in order}, indices=True)
            for pieces in zip(*map(self._pieces, slots), strict=True):
                each = zip(pieces, order, strict=True)
                parts |= self._pool(
                    {piece: self._labelled(piece, index) for piece, index in each}, indices=False
                )
        alone = {node: part for node, part in parts.items() if not all(self._fits.get(node, [None]))}
        for node, fits in zip(alone, _fit(model, list(alone.values()), folds) if alone else (), strict=True):
            pooled = self._fits.get(node, fits)
            self._fits[node] = [first or second for first, second in zip(pooled, fits, strict=True)]

    def _pieces(self, node: Node) -> list[Node]:
        size = range_of(node, self._scheme.ranges).stop
        if size <= BYTE or not self._auto:
            return [node]
        shifts = range(0, (size - 1).bit_length(), 8)
        return [
            Operation("hw", (node,)),
            *(Operation("&", (Operation(">>", (node, shift)), 255)) for shift in shifts),
        ]

    def _labelled(self, node: Node, index: Node | None = None) -> Labelled:
        """index: that of the node's slot, which may move the slot's samples too."""
        scheme, public = self._scheme, None
        codes = scheme.values(node).astype(np.uint16)
        counts = count_codes(codes, max(2, range_of(node, scheme.ranges).stop)) + 1
        if index is not None:
            words = _flags(len(range_of(index, scheme.ranges)))
            public = Public(words[scheme.values(index)], np.eye(8 * words.shape[1]))
        prior, classes = counts / counts.sum(), np.arange(len(counts))
        return replace(
            self._traces,
            codes=codes,
            prior=prior,
            classes=classes,
            reweighted=False,
            public=public,
            scheme=None,
        )

    def _pool(self, slots: dict[Node, Labelled], indices: bool) -> dict[Node, Labelled]:
        """Each subset finds the slots' places for itself, or else a fold would learn from its own traces."""
        classes = next(iter(slots.values())).classes
        functions = np.eye(len(classes)) if indices else class_weights(classes)[:, None]

        def pooled(rows: np.ndarray) -> list[Classes | None]:
            models = pooled_slots([slot.take(rows) for slot in slots.values()], functions)
            return [None] * len(slots) if models is None else list(map(Classes, models))

        self._fits |= zip(
            slots, zip(*ordered_map(pooled, self.subsets, local=True), strict=True), strict=True
        )
        return slots

    def leak(self, group: Group, subset: int) -> Leak:
        if shuffle := self._scheme.intermediates.get(group[0]):
            return self._shuffled(shuffle, subset)
        if len(group) == len(self._pieces(group[0])) == 1:
            return self._classes(group[0], subset)
        rows = np.flatnonzero(self.subsets[subset])
        rows = rows[:: len(rows) // JOINT_ROWS + 1]
        scheme, rng = self._scheme.take(rows), np.random.default_rng(0)
        leaves = dict.fromkeys(leaf for node in group for leaf in inputs_of(node))
        draws = 0 if scheme.public.isdisjoint(leaves) else DRAWS
        known: dict[Node, np.ndarray] = {
            leaf: scheme.values(leaf)[None] if leaf in scheme.public else scheme.with_draws(leaf, draws, rng)
            for leaf in leaves
        }
        members = [
            Member(
                [cast(AutoTemplates, self._classes(piece, subset).model) for piece in self._pieces(node)],
                list(map(scheme.values, self._pieces(node))),
                evaluate_from(node, known).astype(np.int64),
            )
            for node in group
        ]
        return JointFit.of(members, self._traces.x.take(rows))

    def _classes(self, node: Node, subset: int) -> Classes:
        return cast(Classes, self._fits[node][subset])

    def _shuffled(self, shuffle: Shuffle, subset: int) -> Shuffled:
        word, slots = (
            _flags(len(shuffle.order))[shuffle.index],
            [self.leak((slot,), subset) for slot in shuffle.slots],
        )
        slots = [
            Classes(cast(AutoTemplates, slot.model).given(word)) if isinstance(slot, Classes) else slot
            for slot in slots
        ]
        return Shuffled(slots, [self._classes(index, subset) for index in shuffle.order], shuffle.index)


def _flags(count: int) -> np.ndarray:
    """For each of so many indices, bytes in which it has a bit of its own."""
    return np.packbits(np.eye(count, dtype=np.uint8), axis=1)


def _fit(model: Model, parts: Sequence[Labelled], folds: bool) -> list[list[Classes]]:
    if model.tags.chooses_samples:
        return [list(map(Classes, fits)) for fits in model.learn_together(parts, folds)]
    x, fitted = parts[0].x, []
    for part, snr in zip(parts, snr_table(x, [part.codes for part in parts])[0], strict=True):
        columns = significant_samples(snr, x.shape[1], len(part), len(np.unique(part.codes)), x.shape[1])
        fitted.append([Classes(model.for_prediction().learn(part.take_columns(columns)), columns)])
    return fitted
