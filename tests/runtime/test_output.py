import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from infobound import DataError
from infobound.runtime.output import atomic_output, check_output

SAMPLE = Path(__file__).parents[1] / "stored/0.1.0/results/example.json"


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old.html"
    path.write_text("old")
    return path


def run_python(code, *arguments):
    command = [sys.executable, "-B", "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_old_file_stays_until_the_new_one_is_whole(old):
    old.chmod(0o600)
    with atomic_output(old) as draft:
        draft.write_text("new")
        assert (draft.suffix, old.read_text()) == (".html", "old")
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", 0o600)
    assert list(old.parent.iterdir()) == [old]


def test_ctrl_c_leaves_the_old_file_and_no_draft(old):
    with pytest.raises(KeyboardInterrupt), atomic_output(old) as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


def test_a_kill_leaves_the_old_file_whole(old):
    code = """
        import os, signal, sys
        from infobound.runtime.output import atomic_output
        with atomic_output(sys.argv[1]) as draft:
            draft.write_text("ne")
            os.kill(os.getpid(), signal.SIGKILL)
    """
    assert run_python(code, old).returncode == -signal.SIGKILL
    assert old.read_text() == "old"


def test_a_full_disk_leaves_every_kind_of_output_whole(tmp_path):
    """A limit on file size makes the system refuse a write part-way, as a full disk does."""
    code = """
        import resource, sys
        import infobound as ib
        from infobound.report.plots import plot_result
        from infobound.report.tables import write_csv
        result = ib.load_result(sys.argv[1])
        writers = type(result).save, ib.write_report, write_csv, plot_result
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        for write, path in zip(writers, sys.argv[2:]):
            try:
                write(result, path)
            except ib.DataError as error:
                print(error)
    """
    paths = [tmp_path / f"old.{suffix}" for suffix in ("json", "html", "csv", "svg")]
    for path in paths:
        path.write_text("old")
    messages = run_python(code, SAMPLE, *paths).stdout.splitlines()
    assert messages == [f"Cannot write {path}: File too large." for path in paths]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"] * 4


def test_writers_in_several_threads_never_mix(old):
    def write(letter):
        with atomic_output(old) as draft, draft.open("w") as file:
            for _ in range(100):
                print(letter, end="", file=file, flush=True)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, "abcdefgh"))
    assert old.read_text() in [letter * 100 for letter in "abcdefgh"]
    assert list(old.parent.iterdir()) == [old]


def test_a_link_is_written_through(old):
    link = old.with_name("link.html")
    link.symlink_to(old)
    with atomic_output(link) as draft:
        draft.write_text("new")
    assert link.is_symlink()
    assert old.read_text() == "new"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_known_under_any_name(old, link):
    link(old, old.with_name("alias.html"))
    with pytest.raises(DataError, match="also an input"):
        check_output(old.with_name("alias.html"), [old])


def test_an_output_that_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "absent" / "out.html", tmp_path / "pipe"):
        with pytest.raises(DataError, match=str(path)):
            check_output(path)
