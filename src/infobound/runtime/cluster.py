"""A Dask cluster as an executor that says when the cluster cannot do the work."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from infobound.errors import DataError, import_extra

R = TypeVar("R")

CONNECT_SECONDS = 10
WORKER_SECONDS = 15  # Time enough to restart a worker that died.
POLL_SECONDS = 0.5


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of that scheduler. Its log is held back, since each failure is told in one message."""
    distributed = import_extra("distributed", "cluster")
    levels = {log: log.level for log in map(logging.getLogger, ("distributed", "distributed.client"))}
    try:
        for log in levels:
            log.setLevel(logging.CRITICAL)
        try:
            client = distributed.Client(address, set_as_default=False, timeout=CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise DataError(f"No Dask scheduler answers at {address}: {error}") from error
        with client:
            yield client
    finally:
        for log, level in levels.items():
            log.setLevel(level)


class Cluster(Executor):
    def __init__(self, client: Any) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)
        self._address = getattr(client.scheduler, "address", "its address")

    def submit(self, function: Callable[..., R], /, *arguments: Any, **options: Any) -> "Future[R]":
        with self._one_message():
            return self._executor.submit(function, *arguments, **options)

    def result(self, future: "Future[R]") -> R:
        """Wait for a task for as long as the cluster has workers."""
        with self._one_message():
            staffed = time.monotonic()
            while not wait([future], POLL_SECONDS).done:
                if future.cancelled() or self._client.status != "running":
                    raise CancelledError
                if self._client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > WORKER_SECONDS:
                    raise DataError(
                        f"The Dask scheduler at {self._address} has had no workers for {WORKER_SECONDS} "
                        f"seconds. Start some first, as with: dask worker {self._address}"
                    )
            return future.result()

    @contextmanager
    def _one_message(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        try:
            yield
        except KilledWorker as error:
            raise DataError(
                f"One task ended several workers of the Dask scheduler at {self._address}. "
                "Give them more memory, and see their logs."
            ) from error
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise DataError(
                f"The Dask scheduler at {self._address} closed, or cannot be reached any more. "
                "Start it again, and repeat the job."
            ) from error
