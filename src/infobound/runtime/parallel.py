"""The ordered parallel map behind every chunked pass.

Callers fix the chunks and merge the results in order, so answers do not depend on the number of workers.
"""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import ContextDecorator, ExitStack, contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from infobound.checks import whole
from infobound.interrupts import free_llvm
from infobound.runtime.cluster import Cluster, connected
from infobound.runtime.progress import track

T = TypeVar("T")
R = TypeVar("R")


def _available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Resources:
    """Where the work of the current `computing` block runs."""

    threads: int
    executor: Executor | None = None
    device: str | None = None
    abandoned: threading.Event | None = None  # Set when nobody waits any more for the task that runs here.


_resources: ContextVar[Resources | None] = ContextVar("resources", default=None)


def resources() -> Resources:
    return _resources.get() or Resources(_available_cores())


@contextmanager
def _using(chosen: Resources) -> Iterator[None]:
    token = _resources.set(chosen)
    try:
        yield
    finally:
        _resources.reset(token)


@contextmanager
def computing(threads: int | None = None, cluster: Any = None, device: str | None = None) -> Iterator[None]:
    """Choose where the jobs in this block run. The answers stay the same.

    threads: how many local threads; all cores by default.
    cluster: a Dask client, a Dask scheduler's address, or a `concurrent.futures.Executor` that can send closures.
    device: a torch device, such as "cuda", for the matrix products of a floor, and for networks.

    Wait for a cluster that is still starting with `client.wait_for_workers(1)`. Traces that are in memory already,
    an MLP's training and a floor's flows stay on the calling machine. Jobs may be called from several threads, and
    while one runs, BLAS is held to one thread in the whole process.

    >>> traces = ib.Simulation(bits=2, snr=4).sample(2000)
    >>> with ib.computing(threads=1):
    ...     ib.snr(traces).values.shape
    (1, 1)
    """
    threads = None if threads is None else whole("threads", threads, 1)
    outer = resources()
    with ExitStack() as stack:
        if isinstance(cluster, str):
            cluster = stack.enter_context(connected(cluster))
        if hasattr(cluster, "get_executor"):
            cluster = Cluster(cluster)
        chosen = Resources(threads or outer.threads, cluster or outer.executor, device or outer.device)
        stack.enter_context(_using(chosen))
        yield


class _SingleThreadedBlas(ContextDecorator):
    """Holds BLAS to one thread while any map runs, since the map's own threads fill the cores.

    A job of many maps holds it throughout: after one small product, BLAS's threads spin for a tenth of a second.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = _blas_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


@functools.cache
def _blas_controller(_scipy_loaded: bool) -> ThreadpoolController:
    """Finding the libraries is slow, so it is repeated only once SciPy has brought its own BLAS."""
    return ThreadpoolController()


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="infobound")


single_threaded_blas = _SingleThreadedBlas()

if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=single_threaded_blas.reset)


def _run_task(function: Callable[[T], R], inside: Resources, item: T) -> R:
    with _using(inside), single_threaded_blas:  # Maps inside a task run in line.
        return function(item)


def _results(
    function: Callable[[T], R], items: Iterable[T], count: int | None, chosen: Resources
) -> Iterator[R]:
    with single_threaded_blas:
        if chosen.executor is None and (chosen.threads == 1 or count == 1):
            for item in items:
                if chosen.abandoned is not None and chosen.abandoned.is_set():
                    raise CancelledError
                yield function(item)
            return
        abandoned = threading.Event()
        inside = Resources(1, None, chosen.device, None if chosen.executor else abandoned)
        task = functools.partial(_run_task, function, inside)
        executor = chosen.executor or _pool(chosen.threads)
        window = 2 * chosen.threads if chosen.executor is None else 64  # Bounds the results held at once.
        pending: deque[Future[R]] = deque()
        result = executor.result if isinstance(executor, Cluster) else lambda future: future.result()
        free_llvm()
        try:
            if chosen.executor is None and count and count <= chosen.threads:
                # Waking a thread can take as long as a short task, so the caller does one instead of sleeping.
                first, *others = items
                pending.extend(executor.submit(task, item) for item in others)
                yield Context().run(task, first)
                items = ()
            for item in items:
                pending.append(executor.submit(task, item))
                if len(pending) > window:
                    yield result(pending.popleft())
            while pending:
                yield result(pending.popleft())
        finally:
            abandoned.set()
            for future in pending:
                future.cancel()


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], label: str | None = None, *, local: bool = False
) -> Iterator[R]:
    """Lazily yield `function(item)` for each item, in order, computed on threads or on the cluster.

    A task should take well under a second, which keeps Ctrl-C prompt. It may run in another process, so it
    returns its result and changes nothing. With `local=True` it stays on this machine's threads, and may
    write to shared arrays. `label` shows a progress bar.
    """
    chosen = resources()
    chosen = replace(chosen, executor=None) if local and chosen.executor else chosen
    count = len(items) if isinstance(items, Sequence) else None
    results = _results(function, items, count, chosen)
    return results if label is None else iter(track(results, label, count))


def spans(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def even_spans(count: int, size: int) -> list[slice]:
    """Like `spans`, but equally long and, if several, even in number, so that threads finish together."""
    parts = -(-count // size)
    parts += parts % 2 if parts > 1 else 0
    return spans(count, min(size, -(-count // (64 * parts)) * 64))
