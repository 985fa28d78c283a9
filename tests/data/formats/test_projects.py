"""TRS files and ChipWhisperer projects."""

import pickle
import shutil
import struct
import zipfile

import numpy as np
import pytest
import trsfile
from oracles.data import write_project
from trsfile.parametermap import TraceParameterMap
from trsfile.traceparameter import ByteArrayParameter, ShortArrayParameter, StringParameter

import infobound as ib

CODINGS = {"int8": 1, "int16": 2, "int32": 4, "float32": 0x14}


def trs_bytes(traces, extra=b""):
    header = struct.pack(
        "<BBiBBiBBB", 0x41, 4, len(traces), 0x42, 4, traces.shape[1], 0x43, 1, CODINGS[traces.dtype.name]
    )
    return header + extra + b"\x5f\0" + traces.tobytes()


@pytest.mark.parametrize("dtype", CODINGS)
@pytest.mark.parametrize(
    "extra", [b"", b"\x7d\x03abc", b"\x4f\x01\x02"], ids=["plain", "unknown tag", "version 2"]
)
def test_trs_without_parameters(here, capture, dtype, extra):
    traces = capture.traces.astype(dtype)
    (here / "a.trs").write_bytes(trs_bytes(traces, extra))
    assert np.array_equal(ib.load("a.trs").x, traces)


def test_trs_parameters_of_several_types(here, capture):
    with trsfile.open("a.trs", "w") as file:
        for row in range(60):
            parameters = TraceParameterMap()
            parameters["GROUP"] = StringParameter("ab"[row % 2])
            parameters["DELAY"] = ShortArrayParameter([row - 9])
            parameters["OUTPUT"] = ByteArrayParameter(capture.plaintext[row].tolist())
            file.append(trsfile.Trace(trsfile.SampleCoding.SHORT, capture.traces[row], parameters))
    data = ib.load("a.trs", y="group")
    assert np.array_equal(data.x, capture.traces)
    assert np.array_equal(data.fields["ciphertext"], capture.plaintext)
    assert (data.y[:3].tolist(), data.fields["DELAY"][0, 0]) == (["a", "b", "a"], -9)


def test_leading_zero_rows_of_a_trs_file_are_padding(here, capture):
    (here / "a.trs").write_bytes(trs_bytes(np.pad(capture.traces, [(3, 0), (0, 0)])))
    data = ib.load("a.trs")
    assert np.array_equal(data.x, capture.traces)
    assert "rows 0:3" in data.notes[0]


@pytest.mark.parametrize("length", [1, 8, 16, 2000])
def test_a_truncated_trs_file_gets_a_message(here, capture, length):
    (here / "a.trs").write_bytes(trs_bytes(capture.traces)[:length])
    with pytest.raises(ib.DataError, match=r"a\.trs.*cut short"):
        ib.load("a.trs")


@pytest.fixture
def project(here, capture):
    def segment(rows, spare):
        traces = np.pad(capture.traces[rows], [(0, spare), (0, 0)])
        nones = np.full(len(traces), None)
        return {
            "count": len(traces) - spare,
            "traces": traces,
            "textin": capture.plaintext[rows],
            "textout": nones,
        }

    segments = [segment(slice(0, 25), 1), segment(slice(0, 9), 0), segment(slice(25, 60), 4)]
    return write_project(here / "lab", segments, disabled=[1])


@pytest.mark.parametrize("compression", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_project_follows_its_list_of_segments(here, project, capture, compression):
    shutil.copy(next(here.rglob("*_0.cfg")), project.parent / "run_data/traces/config_stale.cfg")
    if compression is not None:
        with zipfile.ZipFile("lab.zip", "w", compression) as archive:
            for file in project.parent.rglob("*"):
                archive.write(file, file.relative_to(here))
    data = ib.load(project if compression is None else "lab.zip")
    assert np.array_equal(pickle.loads(pickle.dumps(data.x)), capture.traces)
    assert list(data.fields) == ["plaintext"]
    assert np.array_equal(data.fields["plaintext"], capture.plaintext)
    assert "1 of 3 segments are disabled" in data.notes[0]


def test_a_moved_project_finds_its_segments(project):
    project.write_text(project.read_text().replace("= run_data", "= C:\\Users\\lab\\old_data"))
    assert len(ib.load(project)) == 60


@pytest.mark.parametrize(
    ("pattern", "old", "new", "message"),
    [
        ("*.cwp", b"True", b"False", "no enabled segment"),
        ("*.cwp", b"run_data\\traces\\config_2020.01.01_0.cfg", b"../outside.cfg", "missing"),
        ("*_0.cfg", b"= 25", b"= 27", "cut short"),
        ("*_0.cfg", b"= 25", b"= -1", "damaged"),
        ("*_0.cfg", b"prefix = ", b"prefix = ../", "damaged"),
        ("*_0.cfg", b"prefix = ", b"prefix = x", "lacks its traces"),
        ("*_0traces.npy", b"(26, 40)", b"(52, 20)", "differ in trace length"),
        ("*_0traces.npy", b"(26, 40)", b"(26, 80)", "cut short"),
    ],
)
def test_a_damaged_project_gets_a_message(here, project, pattern, old, new, message):
    shutil.copy(next(here.rglob("*_0.cfg")), "outside.cfg")
    file = next(here.rglob(pattern))
    file.write_bytes(file.read_bytes().replace(old, new))
    with pytest.raises(ib.DataError, match=message):
        ib.load(project)
