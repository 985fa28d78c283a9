"""Files beyond memory, imitated by shrinking every limit until a small file exceeds it."""

import errno
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import zarr

import infobound as ib
from infobound.data.formats.chunks import Chunks
from infobound.data.matrix import Matrix, Stored
from infobound.leakage.capture.screening import screen_traces

ROWS, SAMPLES = 60_000, 200
LIMITS = {
    "data.matrix.RESIDENT_BYTES": 1 << 16,
    "data.matrix.GATHER_BYTES": 1 << 16,
    "data.matrix.CHUNK_BYTES": 1 << 18,
    "data.spool.IN_MEMORY_BYTES": 1 << 16,
    "data.formats.chunks.KEPT_BYTES": 1 << 20,
    "statistics.class_sums.summation.CHUNK_BYTES": 1 << 18,
    "statistics.labelled.CHUNK_BYTES": 1 << 18,
    "models.logistic.likelihood.CACHE_BYTES": 0,
    "models.mlp.SHUFFLED_BYTES": 1 << 16,
}


@pytest.fixture
def little_memory(monkeypatch):
    def shrink():
        for name, limit in LIMITS.items():
            monkeypatch.setattr(f"infobound.{name}", limit)

    return shrink


def capture(flawed=False, rows=ROWS):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=rows)
    x = rng.standard_normal((rows, SAMPLES), np.float32)
    x[:, 7:10] += y[:, None] / 2
    if flawed:
        x[[5, 20_000, 20_001]] = 0
        x[-300:], y[-300:] = x[100:400], y[100:400]
    return x, y


def written(path, x, y, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("traces", data=x, **options)
        file["labels"] = y
    return ib.load(path)


def answers(data):
    snr = ib.snr(data)
    bounds = ib.information_bounds(data, ["pooled", "gaussian", "lr1"], poi=4)
    curve = ib.learning_curve(data, "pooled", poi=4, sizes=3, repeats=2)
    figures = [number for row in bounds.results for number in (row.ti.value, row.pi.value)]
    return [*snr.values[0], *figures, *curve.results[0].pi], [snr.notes, bounds.notes, curve.notes]


@pytest.mark.parametrize("flawed", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"compression": 1, "chunks": (100, 50)}], ids=["mapped", "compressed"]
)
def test_the_answers_are_those_from_memory(tmp_path, little_memory, options, flawed):
    x, y = capture(flawed, 30_000)
    expected, notes = answers(ib.Dataset(x, y))
    assert ("300 duplicate" in str(notes) and "3 all-zero" in str(notes)) == flawed
    little_memory()
    assert answers(written(tmp_path / "traces.h5", x, y, **options)) == (
        pytest.approx(expected, abs=1e-7),
        notes,
    )


def test_without_a_temporary_folder_the_answers_are_the_same(tmp_path, little_memory, monkeypatch):
    x, y = capture(True, 30_000)
    expected, notes = answers(ib.Dataset(x, y))
    little_memory()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert answers(written(tmp_path / "traces.h5", x, y)) == (pytest.approx(expected, abs=1e-7), notes)


def test_no_digit_depends_on_where_the_samples_are_kept(tmp_path, little_memory, monkeypatch):
    data = written(tmp_path / "traces.h5", *capture(rows=30_000), chunks=(100, 200)).take(slice(1500, None))
    little_memory()
    monkeypatch.setattr("infobound.models.logistic.likelihood.ROUGH_OPERATIONS", 0)
    monkeypatch.setattr("infobound.statistics.class_sums.summation.SUM_BYTES", 8 * 4 * 128)

    def figures():
        bounds = ib.information_bounds(data, ["lr1", ib.MLP(4, epochs=1)], samples="0:20", folds=2)
        return [*ib.snr(data).values[0], *((row.ti, row.pi) for row in bounds.results)]

    spooled = figures()
    with ThreadPoolExecutor(2) as workers, ib.computing(cluster=workers):
        assert figures() == spooled


