"""Files from the field give the values that their format's own library reads."""

import gzip
import pickle

import h5py
import numpy as np
import pytest
import scipy.io
import trsfile
import zarr

import infobound as ib


@pytest.fixture
def traces(test_data):
    return test_data / "traces"


def check(data, x, /, **fields):
    assert data.x.dtype == np.asarray(x).dtype
    assert np.array_equal(pickle.loads(pickle.dumps(data.x)), x)
    for name, values in fields.items():
        assert np.array_equal(data.fields[name], values), name


def test_ets(traces):
    with h5py.File(traces / "dpa_v2_sub.ets") as file:
        check(ib.load(file.filename), file["traces"], **file["metadata"])
    with h5py.File(traces / "string_metadata.ets") as file:
        check(
            ib.load(file.filename), file["traces"], **{n: v.asstr()[:] for n, v in file["metadata"].items()}
        )


def test_ascad(traces):
    data = ib.load(traces / "layouts/ascad_layout.h5")
    with h5py.File(traces / "layouts/ascad_layout.h5") as file:
        for part, group in ((data, file["Profiling_traces"]), (data.test, file["Attack_traces"])):
            check(
                part,
                group["traces"],
                **{name: group["metadata"][name] for name in group["metadata"].dtype.names},
            )
            assert np.array_equal(part.y, group["labels"])


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("90x500xfloat.trs", {"data": "LEGACY_DATA"}),
        ("layouts/v2_params.trs", {"plaintext": "INPUT", "key": "KEY"}),
    ],
)
def test_trs(traces, name, fields):
    with trsfile.open(str(traces / name)) as file:
        expected = {
            ours: [list(trace.parameters[theirs].value) for trace in file] for ours, theirs in fields.items()
        }
        check(
            ib.load(traces / name),
            [trace.samples for trace in file],
            title=[t.title for t in file],
            **expected,
        )


@pytest.mark.parametrize("name", ["chipwhisperer", "chipwhisperer/Tutorial_B5.cwp"])
def test_chipwhisperer_without_its_spare_row(traces, name):
    def saved(suffix):
        return np.load(next(traces.glob(f"chipwhisperer/*/traces/*{suffix}.npy")))

    data = ib.load(traces / name)
    assert (len(saved("traces")), len(data.files)) == (51, 6)
    check(
        data,
        saved("traces")[:50],
        plaintext=saved("textin"),
        ciphertext=saved("textout"),
        key=saved("keylist"),
    )


def test_scarr(traces):
    tile = zarr.open(traces / "layouts/scarr_layout_v3.zarr", mode="r")["0/0"]
    check(
        ib.load(traces / "layouts/scarr_layout_v3.zarr"),
        tile["traces"],
        plaintext=tile["plaintext"],
        key=tile["key"],
    )


def test_matlab(traces):
    saved = scipy.io.loadmat(traces / "layouts/v5.mat")
    check(
        ib.load(traces / "layouts/v5.mat"),
        saved["traces"],
        plaintext=saved["plaintext"],
        key=saved["key"].repeat(1000, 0),
    )
    with h5py.File(traces / "matlab73.mat") as file:
        check(ib.load(file.filename), file["Imat"][:].T)


def test_mnist(test_data):
    data = ib.load(test_data / "mnist")
    pixels = gzip.decompress((test_data / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    assert data.test.x.read().tobytes() == pixels
    assert (len(data), data.scale, data.x.item_shape, data.y[:5].tolist()) == (
        60000,
        255,
        (28, 28),
        [5, 0, 4, 1, 9],
    )


def test_cifar(test_data):
    records = np.fromfile(test_data / "cifar10/cats_and_horses.bin", np.uint8).reshape(-1, 3073)
    data = ib.load(test_data / "cifar10/cats_and_horses.bin")
    check(data, records[:, 1:], labels=records[:, 0])
    assert (data.scale, data.x.item_shape) == (255, (3, 32, 32))
