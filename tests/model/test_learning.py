from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

from tests.model.running import curve, trained
from tests.model.scenes import clip_folders
from wildworld_assets.model import Conditions, load_model
from wildworld_assets.model.presets import METHODS
from wildworld_assets.wildbench.videos import read_pictures, sample_video

pytestmark = pytest.mark.slow


def true_pictures(folder):
    return np.stack([*read_pictures(folder / "video.mp4", sample_video(folder / "video.mp4"), (72, 128))])


def mean_psnr(videos, truths):
    return np.mean([cv2.PSNR(video, truth) for video, truth in zip(videos, truths, strict=True)])


@pytest.mark.parametrize("method", METHODS)
def test_the_loss_falls_and_the_conditions_matter_on_held_out_sessions(hunts, method):
    checkpoint = trained(hunts, method, steps=120, save_every=30, learning_rate=0.01, recolouring=0)
    losses, validation = (curve(checkpoint, f"{split}/video") for split in ("train", "validation"))
    assert np.mean(losses[-40:]) < 0.9 * np.mean(losses[:40])
    assert validation[-1] < validation[0]

    model, folders = load_model(checkpoint), clip_folders(hunts)
    own, truths = [*map(Conditions.read, folders)], [*map(true_pictures, folders)]
    swapped = [replace(own[place - 1], first_frame=c.first_frame) for place, c in enumerate(own)]
    frozen = mean_psnr([np.stack([c.first_frame] * 81) for c in own], truths)
    for autoregressive in {False, method == "statectrl"}:
        right, wrong = (
            mean_psnr([model.generate(c, autoregressive=autoregressive) for c in given], truths)
            for given in (own, swapped)
        )
        assert right > frozen + 0.3
        assert method == "baseline" or right > wrong + 0.5
