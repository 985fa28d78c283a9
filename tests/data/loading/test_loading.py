import pickle

import h5py
import numpy as np
import pytest

import infobound as ib
from infobound.data.targets.ciphers import aes

TARGET = "sbox(plaintext[0] ^ key[0])"


@pytest.fixture
def files(here, capture):
    np.save("traces.npy", capture.traces)
    np.save("textin.npy", capture.plaintext)
    np.save("labels.npy", capture.labels)
    np.savez("set.npz", traces=capture.traces, labels=capture.labels, plaintext=capture.plaintext)


pytestmark = pytest.mark.usefixtures("files")


@pytest.mark.parametrize(
    "spell", [bytes, bytes.hex, lambda k: "0x" + k.hex().upper(), lambda k: k.hex(" "), list]
)
def test_fields_from_files_and_hex(capture, spell):
    data = ib.load(
        "traces.npy", target=TARGET, fields={"plaintext": "textin.npy", "key": spell(capture.key.tobytes())}
    )
    assert np.array_equal(data.y, aes.SBOX[capture.plaintext[:, 0] ^ 100])
    assert data.files == ("traces.npy", "textin.npy")


def test_a_key_is_a_constant_even_beside_sixteen_traces(capture):
    np.savez("16.npz", traces=capture.traces[:16], key=capture.key)
    assert ib.load("16.npz").fields["key"].tolist() == [capture.key.tolist()] * 16


def test_labels_by_name_file_or_array(capture):
    np.savez("other.npz", power=capture.traces, Kind=capture.labels, hot=np.eye(3)[capture.labels])
    for path, options in [
        ("set.npz", {}),
        ("other.npz", {"y": "kind", "x": "POWER"}),
        ("other.npz", {"y": "hot"}),
        ("traces.npy", {"y": "labels.npy"}),
        ("traces.npy", {"y": capture.labels}),
        (".", {}),
    ]:
        data = ib.load(path, **options)
        assert np.array_equal(data.y, capture.labels)
        assert np.array_equal(data.x, capture.traces)


