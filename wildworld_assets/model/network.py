"""Wan's transformer with each method's conditions.

The forward pass is our own, over the stock submodules: hooks on the blocks give wrong gradients under
gradient checkpointing, with no error.
"""

from functools import partial

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from wildworld_assets.model.bodies import Flesh
from wildworld_assets.model.canvas import as_tokens, fold_frames
from wildworld_assets.model.presets import CONDITIONS, PATCH, Method, Settings
from wildworld_assets.model.sketch import Sketch
from wildworld_assets.model.state_alignment import StateAlignment
from wildworld_assets.model.state_encoder import Batch, StateEncoder
from wildworld_assets.model.state_fields import StateFields

_TIMESTEPS = 1000
_MASK_CHANNELS = 4


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv2(self.conv1(features).relu())


class CameraAdapter(nn.Module):
    """From Plücker rays to tokens, with the names and shapes of the Fun checkpoint's adapter."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.frames_per_latent = settings.frames_per_latent
        self.unshuffle = nn.PixelUnshuffle(settings.rays_per_latent)
        channels = 6 * settings.frames_per_latent * settings.rays_per_latent**2
        self.conv = nn.Conv2d(channels, settings.token_width, PATCH, PATCH)
        self.residual_blocks = nn.Sequential(_ResidualBlock(settings.token_width))

    def forward(self, rays: Tensor) -> Tensor:
        folded = fold_frames(rays, self.frames_per_latent)
        return as_tokens(nn.Sequential(self.unshuffle, self.conv, self.residual_blocks), folded)


class StateControl(nn.Module):
    def __init__(self, fields: StateFields, settings: Settings) -> None:
        super().__init__()
        self.encoder, self.alignment = StateEncoder(fields, settings), StateAlignment(settings)
        middle_layers = range(settings.layers // 4, settings.layers - settings.layers // 4)
        self.injections = nn.ModuleDict(
            {str(layer): nn.Linear(2 * settings.state_width, settings.token_width) for layer in middle_layers}
        )
        # So that training starts from what the starting weights generate.
        for parameter in self.injections.parameters():
            nn.init.zeros_(parameter)


class Network(nn.Module):
    """`sketch`, `flesh` and `state` are set apart from the constructor, since no starting weights hold them."""

    def __init__(self, method: Method, settings: Settings) -> None:
        super().__init__()
        self.settings, given = settings, CONDITIONS[method]
        channels, is_fun = settings.latent_channels, settings.layout == "fun"
        self.backbone = WanTransformer3DModel(
            patch_size=(1, PATCH, PATCH),
            num_attention_heads=settings.heads,
            attention_head_dim=settings.head_width,
            in_channels=channels * (1 + ("skeleton" in given)) + is_fun * (_MASK_CHANNELS + channels),
            out_channels=channels,
            text_dim=settings.text_width,
            ffn_dim=settings.feed_forward_width,
            num_layers=settings.layers,
        )
        self.control_adapter = CameraAdapter(settings) if "camera" in given else None
        has_reference = is_fun and "skeleton" in given
        self.ref_conv = nn.Conv2d(channels, settings.token_width, PATCH, PATCH) if has_reference else None
        self.sketch: Sketch | None = None
        self.flesh: Flesh | None = None
        self.state: StateControl | None = None

    def forward(self, latents: Tensor, sigmas: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
        """The output for noisy (batch, channels, frames, rows, columns), and the conditions' own losses.

        `sigmas` is (batch, frames), from 0 for clean to 1.
        """
        backbone, stacked = self.backbone, self._stacked(latents, batch)
        tokens = backbone.patch_embedding(stacked).flatten(2).mT
        video_tokens, (examples, _, frames, rows, columns) = tokens.shape[1], latents.shape
        if self.control_adapter is not None:
            tokens = tokens + self.control_adapter(batch["rays"])
        sketch, state, losses = self._controls(batch)
        guess = latents[:, :, :1]
        if self.sketch is not None:
            tokens = tokens + as_tokens(self.sketch.to_tokens, 4 * (sketch - batch["thumbnail"][:, None]))
            guess = self.sketch.as_latents(sketch)
        if self.ref_conv is not None:
            # The Fun checkpoint expects a reference picture as one more frame. An empty one stands for none.
            reference = self.ref_conv(torch.zeros_like(latents[:, :, 0])).flatten(2).mT
            tokens = torch.cat([reference, tokens], 1)
            sigmas = torch.cat([sigmas[:, -1:], sigmas], 1)
        all_frames = sigmas.shape[1]
        rotary = backbone.rope(latents[:, :, :1].expand(-1, -1, all_frames, -1, -1))
        time, modulation, text, _ = backbone.condition_embedder(
            (_TIMESTEPS * sigmas).flatten(), batch["text"], None, timestep_seq_len=all_frames
        )
        modulation = modulation.unflatten(2, (6, -1)).repeat_interleave(video_tokens // frames, 1)
        recomputes = self.settings.gradient_checkpointing and torch.is_grad_enabled()
        for layer in range(len(backbone.blocks)):
            run = partial(checkpoint, self._block, use_reentrant=False) if recomputes else self._block
            tokens = run(layer, tokens, state, text, modulation, rotary)
        shift, scale = (backbone.scale_shift_table + time[:, -frames:, None]).chunk(2, dim=2)
        by_frame = tokens[:, -video_tokens:].unflatten(1, (frames, -1))
        patches = backbone.proj_out(
            (backbone.norm_out(by_frame.float()) * (1 + scale) + shift).type_as(tokens)
        )
        patches = patches.reshape(examples, frames, rows // PATCH, columns // PATCH, PATCH, PATCH, -1)
        output = patches.permute(0, 6, 1, 2, 4, 3, 5).reshape(latents.shape).float()
        # A clean latent is predicted as a correction: of the sketch, or else of the first frame.
        return (output + guess if self.settings.target == "clean" else output), losses

    def _controls(self, batch: Batch) -> tuple[Tensor, Tensor | None, Batch]:
        """The sketch, the state's tokens, and their losses. Geometry needs full precision."""
        sketch = scenery = batch["thumbnail"][:, None]
        state, losses = None, {}
        with torch.autocast("cuda" if sketch.is_cuda else "cpu", enabled=False):
            bodies = self.flesh and self.flesh(batch)
            if self.state is not None:
                tokens = self.state.encoder(batch)
                bodies = self.state.alignment.bodies(batch, tokens["entity"])
                losses = self.state.encoder.losses(batch, tokens)
            if self.sketch is not None:
                scenery = self.sketch(batch, bodies and bodies.is_scenery)
                sketch = scenery.lerp(bodies.colours, bodies.cover) if bodies else scenery
                if "thumbnails" in batch:
                    losses["sketch"] = (sketch - batch["thumbnails"])[:, 1:].square().mean()
            if self.state is not None and bodies:
                state = self.state.alignment(bodies, scenery, tokens["global"])
        return sketch, state, losses

    def _block(self, layer: int, tokens: Tensor, state: Tensor | None, *context: Tensor) -> Tensor:
        if self.state is not None and str(layer) in self.state.injections:
            tokens = tokens + self.state.injections[str(layer)](state)
        return self.backbone.blocks[layer](tokens, *context)

    def _stacked(self, latents: Tensor, batch: Batch) -> Tensor:
        """The input's channels, in the Fun checkpoints' order."""
        channels = [latents, *([batch["skeleton"]] if "skeleton" in batch else [])]
        if self.settings.layout == "fun":
            mask = latents.new_zeros(len(latents), _MASK_CHANNELS, *latents.shape[2:])
            mask[:, :, 0] = 1
            channels += [mask, batch["masked"]]
        return torch.cat(channels, 1)
