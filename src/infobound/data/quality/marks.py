"""What screening needs of each row, collected by another pass so that a large file is read once for both."""

import functools

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.quality.copies import quick_hashes
from infobound.data.quality.outliers import Fence
from infobound.data.spool import Spool

Marked = tuple[np.ndarray, np.ndarray]


def _measure(fence: Fence, x: Matrix) -> Marked:
    return quick_hashes(x), fence.beyond(x)


class Marks(Spool):
    """The quick hashes and the far rows of `x`. A pass calls `measure` in each task, and `add` in order."""

    def __init__(self, x: Matrix) -> None:
        super().__init__()
        self.measure = functools.partial(_measure, Fence.around(x))
        self.rows, self._far = 0, [np.empty(0, np.intp)]

    def add(self, marked: Marked) -> None:
        hashes, far = marked
        self.write(hashes)
        self._far.append(far + self.rows)
        self.rows += len(hashes)

    def collected(self) -> Marked:
        return self.array(np.dtype(np.uint64)), np.concatenate(self._far)
