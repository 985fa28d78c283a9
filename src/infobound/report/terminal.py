"""Results as lines of text.

Lines are laid out here and never cropped or folded afterwards, so no number is cut at any width.
Without a width, as in a pipe, nothing wraps.
"""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from infobound.report.grid import GAP, pad, table_lines, wrap
from infobound.report.text import LimitGroup, group_limits, passages, visible, with_short_names
from infobound.results import Result
from infobound.results.views import Column, IntervalChart, Table, View

PROSE_WIDTH = 100
BAR_WIDTH, MOST_COLUMNS_WITH_BARS = 18, 7
ENTRY_GAP = "   "
GUARANTEE_STYLES = {
    "exact": "green",
    "proven": "green",
    "confidence": "cyan",
    "expectation": "yellow",
    "estimate": "magenta",
}


def as_text(result: Result, width: int | None = None) -> str:
    """The result as plain text: notes, facts, tables, limits, and the conclusion last."""
    lines = _view_lines(_named_view(result), width, result.notes)
    return "\n".join(line.plain.rstrip() for line in lines)


def styled_result(result: Result, stream: TextIO) -> str:
    """The result without its notes, in the width and the colours of `stream` if that is a terminal."""
    return _styled(partial(_view_lines, _named_view(result)), stream)


def _named_view(result: Result) -> View:
    """The view, with the arrays or columns that were read."""
    view, data = result.view(), result.settings.get("data")
    if not isinstance(data, Mapping) or not data.get("values"):
        return view
    labels = list(map(str, data.get("labels") or ()))
    shown = ", ".join(labels[:2]) + (f" and {len(labels) - 2:,} more" if len(labels) > 2 else "")
    read = f"values: {data['values']}" + f"; labels: {shown}" * bool(labels)
    return replace(view, facts=[*view.facts, ("Read as", read)])


def styled_notes(notes: Sequence[str], stream: TextIO) -> str:
    return _styled(partial(_note_lines, notes), stream)


def _styled(layout: Callable[[int | None], Iterator[Text]], stream: TextIO) -> str:
    console = Console(file=stream)
    lines = list(layout(console.width if console.is_terminal else None))
    for line in lines:
        line.rstrip()
    canvas = Console(
        file=io.StringIO(), color_system="standard" if console.color_system else None, force_jupyter=False
    )
    with canvas.capture() as captured:
        canvas.print(Text().join(line + "\n" for line in lines), end="", soft_wrap=True)
    return captured.get()


def _view_lines(view: View, width: int | None, notes: Sequence[str] = ()) -> Iterator[Text]:
    yield from _prose(view.title, width, style="bold")
    indent = max((cell_len(visible(name)) for name, _ in view.facts), default=0)
    for name, value in view.facts:
        yield from _prose(value, width, lead=Text.assemble((pad(visible(name), indent) + GAP, "dim")))
    yield from _note_lines(notes, width)
    for table in map(with_short_names, _with_bars(view)):
        yield Text()
        if table.title:
            yield from _prose(table.title, width, style="bold")
        yield from table_lines(table, width)
    if view.limits:
        yield Text()
        yield Text("Limits", style="bold")
    for group in group_limits(view.limits):
        yield from _limit_lines(group, width)
    yield Text()
    yield from _prose(view.conclusion, width, style="bold")


def _with_bars(view: View) -> list[Table]:
    """The tables. Where the first chart has an interval for each row of the first, that gets them as bars."""
    match view:
        case View(tables=[table, *others], charts=[IntervalChart() as chart, *_]) if (
            list(chart.labels) == [row[0] for row in table.rows]
            and len(table.columns) < MOST_COLUMNS_WITH_BARS
        ):
            highs = [math.inf if high is None or math.isnan(high) else high for high in chart.high]
            if len(highs) > 1 and (most := max(filter(math.isfinite, [*chart.low, *highs]))) > 0:
                bars = [_bar(low / most, high / most) for low, high in zip(chart.low, highs, strict=True)]
                rows = [[*row, bar] for row, bar in zip(table.rows, bars, strict=True)]
                return [Table(table.title, [*table.columns, Column("# shown, - possible")], rows), *others]
    return list(view.tables)


def _bar(low: float, high: float) -> str:
    shown = max(int(low * BAR_WIDTH), int(low > 0))
    return "#" * shown + "-" * (math.ceil(min(high, 1) * BAR_WIDTH) - shown) + ">" * (high > 1)


def _note_lines(notes: Sequence[str], width: int | None) -> Iterator[Text]:
    for note in notes:
        yield from _prose(note, width, lead=Text.assemble(("Note: ", "yellow")))


def _prose(text: str, width: int | None, style: str = "", lead: Text | None = None) -> Iterator[Text]:
    """Wrap at spaces, with a hanging indent after `lead`. A command stays whole, so it can be pasted."""
    lead = lead or Text()
    margin = Text(" " * lead.cell_len)
    for index, (passage, is_command) in enumerate(passages(text)):
        if is_command:
            yield Text.assemble(lead, GAP if index else "", (passage, "cyan"))
            lead = margin
            continue
        for line in [passage] if width is None else wrap(passage, min(width, PROSE_WIDTH) - len(margin)):
            yield Text.assemble(lead, (line, style))
            lead = margin


def _limit_lines(group: LimitGroup, width: int | None) -> Iterator[Text]:
    """The guarantee and the coverage once, and below them the values, several to a line where they fit."""
    first, *rest = _prose(f"{group.guarantee}; covers {group.covers}", width, lead=Text(GAP))
    first.stylize(GUARANTEE_STYLES[group.kind], 0, len(GAP + group.guarantee))
    yield from (first, *rest)
    for family, entries in group.families().items():
        if family:
            yield from _prose(family, width, lead=Text(2 * GAP))
        yield from _entry_lines(entries, " " * (3 if family else 1), width or PROSE_WIDTH)


def _entry_lines(entries: list[tuple[str, str]], margin: str, width: int) -> Iterator[Text]:
    name_width = max(cell_len(name) for name, _ in entries)
    value_width = max(len(value) for _, value in entries)
    entry_width = len(ENTRY_GAP + GAP) + name_width + value_width
    across = max(1, (width - len(margin)) // entry_width) if len(entries) > 4 else 1
    down = -(-len(entries) // across)
    for row in range(down):
        yield Text(margin) + Text().join(
            Text.assemble(
                ENTRY_GAP, pad(name, name_width), GAP, (pad(value, value_width, right=True), "bold")
            )
            for name, value in entries[row::down]
        )
