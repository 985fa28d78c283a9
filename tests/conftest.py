import gc
import importlib.util
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from infobound.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports leave millions of lasting objects. Scanning them for garbage would take a tenth of the run."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"A skipped test fails in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def test_data():
    """The folder of real images and trace files, which cannot be shipped with the project."""
    folder = os.environ.get("INFOBOUND_TEST_DATA")
    if not folder:
        pytest.skip("INFOBOUND_TEST_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def sca101():
    """The folder of NewAE's measured AES captures."""
    package = importlib.util.find_spec("cwtraces")
    if package is None:
        pytest.skip("needs: pip install --no-deps cwtraces==0.2.0")
    return Path(package.origin).parent / "sca101"


@pytest.fixture(scope="session")
def fashion_mnist():
    folder = Path(os.environ.get("INFOBOUND_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist, or its folder in INFOBOUND_FASHION_MNIST")
    return folder


@pytest.fixture
def cli():
    """Run a command. The result has `exit_code`, `stdout` and `stderr`; a traceback fails the test."""
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
