"""Every download here comes from a server on the loopback interface."""

import functools
import hashlib
import http.server
import io
import tarfile
import threading

import numpy as np
import pytest
from oracles.data import cifar_bytes, write_idx_folder

import infobound as ib
from infobound.data.loading import fetching
from infobound.runtime.progress import listening

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)
LABELS = np.arange(4, dtype=np.uint8)
FIRST = "train-images-idx3-ubyte.gz"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves small stand-ins for the published files, and points every source at itself."""
    served = write_idx_folder(tmp_path / "served", dict.fromkeys(["train", "t10k"], (IMAGES[:, 0], LABELS)))
    with tarfile.open(served / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name in ("cifar-10-batches-bin/data_batch_1.bin", "../test_batch.bin", "../readme.html"):
            member = tarfile.TarInfo(name)
            member.size = 4 * 3073
            archive.addfile(member, io.BytesIO(cifar_bytes(IMAGES, LABELS)))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            running.requests.add(self.path)

    running = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=served))
    running.requests, running.folder = set(), served
    running.address = f"http://127.0.0.1:{running.server_port}/"
    for name, source in fetching.SOURCES.items():
        sums = {file: hashlib.sha256((served / file).read_bytes()).hexdigest() for file in source.checksums}
        monkeypatch.setitem(fetching.SOURCES, name, fetching.Source(running.address, sums))
    monkeypatch.setenv("INFOBOUND_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=running.serve_forever, args=[0.01]).start()
    yield running
    running.shutdown()
    running.server_close()


def test_files_are_downloaded_once_into_the_cache(server, tmp_path):
    shown = []
    with listening(lambda steps, label, total: shown.append(label) or steps):
        folder = ib.fetch("Fashion_MNIST")
    assert (folder, len(server.requests), len(shown)) == (tmp_path / "cache/fashion-mnist", 4, 4)
    assert np.array_equal(ib.load(folder).test.y, LABELS)
    server.requests.clear()
    assert (ib.fetch("fashion-mnist"), server.requests) == (folder, set())


def test_cifar_is_unpacked_inside_its_folder(server, tmp_path, cli):
    for _ in range(2):
        assert cli("fetch", "cifar10", tmp_path / "a/b").stdout == f"{tmp_path / 'a/b'}\n"
    assert np.array_equal(ib.load(tmp_path / "a/b").test.x, IMAGES.reshape(4, -1))
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["b"]
    assert len(list((tmp_path / "a/b").iterdir())) == 3


def test_a_changed_file_is_discarded(server, tmp_path):
    (server.folder / FIRST).write_bytes(b"changed")
    with pytest.raises(ib.DataError, match="fails its checksum"):
        ib.fetch("mnist", tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_missing_file_gets_one_message(server, cli):
    run = cli("fetch", "mnist", "--mirror", server.address + "elsewhere")
    assert (run.exit_code, server.requests) == (1, {f"/elsewhere/{FIRST}"})
    assert "status 404" in run.stderr


def test_another_file_of_the_same_name_is_never_replaced(server, tmp_path):
    (tmp_path / FIRST).write_bytes(b"mine")
    with pytest.raises(ib.DataError, match="not the file of mnist"):
        ib.fetch("mnist", tmp_path)
    assert ((tmp_path / FIRST).read_bytes(), server.requests) == (b"mine", set())


def test_an_unknown_name(server):
    with pytest.raises(ib.DataError, match="mnist, fashion-mnist, cifar10"):
        ib.fetch("imagenet")
