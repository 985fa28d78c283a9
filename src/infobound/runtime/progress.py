"""Progress of long jobs. The library is silent unless a listener is installed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Listener = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def track(steps: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Yield `steps`, showing them to the listener."""
    listener = _listener.get()
    return steps if listener is None else listener(steps, label, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of all jobs in this block to `listener(steps, label, total)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
