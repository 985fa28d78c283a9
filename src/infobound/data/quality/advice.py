"""The commands to run next, as a shell takes them."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from infobound.data.dataset import Dataset, is_constant
from infobound.data.formats import names, npy
from infobound.data.loading.fields import origin_of
from infobound.data.quality.masks import Advice, mask_advice
from infobound.data.targets.usual import USUAL_WORDS
from infobound.errors import DataError
from infobound.runtime import shell

Step = tuple[str, str]  # What a command is for, and the command.

FLOOR_PER_CLASS = 1000
CHECKED_ROWS = 1000


def _path_word(path: str | os.PathLike[str]) -> str:
    text = os.path.expanduser(path)  # noqa: PTH111
    return shell.quote(f"./{text}" if text.startswith("-") else text)


def _field_word(name: str, source: Any, prefix: str, show_secrets: bool) -> str:
    """Results get passed around, so by default hex is replaced by a shell variable."""
    if origin_of(source) or (show_secrets and isinstance(source, str)):
        return shell.quote(f"{name}={os.fspath(source)}")
    return f"{name}=" + shell.variable(prefix + re.sub("[^A-Z0-9]", "_", name.upper()))


def data_words(paths: Sequence[Path], options: Mapping[str, Any], show_secrets: bool) -> list[str]:
    """The arguments that give `load`'s options again."""
    words = list(map(_path_word, paths))
    for name, value in options.items():
        flag = "--" + name.replace("fields", "field").replace("_", "-")
        if value is None:
            continue
        if name.endswith("fields"):
            prefix = "INFOBOUND_TEST_" if name.startswith("test") else "INFOBOUND_"
            given = [_field_word(field, source, prefix, show_secrets) for field, source in value.items()]
        elif isinstance(value, slice | range):
            given = [":".join("" if end is None else str(end) for end in (value.start, value.stop))]
        elif name == "y" and not isinstance(value, str | os.PathLike):
            given = ["LABELS.npy"]
        else:
            entries = value if isinstance(value, list | tuple) else [value]
            given = [_path_word(entry) if name == "test" else shell.quote(str(entry)) for entry in entries]
        words += [f"{flag} {word}" for word in given]
    return words


def fields_beside(path: Path, rows: int) -> dict[str, Path]:
    """Metadata saved next to a .npy file of traces: run1_textin.npy beside run1_traces.npy."""
    stem = re.sub(f"({'|'.join(names.VALUES)})$", "", path.stem, flags=re.IGNORECASE)
    found = {}
    for file in sorted(path.parent.iterdir()) if path.suffix == ".npy" and stem != path.stem else ():
        word = file.stem.removeprefix(stem).lower()
        field = "labels" if word in names.LABELS else names.COMMON.get(word)
        if field and file.suffix == ".npy" and file.stem.startswith(stem):
            try:
                shape = npy.file_array(file).shape
            except DataError:
                continue
            if shape[:1] == (rows,) or (field == "key" and shape in ((16,), (1, 16))):
                found[field] = file
    return found


def _width(data: Dataset, name: str) -> int:
    """How many bytes a row of this field has; 0 when it is missing or holds something else."""
    values = data.fields.get(name)
    if values is None or values.dtype.kind not in "iuf":
        return 0
    sample = values[:CHECKED_ROWS]
    return values[0].size if ((sample >= 0) & (sample <= 255) & (np.round(sample) == sample)).all() else 0


def _masking(data: Dataset) -> Advice | None:
    return mask_advice(data, data.targets[0] if data.targets else None)


def _is_static(data: Dataset) -> bool:
    blocks = [data.fields[name] for name in ("plaintext", "ciphertext", "key", "data") if _width(data, name)]
    return bool(blocks) and len(data) > 1 and not data.targets and all(map(is_constant, blocks))


