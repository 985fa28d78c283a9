"""Folders and tables of images: which are the classes, and all that a picture holds."""

import io
import json
import struct
import zlib
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import infobound as ib

pytestmark = pytest.mark.usefixtures("here")


def picture(kind, number=0):
    pixels = np.random.default_rng(number).integers(0, 30, (8, 8), np.uint8)
    pixels.flat[5 * kind : 5 * kind + 5] = 230
    return pixels


def save(path, image, *arguments, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, *arguments, **options)


def pets(form, count=3, draw=picture):
    for kind, name in enumerate(("fox", "owl")):
        for number in range(count):
            save(f"pets/{form.format(name)}/{number}.png", draw(kind, number))


def floor(data, epsilon=0.5):
    return ib.loss_floor(data, ib.Threat("l2", epsilon)).cross_entropy


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("v1/TrainData/{}", "v1/Validation Images/{}"),
        ("train2017/{}", "val2017/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_parts_are_no_classes(train, test):
    pets(train)
    pets(test, 2)
    data = ib.load("pets")
    assert (data.y.tolist(), data.test.y.tolist()) == (["fox"] * 3 + ["owl"] * 3, ["fox"] * 2 + ["owl"] * 2)
    assert floor(data) == 0


def test_two_levels_of_folders_are_asked_about():
    pets("entrenamiento/{}")
    pets("prueba/{}")
    with pytest.raises(ib.DataError, match="--y: folder or subfolder"):
        ib.load("pets")
    assert floor(ib.load("pets", y="subfolder")) == 0
    assert set(ib.load("pets", y="folder").y) == {"entrenamiento", "prueba"}


@pytest.mark.parametrize(
    ("folders", "are_classes"),
    [
        (["training_set", "test_set"], False),
        (["Train/images", "Test/images", "extra"], False),
        (["train", "bus"], True),
        (["freight_train", "bullet train", "test tube", "car"], True),
        (["freight_train/old", "freight_train/new", "car/red"], True),
    ],
)
def test_folders_that_hold_no_classes(folders, are_classes):
    for name in folders:
        save(f"set/{name}/0.png", picture(0))
    if are_classes:
        assert set(ib.load("set").y) == {name.partition("/")[0] for name in folders}
    else:
        with pytest.raises(ib.DataError, match="no folder for each class"):
            ib.load("set")


def in_palette(kind, number):
    image = Image.fromarray((picture(kind) > 99).astype(np.uint8)).convert("P")
    image.putpalette([0] * 6)
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    "draw",
    [
        lambda kind, number: np.dstack([np.zeros((8, 8, 3), np.uint8), picture(kind, number)]),
        lambda kind, number: np.dstack([np.zeros((8, 8), np.uint8), picture(kind, number)]),
        in_palette,
    ],
    ids=["RGBA", "LA", "palette"],
)
def test_what_is_drawn_in_transparency_is_kept(draw):
    pets("{}", draw=draw)
    files = sorted(Path("pets").glob("*/*"))
    pq.write_table(
        pa.table({"image": list(map(Path.read_bytes, files)), "label": [0, 0, 0, 1, 1, 1]}), "t.parquet"
    )
    for data in map(ib.load, ("pets", "t.parquet")):
        assert np.array_equal(data.x, [np.ravel(Image.open(file).convert("RGBA")) for file in files])
        assert floor(data, 0.1) == 0 and "partly transparent" in data.notes[0]
    ib.write_report(ib.loss_floor(data, ib.Threat("l2", 9)), "page.html")


def test_an_opaque_alpha_channel_is_none():
    pets("{}", draw=lambda kind, number: np.dstack([picture(kind)] * 3 + [np.full((8, 8), 255, np.uint8)]))
    assert ((data := ib.load("pets")).x.item_shape, data.notes) == ((8, 8, 3), ())


def test_a_transparent_colour_that_the_survey_missed_is_refused(monkeypatch):
    monkeypatch.setattr("infobound.data.pictures.SURVEYED", 2)
    pets("{}")
    save("pets/fox/1.png", picture(0), transparency=230)
    with pytest.raises(ib.DataError, match=r"1\.png, are partly transparent"):
        ib.load("pets").x.read()


def deep_png():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + head
        + chunk(b"IDAT", zlib.compress((b"\0" + b"\1" * 48) * 8))
        + chunk(b"IEND", b"")
    )


