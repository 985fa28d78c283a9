"""The order that the numbers in a series of names give, and why it may not be that of the capture."""

import itertools
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

# So many months, hours, days, seconds or milliseconds have no gap either, though they start again.
FULL_ROUNDS = 12, 24, 28, 29, 30, 31, 60, 1000
MOST_STEP = 1000  # Numbers that start near 0 and lie further apart on average look drawn at random.
# A date or a time in several parts, or in one as 235959 and seconds since 1970 are. Then perhaps its fraction.
_STAMP = re.compile(
    r"(?<!\d)(?:\d{8}\D)?(?:\d{1,4}(?:\D\d\d?){2,}|\d{6}|\d{10}|\d{13,})(?:\D\d+)?(?!\d)", re.ASCII
)
_YEAR_LAST = re.compile(
    r"(?<!\d)([0-3]\d)[-_.]?([0-3]\d)[-_.]?(20\d\d)(?!\d)"
    r"|(?<!\d)(?<!\d[-_.])([0-3]?\d)[-_.]([0-3]?\d)[-_.]((?:20)?[1-3]\d)(?!\d)"
)
_MERIDIEM = re.compile(r"\d[-_ \u202f]?[ap]m(?![a-z])", re.IGNORECASE)


class Order(NamedTuple):
    """keys: to sort by, the first before the others. doubt: words that follow the names, if they give no one order."""

    keys: list[Sequence[Any]]
    doubt: str | None = None


class _Number(NamedTuple):
    """One that varies. stamp: where the date or time that it is part of starts. before: the name up to it."""

    digits: Sequence[str]
    values: list[int]
    before: str
    stamp: int | None
    in_year_last_date: bool

    @property
    def is_lower_part(self) -> bool:
        return self.stamp is not None and self.stamp < len(self.before)

    @property
    def fraction(self) -> list[str]:
        return [digits.rstrip("0") for digits in self.digits]

    def readings(self) -> list[Sequence[Any]]:
        """Whole numbers are padded to one length if at all, and fractions of several lengths end in no 0."""
        lengths = set(map(len, self.digits))
        if len(lengths) == 1 or not re.search(r"\d\D\Z", self.before):
            return [self.values]
        may_be_whole = all(len(digits) == min(lengths) for digits in self.digits if digits[0] == "0")
        may_be_fraction = not any(digits[1:].endswith("0") for digits in self.digits)
        if may_be_whole == may_be_fraction:
            return [self.values, self.fraction]
        return [self.values if may_be_whole else self.fraction]


def is_running(numbers: Sequence[int]) -> bool:
    return len(set(numbers)) == len(numbers) > 2 and max(numbers) - min(numbers) < 2 * len(numbers)


def _varying(words: Sequence[str], columns: Sequence[Sequence[str] | None]) -> list[_Number]:
    pieces = [word + (column[0] if column else "#") for word, column in zip(words, columns, strict=False)]
    stamps = [match.span() for match in _STAMP.finditer("".join(pieces))]
    dates, numbers = [match.span() for match in _YEAR_LAST.finditer("".join(pieces))], []
    for place, column in enumerate(columns):
        if column and column.count(column[0]) < len(column):
            before = "".join(pieces[:place]) + words[place]
            stamp = next((start for start, end in stamps if start <= len(before) < end), None)
            numbers.append(
                _Number(
                    column,
                    list(map(int, column)),
                    before,
                    stamp,
                    any(start <= len(before) < end for start, end in dates),
                )
            )
    return numbers


def _agree(first: Sequence[Sequence[Any]], second: Sequence[Sequence[Any]]) -> bool:
    one, other = (
        [row[-1] for row in sorted(zip(*keys, itertools.count(), strict=False))] for keys in (first, second)
    )
    return one == other


def _may_start_again(number: _Number) -> bool:
    """Whether a running number may be a lower part of a date or a time."""
    count, top = len(number.values), max(number.values)
    is_sixtieth = top < 60 and len(number.digits[0]) <= 2 and re.search(r"(?<!\d)\d\d\D\Z", number.before)
    has_no_gap = top - min(number.values) + 1 == count
    is_part = number.is_lower_part or number.in_year_last_date or is_sixtieth
    return bool(is_part) and (count in FULL_ROUNDS or not has_no_gap)


def _has_unsorted_dates(members: Sequence[str]) -> bool:
    """With the year last, the day or the month may be first. That matters once two of the three change."""
    start = members[0].rfind(os.sep) + 1 if len(set(map(os.path.dirname, members))) == 1 else 0
    if not all(found := [_YEAR_LAST.search(name, start) for name in members]):
        return False
    first, second, years = zip(
        *(map(int, filter(None, date.groups())) for date in found if date), strict=True
    )
    are_dates = (
        min(max(first), max(second)) <= 12 and min(*first, *second) > 0 and max(years) - min(years) < 2
    )
    return are_dates and sum(len(set(part)) > 1 for part in (first, second, years)) > 1


def _jumps(number: _Number, name: str) -> bool:
    """A clock or a counter that started again leaves its values at both ends of its range."""
    levels = sorted(set(number.values))
    steps = [after - before for before, after in itertools.pairwise(levels)] or [0]
    if _MERIDIEM.search(name) and str(levels[-1]).startswith("12"):
        return True
    return len(number.values) > 2 and levels[-1] >= 12 and 2 * max(steps) > levels[-1]


def _looks_random(values: Sequence[int]) -> bool:
    levels = sorted(values)
    is_even = len({after - before for before, after in itertools.pairwise(levels[:-1])}) <= 1
    return not is_even and 2 * levels[0] < levels[-1] > MOST_STEP * len(levels)


def order_in(members: Sequence[str], words: Sequence[str], columns: Sequence[Sequence[str] | None]) -> Order:
    """Each member is the `words` with a value of each of the `columns` between them. None stands for hex."""
    if not (numbers := _varying(words, columns)):
        return Order([], "carry no running number" if len(members) > 1 else None)
    readings = [number.readings() for number in numbers]
    keys = [each[0] for each in readings]
    running = [number for number in numbers if is_running(number.values)]
    # A running number says more than a date or a class in front of it.
    if counter := next(itertools.filterfalse(_may_start_again, running), None):
        return Order([counter.values])
    if not _agree(keys, [each[-1] for each in readings]):
        return Order(keys, "have digits that may be a fraction or a whole number")
    if _has_unsorted_dates(members):
        return Order(keys, "carry no running number, and dates with the year last do not sort")
    if _jumps(numbers[0], members[0]):
        return Order(keys, "have numbers that jump, as those of a clock or a counter that started again do")
    if len(numbers) == 1 and _looks_random(numbers[0].values):
        return Order(keys, "have numbers that look drawn at random")
    timed = [place for place, number in enumerate(numbers) if number.stamp is not None]
    rivals: list[list[Sequence[Any]]] = [[number.values] for number in running if number.stamp is None]
    rivals += [
        keys[place:] for place in timed[:1] if len(set(zip(*keys[place:], strict=True))) == len(members)
    ]
    # As in "trace17_run2", a batch's number may follow that of its many traces.
    if not timed and keys == [each.values for each in numbers]:
        rivals.append([each.values for each in sorted(numbers, key=lambda each: len(set(each.values)))])
    if not all(_agree(keys, rival) for rival in rivals):
        return Order(keys, "have two numbers that give different orders")
    return Order(keys)
