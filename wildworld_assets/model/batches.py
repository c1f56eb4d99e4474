"""Conditions as a network's tensors. Training and generation both come through here."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wildworld_assets.dataset.camera import CameraTrack, plucker_embedding
from wildworld_assets.exports.clip_states import LEVELS, Arrays
from wildworld_assets.model.bodies import bone_tensors
from wildworld_assets.model.canvas import CELLS_PER_LATENT, latent_means
from wildworld_assets.model.checkpoint import Config
from wildworld_assets.model.codecs import Codec, signed
from wildworld_assets.model.conditions import Pictures, stretched
from wildworld_assets.model.presets import Settings
from wildworld_assets.model.state_encoder import Batch
from wildworld_assets.model.state_fields import UNKNOWN

Example = dict[str, Tensor]


def first_frame_tensors(codec: Codec, first_frame: Pictures) -> Example:
    """What the model is given of the first frame: its latents and a thumbnail."""
    thumbnail = stretched([first_frame], codec.settings.grid(CELLS_PER_LATENT))[0]
    return {"masked": codec.encode_masked(first_frame), "thumbnail": signed(thumbnail)}


def target_tensors(codec: Codec, pictures: Pictures) -> Example:
    """What the model learns to make from a window's `pictures`: latents and thumbnails."""
    thumbnails = signed(stretched(pictures, codec.settings.grid(CELLS_PER_LATENT))).transpose(0, 1)
    return {
        "latents": codec.encode(pictures),
        "thumbnails": latent_means(thumbnails[None], codec.settings.frames_per_latent)[0],
    }


def skeleton_tensors(codec: Codec, skeleton: Pictures, first_frame: Pictures) -> Example:
    """The skeleton video's latents, and its bones if the settings have a sketch."""
    for_sketch = bone_tensors(codec.settings, skeleton, first_frame) if codec.settings.sketch_depths else {}
    return {"skeleton": codec.encode_skeleton(skeleton)} | for_sketch


def _camera_tensors(config: Config, camera: CameraTrack) -> Example:
    """In the first frame's axes. Where the camera is unknown it has no rays, and stands at its first position."""
    poses, is_known = camera.camera_to_world.copy(), camera.known & camera.known[0]
    poses[:, :3, 3] /= config.camera_unit
    small = camera.stretched(config.settings.grid(config.settings.rays_per_latent))
    rays = np.nan_to_num(plucker_embedding(small.intrinsics, poses, small.size), copy=False)
    poses = np.where(is_known[:, None, None], poses, poses[0] if is_known[0] else np.eye(4))
    intrinsics = np.where(is_known[:, None], camera.stretched((1, 1)).intrinsics, [1, 1, 0.5, 0.5])
    return {
        "rays": torch.from_numpy(rays).movedim(-1, 1),
        "poses": torch.tensor((np.linalg.inv(poses[0]) @ poses)[:, :3], dtype=torch.float32),
        "intrinsics": torch.tensor(intrinsics, dtype=torch.float32),
    }


def control_tensors(
    config: Config, camera: CameraTrack, state: Arrays | None = None, inputs: Arrays | None = None
) -> Example:
    """The camera's tensors, and those of the state and inputs if the model takes them."""
    numbers = config.fields.numbers(state, inputs, camera) if config.fields and state else {}
    return _camera_tensors(config, camera) | {name: torch.tensor(array) for name, array in numbers.items()}


def collate(examples: Sequence[Example], settings: Settings, device: torch.device) -> Batch:
    """Pads the prompts, and the entities' slots."""

    def padded(tensor: Tensor, axis: int, length: int) -> Tensor:
        return functional.pad(tensor, [0, 0] * (tensor.ndim - axis - 1) + [0, length - tensor.shape[axis]])

    batch = {}
    for name in examples[0]:
        tensors = [example[name] for example in examples]
        if name == "text":
            tensors = [padded(tensor, 0, settings.text_tokens) for tensor in tensors]
        elif name.startswith(("entity_", "present")):
            slots = max(tensor.shape[1] for tensor in tensors)
            tensors = [padded(tensor, 1, slots) for tensor in tensors]
        stacked = torch.stack(tensors).to(device)
        batch[name] = stacked.float() if stacked.is_floating_point() else stacked
    return batch


def augmented(batch: Batch, settings: Settings, random: torch.Generator) -> Batch:
    """Hides some prompts and ids, so that the model can do without them, and mixes the colours."""
    examples, device = len(batch["text"]), batch["text"].device

    def is_drawn(share: float, *shape: int) -> Tensor:
        return (torch.rand(examples, *shape, generator=random) < share).to(device)

    changed = {"text": batch["text"] * ~is_drawn(settings.prompt_dropout, 1, 1)}
    for level in LEVELS:
        if (ids := batch.get(f"{level}_ids")) is not None:
            changed[f"{level}_shown_ids"] = ids.masked_fill(
                is_drawn(settings.id_dropout, 1, *ids.shape[2:]), UNKNOWN
            )
    if settings.recolouring:
        mixing = (torch.eye(3) + settings.recolouring * torch.randn(examples, 3, 3, generator=random)).to(
            device
        )
        for name in ("latents", "masked", "thumbnail"):
            changed[name] = (mixing @ batch[name].reshape(examples, 3, -1)).view(batch[name].shape)
        changed["thumbnails"] = torch.einsum("bij,bfjyx->bfiyx", mixing, batch["thumbnails"])
        if "bone_colours" in batch:
            changed["bone_colours"] = batch["bone_colours"] @ mixing.mT
    return batch | changed
