from types import SimpleNamespace

import numpy as np
import pytest
from oracles import lab_files


@pytest.fixture
def capture():
    """60 traces of 40 samples, none of them zero, under one key."""
    random = np.random.default_rng(0)
    return SimpleNamespace(
        traces=random.normal(500, 40, (60, 40)).astype(np.int16),
        plaintext=random.integers(0, 256, (60, 16), np.uint8),
        key=np.arange(100, 116, dtype=np.uint8),
        labels=np.arange(60, dtype=np.uint8) % 3,
    )


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def lab_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    for write in lab_files.CASES:
        write(folder)
    return folder


@pytest.fixture
def lab(lab_folder, monkeypatch):
    """Work in the folder of `oracles.lab_files`."""
    monkeypatch.chdir(lab_folder)
