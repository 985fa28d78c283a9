"""NumPy, HDF5, zarr and MATLAB containers, and the layouts inside them."""

import pickle
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
import zarr

import infobound as ib
from infobound.data import spool
from infobound.data.formats import contents

pytestmark = pytest.mark.usefixtures("here")


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)


def write_matlab73(path, arrays, **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(values).T, **options)


def write_zarr(path, arrays, version=3):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in arrays.items():
        root.create_array(name, data=values, chunks=(25, *values.shape[1:]))
    return root


WRITERS = {
    "stored.npz": lambda path, arrays: np.savez(path, **arrays),
    "deflated.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "plain.h5": write_hdf5,
    "gzip.h5": lambda path, arrays: write_hdf5(path, arrays, compression="gzip"),
    "v5.mat": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "struct.mat": lambda path, arrays: scipy.io.savemat(path, {"run": arrays}),
    "v73.mat": write_matlab73,
    "v73gzip.mat": lambda path, arrays: write_matlab73(path, arrays, compression="gzip"),
    "v3.zarr": write_zarr,
    "v2.zarr": lambda path, arrays: write_zarr(path, arrays, 2),
}


def check(data, capture):
    x = pickle.loads(pickle.dumps(data.x))
    assert np.array_equal(x, capture.traces)
    assert np.array_equal(x[[40, 2], [7, 3]], capture.traces[[40, 2]][:, [7, 3]])
    assert np.array_equal(data.fields["plaintext"], capture.plaintext)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("sideways", [False, True])
def test_every_container_gives_the_same_dataset(capture, name, sideways):
    turned = {"traces": capture.traces.T, "plaintext": capture.plaintext.T} if sideways else {}
    WRITERS[name](name, vars(capture) | turned)
    data = ib.load(name)
    check(data, capture)
    assert np.array_equal(data.y, capture.labels)
    assert np.array_equal(data.fields["key"][59], capture.key)
    assert len(data.notes) == sideways


