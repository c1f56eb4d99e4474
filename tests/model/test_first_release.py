"""Checkpoints of 0855d7f generate the same video.

first_release.npz holds what that commit wrote and generated: for each case a config, its weights' shapes, and
three frames. The weights come from `weight_of`, so that they need no room, and none is zero.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

from safetensors.numpy import save_file

from tests.model.running import trained
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.errors import UsageError
from wildworld_assets.model import Conditions, load_model

pytestmark = pytest.mark.slow
STORED = Path(__file__).with_name("first_release.npz")
CASES = ("cpu baseline", "cpu camctrl", "cpu skelctrl", "cpu statectrl", "paper skelctrl", "paper statectrl")


def weight_of(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.08, shape).astype(np.float32)


def stored_checkpoint(folder, case, **changes):
    config, shapes = json.loads(str(np.load(STORED)[case]))
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    weights = {name: weight_of(name, shape) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"step": "4"})
    return folder


@pytest.mark.parametrize("case", CASES)
def test_the_same_video(tmp_path, case):
    stored, model = np.load(STORED), load_model(stored_checkpoint(tmp_path / "model", case))
    first_frame = stored["first_frame"]
    camera = CameraTrack(stored["intrinsics"], stored["camera_to_world"], first_frame.shape[:2])
    state = {name.removeprefix("state."): stored[name] for name in stored if name.startswith("state.")}
    conditions = Conditions(first_frame, "The player walks.", camera, stored["skeleton"], state)
    for autoregressive in {False, "statectrl" in case}:
        video = model.generate(conditions, autoregressive=autoregressive, seed=3)[[1, 40, 80]]
        differences = np.abs(video.astype(int) - stored[f"{case} {autoregressive}"])
        # Another processor may round otherwise.
        assert (differences.max() <= 2, differences.mean() < 0.01) == (True, True)


def test_an_unfinished_one_is_kept_and_not_trained_further(hunts):
    folder = stored_checkpoint(hunts / "checkpoints/baseline", "cpu baseline", step=2)
    with pytest.raises(UsageError, match="earlier release's network"):
        trained(hunts, "baseline")
    assert load_model(folder).config.step == 2