@pytest.mark.parametrize("labels", [[-1, 1, 0], [2.0, 0.0, 1.0], ["cat", "dog", "é"], [b"a", b"b", b"c"]])
def test_negative_float_and_text_labels(capture, labels):
    np.savez("odd.npz", x=capture.traces, y=np.array(labels)[capture.labels])
    expected = [label.decode() if isinstance(label, bytes) else label for label in labels]
    assert ib.load("odd.npz").y[:3].tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paths": "nothing.npy"}, "no file or folder nothing.npy"),
        ({"paths": ["set.npz", "./set.npz"]}, "named twice"),
        ({"paths": ["traces.npy", "labels.npy"]}, "after --y"),
        ({"x": "waves"}, r"no array 'waves' in set.npz. It holds: traces \(60 x 40\)"),
        ({"y": "kind"}, "no labels 'kind'"),
        ({"y": np.full(60, 0.5)}, "0.5 at row 0"),
        ({"y": np.zeros(59)}, "59 rows"),
        ({"fields": {"key": "2b7"}}, "neither a file"),
        ({"target": TARGET}, "--field key="),
        ({"rows": "0:61"}, "0:60"),
        ({"split": "test"}, "no test part"),
        ({"scale": 0}, "positive"),
        ({"rows": "0:50", "test_rows": "40:"}, "overlap"),
        ({"test": "set.npz"}, "overlap"),
        ({"test_rows": ":"}, "no rows to train on"),
        ({"test_fields": {"key": "00"}}, "--test"),
    ],
)
def test_bad_options_get_a_message(options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.load(**{"paths": "set.npz"} | options)


def test_two_possible_arrays_are_not_guessed_between(capture):
    np.savez("two.npz", em=capture.traces, power=capture.traces)
    with pytest.raises(ib.DataError, match=r"--x: em \(60 x 40\), power"):
        ib.load("two.npz")


def test_test_rows_come_out_of_the_training_rows(capture):
    data = ib.load("set.npz", test_rows="10:20")
    assert list(data.x.row_numbers) == [*range(10), *range(20, 60)]
    assert np.array_equal(data.y, np.delete(capture.labels, range(10, 20)))
    assert np.array_equal(data.test.x, capture.traces[10:20])
    assert len(ib.load("set.npz", rows=":5", test_rows="10:20")) == 5
    assert len(ib.load("set.npz", test="set.npz", test_rows="50:")) == 50


def test_only_constant_fields_carry_over_to_the_test_set(capture):
    np.save("attack.npy", capture.traces + 1)
    np.savez("keyed.npz", traces=capture.traces + 1, plaintext=capture.plaintext, key=capture.key + 1)
    options = {"target": TARGET, "fields": {"plaintext": "textin.npy", "key": capture.key}}

    def test_key(**more):
        return ib.load("traces.npy", **options, **more).test.fields["key"][0, 0]

    with pytest.raises(ib.DataError, match=r"In the test data.*--test-field plaintext="):
        test_key(test="attack.npy")
    assert test_key(test="attack.npy", test_fields={"plaintext": "textin.npy"}) == 100
    assert test_key(test="keyed.npz") == 101
    assert test_key(test="keyed.npz", test_fields={"key": "07" * 16}) == 7


@pytest.mark.parametrize(
    "names", [("x_train", "y_train", "x_test", "y_test"), ("train/x", "train/y", "test/x", "test/y")]
)
def test_a_files_own_split(capture, names):
    parts = capture.traces[:40], capture.labels[:40], capture.traces[40:], capture.labels[40:]
    with h5py.File("split.h5", "w") as file:
        file.update(zip(names, parts, strict=True))
    data = pickle.loads(pickle.dumps(ib.load("split.h5", rows="5:")))
    assert (len(data), data.test.y.tolist()) == (35, capture.labels[40:].tolist())
    assert ib.load("split.h5", split="train").test is None
    assert np.array_equal(ib.load("split.h5", x=names[2]).y, capture.labels[40:])
    assert np.array_equal(ib.load("split.h5", x=names[0], y=names[1]).test.y, capture.labels[40:])
    assert len(ib.load("split.h5", test="split.h5", test_rows=":7").test) == 7


def test_several_files_are_one_set(capture):
    np.savez(
        "a.npz", traces=capture.traces[:25], labels=capture.labels[:25], key=capture.key, odd=np.ones(25)
    )
    np.savez_compressed("b.npz", traces=capture.traces[25:], labels=capture.labels[25:], key=capture.key + 1)
    data = ib.load(["a.npz", "b.npz"], fields={"plaintext": "textin.npy"})
    x = pickle.loads(pickle.dumps(data.x))
    for rows in (slice(None), slice(20, 30), slice(25, 26), slice(0, 25), [59, 0, 25]):
        assert np.array_equal(x[rows, 3:9], capture.traces[rows, 3:9])
    assert data.fields["key"][24:26, 0].tolist() == [100, 101]
    assert np.array_equal(data.y, capture.labels)
    assert "'odd' is left out" in data.notes[0]


def padded(values, before, after):
    return np.pad(values, [(before, after)] + [(0, 0)] * (values.ndim - 1))


def test_padding_at_the_ends_of_each_file_is_dropped(capture):
    traces = padded(capture.traces, 2, 37)
    traces[30] = 0
    for name in ("a.npz", "b.npz"):
        np.savez(name, traces=traces, labels=padded(capture.labels, 2, 37))
    data = ib.load("a.npz")
    assert (data.x.row_numbers, data.y.tolist()) == (range(2, 62), capture.labels.tolist())
    assert data.notes == ("All-zero padding is left out: rows 0:2,62:99 of a.npz.",)
    assert ib.load("a.npz", rows=":10").x.row_numbers == range(2, 10)
    assert len(ib.load(["a.npz", "b.npz"])) == 120


def test_metadata_shows_padding_in_plain_arrays(capture):
    np.save("long.npy", padded(capture.traces[:, :3], 0, 1))
    for plaintext in ("textin.npy", padded(capture.plaintext, 0, 1)):
        data = ib.load("long.npy", fields={"plaintext": plaintext})
        assert np.array_equal(data.x, capture.traces[:, :3])
        assert "padding" in data.notes[0]


def test_zero_rows_that_may_be_data_are_kept(capture):
    labels, plaintext = padded(capture.labels, 1, 1), padded(capture.plaintext, 1, 1) + 1
    np.savez("weights.npz", traces=padded(capture.traces[:, :2], 1, 1), plaintext=plaintext)
    np.savez("black.npz", x=padded(capture.traces, 1, 1), y=labels)
    np.savez("black_square.npz", x=padded(capture.traces.reshape(60, 5, 8), 1, 1), y=labels)
    for name in ("weights.npz", "black.npz", "black_square.npz"):
        assert (len(ib.load(name)), ib.load(name).notes) == (62, ())


def test_only_zero_traces_get_a_message():
    np.savez("zero.npz", traces=np.zeros((9, 50)))
    with pytest.raises(ib.DataError, match="all zero"):
        ib.load("zero.npz")


def test_blocks_saved_as_hex_text_or_signed_bytes(capture):
    as_hex = np.array([row.tobytes().hex() for row in capture.plaintext])
    for saved in (
        as_hex,
        as_hex.astype("S"),
        capture.plaintext.view(np.int8),
        capture.plaintext.view("V16")[:, 0],
    ):
        np.savez("text.npz", traces=capture.traces, PT=saved)
        assert np.array_equal(ib.load("text.npz").fields["plaintext"], capture.plaintext)
    assert ib.load("text.npz", target="PT[1]").y.tolist() == capture.plaintext[:, 1].tolist()
