"""No output of `evaluate` holds the key, wherever it came from."""

import base64
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from oracles import captures

import infobound as ib
from infobound.results.secrets import MARK, Secrets

KEY = bytes(captures.KEY)
QUICK = "--model", "pooled", "--target", "hw(sbox(plaintext[0] ^ key[0]))"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def capture(rows=120, key=captures.KEY):
    random = np.random.default_rng(0)
    plaintext, x = captures.random_bytes(random, rows, 16), random.normal(size=(rows, 20))
    x[:, :16] += 3 * captures.HW[captures.SBOX[plaintext ^ key]]
    return x, plaintext


def shows(text, key=KEY):
    """Whether any four of its bytes in a row are there."""
    return any(key[start : start + 4].hex() in text.lower() for start in range(13))


def every_output(cli, *arguments):
    files = "--report", "page.html", "--csv", "tables.csv", "--plot", "plots.svg"
    runs = cli("evaluate", *arguments, *files), cli("evaluate", *arguments, "--json")
    assert [run.exit_code for run in runs] == [0, 0], runs[0].stderr
    texts = [text for run in runs for text in (run.stdout, run.stderr)]
    return "\n".join(texts + [Path(file).read_text() for file in files[1::2]]), json.loads(runs[1].stdout)


def test_a_key_in_the_names_of_the_files(cli):
    Path("named").mkdir()
    for row, (trace, text) in enumerate(zip(*capture(), strict=True)):
        np.save(f"named/n={row}_k={KEY.hex()}_m={bytes(text).hex()}.npy", trace)
    text, stored = every_output(cli, "named", *QUICK)
    assert not shows(text) and stored["summary"]["leaks"]
    assert (
        str(Path(f"named/n=119_k={MARK}_m={bytes(capture()[1][-1]).hex()}.npy"))
        in stored["settings"]["sha256"]
    )
    assert MARK not in json.dumps(
        [list(stored["settings"]["sha256"].values()), stored["settings"]["data"]["fingerprint"]]
    )


def test_a_key_for_each_file_in_a_list(cli):
    keys = captures.random_bytes(np.random.default_rng(1), 120, 16)
    x, plaintext = capture(key=keys)
    for trace, key in zip(x, keys, strict=True):
        np.save(f"k={bytes(key).hex().upper()}.npy", trace)
    np.save("plain.npy", plaintext)
    files = [f"k={bytes(key).hex().upper()}.npy" for key in keys]
    text, stored = every_output(cli, *files, "--field", "plaintext=plain.npy", "--row-order", "given", *QUICK)
    assert not any(shows(text, bytes(key)) for key in keys) and len(stored["settings"]["sha256"]) == 121


def test_a_key_that_was_only_found_in_a_files_name_an_arrays_and_the_users_own_words():
    x, plaintext = capture()
    with h5py.File(name := f"aes {KEY.hex('-')}.h5", "w") as file:
        file[f"run{KEY[:6].hex()}/traces"], file["plaintext"] = x, plaintext
    about = {"Setup": f"loaded {list(KEY)}", "Firmware": "ab" * 20}
    result = ib.evaluate(ib.load(name), "pooled", about=about)
    text = " ".join(each.to_json() + repr(each) + each._repr_html_() for each in (result, *result.parts))
    assert not shows(text.replace("-", "")) and str(list(KEY))[1:-1] not in text
    assert result.settings["about"] == {"Setup": f"loaded [{MARK}]", "Firmware": "ab" * 20}
    with pytest.raises(ib.DataError, match="also an input"):
        result.save(name)


def test_an_error_holds_no_key(cli):
    np.save(f"k={KEY.hex()}.npy", capture()[0])
    for arguments in (["--y", "missing"], ["--field", f"key={KEY.hex()[:-1]}"]):
        run = cli("evaluate", f"k={KEY.hex()}.npy", *arguments)
        assert run.exit_code == 1 and MARK in run.stderr and not shows(run.stderr)


@pytest.mark.parametrize(
    "spelling",
    [
        KEY.hex().upper(),
        KEY.hex(":"),
        KEY.hex(" ", 4),
        KEY[::-1].hex(),
        KEY.hex()[:10],
        ", ".join(map(hex, KEY))[2:],
        str(captures.KEY)[1:-1].strip(),
        "_".join(map(str, KEY)),
        str(int.from_bytes(KEY)),
        base64.b64encode(KEY).decode().rstrip("="),
        repr(KEY)[2:-1],
    ],
)
def test_each_spelling_is_withheld(spelling):
    assert Secrets([KEY]).hidden(f"run {spelling}.h5") == f"run {MARK}.h5"


@pytest.mark.parametrize(
    "text",
    ["cap_1768471200123456789.npy", "1.2345678901234567e-05", "2026-01-15-12-00-58-12-34", "10, 11, 12, 13"],
)
def test_other_numbers_stay(text):
    assert Secrets([KEY, bytes(range(32))]).hidden(text) == text
