"""Wan's transformer with each method's conditions.

The forward pass is our own, over the stock submodules: hooks on the blocks give wrong gradients under
gradient checkpointing, with no error.
"""

from functools import partial

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from wildworld_assets.model.codecs import by_latent_frame
from wildworld_assets.model.presets import CONDITIONS, PATCH, Method, Settings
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
        """(batch, frames, 6, rows, columns) to (batch, tokens, width)."""
        folded = by_latent_frame(rays, self.frames_per_latent).transpose(2, 3).flatten(2, 3)
        features = self.residual_blocks(self.conv(self.unshuffle(folded.flatten(0, 1))))
        return features.flatten(2).mT.reshape(len(rays), -1, features.shape[1])


class StateControl(nn.Module):
    """The state's embeddings, aligned with the video's tokens, and their way into the middle blocks."""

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

    def forward(self, batch: Batch) -> tuple[Tensor, Batch]:
        """(batch, the video's tokens, twice the state's width), and the decoder's and the predictor's losses."""
        # Geometry needs full precision.
        with torch.autocast("cuda" if batch["view"].is_cuda else "cpu", enabled=False):
            embeddings = self.encoder(batch)
            return self.alignment(batch, embeddings), self.encoder.losses(batch, embeddings)


class Network(nn.Module):
    """`state` is set apart from the constructor, since no starting weights hold it."""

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
        self.state: StateControl | None = None

    def forward(self, latents: Tensor, sigmas: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
        """The velocity of noisy (batch, channels, frames, rows, columns), and the state's own losses.

        `sigmas` is (batch, frames), from 0 for clean to 1.
        """
        state, losses = self.state(batch) if self.state is not None else (None, {})
        return self.transformed(self.embedded(latents, batch), latents, sigmas, batch["text"], state), losses

    def embedded(self, latents: Tensor, batch: Batch) -> Tensor:
        """The video's tokens, with the first frame, the skeleton and the camera."""
        tokens = self.backbone.patch_embedding(self._stacked(latents, batch)).flatten(2).mT
        return tokens if self.control_adapter is None else tokens + self.control_adapter(batch["rays"])

    def transformed(
        self, tokens: Tensor, latents: Tensor, sigmas: Tensor, prompt: Tensor, state: Tensor | None
    ) -> Tensor:
        """What the blocks make of `tokens`, in the shape of `latents`."""
        backbone, video_tokens = self.backbone, tokens.shape[1]
        examples, _, frames, rows, columns = latents.shape
        if self.ref_conv is not None:
            # The Fun checkpoint expects a reference picture as one more frame. An empty one stands for none.
            reference = self.ref_conv(torch.zeros_like(latents[:, :, 0])).flatten(2).mT
            tokens = torch.cat([reference, tokens], 1)
            sigmas = torch.cat([sigmas[:, -1:], sigmas], 1)
        all_frames = sigmas.shape[1]
        rotary = backbone.rope(latents[:, :, :1].expand(-1, -1, all_frames, -1, -1))
        time, modulation, text, _ = backbone.condition_embedder(
            (_TIMESTEPS * sigmas).flatten(), prompt, None, timestep_seq_len=all_frames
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
        return patches.permute(0, 6, 1, 2, 4, 3, 5).reshape(latents.shape).float()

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
