"""Between pictures and latents, and from a prompt to its embedding."""

import re
from abc import ABC, abstractmethod
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
import xxhash
from scipy.fft import dct
from torch import Tensor

from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.errors import UsageError
from wildworld_assets.model.conditions import Pictures
from wildworld_assets.model.presets import Settings


def signed(pictures: Pictures) -> Tensor:
    """Channels first, from -1 to 1."""
    return torch.from_numpy(np.array(pictures)).movedim(-1, 0) / 127.5 - 1


def by_latent_frame(values: Tensor, frames_per_latent: int) -> Tensor:
    """(batch, frames, ...) to (batch, latent frames, frames_per_latent, ...).

    The first frame has a latent frame of its own, and so is repeated.
    """
    padded = torch.cat([values[:, :1]] * (frames_per_latent - 1) + [values], 1)
    return padded.unflatten(1, (-1, frames_per_latent))


class Codec(ABC):
    """A latent is (channels, latent frames, rows, columns). Its first frame holds the first picture alone."""

    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device

    @abstractmethod
    def encode(self, pictures: Pictures) -> Tensor: ...

    @abstractmethod
    def _decode(self, latents: Tensor) -> Tensor: ...

    @abstractmethod
    def encode_masked(self, first_frame: Pictures) -> Tensor:
        """The latent of a video of which only the first picture is known."""

    @abstractmethod
    def encode_prompt(self, prompt: str) -> Tensor:
        """(tokens, width), with no padding."""

    def unload(self) -> None:
        """Frees the memory of the codec's own models, until they are needed again."""
        for name in vars(self).keys() - {"settings", "device"}:
            delattr(self, name)

    def encode_skeleton(self, pictures: Pictures) -> Tensor:
        return self.encode(pictures)

    def decode(self, latents: Tensor) -> Pictures:
        video = self._decode(latents).float().cpu().movedim(0, -1)
        return np.ascontiguousarray(((video + 1) * 127.5).round().clamp(0, 255).byte().numpy())


class CosineCodec(Codec):
    """Keeps each block's lowest frequencies, as JPEG does. It has no weights, so it suits any game."""

    # Brightness, red less blue, and green less both.
    _COLOURS = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]]) / np.sqrt([[3], [2], [6]])
    # How much weaker than a step in space is one in time, and one from brightness to colour.
    _TIME_STEP, _COLOUR_STEP = 1.5, 1.4
    # Brings a latent's std near the noise's.
    _GAIN = 3.5
    # Thin bones are dim in a small picture.
    _SKELETON_GAIN = 3

    @cached_property
    def _basis_and_gains(self) -> tuple[Tensor, Tensor]:
        """Orthonormal (channels, frames, rows, columns, colours), and a gain that lifts the weaker channels."""
        frames, side = self.settings.frames_per_latent, self.settings.pixels_per_latent
        in_time, in_space = (dct(np.eye(length), axis=0, norm="ortho") for length in (frames, side))
        kept = sorted(
            (self._TIME_STEP * t + y + x + self._COLOUR_STEP * bool(colour), t, y, x, colour)
            for t, y, x, colour in product(range(frames), range(side), range(side), range(3))
        )[: self.settings.latent_channels]
        basis = [
            np.einsum("t,y,x,c->tyxc", in_time[t], in_space[y], in_space[x], self._COLOURS[colour])
            for _, t, y, x, colour in kept
        ]
        gains = [self._GAIN * (1 + weakness) / (side * frames**0.5) for weakness, *_ in kept]
        return torch.tensor(np.array(basis), dtype=torch.float32), torch.tensor(gains)

    def _frequencies(self, pictures: Pictures, black: float, white: float) -> Tensor:
        basis, gains = self._basis_and_gains
        _, frames, side, _, _ = basis.shape
        padded = np.concatenate([pictures[:1]] * (frames - 1) + [pictures])
        values = torch.from_numpy(padded).float().mul_((white - black) / 255).add_(black)
        blocks = values.unflatten(2, (-1, side)).unflatten(1, (-1, side)).unflatten(0, (-1, frames))
        return torch.einsum("ftrysxc,ktyxc,k->kfrs", blocks, basis, gains)

    def encode(self, pictures: Pictures) -> Tensor:
        return self._frequencies(pictures, -1, 1)

    def _decode(self, latents: Tensor) -> Tensor:
        basis, gains = self._basis_and_gains
        blocks = torch.einsum("kfrs,k,ktyxc->cftrysx", latents.cpu(), 1 / gains, basis)
        return blocks.reshape(3, -1, *self.settings.size)[:, -CLIP_FRAMES:]

    def encode_masked(self, first_frame: Pictures) -> Tensor:
        """The first picture is held throughout."""
        return self.encode(first_frame[None]).repeat(1, self.settings.latent_frames, 1, 1)

    def encode_skeleton(self, pictures: Pictures) -> Tensor:
        return self._frequencies(pictures, 0, self._SKELETON_GAIN)

    def encode_prompt(self, prompt: str) -> Tensor:
        """One token: the sum of a fixed random vector for each word."""
        seeds = sorted(
            {xxhash.xxh32_intdigest(word.encode()) for word in re.findall(r"\w+", prompt.casefold())}
        )
        vectors = [np.random.default_rng(seed).standard_normal(self.settings.text_width) for seed in seeds]
        total = sum(vectors, np.zeros(self.settings.text_width)) / max(len(seeds), 1) ** 0.5
        return torch.tensor(total, dtype=torch.float32)[None]


