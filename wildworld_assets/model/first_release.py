"""Generates with a checkpoint of the first release, whose network has parts that training no longer builds.

It drew a sketch of each frame by moving the first one along the camera's rays, painted bodies on it as blobs,
and had the transformer correct that. The names here are those of the stored weights.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import cv2
import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn
from torch.nn import functional

from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.dataset.camera import plucker_embedding
from wildworld_assets.engine.output import Output
from wildworld_assets.model.checkpoint import CONFIG_FILE, Checkpoint, Config
from wildworld_assets.model.codecs import CosineCodec, by_latent_frame, signed
from wildworld_assets.model.conditions import Conditions, Pictures, stretched
from wildworld_assets.model.flow import sampling_steps
from wildworld_assets.model.network import Network
from wildworld_assets.model.presets import CONDITIONS, PATCH, Settings
from wildworld_assets.model.starting_weights import new_network
from wildworld_assets.model.state_encoder import Batch
from wildworld_assets.model.state_fields import POSE
from wildworld_assets.model.world_model import WorldModel

_CELLS_PER_LATENT, _GAIN, _HUES, _BLOBS, _FEATURES = 4, 5, 24, 8, 2
_TOKEN_CELLS = PATCH * _CELLS_PER_LATENT


def _middles(values: Tensor, settings: Settings) -> Tensor:
    return by_latent_frame(values, settings.frames_per_latent)[:, :, settings.frames_per_latent // 2]


def _centres(cells: int, like: Tensor) -> Tensor:
    return (torch.arange(cells, device=like.device) + 0.5) / cells


def _bell(centres: Tensor, radii: Tensor | float, cells: int) -> Tensor:
    variance = torch.as_tensor(radii).to(centres)[..., None] ** 2 + 0.1 / cells**2
    return (-0.5 * (_centres(cells, centres) - centres[..., None]) ** 2 / variance).clamp(min=-20).exp()


def _blurred(pictures: Tensor, radii: tuple[float, float], weights: Tensor) -> Tensor:
    down, across = (
        _bell(_centres(cells, pictures), radius, cells)
        for radius, cells in zip(radii, pictures.shape[-2:], strict=True)
    )
    return (down @ (pictures * weights) @ across) / (down @ weights @ across)


def _as_tokens(layer: nn.Module, pictures: Tensor) -> Tensor:
    return layer(pictures.flatten(0, 1)).flatten(2).mT.unflatten(0, pictures.shape[:2]).flatten(1, 2)


class _RgbCodec(CosineCodec):
    """Keeps the same frequencies of red, green and blue."""

    _SKELETON_GAIN = 8

    @cached_property
    def _basis(self) -> Tensor:
        frames, side = self.settings.frames_per_latent, self.settings.pixels_per_latent
        in_time, in_space = (dct(np.eye(length), axis=0, norm="ortho") for length in (frames, side))
        kept = sorted(
            product(range(frames), range(side), range(side)), key=lambda f: (1.5 * f[0] + f[1] + f[2], f)
        )[: self.settings.latent_channels // 3]
        basis = [np.einsum("t,y,x->tyx", in_time[t], in_space[y], in_space[x]) for t, y, x in kept]
        return torch.tensor(np.array(basis), dtype=torch.float32)

    @property
    def _scale(self) -> float:
        return float(4 / self._basis[0].numel() ** 0.5)

    def _frequencies(self, pictures: Pictures, black: float, white: float) -> Tensor:
        _, frames, side, _ = self._basis.shape
        padded, basis = np.concatenate([pictures[:1]] * (frames - 1) + [pictures]), self._basis.flatten(1).T
        blocks = torch.from_numpy(padded).unflatten(2, (-1, side)).unflatten(1, (-1, side))
        parts = [
            part.permute(5, 1, 3, 0, 2, 4).flatten(3).float().mul_((white - black) / 255).add_(black) @ basis
            for part in blocks.split(frames)
        ]
        return torch.stack(parts).permute(1, 4, 0, 2, 3).flatten(0, 1) * self._scale

    def _decode(self, latents: Tensor) -> Tensor:
        blocks = torch.einsum("ckfrs,ktyx->cftrysx", latents.cpu().unflatten(0, (3, -1)), self._basis)
        return blocks.reshape(3, -1, *self.settings.size)[:, -CLIP_FRAMES:] / self._scale

    def encode_sketch(self, sketch: Tensor) -> Tensor:
        large = functional.interpolate(sketch.flatten(0, 1), self.settings.size, mode="bilinear")
        basis = self._basis.sum(1).to(sketch) * self._scale
        blocks = large.unflatten(3, (-1, basis.shape[1])).unflatten(2, (-1, basis.shape[1]))
        return torch.einsum("bfcrysx,kyx->bckfrs", blocks.unflatten(0, sketch.shape[:2]), basis).flatten(1, 2)


@dataclass(frozen=True)
class _Bodies:
    """Each is (batch, latent frames, channels, rows, columns)."""

    density: Tensor
    colours: Tensor
    features: Tensor

    @property
    def cover(self) -> Tensor:
        return 1 - (-self.density.clamp(max=20)).exp()


def _bone_tensors(settings: Settings, skeleton: Pictures, first_frame: Pictures) -> Batch:
    """How much of each cell the bones of each hue cover, and the first frame's colour under those bones."""
    rows, columns = settings.grid(_CELLS_PER_LATENT)
    hsv = np.stack([cv2.cvtColor(picture, cv2.COLOR_RGB2HSV_FULL) for picture in skeleton])
    pixels = frames, ys, xs = np.nonzero(hsv[..., 2] > 24)
    hues, strengths = hsv[pixels][:, 0].astype(int) * _HUES // 256, hsv[pixels][:, 2] / 255
    bones = np.zeros((len(skeleton), _HUES, rows, columns), np.float32)
    cells = (frames, hues, ys * rows // settings.height, xs * columns // settings.width)
    np.add.at(bones, cells, strengths * rows * columns / (settings.height * settings.width))
    under, first = np.zeros((_HUES, *settings.size), np.float32), frames == 0
    under[hues[first], ys[first], xs[first]] = strengths[first] ** 2
    weights = torch.from_numpy(under).flatten(1)
    weights = weights + 0.3 * functional.normalize(weights.sum(0) + 1e-6, 1, 0)
    return {
        "bones": by_latent_frame(torch.from_numpy(bones)[None], settings.frames_per_latent).mean(2)[0],
        "bone_colours": functional.normalize(weights, 1, 1) @ signed(first_frame).flatten(1).T,
    }


class _Flesh(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sizes = nn.Parameter(torch.zeros(_HUES, 2))

    def forward(self, batch: Batch) -> _Bodies:
        bones, (radii, densities) = batch["bones"], (_GAIN * self.sizes).exp().split(1, 1)
        down, across = (
            functional.normalize(_bell(_centres(cells, bones), radii * bones.shape[3] / cells, cells), 1, 2)
            for cells in bones.shape[3:]
        )
        layers = torch.einsum("bfhyx,hwx->bfhyw", bones, across)
        layers = torch.einsum("bfhyw,hvy->bfhvw", layers, densities[..., None] * down)
        paint = functional.pad(batch["bone_colours"], (1, 0), value=1.0)
        density, painted = torch.einsum("bfhyx,bhc->bfcyx", layers, paint).split([1, 3], 2)
        return _Bodies(density, painted / (density + 1e-4), density[:, :, :0])


class _Blobs(nn.Module):
    """An entity's embedding places blobs around its body."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, width = settings, settings.state_width
        self.blobs = nn.Linear(width, _BLOBS * (5 + _FEATURES))
        self.from_canvas = nn.Conv2d(4 + _FEATURES, 2 * width, _TOKEN_CELLS, _TOKEN_CELLS)
        self.from_global = nn.Linear(width * settings.frames_per_latent, 2 * width)

    def forward(self, bodies: _Bodies, scenery: Tensor, embeddings: Tensor) -> Tensor:
        canvas = torch.cat([4 * (bodies.colours - scenery), bodies.features], 2)
        local = _as_tokens(
            self.from_canvas, functional.pad(canvas, (0, 0, 0, 0, 1, 0), value=1.0) * bodies.cover
        )
        folded = by_latent_frame(embeddings[:, :, 0], self.settings.frames_per_latent).mT.flatten(2)
        return local + 0.1 * self.from_global(folded).repeat_interleave(local.shape[1] // folded.shape[1], 1)

    def bodies(self, batch: Batch, entities: Tensor) -> _Bodies:
        means, first = by_latent_frame(entities, self.settings.frames_per_latent).mean(2), batch["thumbnail"]
        blobs = self.blobs(means).unflatten(-1, (_BLOBS, -1))
        offsets, sizes, strengths, features = blobs.split([3, 1, 1, _FEATURES], -1)
        is_placed = batch["present"] & batch["entity_known"][..., 0] & (batch["view"][:, :, None, 0] != 0)
        pose = _middles(batch["entity_values"][..., : len(POSE)], self.settings)
        lenses = _middles(batch["intrinsics"][:, :, None, None], self.settings)
        centres = pose[..., None, :3] + 0.04 * offsets @ pose[..., 3:].unflatten(-1, (3, 3)).mT
        depths = centres[..., 2:].clamp(min=0.03)
        positions = centres[..., :2] / depths * lenses[..., :2] + lenses[..., 2:]
        radii = 0.016 * sizes.clamp(max=3).exp() / depths * lenses[..., :2]
        is_seen = _middles(is_placed, self.settings)[..., None, None] & (centres[..., 2:] > 0.03)
        across = _bell(positions[..., 0], radii[..., 0], first.shape[3]).flatten(2, 3)
        down = _bell(positions[..., 1], radii[..., 1], first.shape[2])
        down = (down * (functional.softplus(strengths) * is_seen)).flatten(2, 3)
        areas = down[:, 0].sum(-1, keepdim=True) * across[:, 0].sum(-1, keepdim=True)
        vivid = first + 0.4 * (first - first.mean(3, keepdim=True))
        colours = torch.einsum("bny,bcyx,bnx->bnc", down[:, 0], vivid, across[:, 0])
        colours = (colours + 0.1 * first.mean((2, 3))[:, None]) / (areas + 0.1)
        paint = torch.cat([colours[:, None].expand(-1, down.shape[1], -1, -1), features.flatten(2, 3)], -1)
        paint = functional.pad(paint, (1, 0), value=1.0)
        layers = (paint[..., None] * down[..., None, :]).flatten(3).mT @ across
        density, painted = layers.unflatten(2, (paint.shape[-1], -1)).split([1, 3 + _FEATURES], 2)
        return _Bodies(density, *(painted / (density + 1e-4)).split([3, _FEATURES], 2))


class _Sketch(nn.Module):
    """The first frame as the moved camera would see it: a blend of four still pictures and two moved ones a depth."""

    def __init__(self, settings: Settings, depths: int) -> None:
        super().__init__()
        self.settings = settings
        self.nearness = nn.Parameter(torch.zeros(depths, settings.grid(_CELLS_PER_LATENT)[0]))
        self.blend = nn.Sequential(nn.Linear(8 + 3 * depths, 32), nn.ReLU(), nn.Linear(32, 4 + 2 * depths))
        self.to_tokens = nn.Conv2d(3, settings.token_width, _TOKEN_CELLS, _TOKEN_CELLS, bias=False)

    def forward(self, batch: Batch, bodies: _Bodies | None) -> Tensor:
        first = batch["thumbnail"]
        everywhere = torch.ones_like(first[:, :1])
        is_scenery = (-(3.5 * bodies.density[:, 0]).clamp(max=20)).exp() if bodies else everywhere
        wide, by_row = (_blurred(first, radii, is_scenery + 1e-3) for radii in ((0.015, 0.15), (0.0, 10.0)))
        sharp = wide.lerp(first, is_scenery)
        soft = _blurred(sharp, (0.025, 0.04), everywhere)
        sources, geometry = self._sources(batch)
        examples, frames, depths, rows, columns, _ = sources.shape
        moved = functional.grid_sample(
            torch.cat([sharp, soft], 1), sources.flatten(1, 3), padding_mode="border", align_corners=False
        ).view(examples, 2, 3, frames, depths, rows, columns)
        shares = (_GAIN * self.blend(geometry).movedim(-1, 1)).softmax(1)
        still = torch.stack([sharp, soft, wide, by_row], 1)[:, :, :, None] * shares[:, :4, None]
        moved = moved * shares[:, 4:].unflatten(1, (-1, 1, depths)).transpose(3, 4)
        return (still.sum(1) + moved.sum((1, 4))).transpose(1, 2)

    def _sources(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Where each cell was in the first frame at each depth, and what the blend goes by."""
        still = {"poses": torch.eye(3, 4), "intrinsics": torch.tensor([1, 1, 0.5, 0.5])}
        poses, lenses = (
            _middles(
                batch.get(name, one.to(batch["masked"]).expand(1, CLIP_FRAMES, *one.shape)), self.settings
            )
            for name, one in still.items()
        )
        down, across = (_centres(cells, poses) for cells in batch["thumbnail"].shape[2:])
        cells, lenses = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1), lenses[:, :, None, None]
        rays = functional.pad((cells - lenses[..., 2:]) / lenses[..., :2], (0, 1), value=1.0)
        rays, positions = rays @ poses[:, :, None, :, :3].mT, poses[:, :, None, None, :, 3]
        points = rays[:, :, None] + (_GAIN * self.nearness).exp()[..., None, None] * positions[:, :, None]
        first = lenses[:, :1, None]
        seen = 2 * (points[..., :2] / points[..., 2:].clamp(min=0.05) * first[..., :2] + first[..., 2:]) - 1
        outside = 3 * (seen.abs().amax(-1) - 1).clamp(-0.5, 1)
        moves = [(seen - start).abs().sum(-1).clamp(max=2) for start in (seen[:, :, :1], 2 * cells - 1)]
        time = torch.linspace(0, 2, poses.shape[1], device=poses.device)[:, None, None]
        geometry = torch.broadcast_tensors(
            *(4 * cells[..., 1] - 2, 4 * (cells[..., 0] - 0.5).abs(), time, (1 + 40 * time).log() / 2),
            *(positions.norm(dim=-1), positions[..., 1], *poses[:, :, None, None, 1:, 2].unbind(-1)),
            *torch.cat([outside, *moves], 2).unbind(2),
        )
        return seen, torch.stack(geometry, -1)


class FirstReleaseModel(WorldModel):
    predicts_clean: bool

    @classmethod
    def _untrained(cls, checkpoint: Checkpoint, config: Config, settings: Settings) -> Self:
        stored = (Output(checkpoint.store).read_document(CONFIG_FILE) or {})["settings"]
        network: Network = new_network(config.method, settings, config.fields)
        depths, has_bones = stored.get("sketch_depths", 0), "skeleton" in CONDITIONS[config.method]
        network.sketch = _Sketch(settings, depths) if depths else None
        network.flesh = _Flesh() if depths and has_bones else None
        if network.state:
            network.state.alignment = _Blobs(settings)
        model = cls(config, network)
        model.predicts_clean = stored.get("target") == "clean"
        if settings.codec == "cosine":
            model._codec = _RgbCodec(settings, model._device)
        return model

    def _batch(self, conditions: Conditions) -> Batch:
        settings, batch = self.config.settings, super()._batch(conditions)
        first_frame = stretched([conditions.first_frame], settings.size)[0]
        own = {"thumbnail": signed(stretched([first_frame], settings.grid(_CELLS_PER_LATENT))[0])}
        if self.network.flesh and conditions.skeleton is not None:
            own |= _bone_tensors(settings, stretched(conditions.skeleton, settings.size), first_frame)
        if "rays" in batch and conditions.camera:
            poses = conditions.camera.camera_to_world.copy()
            poses[:, :3, 3] /= self.config.camera_unit
            small = conditions.camera.stretched(settings.grid(settings.rays_per_latent))
            rays = np.nan_to_num(plucker_embedding(small.intrinsics, poses, small.size), copy=False)
            own["rays"] = torch.from_numpy(rays).movedim(-1, 1)
        own["empty_text"] = torch.zeros_like(batch["text"][0])
        return batch | {name: tensor[None].contiguous().to(self._device) for name, tensor in own.items()}

    def _sketch_and_state(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        network, state = self.network, None
        sketch = scenery = batch["thumbnail"][:, None]
        with torch.autocast(self._device.type, enabled=False):
            bodies = network.flesh and network.flesh(batch)
            if network.state:
                embeddings = network.state.encoder(batch)
                bodies = network.state.alignment.bodies(batch, embeddings["entity"])
            if network.sketch:
                scenery = network.sketch(batch, bodies)
                sketch = scenery.lerp(bodies.colours, bodies.cover) if bodies else scenery
            if network.state:
                state = network.state.alignment(bodies, scenery, embeddings["global"])
        return sketch, state

    def _latents(self, batch: Batch, seed: int) -> Tensor:
        settings, network, given = self.config.settings, self.network, batch["masked"]
        sketch, state = self._sketch_and_state(batch)

        def predict(noisy: Tensor, sigma: Tensor, prompt: Tensor) -> Tensor:
            if self.predicts_clean:
                noisy = noisy * ((1 - sigma) / ((1 - sigma) ** 2 + sigma**2))
            noisy, guess = torch.cat([given[:, :, :1], noisy[:, :, 1:]], 2), given[:, :, :1]
            tokens = network.embedded(noisy, batch)
            if network.sketch and isinstance(self._codec, _RgbCodec):
                tokens = tokens + _as_tokens(
                    network.sketch.to_tokens, 4 * (sketch - batch["thumbnail"][:, None])
                )
                guess = self._codec.encode_sketch(sketch)
            sigmas = functional.pad(sigma.expand(1, noisy.shape[2] - 1), (1, 0))
            output = network.transformed(tokens, noisy, sigmas, prompt, state)
            return output + guess if self.predicts_clean else output

        latents = torch.randn(given.shape, generator=torch.Generator().manual_seed(seed)).to(given)
        for sigma, next_sigma in sampling_steps(settings, given):
            predicted = predict(latents, sigma, batch["text"])
            if settings.guidance != 1:
                predicted = predict(latents, sigma, batch["empty_text"]).lerp(predicted, settings.guidance)
            velocity = (latents - predicted) / sigma if self.predicts_clean else predicted
            latents = latents + (next_sigma - sigma) * velocity
        return torch.cat([given[:, :, :1], latents[:, :, 1:]], 2)
