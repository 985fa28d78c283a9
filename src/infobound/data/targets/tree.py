"""An expression that gives one integer a row, and its arithmetic. Nothing wraps around."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from infobound.errors import DataError

MAX_BITS = 62  # Two such values can be added in int64.


@dataclass(frozen=True)
class Input:
    """One column of a field; or one word that `schedule` derives from it, of a `round` key or of a layout.

    by: in place of an `index`, the input that gives each row's.
    """

    field: str
    index: int | None = None
    round: int | None = None
    schedule: str = ""
    by: "Input | None" = None

    @property
    def fields(self) -> set[str]:
        return {self.field, *(self.by.fields if self.by else ())}

    def __str__(self) -> str:
        arguments = self.field if self.round is None else f"{self.field}, {self.round}"
        source = f"{self.schedule}({arguments})" if self.schedule else self.field
        index = self.by or self.index
        return source if index is None else f"{source}[{index}]"


@dataclass(frozen=True)
class Operation:
    """An operator on two operands, or a function of one, which may look it up in a `table`."""

    name: str
    operands: tuple["Node", ...]
    table: np.ndarray | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        if len(self.operands) == 1:
            return f"{self.name}({self.operands[0]})"
        left, right = self.operands
        # Brackets wherever operators mix, since few readers know how ^ ranks against + or &.
        chained = isinstance(left, Operation) and left.name == self.name
        return f"{left if chained else _bracketed(left)} {self.name} {_bracketed(right)}"


Node = int | Input | Operation


def _bracketed(node: Node) -> str:
    return f"({node})" if isinstance(node, Operation) and len(node.operands) == 2 else str(node)


def inputs_of(node: Node) -> tuple[Input, ...]:
    """The distinct inputs, from left to right."""
    if isinstance(node, Operation):
        return tuple(dict.fromkeys(leaf for operand in node.operands for leaf in inputs_of(operand)))
    return (node,) if isinstance(node, Input) else ()


def has_table(node: Node) -> bool:
    return isinstance(node, Operation) and (node.table is not None or any(map(has_table, node.operands)))


def substituted(node: Node, changes: Mapping[Input, Input]) -> Node:
    if isinstance(node, Operation):
        return replace(node, operands=tuple(substituted(operand, changes) for operand in node.operands))
    return changes.get(node, node) if isinstance(node, Input) else node


def _bits(values: np.ndarray) -> int:
    return max(int(values.max()), -int(values.min())).bit_length()


def _check_size(bits: int, name: str) -> None:
    if bits > MAX_BITS:
        raise DataError(
            f"'{name}' gives values of more than {MAX_BITS} bits. Keep them smaller, as with & 0xff."
        )


def _check_not_negative(values: np.ndarray, what: str) -> None:
    if values.dtype != np.uint8 and values.min() < 0:
        raise DataError(f"{what} is negative ({values.min()}). To read it as a byte, use & 0xff.")


def below(count: int, values: np.ndarray, user: str) -> np.ndarray:
    """The values, which must be positions among `count`."""
    if (values.dtype != np.uint8 or count < 256) and (values.min() < 0 or values.max() >= count):
        outside = values.max() if values.max() >= count else values.min()
        wanted, fix = {
            256: ("bytes", "To keep the low byte, use & 0xff"),
            16: (
                "0 to 15",
                "To split a field's bytes, use nibbles, as in nibbles(key)[0]. & 0xf keeps 4 bits",
            ),
        }.get(count, (f"0 to {count - 1}", f"To keep to those, use % {count}"))
        raise DataError(f"{user} takes {wanted}, but gets {outside}. {fix}.")
    return values.astype(np.uint8 if count <= 256 else np.int64, copy=False)


# On bytes the first group gives bytes; the second is widened to int64.
_NARROW = {"^": np.bitwise_xor, "&": np.bitwise_and, "|": np.bitwise_or, ">>": np.right_shift, "%": np.mod}
_WIDENING = {"+": np.add, "-": np.subtract, "*": np.multiply, "<<": np.left_shift}


def apply(operation: Operation, *operands: np.ndarray) -> np.ndarray:
    """One operator or function on uint8 or int64 arrays, with the result that Python's integers give."""
    name, table = operation.name, operation.table
    if name == "hw":
        _check_not_negative(operands[0], "The argument of hw")
        return np.bitwise_count(operands[0])
    if table is not None:
        words = table.take(below(len(table), operands[0], name))
        return words if words.dtype == np.uint8 else words.astype(np.int64)
    left, right = operands
    if name in ("<<", ">>"):
        _check_not_negative(right, f"The count of '{name}'")
    if name == "%" and not right.all():
        raise DataError("'%' divides by zero.")
    if name in _NARROW:
        return _NARROW[name](left, right)
    if name in ("<<", "*"):
        _check_size(_bits(left) + (int(right.max()) if name == "<<" else _bits(right)), name)
    result = _WIDENING[name](left, right, dtype=np.int64)
    _check_size(_bits(result), name)
    return result


def evaluate(node: Node, read: Callable[[Input], np.ndarray]) -> np.ndarray:
    """The values of `node`, where `read` gives each input's. Shapes broadcast."""
    if isinstance(node, Operation):
        return apply(node, *(evaluate(operand, read) for operand in node.operands))
    if isinstance(node, Input):
        return read(node)
    return np.array([node], np.uint8 if 0 <= node < 256 else np.int64)


def evaluate_from(node: Node, known: dict[Node, np.ndarray]) -> np.ndarray:
    """The values of `node` from those of some inputs or operations. What it computes joins the `known`."""
    if isinstance(node, Operation) and node not in known:
        known[node] = apply(node, *(evaluate_from(operand, known) for operand in node.operands))
    return evaluate(node, known.__getitem__) if isinstance(node, int) else known[node]
