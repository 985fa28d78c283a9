"""Each source of data gives the arrays that it was made from, and so the same floor."""

import io
import pickle

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.utils import data as torch_data

import infobound as ib
from infobound.data import pictures

Y = np.arange(24) % 2
X = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), dtype=np.uint8)
FIRST = np.ascontiguousarray(X.transpose(0, 3, 1, 2))
THREAT = ib.Threat("l2", 11.25)


def encoded(image, kind="png", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def by_class(folder, part=""):
    return write(folder, {f"{part}{Y[row]}/{row}.png": encoded(X[row]) for row in range(24)})


def hub():
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=["a", "b"])})
    return datasets.Dataset.from_dict({"img": CELLS, "label": Y}, features)


def hub_of_paths(folder):
    paths = [f"{folder}/{Y[row]}/{row}.png" for row in range(24)]
    by_class(folder)
    return datasets.Dataset.from_dict({"image": paths, "label": Y}).cast_column("image", datasets.Image())


def saved(save, name):
    def make(folder):
        save(folder / name)
        return folder / name

    return make


def cifar_100(folder):
    records = np.column_stack([Y * 0, Y, FIRST.reshape(24, -1)]).astype(np.uint8).tobytes()
    return write(folder, {f"cifar-100-binary/{part}.bin": records for part in ("train", "test")})


def to_tensor(image):
    return torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255


class Images(torch_data.Dataset):
    """As torchvision's data sets are."""

    def __init__(self, transform=lambda image: image):
        self.transform = transform

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(X[row])), int(Y[row])


class Stream(torch_data.IterableDataset):
    def __iter__(self):
        return ({"pixel_values": image, "labels": label} for image, label in zip(*TENSORS, strict=True))


CELLS = [{"bytes": encoded(image), "path": None} for image in X]
TENSORS = torch.from_numpy(FIRST), torch.from_numpy(Y)
FILES = {
    "a folder a class": by_class,
    "with parts": lambda folder: by_class(by_class(folder, "train/"), "val/"),
    "in a folder of its own": lambda folder: by_class(folder, "unpacked/"),
    "Parquet": saved(lambda path: hub().to_parquet(path), "hub.parquet"),
    "Parquet of bare bytes": saved(
        lambda path: pq.write_table(pa.table({"png": list(map(encoded, X)), "label": Y}), path),
        "bare.parquet",
    ),
    "CIFAR-100": cifar_100,
    "a pair of tensors": saved(lambda path: torch.save(TENSORS, path), "pair.pt"),
    "named tensors": saved(
        lambda path: torch.save({"data": TENSORS[0], "targets": Y.tolist()}, path), "named.pth"
    ),
    "rows of tensors": saved(
        lambda path: torch.save(list(zip(TENSORS[0], Y.tolist(), strict=True)), path), "a.pt"
    ),
    "float tensors": saved(lambda path: torch.save((TENSORS[0] / 255, TENSORS[1]), path), "floats.pt"),
    "safetensors": saved(lambda path: save_file({"x": TENSORS[0], "y": TENSORS[1]}, path), "a.safetensors"),
}
OBJECTS = {
    "pillow images": lambda _: Images(),
    "ToTensor": lambda _: Images(to_tensor),
    "TensorDataset": lambda _: torch_data.TensorDataset(*TENSORS),
    "a shuffling loader": lambda _: torch_data.DataLoader(
        torch_data.TensorDataset(*TENSORS), 5, shuffle=True, drop_last=True
    ),
    "a stream": lambda _: Stream(),
    "a stream's loader": lambda _: torch_data.DataLoader(Stream(), 5),
    "Hugging Face": lambda _: hub(),
    "Hugging Face, in parts": lambda _: datasets.DatasetDict(train=hub(), test=hub()),
    "Hugging Face, reordered": lambda _: hub().shuffle(seed=0).with_format("torch"),
    "Hugging Face, streamed": lambda _: hub().to_iterable_dataset(),
    "Hugging Face, transformed": lambda _: hub().with_transform(
        lambda rows: {"x": list(map(to_tensor, rows["img"])), "label": rows["label"]}
    ),
    "Hugging Face, of paths": hub_of_paths,
    "Hugging Face, of arrays": lambda _: datasets.Dataset.from_dict(
        {"x": X, "label": Y},
        datasets.Features({"x": datasets.Array3D((32, 32, 3), "uint8"), "label": datasets.Value("int8")}),
    ),
    "a DataFrame of images": lambda _: pd.DataFrame({"img": CELLS, "file": list("ab") * 12, "label": Y}),
}


@pytest.fixture(scope="module")
def expected():
    floor = ib.loss_floor(ib.Dataset(X, Y, scale=255), THREAT)
    assert 10 < floor.conflicts < 100
    return floor.conflicts, pytest.approx(floor.cross_entropy, abs=1e-12), (0, 1)


