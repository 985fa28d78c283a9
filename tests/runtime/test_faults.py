"""Ctrl-C, a broken kernel cache, a full disk, a file that shrinks, and a cluster that cannot work."""

import os
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import infobound as ib
from infobound.errors import import_extra
from infobound.interrupts import deferred, sheltered
from infobound.runtime import cluster, jit, shell
from infobound.runtime.output import atomic_output
from infobound.runtime.parallel import ordered_map

KERNEL = "from infobound.runtime.jit import jit\n@jit\ndef twice(value):\n    return 2 * value\n"


@pytest.fixture
def python(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    prelude = "import os, signal, sys\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"

    def run(code, *arguments):
        return subprocess.run(
            [sys.executable, "-B", "-c", prelude + textwrap.dedent(code), *arguments],
            capture_output=True,
            text=True,
            timeout=120,
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
        )

    return run


@pytest.fixture
def interruptible():
    previous = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job ignores the signal.
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_inside_llvm_leaves_other_threads_working(python):
    code = """
        from kernel import twice
        from llvmlite.binding import ffi
        from infobound.runtime.parallel import computing, ordered_map
        armed = [True]
        ffi.register_lock_callback(lambda: armed and armed.pop() and signal.raise_signal(signal.SIGINT), int)
        for first, values in ((lambda: twice(1), [1.5, 2.5, 3.5]), (ffi.lib.LLVMPY_GetVersionInfo, [1j, 2j, 3j])):
            try:
                first()
            except KeyboardInterrupt:
                with computing(threads=2):
                    print(*ordered_map(twice, values))
            armed.append(True)
        sys.stdout.flush()
        os._exit(0)
    """
    assert python(code).stdout.split() == ["3.0", "5.0", "7.0", "2j", "4j", "6j"]


@pytest.mark.parametrize("renamed", ["_cache", "_compile_for_args", "load_overload", "cache_path"])
def test_kernels_work_where_numba_has_renamed_a_private_part(monkeypatch, renamed):
    class Renamed:
        def __init__(self, original):
            vars(self)["original"] = original

        def __getattr__(self, name):
            if name == renamed:
                raise AttributeError(name)
            return Renamed(self.original._cache) if name == "_cache" else getattr(self.original, name)

        def __setattr__(self, name, value):
            setattr(self.original, name, value)

    real = numba.njit
    monkeypatch.setattr(numba, "njit", lambda *given, **named: Renamed(real(*given, **named)))
    kernel = jit.jit(lambda value: 2 * value).original
    monkeypatch.undo()
    assert kernel(4) == 8 and kernel.stats.cache_path


def test_jobs_work_where_llvmlite_has_renamed_its_lock(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding.ffi", SimpleNamespace(lib=SimpleNamespace()))
    with ib.computing(threads=2):
        assert list(ordered_map(abs, range(-3, 0))) == [3, 2, 1]
    assert sheltered(lambda: 8) == 8


def test_a_deferred_interrupt_comes_after_the_block(interruptible):
    steps = []
    with pytest.raises(KeyboardInterrupt), deferred():
        signal.raise_signal(signal.SIGINT)
        steps.append("ran on")
    assert (steps, signal.getsignal(signal.SIGINT)) == (["ran on"], signal.default_int_handler)


def test_an_extra_is_never_left_half_imported(tmp_path, interruptible, monkeypatch):
    (tmp_path / "slow_extra.py").write_text(
        "import signal\nsignal.raise_signal(signal.SIGINT)\nwhole = True\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        import_extra("slow_extra", "formats")
    assert sys.modules.pop("slow_extra").whole


class Interrupting:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


def in_a_finaliser():
    Interrupting()


def as_another_error():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise SystemError from None


@pytest.mark.parametrize("lose", [in_a_finaliser, as_another_error])
def test_ctrl_c_that_a_library_loses_still_keeps_the_old_file(tmp_path, interruptible, lose):
    (tmp_path / "old").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output(tmp_path / "old") as draft:
        draft.write_text("new")
        lose()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_ctrl_c_after_a_file_is_written_keeps_both(python, tmp_path):
    code = """
        from infobound.cli import output, run
        if sys.argv.pop() == "late":
            output.print_results = lambda *_, **__: signal.raise_signal(signal.SIGINT)
        run()
    """
    (tmp_path / "a.h5").write_text("old")
    ended = python(code, "simulate", "-o", "a.h5", "--traces", "9", "late")
    assert (ended.returncode, (tmp_path / "a.h5").read_text()) == (130, "old")
    assert "a.interrupted.h5" in ended.stderr
    assert len(ib.load(tmp_path / "a.interrupted.h5")) == 9
    assert python(code, "simulate", "-o", "a.h5", "--traces", "8", "never").returncode == 0
    assert len(ib.load(tmp_path / "a.h5")) == 8
    assert not list(tmp_path.glob(".*"))


def test_a_full_or_corrupt_kernel_cache_only_costs_time(python, tmp_path):
    code = "from kernel import twice\nprint(twice(4), len(twice.stats.cache_hits))"
    full = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
    assert python(full + code).stdout == "8 0\n"
    assert python(code).stdout == "8 0\n"
    for suffix in ("nbi", "nbc"):
        (file,) = (tmp_path / "cache").rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:40])
        assert python(code).stdout == "8 0\n"
    assert python(code).stdout == "8 1\n"


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_a_disk_that_fills_during_a_simulation(python, tmp_path, name):
    code = """
        import resource
        from infobound.cli import run
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
        run()
    """
    (tmp_path / name).write_text("old")
    ended = python(code, "simulate", "-o", name)
    assert (ended.returncode, ended.stderr) == (1, f"Error: Cannot write {name}: File too large.\n")
    assert [path.read_text() for path in tmp_path.glob("*a.*")] == ["old"]


def test_a_file_cut_short_between_two_reads(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((5000, 40)))
    data = ib.load(tmp_path / "a.npy", y=np.arange(5000) % 2)
    os.truncate(tmp_path / "a.npy", 200)
    with pytest.raises(ib.DataError, match=r"a\.npy was cut short while"):
        ib.snr(data)


def test_a_file_cut_short_within_a_read(python, tmp_path):
    code = """
        import infobound as ib
        from infobound.cli import run
        def snr(data, *_, **__):
            values = data.x.read()
            os.truncate("a.npy", 200)
            values.sum()
        ib.snr = snr
        run()
    """
    np.save(tmp_path / "a.npy", np.ones((5000, 40)))
    ended = python(code, "snr", "a.npy")
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "a.npy was cut short while" in ended.stderr


@pytest.fixture
def scheduler():
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, **options) as started:
        yield started


