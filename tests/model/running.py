"""Training with no Dagster run around it, and reading what that wrote."""

import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.model.scenes import settings
from wildworld_assets.model.presets import settings_for
from wildworld_assets.model.training import TrainingRequest, train
from wildworld_assets.pipeline import reopen_project

# The other core runs other tests.
torch.set_num_threads(1)


def trained(out, method, name=None, *, processes=0, **changes):
    """The checkpoint's folder."""
    chosen = settings_for(method, "cpu", settings(**changes))
    train(reopen_project(out), TrainingRequest(method, name or method, "cpu", chosen, processes=processes))
    return out / "checkpoints" / (name or method)


def weights(checkpoint):
    return load_file(checkpoint / "model.safetensors")


def logs(checkpoint):
    return EventAccumulator(str(checkpoint / "logs")).Reload()


def curve(checkpoint, tag):
    return [event.value for event in logs(checkpoint).Scalars(tag)]
