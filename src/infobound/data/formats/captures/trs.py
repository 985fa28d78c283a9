"""Riscure's trace sets, versions 1 and 2. trsfile reads the parameters, and the records are mapped."""

import io
import struct
from pathlib import Path
from typing import IO, Any

import numpy as np
from trsfile import Header

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents, mapped, not_read, reading
from infobound.data.formats.views import members
from infobound.errors import DataError

_PARAMETER_TYPES = {
    "BYTE": "u1",
    "BOOL": "u1",
    "SHORT": "<i2",
    "INT": "<i4",
    "LONG": "<i8",
    "FLOAT": "<f4",
    "DOUBLE": "<f8",
}
_SIZES = Header.NUMBER_TRACES, Header.NUMBER_SAMPLES, Header.TITLE_SPACE, Header.LENGTH_DATA
_PLACES = {
    "plaintext": (Header.INPUT_OFFSET, Header.INPUT_LENGTH),
    "ciphertext": (Header.OUTPUT_OFFSET, Header.OUTPUT_LENGTH),
    "key": (Header.KEY_OFFSET, Header.KEY_LENGTH),
}


def _record(headers: dict[Any, Any]) -> np.dtype:
    """One trace in the file: its title, its data and its samples."""
    title, data = headers.get(Header.TITLE_SPACE, 0), headers.get(Header.LENGTH_DATA, 0)
    sample = np.dtype(headers[Header.SAMPLE_CODING].format).newbyteorder("<")
    parts: Any = {"traces": ((sample, (headers[Header.NUMBER_SAMPLES],)), title + data)}
    definitions = headers.get(Header.TRACE_PARAMETER_DEFINITIONS) or {}
    for name, entry in definitions.items():
        kind = entry.param_type.name
        form = np.dtype(f"S{entry.length}" if kind == "STRING" else (_PARAMETER_TYPES[kind], (entry.length,)))
        if entry.offset + form.itemsize > data:
            raise ValueError(f"its parameter '{name}' lies outside the data of a trace")
        if form.itemsize:
            field = {"LEGACY_DATA": "data", "traces": "traces_parameter"}.get(name, name.replace("/", "_"))
            parts[field] = form, title + entry.offset
    if data and not definitions:
        parts["data"] = ("u1", (data,)), title
    defined = {names.COMMON.get(name.lower()) for name in parts}
    for field, tags in _PLACES.items():
        start, length = (headers.get(tag, 0) for tag in tags)
        if length > 0 and start >= 0 and field not in defined:
            if start + length > data:
                raise ValueError(f"its {field} lies outside the data of a trace")
            parts[field] = ("u1", (length,)), title + start
    if title:
        parts.setdefault("title", (f"S{title}", 0))
    return np.dtype(parts)


def _headers(stream: IO[bytes], size: int) -> dict[Any, Any]:
    """The tags that we use. trsfile's own reader refuses a label in Latin-1, and a capture that was stopped."""
    headers: dict[Any, Any] = {}
    while True:
        tag, length = struct.unpack("BB", stream.read(2))
        if length & 0x80:
            length = int.from_bytes(stream.read(length & 0x7F), "little")
        if stream.tell() + length > size:
            raise EOFError("its header runs past its end")
        value = stream.read(length)
        if tag == Header.TRACE_BLOCK.value:
            break
        header = Header(tag) if value and Header.has_value(tag) else None
        if header is None:
            continue
        if header.type is int:
            headers[header] = int.from_bytes(value, "little", signed=length >= 4)
        elif header is Header.SAMPLE_CODING:
            headers[header] = header.type(value[0])
        elif header in (Header.TRACE_SET_PARAMETERS, Header.TRACE_PARAMETER_DEFINITIONS):
            headers[header] = header.type.deserialize(io.BytesIO(value))
    if not {Header.NUMBER_TRACES, Header.NUMBER_SAMPLES, Header.SAMPLE_CODING} <= set(headers):
        raise ValueError("its header lacks the number of traces, their length or their type")
    if min(headers.get(tag, 0) for tag in _SIZES) < 0 or not headers[Header.NUMBER_SAMPLES]:
        raise ValueError("its header gives a length below 1")
    return headers


def _whole_traces(path: Path, promised: int, size: int, record: int) -> tuple[int, list[str]]:
    """A capture that was stopped leaves half a trace at the end, or a count that was never brought up to date."""
    held, rest = divmod(size, record)
    if (held, rest) == (promised, 0):
        return held, []
    if held and (not rest or held in (promised - 1, promised)):
        return held, [
            f"The header of {path} counts {promised:,} traces, but the file holds {held:,}"
            f"{' and part of another' * bool(rest)}, as when a capture is stopped. The whole ones are read."
        ]
    raise DataError(
        f"{path} is {'cut short' if held < promised else 'too long'}: its header counts {promised:,} traces, but "
        f"it holds {size / record:,.1f}. The capture was stopped, or the copy is not complete."
    )


def read(path: Path) -> Contents:
    with reading(path, "TRS", struct.error, AttributeError), path.open("rb") as stream:
        size = path.stat().st_size
        headers, offset = _headers(stream, size), stream.tell()
        record = _record(headers)
        count, notes = _whole_traces(path, headers[Header.NUMBER_TRACES], size - offset, record.itemsize)
        arrays = members("", mapped(path, offset, (count,), record))
        passed = []
        for name, parameter in (headers.get(Header.TRACE_SET_PARAMETERS) or {}).items():
            if name.lower() in names.COMMON and name not in arrays:  # Such as one key for all traces.
                arrays[name] = Array.of(np.array([parameter.value]))
            else:
                passed.append(name)
        notes += not_read("parameters", path, passed)
    return Contents(f"TRS {headers.get(Header.TRS_VERSION) or 1}", arrays, [path], "traces", notes)
