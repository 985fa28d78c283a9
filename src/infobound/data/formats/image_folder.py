"""A folder a class of image files, with or without folders for the training and test parts."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from infobound.data.formats import names
from infobound.data.formats.contents import Array, Contents, not_read
from infobound.data.pictures import SUFFIXES, Pictures
from infobound.errors import DataError

MAX_DEPTH = 6  # Links may lead in a circle.
LEVELS = "folder", "subfolder"
_DIGITS = re.compile(r"(\d+)")

Tree = dict[tuple[str, ...], list[str]]  # The image files, by the folders that lead to them.


def _in_order(entry: os.DirEntry[str]) -> tuple[str, str]:
    """As people count: 2.png before 10.png."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(24), entry.name), entry.name


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    with os.scandir(folder) as entries:
        visible = sorted(
            (entry for entry in entries if not entry.name.startswith(names.HIDDEN)), key=_in_order
        )
    for entry in visible:
        if entry.is_dir() and len(above) < MAX_DEPTH:
            yield from _walk(entry.path, (*above, entry.name))
        else:
            yield above, entry.path


def holds_images(folder: Path) -> bool:
    return any(entry.name.lower().endswith(SUFFIXES) for entry in folder.iterdir())


def _by_level(tree: Tree, level: int = 0) -> dict[str, Tree]:
    """The trees of the folders at that level, each without it."""
    found: dict[str, Tree] = {}
    for path, files in tree.items():
        if len(path) > level:
            found.setdefault(path[level], {})[path[:level] + path[level + 1 :]] = files
    return found


def _unwrapped(tree: Tree) -> Tree:
    """Without the folders of its own that an archive unpacked into."""
    inner = tree
    while len(folders := _by_level(inner)) == 1:
        (inner,) = folders.values()
    return inner if folders else tree


def _parts(tree: Tree, folder: Path) -> dict[str, tuple[str, Tree]]:
    """Each part's folder and its classes. A class may be called "train" too, but then it holds no classes."""
    folders = _by_level(tree)
    if (inner := _by_level(tree, 1)) and all(len(path) > 1 for path in tree if path):
        is_by_class = all(names.kind_of_part(name, alone=True) for name in inner) and len(inner) > 1
        folders = inner if is_by_class else folders
    trees = {name: classes for name, own in folders.items() if len(_by_level(classes := _unwrapped(own))) > 1}
    parts = {}
    for part, held in (named := names.by_part(trees)).items():
        plain = [name for name in held if names.kind_of_part(name, alone=True)]
        if not plain and len(named) == 1:  # As "freight_train".
            continue
        first, *others = plain or held
        if others:
            raise DataError(
                f"{folder} has several folders that may be its {part} part: {first}, {others[0]}. Name one."
            )
        parts[part] = first, trees[first]
    return parts


def _are_parts(classes: Sequence[str]) -> bool:
    kinds, plain = ({names.kind_of_part(name, alone) for name in classes} for alone in (False, True))
    return (len(kinds) > 1 and None not in kinds) or len(plain - {None}) > 1


def _has_two_levels(tree: Tree) -> bool:
    """Whether several folders have the same subfolders, which may then be the classes, as in parts of any name."""
    counts = Counter(name for own in _by_level(tree).values() for name in _by_level(own))
    return sum(count > 1 for count in counts.values()) > 1


def _content(files: Sequence[str], row: int) -> bytes:
    with open(files[row], "rb", buffering=0) as file:  # noqa: PTH123  A Path costs as much as a small read.
        return file.read()


def _open(files: Sequence[str], opaque: bool = False) -> Pictures:
    return Pictures(len(files), partial(_content, files), files.__getitem__, opaque)


def _labels(tree: Tree, level: int) -> Array:
    classes = [path[level] if len(path) > level else "" for path in tree]
    numbered = all(name.isascii() and name.isdigit() and str(int(name)) == name[:18] for name in classes)
    return Array.of(
        np.repeat(list(map(int, classes)) if numbered else classes, list(map(len, tree.values())))
    )


def read(folder: Path) -> Contents | None:
    """None if the folder has no folders of images."""
    place, found = str(folder.absolute()), dict[tuple[str, ...], list[str]]()
    every = list(_walk(place))
    for path, file in every:
        if file.lower().endswith(SUFFIXES):
            found.setdefault(path, []).append(file)
    parts = _parts(tree := _unwrapped(found), folder)
    if len(_by_level(tree)) < 2 and 2 * sum(map(len, found.values())) <= len(every):
        return None  # A few plots or photographs beside other data.
    if not parts and (not (classes := list(_by_level(tree))) or _are_parts(classes)):
        raise DataError(
            f"{folder} holds images, but no folder for each class, so they have no labels. "
            "Lay them out as CLASS/IMAGE, or as train/CLASS/IMAGE and test/CLASS/IMAGE."
        )
    trees = {f"{part}/": own for part, (_, own) in parts.items()} or {"": tree}
    levels = LEVELS if any(map(_has_two_levels, trees.values())) else ("labels",)
    arrays, notes, used = {}, [], set()
    listed = {prefix: [file for path in own if path for file in own[path]] for prefix, own in trees.items()}
    opened = {prefix: _open(files) for prefix, files in listed.items()}
    for prefix, pictures in opened.items():
        files, own = listed[prefix], {path: files for path, files in trees[prefix].items() if path}
        arrays[f"{prefix}images"] = Array(pictures.shape, pictures.dtype, partial(_open, files))
        if any(each.is_transparent for each in opened.values()):
            opaque = partial(_open, files, opaque=True)
            arrays[f"{prefix}rgb"] = Array(opaque().shape, pictures.dtype, opaque, costly=True)
        arrays |= {prefix + name: _labels(own, level) for level, name in enumerate(levels)}
        notes += pictures.notes
        used.update(files)
    if "test" in parts and names.kind_of_part(parts["test"][0]) != "test":
        notes.append(f"The test part is the folder {parts['test'][0]}.")
    notes += not_read("files", folder, (file[len(place) + 1 :] for _, file in every if file not in used))
    return Contents("Image folder", arrays, [folder], "images", notes, rival_labels=levels[1:] and levels)
