"""Suggested commands, written so that the shells of Linux, macOS and Windows all take them."""

import os
import re
import shlex
from collections.abc import Iterable

WINDOWS = os.name == "nt"


def quote(word: str) -> str:
    """One argument. Double quotes are the only ones that every shell knows."""
    if re.fullmatch(r"[\w+=:,./-]+", word, re.ASCII):
        return word
    if WINDOWS:  # Backslashes are special only before a quote.
        return '"' + re.sub(r'(\\*)("|\Z)', lambda match: 2 * match[1] + 2 * match[2], word) + '"'
    return shlex.quote(word) if re.search(r'[$`"\\!]', word) else f'"{word}"'


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def variable(name: str) -> str:
    """The value of an environment variable, as one argument."""
    return f'"%{name}%"' if WINDOWS else f'"${name}"'
