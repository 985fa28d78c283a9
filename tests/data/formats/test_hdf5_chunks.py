import gc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infobound as ib
from infobound.data.formats.hdf5.deflated import Deflated, is_deflated


@given(
    st.integers(0, 2**32),
    st.sampled_from(["i1", "<i2", ">i2", "f2", "f4", ">f8"]),
    st.sampled_from(
        [((300, 90), (64, 40)), ((5000,), (1500,)), ((40, 30, 20), (16, 9, 12)), ((333, 1500), (1, 1100))]
    ),
    st.booleans(),
)
def test_any_window_equals_h5py(seed, dtype, layout, shuffle):
    rng, (shape, chunks) = np.random.default_rng(seed), layout
    with h5py.File(f"{seed}", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset(
            "x", shape, dtype, chunks=chunks, compression=1, shuffle=shuffle, fillvalue=7
        )
        written = shape[0] // rng.integers(1, 3)  # Any rest stays unwritten.
        dataset[:written] = rng.normal(0, 30, (written, *shape[1:]))
        file.flush()
        assert is_deflated(dataset)
        ours = Deflated(dataset)
        for _ in range(5):
            window = tuple(slice(*sorted(rng.integers(length + 1, size=2).tolist())) for length in shape)
            np.testing.assert_array_equal(ours[window], dataset[window], strict=True)
        np.testing.assert_array_equal(ours[...], dataset[...], strict=True)


def write(path, value=None, **options):
    x = (
        np.random.default_rng(0).integers(1, 99, (400, 50), np.int16)
        if value is None
        else np.full((400, 50), value, np.int16)
    )
    with h5py.File(path, "w") as file:
        file.create_dataset("traces", data=x, chunks=(100, 50), **({"compression": 1} | options))
    return x


@pytest.mark.parametrize("options", [{"fletcher32": True}, {"compression": "lzf"}, {"scaleoffset": 0}])
def test_other_filters_are_read_too(tmp_path, options):
    x = write(tmp_path / "a.h5", **options)
    np.testing.assert_array_equal(ib.load(tmp_path / "a.h5").x[:], x)


def test_a_chunk_that_skipped_the_filter_is_read_as_it_is(tmp_path):
    x = write(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["traces"].id.write_direct_chunk((100, 0), x[100:200].tobytes(), filter_mask=1)
    np.testing.assert_array_equal(ib.load(tmp_path / "a.h5").x[:], x)


@pytest.mark.parametrize("share", [0, 0.5, 0.9999])
def test_a_damaged_chunk_is_refused(tmp_path, share):
    write(path := tmp_path / "a.h5")
    with h5py.File(path) as file:
        chunk = file["traces"].id.get_chunk_info(2)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + int(share * chunk.size)] ^= 0x55
    path.write_bytes(content)
    with pytest.raises(ib.DataError, match="damaged"):
        ib.load(path).x[:]


def test_files_that_share_a_cache_keep_their_own_values_and_can_be_replaced(tmp_path):
    write(tmp_path / "kept.h5", 9)
    kept = ib.load(tmp_path / "kept.h5")
    for value in 1, 2, 3:
        write(tmp_path / "a.h5", value)
        assert (kept.x[:] == 9).all()
        assert (ib.load(tmp_path / "a.h5").x[:] == value).all()
        gc.collect()
