"""What an inspection found."""

from dataclasses import dataclass
from typing import Any, ClassVar

from infobound.data.layout import Layout
from infobound.results import Result
from infobound.results.views import Column, Table, View


@dataclass(frozen=True)
class ArrayEntry:
    name: str
    shape: tuple[int, ...]
    type: str


@dataclass(frozen=True)
class FieldEntry:
    """No values are kept, since a field may be a key."""

    name: str
    width: int
    type: str
    constant: bool


@dataclass(frozen=True)
class ClassCounts:
    """`test_counts` is None without a test part."""

    target: str
    classes: list[Any]
    counts: list[int]
    test_counts: list[int] | None


MAX_LISTED = 40


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Inspection(Result):
    """`findings` say what looks wrong. `next_steps` pair a purpose with a command."""

    kind: ClassVar[str] = "inspect"
    unit: ClassVar[str] = "count"

    format: str
    summary: str
    arrays: tuple[ArrayEntry, ...]
    facts: tuple[tuple[str, str], ...] = ()
    layout: Layout | None = None
    fields: tuple[FieldEntry, ...] = ()
    class_counts: tuple[ClassCounts, ...] = ()
    findings: tuple[str, ...] = ()
    next_steps: tuple[tuple[str, str], ...] = ()

    @property
    def next_command(self) -> str | None:
        return self.next_steps[0][1] if self.next_steps else None

    def records(self) -> list[dict[str, Any]]:
        entries = ("format", "arrays", "layout", "fields", "class_counts", "findings", "next_command")
        steps = [{"purpose": purpose, "command": command} for purpose, command in self.next_steps]
        return [{name: getattr(self, name) for name in entries} | {"next_steps": steps}]

    def _class_table(self) -> Table:
        first, *others = self.class_counts
        if others or len(first.classes) > MAX_LISTED:
            headings = ["Target", "Classes", "Fewest rows", "Most rows"]
            rows: list[Any] = [
                (c.target, len(c.classes), min(c.counts), max(c.counts)) for c in self.class_counts
            ]
            return Table("Classes", list(map(Column, headings)), rows)
        counts = [first.counts] if first.test_counts is None else [first.counts, first.test_counts]
        rows = list(zip(map(str, first.classes), *counts, strict=True))
        return Table(
            f"Classes of {first.target}",
            list(map(Column, ["Class", "Rows", "Test rows"][: len(counts) + 1])),
            rows,
        )

    def view(self) -> View:
        arrays = [(a.name, " x ".join(f"{size:,}" for size in a.shape) or "1", a.type) for a in self.arrays]
        if len(arrays) > MAX_LISTED:
            arrays = [
                *arrays[: MAX_LISTED - 10],
                (f"({len(arrays) - MAX_LISTED:,} more)", "", ""),
                *arrays[-10:],
            ]
        tables = [Table("Arrays", list(map(Column, ["Name", "Shape", "Type"])), arrays)]
        if self.layout:
            tables.append(
                Table("Layout", list(map(Column, ["Role", "Read as", "Option"])), self.layout.entries())
            )
        if self.fields:
            rows = [(f.name, f.width, f.type, "constant" if f.constant else "varies") for f in self.fields]
            tables.append(
                Table("Fields", list(map(Column, ["Name", "Values a row", "Type", "Over the rows"])), rows)
            )
        if self.class_counts:
            tables.append(self._class_table())
        lines = [self.summary, *(f"- {finding}" for finding in self.findings)]
        lines += [f"{purpose}:\n{command}" for purpose, command in self.next_steps]
        return View("What the data holds", "\n".join(lines), self.facts, tables=tables)
