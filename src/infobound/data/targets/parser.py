"""From the text of a target to one tree for each byte that it means.

Python's parser gives the syntax tree, and only the forms listed here are accepted. Nothing is executed.
"""

import ast
import difflib
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from infobound.data.labels import MAX_CLASSES
from infobound.data.targets.ciphers import aes
from infobound.data.targets.ciphers.registry import layers, layouts, permutations, schedules, tables
from infobound.data.targets.tree import MAX_BITS, Input, Node, Operation
from infobound.errors import DataError

MAX_LENGTH = 2000
MAX_DEPTH = 100
MAX_TARGETS = 1024

_OPERATORS = {
    ast.BitXor: "^",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
}
# Python would take # for a comment, and prints warnings about text in quotes and about "1if".
_FOREIGN = re.compile(r"[^\w\s()\[\]:,^&|+*%<>-]|\b(?!0[xXbBoO])\d+[^\W\d_]\w*")
_NAME = re.compile(r"\s*([^\W\d][\w.]*(?:\[\d+\])?)\s*=(?!=)(.*)", re.DOTALL)


class MissingFieldError(DataError):
    """A target reads a `field` that the data lacks, and that `option` would add."""

    def __init__(self, problem: str, field: str, option: str = "--field") -> None:
        unknown = " To find an unknown key, give the target to cpa." * (is_key(field) and option == "--field")
        super().__init__(f"{problem} Add one with {option} {field}=FILE_OR_HEX.{unknown}")
        self.problem, self.field = problem, field


def _argument_counts() -> dict[str, int]:
    of_one = "hw", *tables(), *layers(), *permutations(), *layouts()
    return dict.fromkeys(of_one, 1) | dict.fromkeys(["hd", *schedules()], 2)


def is_key(field: str) -> bool:
    return "key" in field.lower()


def split_name(text: str) -> tuple[str | None, str]:
    """The short name and the expression of "name=EXPR". A plain expression has no name."""
    match = _NAME.fullmatch(text)
    return (match[1], match[2]) if match else (None, text)


def _allowed() -> str:
    boxes = {box for layer in layers().values() for box in layer}
    functions = [name for name in _argument_counts() if name not in boxes]
    return (
        f"A target is made of fields, whole numbers, [i] or [a:b], the operators {' '.join(_OPERATORS.values())} "
        f"and the functions {', '.join(functions)}, or a constant field as a table."
    )


@functools.lru_cache(maxsize=1024)  # Jobs parse each target many times, and never change a tree.
def syntax_tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise DataError(f"The target has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    line = " ".join(split_name(text)[1].split())
    if foreign := _FOREIGN.search(line):
        raise DataError(f"Cannot read {foreign[0]!r} in the target {line!r}. {_allowed()}")
    too_deep = DataError(f"The target is nested too deeply; the limit is {MAX_DEPTH} levels.")
    try:
        root = ast.parse(line, mode="eval").body
    except SyntaxError as error:
        raise DataError(f"Cannot read the target '{line}': {error.msg}. {_allowed()}") from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    level: list[ast.AST] = [root]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return root


def fields_used(text: str) -> tuple[str, ...]:
    """The names of the fields that an expression reads, from left to right. Tables are among them."""
    nodes, known = list(ast.walk(syntax_tree(text))), _argument_counts()
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = [
        node
        for node in nodes
        if isinstance(node, ast.Name) and not (node in called and node.id.lower() in known)
    ]
    return tuple(dict.fromkeys(name.id for name in sorted(names, key=lambda name: name.col_offset)))


def tables_used(texts: str | Iterable[str] | None) -> set[str]:
    """The fields that some expressions call, as in `box(plaintext ^ key)`. Each is one table for all rows."""
    trees = map(syntax_tree, [texts] if isinstance(texts, str) else texts or ())
    called = {node.func for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {
        name.id for name in called if isinstance(name, ast.Name) and name.id.lower() not in _argument_counts()
    }


def public_inputs(texts: Sequence[str]) -> list[str]:
    """Targets that read the same fields and tables as these, but no key."""
    tables, names = tables_used(texts), dict.fromkeys(name for text in texts for name in fields_used(text))
    inputs = [f"{name}[0] & 1" for name in names if name not in tables and not is_key(name)]
    return [*inputs, *(f"{table}({bit}) & 1" for table in sorted(tables) for bit in inputs[:1])]


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), 1)
    return f" Did you mean '{close[0]}'?" if close else ""