class WanCodec(Codec):
    """Wan's VAE and text encoder, each loaded when it is first needed."""

    def _pretrained(self, kind: Any, subfolder: str) -> Any:
        location = self.settings.codec_weights
        try:
            return kind.from_pretrained(location, subfolder=subfolder)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"the {subfolder} of {location} could not be loaded: {str(error).splitlines()[0]} "
                "Name a copy in diffusers' layout with --set codec_weights=FOLDER."
            ) from error

    @cached_property
    def _vae(self) -> Any:
        from diffusers import AutoencoderKLWan

        vae, settings = self._pretrained(AutoencoderKLWan, "vae"), self.settings
        found = (vae.config.z_dim, vae.config.scale_factor_temporal, vae.config.scale_factor_spatial)
        if found != (settings.latent_channels, settings.frames_per_latent, settings.pixels_per_latent):
            raise UsageError(
                f"the VAE of {settings.codec_weights} does not fit the settings: "
                f"its latent_channels, frames_per_latent and pixels_per_latent are {found}."
            )
        return vae.to(self.device)

    @cached_property
    def _text_model(self) -> tuple[Any, Any]:
        from transformers import AutoTokenizer, UMT5EncoderModel

        encoder = self._pretrained(UMT5EncoderModel, "text_encoder")
        return self._pretrained(AutoTokenizer, "tokenizer"), encoder.to(self.device)

    @property
    def _mean_and_std(self) -> Tensor:
        moments = [self._vae.config.latents_mean, self._vae.config.latents_std]
        return torch.tensor(moments, device=self.device)[..., None, None, None]

    @torch.no_grad()
    def _encode(self, video: Tensor) -> Tensor:
        mean, std = self._mean_and_std
        return ((self._vae.encode(video[None].to(self.device)).latent_dist.mode()[0] - mean) / std).cpu()

    def encode(self, pictures: Pictures) -> Tensor:
        return self._encode(signed(pictures))

    @torch.no_grad()
    def _decode(self, latents: Tensor) -> Tensor:
        mean, std = self._mean_and_std
        return self._vae.decode((latents.to(self.device) * std + mean)[None]).sample[0]

    def encode_masked(self, first_frame: Pictures) -> Tensor:
        """The other pictures are grey, as the Fun checkpoints expect."""
        return self._encode(
            torch.nn.functional.pad(signed(first_frame[None]), (0, 0, 0, 0, 0, CLIP_FRAMES - 1))
        )

    @torch.no_grad()
    def encode_prompt(self, prompt: str) -> Tensor:
        tokenizer, encoder = self._text_model
        tokens = tokenizer(
            prompt,
            truncation=True,
            max_length=self.settings.text_tokens,
            split_special_tokens=True,
            return_tensors="pt",
        )
        return encoder(tokens.input_ids.to(self.device)).last_hidden_state[0].float().cpu()


def open_codec(settings: Settings, device: torch.device) -> Codec:
    """The codec that `settings` names, on `device`."""
    return (WanCodec if settings.codec == "wan" else CosineCodec)(settings, device)
