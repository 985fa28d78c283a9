"""Files in the layouts that labs have give the same traces and fields as a plain one."""

import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from oracles import lab_files
from oracles.lab_files import KEY

import infobound as ib
from infobound.data.formats.hdf5 import outside
from infobound.errors import MissingExtraError

X, PLAIN, CIPHER, KEYS = lab_files.capture()
FEW, FEW_PLAIN, FEW_CIPHER, _ = lab_files.capture(60)
SLICES = {"plaintext": "data[0:16]", "ciphertext": "data[16:32]", "key": "data[32:48]"}
SIDE = {"fields": {"plaintext": "each_plain.npy"}}
TWO, THREE = {"plaintext": PLAIN, "key": KEYS}, {"plaintext": PLAIN, "ciphertext": CIPHER, "key": KEYS}
NAMED = {"plaintext": FEW_PLAIN, "ciphertext": FEW_CIPHER, "key": KEYS[:60]}
LAYOUTS = [
    ("offsets.trs", {}, X, THREE),
    ("blob.trs", {"fields": SLICES}, X, THREE),
    ("micro.trs", {"fields": SLICES}, X, THREE),
    ("stopped.trs", {}, X[:599], {}),
    ("probe.trs", {}, X, TWO | {"X": np.arange(600)[:, None] % 3}),
    ("probe.ets", {}, X, TWO | {"y": np.arange(600)[:, None] // 200}),
    ("prefixed", {}, X, THREE),
    ("prefixed", {"x": "2020.01.01-00.00.00_traces"}, X, THREE),
    ("shards", {}, X, {"plaintext": PLAIN}),
    ("shards", {"x": "traces_1"}, X[200:400], {"plaintext": PLAIN[200:400]}),
    ("bytes_first.npz", {}, X, THREE),
    ("each_npy", SIDE, FEW, {"plaintext": FEW_PLAIN}),
    ("each_npy/*.npy", SIDE, FEW, {"plaintext": FEW_PLAIN}),
    ("each_csv", {}, np.trunc(FEW * 100), NAMED),
    ("each_csv/*.csv", {}, np.trunc(FEW * 100), NAMED),
    ("scope_mat", {}, X[:60], {}),
    ("scope_mat/*.mat", SIDE, X[:60], {"plaintext": FEW_PLAIN}),
    ("a_dataset_each.h5", SIDE, np.trunc(X[:60] * 100), {"plaintext": FEW_PLAIN}),
    ("capture.db", {}, (X * 100 + 2000).astype("u2"), THREE),
    ("capture.db", {"dtype": "u1"}, (X * 100 + 2000).astype("<u2").view("u1"), THREE),
    ("raw_int16.bin", {"dtype": "int16", "width": 40}, np.trunc(X * 100), {}),
    ("linked.h5", {}, X, TWO),
    ("soft.h5", {}, X, TWO),
    ("blosc.h5", {}, np.round(X), TWO),
    ("columns.mat", {}, X, {"plaintext": PLAIN}),
    ("side.mat", {"fields": {"plaintext": "side_plain.npy"}}, X, {"plaintext": PLAIN}),
    ("cells73.mat", {}, X, {"plaintext": PLAIN}),
    ("header_key.ets", {}, X, TWO),
    ("twice.cwp", {}, X, THREE),
    ("one_lost.cwp", {}, X, TWO),
]


def check(data, x, /, **fields):
    travelled = pickle.loads(pickle.dumps(data.x))
    assert np.array_equal(travelled, x)
    assert np.array_equal(travelled[[2, 0], 3:6], x[[2, 0], 3:6])
    for name, values in fields.items():
        assert np.array_equal(data.fields[name], values), name


@pytest.mark.parametrize(("path", "options", "x", "fields"), LAYOUTS, ids=[entry[0] for entry in LAYOUTS])
def test_layouts(lab, path, options, x, fields):
    check(data := ib.load(path, **options), x, **fields)
    assert data.targets == ()
    assert "damaged" not in " ".join(data.notes)


@pytest.mark.parametrize(("path", "fields"), [("suffixed", {}), ("attacking.h5", SLICES)])
def test_parts_under_other_names(lab, path, fields):
    data = ib.load(path, fields=fields)
    for part, rows in ((data, 600), (data.test, 200)):
        x, plain, _, keys = lab_files.capture(rows, seed=rows)
        check(part, x, plaintext=plain, key=keys)


def test_images_along_the_last_axis(lab):
    data, (images, labels) = ib.load("digits_last.mat"), lab_files.pictures()
    check(data, images.reshape(40, -1), y=labels + 1)
    assert (data.x.item_shape, data.scale) == ((32, 32, 3), 255)


def test_a_result_names_the_arrays_that_it_used(lab, tmp_path):
    named = ib.snr(ib.load("suffixed")).to_dict()["settings"]["data"]
    assert (named["values"], named["labels"]) == ("profiling_traces_DEMO", ["profiling_labels_DEMO"])
    np.save(tmp_path / "groups.npy", np.arange(600) % 2)
    named = ib.load("soft.h5", x="channel_a", y=tmp_path / "groups.npy").describe()
    assert (named["values"], named["labels"]) == ("channel_a", [str(tmp_path / "groups.npy")])


@pytest.mark.parametrize(
    ("path", "note"),
    [("one_lost.cwp", "'ciphertext' was not recorded"), ("stopped.trs", "holds 599 and part")],
)
def test_what_is_left_out_is_named(lab, path, note):
    assert note in ib.load(path).notes[0]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("virtual_lost.h5", {}, "gone.h5, which is missing"),
        ("raw_int16.bin", {}, "--dtype int16 --width"),
        ("raw_int16.bin", {"dtype": "int16"}, "both --dtype and --width"),
        ("raw_int16.bin", {"dtype": "int16", "width": 41}, "no whole number of traces"),
        ("raw_int16.bin", {"dtype": "float", "width": 40}, "no type of sample"),
        ("part.h5", {"dtype": "int16", "width": 4}, "its own type"),
        ("blob.trs", {"fields": {"key": "data[40:56]"}}, "0:48"),
        ("blob.trs", {"fields": {"key": "blob[0:16]"}}, "The fields are: data"),
        ("one_lost.cwp", {"target": "ciphertext[0]"}, "not recorded"),
    ],
)
def test_the_true_cause_is_named(lab, path, options, message):
    with pytest.raises(ib.DataError, match=message) as refusal:
        ib.load(path, **options)
    assert "damaged" not in str(refusal.value) and "CIFAR" not in str(refusal.value)