@pytest.mark.parametrize("source", [*FILES, *OBJECTS])
def test_each_source_gives_the_floor_of_its_arrays(source, expected, tmp_path):
    data = ib.load(FILES[source](tmp_path)) if source in FILES else OBJECTS[source](tmp_path)
    floor = ib.loss_floor(data, THREAT)
    assert (floor.conflicts, floor.cross_entropy, floor.threat.box) == expected
    if "parts" in source or "CIFAR" in source:
        assert len((data if source in FILES else ib.Dataset(data)).test) == 24


def test_a_folder_gives_its_images_by_class_and_in_natural_order(tmp_path):
    extras = {"0/Thumbs.db": b"", "0/._0.png": b"", ".cache/a.png": b"", "README": b""}
    data = ib.load(write(by_class(tmp_path), extras))
    assert data.x.item_shape == (32, 32, 3) and data.scale == 255 and data.y.tolist() == sorted(Y)
    np.testing.assert_array_equal(data.x.read(), X[np.argsort(Y, kind="stable")].reshape(24, -1))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(data.x.take([13, 2]))).read(), X[[3, 4]].reshape(2, -1)
    )


def test_a_class_may_be_called_train(tmp_path):
    write(tmp_path, {"train/a.png": encoded(X[0]), "truck/deep/b.PNG": encoded(X[1])})
    assert ib.load(tmp_path).y.tolist() == ["train", "truck"]


@pytest.mark.parametrize("threaded", [False, True])
def test_every_kind_of_image_gives_what_pillow_shows(threaded, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "THREADED_VALUES", 1 if threaded else 1 << 20)
    smooth = np.asarray(Image.fromarray(X[0, :4, :3]).resize((200, 160), Image.Resampling.BICUBIC))
    image, turned = Image.fromarray(smooth), Image.Exif()
    turned[0x0112] = 3
    noise = np.random.default_rng(0).integers(
        0, 256, smooth.shape, dtype=np.uint8
    )  # It takes several chunks.
    contents = [encoded(image), encoded(noise), encoded(image, "jpeg"), encoded(image, "bmp")]
    contents += [encoded(image.convert(mode)) for mode in ("L", "P", "RGBA", "LA", "1")]
    contents += [encoded(image, exif=turned), encoded(image, "jpeg", exif=turned)]
    shown = [np.asarray(Image.open(io.BytesIO(content)).convert("RGB")) for content in contents]
    shown[-2:] = [pixels[::-1, ::-1] for pixels in shown[-2:]]
    write(tmp_path, {f"{row // 6}/{row}.png": content for row, content in enumerate(contents)})
    np.testing.assert_array_equal(ib.load(tmp_path).x.read(), np.reshape(shown, (len(shown), -1)))


