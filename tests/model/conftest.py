import shutil

import pytest

from tests.model.scenes import make_dataset


def pytest_ignore_collect(collection_path, config):
    """The quick run would import torch and diffusers only to find that all their tests are slow."""
    if "not slow" in config.option.markexpr and collection_path.match("test_*.py"):
        return "\npytestmark = pytest.mark.slow\n" in collection_path.read_text() or None
    return None


@pytest.fixture(scope="session")
def _dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("hunts"))


@pytest.fixture
def hunts(_dataset, out):
    """An output folder with a train split and the benchmark's inputs."""
    return shutil.copytree(_dataset, out, ignore=shutil.ignore_patterns(".wildworld"))
