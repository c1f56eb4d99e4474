import gc
import os
import signal
import sys

import pytest
from hypothesis import settings

from tests.support.model_server import ModelServer
from tests.support.servers import minio  # noqa: F401

# Many images set PYTHONDONTWRITEBYTECODE, and each process would compile the libraries anew.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Each core has a worker of its own, so the threads of BLAS and torch would only spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
# As the command does. By default the collector scans the libraries' millions of objects over and over.
gc.set_threshold(500_000, 20, 20)
# A background shell leaves SIGINT ignored. Dagster copies that to SIGTERM, and no child could then be ended.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_shell(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("WILDWORLD_", "AWS_", "DAGSTER_", "S3_", "FSSPEC_S3_")):
                patch.delenv(name)
        patch.setenv("WILDWORLD_IMAGE_MODEL", "off")
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def captures(tmp_path):
    return tmp_path / "captures"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def captioner(server, monkeypatch):
    """The server, set for segments and summaries."""
    server.set_environment(monkeypatch, "CAPTION", attempts=2)
    return server


@pytest.fixture
def frequent_faults(monkeypatch):
    """So that a few seconds hold every kind."""
    monkeypatch.setattr("wildworld_assets.recorder.games._SECONDS_BETWEEN_FAULTS", (0.5, 1.0))
