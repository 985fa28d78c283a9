"""Streaming simulated traces to a file, and the result that describes it."""

import dataclasses
import io
import json
import os
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from infobound.checks import whole
from infobound.errors import DataError
from infobound.interrupts import deferred
from infobound.leakage.simulation.device import Device
from infobound.leakage.simulation.exact import QuadratureTooLarge
from infobound.results import Limit, Result
from infobound.results.result import plain
from infobound.results.views import NamedLimit, View
from infobound.runtime.output import PathLike, atomic_output
from infobound.runtime.progress import track

FORMAT = 1
MOST_LISTED = 8
AT_THE_ROOT = ("traces", "labels")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SimulatedFile(Result):
    """A file of simulated traces. `mi` is exact, or an estimate with the standard error `mi_se`."""

    kind = "simulation"
    unit = "bit"

    simulation: Device
    path: Path
    rows: int
    mi: Limit
    mi_se: float | None

    @property
    def entropy(self) -> float:
        return self.simulation.law.entropy

    def records(self) -> list[dict[str, Any]]:
        device = self.simulation
        shape = {"file": self.path, "rows": self.rows, "samples": device.samples}
        labels = {"leaking_samples": device.leaking_samples, "target": device.expression}
        return [shape | labels | {"entropy": self.entropy, "mi": self.mi, "mi_se": self.mi_se}]

    def view(self) -> View:
        device = self.simulation
        amount = f"{self.mi.value:.6g} bit"
        if self.mi_se is not None:
            amount = f"an estimated {self.mi.value:.4g} bit (standard error {self.mi_se:.2g})"
        if device.hiding:
            amount = f"at most {amount}"
        masking = f"{device.shares} {'summed' if device.summed else 'separate'} shares"
        recorded = f"{device.quantise}-bit codes" if device.quantise else "float32"
        places = device.leaking_samples
        leaking = f"sample{'s' * (len(places) > 1)} {','.join(map(str, places))}"
        if len(places) > MOST_LISTED:
            leaking = f"{len(places)} samples, from {places[0]:,} to {places[-1]:,}"
        return View(
            title="Simulated traces",
            conclusion=f"Wrote {self.rows:,} traces to {self.path}. Each holds {amount} about its label.",
            facts=[
                ("Secret", f"{device.bits} bits, {masking if device.shares > 1 else 'not masked'}"),
                ("Label", f"{device.expression}, with H(Y) = {self.entropy:.5g} bit"),
                ("Noise", f"SNR {device.snr:g}, standard deviation {device.channel.sigma:.5g}"),
                *[("Hiding", ", ".join(device.hiding))] * bool(device.hiding),
                ("Samples", f"{device.samples:,}, as {recorded}"),
                ("Leaking", leaking if device.snr else "no sample"),
            ],
            limits=[NamedLimit("MI (bit)", self.mi)],
        )


def write_simulation(device: Device, path: PathLike, rows: int, seed: int) -> SimulatedFile:
    path, rows, seed = Path(path), whole("rows", rows, 1), whole("seed", seed, 0)
    write = {".h5": _write_hdf5, ".hdf5": _write_hdf5, ".npz": _write_npz}.get(path.suffix.lower())
    if write is None:
        raise DataError(f"The output {path} must end in .h5, .hdf5 or .npz.")
    key = "fixed" if device.key else "random" if device.aes else None  # Results get passed around.
    settings = dataclasses.asdict(device) | {"key": key, "rows": rows, "seed": seed}
    with atomic_output(path) as draft:
        needed, free = rows * device.row_bytes, shutil.disk_usage(draft.parent).free
        if needed > free:
            raise DataError(
                f"{rows:,} traces need {needed / 1e9:,.1f} GB, but the disk of {path} has "
                f"{free / 1e9:,.1f} GB free. Write fewer traces, or write them elsewhere."
            )
        covers, notes = "one whole trace of this simulation", []
        covers += ", for an attacker who knows its timing and order" * bool(device.hiding)
        try:
            mi, se = Limit(device.mutual_information(), "exact", covers), None
        except QuadratureTooLarge:
            estimate = device.estimate_information(seed=seed)
            mi, se = Limit(estimate.value, "estimate", covers), estimate.se
            notes.append(
                "The exact MI of so many shares would take too long, so it is a Monte Carlo estimate."
            )
        described = {"format": FORMAT, **settings, "leaking_samples": device.leaking_samples}
        write(draft, device, rows, seed, json.dumps(plain(described | {"mi": mi, "mi_se": se})))
    return SimulatedFile(
        simulation=device, path=path, rows=rows, mi=mi, mi_se=se, settings=settings, notes=tuple(notes)
    )


def _write_hdf5(path: Path, device: Device, rows: int, seed: int, description: str) -> None:
    """HDF5 only lays the file out. It cannot recover from a full disk, so the values are written directly."""
    offsets = _lay_out(path, device, rows, description)
    with path.open("rb+") as stream:
        for span, block in track(device.blocks(rows, seed), "Simulating", -(-rows // device.block_rows)):
            for name, values in block.items():
                stream.seek(offsets[name] + span.start * values[:1].nbytes)
                stream.write(values.tobytes())


def _lay_out(path: Path, device: Device, rows: int, description: str) -> dict[str, int]:
    """Write a file whose arrays are still empty, and give the offset of each."""
    with deferred():
        import h5py

    sketch, offsets = _Sketch(), {}
    with deferred(), h5py.File(sketch, "w") as file:
        file.attrs["simulation"] = description
        for name, empty in device.layout.items():
            early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            early.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            place = name if name in AT_THE_ROOT else f"metadata/{name}"
            array = file.create_dataset(place, (rows, *empty.shape[1:]), empty.dtype, dcpl=early)
            offsets[name] = array.id.get_offset()
    with path.open("wb") as stream:
        for offset, piece in sketch.pieces:
            stream.seek(offset)
            stream.write(piece)
        stream.truncate(sketch.size)
    return offsets


class _Sketch(io.RawIOBase):
    """A file that only records what is written where, so that writing it cannot fail."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, bytes]] = []
        self.position = self.size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def write(self, piece: Any) -> int:
        self.pieces.append((self.position, bytes(piece)))
        self.size = max(self.size, self.seek(len(piece), os.SEEK_CUR))
        return len(piece)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        return self.size


def _write_npz(path: Path, device: Device, rows: int, seed: int, description: str) -> None:
    """An archive takes one array after another, so the fields are drawn again, without the traces."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = description.encode()
        for name, empty in device.layout.items():
            header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(empty))
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header | {"shape": (rows, *empty.shape[1:])})
                blocks = device.blocks(rows, seed, traces=name == "traces")
                for _, block in track(blocks, f"Simulating {name}", -(-rows // device.block_rows)):
                    member.write(block[name].tobytes())
