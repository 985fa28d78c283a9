"""What every reader returns, and the ways in which values are reached. All openers can be pickled."""

import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.layout import MAX_SHOWN, shortened
from infobound.data.matrix import Stored
from infobound.data.pictures import Pictures
from infobound.data.spool import Spool
from infobound.errors import DataError, InfoboundError, cause_and_remedy
from infobound.runtime import mappings

COPY_BYTES = 4 << 20
_FAULTS: tuple[type[Exception], ...] = (
    OSError,
    ValueError,
    EOFError,
    LookupError,
    TypeError,
    OverflowError,
    RuntimeError,
    MemoryError,
    zlib.error,
    zipfile.BadZipFile,
)


@dataclass(frozen=True)
class Array:
    """An array in a file. `open` gives an ndarray, or an object with `shape`, `dtype` and slicing.

    identity: equal for the names that lead to one array, where a file has links.
    costly: reading it opens many files, so it is a field only when it is needed.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], Any]
    in_memory: bool = False
    identity: Hashable = None
    costly: bool = False

    @classmethod
    def of(cls, values: np.ndarray | Pictures) -> "Array":
        return cls(values.shape, values.dtype, partial(_itself, values), in_memory=True)

    def read(self) -> np.ndarray:
        """All values. A mapped array stays mapped."""
        return np.asarray(self.open()[...])

    def stored(self, name: str) -> Stored | Pictures | np.ndarray:
        """A `Matrix`'s source. Values in memory stay there, so a worker is sent only its rows."""
        if not self.in_memory:
            return Stored(self.open, name)
        return values if isinstance(values := self.open(), Pictures) else np.asarray(values[...])


def _itself(values: Any) -> Any:
    return values


@dataclass(frozen=True)
class Contents:
    """A source's arrays by name, with "/" between the names of groups.

    holds: "traces" or "images" when the format says so, "columns" for a table.
    files: every file that is read; none for an object in memory.
    side_by_side: for a table, gives some of its columns of numbers as one array.
    cells: a table's columns of text as they are written, where their `arrays` refuse an empty cell.
    unread: the arrays that cannot be read, each with words that follow its name and say why.
    class_names: for a column of Hugging Face's labels, the name of each class. Its -1 means that there is none.
    rival_labels: arrays of which the user must name one as the labels.
    parts: "train" and "test", as far as the source has them in files of their own. These are the contents of one.
    kept_orders: the groups whose arrays are listed as they were written, and not by name. "" is the root.
    axis, order: as in a `Layout`, where the arrays were already turned, or made of several files or arrays.
    """

    format: str
    arrays: Mapping[str, Array]
    files: Sequence[Path]
    holds: str | None = None
    notes: Sequence[str] = ()
    side_by_side: Callable[[Sequence[str]], Array] | None = None
    cells: Mapping[str, Array] = field(default_factory=dict)
    unread: Mapping[str, str] = field(default_factory=dict)
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    rival_labels: Sequence[str] = ()
    parts: Collection[str] = ()
    kept_orders: Collection[str] = ()
    axis: str = "rows"
    order: str | None = None

    @property
    def source(self) -> str:
        """What a message calls it."""
        return str(self.files[0]) if self.files else f"the {self.format}"

    @property
    def x_option(self) -> str:
        return "--x" if self.files else "columns= (x= in load)"

    @property
    def y_option(self) -> str:
        return "--y" if self.files else "y="


@contextmanager
def reading(path: Path | str, kind: str, *more: type[Exception]) -> Iterator[None]:
    """Turn what a file library raises into one message."""
    faults = _FAULTS + more
    try:
        yield
    except InfoboundError:
        raise
    except PermissionError as error:
        raise DataError(f"Cannot read {error.filename or path}: permission denied.") from error
    except faults as error:
        raise DataError(f"Cannot read {path} as {kind}: {cause_and_remedy(error)}") from error


def not_read(what: str, source: Path | str, left: Iterable[str]) -> list[str]:
    """The note for whatever a reader passes over, if it does."""
    listed = list(dict.fromkeys(left))
    count = f" ({len(listed):,} in all)" if len(listed) > MAX_SHOWN else ""
    return [f"These {what} of {source} are not read: {shortened(listed)}{count}."] if listed else []


def byte_size(shape: Sequence[int], dtype: np.dtype) -> int:
    return math.prod(shape) * dtype.itemsize


def check_length(name: Path | str, held: int, needed: int) -> None:
    if held < needed:
        raise DataError(
            f"{name} is cut short: its header promises {needed:,} bytes, but it holds {held:,}. "
            "Copy or download it again."
        )


def _map(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if byte_size(shape, dtype) == 0:
        return np.empty(shape, dtype)
    with reading(path, "an array"):
        values: Any = np.memmap(path, dtype, "r", offset, (math.prod(shape),))
    mappings.watch(values.base, path, offset + values.nbytes)
    return np.asarray(values).reshape(shape)


def mapped(path: Path, offset: int, shape: Sequence[int], dtype: np.dtype) -> Array:
    """Values that lie in the file as they would in memory."""
    check_length(path, path.stat().st_size, offset + byte_size(shape, dtype))
    return Array(tuple(shape), dtype, partial(_map, path.absolute(), offset, tuple(shape), dtype))


def _unpack(
    stream: Callable[[], Any], name: str, offset: int, shape: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    spool, needed = Spool(), byte_size(shape, dtype)
    with reading(name, "a compressed array"), stream() as source:
        source.read(offset)
        while piece := source.read(min(COPY_BYTES, needed - spool.size)):
            spool.write(piece)
        if source.read(1):  # Reaching the end also verifies the checksum.
            raise DataError(f"{name} holds more than its header says, so it is damaged. Copy it again.")
    check_length(name, spool.size, needed)
    return spool.array(dtype).reshape(shape) if needed else np.empty(shape, dtype)


def packed(stream: Callable[[], Any], name: str, offset: int, shape: Sequence[int], dtype: np.dtype) -> Array:
    """Values in a compressed stream. They are unpacked once, on first use, since jobs make several passes."""
    return Array(tuple(shape), dtype, partial(_unpack, stream, name, offset, tuple(shape), dtype))
