"""Everything that a user calls names its arguments, and has an example that runs."""

import dataclasses
import doctest
import hashlib
import inspect
import re

import numpy as np
import pytest

import infobound as ib
from infobound.data.loading import fetching

MADE_BY_USERS = "Threat", "Simulation", "GaussianPair"


def is_called_by_users(name):
    value = getattr(ib, name)
    if not isinstance(value, type):
        return callable(value)
    is_returned = (
        dataclasses.is_dataclass(value) or issubclass(value, Exception | tuple) or inspect.isabstract(value)
    )
    return name in MADE_BY_USERS or not is_returned


called = pytest.mark.parametrize("name", list(filter(is_called_by_users, ib.__all__)))


@called
def test_every_argument_is_described(name):
    value = getattr(ib, name)
    text = inspect.getdoc(value).partition(">>>")[0]
    arguments = inspect.signature(value).parameters.values()
    named = [each.name for each in arguments if each.kind != each.VAR_KEYWORD]
    if not re.search(r"other arguments\s+are\s+those\s+of", text):
        assert [
            each for each in named if not re.search(rf"`{each}`|^(\w+, )*{each}(, \w+)*:", text, re.MULTILINE)
        ] == []
    assert isinstance(value, type) or re.search(r"\b(Returns|Writes|Raises)\b", text) or name == "computing"


@called
def test_the_example_runs(name, tmp_path, monkeypatch, request):
    if name == "fetch":  # It finds the files in its cache, so nothing is downloaded.
        (tmp_path / "mnist").symlink_to(folder := request.getfixturevalue("test_data") / "mnist")
        digests = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
        monkeypatch.setitem(fetching.SOURCES, "mnist", fetching.Source("", digests))
        monkeypatch.setenv("INFOBOUND_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(getattr(ib, name)), {"ib": ib, "np": np}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed
