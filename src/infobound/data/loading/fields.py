"""Metadata that the user supplies or a file holds, brought to one form."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, reading
from infobound.data.formats.detection import TEXTS, read_contents
from infobound.data.layout import shortened
from infobound.data.loading.inference.columns import field_from_table, lists_out_of_order
from infobound.data.ranges import parse_indices
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.data.targets.parser import is_key
from infobound.errors import DataError
from infobound.results.secrets import MARK

MIN_HEX_BYTES = 4
_SLICE = re.compile(r"\s*(\w+)\s*\[([-\d:\s]+)\]\s*")
_NAME = re.compile(r"(?![0-9a-fA-F]+$)[^\W\d]\w*")  # One that could not be mistyped hex.
_HEX_DECORATION = re.compile(r"0[xX]|[\s:,]")
_HEX_BYTES = re.compile(r"(?:0[xX])?(?:[0-9a-fA-F]{2})+")


def parse_hex(text: str) -> bytes | None:
    """The bytes of "2b7e15", "0x2B7E15", "2b 7e 15" or "2b:7e:15", or None when it is not hex."""
    groups = re.split(r"[\s:,]+", text.strip())
    return (
        bytes.fromhex(_HEX_DECORATION.sub("", " ".join(groups)))
        if all(map(_HEX_BYTES.fullmatch, groups))
        else None
    )


def tidy(name: str, values: np.ndarray) -> np.ndarray:
    """Text as str, and the blocks of a cipher as bytes, whether they are saved as hex text or as int8."""
    is_block = name.lower() in names.COMMON or "key" in name.lower()
    if values.dtype == np.int8 and is_block:
        return values.view(np.uint8)
    if values.dtype.kind == "V":
        return np.ascontiguousarray(values).view(np.uint8).reshape(*values.shape, -1)
    if values.dtype.kind not in "OSUT" or values.size == 0:
        return values
    entries = values.reshape(-1).tolist()
    if not all(isinstance(entry, str | bytes | bytearray) for entry in entries):
        return np.stack(entries) if _are_equal_rows(entries) else values
    texts = [entry if isinstance(entry, str) else entry.decode(errors="replace") for entry in entries]
    if not is_block:
        return np.array(texts).reshape(values.shape)
    blocks = [parse_hex(text) or b"" for text in texts]
    if not _usual_length(blocks) and not any(isinstance(entry, str) for entry in entries):
        if values.dtype.kind == "S" and values.itemsize in (8, *key_sizes()):  # NumPy strips its last zeros.
            return tidy(name, values.view(f"V{values.itemsize}"))
        blocks = (
            entries if values.dtype.kind == "O" and _usual_length(entries) in (8, *key_sizes()) else blocks
        )
    size = _usual_length(blocks)
    odd = next((row for row, block in enumerate(blocks) if len(block) != size), None)
    if odd is not None and size >= MIN_HEX_BYTES:
        raise DataError(
            f"Row {odd} of '{name}' (counted from 0) is no block of {size} bytes, as the others are. Mend or remove it."
        )
    if odd is not None or not size:
        return np.array(texts).reshape(values.shape)
    return np.frombuffer(b"".join(blocks), np.uint8).reshape(len(values) if values.ndim else 1, -1)


def _usual_length(blocks: Sequence[bytes]) -> int:
    return Counter(map(len, blocks)).most_common(1)[0][0]


def _are_equal_rows(entries: list[Any]) -> bool:
    return all(isinstance(entry, np.ndarray) and entry.shape == entries[0].shape for entry in entries)


def _by_rows(name: str, values: np.ndarray, rows: int) -> np.ndarray:
    """A field with its rows first. A constant gets one row; a vector of key size is a constant unless it fits."""
    may_be_block = name.lower() not in names.LABELS
    if values.ndim == 2 and values.shape[1] == rows != len(values):
        return values if len(values) == 1 and may_be_block and rows in key_sizes() else values.T
    is_block = values.ndim == 1 and len(values) in key_sizes() and may_be_block
    is_key = values.ndim == 1 and "key" in name.lower() and len(values) <= max(key_sizes())
    return values[None] if values.ndim == 0 or is_key or (is_block and len(values) != rows) else values


def all_by_rows(
    fields: Mapping[str, np.ndarray], rows: int, lookups: Collection[str]
) -> dict[str, np.ndarray]:
    """A table that a target calls is one row, however many entries it has."""
    return {
        name: values.reshape(1, -1) if name in lookups else _by_rows(name, values, rows)
        for name, values in fields.items()
    }


def _hex_rows(name: str, path: Path) -> np.ndarray | None:
    """A text file with a block of hex on each line, whose bytes would pass for a table's columns."""
    if not path.name.lower().endswith(TEXTS):
        return None
    with reading(path, "text"), path.open(encoding="utf-8-sig", errors="replace") as stream:
        lines = (
            text for line in stream if (text := re.sub('[;"]', " ", line).strip(" ,\t\n")) and text[0] != "#"
        )
        first = list(itertools.islice(lines, 2))
        rows = [text for text in first if parse_hex(text)]
        if not rows or rows[-1] != first[-1] or len(re.split(r"[\s:,]+", rows[0])) < MIN_HEX_BYTES:
            return None
        rows += lines
    blocks = [parse_hex(text) or b"" for text in rows]
    if len(set(map(len, blocks))) > 1:
        return None
    if not any(re.search(r"[a-fxA-FX:]|\b0[0-9]", text) for text in rows):
        raise DataError(
            f"{path} has two digits for each byte of '{name}', which may be hex or decimal. Write hex with 0x or "
            "without spaces, and decimal numbers in a .npy file."
        )
    return np.frombuffer(b"".join(blocks), np.uint8).reshape(len(blocks), -1)


