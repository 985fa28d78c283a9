"""Riscure's trace sets, versions 1 and 2. trsfile reads the header, and the records are mapped."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import trsfile
from trsfile import Header

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents, mapped, reading
from infobound.data.formats.views import members

_PARAMETER_TYPES = {
    "BYTE": "u1",
    "BOOL": "u1",
    "SHORT": "<i2",
    "INT": "<i4",
    "LONG": "<i8",
    "FLOAT": "<f4",
    "DOUBLE": "<f8",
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
    if title:
        parts.setdefault("title", (f"S{title}", 0))
    return np.dtype(parts)


def read(path: Path) -> Contents:
    with reading(path, "TRS", struct.error, AttributeError):
        with trsfile.open(str(path), "r", ignore_unknown_tags=True) as traces:
            headers, offset = traces.get_headers(), traces.engine.traceblock_offset
        arrays = members("", mapped(path, offset, (headers[Header.NUMBER_TRACES],), _record(headers)))
        for name, parameter in (headers.get(Header.TRACE_SET_PARAMETERS) or {}).items():
            if name.lower() in names.COMMON and name not in arrays:  # Such as one key for all traces.
                arrays[name] = Array.of(np.array([parameter.value]))
    return Contents(f"TRS {headers.get(Header.TRS_VERSION) or 1}", arrays, [path], "traces")
