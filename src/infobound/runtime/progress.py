"""Progress of long jobs. The library is silent unless a listener is installed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Listener = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def track(steps: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Yield `steps`, showing them to the listener."""
    listener = _listener.get()
    return steps if listener is None else listener(steps, label, total)


@dataclass(frozen=True)
class _Unequal(Generic[T]):
    steps: Iterable[T]
    amounts: Sequence[int]

    def __iter__(self) -> Iterator[T]:
        return iter(self.steps)


def track_unequal(steps: Iterable[T], label: str, amounts: Sequence[int]) -> Iterable[T]:
    """`track` for steps that take such `amounts` of work, which an estimate of the time left must allow for."""
    return track(_Unequal(steps, amounts), label, sum(amounts))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of all jobs in this block to `listener(steps, label, total)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