def parse(text: str, fields: Mapping[str, np.ndarray]) -> list[Node]:
    """One tree for each value that the expression gives a row: 16 for `sbox(plaintext ^ key)`."""
    nodes = _Expander(fields).expand(syntax_tree(text))
    if len(nodes) > MAX_TARGETS:
        raise DataError(f"'{text}' means {len(nodes):,} targets; the limit is {MAX_TARGETS:,}. Index it.")
    return list(nodes)


def _integer(node: ast.expr) -> int:
    negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    literal = node.operand if isinstance(node, ast.UnaryOp) and negative else node
    if not (isinstance(literal, ast.Constant) and type(literal.value) is int):
        raise DataError(f"'{ast.unparse(node)}' stands where the target needs a whole number.")
    if literal.value >> MAX_BITS:
        raise DataError(f"A number in the target has more than {MAX_BITS} bits.")
    return -literal.value if negative else literal.value


class _Expander:
    def __init__(self, fields: Mapping[str, np.ndarray]) -> None:
        self.fields = fields

    def expand(self, node: ast.expr) -> Sequence[Node]:
        match node:
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return [_integer(node)]
            case ast.Name(name):
                return self._field(name)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._combine(_OPERATORS[type(operator)], left, right)
            case ast.Subscript(source, ast.Name() | ast.Subscript() as index):
                return _indexed(self.expand(source), self.expand(index), ast.unparse(node))
            case ast.Subscript(source, index):
                return _pick(self.expand(source), index, ast.unparse(source))
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments)
        raise DataError(f"'{ast.unparse(node)}' is not allowed in a target. {_allowed()}")

    def _width(self, name: str) -> int:
        return math.prod(self.fields[name].shape[1:])

    def _field(self, name: str) -> Sequence[Input]:
        if name not in self.fields:
            same = [field for field in self.fields if field.lower() == name.lower()]
            if len(same) == 1:
                return self._field(same[0])
            if name == "last_key" and "key" in self.fields and self._width("key") in aes.KEY_SIZES:
                return self._round_key("round_key", "key", -1)
            held = f"The fields are {', '.join(self.fields)}." if self.fields else "The data has no fields."
            lacking = f"The target reads the field '{name}', which the data lacks."
            raise MissingFieldError(f"{lacking}{suggestion(name, self.fields)} {held}", name)
        width = self._width(name)
        if not 0 < width <= MAX_TARGETS:
            raise DataError(f"The field '{name}' has {width:,} columns; a target reads 1 to {MAX_TARGETS:,}.")
        return [Input(name)] if width == 1 else [Input(name, index) for index in range(width)]

    def _round_key(self, schedule: str, name: str, number: int) -> Sequence[Input]:
        rounds, words = _schedule_shape(schedules()[schedule], self._width(name))
        if not -rounds <= number < rounds:
            raise DataError(f"'{name}' has the round keys 0 to {rounds - 1}, not {number}.")
        return [Input(name, index, number % rounds, schedule) for index in range(words)]

    def _combine(self, name: str, left: ast.expr, right: ast.expr) -> Sequence[Node]:
        lefts, rights = self.expand(left), self.expand(right)
        if len(lefts) != len(rights) and 1 not in (len(lefts), len(rights)):
            raise DataError(
                f"'{ast.unparse(left)}' has {len(lefts)} values a row, but '{ast.unparse(right)}' has "
                f"{len(rights)}. Cut them to one width, as in [:{min(len(lefts), len(rights))}]."
            )
        return [
            Operation(name, (lefts[index % len(lefts)], rights[index % len(rights)]))
            for index in range(max(len(lefts), len(rights)))
        ]

    def _call(self, written: str, arguments: list[ast.expr]) -> Sequence[Node]:
        name, counts = written.lower(), _argument_counts()
        if name not in counts and written in self.fields and len(arguments) == 1:
            table = self._table(written)
            return [Operation(written, (operand,), table) for operand in self.expand(arguments[0])]
        if name not in counts:
            raise DataError(f"There is no function '{written}'.{suggestion(name, counts)} {_allowed()}")
        if len(arguments) != counts[name]:
            raise DataError(f"{name} takes {counts[name]} argument(s), not {len(arguments)}.")
        if name == "hd":
            return [Operation("hw", (node,)) for node in self._combine("^", *arguments)]
        operands = self.expand(arguments[0])
        if name in schedules() or name in layouts():
            return self._derived(name, arguments, operands[0])
        block = permutations().get(name) or layers().get(name)
        if block is not None and len(operands) != len(block):
            raise DataError(
                f"{name} takes {len(block)} values, not {len(operands)}. Index after it: {name}(...)[0]."
            )
        if name in permutations():
            return [operands[position] for position in permutations()[name]]
        names, known = layers().get(name, [name] * len(operands)), tables()
        return [
            Operation(each, (operand,), known.get(each))
            for each, operand in zip(names, operands, strict=True)
        ]

    def _derived(self, name: str, arguments: list[ast.expr], first: Node) -> Sequence[Input]:
        """The words of a round key or of a layout, which read all of a field."""
        if not (isinstance(arguments[0], ast.Name) and isinstance(first, Input) and not first.schedule):
            usage = (
                f"key field and a round, as in {name}(key, 10)"
                if name in schedules()
                else f"field, as in {name}(key)"
            )
            raise DataError(f"{name} takes a whole {usage}.")
        if name in schedules():
            return self._round_key(name, first.field, _integer(arguments[1]))
        words = layouts()[name](np.zeros((1, self._width(first.field)), np.uint8)).shape[1]
        return [Input(first.field, index, None, name) for index in range(words)]

    def _table(self, name: str) -> np.ndarray:
        rows = self.fields[name]
        table = rows[0].reshape(-1)
        if rows.strides[0] and not all(np.array_equal(row, rows[0]) for row in rows):
            raise DataError(
                f"'{name}' differs between rows, so it is no table. Give it as one row of values."
            )
        if table.dtype.kind not in "biuf" or not ((table % 1 == 0) & (np.abs(table) < 2.0**MAX_BITS)).all():
            raise DataError(f"The table '{name}' must hold whole numbers of at most {MAX_BITS} bits.")
        if not 2 <= len(table) <= MAX_CLASSES:
            raise DataError(
                f"The table '{name}' has {len(table):,} entries; a table has 2 to {MAX_CLASSES:,}."
            )
        return table.astype(np.uint8 if table.min() >= 0 and table.max() < 256 else np.int64)


