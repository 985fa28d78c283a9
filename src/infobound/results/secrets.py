"""Keeping keys out of a result's texts, wherever they came from: names of files and arrays, notes, or the user."""

import base64
import copy
import dataclasses
import re
from collections.abc import Container, Iterable
from typing import Any

MARK = "[withheld]"
PART_BYTES = 4  # So many bytes of a known key in a row are withheld, as in a name that was cut short.
_BETWEEN = r"(?:[-_:.,;\s]{0,3}(?:0x|\\x)?)"
# Eight bytes or more of hex, in one piece or byte by byte.
_BLOCK = re.compile(
    r"[0-9a-f]{16,}|(?<![0-9a-f])[0-9a-f]{2}([-_: ]|,? ?0x|\\x)(?:[0-9a-f]{2}\1){6,}[0-9a-f]{2}(?![0-9a-f])",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[0-9]{1,31}e?|[-0-9_: ]+(?<![0-9]{32})")  # A time, a count, or the digits of a float.


def _spellings(key: bytes) -> list[str]:
    """Patterns for the key, and for parts of it in hex."""
    parts = (key[start : start + PART_BYTES] for start in range(len(key) - PART_BYTES + 1))
    texts = [encode(key).decode().rstrip("=") for encode in (base64.b64encode, base64.urlsafe_b64encode)]
    texts += [str(int.from_bytes(key, order)) for order in ("big", "little") if any(key)]
    texts += [key.decode("latin-1"), repr(key)[2:-1]]
    return [
        _BETWEEN.join(f"0?{byte:x}" if byte < 16 else f"{byte:x}" for byte in key),
        r"[-_:,;\s]+".join(f"0*{byte}" for byte in key),
        *map(re.escape, texts),
        *(part.hex() for part in parts if len(set(part)) > 1),
    ]


class Secrets:
    """Withholds the `keys` in their usual spellings. Any other block of hex may be a key too, unless it is `public`.

    public: blocks in lower-case hex, such as plaintexts and checksums.
    """

    def __init__(self, keys: Iterable[bytes] = (), public: Container[str] = ()) -> None:
        patterns = [pattern for key in keys if len(key) >= PART_BYTES for pattern in _spellings(key)]
        self._known = re.compile(f"(?=({'|'.join(patterns) or '(?!)'}))", re.IGNORECASE)
        self._public = public
        self._originals: dict[str, str] = {}

    def hidden(self, text: str) -> str:
        spans = [match.span(1) for match in self._known.finditer(text)] + [
            match.span()
            for match in _BLOCK.finditer(text)
            if not (_NUMBER.fullmatch(match[0]) or match[0].lower() in self._public)
        ]
        pieces: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start > done or not pieces:
                pieces += [text[done:start], MARK]
            done = max(done, end)
        if pieces:
            self._originals.setdefault(hidden := "".join([*pieces, text[done:]]), text)
            return hidden
        return text

    def original(self, text: str) -> str:
        """A file's true name, so that no output replaces it."""
        return self._originals.get(text, text)

    def kept_out_of(self, value: Any) -> Any:
        """A copy of a result, or of any of its entries, with each text `hidden`."""
        if type(value) is str:
            return self.hidden(value)
        if isinstance(value, dict):
            return self._entries(value)
        if isinstance(value, list | tuple):
            entries = list(map(self.kept_out_of, value))
            return getattr(value, "_make", type(value))(entries)
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            return value
        changed = copy.copy(value)
        vars(changed).update({name: self.kept_out_of(entry) for name, entry in vars(value).items()})
        if "secrets" in vars(changed):
            vars(changed)["secrets"] = self
        return changed

    def _entries(self, entries: dict[Any, Any]) -> dict[Any, Any]:
        """Names that differed only in a key are told apart by their place."""
        kept: dict[Any, Any] = {}
        for place, (name, entry) in enumerate(entries.items(), 1):
            shown = self.kept_out_of(name)
            kept[f"{shown} ({place})" if shown in kept else shown] = self.kept_out_of(entry)
        return kept
