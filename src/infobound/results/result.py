"""The base of every result, and its JSON form."""

import dataclasses
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from infobound.results.findings import Finding
from infobound.results.secrets import Secrets
from infobound.results.views import View
from infobound.runtime.output import PathLike, atomic_output
from infobound.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
COLLECTION = "collection"


def plain(value: Any) -> Any:
    """Convert to strict JSON types. A number that is not finite becomes null."""
    if dataclasses.is_dataclass(value):
        return {entry.name: plain(getattr(value, entry.name)) for entry in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple | range):
        return [plain(entry) for entry in value]
    if isinstance(value, float | Fraction):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, PurePath) else value


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """An answer, with the settings that reproduce it. Subclasses use the same dataclass options.

    `settings["data"]` and `settings["test"]` hold `Dataset.describe()`, and `settings["seed"]` the seed.
    `secrets` were taken out of its texts, and are to stay out of any that is added.
    """

    kind: ClassVar[str]
    unit: ClassVar[str]

    settings: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    diagnostics: tuple[Finding, ...] = ()
    version: str = __version__
    secrets: Secrets | None = None

    @abstractmethod
    def records(self) -> list[dict[str, Any]]:
        """The "results" entry of the JSON form."""

    @abstractmethod
    def view(self) -> View:
        """What the terminal, the plots and the page show."""

    @property
    def conclusion(self) -> str:
        return self.view().conclusion

    @property
    def parts(self) -> Sequence["Result"]:
        """The results that this one sums up. A page shows them after it."""
        return ()

    def input_files(self) -> Iterator[str]:
        for entry in self.settings.values():
            if isinstance(entry, Mapping):
                files = entry.get("files", ())
                yield from map(self.secrets.original, files) if self.secrets else files

    def to_dict(self) -> dict[str, Any]:
        # The view is stored too, so that a saved result reads the same in every later release.
        view = self.view()
        charts = [{"type": type(chart).__name__, **plain(chart)} for chart in view.charts]
        optional = {"diagnostics": plain(self.diagnostics), "parts": [part.to_dict() for part in self.parts]}
        return {
            "format": FORMAT,
            "kind": self.kind,
            "unit": self.unit,
            "version": self.version,
            "conclusion": view.conclusion,
            "settings": plain(self.settings),
            "notes": list(self.notes),
            "results": plain(self.records()),
            "view": plain(dataclasses.replace(view, charts=())) | {"charts": charts},
        } | {name: entries for name, entries in optional.items() if entries}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def save(self, path: PathLike) -> None:
        """Write the JSON form, which `load_result` and `infobound report` read."""
        with atomic_output(path, self.input_files()) as draft:
            draft.write_text(self.to_json() + "\n", encoding="utf-8")

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the result's charts, and save them if `path` names a PNG, SVG or PDF file."""
        from infobound.report.plots import plot_result

        return plot_result(self, path)

    def __repr__(self) -> str:
        from infobound.report.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from infobound.report.page import as_fragment

        return as_fragment(self)


def collection_json(results: Sequence[Result]) -> str:
    """Several results as one JSON object, which `load_results` reads."""
    stored = [result.to_dict() for result in results]
    return json.dumps({"format": FORMAT, "kind": COLLECTION, "results": stored}, allow_nan=False)
