"""Held-out posteriors as an .npz file, for a factor-graph tool. They are written a block at a time."""

import zipfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from infobound.data.matrix import as_positions
from infobound.runtime.output import PathLike, atomic_output
from infobound.runtime.parallel import spans
from infobound.statistics.labelled import Labelled
from infobound.statistics.loss import block_rows, log_softmax
from infobound.statistics.scoring import Logits


class Posteriors(NamedTuple):
    """One model's for one target. `pieces` are sets of traces with logits that owe nothing to them.

    rows: the number in its file of each trace of the pieces, end to end.
    """

    target: str
    model: str
    pieces: Sequence[tuple[Logits, Labelled]]
    rows: range | np.ndarray


def write_posteriors(path: PathLike, entries: Sequence[Posteriors], inputs: Iterable[PathLike] = ()) -> None:
    """Entry i gives posteriors_i (rows x classes), classes_i, prior_i and rows_i. `targets` and `models` name them."""
    small = {
        "targets": np.array([each.target for each in entries]),
        "models": np.array([each.model for each in entries]),
    }
    with atomic_output(path, inputs) as draft, zipfile.ZipFile(draft, "w") as archive:
        for number, entry in enumerate(entries):
            first, rows = entry.pieces[0][1], as_positions(entry.rows)
            small |= {
                f"classes_{number}": first.classes,
                f"prior_{number}": first.prior,
                f"rows_{number}": rows,
            }
            with archive.open(f"posteriors_{number}.npy", "w", force_zip64=True) as file:
                npy.write_array_header_1_0(
                    file, {"descr": "<f8", "fortran_order": False, "shape": (len(rows), len(first.prior))}
                )
                for logits, traces in entry.pieces:
                    for span in spans(len(traces), block_rows(len(first.prior), traces.x.shape[1])):
                        block = logits(traces.x.take(span).read_finite(), traces.codes[span])
                        file.write(np.exp(log_softmax(block)).astype("<f8").tobytes())
        for name, values in small.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, values, allow_pickle=False)
