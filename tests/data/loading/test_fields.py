"""No byte of a block is lost or moved, and arrays are found by the roles in their names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import lab_files
from oracles.lab_files import KEY

import infobound as ib

pytestmark = pytest.mark.usefixtures("here")

X, PLAIN, CIPHER, KEYS = lab_files.capture(150)


def table(change=lambda rows: None):
    rows = [[f"pt_{byte}" for byte in range(16)], *PLAIN.astype(str).tolist()]
    change(rows)
    Path("pt.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    wide = [[*row, *more] for row, more in zip(rows, [["a", "b"], *X[:, :2].astype(str)], strict=True)]
    Path("all.csv").write_text("".join(",".join(row) + "\n" for row in wide))
    return [lambda: ib.load(X, fields={"plaintext": "pt.csv"}), lambda: ib.load("all.csv")]


def cell(row, column, form):
    return lambda rows: rows[row + 1].__setitem__(column, form.format(PLAIN[row, column]))


@pytest.mark.parametrize("form", ["{:.2E}", "{:.18e}", "{:.1f}", "+{}", "{:04}", " {} "])
@pytest.mark.parametrize(("row", "column"), [(0, 0), (140, 7), (3, 15)])
def test_a_byte_may_be_spelled_as_any_number(row, column, form):
    for load in table(cell(row, column, form)):
        assert np.array_equal(load().fields["plaintext"], PLAIN)


@pytest.mark.parametrize("form", ["{}.5", "", "N/A", "0x{:02x}", "{}?"])
@pytest.mark.parametrize(("row", "column"), [(0, 0), (140, 7)])
def test_a_cell_that_is_no_byte_is_named(row, column, form):
    for load in table(cell(row, column, form)):
        with pytest.raises(ib.DataError, match=f"column 'pt_{column}'"):
            load()


def test_a_lost_column_shifts_no_other():
    def empty(rows):
        for row in rows[1:]:
            row[0] = ""

    for change, message in (
        (empty, "no value in the column 'pt_0'"),
        (lambda rows: [row.pop(4) for row in rows], "from 'pt_3' to 'pt_5'"),
        (lambda rows: rows[0].__setitem__(4, "pt3"), "from 'pt3' to 'pt_3'"),
        (lambda rows: rows[0].__setitem__(0, "p_0"), "15 columns"),
    ):
        for load in table(change):
            with pytest.raises(ib.DataError, match=message):
                load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pd.DataFrame(PLAIN).to_csv(header=False), "17 columns"),
        (
            pd.DataFrame(PLAIN).assign(**{"4": ""}).drop(columns=4).to_csv(header=False, index=False),
            "15 columns",
        ),
        (
            pd.DataFrame({"plaintext": "", "ct": [bytes(row).hex() for row in CIPHER]}).to_csv(),
            "none for 'plaintext'",
        ),
        (",".join(f"pt_{byte}" for byte in range(16)), "holds text"),
    ],
    ids=["row numbers", "an empty column", "another block", "a header alone"],
)
def test_nothing_else_passes_for_the_plaintext(text, message):
    Path("pt.csv").write_text(text)
    with pytest.raises(ib.DataError, match=message):
        ib.load(X, fields={"plaintext": "pt.csv"})


def test_the_other_columns_of_a_side_file_are_named():
    pd.DataFrame({"label": PLAIN[:, 0] % 2, "board": PLAIN[:, 1]}).to_csv("y.csv", index=False)
    assert "without board" in ib.load(X, y="y.csv").notes[-1]


def test_bytes_that_became_floats_are_a_field_and_measurements_are_none():
    frame = pd.DataFrame(PLAIN).add_prefix("pt_").astype({"pt_0": float}).assign(a=X[:, 0])
    frame.to_parquet("t.parquet")
    for source in (frame, "t.parquet", frame.astype(float)):
        assert np.array_equal((data := ib.load(source)).fields["plaintext"], PLAIN) and data.columns == ("a",)
    assert ib.load(pd.DataFrame({"pt_1": X[:, 0], "pt_2": X[:, 1]})).columns == ("pt_1", "pt_2")


@pytest.mark.parametrize("form", [bytes, bytearray, lambda row: bytes(row).hex().encode()])
def test_a_column_of_raw_bytes(form):
    frame = pd.DataFrame({"plaintext": list(map(form, PLAIN)), "a": X[:, 0]})
    frame.to_parquet("t.parquet")
    for source in (frame, "t.parquet"):
        assert np.array_equal(ib.load(source).fields["plaintext"], PLAIN)
    frame.loc[9, "plaintext"] = frame.plaintext[9][:-2]
    with pytest.raises(ib.DataError, match=r"Row 9 of 'plaintext' .* 16 bytes"):
        ib.load(frame)


def test_a_block_that_a_spreadsheet_took_for_a_number_is_named():
    blocks = [bytes(row).hex() for row in PLAIN]
    Path("pt.csv").write_text("\n".join(["plaintext", *blocks[:120], "1.23E+31", *blocks[121:]]))
    with pytest.raises(ib.DataError, match="Row 120 of 'plaintext'"):
        ib.load(X, fields={"plaintext": "pt.csv"})


def folder(**arrays):
    for name, values in arrays.items():
        np.save(name, values)


@pytest.mark.parametrize(
    "stems",
    [
        ("day2_em_traces", "day2_plaintexts", "day2_key"),
        ("day2_em_traces", "plaintext", "key"),
        ("scope traces (raw)", "aes_textin_random", "secret-key-128"),
        ("traces", "day2_pt", "device_key"),
        ("day2_em_traces", "day2_em_plaintexts", "day2_key"),
    ],
)
def test_roles_among_other_words(stems):
    arrays = dict(zip(stems, (X, PLAIN, KEY), strict=True))
    folder(**arrays)
    for source in (".", arrays):
        data = ib.load(source, target="plaintext[0] ^ key[0]")
        assert np.array_equal(data.x, X) and np.array_equal(data.y, PLAIN[:, 0] ^ KEY[0])


def test_two_probes_share_their_fields_and_two_days_do_not():
    folder(
        mon_em_traces=X, mon_power_traces=-X, mon_plaintexts=PLAIN, tue_em_traces=X + 1, tue_plaintexts=CIPHER
    )
    Path("lab_key.txt").write_text(bytes(KEY).hex())
    with pytest.raises(ib.DataError, match="--x"):
        ib.load(".")
    for name, x, plaintext in (("mon_power_traces", -X, PLAIN), ("tue_em_traces", X + 1, CIPHER)):
        data = ib.load(".", x=name)
        assert np.array_equal(data.x, x) and np.array_equal(data.fields["plaintext"], plaintext)
        assert np.array_equal(data.fields["key"], KEYS)


@pytest.mark.parametrize(
    "others",
    [
        {"last_round_key": KEY},
        {"day1_plaintexts": PLAIN},
        {"masked_plaintexts": PLAIN},
        {"fixed_plaintext": PLAIN[0]},
        {"board_key": KEY, "host_key": KEY},
        {"predicted_labels": PLAIN[:, 0]},
    ],
)
def test_an_array_that_may_be_something_else_keeps_its_own_name(others):
    data = ib.load({"day2_em_traces": X, **others})
    assert set(data.fields) == set(others) and data.targets == ()


def test_a_mistyped_key_is_not_repeated():
    with pytest.raises(ib.DataError, match=r"^The field 'key' is '.withheld.', which is neither") as error:
        ib.load(np.zeros((20, 3)), fields={"key": "43,126,21,22,40,174,210,166"})
    assert "126" not in str(error.value)


@pytest.mark.parametrize("text", [f"key = {'2b' * 16}", "2b" * 15 + "2"])
def test_a_key_file_of_other_text_is_named(tmp_path, text):
    np.save(tmp_path / "traces.npy", np.zeros((20, 3)))
    (tmp_path / "key.txt").write_text(text)
    with pytest.raises(ib.DataError, match=r"key\.txt holds text, but 'key' needs numbers, or hex"):
        ib.load(tmp_path)


def test_a_file_called_output_may_hold_text(tmp_path):
    np.save(tmp_path / "traces.npy", np.ones((3, 5)))
    (tmp_path / "output.txt").write_text("ok\nfail\nok\n")
    assert ib.load(tmp_path).x.shape == (3, 5)