def test_the_command_line_takes_raw_files_and_slices(lab, cli):
    target = "--target", "hw(sbox(plaintext[0] ^ key[0]))", "--json"
    raw = "raw_int16.bin", "--dtype", "int16", "--width", 40, "--field", "plaintext=side_plain.npy"
    assert cli("snr", *raw, "--field", f"key={bytes(KEY).hex()}", *target).exit_code == 0
    shown = cli("snr", "blob.trs", "--field", "plaintext=data[:16]", "--field", "key=data[32:48]", *target)
    assert "key=data[32:48]" in shown.stdout


@pytest.mark.usefixtures("here")
class TestSeries:
    @pytest.fixture
    def files(self):
        Path("run").mkdir()
        for row in range(12):
            np.save(f"run/t{row}.npy", X[row])
        return [f"run/t{row}.npy" for row in range(12)]

    def test_the_order_is_that_of_the_numbers_unless_the_user_chose_one(self, files):
        for paths in (
            "run",
            "run/*.npy",
            files,
            sorted(files),
            sorted(files, key=lambda name: name.replace(".", "")),
        ):
            check(ib.load(paths), X[:12])
        check(data := ib.load(files[::-1]), X[11::-1])
        assert "order given" in data.notes[-1]

    def test_fields_beside_the_traces(self, files):
        for row in range(12):
            np.save(f"run/pt_{row}.npy", PLAIN[row])
        np.save("run/labels.npy", np.arange(12) % 3)
        Path("run/key.txt").write_text(bytes(KEY).hex(" "))
        Path("run/log.txt").write_text("Monday")
        check(data := ib.load("run"), X[:12], plaintext=PLAIN[:12], key=KEYS[:12], labels=np.arange(12) % 3)
        assert "not read: log.txt" in data.notes[-1]
        Path("run/pt_4.npy").unlink()
        with pytest.raises(ib.DataError, match="only one of the two has the number 4"):
            ib.load("run")

    def test_a_gap_and_an_odd_file_are_named(self, files):
        Path(files[5]).unlink()
        assert "gaps, the first at 5" in ib.load("run").notes[1]
        np.save(files[5], X[5].astype(">f4"))
        check(ib.load("run"), X[:12])
        np.save(files[5], X[5, :39])
        with pytest.raises(ib.DataError, match=r"t5\.npy holds 39 values"):
            ib.load("run").x.read()

    def test_channels_are_never_pooled(self):
        for row in range(4):
            for channel in (1, 2):
                Path(f"C{channel}Trace{row:05}.trc").write_bytes(
                    lab_files.lecroy_bytes(PLAIN[row + channel][None] // 2)
                )
        with pytest.raises(ib.DataError, match=r"--x: C1Trace/traces .*C2Trace/traces"):
            ib.load(".")
        with pytest.raises(ib.DataError, match="several channels"):
            ib.load("*.trc")
        check(ib.load(".", x="C2Trace/traces"), PLAIN[2:6] // 2 / 2 - 2)

    def test_exports_with_a_time_column_and_two_channels(self):
        for row in range(5):
            columns = {"TIME": np.arange(40) * 1e-9, "CH1": X[row], "CH2": X[row + 5]}
            order = ["TIME", "CH2", "CH1"] if row == 3 else list(columns)
            table = np.column_stack([columns[name] for name in order])
            np.savetxt(
                f"s{row}.csv", table, delimiter=",", header=f"Shot,{row}\n{','.join(order)}", comments=""
            )
        check(ib.load(".", x="CH2"), X[5:10])
        with pytest.raises(ib.DataError, match=r"--x: CH1 \(5 x 40\), CH2"):
            ib.load(".")

    def test_a_record_a_file_and_a_group_a_trace(self):
        with h5py.File("groups.h5", "w") as file:
            for row in range(11):
                np.savez(f"shot_label={row % 2}_{row}.npz", wave=X[row], textin=PLAIN[row])
                file[f"shot {row}/power"] = X[row]
                file[f"shot {row}"].attrs["plaintext"] = bytes(PLAIN[row]).hex()
        check(ib.load("groups.h5"), X[:11], plaintext=PLAIN[:11])
        check(ib.load("."), X[:11], plaintext=PLAIN[:11], label=np.arange(11) % 2)

    def test_numbered_arrays_that_are_no_batches(self):
        np.savez("features.npz", f1=X[:, 0], f2=X[:, 1], f3=X[:, 2], labels=np.arange(600) % 2)
        for name, values in {"probe_1": X, "probe_2": -X, "plaintext": PLAIN}.items():
            np.save(name, values)
        for path in ("features.npz", "."):
            with pytest.raises(ib.DataError, match="--x"):
                ib.load(path)
        check(ib.load(".", x="probe_2"), -X, plaintext=PLAIN)

    def test_numbered_fields_are_no_traces(self):
        np.savez("a.npz", power=X, **{f"byte{byte}": PLAIN[:, byte] for byte in range(16)})
        check(ib.load("a.npz"), X, byte3=PLAIN[:, 3])
        for batch in range(3):
            np.save(f"em_{batch}.npy", X[200 * batch :][:200])
            np.save(f"group_{batch}.npy", PLAIN[200 * batch :][:200, 0])
        check(ib.load("."), X, group=PLAIN[:, 0])

    def test_names_without_numbers_give_no_order(self):
        for row in range(9):
            np.save(f"pt_{bytes(PLAIN[row]).hex()}_trace.npy", X[row][:, None])
        order = np.argsort([bytes(row).hex() for row in PLAIN[:9]])
        check(ib.load("."), X[order], plaintext=PLAIN[order])
        with pytest.raises(ib.DataError, match="no running number"):
            ib.load(".", y=np.arange(9) % 2)

    def test_batches_in_other_formats_and_with_a_key_each(self):
        Path("arrays").mkdir()
        for batch in range(12):
            rows = slice(50 * batch, 50 * batch + 50)
            np.savez(f"part{batch}.npz", traces=X[rows], plaintext=PLAIN[rows])
            for name, values in {"traces": X[rows], "labels": PLAIN[rows, 0], "key": KEY + batch}.items():
                np.save(f"arrays/{batch}_{name}.npy", values)
        check(ib.load("."), X, plaintext=PLAIN)
        check(ib.load("arrays"), X, labels=PLAIN[:, 0], key=KEYS + np.arange(600)[:, None] // 50)

    def test_batches_of_one_sample_are_told_by_their_labels(self):
        np.save("a.npy", X[:300, 0])
        np.save("b.npy", X[300:, 0])
        assert np.array_equal(ib.load(["a.npy", "b.npy"], y=np.arange(600) % 2).x, X[:, :1])

    def test_two_sets_in_one_folder_keep_their_own_fields(self):
        for name, rows in (("lab3_3", slice(300)), ("lab4_1", slice(300, None))):
            np.save(f"{name}_traces.npy", X[rows])
            np.save(f"{name}_textin.npy", PLAIN[rows])
        with pytest.raises(ib.DataError, match="--x"):
            ib.load(".")
        check(ib.load(".", x="lab4_1_traces"), X[300:], plaintext=PLAIN[300:])


@pytest.mark.usefixtures("here")
class TestHdf5:
    def test_a_broken_link_never_lets_another_array_stand_in(self, lab_folder):
        shutil.copy(lab_folder / "linked.h5", ".")
        with pytest.raises(ib.DataError, match=r"link to 'traces' in part\.h5, which is missing"):
            ib.load("linked.h5")
        assert "part.h5" in ib.load("linked.h5", x="settings").notes[0]

    def test_links_in_circles_and_to_the_same_array(self):
        with h5py.File("a.h5", "w") as file:
            file["run/traces"] = X
            file["latest"], file["run/up"], file["run/self"] = h5py.SoftLink("/run"), file["/"], file["run"]
        check(ib.load("a.h5"), X)

    def test_a_whole_virtual_array_is_found_from_any_folder(self, lab_folder):
        Path("deep").mkdir()
        for name in ("virtual_lost.h5", "part.h5"):
            shutil.copy(lab_folder / name, "deep")
        shutil.copy("deep/part.h5", "deep/gone.h5")
        check(data := ib.load("deep/virtual_lost.h5"), X)
        assert os.path.join("deep", "gone.h5") in data.files  # noqa: PTH118

    @pytest.mark.parametrize("name", ["a.h5", "a.dat", "a.bin"])
    def test_a_user_block(self, name):
        with h5py.File(name, "w", userblock_size=2048) as file:
            file["traces"] = X
        check(ib.load(name), X)

    def test_a_file_that_is_open_for_writing(self):
        code = "import h5py; file = h5py.File('a.h5', 'w'); file.flush(); print(flush=True); input()"
        with subprocess.Popen(
            [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as writer:
            writer.stdout.readline()
            with pytest.raises(ib.DataError, match="open for writing"):
                ib.load("a.h5")
            writer.communicate(b"\n")
        with h5py.File("b.h5", "w") as file:
            file["traces"] = X[:5]
            check(ib.load("b.h5"), X[:5])

    def test_a_missing_filter_is_named(self, lab_folder, monkeypatch):
        def absent(*_):
            raise MissingExtraError

        monkeypatch.setattr(outside, "import_extra", absent)
        monkeypatch.setattr(h5py.h5z, "filter_avail", lambda code: code != 32001)
        with pytest.raises(ib.DataError, match=r"filter 32001 \(blosc\), which the 'formats' extra"):
            ib.load(lab_folder / "blosc.h5")


def test_an_array_that_cannot_be_read_is_never_replaced_by_another(here):
    ragged = np.array([X[0], X[1, :9]], object)
    np.savez("a.npz", traces=ragged, settings=X[:2])
    scipy.io.savemat("a.mat", {"traces": ragged, "settings": X[:2]})
    for name, message in (("a.npz", "pickled"), ("a.mat", "differ in size")):
        with pytest.raises(ib.DataError, match=f"'traces' of {name} .*{message}"):
            ib.load(name)


def test_sqlite_with_deleted_rows_a_lost_ciphertext_and_a_short_wave(here, lab_folder):
    shutil.copy(lab_folder / "capture.db", ".")
    with closing(sqlite3.connect("capture.db", isolation_level=None)) as database:
        database.execute("delete from traces where trace_id % 2 = 0")
        database.execute("update traces set ciphertext = null where trace_id = 7")
        check(data := ib.load("capture.db"), (X[::2] * 100 + 2000).astype("u2"), plaintext=PLAIN[::2])
        assert "'ciphertext' is missing, or has another length, in row 3" in data.notes[1]
        database.execute("update traces set wave = x'0000' where trace_id = 9")
        with pytest.raises(ib.DataError, match=r"row 4 .* has 2 bytes"):
            ib.load("capture.db")


def test_sound_files_that_cannot_be_read_are_not_called_damaged(here):
    np.savez("plain.npz", traces=X)
    content = bytearray(Path("plain.npz").read_bytes())
    content[content.rindex(b"PK\1\2") + 8] |= 1
    Path("locked.npz").write_bytes(content)
    assert zipfile.is_zipfile("locked.npz")
    Path("page.h5").write_text("<!DOCTYPE html><html>Sign in</html>")
    Path("octave.mat").write_text("# Created by Octave 9\n# name: x\n")
    for name, cause in (
        ("locked.npz", "encrypted"),
        ("page.h5", "web page"),
        ("octave.mat", "Octave's text"),
    ):
        with pytest.raises(ib.DataError, match=cause) as refusal:
            ib.load(name)
        assert "damaged" not in str(refusal.value)


def test_a_table_that_a_target_calls_is_no_metadata(here):
    np.savez("a.npz", traces=X[:256], plaintext=PLAIN[:256], box=lab_files.SBOX)
    np.savetxt("box.csv", lab_files.SBOX.reshape(16, 16), "%d", ",")
    for fields in ({}, {"box": "box.csv"}):
        data = ib.load("a.npz", fields=fields, target="box(plaintext[0])")
        assert np.array_equal(data.y, lab_files.SBOX[PLAIN[:256, 0]])


def test_a_key_that_the_test_traces_take_over_is_noted(lab):
    options = {"fields": {"key": KEY}, "target": "key[0] ^ plaintext[0]"}
    assert (
        "assumed to have that of the training"
        in ib.load("shards", test="columns.mat", **options).test.notes[-1]
    )
    assert not any("assumed" in note for note in ib.load("shards", test="soft.h5", **options).test.notes)


def test_a_counter_in_hex_loses_no_trace(tmp_path):
    x = np.random.default_rng(0).normal(size=(24, 50))
    for number, trace in enumerate(x):
        np.save(tmp_path / f"trace_{number:04x}.npy", trace)
    np.testing.assert_array_equal(ib.load(tmp_path).x.read(), x)


def test_a_file_a_trace_with_decimal_commas(tmp_path):
    x = np.random.default_rng(0).normal(size=(6, 50)).round(4)
    for number, trace in enumerate(x):
        (tmp_path / f"t{number}.csv").write_text(
            "".join(f"{value:.4f}\n" for value in trace).replace(".", ",")
        )
    np.testing.assert_allclose(ib.load(tmp_path).x.read(), x, rtol=1e-6)


def test_dates_with_the_year_last_are_not_matched_with_rows(tmp_path):
    for day in "31122026", "01012027":
        for hour in range(10, 16):
            np.save(tmp_path / f"tr_{day}_{hour}0000.npy", np.arange(50.0) * hour)
    with pytest.raises(ib.DataError, match="no running number"):
        ib.load(tmp_path, fields={"plaintext": np.zeros((12, 16), "u1")})


def save_each(files, rows=FEW):
    Path("each").mkdir()
    for file, row in zip(files, rows, strict=False):
        (np.save if file.endswith(".npy") else np.savetxt)(f"each/{file}", row)


@pytest.mark.parametrize("path", ["each", "each/*"])
@pytest.mark.parametrize("suffix", ["npy", "csv"])
@pytest.mark.parametrize(("form", "numbers"), [(" ({})", range(1, 12)), (" ({})", [2, 3]), ("({})", [1, 2])])
def test_the_unnumbered_file_comes_before_its_copies(here, path, suffix, form, numbers):
    save_each([f"trace.{suffix}", *(f"trace{form.format(number)}.{suffix}" for number in numbers)])
    check(data := ib.load(path), FEW[: len(numbers) + 1])
    assert not any("gaps" in note or "not read" in note for note in data.notes)


@pytest.mark.parametrize("options", [{}, {"x": "traces", "y": "labels"}])
def test_batches_that_are_numbered_as_copies(here, options):
    labels = np.arange(600) % 7
    files = [f"{name}{copy}.npy" for name in ("traces", "labels") for copy in ("", " (1)", " (2)")]
    save_each(files, [*np.split(X, 3), *np.split(labels, 3)])
    check(data := ib.load("each", **options), X)
    assert np.array_equal(data.y, labels)


@pytest.mark.parametrize("suffix", ["npy", "csv"])
@pytest.mark.parametrize("odd", ["trace", "Trace_4", "trace-4", "trace_2 (1)", "trace_2 - Copy"])
def test_a_file_without_a_place_in_its_series_is_refused(here, suffix, odd):
    save_each([f"{stem}.{suffix}" for stem in ("trace_1", "trace_2", "trace_3", odd)])
    with pytest.raises(ib.DataError, match="no place in their order") as refusal:
        ib.load("each")
    assert f"'{odd}" in str(refusal.value)


@pytest.mark.parametrize(
    ("stems", "rows", "read"),
    [(["trace_1", "trace_2", "trace_3", "retry"], FEW, FEW[:3]), (["traces", "traces_2"], [X, FEW], X)],
)
def test_an_array_like_the_traces_is_named_if_it_is_not_read(here, stems, rows, read):
    save_each([f"{stem}.npy" for stem in stems], rows)
    check(data := ib.load("each"), read)
    assert f"not used as values: {stems[-1]} (" in data.notes[-1]
