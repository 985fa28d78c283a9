"""Where an unfinished run keeps its state."""

from pathlib import Path
from typing import Any

from infobound.errors import DataError
from infobound.results.result import plain
from infobound.robustness.networks.storage import read_record, write_record
from infobound.runtime.output import PathLike


class Checkpoint:
    """The file beside a run's `output`, with the state that it holds, if any, as `saved`."""

    def __init__(self, output: PathLike, seconds: float | None) -> None:
        self.path, self.seconds = Path(f"{output}.checkpoint"), seconds
        self.saved = read_record(self.path, "checkpoint") if self.path.exists() else None
        self.identity: dict[str, Any] = {}

    @property
    def predates_persistence(self) -> bool:
        """Whether it is from a release whose defaults were today's preset "plain"."""
        return self.saved is not None and "persistent" not in self.saved["about"]

    def claim(self, identity: dict[str, Any]) -> None:
        """Take the file for the run with this data and these settings. It must not hold another run's state."""
        self.identity, now = identity, plain(identity)
        then = self.saved["about"] if self.saved else {}
        if changed := [name for name in then if now.get(name) != then[name]]:
            raise DataError(
                f"{self.path} is from an unfinished run that differs in: {', '.join(changed)}. Repeat its "
                "settings to resume it, delete it to start again, or choose another output."
            )

    def pause(self, last_write: float) -> float:
        """The seconds until the next write. By default, writing takes at most a twentieth of the time."""
        return max(1.0, 20 * last_write) if self.seconds is None else self.seconds

    def write(self, **state: Any) -> None:
        write_record(self.path, "checkpoint", self.identity, **state)
