import gc
import os
import signal
import sys
from contextlib import suppress
from functools import cache

import alembic.util
import pytest
from hypothesis import settings

from tests.support.memo import memoized
from tests.support.model_server import ModelServer
from tests.support.servers import minio  # noqa: F401
from wildworld_assets.curation import checks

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

_MEMORY_DISK = "/dev/shm"
_ROOM_BYTES = 2 * 10**9


def pytest_configure():
    """Waiting for the disk would take half of a small run. Docker's /dev/shm is too small, or runs no program."""
    with suppress(FileNotFoundError):
        disk = os.statvfs(_MEMORY_DISK)
        if disk.f_bavail * disk.f_frsize > _ROOM_BYTES and not disk.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", _MEMORY_DISK)


def pytest_xdist_auto_num_workers(config):
    """Tests that are named on the command line run in one process, where -s and --pdb work."""
    return 0 if config.args_source is config.ArgsSource.ARGS else None


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_shell(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("WILDWORLD_", "AWS_", "DAGSTER_", "S3_", "FSSPEC_S3_")):
                patch.delenv(name)
        patch.setenv("WILDWORLD_IMAGE_MODEL", "off")
        patch.setenv("WILDWORLD_SEARCH_MODEL", "off")
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _same_work_is_done_once():
    load_module, load_once = alembic.util.load_python_file, cache(alembic.util.load_python_file)
    with pytest.MonkeyPatch.context() as patch:
        # Most captures here have the same metrics.
        patch.setattr(checks, "_failing_rows", memoized(checks._failing_rows))
        # Dagster reads all its migrations for each new database, and each run has one. env.py is a script.
        patch.setattr(
            alembic.util,
            "load_python_file",
            lambda folder, name: (load_module if name == "env.py" else load_once)(folder, name),
        )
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
