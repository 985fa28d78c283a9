"""The one way to compile a kernel.

A kernel calls only kernels of its own file and the intrinsics below, because numba's cache does not notice
a change in another file. Kernels check no bounds: callers validate indices first.

Two guards wrap private parts of numba. Where a version lacks such a part, the kernel does without that guard.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from infobound.interrupts import deferred, sheltered

with deferred():
    import numba
    import numpy as np
    from llvmlite import ir
    from numba import extending, types
    from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Untyped, since callers do not pass the typing context.


def _guard_cache(kernel: Any) -> None:
    """A cache only saves time, so a full or corrupt one must not stop a job."""
    cache = kernel._cache
    load, save, folder = cache.load_overload, cache.save_overload, cache.cache_path

    def or_forget(step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return step(*arguments)
        except Exception:  # Unpickling damaged bytes can raise anything.
            # The index is written first, so after a failed save it may point to the code of an older version.
            with contextlib.suppress(OSError):
                for index in Path(folder).glob(f"*.{kernel.__name__}-*.nbi"):
                    index.unlink()
            return None

    cache.load_overload, cache.save_overload = (functools.partial(or_forget, step) for step in (load, save))


def _shelter_compiler(kernel: Any) -> None:
    """Ctrl-C inside llvmlite would leave its lock held, and the caller's next job would wait for ever."""
    load = kernel._compile_for_args
    kernel._compile_for_args = lambda *given, **named: sheltered(functools.partial(load, *given, **named))


def _compile(function: Callable[..., Any], fastmath: set[str] | bool) -> Any:
    kernel: Any = numba.njit(function, nogil=True, fastmath=fastmath, error_model="numpy")
    with contextlib.suppress(RuntimeError, OSError):  # No cache folder is writable.
        kernel.enable_caching()
        with contextlib.suppress(AttributeError):
            _guard_cache(kernel)
    with contextlib.suppress(AttributeError):
        _shelter_compiler(kernel)
    return kernel


def jit(function: Callable[..., Any]) -> Any:
    """Compile with strict floating point, without the GIL."""
    return _compile(function, False)


def jit_fused(function: Callable[..., Any]) -> Any:
    """Like `jit`, but a multiplication and an addition may share one rounding."""
    return _compile(function, {"contract"})


def jit_sums(function: Callable[..., Any]) -> Any:
    """Like `jit`, but sums may be reordered and fused so that they vectorise. NaN still propagates."""
    return _compile(function, {"reassoc", "contract", "nsz"})


def inner(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It takes its caller's floating point, and compiles with no wrapper."""
    return extending.register_jitable(function)


def read_only(array: np.ndarray) -> np.ndarray:
    """A C-ordered, read-only view. A kernel compiles anew for each layout, and for the flag."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """They start on a line of the cache, so that no vector straddles two."""
    spare = np.zeros(math.prod(shape) + 64, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][: math.prod(shape)].reshape(shape)


@intrinsic
def count_bits(_context: Any, word: Any) -> Any:
    """The number of set bits of an integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, builder.ctpop(arguments[0]), word, types.int64)

    return types.int64(word), emit


@intrinsic
def lowest_bit(_context: Any, word: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 1))
        return context.cast(builder, zeros, word, types.int64)

    return types.int64(word), emit


def vector_of(builder: Any, value: Any, lanes: int) -> Any:
    """For intrinsics: a vector that holds one value in all its `lanes`."""
    blank, index = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined), ir.IntType(32)
    zeros = ir.Constant(ir.VectorType(index, lanes), None)
    return builder.shuffle_vector(builder.insert_element(blank, value, index(0)), blank, zeros)


def vector_pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    """For intrinsics: a pointer to `lanes` values of a C-ordered array, from a flat offset on."""
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


@intrinsic
def larger(_context: Any, first: Any, second: Any) -> Any:
    """Unlike the built-in max, this vectorises in a reduction. Its arguments must not be NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        function = builder.module.declare_intrinsic(
            "llvm.maxnum", [kind], ir.FunctionType(kind, [kind, kind])
        )
        return builder.call(function, arguments, fastmath=("nnan", "nsz"))

    return first(first, first), emit


@intrinsic
def prefetch(_context: Any, values: Any, at: Any) -> Any:
    """Start to fetch the value at a flat offset. The processor does not foresee a jump to the next row."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            vector_pointer(context, builder, values, arguments[0], arguments[1], 1), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # To read data, and keep it near.

    return types.none(values, types.int64), emit
