"""Which values an attack on one target combines, and which inputs are revealed to it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from infobound.data.targets.evaluation import Fields
from infobound.data.targets.keys import key_inputs, key_part
from infobound.data.targets.parser import parse
from infobound.data.targets.scheme import Scheme
from infobound.data.targets.tree import Input, Node, Operation, inputs_of
from infobound.leakage.profiling.gathering import Study
from infobound.models.sharing import Sharing, share_inputs, sharing_of


def node_of(study: Study, fields: Fields) -> Node | None:
    return parse(study.target.expression, fields)[0] if study.target.expression else None


def only_key(node: Node | None) -> Input | None:
    keys = [] if node is None else key_inputs(node)
    return keys[0] if len(keys) == 1 else None


def unmasked(target: Node, others: Sequence[Node], fields: Fields) -> Scheme:
    """The target and those of the `others` that read the same key part, for an attacker who knows all else."""
    key = only_key(target)
    nodes = dict.fromkeys([target, *(each for each in others if key and only_key(each) == key)])
    scheme = Scheme(target, nodes, {}, frozenset(), fields)
    columns = {leaf: scheme.values(leaf) for node in nodes for leaf in inputs_of(node)}
    ranges = {leaf: range(min(0, int(each.min())), int(each.max()) + 1) for leaf, each in columns.items()}
    if key is None:
        return replace(scheme, ranges=ranges)
    ranges[key] = range(max(key_part(node, key, fields).guesses for node in nodes))
    return replace(scheme, ranges=ranges, public=frozenset(ranges) - {key})


def of_shares(study: Study, fields: Fields, common: Collection[int]) -> Scheme:
    """A scheme of bare shares, in which one that is not `common` with other targets follows from the key instead."""
    scheme, target = study.train.scheme, node_of(study, fields)
    assert scheme is not None
    shares = scheme.fields["share"]
    sharing, inputs = sharing_of(shares, study.target.values), share_inputs(shares.shape[1])
    weighed = isinstance(target, Operation) and target.name == "hw"
    if target is None or only_key(target) is None or (sharing.by_weight and not weighed):
        return scheme
    word = target.operands[0] if isinstance(target, Operation) and sharing.by_weight else target
    own = next((place for place in range(len(inputs)) if place not in common), 0)
    masks = inputs[:own] + inputs[own + 1 :]
    signs = [-sign * sharing.signs[own] for place, sign in enumerate(sharing.signs) if place != own]
    masked = Sharing(False, sharing.modulus, (*sharing.signs[own : own + 1], *signs)).target([word, *masks])
    plain = unmasked(target, (), fields)
    return replace(
        plain,
        intermediates=dict.fromkeys([*inputs[:own], masked, *inputs[own + 1 :]]),
        ranges={**plain.ranges, **{mask: scheme.ranges[mask] for mask in masks}},
        fields={**fields, "share": shares},
    )


def common_shares(study: Study, others: Sequence[Study]) -> list[int]:
    """The places of its shares that other targets have too."""
    mine, *theirs = (each.train.scheme.fields["share"].T for each in (study, *others) if each.train.scheme)
    columns = [column for each in theirs for column in each]
    return [
        place
        for place, own in enumerate(mine)
        if any(np.array_equal(own[:64], each[:64]) and np.array_equal(own, each) for each in columns)
    ]


def revealed_inputs(scheme: Scheme, named: Sequence[Node]) -> frozenset[Input]:
    """The other key parts, and the masks that a `named` value shares with any of those, which tells of them too."""
    own = set(key_inputs(scheme.target))
    others = [node for node in named if set(key_inputs(node)) - own] if own else []
    leaves = {leaf for node in others for leaf in inputs_of(node)}
    return frozenset(leaves & scheme.ranges.keys()) - scheme.public - set(inputs_of(scheme.target))