def test_frames_depth_and_inks_are_named():
    pets("{}")
    save("pets/fox/moving.gif", picture(0), save_all=True, append_images=[Image.fromarray(picture(1))])
    save("pets/fox/print.jpg", Image.fromarray(picture(0)).convert("CMYK"))
    Path("pets/owl/deep.png").write_bytes(deep_png())
    notes = " ".join(ib.load("pets").notes)
    for expected in ("moving.gif, have several frames", "print.jpg, are in CMYK", "deep.png, have 16 bits"):
        assert expected in notes


def test_every_file_is_read_or_named():
    for name in (
        "fox/0.jpg",
        "fox/1.jfif",
        "owl/0.JPE",
        "owl/a/b/c/d/1.jpeg",
        "owl/2.heic",
        "owl/3",
        "cat/0.avif",
        "4.jpg",
    ):
        save(f"pets/{name}", picture(0), "JPEG")
    data = ib.load("pets")
    assert data.y.tolist() == ["fox", "fox", "owl", "owl"]
    assert data.notes[0].replace("\\", "/").endswith("not read: 4.jpg, cat/0.avif, owl/2.heic, owl/3.")


def hub_table(path, labels, nested=False, names=("owl", "fox")):
    def cell(pixels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        return pixels.tolist() if nested else {"bytes": buffer.getvalue(), "path": None}

    info = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    table = pa.table({"image": [cell(picture(row % 2, row)) for row in range(len(labels))], "label": labels})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(info)} if names else {}), path)
    return table


ROWS = np.arange(20)


def test_hugging_faces_minus_one_is_no_class():
    labels = np.where(ROWS % 5, ROWS % 2, -1)
    hub = datasets.Dataset(hub_table("some.parquet", labels)).cast_column("image", datasets.Image())
    hub = hub.cast_column("label", datasets.ClassLabel(names=["owl", "fox"]))
    hub.to_parquet("theirs.parquet")
    x = np.array([picture(row % 2, row) for row in ROWS]) / 255
    sources = "some.parquet", "theirs.parquet", hub, hub.to_iterable_dataset()
    for data in (*map(ib.load, sources), ib.load(x, y="some.parquet")):
        assert np.array_equal(data.y, labels[labels >= 0]) and floor(data) == 0
        assert any("Left out 4 rows" in note for note in data.notes)
    hub_table("signs.parquet", 2 * (ROWS % 2) - 1, names=None)
    assert set(ib.load("signs.parquet").y) == {-1, 1}


@pytest.mark.parametrize(
    "form", ["hub/{}-0000{}-of-00002.parquet", "hub/data/{}-0000{}-of-00002.parquet", "hub/{}/000{}.parquet"]
)
def test_a_folder_of_shards_has_its_parts(form):
    for shard in range(2):
        hub_table(form.format("train", shard), ROWS % 2)
        hub_table(form.format("validation", shard), ROWS[:6] % 2)
    Path("hub/README.md").write_text("Pets")
    data = ib.load("hub")
    assert (len(data), len(data.test), len(ib.load("hub", split="test"))) == (40, 12, 12)
    assert ib.loss_floor(data, ib.Threat("l2", 1), classes=["fox", "owl"]).points.classes.tolist() == [0, 1]
    assert data.notes[-1] == "The classes are 0 (owl), 1 (fox)."
    hub_table(form.format("test", 0), [-1] * 4)
    assert (test := ib.load("hub").test).targets == () and "no labels" in test.notes[-1]


def test_shards_that_are_missing_or_disagree():
    for shard in range(2):
        hub_table(f"hub/train-0000{shard}-of-00003.parquet", ROWS % 2)
    assert "one of 3, but there are 2" in " ".join(ib.load("hub").notes)
    hub_table("hub/train-00002-of-00003.parquet", ROWS % 2, names=["fox", "owl"])
    with pytest.raises(ib.DataError, match="number their classes differently"):
        ib.load("hub")


def test_nested_lists_keep_their_shape():
    x = np.array([picture(row % 2, row) for row in ROWS])
    hub_table("lists.parquet", ROWS % 2, nested=True)
    features = datasets.Features(image=datasets.Array2D((8, 8), "uint8"))
    datasets.Dataset.from_dict({"image": x}, features).to_parquet("arrays.parquet")
    pq.write_table(pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(x)}), "tensors.parquet")
    for name in ("lists", "arrays", "tensors"):
        assert np.array_equal(ib.load(f"{name}.parquet").x, x.reshape(20, -1))
    assert ib.load("lists.parquet").x.item_shape == (8, 8)
