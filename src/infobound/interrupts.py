"""Ctrl-C. Python raises it wherever the main thread happens to be, and some places lose it or break under it."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _handled_by(handler: Callable[[Callable[[], object]], None]) -> Iterator[None]:
    """Send the signal to `handler(deliver)`, where `deliver()` does what the program's own handler would."""
    previous = signal.getsignal(signal.SIGINT)
    if not (_in_main_thread() and callable(previous)):
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda *arguments: handler(lambda: previous(*arguments)))
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold Ctrl-C until the block ends. For imports: NumPy, numba and torch cannot be imported again if half done."""
    waiting: list[Callable[[], object]] = []
    try:
        with _handled_by(waiting.append):
            yield
    finally:
        if waiting:
            waiting[0]()


@contextmanager
def never_lost() -> Iterator[None]:
    """End in KeyboardInterrupt after Ctrl-C, also where a library drops it or turns it into another error."""
    seen, reminders, report = [], [], sys.unraisablehook

    def note(deliver: Callable[[], object]) -> None:
        try:
            deliver()
        except KeyboardInterrupt:
            seen.append(True)
            raise

    def raise_again(dropped: Any) -> None:
        """Python cannot raise from a finaliser, and h5py runs those all the time."""
        if dropped.exc_type is not KeyboardInterrupt:
            return report(dropped)
        reminders.append(threading.Timer(0.01, _thread.interrupt_main))
        return reminders[-1].start()

    if not _in_main_thread():
        yield
        return
    try:
        sys.unraisablehook = raise_again
        with _handled_by(note):
            yield
    finally:
        sys.unraisablehook = report
        for reminder in reminders:
            reminder.cancel()
        if seen and not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt


def sheltered(work: Callable[[], T]) -> T:
    """Do the work on a thread, which no signal reaches. Ctrl-C ends the wait at once, and the work runs out."""
    if not _in_main_thread():
        return work()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    with deferred():
        free_llvm()
        threading.Thread(target=run, name="infobound-compiler").start()
    return result_of(outcome)


def result_of(future: "Future[T]") -> T:
    """Wait in short steps: a signal that reaches another thread, or any on Windows, does not end a wait."""
    done = threading.Lock()
    done.acquire()
    with deferred():  # A future's own lock would stay held if the signal fell inside it.
        future.add_done_callback(lambda _: done.release())
    while not done.acquire(timeout=0.1):
        pass
    return future.result()


def free_llvm() -> None:
    """Release llvmlite's lock if Ctrl-C left it with this thread, inside a finaliser. Others would wait for ever."""
    with suppress(KeyError, AttributeError):  # It is not loaded, or this version keeps its lock elsewhere.
        lock = sys.modules["llvmlite.binding.ffi"].lib._lock._lock
        while lock._is_owned():
            lock.release()
