"""Keysight's and Agilent's .bin files: an array for each channel, with a row for each segment."""

from pathlib import Path

import numpy as np

from infobound.data.formats.contents import Array, Contents, not_read, reading
from infobound.errors import DataError, import_extra

ANALOG_BUFFERS = {1: "", 2: "_max", 3: "_min"}  # Peak detection saves two for a channel.


def read(path: Path) -> Contents:
    parser = import_extra("RigolWFM.agilent_agxx_bin", "formats").AgilentAgxxBin
    faults = import_extra("kaitaistruct", "formats").KaitaiStructError
    channels: dict[str, list[np.ndarray]] = {}
    passed = []
    with reading(path, "a Keysight waveform", faults, AttributeError):
        for waveform in parser.from_bytes(path.read_bytes()).waveforms:
            label = waveform.wfm_header.waveform_label.strip()
            for buffer in waveform.buffers:
                if (kind := ANALOG_BUFFERS.get(buffer.data_header.buffer_type)) is None:
                    passed.append(label)
                    continue
                volts = np.frombuffer(buffer.data_raw, "<f4")
                if len(volts) != waveform.wfm_header.n_pts:
                    raise ValueError("a waveform has another length than its header says")
                name = f"CH{label}" if label.isdigit() else label or "traces"
                channels.setdefault(name + kind, []).append(volts)
        arrays = {name: Array.of(np.stack(segments)) for name, segments in channels.items()}
    if not arrays:
        raise DataError(f"{path} holds no analog channel. Save one from the oscilloscope.")
    return Contents("Keysight", arrays, [path], "traces", not_read("digital channels", path, passed))
