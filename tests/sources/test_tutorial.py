"""docs/your-data.md, as a reader would follow it."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from tests.exports.test_trainers import by_lerobot
from tests.support.commands import code_blocks, run_commands_of

PAGE = "docs/your-data.md"


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder in which the page's loop and commands have run, and what `init` printed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("tutorial"))
        seeded = "import gymnasium; gymnasium.Space.np_random = __import__('numpy').random.default_rng(0)\n"
        subprocess.run([sys.executable, "-c", seeded + code_blocks(PAGE, "python")[0]], check=True)
        drafted, *_ = run_commands_of(PAGE)
        yield folder, drafted


def logged(folder, session):
    return np.load(folder / f"recordings/{session}.npz")


@pytest.mark.slow
def test_from_an_agent_to_a_batch(followed):
    folder, drafted = followed
    assert drafted.json == json.loads(code_blocks(PAGE, "json")[0])
    pytest.importorskip("torch")
    exec(code_blocks(PAGE, "python")[1], names := {})
    batch = names["batch"]
    assert batch["rgb"].shape == (4, 16, 120, 160, 3)
    for place, session in enumerate(batch["session"]):
        log, known = logged(folder, session), batch["inputs"]["known"][place]
        ticks = batch["ticks"][place][known].numpy()
        assert len(ticks) >= 15
        assert batch["inputs"]["action"][place][known].tolist() == log["actions"][ticks].tolist()
        assert batch["reward"][place][known].tolist() == log["rewards"][ticks].tolist()
        assert batch["done"][place][known].tolist() == log["done"][ticks].tolist()


@pytest.mark.lerobot
def test_lerobot_gives_back_the_logged_steps(followed):
    folder, _ = followed
    read = by_lerobot("lerobot_steps.py", folder / "out/lerobot")
    sessions = pl.read_parquet(folder / "out/lerobot/meta/episodes/chunk-000/file-000.parquet")["session"]
    assert sessions.to_list() == ["take0", "take1", "take2"]
    for session, theirs in zip(sessions, read, strict=True):
        log = logged(folder, session)
        for key, name in (("action", "actions"), ("next.reward", "rewards"), ("next.done", "done")):
            assert theirs[key][: len(log[name])] == log[name].tolist()
        # The picture after the last step is blank, and so a cut.
        assert theirs["brightness"] == pytest.approx(log["frames"][:-1].mean(axis=(1, 2, 3)), abs=2.5)