@pytest.mark.parametrize("dtype", [">i2", "u2", "i8", "f2", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_any_type_and_order(capture, dtype, order):
    values = capture.traces.astype(dtype, order).reshape(60, 5, 8, order="A")
    np.save("x.npy", values)
    np.savez_compressed("x.npz", values)
    write_hdf5("x.h5", {"anything": values})
    for name in ("x.npy", "x.npz", "x.h5"):
        assert np.array_equal(ib.load(name).x, values.reshape(60, 40))


@pytest.mark.parametrize("name", ["stored.npz", "deflated.npz", "plain.h5", "gzip.h5", "v73.mat"])
def test_large_files_are_never_in_memory(monkeypatch, name):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1 << 18)
    monkeypatch.setattr(contents, "COPY_BYTES", 1 << 18)
    traces = np.tile(np.arange(1, 4001, dtype=np.int16)[:, None], 2000)
    WRITERS[name](name, {"traces": traces})
    tracemalloc.start()
    last = ib.load(name).x[-3:]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(last, traces[-3:])
    assert peak < traces.nbytes / 4


@pytest.mark.parametrize("name", ["stored.npz", "plain.h5"])
def test_plain_values_are_mapped_read_only(capture, name):
    WRITERS[name](name, {"traces": capture.traces})
    source = ib.load(name).x.source.array
    assert isinstance(source, np.ndarray)
    assert not source.flags.writeable


def records(**members):
    table = np.zeros(60, [(name, values.dtype, values.shape[1:]) for name, values in members.items()])
    for name, values in members.items():
        table[name] = values
    return table


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_raw_ascad_lascar_and_ascad_2(capture, compression):
    metadata = records(
        masks=capture.plaintext[:, :3], key=capture.plaintext[::-1], plaintext=capture.plaintext
    )
    labels = records(alpha_mask=capture.labels[:, None], sbox_masked=capture.plaintext ^ 1)
    group = {"traces": capture.traces, "metadata": metadata, "labels": labels}
    layouts = {
        "raw.h5": {"traces": capture.traces, "metadata": metadata},
        "lascar.h5": {"leakages": capture.traces, "values": metadata},
        "v2.h5": {f"{part}_traces/{name}": group[name] for part in ("Profiling", "Attack") for name in group},
    }
    for name, arrays in layouts.items():
        write_hdf5(name, arrays, compression=compression)
        check(ib.load(name), capture)
    assert np.array_equal(ib.load("v2.h5", y="sbox_masked").test.y, capture.plaintext ^ 1)
    assert np.array_equal(ib.load("v2.h5", target="alpha_mask").y, capture.labels)


def test_one_record_a_trace(capture):
    table = records(trace=capture.traces, input=capture.plaintext)
    np.save("records.npy", table)
    write_hdf5("records.h5", {"capture": table}, compression="gzip")
    check(ib.load("records.npy"), capture)
    check(ib.load("records.h5"), capture)


def test_pickles_are_never_loaded(here, capture):
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    np.save("trap.npy", np.array([Trap()]))
    np.savez("trap.npz", traces=capture.traces, extra=np.array([Trap()]))
    (here / "data_batch_1").write_bytes(pickle.dumps(Trap()))
    for name in ("trap.npy", "data_batch_1"):
        with pytest.raises(ib.DataError, match="pickle"):
            ib.load(name)
    assert "pickled" in ib.load("trap.npz").notes[0]
    assert not (here / "sprung").exists()


@pytest.mark.parametrize("on_arrays", [False, True])
def test_chipwhisperer_7_counts_its_rows(capture, on_arrays):
    spare = {"traces": capture.traces, "plaintexts": capture.plaintext}
    root = write_zarr("run/project.cwp", {name: np.concatenate([v, v[:9]]) for name, v in spare.items()})
    for node in root.array_values() if on_arrays else [root]:
        node.attrs["len"] = 60
    for name in (
        "run/project.cwp",
        shutil.make_archive("a", "zip", "run"),
        shutil.make_archive("b", "zip", "run/project.cwp"),
    ):
        check(ib.load(name), capture)


def test_scarr_tiles_keep_their_own_metadata(capture):
    first = {
        "0/0/traces": capture.traces + 1,
        "0/0/plaintext": capture.plaintext + 1,
        "0/0/key": capture.plaintext,
    }
    write_zarr("scan.zarr", first | {"0/1/traces": capture.traces, "0/1/plaintext": capture.plaintext})
    with pytest.raises(ib.DataError, match=r"--x: 0/0/traces .*0/1/traces"):
        ib.load("scan.zarr")
    data = ib.load("scan.zarr", x="0/1/traces")
    check(data, capture)
    assert list(data.fields) == ["plaintext"]


def test_damaged_zarr_chunks(here, capture):
    write_zarr("run.zarr", {"traces": capture.traces})
    (here / "run.zarr/traces/c/1/0").write_bytes(b"garbage")
    with pytest.raises(ib.DataError, match="damaged"):
        ib.load("run.zarr").x.read()
    (here / "run.zarr/traces/c/1/0").unlink()
    assert "not stored" in ib.load("run.zarr").notes[0]


@pytest.mark.parametrize(("place", "byte"), [(145, 8), (184, 14), (184, 200)])
def test_damaged_matlab_tags_get_a_message(here, capture, place, byte):
    scipy.io.savemat("v5.mat", {"traces": capture.traces, "labels": capture.labels})
    content = bytearray((here / "v5.mat").read_bytes())
    content[place] = byte
    (here / "v5.mat").write_bytes(content)
    with pytest.raises(ib.DataError, match="do not fit its class"):
        ib.load("v5.mat")


def test_matlab_text(capture):
    scipy.io.savemat(
        "v5.mat", {"traces": capture.traces, "key": capture.key.tobytes().hex(), "operator": "lab"}
    )
    write_matlab73(
        "v73.mat",
        {"traces": capture.traces, "key": np.array(list(capture.key.tobytes().hex().encode()), "u2")},
    )
    with h5py.File("v73.mat", "r+") as file:
        file["key"].attrs["MATLAB_class"] = np.bytes_("char")
    for name in ("v5.mat", "v73.mat"):
        assert np.array_equal(ib.load(name).fields["key"][5], capture.key)


@pytest.mark.parametrize("name", [name for name in WRITERS if "zarr" not in name] + ["x.npy"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.02, 0.5, 0.97])
def test_truncated_files_get_a_message(here, capture, name, kept):
    WRITERS.get(name, lambda path, arrays: np.save(path, *arrays.values()))(name, {"traces": capture.traces})
    content = (here / name).read_bytes()
    (here / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ib.DataError, match=name):
        ib.load(name).x.read()


@pytest.mark.parametrize("name", ["deflated.npz", "gzip.h5", "v5.mat"])
def test_corrupt_compressed_values_get_a_message(here, capture, name):
    WRITERS[name](name, {"traces": np.random.default_rng(0).integers(1, 99, (900, 40))})
    content = bytearray((here / name).read_bytes())
    content[-9000:-8990] = bytes(10)
    (here / name).write_bytes(content)
    with pytest.raises(ib.DataError, match="damaged"):
        ib.load(name).x.read()