class Side(NamedTuple):
    """A field from outside the data. `class_names` are those of Hugging Face's labels.

    beside: the other columns of its table, which may say what trace each row belongs to.
    """

    values: np.ndarray
    files: Sequence[Path] = ()
    notes: Sequence[str] = ()
    class_names: tuple[str, ...] | None = None
    beside: Mapping[str, Array] = {}

    def check_order(self) -> None:
        """For data whose files or arrays were put in the order of their numbers."""
        for column, array in self.beside.items():
            if lists_out_of_order(array.read()):
                raise DataError(
                    f"The data is read in the order of its numbers, but the column '{column}' of {self.files[0]} "
                    "lists it in another. Sort that file by it, or state the order of its rows: --row-order names "
                    "if it is alphabetical, and --row-order numbers if that column says nothing."
                )


def field_from_file(name: str, path: Path) -> Side:
    if name.lower() not in (*names.LABELS, "weights") and (rows := _hex_rows(name, path)) is not None:
        return Side(rows, [path])
    contents = read_contents(path)
    if contents.holds == "columns":
        values, used = field_from_table(name, contents)
    else:
        wanted = names.COMMON.get(name.lower(), name.lower())
        used = [
            held
            for held in contents.arrays
            if len(contents.arrays) == 1 or names.COMMON.get(names.plain(held), names.plain(held)) == wanted
        ]
        if len(used) != 1:
            raise DataError(
                f"{path} must hold one array, or one named '{name}', but it holds: {', '.join(contents.arrays)}."
            )
        values = contents.arrays[used[0]].read()
    passed = [held for held in (*contents.arrays, *contents.unread) if held not in used]
    notes = (
        [f"The field '{name}' is {shortened(used)} of {path}, without {shortened(passed)}."] if passed else []
    )
    if values.dtype.kind in "OU" and name.lower() in names.BLOCK_COLUMNS:
        values = tidy(name, values)
        if values.dtype.kind == "U":
            raise DataError(
                f"{path} holds text, but '{name}' needs numbers, or hex with two digits a byte and no other "
                "words. Give one row for each trace, or one for all."
            )
    beside = {
        held: array
        for held, array in contents.arrays.items()
        if contents.holds == "columns"
        and held not in used
        and names.stem_and_index(held)[0] not in names.BLOCK_COLUMNS
    }
    return Side(values, contents.files, [*contents.notes, *notes], contents.class_names.get(used[0]), beside)


def slice_of(source: Any) -> tuple[str, str] | None:
    """The field and the range that a text such as "data[32:48]" names. A bare name stands for all of it."""
    if not isinstance(source, str) or os.path.exists(source):  # noqa: PTH110
        return None
    match = _SLICE.fullmatch(f"{source}[:]" if _NAME.fullmatch(source) else source)
    return (match[1], match[2]) if match else None


def origin_of(source: Any) -> str | None:
    """The file or slice that a field is given as. None for values, which may be a key that no result holds."""
    is_named = isinstance(source, str | os.PathLike) and (slice_of(source) or os.path.exists(source))  # noqa: PTH110
    return os.fspath(source) if is_named else None


def sliced_field(name: str, text: str, fields: Mapping[str, np.ndarray]) -> np.ndarray:
    whole, part = slice_of(text) or ("", "")
    held = next(
        (field for field in (whole, *fields) if field in fields and field.lower() == whole.lower()), None
    )
    if held is None:
        raise DataError(
            f"The field '{name}' is '{text}', but no file, array or column is called so. "
            f"The fields are: {', '.join(fields) or 'none'}."
        )
    values = fields[held].reshape(len(fields[held]), -1)
    places = parse_indices(part, values.shape[1])
    is_run = (np.diff(places) == 1).all()
    return tidy(name, values[:, places[0] : places[-1] + 1] if is_run else values[:, places])


def given_field(name: str, source: Any) -> Side:
    """A field from an array, bytes, hex text or a file."""
    if not name.isidentifier():
        raise DataError(f"'{name}' cannot name a field. Use letters, digits and _, starting with a letter.")
    if isinstance(source, str | os.PathLike):
        if os.path.exists(source):  # noqa: PTH110 (long hex is no error)
            side = field_from_file(name, Path(source))
            return side._replace(values=tidy(name, side.values))
        text = os.fspath(source)
        if (source := parse_hex(text)) is None:
            shown = MARK if is_key(name) and not Path(text).suffix[1:].isalpha() else text
            raise DataError(
                f"The field '{name}' is '{shown}', which is neither a file that exists, "
                "hex with two digits a byte, nor a slice such as data[0:16]."
            )
    is_raw = isinstance(source, bytes | bytearray)
    return Side(tidy(name, np.frombuffer(source, np.uint8)[None] if is_raw else np.asarray(source)))
