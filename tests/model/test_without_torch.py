import subprocess
import sys

import numpy as np
import pytest

from tests.model.scenes import clip_folders, make_dataset
from tests.support.commands import REPOSITORY, wildworld
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.model import Conditions
from wildworld_assets.model.presets import Settings


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return clip_folders(make_dataset(tmp_path_factory.mktemp("hunt"), sessions=[8], ticks=90))[0]


@pytest.mark.slow
def test_the_package_its_command_and_its_assets_import_no_torch():
    imports = ", ".join(f"wildworld_assets.{name}" for name in ("cli", "definitions", "model.generation"))
    subprocess.run(
        [sys.executable, "-c", f"import sys, {imports}; sys.exit('torch' in sys.modules)"], check=True
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "StateCtrl"], "wildworld-assets[models]"),
        (["generate", "statectrl"], "wildworld-assets[models]"),
        (["train", "statectl"], "statectrl"),
        (["train", "statectrl-ar"], "--autoregressive"),
        (["train", "baseline", "--preset", "tpu"], "cpu, gpu and paper"),
        (["train", "baseline", "--set", "step=5"], "steps"),
        (["train", "baseline", "--set", "steps"], "KEY=VALUE"),
        (["train", "baseline", "--set", "height=50"], "multiples of 16"),
        (["train", "baseline", "--lora", "4"], "starting weights"),
    ],
)
def test_a_wrong_request_is_refused_at_once(out, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    finished = wildworld(*arguments, "--out", out)
    assert (finished.status, message in " ".join(finished.stderr.split())) == (2, True), finished
    assert not out.exists()


def test_an_edit_changes_one_role_from_one_frame_in_a_copy(clip):
    conditions = Conditions.read(clip)
    before, after = conditions.state, conditions.edited("monster", from_frame=40, hp=7, cond="asleep").state
    hp = before["entity_continuous_names"].tolist().index("hp")
    frames, slots, fields = np.nonzero(before["entity_continuous"] != after["entity_continuous"])
    assert (frames.tolist(), {*fields}) == ([*range(40, 81)], {hp})
    assert before["is_monster"][slots].all()
    assert (after["entity_continuous"][frames, slots, hp] == 7).all()
    assert (
        after["entity_discrete"][before["entity_discrete"] != after["entity_discrete"]].tolist()
        == ["asleep"] * 41
    )


@pytest.mark.parametrize(
    ("role", "values", "message"),
    [
        ("companion", {"hp": 1}, "The clip has monster and player"),
        ("player", {"hpp": 1}, "no field hpp"),
        ("player", {"hp": "low"}, "takes a number"),
        ("player", {"action": 3}, "takes text"),
    ],
)
def test_an_edit_that_would_do_nothing_is_refused(clip, role, values, message):
    with pytest.raises(UsageError, match=message):
        Conditions.read(clip).edited(role, **values)


def test_a_missing_or_damaged_condition_is_named(clip, tmp_path):
    for name in ("first_frame.png", "prompt.txt"):
        (tmp_path / name).write_bytes((clip / name).read_bytes())
    with pytest.raises(UsageError, match=r"no file .*camera\.txt"):
        Conditions.read(tmp_path)
    (tmp_path / "state.npz").write_bytes((clip / "state.npz").read_bytes()[:200])
    with pytest.raises(StorageError, match=r"state\.npz is damaged"):
        Conditions.read(tmp_path, ["state"])


def test_the_page_names_every_setting():
    page = (REPOSITORY / "docs/models.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []
