import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.captures import make_capture
from tests.support.commands import REPOSITORY, document
from tests.support.servers import program


@pytest.mark.slow
def test_it_runs_when_installed_away_from_the_checkout(captures, out, tmp_path):
    """From the files that git tracks, by way of a source distribution and a wheel."""

    def uv(*arguments):
        subprocess.run([program("uv"), "--quiet", *arguments], check=True, cwd=tmp_path)

    for name in subprocess.check_output(["git", "ls-files"], cwd=REPOSITORY, text=True).splitlines():
        if (REPOSITORY / name).exists():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, tmp_path / "source" / name)
    uv("build", "--out-dir", "dist", "source")
    [package] = (tmp_path / "dist").glob("*.whl")
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env", "--no-deps", package)
    # The dependencies are borrowed. The checkout is not: a borrowed folder's own .pth files are not read.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    make_capture(captures / "a")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(
        ["env/bin/wildworld", "run", captures, "--out", out], check=True, cwd=tmp_path, env=environment
    )
    assert document(out, "statistics/statistics.json")["kept_frames"] == 100


def test_the_lock_file_has_one_index():
    assert len(set(re.findall(r'registry = "([^"]+)"', (REPOSITORY / "uv.lock").read_text()))) == 1