def _usual_targets(data: Dataset) -> list[Step]:
    """For each public field, the first usual word that the fields allow."""
    steps: dict[str, Step] = {}
    for word in USUAL_WORDS:
        if word.public in steps or not (width := _width(data, word.public)):
            continue
        expression = word.on(data.fields)
        if width < min(16, _width(data, "key")):  # Only some bytes of the block were saved.
            expression = re.sub(r"\bkey\b(\[:16\])?", f"key[:{width}]", expression)
        with contextlib.suppress(DataError):
            data.take(slice(CHECKED_ROWS)).evaluate(expression)
            steps[word.public] = (
                f"The weights of {word.description}",
                f"--target {shell.quote(f'hw({expression})')}",
            )
    return list(steps.values())


def _leakage_options(data: Dataset, is_chosen: bool, masking: Advice | None) -> list[Step]:
    steps = [("How much the data leaks about its labels", "")] if data.targets else []
    if is_chosen:
        return steps + (
            [(masking.sentence.rstrip("."), masking.options)] if masking and masking.shares else []
        )
    if "sbox_masked" in data.fields:  # ASCAD 2 masks affinely, so its shares do not combine by XOR.
        return [("The masked S-box outputs", "--y sbox_masked")]
    steps += _usual_targets(data)
    if masking and masking.value:
        steps.append(
            (masking.sentence.rstrip("."), f"--target {shell.quote(masking.value)} {masking.options}")
        )
    if not steps and (
        block := next((name for name in ("plaintext", "ciphertext", "data") if _width(data, name)), None)
    ):
        how = (
            f"--field {shell.quote('key=data[32:48]')} or the like" if block == "data" else "--field key=HEX"
        )
        purpose = f"The weight of {block}[0] (with {how}, a target can be an S-box output)"
        steps.append((purpose, f"--target {shell.quote(f'hw({block}[0])')}"))
    return steps


def _floor_options(data: Dataset) -> list[Step]:
    if len(data.targets) != 1:
        return []
    classes, counts = data.targets[0].observed
    pair = np.sort(np.argsort(-counts, kind="stable")[:2])
    labels = [str(label) for label in classes[pair]]
    if len(pair) < 2 or (len(classes) > 2 and "," in "".join(labels)):
        return []
    options = ["--classes", ",".join(labels)] if len(classes) > 2 else []
    if counts[pair].min() > FLOOR_PER_CLASS:
        options += ["--per-class", str(FLOOR_PER_CLASS)]
    if data.scale is None and data.x.dtype == np.uint8:
        options += ["--scale", "255"]
    return [("How low any classifier's loss can go under attack", shell.join(options))]


def next_steps(
    data: Dataset, words: Sequence[str], holds: str | None, options: Mapping[str, Any]
) -> tuple[list[Step], list[str]]:
    """The steps, and what stands in the way of others. `words` name the data, and `options` are behind them."""
    if _is_static(data):
        return [], [
            "No target varies: the plaintext, ciphertext and key are the same in every trace. "
            "Capture with random plaintexts, or give other labels with --y."
        ]
    is_chosen = any(options.get(name) is not None for name in ("y", "target"))
    is_traces = holds == "traces" or bool({"plaintext", "ciphertext"} & set(data.fields))
    is_images = holds == "images" or (len(data.x.item_shape) > 1 and not is_traces)
    masking = None if is_images else _masking(data)
    jobs = (
        [] if is_images else [("bounds", words, step) for step in _leakage_options(data, is_chosen, masking)]
    )
    if not is_traces:
        training_words = [word for word in words if not word.startswith("--test")]
        jobs += [("floor", training_words, step) for step in _floor_options(data)]
    steps = [
        (purpose, " ".join(["infobound", job, *named, extra]).rstrip())
        for job, named, (purpose, extra) in jobs
    ]
    remarks = [masking.sentence] if masking and not masking.shares else []
    if not steps:
        remarks.append(
            "No labels: add them with --y NAME_OR_FILE, or add metadata with --field NAME=FILE and give a --target."
        )
    return steps, remarks
