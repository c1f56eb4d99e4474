"""The first frame as the moved camera would see it.

A model that starts from nothing cannot learn from minutes of video how rays move a picture. So the picture is
carried along the rays for it, at a few learned depths.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wildworld_assets.model.canvas import CELLS_PER_LATENT, LEARNING_GAIN, bell, cell_centres, latent_middles
from wildworld_assets.model.codecs import CosineCodec
from wildworld_assets.model.presets import PATCH, Settings
from wildworld_assets.model.state_encoder import Batch

# Each is a radius down and across, as shares of the picture. The last leaves each row's mean colour.
_SOFT, _WIDE, _ROWS = (0.025, 0.04), (0.015, 0.15), (0.0, 10.0)
_STILL_PICTURES, _MOVED_PICTURES = 4, 2


def _blurred(pictures: Tensor, radii: tuple[float, float], weights: Tensor) -> Tensor:
    down, across = (
        bell(cell_centres(cells, pictures), radius, cells)
        for radius, cells in zip(radii, pictures.shape[-2:], strict=True)
    )
    return (down @ (pictures * weights) @ across) / (down @ weights @ across)


class Sketch(nn.Module):
    """Each cell is a blend of the first frame's colours, with weights that depend on geometry alone."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.frames_per_latent, depths = settings.frames_per_latent, settings.sketch_depths
        rows, side = settings.grid(CELLS_PER_LATENT)[0], PATCH * CELLS_PER_LATENT
        # The logarithm of inverse depth, by row, in the unit of the camera's moves.
        self.nearness = nn.Parameter(torch.linspace(-2.6, 0, depths)[:, None].repeat(1, rows) / LEARNING_GAIN)
        self.blend = nn.Sequential(
            nn.Linear(8 + 3 * depths, 32),
            nn.ReLU(),
            nn.Linear(32, _STILL_PICTURES + _MOVED_PICTURES * depths),
        )
        self._codec = CosineCodec(settings, torch.device("cpu"))
        self.to_tokens = nn.Conv2d(3, settings.token_width, side, side, bias=False)

    @torch.no_grad()
    def as_latents(self, pictures: Tensor) -> Tensor:
        large = functional.interpolate(pictures.flatten(0, 1), self._codec.settings.size, mode="bilinear")
        return self._codec.encode_held(large.unflatten(0, pictures.shape[:2]))

    def forward(self, batch: Batch, is_scenery: Tensor | None) -> Tensor:
        """(batch, latent frames, 3, rows, columns). What `is_scenery` leaves out of the first frame is filled in."""
        first = batch["thumbnail"]
        everywhere = torch.ones_like(first[:, :1])
        is_scenery = everywhere if is_scenery is None else is_scenery
        wide, by_row = (_blurred(first, radii, is_scenery + 1e-3) for radii in (_WIDE, _ROWS))
        sharp = wide.lerp(first, is_scenery)
        soft = _blurred(sharp, _SOFT, everywhere)
        sources, geometry = self._sources(batch)
        examples, frames, depths, rows, columns, _ = sources.shape
        moved = functional.grid_sample(
            torch.cat([sharp, soft], 1), sources.flatten(1, 3), padding_mode="border", align_corners=False
        ).view(examples, _MOVED_PICTURES, 3, frames, depths, rows, columns)
        shares = (LEARNING_GAIN * self.blend(geometry).movedim(-1, 1)).softmax(1)
        still = torch.stack([sharp, soft, wide, by_row], 1)[:, :, :, None] * shares[:, :_STILL_PICTURES, None]
        moved = moved * shares[:, _STILL_PICTURES:].unflatten(1, (-1, 1, depths)).transpose(3, 4)
        return (still.sum(1) + moved.sum((1, 4))).transpose(1, 2)

    def _camera(self, batch: Batch) -> list[Tensor]:
        """Poses and intrinsics by latent frame. A method that is given no camera gets a still one."""
        if "poses" in batch:
            return [latent_middles(batch[name], self.frames_per_latent) for name in ("poses", "intrinsics")]
        examples, _, frames, _, _ = (like := batch["masked"]).shape
        still = (torch.eye(3, 4), torch.tensor([1, 1, 0.5, 0.5]))
        return [each.to(like).expand(examples, frames, *each.shape) for each in still]

    def _sources(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Where each cell was in the first frame, from -1 to 1, at each depth; and what the blend goes by."""
        poses, intrinsics = self._camera(batch)
        down, across = (cell_centres(cells, poses) for cells in batch["thumbnail"].shape[2:])
        cells, intrinsics = (
            torch.stack(torch.meshgrid(across, down, indexing="xy"), -1),
            intrinsics[:, :, None, None],
        )
        rays = functional.pad((cells - intrinsics[..., 2:]) / intrinsics[..., :2], (0, 1), value=1.0)
        rays, positions = rays @ poses[:, :, None, :, :3].mT, poses[:, :, None, None, :, 3]
        points = (
            rays[:, :, None] + (LEARNING_GAIN * self.nearness).exp()[..., None, None] * positions[:, :, None]
        )
        first_intrinsics = intrinsics[:, :1, None]
        sources = (
            2
            * (
                points[..., :2] / points[..., 2:].clamp(min=0.05) * first_intrinsics[..., :2]
                + first_intrinsics[..., 2:]
            )
            - 1
        )
        seen = sources.detach()
        outside = 3 * (seen.abs().amax(-1) - 1).clamp(-0.5, 1)
        parallax, travel = (
            (seen - start).abs().sum(-1).clamp(max=2) for start in (seen[:, :, :1], 2 * cells - 1)
        )
        time = torch.linspace(0, 2, poses.shape[1], device=poses.device)[:, None, None]
        turns = poses[:, :, None, None, 1:, 2].unbind(-1)
        geometry = torch.broadcast_tensors(
            *(4 * cells[..., 1] - 2, 4 * (cells[..., 0] - 0.5).abs(), time, (1 + 40 * time).log() / 2),
            *(positions.norm(dim=-1), positions[..., 1], *turns),
            *torch.cat([outside, parallax, travel], 2).unbind(2),
        )
        return sources, torch.stack(geometry, -1)
