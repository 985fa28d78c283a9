"""What screening needs of each row, from one reading of a large file."""

import functools

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.quality.copies import quick_hashes
from infobound.data.quality.outliers import Fence
from infobound.data.spool import Spool, has_room
from infobound.runtime.parallel import ordered_map, spans

Marked = tuple[np.ndarray, np.ndarray]


def _measure(fence: Fence, x: Matrix) -> Marked:
    x = x if x.addressable else Matrix(x.read())
    return quick_hashes(x), fence.beyond(x)


class Marks:
    """The quick hashes and the far rows of `x`. A pass calls `measure` in each task, and `add` in order."""

    def __init__(self, x: Matrix) -> None:
        self._hashes = Spool(None if has_room(size := 8 * len(x)) else size)
        self.measure = functools.partial(_measure, Fence.around(x))
        self.rows, self._far = 0, [np.empty(0, np.intp)]

    def add(self, marked: Marked) -> None:
        hashes, far = marked
        self._hashes.write(hashes)
        self._far.append(far + self.rows)
        self.rows += len(hashes)

    def collected(self) -> Marked:
        return self._hashes.array(np.dtype(np.uint64)), np.concatenate(self._far)


def marked_rows(x: Matrix) -> Marked:
    """In a pass of their own."""
    marks = Marks(x)
    windows = [x.take(span) for span in spans(len(x), min(1 << 17, x.rows_a_read()))]
    for marked in ordered_map(marks.measure, windows, "Screening", local=not x.stored):
        marks.add(marked)
    return marks.collected()
