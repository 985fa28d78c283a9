"""Each target's device, from the sums that profiling has taken anyway."""

import functools
import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from infobound.data.labels import MAX_CLASSES, Target, clean_labels
from infobound.data.targets.keys import fixed_key, key_inputs
from infobound.data.targets.parser import parse
from infobound.data.targets.scheme import Scheme
from infobound.data.targets.tree import Input, Node, Operation, inputs_of
from infobound.leakage.findings import Kind, found
from infobound.leakage.limits.noise.whitened import FLOAT32_PIVOT, REDUNDANT, Total, class_sums, whitened
from infobound.leakage.limits.worst_case import checks, naming
from infobound.leakage.limits.worst_case.channel import MAX_VALUES, Channel
from infobound.leakage.limits.worst_case.device import Device, Together
from infobound.leakage.limits.worst_case.leaks import estimates
from infobound.leakage.limits.worst_case.regression import Design, Value, linear, products
from infobound.leakage.limits.worst_case.residuals import Residuals
from infobound.leakage.limits.worst_case.shares import Shares
from infobound.leakage.profiling.gathering import Campaign, Study
from infobound.results.findings import Finding
from infobound.statistics.grams import MAX_WIDTH

MOST_OWN, MOST_REVEALED = 8, 128
ROWS_PER_REVEALED = 64
SPARE = 1.5  # The coverage is tested down to so many degrees of freedom for each sample.
LEAST_SPARE = 60
ALL_SEEN = 8  # Where the rarest value has so many traces, no other is missing by chance.


class Fitted(NamedTuple):
    """A device, unless the `finding` is an obstacle to one. Any other finding refutes it."""

    device: Device | None = None
    finding: Finding | None = None
    shares: Shares | None = None


