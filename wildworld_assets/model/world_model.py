"""A trained model, from conditions to frames."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.errors import UsageError
from wildworld_assets.model.batches import Example, collate, control_tensors, on_device
from wildworld_assets.model.checkpoint import WEIGHTS_FILE, Checkpoint, Config
from wildworld_assets.model.codecs import open_codec
from wildworld_assets.model.conditions import Conditions, Pictures, stretched
from wildworld_assets.model.devices import best_device, check_memory, precision_of
from wildworld_assets.model.flow import sample
from wildworld_assets.model.network import Network
from wildworld_assets.model.presets import CONDITIONS, Settings
from wildworld_assets.model.saving import load_weights
from wildworld_assets.model.starting_weights import new_network
from wildworld_assets.model.state_encoder import Batch


def _faults(conditions: Conditions, config: Config, autoregressive: bool) -> Iterator[str]:
    picture = np.asarray(conditions.first_frame)
    if picture.ndim != 3 or picture.shape[2] != 3 or picture.dtype != np.uint8:
        yield f"first_frame must be (height, width, 3) of uint8, not {picture.shape} of {picture.dtype}"
    if autoregressive and not config.fields:
        yield f"only statectrl predicts its own states, and this is {config.method}"
    lengths = {
        "camera": conditions.camera and len(conditions.camera.camera_to_world),
        "skeleton": None if conditions.skeleton is None else len(conditions.skeleton),
        "state": conditions.state and len(conditions.state["present"]),
    }
    for name in CONDITIONS[config.method]:
        if lengths[name] is None:
            yield f"{config.method} needs the {name}, and the conditions have none"
        elif lengths[name] != CLIP_FRAMES:
            yield f"the {name} must have {CLIP_FRAMES} frames, not {lengths[name]}"


class WorldModel:
    def __init__(self, config: Config, network: Network) -> None:
        self.config, self._device = config, best_device()
        self.network = network.to(self._device).eval()
        self._codec = open_codec(config.settings, self._device)

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        config = checkpoint.config()
        settings = config.settings
        check_memory(config.method, settings, to_train=False)
        if not config.step and not checkpoint.store.info(WEIGHTS_FILE):
            raise UsageError(f"{checkpoint.store.uri()} has no weights yet. Repeat its `wildworld train`.")
        # Only a LoRA checkpoint needs the weights that it started from.
        own = settings if settings.lora_rank else settings.model_copy(update={"weights": ""})
        model = cls._untrained(checkpoint, config, own)
        load_weights(checkpoint, model.network)
        return model

    @classmethod
    def _untrained(cls, checkpoint: Checkpoint, config: Config, settings: Settings) -> Self:
        return cls(config, new_network(config.method, settings, config.fields))

    def _example(self, conditions: Conditions) -> Example:
        codec, size, given = self._codec, self.config.settings.size, CONDITIONS[self.config.method]
        example = {
            "masked": codec.encode_masked(stretched([conditions.first_frame], size)[0]),
            "text": codec.encode_prompt(conditions.prompt),
            "empty_text": codec.encode_prompt(""),
        }
        if "skeleton" in given and conditions.skeleton is not None:
            example["skeleton"] = codec.encode_skeleton(stretched(conditions.skeleton, size))
        if "camera" in given and conditions.camera:
            example |= control_tensors(self.config, conditions.camera, conditions.state, conditions.inputs)
        return example

    def _batch(self, conditions: Conditions) -> Batch:
        settings = self.config.settings
        return on_device(collate([self._example(conditions)], settings), settings, self._device)

    def _latents(self, batch: Batch, seed: int) -> Tensor:
        return sample(self.network, self.config.settings, batch, seed)

    @torch.no_grad()
    def generate(self, conditions: Conditions, *, autoregressive: bool = False, seed: int = 0) -> Pictures:
        """(81, height, width, 3) in RGB, at the first frame's size.

        `autoregressive` reads the first frame's state alone, and predicts the others.
        """
        if fault := next(_faults(conditions, self.config, autoregressive), None):
            raise UsageError(f"{fault}.")
        settings, batch = self.config.settings, self._batch(conditions)
        with precision_of(settings, self._device):
            if autoregressive and self.network.state:
                batch = self.network.state.encoder.rolled_out(batch)
            latents = self._latents(batch, seed)
        height, width, _ = conditions.first_frame.shape
        return stretched(self._codec.decode(latents[0]), (height, width))
