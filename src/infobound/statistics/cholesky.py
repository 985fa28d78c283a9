"""Cholesky factors from LAPACK, called so that other threads can run. SciPy's own wrappers hold the GIL."""

import ctypes
import functools
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address


@functools.cache
def _routine(library: str, name: str, arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _whole(value: int) -> Any:
    return ctypes.byref(ctypes.c_int(value))


def factorise(matrix: np.ndarray) -> bool:
    """Put the factor L of a C-ordered float64 matrix in place of its upper triangle, as L'. False if there is none."""
    assert matrix.flags.c_contiguous and matrix.dtype == np.float64
    failed, size = ctypes.c_int(), _whole(len(matrix))
    _routine("lapack", "dpotrf", 5)(b"L", size, matrix.ctypes.data, size, ctypes.byref(failed))
    return failed.value == 0


def solve(factor: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """The inverse of L, or of L', times each row of `right`. Shorter rows use the leading block, a factor too."""
    solved = np.array(right, np.float64, order="C")
    count, size = solved.shape
    assert size <= len(factor)
    flags = b"L", b"L", b"T" if transposed else b"N", b"N"
    one, stride = ctypes.byref(ctypes.c_double(1)), _whole(len(factor))
    _routine("blas", "dtrsm", 11)(
        *flags, _whole(size), _whole(count), one, factor.ctypes.data, stride, solved.ctypes.data, _whole(size)
    )
    return solved
