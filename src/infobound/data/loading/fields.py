"""Metadata that the user supplies or a file holds, brought to one form."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.detection import read_contents
from infobound.data.loading.columns import field_from_table
from infobound.data.targets.ciphers.registry import key_sizes
from infobound.errors import DataError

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
    is_block = name in names.COMMON or "key" in name.lower()
    if values.dtype == np.int8 and is_block:
        return values.view(np.uint8)
    if values.dtype.kind == "V":
        return np.ascontiguousarray(values).view(np.uint8).reshape(*values.shape, -1)
    if values.dtype.kind not in "OSUT" or values.size == 0:
        return values
    entries = values.reshape(-1).tolist()
    if not all(isinstance(entry, str | bytes) for entry in entries):
        return np.stack(entries) if _are_equal_rows(entries) else values
    texts = [entry.decode(errors="replace") if isinstance(entry, bytes) else entry for entry in entries]
    if is_block:
        blocks = [parse_hex(text) or b"" for text in texts]
        if blocks[0] and len(set(map(len, blocks))) == 1:
            return np.frombuffer(b"".join(blocks), np.uint8).reshape(len(values) if values.ndim else 1, -1)
        if values.dtype.kind == "S" and values.itemsize in key_sizes() and not blocks[0]:
            return tidy(name, values.view(f"V{values.itemsize}"))
    return np.array(texts).reshape(values.shape)


def _are_equal_rows(entries: list[Any]) -> bool:
    return all(isinstance(entry, np.ndarray) and entry.shape == entries[0].shape for entry in entries)


def per_row_or_constant(name: str, values: np.ndarray, rows: int) -> np.ndarray:
    """A field with a row axis. A constant gets one row; a vector of key size is a constant unless it fits."""
    is_block = values.ndim == 1 and len(values) in key_sizes() and name.lower() not in names.LABELS
    is_key = values.ndim == 1 and "key" in name.lower() and len(values) <= max(key_sizes())
    return values[None] if values.ndim == 0 or is_key or (is_block and len(values) != rows) else values


def _from_file(name: str, path: Path) -> tuple[np.ndarray, list[Path]]:
    contents = read_contents(path)
    if contents.holds == "columns":
        return field_from_table(name, contents), list(contents.files)
    wanted = names.COMMON.get(name.lower(), name.lower())
    matching = [
        array
        for held, array in contents.arrays.items()
        if len(contents.arrays) == 1 or names.COMMON.get(names.plain(held), names.plain(held)) == wanted
    ]
    if len(matching) != 1:
        raise DataError(
            f"{path} must hold one array, or one named '{name}', but it holds: {', '.join(contents.arrays)}."
        )
    return matching[0].read(), list(contents.files)


def given_fields(given: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], list[Path]]:
    """Fields from arrays, bytes, hex text or files, and the files that were read."""
    fields, files = {}, []
    for name, source in given.items():
        if not name.isidentifier():
            raise DataError(
                f"'{name}' cannot name a field. Use letters, digits and _, starting with a letter."
            )
        if isinstance(source, str | os.PathLike) and os.path.exists(source):  # noqa: PTH110 (long hex is no error)
            source, read = _from_file(name, Path(source))
            files += read
        elif isinstance(source, str | os.PathLike):
            text = os.fspath(source)
            if (source := parse_hex(text)) is None:
                raise DataError(
                    f"The field '{name}' is '{text}', which is neither a file that exists nor hex with two "
                    "digits a byte."
                )
        if isinstance(source, bytes | bytearray):
            source = np.frombuffer(source, np.uint8)[None]
        fields[name] = tidy(name, np.asarray(source))
    return fields, files
