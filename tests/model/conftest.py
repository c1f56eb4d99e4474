import shutil

import pytest

from tests.model.scenes import make_dataset


@pytest.fixture(scope="session")
def _dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("hunts"))


@pytest.fixture
def hunts(_dataset, out):
    """An output folder with a train split and the benchmark's inputs."""
    return shutil.copytree(_dataset, out, ignore=shutil.ignore_patterns(".wildworld"))
