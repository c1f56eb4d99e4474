"""The small pictures on which conditions are laid out: one for each latent frame, a few cells to a token."""

import torch
from torch import Tensor

CELLS_PER_LATENT = 4
"""Along a side."""
LEARNING_GAIN = 5
"""Multiplies the few weights that draw these pictures, so that they learn as fast as the transformer's many."""


def fold_frames(video: Tensor, frames_per_latent: int) -> Tensor:
    """(batch, frames, channels, ...) to (batch, latent frames, channel × frames_per_latent + frame, ...).

    The first frame has a latent frame of its own, and so is repeated.
    """
    return _by_latent_frame(video, frames_per_latent).transpose(2, 3).flatten(2, 3)


def latent_means(values: Tensor, frames_per_latent: int) -> Tensor:
    """(batch, frames, ...) to (batch, latent frames, ...)."""
    return _by_latent_frame(values, frames_per_latent).mean(2)


def latent_middles(values: Tensor, frames_per_latent: int) -> Tensor:
    """The same, for what cannot be averaged."""
    return _by_latent_frame(values, frames_per_latent)[:, :, frames_per_latent // 2]


def _by_latent_frame(values: Tensor, frames_per_latent: int) -> Tensor:
    padded = torch.cat([values[:, :1]] * (frames_per_latent - 1) + [values], 1)
    return padded.unflatten(1, (-1, frames_per_latent))


def cell_centres(cells: int, like: Tensor) -> Tensor:
    """Along one side of the picture, which runs from 0 to 1."""
    return (torch.arange(cells, device=like.device) + 0.5) / cells


def bell(centres: Tensor, radii: Tensor | float, cells: int) -> Tensor:
    """Gains an axis of `cells`. None is much narrower than a cell."""
    variance = torch.as_tensor(radii).to(centres)[..., None] ** 2 + 0.1 / cells**2
    # Denormal numbers are very slow on a CPU.
    return (-0.5 * (cell_centres(cells, centres) - centres[..., None]) ** 2 / variance).clamp(min=-20).exp()


def as_tokens(layer: torch.nn.Module, pictures: Tensor) -> Tensor:
    """A convolution of (batch, latent frames, channels, rows, columns), as (batch, tokens, width)."""
    return layer(pictures.flatten(0, 1)).flatten(2).mT.unflatten(0, pictures.shape[:2]).flatten(1, 2)
