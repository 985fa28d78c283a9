"""The SHA-256 of every file that an evaluation read."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from infobound.runtime.parallel import ordered_map


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(names: Iterable[str]) -> dict[str, str]:
    """A folder stands for all files in it."""
    paths = dict.fromkeys(map(Path, names))
    files = [
        file
        for path in paths
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if file.is_file()
    ]
    return dict(zip(map(str, files), ordered_map(_sha256, files, "Hashing", local=True), strict=True))
