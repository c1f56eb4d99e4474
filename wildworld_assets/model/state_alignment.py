"""Aligns the state's tokens to the video's: in time by latent frame, and in space by where an entity is seen."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wildworld_assets.model.presets import PATCH, Settings
from wildworld_assets.model.state_encoder import Batch
from wildworld_assets.model.state_fields import POSE

CELLS_PER_LATENT = 2
"""Of the canvas that entities are painted on, along a side."""

_BLOBS, _FEATURES = 8, 4
# In the state's distance unit.
_NEAREST, _FIRST_RADIUS, _REACH = 0.05, 0.05, 0.15


def fold_frames(video: Tensor, frames_per_latent: int) -> Tensor:
    """(batch, frames, channels, ...) to (batch, latent frames, channel × frames_per_latent + frame, ...).

    The first frame has a latent frame of its own, and so is repeated.
    """
    padded = torch.cat([video[:, :1]] * (frames_per_latent - 1) + [video], 1)
    return padded.unflatten(1, (-1, frames_per_latent)).transpose(2, 3).flatten(2, 3)


def _bell(centres: Tensor, radii: Tensor, cells: int) -> Tensor:
    """Along one side of the picture, which runs from 0 to 1. None is narrower than a cell."""
    places = (torch.arange(cells, device=centres.device) + 0.5) / cells
    variance = radii[..., None] ** 2 + 0.1 / cells**2
    # Denormal numbers are very slow on a CPU.
    return (-0.5 * (places - centres[..., None]) ** 2 / variance).clamp(min=-20).exp()


class StateAlignment(nn.Module):
    """An entity's token places blobs around its body. Each has learned features, and its colour in the first frame."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.frames_per_latent, width = settings.frames_per_latent, settings.state_width
        self.blobs = nn.Linear(width, _BLOBS * (5 + _FEATURES))
        nn.init.normal_(self.blobs.weight, std=0.1 / width**0.5)
        nn.init.normal_(self.blobs.bias, std=0.5)
        side = PATCH * CELLS_PER_LATENT
        self.from_canvas = nn.Conv2d((4 + _FEATURES) * self.frames_per_latent, 2 * width, side, side)
        self.from_global = nn.Linear(width * self.frames_per_latent, 2 * width)

    def forward(self, batch: Batch, tokens: Batch) -> Tensor:
        """(batch, the video's tokens, twice the state's width)."""
        with torch.autocast("cuda", enabled=False):
            canvas = fold_frames(self._canvas(batch, tokens["entity"].float()), self.frames_per_latent)
        local = self.from_canvas(canvas.flatten(0, 1)).flatten(2).mT.unflatten(0, canvas.shape[:2])
        overall = self.from_global(fold_frames(tokens["global"][:, :, 0], self.frames_per_latent))
        return (local + 0.1 * overall[:, :, None]).flatten(1, 2)

    def _canvas(self, batch: Batch, entities: Tensor) -> Tensor:
        """(batch, frames, channels, rows, columns)."""
        offsets, sizes, strengths, features = (
            self.blobs(entities).unflatten(-1, (_BLOBS, -1)).split([3, 1, 1, _FEATURES], -1)
        )
        pose, first_frame = batch["entity_values"][..., : len(POSE)], batch["thumbnail"]
        centres = pose[..., None, :3] + _REACH * offsets @ pose[..., 3:].unflatten(-1, (3, 3)).mT
        depths, lens = centres[..., 2:].clamp(min=_NEAREST), batch["view"][:, :, None, None, :4]
        places = centres[..., :2] / depths * lens[..., :2] + lens[..., 2:]
        radii = _FIRST_RADIUS * sizes.clamp(max=3).exp() / depths * lens[..., :2]
        is_placed = batch["present"] & batch["entity_known"][..., 0] & (batch["view"][:, :, None, 0] != 0)
        is_seen = is_placed[..., None, None] & (centres[..., 2:] > _NEAREST)
        across = _bell(places[..., 0], radii[..., 0], first_frame.shape[3]).flatten(2, 3)
        down = (_bell(places[..., 1], radii[..., 1], first_frame.shape[2]) * is_seen).flatten(2, 3)
        areas = down[:, 0].sum(-1, keepdim=True) * across[:, 0].sum(-1, keepdim=True)
        colours = torch.einsum("bny,bcyx,bnx->bnc", down[:, 0], first_frame, across[:, 0]) / (areas + 0.1)
        colours = colours[:, None].expand(-1, down.shape[1], -1, -1)
        paint = functional.pad(torch.cat([colours, features.flatten(2, 3)], -1), (1, 0), value=1.0)
        paint = paint * functional.softplus(strengths).flatten(2, 3)
        layers = (paint[..., None] * down[..., None, :]).flatten(3).mT @ across
        canvas = layers.unflatten(2, (paint.shape[-1], -1))
        # Overlapping blobs are averaged, and the first channel becomes how much they cover.
        return 4 * canvas / (1 + canvas[:, :, :1])
