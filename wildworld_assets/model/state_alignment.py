"""Aligns the state's embeddings with the video's tokens: in time by latent frame, in space by where each is seen."""

import torch
from torch import Tensor, nn

from wildworld_assets.model.codecs import by_latent_frame
from wildworld_assets.model.presets import PATCH, Settings
from wildworld_assets.model.state_encoder import Batch

_HEADS = 4
# In the state's distance unit: the nearest that an entity can be seen, and about how far its body reaches.
_NEAREST, _REACH = 0.02, 0.1


class StateAlignment(nn.Module):
    """Each video token gets its frames' global embeddings, and the embeddings of the entities seen near it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._frames_per_latent, width = settings.frames_per_latent, settings.state_width
        self._rows, self._columns = (cells // PATCH for cells in settings.grid())
        self.attention = nn.Sequential(nn.Linear(5, 32), nn.GELU(), nn.Linear(32, _HEADS))
        self.from_global = nn.Linear(width * self._frames_per_latent, width)

    def forward(self, batch: Batch, embeddings: Batch) -> Tensor:
        """(batch, the video's tokens, twice the state's width)."""
        present = by_latent_frame(batch["present"], self._frames_per_latent)[..., None]
        entities = by_latent_frame(embeddings["entity"], self._frames_per_latent)
        by_head = (entities * present).mean(2).unflatten(-1, (_HEADS, -1))
        nearby = torch.einsum("bftsh,bfshw->bfthw", self._weights(batch), by_head).flatten(3)
        overall = self.from_global(by_latent_frame(embeddings["global"], self._frames_per_latent).flatten(2))
        return torch.cat([nearby, overall[:, :, None].expand_as(nearby)], -1).flatten(1, 2)

    def _weights(self, batch: Batch) -> Tensor:
        """(batch, latent frames, tokens of a frame, slots, heads). They are 0 for an entity that is out of sight."""
        is_placed = batch["present"] & batch["entity_known"][..., 0] & batch["has_camera"][..., None]
        positions, intrinsics, is_placed = (
            by_latent_frame(values, self._frames_per_latent)[:, :, self._frames_per_latent // 2, None]
            for values in (batch["entity_values"][..., :3], batch["intrinsics"][:, :, None], is_placed)
        )
        # From here on, the picture's unit is the token.
        sides = positions.new_tensor([self._columns, self._rows])
        across, down = (
            torch.arange(count, device=sides.device) + 0.5 for count in (self._columns, self._rows)
        )
        tokens = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1).view(-1, 1, 2)
        scales = intrinsics[..., :2] * sides / positions[..., 2:].clamp(min=_NEAREST)
        offsets = tokens - (positions[..., :2] * scales + intrinsics[..., 2:] * sides)
        sizes = _REACH * scales.abs().mean(-1, keepdim=True)
        in_bodies = offsets / (sizes.square() + 0.25).sqrt()
        geometry = [in_bodies.clamp(-4, 4), offsets.tanh(), sizes.log().expand_as(offsets[..., :1])]
        # Denormal numbers are very slow on a CPU.
        nearness = (-in_bodies.square().sum(-1).clamp(max=80) / 4).exp()
        is_seen = is_placed & (positions[..., 2] > _NEAREST)
        return (1 + self.attention(torch.cat(geometry, -1))) * (nearness * is_seen)[..., None]