def test_a_scheduler_without_workers(scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0)
    with pytest.raises(ib.DataError, match="no workers"), ib.computing(cluster=scheduler.scheduler_address):
        list(ordered_map(abs, range(3)))


def test_a_scheduler_that_closes(scheduler, python, tmp_path):
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).normal(size=(50, 4)), y=np.arange(50) % 2)
    with ThreadPoolExecutor(1) as thread:
        arguments = "snr", "a.npz", "--scheduler", scheduler.scheduler_address
        job = thread.submit(python, "from infobound.cli import run\nrun()", *arguments)
        while not (scheduler.scheduler.tasks or job.done()):
            time.sleep(0.05)
        scheduler.close()
    (message,) = job.result().stderr.splitlines()
    assert job.result().returncode == 1 and "closed" in message


def test_a_tasks_own_error_is_not_blamed_on_the_cluster(scheduler):
    scheduler.scale(1)
    with Client(scheduler, set_as_default=False) as client, ib.computing(cluster=client):
        client.wait_for_workers(1)
        with pytest.raises(ValueError, match="invalid literal"):
            list(ordered_map(int, ["one"]))


@given(st.lists(st.text(" '\"$`\\!^&|()[]%a1é", max_size=6), min_size=1, max_size=4))
def test_a_shell_reads_quoted_words_back(words):
    line = shell.join(words)
    printed = subprocess.run(["sh", "-c", f"printf '%s\\n' {line}"], capture_output=True, text=True).stdout
    assert printed.splitlines() == shlex.split(line) == words


@pytest.mark.parametrize("word", ["sbox(p ^ k) | 1", "C:\\my data\\", "it's here", "a $b"])
def test_quotes_for_windows(monkeypatch, word):
    monkeypatch.setattr(shell, "WINDOWS", True)
    assert shell.quote(word) == subprocess.list2cmdline([word])
    assert shell.quote('a "b" ^') == '"a ""b"" ^"'  # After a backslash and a quote, cmd would act on the ^.
    assert shell.variable("KEY") == '"%KEY%"'
