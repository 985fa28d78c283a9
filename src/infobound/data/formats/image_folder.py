"""A folder a class of image files, with or without folders for the training and test parts."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from infobound.data.formats.contents import Array, Contents
from infobound.data.formats.names import TEST_PARTS
from infobound.data.pictures import SUFFIXES, Pictures
from infobound.errors import DataError

TRAINING = ("train", "training")
_DIGITS = re.compile(r"(\d+)")


def _in_order(names: Sequence[str]) -> list[str]:
    """As people count: 2.png before 10.png."""
    visible = sorted(name for name in names if not name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda name: _DIGITS.sub(lambda digits: digits[0].zfill(24), name))


def _folders(folder: Path) -> list[str]:
    return _in_order([entry.name for entry in os.scandir(folder) if entry.is_dir()])


def _images_in(folder: Path, depth: int = 3) -> list[str]:
    entries = {entry.name: entry for entry in os.scandir(folder)}
    files: list[str] = []
    for entry in map(entries.__getitem__, _in_order(list(entries))):
        if entry.is_dir():
            files += _images_in(Path(entry.path), depth - 1) if depth else []
        elif entry.name.lower().endswith(SUFFIXES):
            files.append(entry.path)
    return files


def holds_images(folder: Path) -> bool:
    return bool(_images_in(folder, 0))


def _classes(folder: Path) -> dict[str, list[str]]:
    return {name: files for name in _folders(folder) if (files := _images_in(folder / name))}


def _content(files: Sequence[str], row: int) -> bytes:
    with open(files[row], "rb", buffering=0) as file:  # noqa: PTH123  A Path costs as much as a small read.
        return file.read()


def _open(files: Sequence[str]) -> Pictures:
    return Pictures(len(files), partial(_content, files), files.__getitem__)


def _arrays(classes: dict[str, list[str]], prefix: str) -> dict[str, Array]:
    files = [file for group in classes.values() for file in group]
    numbered = all(name.isascii() and name.isdigit() and str(int(name)) == name[:18] for name in classes)
    names = np.array(list(map(int, classes)) if numbered else list(classes))
    pictures = _open(files)
    return {
        f"{prefix}images": Array(pictures.shape, pictures.dtype, partial(_open, files)),
        f"{prefix}labels": Array.of(np.repeat(names, list(map(len, classes.values())))),
    }


def read(folder: Path) -> Contents | None:
    """None if the folder has no folders of images."""
    place = folder.absolute()
    folders = {name.lower(): name for name in _folders(place)}
    # A class may be called "train" too, but then it holds images and no folders.
    parts = {name: _classes(place / folders[name]) for name in (*TRAINING, *TEST_PARTS) if name in folders}
    train, test = (
        next((name for name in kind if len(parts.get(name, ())) > 1), None) for kind in (TRAINING, TEST_PARTS)
    )
    if train or test:
        used = {f"{part}/": name for part, name in (("train", train), ("test", test)) if name}
        arrays = {
            key: array for part, name in used.items() for key, array in _arrays(parts[name], part).items()
        }
        unused = [folders[name] for name in folders if name not in used.values()]
        notes = [f"These folders of {folder} are not used: {', '.join(unused)}."] if unused else []
        notes += (
            [f"The test part is the folder {folders[test]}."] if test and not test.startswith("test") else []
        )
        return Contents("Image folder", arrays, [folder], "images", notes)
    classes = _classes(place)
    loose = [name for name in _in_order(os.listdir(place)) if name.lower().endswith(SUFFIXES)]  # noqa: PTH208
    if (len(classes) > 1 and {name.lower() for name in classes} <= {*TRAINING, *TEST_PARTS}) or (
        loose and not classes
    ):
        raise DataError(
            f"{folder} holds images, but no folder for each class, so they have no labels. "
            "Lay them out as CLASS/IMAGE, or as train/CLASS/IMAGE and test/CLASS/IMAGE."
        )
    if len(classes) == 1 and len(_folders(inner := folder / next(iter(classes)))) > 1:
        return read(inner)  # An archive that unpacked into a folder of its own.
    notes = (
        [f"{len(loose):,} images of {folder} are in no class's folder, and are not used."] if loose else []
    )
    return Contents("Image folder", _arrays(classes, ""), [folder], "images", notes) if classes else None
