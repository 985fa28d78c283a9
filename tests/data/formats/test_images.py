import gzip
import struct

import numpy as np
import pytest
from oracles.data import cifar_bytes, idx_bytes, write_idx_folder

import infobound as ib

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (12, 6, 7), np.uint8) * (np.arange(12, dtype=np.uint8) > 0)[:, None, None]
COLOURED = RANDOM.integers(0, 256, (12, 3, 32, 32), np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10
PARTS = {"train": (IMAGES[:8], LABELS[:8]), "t10k": (IMAGES[8:], LABELS[8:])}


def check(data, images, labels):
    assert (data.scale, data.x.item_shape) == (255, images.shape[1:])
    assert np.array_equal(data.x, images.reshape(len(images), -1))
    assert np.array_equal(data.y, labels)


@pytest.mark.parametrize("zipped", [False, True])
def test_idx_folders_and_files(tmp_path, zipped):
    folder = write_idx_folder(tmp_path / "set", PARTS, zipped)
    check(ib.load(folder), *PARTS["train"])
    check(ib.load(folder).test, *PARTS["t10k"])
    check(ib.load(folder, split="test"), *PARTS["t10k"])
    check(ib.load(next(folder.glob("t10k-images*"))), *PARTS["t10k"])
    check(ib.load(sorted(folder.glob("train*"))), *PARTS["train"])
    check(ib.load(sorted(folder.iterdir(), reverse=True)), IMAGES, LABELS)


def test_the_test_images_are_not_read_until_used(tmp_path):
    folder = write_idx_folder(tmp_path / "set", PARTS)
    file = folder / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:-30])
    data = ib.load(folder)
    check(data.take(slice(None)), *PARTS["train"])
    with pytest.raises(ib.DataError, match="t10k-images"):
        _ = data.test


def test_the_test_part_opens_from_another_working_folder(here, monkeypatch):
    write_idx_folder(here / "set", PARTS)
    data = ib.load("set")
    monkeypatch.chdir("set")
    check(data.test, *PARTS["t10k"])


def test_idx_of_other_types_has_no_scale(tmp_path):
    (tmp_path / "points.idx").write_bytes(idx_bytes(IMAGES.astype(np.float32)))
    data = ib.load(tmp_path / "points.idx")
    assert data.scale is None
    assert np.array_equal(data.x, IMAGES.reshape(12, -1))


HUGE = struct.pack(">4I", 0x803, *[2**32 - 1] * 3)


@pytest.mark.parametrize(
    "content",
    [
        *(idx_bytes(IMAGES)[:end] for end in (3, 10, -1)),
        idx_bytes(IMAGES) + b"\0",
        gzip.compress(idx_bytes(IMAGES))[:-5],
        gzip.compress(idx_bytes(IMAGES)[:-1]),
        gzip.compress(idx_bytes(IMAGES) + b"\0"),
        HUGE,
        gzip.compress(HUGE),
        b"<html>Not found</html>",
    ],
    ids=range(10),
)
def test_damaged_idx_gets_a_message(tmp_path, content):
    (tmp_path / "a-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(ib.DataError, match="a-images-idx3-ubyte"):
        ib.load(tmp_path / "a-images-idx3-ubyte")


def test_labels_of_another_length_are_refused(tmp_path):
    with pytest.raises(ib.DataError, match="'labels' has 11 rows"):
        ib.load(write_idx_folder(tmp_path / "set", {"train": (IMAGES, LABELS[:11])}))


def test_a_cifar_folder(tmp_path):
    folder = tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    for batch, name in enumerate([*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]):
        rows = slice(2 * batch, 2 * batch + 2)
        (folder / f"{name}.bin").write_bytes(cifar_bytes(COLOURED[rows], LABELS[rows]))
    check(ib.load(tmp_path), COLOURED[:10], LABELS[:10])
    check(ib.load(folder).test, COLOURED[10:], LABELS[10:])
    (folder / "data_batch_3.bin").unlink()
    assert "4 of CIFAR-10's 5" in ib.load(folder).notes[0]


def test_damaged_cifar_gets_a_message(tmp_path):
    for content, message in (
        (cifar_bytes(COLOURED, LABELS)[:-1], "cut short"),
        (cifar_bytes(COLOURED, LABELS + 5), "label 10"),
    ):
        (tmp_path / "a.bin").write_bytes(content)
        with pytest.raises(ib.DataError, match=message):
            ib.load(tmp_path / "a.bin")
