"""From the options that name shares, intermediates and an order, to each target's `Scheme`."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.formats.names import COMMON
from infobound.data.labels import MAX_CLASSES, Target
from infobound.data.targets.evaluation import Fields, Rows, row_spans
from infobound.data.targets.keys import key_inputs, key_part
from infobound.data.targets.parser import MissingFieldError, parse, suggestion
from infobound.data.targets.scheme import Ranges, Scheme, Shuffle, range_of
from infobound.data.targets.tree import Input, Node, Operation, inputs_of, substituted
from infobound.errors import DataError
from infobound.leakage.keys.public import FewKeys
from infobound.leakage.profiling.options import Profiling, listed
from infobound.leakage.profiling.order import is_order, slots_of
from infobound.models.combined.graph import Graph
from infobound.models.combined.joint_fit import BYTE
from infobound.models.sharing import scheme_of

PUBLIC = ("plaintext", "ciphertext", "nonce", "nonces")


def named_shares(data: Dataset, shares: Sequence[str] | None) -> list[list[Target]]:
    """Each target's shares. An expression over a whole field gives one share for each target, or all shares."""
    if not shares:
        return [[] for _ in data.targets]
    expanded, count = [data.evaluate(text) for text in listed(shares)], len(data.targets)
    if any(share.values.dtype.kind != "u" for group in expanded for share in group):
        raise DataError("Shares must be whole numbers from 0 to 65,535.")
    if count == 1:
        return [[share for group in expanded for share in group]]
    if all(len(group) in (1, count) for group in expanded):
        return [[group[index % len(group)] for group in expanded] for index in range(count)]
    raise DataError(f"With {count} targets, each share must give one value, or one for each target.")


def public_fields(fields: Fields, named: Sequence[str] | None) -> list[str]:
    for name in listed(named):
        if name not in fields:
            raise DataError(f"There is no field '{name}' to make public.{suggestion(name, fields)}")
    return [
        name for name in fields if COMMON.get(name.lower(), name.lower()) in PUBLIC or name in listed(named)
    ]


def schemes_of(data: Dataset, options: Profiling) -> Sequence[Scheme | None]:
    public = public_fields(data.fields, options.public)
    if options.shares and (options.intermediates or options.shuffled_by):
        raise DataError("Beside --intermediate or --shuffled-by, name the shares with --intermediate too.")
    if options.shares:
        return [
            scheme_of(np.column_stack([share.values for share in shares]), target.values, target.name)
            for target, shares in zip(data.targets, named_shares(data, options.shares), strict=True)
        ]
    if not options.combines:
        return [None] * len(data.targets)
    if stored := [target.name for target in data.targets if not target.expression]:
        raise DataError(
            f"'{stored[0]}' is stored labels, which do not say how they follow from the fields. Give it with --target."
        )
    order = _order(data.fields, options.shuffled_by, public)
    fields = data.fields
    if name := options.shuffled_by:
        fields = fields | {name: slots_of(data, name)}
    targets = [parse(target.expression or "", fields)[0] for target in data.targets]
    named = {text: parse(text, fields) for text in listed(options.intermediates)}
    nodes = list(dict.fromkeys(itertools.chain(*named.values(), targets)))
    leaves = _leaves(nodes)
    known = frozenset(leaf for leaf in leaves if leaf.fields <= set(public))
    ranges = {leaf: _range(leaf, leaf in known, nodes, fields) for leaf in leaves}
    for node in nodes:
        if range_of(node, ranges).start < 0:
            raise DataError(
                f"'{node}' can be negative. Give the word that the device holds, as with & 0xffff."
            )
    groups = [_related(target, nodes, known) for target in targets]
    for text, own in named.items():
        if not set(own) & set(itertools.chain(*groups)):
            raise DataError(
                f"The intermediate '{text}' shares no key part or hidden field with a target, not even through the "
                "others. Write the target in terms of the same fields, or name its shares with --share."
            )
    groups = [_with_distances(group, ranges, known) for group in groups]
    every = list(dict.fromkeys(itertools.chain(*groups)))
    shuffles = {node: _shuffle(node, every, order, fields) for node in every} if order else {}
    if order and not any(shuffles.values()):
        raise DataError(
            f"No target or intermediate reads a field with an entry for each of the {len(order)} slots."
        )
    schemes = []
    for labels, target, group in zip(data.targets, targets, groups, strict=True):
        scheme = _scheme(target, {node: shuffles.get(node) for node in group}, ranges, known, fields)
        others = {node: shuffle for node, shuffle in scheme.intermediates.items() if node != target}
        # Under few keys, a model of the bare target would bring the public input's leak into a masked scheme.
        masked = any(key_inputs(node) and scheme.is_masked(node) for node in others)
        schemes.append(
            replace(scheme, intermediates=others) if masked and FewKeys.of(labels, fields) else scheme
        )
    return schemes


def for_attack(scheme: Scheme | None, fields: Fields) -> Scheme | None:
    """The scheme on the attack traces, of which it gets only the public fields."""
    if scheme is None:
        return None
    names = sorted(_fields_of(scheme.public))
    for name in names:
        if name not in fields:
            raise MissingFieldError(f"The test traces lack the public field '{name}'.", name, "--test-field")
    return replace(scheme, fields={name: fields[name] for name in names})


def _leaves(nodes: Iterable[Node]) -> list[Input]:
    return list(dict.fromkeys(leaf for node in nodes for leaf in inputs_of(node)))


