"""Progress bars, which leave nothing behind."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from infobound.report.text import visible
from infobound.runtime.progress import listening

QUIET_SECONDS = 0.4  # A shorter job would only flicker.


class _Bars(Progress):
    def get_renderables(self) -> Iterable[RenderableType]:
        yield self.make_tasks_table(task for task in self.tasks if (task.elapsed or 0) >= QUIET_SECONDS)

    def refresh(self) -> None:
        """Only the timer draws. Rich would also draw for each new task, and there may be thousands."""

    def follow(self, steps: Iterable[Any], label: str, total: int | None) -> Iterator[Any]:
        """Steps may have a `status` text, which the job keeps up to date, and `amounts` of work."""
        heading = "  " * len(self.tasks) + visible(label)
        task = self.add_task(heading, total=total)
        self.advance(task, 0)  # An estimate takes two readings.
        amounts = iter(getattr(steps, "amounts", ()))
        try:
            for step in steps:
                yield step
                self.advance(task, next(amounts, 1))
                if status := getattr(steps, "status", None):
                    self.update(task, description=f"{heading}: {visible(status)}")
        finally:
            self.remove_task(task)


@contextmanager
def progress_bars(terminal: TextIO) -> Iterator[Progress]:
    """Show one bar for each job that runs in this block, with inner jobs indented below outer ones."""
    bars = _Bars(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=Console(file=terminal),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
        speed_estimate_period=math.inf,  # One step may take minutes.
    )
    with bars, listening(bars.follow):
        yield bars
