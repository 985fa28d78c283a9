"""Names that differ only in their numbers: their natural order, and the fields that they spell out."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from infobound.data.formats import names
from infobound.data.loading.ordering import is_running, order_in

HEX_DIGITS = 16  # Half a block of AES, and a whole one of DES.
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_HEX = rf"(?<![0-9a-z])(?:{_UUID}|(?:0x)?[0-9a-f]{{{HEX_DIGITS},}})(?![0-9a-z])"
# A channel's number tells series apart, as in "ch1_0007" and LeCroy's "C1Trace00007".
_CHANNEL = r"(?<![0-9a-z])(?:(?:ch|chan|channel)[ _]?[0-9]{1,2}(?![0-9])|c[0-9](?=[-_ a-z]+[0-9]))"
_PIECES = re.compile(rf"({_HEX}|[0-9]+)|({_CHANNEL})", re.IGNORECASE)
_HEX_COUNTER = re.compile(r"(.*[-_ ])([0-9a-f]{2,8})((?:\.\w+)?)", re.IGNORECASE)
_COPY = re.compile(r"(.*?)( ?)\(([1-9][0-9]*)\)((?:\.\w+)*)")
_OF_TOTAL = re.compile(r"[0-9][-_ ]?of[-_ ]?([0-9]{1,9})")
_TAG = re.compile(r"([a-z]+)([=_-])\Z", re.IGNORECASE)
_SHORT_TAGS = {"k": "key", "m": "plaintext", "p": "plaintext", "c": "ciphertext"}


def channel_of(name: str) -> list[str]:
    return [channel for _, channel in _PIECES.findall(name.lower()) if channel]


@dataclass(frozen=True)
class Series:
    """`members` in natural order. Each is the `words` with a value of each of the `columns` between them.

    doubt: why that may not be the order of the capture, in words that follow the names.
    """

    members: list[str]
    words: tuple[str, ...]
    columns: list[Sequence[str]]
    doubt: str | None = None

    @property
    def title(self) -> str:
        """The name without what varies: "traces_07" gives "traces"."""
        text = ""
        for word, column in zip(self.words, self.columns, strict=False):
            text += word + column[0] if _is_constant(column) else re.sub(r"[a-zA-Z]+=\Z", "", word)
        parts = re.sub(r"([-_. ])[-_. ]+", r"\1", (text + self.words[-1]).replace("()", "")).split("/")
        return "/".join(filter(None, (part.strip("-_. ") for part in parts)))

    @property
    def letters(self) -> str:
        """What the name has in common with its misspellings and its copies."""
        return re.sub(r"[\W_]|copy", "", "".join(self.words).lower())

    @property
    def numbers(self) -> list[int] | None:
        """The number of each member, where just one varies."""
        varying = [column for column in self.columns if not _is_constant(column) and not _is_hex(column)]
        return list(map(int, varying[0])) if len(varying) == 1 else None

    def arranged(self, places: Mapping[str, int]) -> "Series":
        """The same in another order."""
        order = sorted(range(len(self.members)), key=lambda row: places[self.members[row]])
        members, *columns = ([each[row] for row in order] for each in (self.members, *self.columns))
        return Series(members, self.words, list(columns))

    def fields(self) -> dict[str, np.ndarray]:
        """Blocks such as "k=2b7e..." or "pt_3243...", and numbers such as "label=3"."""
        found = {}
        for word, column in zip(self.words, self.columns, strict=False):
            if not (tag := _TAG.search(word)):
                continue
            name = tag[1].lower() + "_number" * (tag[1].lower() in names.VALUES)
            if _is_hex(column):
                blocks = [text.lower().removeprefix("0x") for text in column]
                if len(set(map(len, blocks))) == 1 and len(blocks[0]) % 2 == 0 and "-" not in blocks[0]:
                    values = np.frombuffer(bytes.fromhex("".join(blocks)), np.uint8).reshape(len(blocks), -1)
                    found[_SHORT_TAGS.get(name, name)] = values
            elif (tag[2] == "=" or name in ("label", "class")) and max(map(len, column)) < 19:
                found[name] = np.array(column).astype(np.int64)
        return found

    def remarks(self) -> list[str]:
        """A lost file shifts every later trace against a list of plaintexts."""
        if self.doubt:
            return [
                f"{self.members[0]} and its like {self.doubt}, so they may not be in the capture's order."
            ]
        if (total := _OF_TOTAL.search(self.members[0])) and int(total[1]) != len(self.members):
            return [f"{self.members[0]} is one of {int(total[1]):,}, but there are {len(self.members):,}."]
        numbers = self.numbers or [0]
        gaps = [before + 1 for before, after in itertools.pairwise(numbers) if after > before + 1]
        if gaps and 10 * len(gaps) <= max(len(numbers), 10):
            return [f"The numbers of {self.members[0]} and its like have gaps, the first at {gaps[0]}."]
        return []


def _is_constant(column: Sequence[str]) -> bool:
    return column.count(column[0]) == len(column)


def _is_hex(column: Sequence[str]) -> bool:
    return len(column[0]) >= 2 * HEX_DIGITS or not "".join(column).isdecimal()


def _in_order(members: list[str], rows: list[list[str]]) -> Series:
    words = tuple(_PIECES.sub(lambda piece: piece[2] or "\0", members[0].replace("\0", "")).split("\0"))
    columns = [column for column in zip(*rows, strict=True) if column[0] is not None]
    keys, doubt = order_in(members, words, [None if _is_hex(column) else column for column in columns])
    places = [entry[-1] for entry in sorted(zip(*keys, members, range(len(rows)), strict=True))]
    ordered: list[Sequence[str]] = [[column[place] for place in places] for column in columns]
    return Series([members[place] for place in places], words, ordered, doubt)


def _counted_in_hex(held: Iterable[str]) -> list[Series]:
    """As in "trace_0009", "trace_000a", whose letters would otherwise start other series."""
    groups: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for match in filter(None, map(_HEX_COUNTER.fullmatch, held)):
        groups[match[1], match[3]][match[0]] = match[2]
    found = []
    for words, digits in groups.items():
        numbers, members = zip(*sorted((int(text, 16), name) for name, text in digits.items()), strict=True)
        mixed = len(set(map(str.isdecimal, digits.values()))) == 2
        if mixed and len(numbers) > 10 and is_running(numbers):
            found.append(Series(list(members), words, [list(map(str, numbers))]))
    return found


def _by_words(held: list[str]) -> list[Series]:
    groups: defaultdict[tuple[str, ...], tuple[list[str], list[list[str]]]] = defaultdict(lambda: ([], []))
    in_hex = _counted_in_hex(held)
    taken = {name for series in in_hex for name in series.members}
    for name in itertools.filterfalse(taken.__contains__, held):
        parts = _PIECES.split(name)  # A word, then a number or a channel, and so on.
        members, rows = groups[(*parts[::3], *parts[2::3])]
        members.append(name)
        rows.append(parts[1::3])
    return in_hex + [_in_order(members, rows) for members, rows in groups.values()]


def _by_numbers(held: list[str]) -> list[Series]:
    found = _by_words(held)
    alone = {one.members[0] for one in found if len(one.members) == 1}
    # Browsers go on from "trace" with "trace (1)", and Windows with "trace (2)".
    numbered = {
        copy[1] + copy[4]: f"{copy[1]}{copy[2]}({int(copy[3] == '2')}){copy[4]}"
        for one in found
        if (copy := _COPY.fullmatch(one.members[0])) and copy[1] + copy[4] in alone
    }
    if not numbered:
        return found
    true = {alias: name for name, alias in numbered.items()}
    return [
        replace(one, members=[true.get(name, name) for name in one.members])
        for one in _by_words([numbered.get(name, name) for name in held])
    ]


def series_in(held: Iterable[str], order: str | None = None) -> list[Series]:
    """The names by what they share, each in one of a layout's `ORDERS`. One like no other is a series of one."""
    held = sorted(held) if order == "names" else list(held)
    if order in (None, "numbers"):
        return _by_numbers(held)
    places = {name: place for place, name in enumerate(held)}
    return [series.arranged(places) for series in _by_numbers(held)]