def test_grey_images_stay_grey_and_keep_their_depth(tmp_path):
    for name, grey in (("narrow", X[:2, :, :9, 0]), ("deep", X[:2, :, :9, 0].astype(np.uint16) * 257)):
        data = ib.load(write(tmp_path / name, {f"{row}/a.png": encoded(grey[row]) for row in range(2)}))
        assert data.x.item_shape == (32, 9) and data.x.dtype == grey.dtype
        np.testing.assert_array_equal(data.x.read(), grey.reshape(2, -1))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1/9.png": encoded(X[0, :20])}, r"differ in size: .*0\.png is 32 x 32, and .*9\.png is 32 x 20"),
        ({"1/9.png": encoded(X[0])[:900]}, r"Cannot decode .*9\.png: .*truncated"),
        ({"1/9.png": encoded(X[0])[:60] + b"\0" * 9 + encoded(X[0])[69:]}, r"Cannot decode .*9\.png"),
        ({"1/9.png": b"<html>"}, r"9\.png: it is no image"),
        ({"1/9.png": encoded(X[0, :, :, 0].astype(np.uint16))}, "differ in bit depth"),
    ],
)
def test_a_bad_image_is_named(files, message, tmp_path):
    with pytest.raises(ib.DataError, match=message):
        ib.loss_floor(ib.load(write(by_class(tmp_path), files)), THREAT)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png", "b.png"], "no folder for each class"),
        (["train/a.png", "test/b.png"], "no folder for each class"),
        (["cifar-10-batches-py/data_batch_1"], "pickles.*binary version.*torchvision"),
        (["cifar-100-python/train", "cifar-100-python/meta"], "pickles.*binary version"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(names, message, tmp_path):
    with pytest.raises(ib.DataError, match=message):
        ib.load(write(tmp_path, dict.fromkeys(names, encoded(X[0]))))


def test_cifar_100_has_both_labels(tmp_path):
    assert ib.load(cifar_100(tmp_path), y="coarse_labels").y.tolist() == [0] * 24
    assert ib.load(tmp_path / "cifar-100-binary/test.bin").y.tolist() == Y.tolist()


def test_no_object_is_rebuilt_from_a_file_of_tensors(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    torch.save({"x": TENSORS[0], "y": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(ib.DataError, match="pickled objects, which are never loaded"):
        ib.load(tmp_path / "trap.pt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_short_floats_are_read_and_a_cut_file_is_named(name, tmp_path):
    tensors = {"x": torch.tensor([[0.5, 3], [-2, 7]], dtype=torch.bfloat16), "y": torch.tensor([0, 1])}
    (torch.save if name == "a.pt" else save_file)(tensors, tmp_path / name)
    assert ib.load(tmp_path / name).x.read().tolist() == [[0.5, 3], [-2, 7]]
    write(tmp_path, {f"cut{name}": (tmp_path / name).read_bytes()[:-30]})
    with pytest.raises(ib.DataError, match=f"Cannot read .*cut{name}"):
        ib.load(tmp_path / f"cut{name}")


def test_a_data_frames_numbers_are_features_and_the_rest_is_text():
    table = pd.DataFrame(
        {"a": [1, 2], "b": [True, False], "c": pd.array([3, 4], "Int64"), "kind": ["u", None]}
    )
    table = table.assign(code=pd.Categorical([5, 6]), outcome=["yes", "no"])
    for data in ib.Dataset(table, "outcome"), ib.Dataset(table, table.outcome):
        assert data.x.read().tolist() == [[1, 1, 3], [2, 0, 4]] and data.y.tolist() == ["yes", "no"]
        assert data.columns == ("a", "b", "c") and list(data.text) == ["kind", "code"]
    chosen = ib.Dataset(table, "outcome", columns=["c", "kind"])
    assert (chosen.columns, list(chosen.text)) == (("c",), ["kind"])
    assert ib.Dataset(table[["a", "c"]], [0, 1]).x.read().tolist() == [[1, 3], [2, 4]]


def test_beside_embeddings_no_other_column_is_a_feature():
    rows = {"sentence": ["so", "so"], "idx": [0, 1], "embedding": [[1.0, 0], [1, 0.5]], "label": [0, 1]}
    for source in pd.DataFrame(rows), datasets.Dataset.from_dict(rows):
        data = ib.Dataset(source)
        assert data.x.read().tolist() == rows["embedding"] and not data.text
        assert list(data.layout.left_out) == ["sentence", "idx"] and "sentence (beside" in data.notes[0]


def test_normalised_and_augmented_images_get_a_note():
    notes = " ".join(ib.Dataset(Images(lambda image: 4 * to_tensor(image) - 2 + torch.rand(()))).notes)
    assert "look normalised" in notes and "is random" in notes


@pytest.mark.parametrize(
    ("source", "y", "message"),
    [
        (
            pd.DataFrame({"a": [1], "fine_label": [0], "coarse_label": [0]}),
            None,
            "y=: fine_label, coarse_label",
        ),
        (pd.DataFrame({"a": [1]}), "b", "no labels 'b' in the DataFrame. It holds: a"),
        (pd.DataFrame({"a": ["u"], "label": [0]}), None, "no columns of numbers or images"),
        (pd.DataFrame({"a": [[1], [1, 2]], "label": [0, 1]}), None, "differ in size"),
        (pd.DataFrame({"a": [[1]], "b": [[2]], "label": [0]}), None, "'a' .* and so does 'b'.* columns="),
        (pd.DataFrame({"img": [CELLS[0], None], "label": [0, 1]}), None, "no image in row 1"),
        (pd.DataFrame({"a": []}), None, "empty"),
        (torch_data.Subset([(torch.ones(2), 0), (torch.ones(3), 1)], [0, 1]), None, "differ in size"),
        (torch_data.Subset([], []), None, "empty"),
    ],
)
def test_a_source_that_cannot_be_read_says_why(source, y, message):
    with pytest.raises(ib.DataError, match=message):
        ib.Dataset(source, y)


def test_a_loader_without_batches_and_a_reused_buffer_give_their_rows():
    class Reusing(torch_data.Dataset):
        buffer = torch.zeros(FIRST.shape[1:], dtype=torch.uint8)

        def __len__(self):
            return len(Y)

        def __getitem__(self, row):
            return self.buffer.copy_(torch.from_numpy(FIRST[row])), Y[row], row

    batches = torch_data.BatchSampler(range(24), 5, False)
    tensors = torch_data.TensorDataset(torch.from_numpy(FIRST), torch.from_numpy(Y))
    loaders = [torch_data.DataLoader(tensors, None, sampler=sampler) for sampler in (None, batches)]
    for data in map(ib.Dataset, [*loaders, Reusing()]):
        np.testing.assert_array_equal(data.x[:], FIRST.reshape(24, -1))
        np.testing.assert_array_equal(data.y, Y)
    assert "3 parts" in data.notes[0]


def test_lists_of_words_are_text():
    for tags in ([["a"], ["b", "c"]], [np.array(["a"]), np.array(["b", "c"])]):
        data = ib.Dataset(pd.DataFrame({"size": [1, 1], "tags": tags, "label": [0, 1]}))
        assert data.text["tags"].tolist() == ["['a']", "['b', 'c']"]


def test_labels_that_are_out_of_order_are_refused():
    with pytest.raises(ib.DataError, match="another order"):
        ib.Dataset(pd.DataFrame({"size": Y})[::-1], pd.Series(Y))