def _fields_of(leaves: Iterable[Input]) -> set[str]:
    return {name for leaf in leaves for name in leaf.fields}


def _scheme(
    target: Node,
    intermediates: dict[Node, Shuffle | None],
    ranges: Ranges,
    known: frozenset[Input],
    fields: Fields,
) -> Scheme:
    own = {leaf: ranges[leaf] for leaf in _leaves(intermediates)}
    public = known & own.keys()
    for node, shuffle in intermediates.items():
        for slot in shuffle.slots if shuffle else ():
            own |= {new: ranges[old] for new, old in zip(inputs_of(slot), inputs_of(node), strict=True)}
        own |= dict.fromkeys(shuffle.order, range(len(shuffle.order))) if shuffle else {}
    return Scheme(
        target, intermediates, own, frozenset(public), {name: fields[name] for name in _fields_of(own)}
    )


def _range(leaf: Input, public: bool, nodes: Sequence[Node], fields: Fields) -> range:
    """The fewest values that hold all that occur: whole bits, or residues where an expression has a modulus."""
    parts = [Rows(fields, span).read(leaf) for span in row_spans(fields, leaf)]
    low, high = min(int(part.min()) for part in parts), max(int(part.max()) for part in parts)
    bits = max(1, high, ~low).bit_length()
    if public:
        return range(0 if low >= 0 else -1 << bits, 1 << bits)
    # One key's value says nothing of its width.
    sizes = [] if key_inputs(leaf) else [1 << bits]
    sizes += [key_part(node, leaf, fields).guesses for node in nodes if leaf in inputs_of(node)]
    size = min((size for size in sizes if size > high), default=1 << bits)
    if low < 0 or size > MAX_CLASSES:
        raise DataError(
            f"An attack has to try every value of '{leaf}', which runs from {low:,} to {high:,}. It takes 0 to "
            f"{MAX_CLASSES - 1:,}. If the attacker knows it, give --public {leaf.field}. Or else split it into bytes."
        )
    return range(size)


def _related(target: Node, nodes: Sequence[Node], known: frozenset[Input]) -> list[Node]:
    """Those that unknowns link to the target. Other key parts count where one intermediate joins them to its own."""
    own = set(key_inputs(target)) - known
    keys = {node: set(key_inputs(node)) - known for node in nodes}
    near = own.union(*(parts for parts in keys.values() if parts & own))
    allowed = [node for node in nodes if keys[node] <= near or not own]
    reached = set(inputs_of(target)) - known
    if not reached:
        raise DataError(f"The target '{target}' reads only public fields, so there is nothing to find.")
    while True:
        related = [node for node in allowed if reached.intersection(inputs_of(node))]
        if reached == (reached := set(_leaves(related)) - known):
            return related


def _with_distances(nodes: Sequence[Node], ranges: Ranges, known: frozenset[Input]) -> list[Node]:
    """A register that holds one wide word after another leaks their distance."""
    placed = Graph(nodes, ranges, known).placed
    wide = [
        (node, variable)
        for node, (variable, _) in zip(nodes, placed, strict=True)
        if range_of(node, ranges).stop > BYTE
    ]
    distances = [
        Operation("hw", (Operation("^", (first, second)),))
        for (first, variable), (second, same) in itertools.pairwise(wide)
        if variable == same
    ]
    return list(dict.fromkeys([*nodes, *distances]))


def _order(fields: Fields, name: str | None, public: Sequence[str]) -> tuple[Input, ...]:
    if name is None:
        return ()
    if name not in fields:
        raise MissingFieldError(
            f"There is no field '{name}' to give the order.{suggestion(name, fields)}", name
        )
    if name in public:
        raise DataError(f"With '{name}' public, nothing is hidden. Index by it, as in plaintext[{name}[0]].")
    if not is_order(fields[name]):
        raise DataError(
            f"'{name}' gives no order: each row must hold its positions once each, counted from 0 or from 1."
        )
    return tuple(Input(name, slot) for slot in range(fields[name].shape[1]))


def _shuffle(node: Node, nodes: Sequence[Node], order: tuple[Input, ...], fields: Fields) -> Shuffle | None:
    """An input moves with the order, unless it is too narrow for that or the node's siblings all read it too."""
    siblings = [each for each in nodes if _shape(each) == _shape(node)]
    common = set.intersection(*(set(inputs_of(each)) for each in siblings)) if siblings[1:] else set()
    moving = [
        leaf
        for leaf in inputs_of(node)
        if leaf.index is not None and leaf not in common and _has(replace(leaf, index=len(order) - 1), fields)
    ]
    indices = {leaf.index or 0 for leaf in moving}
    if not moving or min(indices) >= len(order):
        return None
    if len(indices) > 1:
        raise DataError(
            f"'{node}' reads several positions, so it lies in no one slot. If one is the same for all slots, "
            "give the expression for all of them, as in 'sbox(plaintext ^ key) ^ masks[15]'."
        )
    slots = (
        substituted(node, {leaf: replace(leaf, index=None, by=slot) for leaf in moving}) for slot in order
    )
    return Shuffle(tuple(slots), order, indices.pop())


def _shape(node: Node) -> str:
    return re.sub(r"\[\d+\]", "[]", str(node))


def _has(leaf: Input, fields: Fields) -> bool:
    with contextlib.suppress(DataError):
        return bool(parse(str(leaf), fields))
    return False
