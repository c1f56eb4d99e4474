"""The `cpu` preset as it is shipped, but for the number of steps and the picture's size."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from tests.model.running import weights
from tests.model.scenes import clip_folders, first_conditions
from wildworld_assets.engine.command import Observer
from wildworld_assets.model import Conditions, load_model
from wildworld_assets.model.batches import collate, on_device
from wildworld_assets.model.checkpoint import Checkpoint
from wildworld_assets.model.examples import Examples
from wildworld_assets.model.flow import flow_losses, sample
from wildworld_assets.model.presets import METHODS, settings_for
from wildworld_assets.model.starting_weights import new_network
from wildworld_assets.model.trainer import learning_rate, new_optimizer
from wildworld_assets.model.training import TrainingRequest, train
from wildworld_assets.pipeline import reopen_project
from wildworld_assets.wildbench.videos import read_pictures, sample_video

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")
# The input that only this condition reaches.
PATHS = {
    "baseline": "backbone.condition_embedder.text_embedder.linear_1.weight",
    "camctrl": "control_adapter.conv.weight",
    "skelctrl": "backbone.patch_embedding.weight",
    "statectrl": "state.encoder.levels.entity.mlp.0.weight",
}


def shipped(out, method, steps):
    settings = settings_for(method, "cpu", [f"steps={steps}", "height=32", "width=48"])
    train(reopen_project(out), TrainingRequest(method, method, "cpu", settings))
    return out / "checkpoints" / method


def one_window(out, method):
    """A new network, its settings, and a batch of one training window."""
    config = Checkpoint.at(shipped(out, method, 1)).config()
    examples, settings = Examples(reopen_project(out).out, config, CPU, Observer()), config.settings
    batch = on_device(collate([examples[0]], settings), settings, CPU)
    return new_network(method, settings, config.fields), settings, batch


def fit(network, settings, batch, steps, loss="total"):
    optimizer, random = new_optimizer(network, settings), torch.Generator().manual_seed(0)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        flow_losses(network, settings, batch, random)[loss].backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(settings.model_copy(update={"steps": steps}), step)
        optimizer.step()


def mean_psnr(videos, truths):
    return np.mean([cv2.PSNR(video, truth) for video, truth in zip(videos, truths, strict=True)])


def learned(model, folders):
    """On held-out clips: whether it beats a frozen frame, and whether its own conditions beat another clip's."""
    own = [*map(Conditions.read, folders)]
    truths = [
        np.stack([*read_pictures(f / "video.mp4", sample_video(f / "video.mp4"), (72, 128))]) for f in folders
    ]
    swapped = [replace(own[place - 1], first_frame=c.first_frame) for place, c in enumerate(own)]
    frozen = mean_psnr([np.stack([c.first_frame] * 81) for c in own], truths)
    right, wrong = (mean_psnr(map(model.generate, given), truths) for given in (own, swapped))
    return right > frozen + 0.3, right > wrong + 0.5


def test_statectrl_learns_and_with_its_output_at_zero_it_does_not(hunts):
    model = load_model(checkpoint := shipped(hunts, "statectrl", 500))
    assert learned(model, clip_folders(hunts)) == (True, True)
    conditions = first_conditions(hunts)
    assert cv2.PSNR(model.generate(conditions), model.generate(conditions, seed=1)) < 40
    assert {name.partition(".")[0] for name in weights(checkpoint)} == {
        "backbone",
        "control_adapter",
        "state",
    }

    for weight in model.network.backbone.proj_out.parameters():
        weight.data.zero_()
    assert learned(model, clip_folders(hunts)) == (False, False)


def test_it_overfits_one_clip(hunts):
    network, settings, batch = one_window(hunts, "camctrl")
    fit(network, settings, batch, 300)
    error, frozen = (
        (video - batch["latents"]).square().mean()
        for video in (sample(network, settings, batch, 0), batch["masked"])
    )
    assert error < frozen / 5


@pytest.mark.parametrize("method", METHODS)
def test_the_videos_loss_reaches_each_conditions_path(hunts, method):
    network, settings, batch = one_window(hunts, method)
    # The output starts at zero, and so does the state's way in. Each takes a step to open.
    fit(network, settings, batch, 3, "video")
    gradient = network.get_parameter(PATHS[method]).grad
    channels = (
        slice(settings.latent_channels, 2 * settings.latent_channels) if method == "skelctrl" else slice(None)
    )
    assert gradient[:, channels].any()
    assert not network.state or all(weight.grad.any() for weight in network.state.alignment.parameters())
