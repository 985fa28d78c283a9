"""Oscilloscopes' files, against a second reader, their maker's writer, or the formula of their format."""

from pathlib import Path

import numpy as np
import pytest
import tm_data_types
from oracles.lab_files import isf_bytes, keysight_bytes, lecroy_bytes
from RigolWFM import agilent, isf, lecroy, tek

import infobound as ib

pytestmark = pytest.mark.usefixtures("here")

CODES = np.random.default_rng(0).integers(-100, 100, (6, 50)).astype(np.int16)


def test_real_files(test_data):
    folder = test_data / "scope"
    flat = next(
        volts for volts in lecroy.from_file(folder / "lecroy_3.trc").header.channel_data if volts is not None
    )
    assert np.array_equal(ib.load(folder / "lecroy_3.trc").x, flat.reshape(20, 502))
    assert np.array_equal(
        ib.load(folder / "agilent_1.bin").x,
        [agilent.from_file(folder / "agilent_1.bin").header.channel_data[0]],
    )
    channels = np.loadtxt(folder / "DS1054Z-A.csv", delimiter=",", skiprows=2, usecols=(1, 2, 3, 4)).T
    assert np.array_equal(ib.load(folder / "DS1054Z-A.csv").x, channels)
    assert np.array_equal(ib.load(folder / "DS1054Z-A.csv", x="CH2").x, channels[1:2])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["i1", "i2"])
def test_lecroy_sequences(order, dtype):
    Path("a.trc").write_bytes(lecroy_bytes(CODES.astype(dtype), order=order))
    assert np.array_equal(ib.load("a.trc").x, 0.5 * CODES - 2)


def test_a_lecroy_sequence_that_was_stopped():
    Path("a.trc").write_bytes(lecroy_bytes(CODES, valid=200, segments=4))
    assert np.array_equal(ib.load("a.trc").x, 0.5 * CODES[:4] - 2)


def test_keysight_segments_and_channels():
    Path("a.bin").write_bytes(keysight_bytes({"1": CODES[:3], "3": CODES[3:]}))
    assert np.array_equal(ib.load("a.bin", x="CH3").x, CODES[3:])
    with pytest.raises(ib.DataError, match=r"--x: CH1 \(3 x 50\), CH3"):
        ib.load("a.bin")


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "<u2"])
def test_tektronix_isf(dtype):
    codes = np.append(CODES[0], 10).astype(dtype)  # The last is also a line end.
    Path("a.isf").write_bytes(isf_bytes(codes))
    assert np.array_equal(ib.load("a.isf").x, [1 + 0.5 * (codes - 4.0)])
    if codes.dtype.kind == "i":
        Path("b.isf").write_bytes(isf_bytes(codes[:-1]))
        assert np.array_equal(ib.load("b.isf").x[0], isf.from_file("b.isf").header.channel_data[0])


def test_tektronix_wfm_and_fastframe():
    single = tm_data_types.AnalogWaveform()
    single.y_axis_values = CODES[0]
    frames = tm_data_types.FastFrameAnalogWaveform.create_fastframe(6, 50)
    for index, codes in enumerate(CODES):
        frames.fill_frame(index, codes)
    for name, waveform, codes in (("a.wfm", single, CODES[:1]), ("b.wfm", frames, CODES)):
        waveform.y_axis_spacing, waveform.y_axis_offset = 0.25, 1.5
        tm_data_types.write_file(name, waveform)
        assert np.array_equal(ib.load(name).x, 0.25 * codes + 1.5)
    assert np.array_equal(ib.load("a.wfm").x[0], tek.from_file("a.wfm").header.channel_data[0])


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.trc", lecroy_bytes(CODES)), ("a.bin", keysight_bytes({"1": CODES})), ("a.isf", isf_bytes(CODES[0]))],
    ids=["trc", "bin", "isf"],
)
def test_files_that_are_cut_short(name, content):
    Path(name).write_bytes(content[:-21])
    with pytest.raises(ib.DataError, match="cut short"):
        ib.load(name)


@pytest.mark.parametrize("name", ["rolled.trc", "SHOT.000"])
@pytest.mark.parametrize(("order", "first", "last"), [("<", 6, 39), (">", 0, 20), ("<", 11, 49)])
def test_only_lecroys_valid_points_are_samples(name, order, first, last):
    Path(name).write_bytes(lecroy_bytes(CODES[:1], order=order, first=first, valid=last + 1))
    assert np.array_equal((data := ib.load(name)).x, 0.5 * CODES[:1, first : last + 1] - 2)
    assert f"{first}:{last + 1} of 50" in data.notes[0]


def test_a_lecroy_sequence_with_part_of_a_segment_is_refused():
    for options in ({"first": 6}, {"valid": 290}):
        Path("a.trc").write_bytes(lecroy_bytes(CODES, **options))
        with pytest.raises(ib.DataError, match="valid"):
            ib.load("a.trc")


def test_a_folder_of_an_old_scopes_files():
    for row, codes in enumerate(CODES):
        Path(f"SHOT.{row:03}").write_bytes(lecroy_bytes(codes[None], prefix=b"C1:WF ALL,#9000000000"))
    assert np.array_equal(ib.load(".").x, 0.5 * CODES - 2)
