"""Which of the data's bytes a result may show."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from infobound.data.dataset import Dataset, is_constant
from infobound.data.targets.parser import is_key
from infobound.results import Result
from infobound.results.secrets import Secrets

SPELLED_KEYS = 4  # Of a key that varies. Names hold the others in hex, which is withheld anyway.
INPUTS = ("plaintext", "ciphertext", "nonce")

Withheld = TypeVar("Withheld", bound=Result)


def _blocks(values: np.ndarray) -> Iterator[bytes]:
    if values.dtype.kind in "iuf" and ((values >= 0) & (values <= 255)).all():
        yield from (row.tobytes() for row in values.astype(np.uint8))
    elif values.dtype.kind == "U":
        yield from map(str.encode, values.ravel().tolist())


def _fingerprints(result: Result) -> Iterator[Any]:
    for each in (result, *result.parts):
        yield from (
            entry.get("fingerprint") for entry in each.settings.values() if isinstance(entry, Mapping)
        )


def without_key(result: Withheld, *parts: Dataset | None) -> Withheld:
    """The result with no key of these data in any text, nor a block of hex that is not known to be something else."""
    fields = [entry for data in parts if data is not None for entry in data.fields.items()]
    keys = {
        key
        for name, values in fields
        if is_key(name)
        for key in _blocks(values[: 1 if is_constant(values) else SPELLED_KEYS])
    }
    checksums = result.settings.get("sha256", {})
    # Only a file's name can hold an input, so there are no more of those than files.
    inputs = (
        block for name, values in fields if name in INPUTS for block in _blocks(values[: len(checksums)])
    )
    about = " ".join(text for name, text in result.settings.get("about", {}).items() if not is_key(name))
    own = re.findall("[0-9a-f]+", about.lower()) if keys else ()  # Such as a firmware's checksum.
    public = {*checksums.values(), *_fingerprints(result), *map(bytes.hex, inputs), *own}
    return Secrets(sorted(keys), public).kept_out_of(result)
