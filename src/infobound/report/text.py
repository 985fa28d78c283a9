"""How numbers, guarantees and users' text read, in every view."""

import math
import numbers
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from infobound.results.numbers import Limit
from infobound.results.rounding import outwards
from infobound.results.views import Cell, NamedLimit, Side, Table

MISSING = "-"
LIMIT_DECIMALS = 5
JOINERS = "\u200c\u200d"  # Invisible, but part of the spelling in Persian and Indic scripts.
INDEX = re.compile(r"\[(\d+)\]")
SMALLEST_FAMILY = 6
LETTERS = "ij"
LONGEST_KEPT_NAME = 16
COMMAND = re.compile(r"(?:^|(?<=: )|(?<=^\$ ))\s*(?:infobound|pip) [a-z].*")


def visible(text: str) -> str:
    """Spell out control characters, which could otherwise move a cursor, or hide or reorder text."""
    if text.isprintable():
        return text
    return "".join(
        character
        if character.isprintable() or character in JOINERS or unicodedata.category(character) == "Zs"
        else character.encode("unicode_escape").decode()
        for character in text
    )


def passages(text: str) -> list[tuple[str, bool]]:
    """The lines of a message, and whether each is a command. A command runs to the end of its line."""
    found = []
    for line in map(visible, text.split("\n")):
        command = COMMAND.search(line)
        prose = line[: command.start()].rstrip() if command else line
        if prose or not command:
            found.append((prose, False))
        if command:
            found.append((command.group().strip(), True))
    return found


def format_cell(cell: Cell, decimals: int | None = None, side: Side | None = None, digits: int = 6) -> str:
    """A value too small for its decimals shows in scientific form, so that only zero reads as zero."""
    if isinstance(cell, str):
        return visible(cell)
    if isinstance(cell, numbers.Integral) and decimals is None:
        return f"{cell:,}"
    if cell is None or math.isnan(cell):
        return MISSING
    value = float(cell) + 0.0  # Adding zero drops the sign of -0.0.
    places = None if abs(value) >= 1e15 else decimals
    tiny = places is not None and value != 0 and not round(value, places)
    if side and value and math.isfinite(value):
        by_digits = (1 if tiny else digits - 1) - math.floor(math.log10(abs(value)))
        kept = by_digits if places is None or tiny else places
        value = float(outwards(value, kept, 1 if side == "upper" else -1))
    return f"{value:,.{digits}g}" if places is None else f"{value:.1e}" if tiny else f"{value:,.{places}f}"


def format_rows(table: Table) -> list[list[str]]:
    return [
        [
            format_cell(cell, column.decimals, column.side, column.digits)
            for cell, column in zip(row, table.columns, strict=True)
        ]
        for row in table.rows
    ]


def numeric_columns(table: Table) -> list[bool]:
    """Which columns hold a number, and so align to the right."""
    return [
        any(isinstance(row[index], numbers.Number) for row in table.rows)
        for index in range(len(table.columns))
    ]


def shorten(names: Sequence[str]) -> list[tuple[str, str]]:
    """Many names that differ only in indices share a family: "p[3] ^ k[3]" becomes ("p[i] ^ k[i]", "i = 3").

    Any other name is kept, with the family "".
    """
    alike: dict[str, dict[str, list[str]]] = {}
    for name in names:
        alike.setdefault(INDEX.sub("[]", name), {})[name] = INDEX.findall(name)
    short = {}
    for skeleton, members in alike.items():
        places = list(zip(*members.values(), strict=True))
        varying = list(dict.fromkeys(place for place in places if len(set(place)) > 1))
        if (
            len(members) < SMALLEST_FAMILY
            or len(varying) > len(LETTERS)
            or skeleton.count("[]") != len(places)
        ):
            continue
        letters = iter(LETTERS[varying.index(place)] if place in varying else place[0] for place in places)
        family = (
            "".join(f"{piece}[{next(letters)}]" for piece in skeleton.split("[]")[:-1])
            + skeleton.split("[]")[-1]
        )
        for position, name in enumerate(members):
            indices = (
                f"{letter} = {place[position]}" for letter, place in zip(LETTERS, varying, strict=False)
            )
            short[name] = family, ", ".join(indices)
    return [short.get(name, ("", name)) for name in names]


def family_of(names: Sequence[str]) -> tuple[str, list[str]]:
    """The one family among these names, or "" if there are none or several; and what each is then called."""
    short = shorten(names)
    families = {family for family, _ in short if family}
    return (families.pop(), [name for _, name in short]) if len(families) == 1 else ("", list(names))


def with_short_names(table: Table) -> Table:
    """The table with the family of its first column's names moved into its title."""
    if not all(isinstance(row[0], str) for row in table.rows):
        return table
    family, names = family_of([str(row[0]) for row in table.rows])
    if len(family) <= LONGEST_KEPT_NAME:
        return table
    rows = [[name, *row[1:]] for name, row in zip(names, table.rows, strict=True)]
    return Table(f"{table.title}: {family}" if table.title else family, table.columns, rows)


def guarantee_name(limit: Limit) -> str:
    return limit.guarantee if limit.level is None else f"{100 * limit.level:.10g}% {limit.guarantee}"


@dataclass(frozen=True)
class LimitGroup:
    """Limits with the same guarantee and coverage, as names and formatted values."""

    kind: str
    guarantee: str
    covers: str
    entries: list[tuple[str, str]]

    def families(self) -> dict[str, list[tuple[str, str]]]:
        """The entries under their shared name, as `shorten` gives it."""
        found: dict[str, list[tuple[str, str]]] = {"": []}
        for (family, name), (_, value) in zip(
            shorten([name for name, _ in self.entries]), self.entries, strict=True
        ):
            found.setdefault(family, []).append((name, value))
        return {family: entries for family, entries in found.items() if entries}


def group_limits(limits: Sequence[NamedLimit]) -> list[LimitGroup]:
    groups: dict[tuple[str, str, str], list[tuple[str, str]]] = {}
    for named in limits:
        limit = named.limit
        is_count = isinstance(limit.value, numbers.Integral) and limit.value != 0
        value = format_cell(limit.value, None if is_count else LIMIT_DECIMALS, named.side)
        key = (limit.guarantee, guarantee_name(limit), visible(limit.covers))
        groups.setdefault(key, []).append((visible(named.name), value))
    return [LimitGroup(*key, entries) for key, entries in groups.items()]