def with_peak(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


JOBS = {
    "snr": lambda data: ib.snr(data).values[0, 7],
    "templates": lambda data: ib.information_bounds(data, "diagonal").pi.value,
    "regression": lambda data: ib.information_bounds(data, "lr1", folds=2).pi.value,
    "mlp": lambda data: ib.information_bounds(data, ib.MLP(8, epochs=3), folds=2).pi.value,
    "curve": lambda data: ib.learning_curve(data, "pooled", sizes=3).results[0].pi[-1],
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_on_all_samples_holds_a_fraction_of_the_file(tmp_path, little_memory, job):
    x, y = capture()
    data = written(tmp_path / "traces.h5", x, y)
    little_memory()
    with ib.computing(threads=1):
        JOBS[job](data.take(slice(20_000)))  # Compiling allocates too.
        value, peak = with_peak(lambda: JOBS[job](data))
    assert 0.25 < value < 0.5  # The SNR is 0.31, and the MI 0.46 bit.
    assert peak < x.nbytes / 3


class Counted:
    """An array that only slices can reach, as in a file library, and that counts the rows read."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.rows_read = values, values.shape, values.dtype, 0

    def __getitem__(self, key):
        self.rows_read += len(self.values[key])
        return self.values[key]


@pytest.mark.parametrize(
    ("job", "passes"),
    [
        (ib.snr, 2),
        (lambda data: ib.information_bounds(data, ["pooled", "lr1"], poi=4), 3),
        (lambda data: ib.information_bounds(data, "lr1", samples="0:20"), 2),
    ],
)
def test_how_often_a_file_is_read(little_memory, job, passes):
    x, y = capture(rows=30_000)
    little_memory()
    source = Counted(x)
    job(ib.Dataset(Matrix(Stored(lambda: source, "counted")), y))
    assert source.rows_read == pytest.approx(passes * len(x), rel=0.01)


def test_an_array_at_an_odd_place_in_an_npz_file_is_not_copied_whole(tmp_path):
    x, y = capture()
    np.savez(tmp_path / "traces.npz", x=x, y=y)
    data = ib.load(tmp_path / "traces.npz")
    assert not data.x.copy_free
    np.testing.assert_array_equal(ib.snr(data).values, ib.snr(ib.Dataset(x, y)).values)
    rows, peak = with_peak(lambda: data.x[[3, 50_000]])
    np.testing.assert_array_equal(rows, x[[3, 50_000]])
    assert peak < 1e5


def test_nan_in_a_large_file_is_named(tmp_path, little_memory):
    x, y = capture(rows=5000)
    x[4321, 77] = np.nan
    little_memory()
    for job in ib.snr, lambda data: ib.information_bounds(data, poi=3):
        with pytest.raises(ib.DataError, match="NaN at row 4321, column 77"):
            job(written(tmp_path / f"{id(job)}.h5", x, y))


def test_leaving_out_a_trace_keeps_the_metadata_out_of_memory(little_memory):
    rng = np.random.default_rng(1)
    plaintext = rng.integers(256, size=(400_000, 32), dtype=np.uint8)
    x = (rng.normal(50, 2, (400_000, 16)) + plaintext[:, :1] % 4).astype(np.int8)
    x[7] = 0
    data = ib.Dataset(x, fields={"plaintext": plaintext}, target="plaintext[0] & 3")
    expected = ib.snr(ib.Dataset(np.delete(x, 7, axis=0), np.delete(data.y, 7))).values
    little_memory()
    np.testing.assert_array_equal(ib.snr(data).values, expected)
    screened, peak = with_peak(lambda: screen_traces(data, None)[0])
    np.testing.assert_array_equal(screened.fields["plaintext"], np.delete(plaintext, 7, axis=0))
    assert peak < plaintext.nbytes / 2


def test_an_mlp_gathers_its_samples_also_beside_a_cluster(little_memory):
    x, y = capture(rows=10_000)
    little_memory()
    source = Counted(x)
    with ThreadPoolExecutor(2) as workers, ib.computing(cluster=workers):
        ib.MLP(4, epochs=3).fit(Matrix(Stored(lambda: source, "counted")), y)
    assert source.rows_read == len(x)


def test_a_full_temporary_folder_only_costs_time(little_memory, monkeypatch):
    def refuse():
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    x, y = capture(rows=5000)
    expected = ib.information_bounds(ib.Dataset(x, y), "pooled", samples="0:20").pi
    little_memory()
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    streamed = ib.Dataset(Matrix(Stored(lambda: Counted(x), "counted")), y)
    assert ib.information_bounds(streamed, "pooled", samples="0:20").pi.value == pytest.approx(expected.value)


def test_tall_chunks_are_unpacked_once_by_all_threads_together(tmp_path, little_memory, monkeypatch):
    x, y = capture(rows=20_000)
    root = zarr.open_group(tmp_path / "traces.zarr", mode="w")
    root.create_array("traces", data=x, chunks=(7000, 30))
    root.create_array("labels", data=y)
    little_memory()
    corners, unpack = [], Chunks.unpack
    monkeypatch.setattr("infobound.data.formats.chunks.KEPT_BYTES", 1 << 26)
    monkeypatch.setattr(Chunks, "unpack", lambda self, corner: corners.append(corner) or unpack(self, corner))
    with ib.computing(threads=4):
        values = ib.snr(ib.load(tmp_path / "traces.zarr")).values
    np.testing.assert_allclose(values, ib.snr(ib.Dataset(x, y)).values, rtol=1e-9)
    assert sum(len(corner) == 2 for corner in corners) == 3 * 7
