"""Numbers as people write them in the cells of a table."""

import re
from collections.abc import Iterable

from infobound.errors import DataError

MISSING = frozenset(["", "-", "--", "?", "na", "n/a", "nan", "null", "none", "#n/a", "#div/0!", "#value!"])
_TRUTH = {"true": 1.0, "false": 0.0}


def _pattern(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{groups} '\u2019\u00a0\u202f][0-9]{{3}})+"
    return re.compile(rf"([-+\u2212]?)(?:({whole})(?:[{mark}]([0-9]*))?|[{mark}]([0-9]+))([eE][-+]?[0-9]+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def number(cell: str, mark: str) -> float | None:
    """The value of a cell whose decimal mark is `mark`, with or without thousands separators."""
    cell = cell.strip()
    if not (match := _NUMBER[mark].fullmatch(cell)):
        return _TRUTH.get(cell.lower())
    sign, whole, fraction, bare_fraction, exponent = match.groups("")
    value = float(f"{re.sub('[^0-9]', '', whole) or 0}.{fraction or bare_fraction}{exponent}")
    return value if sign in ("", "+") else -value


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell.strip()) for pattern in _NUMBER.values())


def is_meant_as_number(cell: str) -> bool:
    """Also a truth value, and a number in brackets, which may be negative and is refused where it is used."""
    return is_number(cell.removeprefix("(").removesuffix(")")) or cell.lower() in _TRUTH


def decimal_mark(cells: Iterable[tuple[int, str]], usual: str, source: str) -> str:
    """The mark that the cells, given with their lines, prove. 1,234 and 1.234 prove none."""
    votes = {".": 0, ",": 0}
    doubtful = None
    for line, cell in cells:
        fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell.strip())]
        if len(fitting) == 1:
            votes[fitting[0]] += 1
        elif fitting and doubtful is None and set(cell) & (set(".,") - {usual}):
            doubtful = line, cell.strip()
    if any(votes.values()):
        return max(votes, key=lambda mark: (votes[mark], mark == usual))
    if doubtful:
        raise DataError(
            f"Line {doubtful[0]} of {source} holds {doubtful[1]}, which may have a decimal mark or a "
            "thousands separator. Save the table with commas between cells, decimal points and no thousands "
            "separators."
        )
    return usual
