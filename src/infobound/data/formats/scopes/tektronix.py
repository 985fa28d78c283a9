"""Tektronix's .wfm files, with a row for each FastFrame, and its .isf files."""

import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from infobound.data.formats.contents import Array, Contents, not_read, reading
from infobound.errors import DataError, import_extra

_SAMPLE_KINDS = {"RI": "i", "RP": "u", "FP": "f"}


def _contents(path: Path, codes: np.ndarray, gain: float, offset: float) -> Contents:
    with np.errstate(all="ignore"):  # Jobs name a value that is not finite.
        volts = (np.atleast_2d(codes) * float(gain) + float(offset)).astype(np.float32)
    return Contents("Tektronix", {"traces": Array.of(volts)}, [path], "traces")


def read_wfm(path: Path) -> Contents:
    tektronix = import_extra("tm_data_types", "formats")
    with path.open("rb") as stream:
        if b"WFM#" not in stream.read(10):
            raise DataError(f"{path} is no Tektronix .wfm file. Export another maker's as CSV.")
    with reading(path, "a Tektronix waveform", struct.error, AttributeError):
        waveform = tektronix.read_file(str(path))
        if not isinstance(waveform, tektronix.AnalogWaveform):
            raise DataError(f"{path} holds a digital or IQ waveform. Save an analog channel.")
        is_sequence = isinstance(waveform, tektronix.FastFrameAnalogWaveform)
        frames = [frame for _, frame in waveform.frames(include_summary=False)] if is_sequence else [waveform]
        codes = np.stack([np.asarray(frame.y_axis_values) for frame in frames])
        has_summary = is_sequence and len(list(waveform.frames(include_summary=True))) > len(frames)
        contents = _contents(path, codes, waveform.y_axis_spacing, waveform.y_axis_offset)
    return replace(contents, notes=not_read("frames", path, ["the summary"] * has_summary))


def read_isf(path: Path) -> Contents:
    """RigolWFM splits the file. Its own decoding takes every sample as signed, and a last 10 as a line end."""
    parser = import_extra("RigolWFM.tektronix_internal_isf", "formats").TektronixInternalIsf
    faults = import_extra("kaitaistruct", "formats").KaitaiStructError
    with reading(path, "a Tektronix waveform", faults):
        parsed = parser.from_bytes(path.read_bytes())

        def setting(stem: str, default: str = "") -> str:
            """A name may be cut down to its stem."""
            found = re.findall(rf"(?:^|[;:]){stem}[A-Z]* +([^;]+)", parsed.header_text.upper())
            if not (found or default):
                raise ValueError(f"its preamble lacks {stem}")
            return found[-1].strip() if found else default

        if setting("PT_F", "Y") != "Y" or setting("ENC", "BIN").startswith("ASC"):
            raise DataError(f"{path} holds an envelope or text. Save the channel in sample mode, as binary.")
        kind, size = _SAMPLE_KINDS.get(setting("BN_F", "RI")), setting("BYT_N")
        if kind is None or size not in ("1", "2", "4") or kind + size == "f1":
            raise ValueError("its preamble gives no known type of sample")
        dtype = np.dtype(f"{'<' if setting('BYT_O', 'MSB') == 'LSB' else '>'}{kind}{size}")
        codes = np.frombuffer(parsed.curve_data[: int(parsed.byte_count_str)], dtype)
        if len(codes) != int(setting("NR_P")):
            raise ValueError("its curve has another length than its preamble says")
        gain = float(setting("YMU"))
        return _contents(path, codes, gain, float(setting("YZE", "0")) - gain * float(setting("YOF", "0")))
