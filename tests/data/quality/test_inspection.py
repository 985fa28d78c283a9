import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import infobound as ib

pytestmark = pytest.mark.usefixtures("here")

KEY = "2b7e151628aed2a6abf7158809cf4f3c"


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    return {
        "traces": random.normal(500, 30, (400, 40)).round().astype(np.int16),
        "labels": np.arange(400) % 4,
        "plaintext": random.integers(0, 256, (400, 16), np.uint8),
    }


def findings(arrays, **options):
    np.savez("set.npz", **arrays)
    return "\n".join(ib.inspect("set.npz", **options).findings)


def test_clean_data_has_no_findings(arrays):
    assert findings(arrays, test_rows="200:") == ""
    result = ib.inspect("set.npz", test_rows="300:")
    (record,) = json.loads(result.to_json())["results"]
    assert record["arrays"][0] == {"name": "traces", "shape": [400, 40], "type": "int16"}
    assert record["class_counts"] == [
        {"target": "labels", "classes": [0, 1, 2, 3], "counts": [75] * 4, "test_counts": [25] * 4}
    ]
    assert record["next_command"] == "infobound bounds set.npz --test-rows 300:"


@pytest.mark.parametrize(
    ("place", "value", "expected"),
    [
        (np.s_[398:], 0, "padding is left out: rows 398:400"),
        (np.s_[7], 0, "All-zero rows: 1 (7)"),
        (np.s_[:, 3:5], 1023, "Constant samples: 2 (3:5)"),
        (np.s_[::8, 9], 1023, "Clipping: 50 values sit at the highest level, 1023, in the samples 9"),
        (np.s_[5, 6], np.nan, "Not finite: 1 of the values, the first at row 5, column 6"),
    ],
)
def test_each_fault_in_the_values_is_found_alone(arrays, place, value, expected):
    arrays["traces"] = arrays["traces"].astype(type(value))
    arrays["traces"][place] = value
    (finding,) = findings(arrays).splitlines()
    assert expected in finding


def test_the_survey_merges_its_chunks(arrays, monkeypatch):
    arrays["traces"] = arrays["traces"].clip(440)
    whole = findings(arrays)
    assert f"Clipping: {np.count_nonzero(arrays['traces'] == 440)} values sit at the lowest" in whole
    monkeypatch.setattr(
        "infobound.data.matrix.Matrix.chunks", lambda x, *_: [slice(r, r + 1) for r in range(len(x))]
    )
    assert findings(arrays) == whole


def test_duplicates_within_and_across_parts(arrays):
    arrays["traces"][[9, 350]] = arrays["traces"][2]
    found = findings(arrays, test_rows="300:")
    assert "1 of the rows repeat an earlier one (9). The label differs in 1" in found
    assert "1 of the test rows are also training rows (350)" in found


def test_drift_lengths_classes_and_a_shared_key(arrays):
    np.savez("attack.npz", traces=arrays["traces"][:, :35] - 30000, labels=arrays["labels"] + 1)
    arrays["labels"][0] = 9
    found = findings(arrays, test="attack.npz", fields={"key": KEY})
    for expected in (
        "drift",
        "40 samples in training and 35",
        "rows of 9",
        "has 4 only in the test",
        "One key",
    ):
        assert expected in found


def test_a_key_is_shown_on_the_terminal_but_never_saved(arrays, cli):
    findings(arrays)
    arguments = "inspect", "set.npz", "--field", f"key={KEY}"
    assert f"infobound bounds set.npz --field key={KEY}" in cli(*arguments).stdout
    saved = cli(*arguments, "--json", "--report", "page.html").stdout + Path("page.html").read_text()
    assert KEY not in saved + repr(ib.inspect("set.npz", fields={"key": KEY}))
    assert "$INFOBOUND_KEY" in saved


def test_without_labels_it_says_what_to_add(test_data):
    result = ib.inspect(test_data / "traces/matlab73.mat")
    assert result.next_command is None
    assert "--y" in result.findings[-1]


@pytest.fixture
def quick_bounds(monkeypatch):
    """The commands are parsed and their data is loaded in full. Only the fits are left out."""

    def bounds(data, *_, **__):
        assert all(len(target.observed[0]) > 1 for target in data.require_targets())
        return ib.inspect(data.x[:20])

    monkeypatch.setattr(ib, "information_bounds", bounds)


def run_as_printed(cli, *arguments):
    run = cli("inspect", *arguments)
    commands = [line.strip() for line in run.stdout.splitlines() if line.strip().startswith("infobound ")]
    assert run.exit_code == 0
    for command in commands:
        run = cli(*shlex.split(command)[1:])
        assert run.exit_code == 0, (command, run.stderr)
    return commands


def test_commands_for_plain_files_work_as_printed(arrays, cli, quick_bounds):
    np.save("it's run 1_traces.npy", arrays["traces"])
    np.save("it's run 1_textin.npy", arrays["plaintext"])
    assert "1_textin.npy" in run_as_printed(cli, "it's run 1_traces.npy")[0]
    np.savez("two.npz", em=arrays["traces"], power=arrays["traces"][:, :9])
    assert run_as_printed(cli, "two.npz") == ["infobound inspect two.npz --x em"]
    np.savez("images.npz", x=arrays["traces"].astype(np.uint8).reshape(400, 5, 8), y=arrays["labels"])
    assert run_as_printed(cli, "images.npz") == ["infobound floor images.npz --classes 0,1 --scale 255"]


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("layouts/ascad_layout.h5", ":1000", "hw(sbox(plaintext ^ key))"),
        ("dpa_v2_sub.ets", ":600", "shift_rows(ciphertext)"),
        ("chipwhisperer", ":", "hw(sbox(plaintext ^ key))"),
        ("90x500xfloat.trs", ":", "data[0]"),
    ],
)
def test_commands_for_real_files_work_as_printed(test_data, cli, quick_bounds, name, rows, expected):
    assert expected in " ".join(run_as_printed(cli, test_data / "traces" / name, "--rows", rows))


@pytest.mark.parametrize(
    ("plaintext", "key", "expected"),
    [(16, 32, "key[:16]"), (4, 16, "key[:4]"), (4, 32, "key[:4]"), (8, 8, "key")],
)
def test_the_usual_target_takes_as_much_of_the_key_as_of_the_plaintext(arrays, plaintext, key, expected):
    np.savez(
        "set.npz", traces=arrays["traces"], plaintext=arrays["plaintext"][:, :plaintext], key=np.arange(key)
    )
    assert ib.inspect("set.npz").next_command.endswith(f'"hw(sbox(plaintext ^ {expected}))"')


def test_a_note_is_no_finding_for_its_words(arrays):
    assert findings(arrays | {"padding": np.arange(7)}) == ""


def test_no_input_is_changed(test_data):
    shutil.copytree(test_data / "traces", "traces")
    before = {file: file.stat().st_mtime_ns for file in Path("traces").rglob("*")}
    for path in [*Path("traces").glob("*.*"), *Path("traces").glob("layouts/*"), "traces/chipwhisperer"]:
        assert ib.inspect(path).arrays
    assert {file: file.stat().st_mtime_ns for file in Path("traces").rglob("*")} == before
