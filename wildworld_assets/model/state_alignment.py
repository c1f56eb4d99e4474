"""Aligns the state's tokens to the video's: in time by latent frame, and in space by where an entity is seen."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wildworld_assets.model.bodies import Bodies
from wildworld_assets.model.canvas import (
    CELLS_PER_LATENT,
    as_tokens,
    bell,
    fold_frames,
    latent_means,
    latent_middles,
)
from wildworld_assets.model.presets import PATCH, Settings
from wildworld_assets.model.state_encoder import Batch
from wildworld_assets.model.state_fields import POSE

_BLOBS, _FEATURES = 8, 2
# In the state's distance unit.
_NEAREST, _FIRST_RADIUS, _REACH = 0.03, 0.016, 0.04


class StateAlignment(nn.Module):
    """An entity's token places blobs around its body. Each has learned features, and its colour in the first frame."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.frames_per_latent, width = settings.frames_per_latent, settings.state_width
        self.blobs = nn.Linear(width, _BLOBS * (5 + _FEATURES))
        nn.init.normal_(self.blobs.weight, std=0.1 / width**0.5)
        nn.init.normal_(self.blobs.bias, std=0.5)
        side = PATCH * CELLS_PER_LATENT
        self.from_canvas = nn.Conv2d(4 + _FEATURES, 2 * width, side, side)
        self.from_global = nn.Linear(width * self.frames_per_latent, 2 * width)

    def forward(self, bodies: Bodies, scenery: Tensor, global_tokens: Tensor) -> Tensor:
        """(batch, the video's tokens, twice the state's width)."""
        canvas = functional.pad(
            torch.cat([4 * (bodies.colours - scenery), bodies.features], 2), (0, 0, 0, 0, 1, 0), value=1.0
        )
        local = as_tokens(self.from_canvas, canvas * bodies.cover)
        overall = self.from_global(fold_frames(global_tokens[:, :, 0], self.frames_per_latent))
        return local + 0.1 * overall.repeat_interleave(local.shape[1] // overall.shape[1], 1)

    def bodies(self, batch: Batch, entities: Tensor) -> Bodies:
        blobs = self.blobs(latent_means(entities, self.frames_per_latent)).unflatten(-1, (_BLOBS, -1))
        offsets, sizes, strengths, features = blobs.split([3, 1, 1, _FEATURES], -1)
        is_placed = batch["present"] & batch["entity_known"][..., 0] & (batch["view"][:, :, None, 0] != 0)
        pose, intrinsics, is_placed = (
            latent_middles(values, self.frames_per_latent)
            for values in (
                batch["entity_values"][..., : len(POSE)],
                batch["intrinsics"][:, :, None, None],
                is_placed,
            )
        )
        centres = pose[..., None, :3] + _REACH * offsets @ pose[..., 3:].unflatten(-1, (3, 3)).mT
        depths, first = centres[..., 2:].clamp(min=_NEAREST), batch["thumbnail"]
        positions = centres[..., :2] / depths * intrinsics[..., :2] + intrinsics[..., 2:]
        radii = _FIRST_RADIUS * sizes.clamp(max=3).exp() / depths * intrinsics[..., :2]
        weights = functional.softplus(strengths) * (
            is_placed[..., None, None] & (centres[..., 2:] > _NEAREST)
        )
        across = bell(positions[..., 0], radii[..., 0], first.shape[3]).flatten(2, 3)
        down = (bell(positions[..., 1], radii[..., 1], first.shape[2]) * weights).flatten(2, 3)
        areas = down[:, 0].sum(-1, keepdim=True) * across[:, 0].sum(-1, keepdim=True)
        # A blob takes in some scenery with its body, so its contrast with its rows is raised.
        vivid = first + 0.4 * (first - first.mean(3, keepdim=True))
        colours = torch.einsum("bny,bcyx,bnx->bnc", down[:, 0], vivid, across[:, 0])
        colours = (colours + 0.1 * first.mean((2, 3))[:, None]) / (areas + 0.1)
        colours = colours[:, None].expand(-1, down.shape[1], -1, -1)
        paint = functional.pad(torch.cat([colours, features.flatten(2, 3)], -1), (1, 0), value=1.0)
        layers = (paint[..., None] * down[..., None, :]).flatten(3).mT @ across
        density, painted = layers.unflatten(2, (paint.shape[-1], -1)).split([1, 3 + _FEATURES], 2)
        return Bodies(density, *(painted / (density + 1e-4)).split([3, _FEATURES], 2))
