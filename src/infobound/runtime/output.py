"""Writing files without losing any."""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from infobound.errors import DataError
from infobound.interrupts import never_lost

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that cannot be written, or that would replace one of the input files."""
    path = Path(path)
    if path.is_dir():
        raise DataError(f"The output {path} is a folder. Give a file name.")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise DataError(f"The output {path} exists, and is read-only or not a regular file.")
    if not path.resolve().parent.is_dir():
        raise DataError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    for source in map(Path, inputs):
        if path.exists() and source.exists() and path.samefile(source):
            raise DataError(f"The output {path} is also an input. Choose another name.")


@contextmanager
def atomic_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a draft path with the same suffix, which replaces `path` only when the block succeeds."""
    check_output(path, inputs)
    final = Path(path).resolve()
    draft = final.with_name(f".{final.stem[:100]}.{secrets.token_hex(4)}{final.suffix}")
    try:
        with never_lost():
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        if final.exists():
            shutil.copymode(final, draft)
        if final in held.paths and final.exists():
            held.drafts[draft] = final
        else:
            draft.replace(final)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if draft not in held.drafts:
            draft.unlink(missing_ok=True)


class HeldOutputs:
    """Old files that stay until the whole command has run, so that Ctrl-C at any moment keeps them."""

    def __init__(self) -> None:
        self.active = False
        self.paths: set[Path] = set()
        self.drafts: dict[Path, Path] = {}

    def add(self, path: Path) -> None:
        if self.active:
            self.paths.add(path.resolve())

    def replace_old(self) -> None:
        for draft, final in self.drafts.items():
            draft.replace(final)

    def keep_old(self) -> Iterator[tuple[Path, Path]]:
        """Put each whole new file beside its old one, and give both."""
        for draft, final in self.drafts.items():
            names = (f"{final.stem[:100]}.interrupted{n or ''}{final.suffix}" for n in itertools.count())
            yield final, draft.replace(next(p for p in map(final.with_name, names) if not p.exists()))


held = HeldOutputs()
