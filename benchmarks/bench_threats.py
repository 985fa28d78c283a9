"""Floors under the threats beyond plain balls, and reading folders of images, beside plain peers."""

import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
from bench_floor import as_dataset, two_classes
from harness import Row, best_time, measure
from PIL import Image
from scipy.spatial.distance import cdist

import infobound as ib
from infobound.runtime.parallel import resources


def l0_against_cdist(count):
    first, second = two_classes(count)
    for name, sides in (
        ("bytes", (first, second)),
        ("floats", (np.sqrt(first / 255), np.sqrt(second / 255))),
    ):
        data = as_dataset(*sides)
        cost, floor = measure(lambda data=data: ib.loss_floor(data, ib.Threat("l0", 190)))
        peer, shares = best_time(lambda sides=sides: cdist(*sides, "hamming"), 2)
        assert floor.conflicts == np.count_nonzero(np.rint(shares * first.shape[1]) <= 380)
        remark = f"{floor.conflicts:,} conflicts; the peer only measures"
        yield Row(f"Floor under l0, {count:,} a class of {name}", cost, "SciPy's cdist", peer, 10, remark)


def fixed_against_free(count):
    random = np.random.default_rng(0)
    table = random.integers(0, 100, (8 * count, 8))
    labels = table.sum(axis=1) + random.normal(0, 50, len(table)) > 396
    images = as_dataset(*two_classes(count))
    cases = [
        (f"images, {name}", images, images, ib.Threat("l2", 5), fixed)
        for name, fixed in (
            ("a column of pixels", range(0, 784, 28)),
            ("one pixel that nearly all share", [0]),
        )
    ]
    for values in (2, 1000):
        text = {"kind": random.integers(values, size=len(table)).astype(str)}
        plain, with_text = ib.Dataset(table, labels), ib.Dataset(table, labels, text=text)
        cases.append((f"rows, text of {values:,} values", plain, with_text, ib.Threat("linf", 10), None))
    for name, plain, data, threat, fixed in cases:
        held = ib.Threat(threat.norm, threat.budgets, fixed=fixed)
        cost, floor = measure(lambda data=data, held=held: ib.loss_floor(data, held))
        peer, free = best_time(lambda plain=plain, threat=threat: ib.loss_floor(plain, threat))
        remark = f"{floor.conflicts:,} of {free.conflicts:,} conflicts"
        yield Row(f"Floor of {len(data):,} {name} fixed", cost, "nothing fixed", peer, 1, remark)


def pillow_loop(files):
    return np.stack([np.asarray(Image.open(file)) for file in files])


def png_folder(count):
    grey = np.concatenate(two_classes(6000)).reshape(-1, 28, 28)
    images = np.pad(np.stack([grey, grey[::-1], 255 - grey], axis=3), ((0, 0), (2, 2), (2, 2), (0, 0)))
    cores = resources().threads
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(cores) as pool:
        files = [Path(folder, str(10 * row // count), f"{row}.png") for row in range(count)]
        for row, file in enumerate(files):
            file.parent.mkdir(exist_ok=True)
            Image.fromarray(images[row % len(images)]).save(file)
        parts = [list(map(str, files[start : start + 500])) for start in range(0, count, 500)]
        cost, pixels = measure(lambda: ib.load(folder).x.read(), 3)
        peer, plain = best_time(lambda: np.concatenate(pool.map(pillow_loop, parts)), 3)
    assert np.array_equal(pixels, plain.reshape(count, -1))
    remark = "ours also lists the folder; the peer's processes are already started"
    yield Row(
        f"Reading {count:,} PNG files of 32 x 32 x 3", cost, f"pillow in {cores} processes", peer, 1, remark
    )


def rows(quick):
    yield from l0_against_cdist(200 if quick else 3000)
    yield from fixed_against_free(200 if quick else 5000)
    yield from png_folder(500 if quick else 50_000)