class Devices:
    """For some studies of a campaign. The values of all other targets are revealed to the attack on each."""

    def __init__(self, campaign: Campaign, studies: Sequence[Study]) -> None:
        self._campaign, self._studies, self._fields = campaign, studies, campaign.data.fields
        self._values: dict[bytes, Value] = {}
        self._linear: dict[Value, np.ndarray] = {}
        self._fitted: dict[Study, Fitted] = {}

    def of(self, study: Study, thorough: bool = True) -> Fitted:
        """thorough: test the noise in all samples, and not only along the leaks."""
        if study not in self._fitted:
            self._fitted[study] = self._fit(study, thorough)
        return self._fitted[study]

    def _value(self, name: str, labels: np.ndarray) -> Value:
        """The same object for the same labels."""
        target = Target(name, clean_labels(labels, name))
        digest = hashlib.sha1(target.values.tobytes(), usedforsecurity=False).digest()
        if digest not in self._values:
            self._values.setdefault(digest, Value(name, target.observed[0], target.codes(target.observed[0])))
        return self._values[digest]

    def _named(self, scheme: Scheme, node: Node) -> Value:
        return self._value(str(node), scheme.values(node))

    @functools.cached_property
    def _every(self) -> dict[Value, set[Input | Study]]:
        """The values of all targets that have few enough classes, and what each depends on."""
        values: dict[Value, set[Input | Study]] = {}
        for study in dict.fromkeys([*self._studies, *self._campaign.whole]):
            scheme, target = study.train.scheme, naming.node_of(study, self._fields)
            whole: set[Input | Study] = {study, *(() if target is None else key_inputs(target))}
            if scheme is None:
                values.setdefault(self._value(study.target.name, study.target.values), set()).update(whole)
            for node in scheme.intermediates if scheme else ():
                if scheme and _is_small(scheme, node):
                    reads = whole if self._campaign.settings["shares"] else inputs_of(node)
                    values.setdefault(self._named(scheme, node), set()).update(reads)
        return {value: reads for value, reads in values.items() if 1 < len(value.classes) <= MAX_VALUES}

    @functools.cached_property
    def _sums(self) -> dict[Value, np.ndarray]:
        labels = [(value.codes, len(value.classes)) for value in self._every]
        return dict(zip(self._every, itertools.chain(*class_sums(self._campaign.sums, labels)), strict=True))

    @functools.cached_property
    def _revealable(self) -> tuple[list[Value], np.ndarray]:
        values = list(self._every)[: min(MOST_REVEALED, len(self._campaign.data) // ROWS_PER_REVEALED)]
        return values, products(values, values, (False, False))

    def _projected(self, total: Total, value: Value, whole: bool) -> np.ndarray:
        """In standard samples, and beside those in white ones. A linear basis serves every other target's fit."""
        if not whole and value in self._linear:
            return self._linear[value]
        standard = value.project(self._sums[value], whole).take(total.kept, axis=1) * total.scale
        both = np.hstack([standard, total.white(standard)])
        return both if whole else self._linear.setdefault(value, both)

    def _scheme(self, study: Study) -> tuple[Scheme | None, frozenset[Input]]:
        """With the inputs that are revealed."""
        settings, scheme, target = (
            self._campaign.settings,
            study.train.scheme,
            naming.node_of(study, self._fields),
        )
        if scheme is None:
            others = [
                node for each in self._studies if (node := naming.node_of(each, self._fields)) is not None
            ]
            return None if target is None else naming.unmasked(target, others, self._fields), frozenset()
        if settings["shares"]:
            common = naming.common_shares(
                study, [each for each in self._campaign.whole if self._key(each) != self._key(study)]
            )
            scheme = naming.of_shares(study, self._fields, common)
            leaves = {Input("share", place) for place in common[: len(scheme.intermediates) - 1]}
            return scheme, frozenset(leaves & scheme.ranges.keys())
        named = [node for text in settings["intermediates"] for node in parse(text, self._fields)]
        revealed = naming.revealed_inputs(scheme, [*named, *scheme.intermediates])
        if _masks(scheme, scheme.public):  # A masked target that leaks by itself refutes the device.
            scheme = replace(
                scheme,
                intermediates={
                    node: each for node, each in scheme.intermediates.items() if each or node in named
                },
            )
        return scheme, revealed

    def _key(self, study: Study) -> Input | None:
        return naming.only_key(naming.node_of(study, self._fields))

    def _fit(self, study: Study, thorough: bool) -> Fitted:
        scheme, revealed = self._scheme(study)
        if scheme is None:
            return Fitted(finding=found(Kind.NOT_UNIFORM))
        if obstacle := _obstacle(scheme, len(self._campaign.candidates)):
            return Fitted(finding=obstacle)
        key = naming.only_key(scheme.target)
        while (
            True
        ):  # Messages are exact only without loops, and a mask that is revealed opens those through it.
            known = scheme.public | revealed
            values = {
                node: self._named(scheme, node)
                for node in scheme.intermediates
                if set(inputs_of(node)) - known
            }
            values = self._distinct(values)
            scheme = replace(scheme, intermediates=dict.fromkeys(values))
            channel = Channel(scheme, [value.classes for value in values.values()], revealed, key)
            masks = _masks(scheme, known)
            if channel.exact or not masks:
                break
            revealed |= {masks[-1]}
        own = list(values.values())
        if not channel.exact or not 0 < len(own) <= MOST_OWN:
            return Fitted(finding=found(Kind.TANGLED, most=MOST_OWN))
        if self._campaign.combines and not checks.follows(channel.labels(), study.prior, len(study.train)):
            return Fitted(finding=found(Kind.NOT_UNIFORM))
        one_key = not masks and fixed_key(study.target, self._fields) is not None
        unseen = channel.unseen()
        if unseen is not None and not (one_key and min(value.counts.min() for value in own) >= ALL_SEEN):
            return Fitted(finding=found(Kind.UNSEEN_VALUES, value=self._name(study, values[unseen])))
        fitted = self._regress(study, scheme, channel, own, known, thorough)
        if fitted.device is None or revealed:
            return fitted
        leaks = [each.likeliest() for each in fitted.device.estimates]
        return fitted._replace(shares=Shares.of(study.target, own, leaks, _is_weight(scheme.target)))

    def _mask(self, study: Study, scheme: Scheme, mask: Input) -> Value:
        """With all the values that it should take."""
        value = Value(str(mask), np.array(scheme.ranges[mask]), scheme.values(mask).astype(np.uint16))
        return replace(value, name=self._name(study, value))

    def _name(self, study: Study, value: Value) -> str:
        """Bare shares have their expressions only in the settings, and there only those of the first target."""
        names, first = self._campaign.settings["shares"], study is self._campaign.whole[0]
        place = value.name.removeprefix("share[").removesuffix("]")
        return names[int(place)] if first and names and place.isdigit() else value.name

    def _distinct(self, values: dict[Node, Value]) -> dict[Node, Value]:
        """Without those that another determines, whose free means hold their leak too. The most linear stays."""

        def strength(node: Node) -> tuple[int, float]:
            value = values[node]
            return len(value.classes), np.square(value.project(self._sums[value], False)).sum()

        kept: list[Node] = []
        for node in sorted(
            (node for node in values if values[node] in self._sums), key=strength, reverse=True
        ):
            kept += [node] * (not any(values[each].determines(values[node]) for each in kept))
        return {node: value for node, value in values.items() if node in kept or value not in self._sums}

    def _regress(
        self,
        study: Study,
        scheme: Scheme,
        channel: Channel,
        own: list[Value],
        known: frozenset[Input],
        thorough: bool,
    ) -> Fitted:
        if not all(value in self._sums for value in own):
            return Fitted(finding=found(Kind.TANGLED, most=MOST_OWN))
        held, rows = whitened(self._campaign, self._sums[own[0]]), len(study.train)
        total, (revealable, among) = held.total, self._revealable
        masks, hidden = _masks(scheme, known), {study, *scheme.ranges} - known
        apart = [value not in own and not self._every[value] & hidden for value in revealable]
        others = np.repeat(apart, [linear(len(value.classes)) for value in revealable]).astype(bool)
        needed = max(math.ceil(SPARE * len(total.kept)), len(total.kept) + LEAST_SPARE)
        needed += sum(len(value.classes) for value in own) + int(others.sum())
        if not len(total.kept) or rows < needed:
            return Fitted(finding=found(Kind.TOO_FEW_TRACES, traces=needed))
        try:
            revealed = list(itertools.compress(revealable, apart))
            design = Design(own, revealed, among[np.ix_(others, others)])
            standard, white = np.split(design.project(functools.partial(self._projected, total)), 2, axis=1)
            fit = design.fit(white, REDUNDANT**0.5 if total.grams.exact else FLOAT32_PIVOT)
        except np.linalg.LinAlgError:
            return Fitted(finding=found(Kind.TANGLED, most=MOST_OWN))
        residuals = Residuals(held, design, fit, leaks := estimates(fit), standard, white, thorough)
        device = Device(channel, leaks, rows, residuals.gain())
        target, finding = self._value(study.target.name, study.target.values), None
        if masks:
            word = scheme.target.operands[0] if _is_weight(scheme.target) else scheme.target  # type: ignore[union-attr]
            score, joint = residuals.lower_order(scheme.values(word))
            device = replace(device, together=Together(score, len(held.some) * design.freedom / rows))
            silent = [
                value for value, each in zip(own, device.estimates, strict=True) if not len(each.directions)
            ]
            finding = (
                (found(Kind.SILENT_SHARE, value=self._name(study, silent[0])) if silent else None)
                or checks.biased_mask([self._mask(study, scheme, mask) for mask in masks], target)
                or (found(Kind.LOWER_ORDER) if joint else None)
            )
        return Fitted(device, finding or residuals.refutation(target))


def _is_weight(node: Node) -> bool:
    return isinstance(node, Operation) and node.name == "hw"


def _is_small(scheme: Scheme, node: Node) -> bool:
    values = scheme.values(node)
    return bool(values.min() >= 0 and values.max() < MAX_VALUES)


def _obstacle(scheme: Scheme, samples: int) -> Finding | None:
    if any(scheme.intermediates.values()):
        return found(Kind.SHUFFLED)
    wide = any(len(scheme.ranges[mask]) > MAX_VALUES for mask in _masks(scheme, scheme.public))
    wide |= any(len(each) > MAX_CLASSES for leaf, each in scheme.ranges.items() if leaf not in scheme.public)
    if wide or not all(_is_small(scheme, node) for node in (scheme.target, *scheme.intermediates)):
        return found(Kind.TOO_MANY_CLASSES, classes=MAX_VALUES)
    return found(Kind.TOO_MANY_SAMPLES, most=MAX_WIDTH, window=MAX_WIDTH) if samples > MAX_WIDTH else None


def _masks(scheme: Scheme, known: frozenset[Input]) -> list[Input]:
    """The unknowns beside the secret. Where that is only a sum of bare shares, the first stands for it."""
    hidden = [leaf for leaf in scheme.ranges if leaf not in known and not key_inputs(leaf)]
    own = inputs_of(scheme.target)
    return [leaf for leaf in hidden if leaf not in own] if key_inputs(scheme.target) else hidden[1:]
