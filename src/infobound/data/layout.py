"""Which parts of a source are its values, its labels and its fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

MAX_SHOWN = 12
AXES = {"rows": "a row each", "columns": "a column each", "files": "a file or numbered array each"}
ORDERS = {"numbers": "by the numbers in the names", "names": "by the alphabet", "given": "as listed"}


def shortened(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= MAX_SHOWN else [*names[:6], "...", *names[-4:]])


@dataclass(frozen=True, repr=False)
class Layout:
    """How a file or an object in memory was read. It prints with the option that overrides each entry.

    values: the array, or the columns of numbers, that hold the traces or points.
    labels: the field that holds the labels, if one does.
    fields: each field's array, columns or file.
    axis: a trace or point is one of the source's "rows", "columns" (its last axis) or "files" (or arrays).
    order: that of several files or arrays: "numbers", "names" or "given". None where there is just one.
    categories: the columns of text, which a floor holds fixed.
    left_out: the other arrays or columns, each with the reason.
    """

    values: tuple[str, ...]
    labels: str | None = None
    fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    axis: str = "rows"
    order: str | None = None
    categories: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)

    def entries(self) -> list[tuple[str, str, str]]:
        """Each role, what has it, and the option that changes that."""
        fields = {name: shortened(held) for name, held in self.fields.items()}
        labels = fields.pop(self.labels) if self.labels else "none"
        entries = [
            ("Values", shortened(self.values), "--x"),
            ("Categories", shortened(self.categories), "--x"),
            ("Left out", self.omissions(), "--x"),
            ("Labels", labels, "--y"),
            *((f"Field {name}", held, "--field") for name, held in list(fields.items())[:MAX_SHOWN]),
            ("Other fields", shortened(list(fields)[MAX_SHOWN:]), "--field"),
            ("Traces or points", AXES[self.axis], "--axis"),
            ("Order", ORDERS[self.order] if self.order else "", "--row-order"),
        ]
        return [entry for entry in entries if entry[1]]

    def omissions(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        return "; ".join(f"{shortened(names)} ({reason})" for reason, names in by_reason.items())

    def __repr__(self) -> str:
        return "\n".join(f"{role:<17} {found}  [{option}]" for role, found, option in self.entries())
