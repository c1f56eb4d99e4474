"""Conditions as a network's tensors. Training and generation both come through here."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.exports.clip_states import LEVELS, Arrays
from wildworld_assets.model.checkpoint import Config
from wildworld_assets.model.presets import Settings
from wildworld_assets.model.state_encoder import Batch
from wildworld_assets.model.state_fields import UNKNOWN
from wildworld_assets.video.encoding import Size

Example = dict[str, Tensor]


def _camera_tensors(config: Config, camera: CameraTrack) -> Example:
    """In the first frame's axes, and in shares of the picture. An unknown camera stands at its first position."""
    poses, is_known = camera.camera_to_world.copy(), camera.known & camera.known[0]
    poses[:, :3, 3] /= config.camera_unit
    poses = np.where(is_known[:, None, None], poses, poses[0] if is_known[0] else np.eye(4))
    intrinsics = np.where(is_known[:, None], camera.stretched((1, 1)).intrinsics, [1, 1, 0.5, 0.5])
    return {
        "poses": torch.tensor((np.linalg.inv(poses[0]) @ poses)[:, :3], dtype=torch.float32),
        "intrinsics": torch.tensor(intrinsics, dtype=torch.float32),
        "has_camera": torch.tensor(is_known),
    }


def control_tensors(
    config: Config, camera: CameraTrack, state: Arrays | None = None, inputs: Arrays | None = None
) -> Example:
    """The camera's tensors, and those of the state and inputs if the model takes them."""
    numbers = config.fields.numbers(state, inputs, camera) if config.fields and state else {}
    return _camera_tensors(config, camera) | {name: torch.tensor(array) for name, array in numbers.items()}


def collate(examples: Sequence[Example], settings: Settings) -> Batch:
    """Pads the prompts, and the entities' slots."""

    def padded(tensor: Tensor, axis: int, length: int) -> Tensor:
        return functional.pad(tensor, [0, 0] * (tensor.ndim - axis - 1) + [0, length - tensor.shape[axis]])

    batch = {}
    for name in examples[0]:
        tensors = [example[name] for example in examples]
        if name.endswith("text"):
            tensors = [padded(tensor, 0, settings.text_tokens) for tensor in tensors]
        elif name.startswith(("entity_", "present")):
            slots = max(tensor.shape[1] for tensor in tensors)
            tensors = [padded(tensor, 1, slots) for tensor in tensors]
        batch[name] = torch.stack(tensors)
    return batch


def _rays(batch: Batch, size: Size) -> Tensor:
    """`plucker_embedding`, as (batch, frames, 6, rows, columns). An unknown camera has none."""
    poses, lenses = batch["poses"], batch["intrinsics"][:, :, None, None]
    down, across = ((torch.arange(cells, device=poses.device) + 0.5) / cells for cells in size)
    in_view = (torch.stack(torch.meshgrid(across, down, indexing="xy"), -1) - lenses[..., 2:]) / lenses[
        ..., :2
    ]
    directions = functional.normalize(functional.pad(in_view, (0, 1), value=1.0), dim=-1)
    directions = directions @ poses[:, :, None, :, :3].mT
    moments = torch.linalg.cross(poses[:, :, None, None, :, 3], directions)
    return torch.cat([moments, directions], -1).movedim(-1, 2) * batch["has_camera"][..., None, None, None]


def on_device(batch: Batch, settings: Settings, device: torch.device) -> Batch:
    """In float32, with the camera's `rays`. At the paper's size those take 1 GB, so they are made here."""
    moved = {name: tensor.to(device) for name, tensor in batch.items()}
    moved = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in moved.items()}
    return moved | (
        {"rays": _rays(moved, settings.grid(settings.rays_per_latent))} if "poses" in moved else {}
    )


def with_dropout(batch: Batch, settings: Settings, random: torch.Generator) -> Batch:
    """Hides some prompts and ids, so that the model can do without them."""

    def is_drawn(share: float, *shape: int) -> Tensor:
        return (torch.rand(len(batch["text"]), *shape, generator=random) < share).to(batch["text"].device)

    changed = {"text": batch["empty_text"].where(is_drawn(settings.prompt_dropout, 1, 1), batch["text"])}
    for level in LEVELS:
        if (ids := batch.get(f"{level}_ids")) is not None:
            is_hidden = is_drawn(settings.id_dropout, 1, *ids.shape[2:])
            changed[f"{level}_shown_ids"] = ids.masked_fill(is_hidden, UNKNOWN)
    return batch | changed
