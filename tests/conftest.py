import os
import shutil
from pathlib import Path

import pytest

SHARED_DATA = Path(os.environ.get("EVENMIX_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # they share the cores; torch reads this on import
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.process_cpu_count() // int(workers))))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVENMIX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real photos are not here; set EVENMIX_TEST_DATA to their folder")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tinted(tmp_path_factory):
    from small_runs import draw_tinted

    return draw_tinted(tmp_path_factory.mktemp("tinted"))


@pytest.fixture(scope="session")
def published_weights():
    from evenmix.backbones.zoo import fetch_weights
    from evenmix.data.groups.appearance import BACKBONE
    from evenmix.errors import EvenmixError

    try:
        return fetch_weights(BACKBONE)
    except EvenmixError:
        pytest.skip("the weights that find look-alikes cannot be downloaded")


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the figures takes most of a small run's time."""
    monkeypatch.setattr("evenmix.results.report.write_report", lambda *_: None)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("there is no chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-background-networking"])