@functools.cache
def _schedule_shape(schedule: Callable[[np.ndarray], np.ndarray], width: int) -> tuple[int, ...]:
    return schedule(np.zeros((1, width), np.uint8)).shape[1:]


def _indexed(nodes: Sequence[Node], indices: Sequence[Node], written: str) -> Sequence[Node]:
    first, inputs = nodes[0], [index for index in indices if isinstance(index, Input)]
    if not (
        isinstance(first, Input)
        and len(inputs) == len(indices)
        and list(nodes) == [replace(first, index=place) for place in range(len(nodes))]
    ):
        raise DataError(
            f"'{written}' is not allowed: a field can index only a whole field or round key, as in "
            "sbox(plaintext[order[3]] ^ key[order[3]])."
        )
    return [replace(first, index=None, by=index) for index in inputs]


def _pick(nodes: Sequence[Node], index: ast.expr, source: str) -> Sequence[Node]:
    if isinstance(index, ast.Tuple) and index.elts:
        picked = [node for part in index.elts for node in _pick(nodes, part, source)]
        if len(picked) > MAX_TARGETS:
            raise DataError(f"The index of '{source}' picks more than {MAX_TARGETS:,} values.")
        return picked
    outside = DataError(
        f"The index [{ast.unparse(index)}] does not fit '{source}', which has the positions 0:{len(nodes)}."
    )
    if not isinstance(index, ast.Slice):
        if not -len(nodes) <= _integer(index) < len(nodes):
            raise outside
        return [nodes[_integer(index)]]
    start, stop, step = (
        None if part is None else _integer(part) for part in (index.lower, index.upper, index.step)
    )
    if step == 0 or any(abs(end or 0) > len(nodes) for end in (start, stop)) or not nodes[start:stop:step]:
        raise outside
    return nodes[start:stop:step]
