"""Which of a model's outputs stands for which class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from infobound.checks import whole
from infobound.errors import DataError

FEWEST_ERRORS = 4  # One or two more errors in one order than in the other are no evidence.


def _spelled(name: Any) -> str:
    """One spelling for each label, since data, models and command lines write 1 as 1.0, True or "1"."""
    text = str(name).strip()
    return {"false": "0", "true": "1"}.get(text.lower(), text.removesuffix(".0"))


def _as_in(names: Sequence[str], name: Any) -> str:
    """Of these names, the one that is written like `name`, or else spelled like it."""
    alike = (own for own in names if _spelled(own) == _spelled(name))
    return str(name) if str(name) in names else next(alike, str(name).strip())


def positions_in(names: Sequence[Any], labels: np.ndarray) -> np.ndarray:
    """Each label's position among the names, or -1."""
    texts = list(map(str, names))
    distinct, codes = np.unique(labels.astype(str), return_inverse=True)
    found = (_as_in(texts, label) for label in distinct)
    return np.array([texts.index(name) if name in texts else -1 for name in found], np.intp)[codes]


def output_classes(count: int, classes: np.ndarray, given: Any, titles: Sequence[str] = ()) -> list[str]:
    """A distinct name for each of `count` outputs, among which are the audited `classes`.

    given: a name for each output, or the output of each class: {"cat": 281}, or entries such as "cat=281".
    titles: what the model itself calls its outputs. They serve if each class is one of their words.
    """
    if isinstance(given, str):
        given = given.split(",")
    listed = [] if given is None or isinstance(given, Mapping) else list(map(str, given))
    if listed and all("=" in entry for entry in listed) and str(classes[0]) not in listed:
        given = dict(entry.rpartition("=")[::2] for entry in listed)
    given = _by_title(classes, titles) if given is None and len(titles) == count else given
    if given is None:
        given = classes if count == len(classes) else range(count)
    wanted = list(map(str, classes))
    if isinstance(given, Mapping):
        places = {_place(place, count): _as_in(wanted, name) for name, place in given.items()}
        names = [places.get(place, f"output {place}") for place in range(count)]
    else:
        names = [_as_in(wanted, name) for name in given]
    if len(set(names)) != count or len(names) != count or not set(names) >= set(wanted):
        raise DataError(
            f"The model's {count} outputs ({', '.join(names[:20])}) do not match the classes "
            f"{', '.join(map(str, classes[:20]))}. Choose the classes (--classes), or name the class of each "
            f"output or the output of each class (--model-classes 7,3 or {classes[0]}=0,{classes[1]}=1)."
        )
    return names


def in_text_order(
    outputs: list[str], every: np.ndarray, labels: np.ndarray, answers: np.ndarray
) -> list[str] | None:
    """The outputs as torchvision numbers folders (0, 1, 10, 2), if the model then makes under half as many errors.

    every: all classes of the data. labels, answers: some clean points' classes, and the outputs that they get.
    """
    by_text = sorted(map(str, every) if len(every) == len(outputs) else outputs)
    usual, other = (
        np.count_nonzero(np.array(names)[answers] != labels.astype(str)) for names in (outputs, by_text)
    )
    return by_text if 2 * other < usual - FEWEST_ERRORS else None


def _place(place: Any, count: int) -> int:
    place = int(place) if isinstance(place, str) and place.strip().isdecimal() else place
    return whole("An output (--model-classes)", place, 0, count - 1)


def _by_title(classes: np.ndarray, titles: Sequence[str]) -> dict[str, int] | None:
    """ImageNet's titles list several words, as in "tabby, tabby cat"."""
    if classes.dtype.kind != "U":
        return None
    words = [{word.strip() for word in title.lower().replace("_", " ").split(",")} for title in titles]
    found = {
        name: [place for place, own in enumerate(words) if name.lower().replace("_", " ") in own]
        for name in classes.tolist()
    }
    return {name: one[0] for name, one in found.items()} if {*map(len, found.values())} == {1} else None
