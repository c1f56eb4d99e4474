"""Flow matching: the loss, and sampling. A noisy latent is `(1 - sigma) * clean + sigma * noise`."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from wildworld_assets.model.presets import Settings
from wildworld_assets.model.state_encoder import Batch


def _shifted(sigmas: Tensor, shift: float) -> Tensor:
    return shift * sigmas / (1 + (shift - 1) * sigmas)


def _velocity(network: nn.Module, noisy: Tensor, sigma: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
    """The first latent frame goes in clean, whatever `noisy` has there."""
    sigmas = nn.functional.pad(sigma[:, None].expand(-1, noisy.shape[2] - 1), (1, 0))
    velocity, losses = network(torch.cat([batch["masked"][:, :, :1], noisy[:, :, 1:]], 2), sigmas, batch)
    return velocity, losses


def flow_losses(network: nn.Module, settings: Settings, batch: Batch, random: torch.Generator) -> Batch:
    """`video`; StateCtrl's `decoder` and `predictor`; and their weighted `total`."""
    clean = batch["latents"]
    noise = torch.randn(clean.shape, generator=random).to(clean)
    sigma = _shifted(torch.rand(len(clean), generator=random).to(clean), settings.noise_shift)
    velocity, losses = _velocity(network, clean.lerp(noise, sigma.view(-1, 1, 1, 1, 1)), sigma, batch)
    video = (velocity - (noise - clean))[:, :, 1:].square().mean()
    weights = {"decoder": settings.decoder_weight, "predictor": settings.predictor_weight}
    return losses | {"video": video, "total": video + sum(weights[name] * losses[name] for name in losses)}


def sampling_steps(settings: Settings, like: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each step's noise level, and the next one's."""
    return pairwise(
        _shifted(torch.linspace(1, 0, settings.sampling_steps + 1), settings.noise_shift).to(like)
    )


@torch.no_grad()
def sample(network: nn.Module, settings: Settings, batch: Batch, seed: int) -> Tensor:
    """Latents, by Euler steps from noise. Guidance steers away from the empty prompt."""
    given = batch["masked"]
    latents = torch.randn(given.shape, generator=torch.Generator().manual_seed(seed)).to(given)
    for sigma, next_sigma in sampling_steps(settings, given):
        velocity = _velocity(network, latents, each := sigma.expand(len(given)), batch)[0]
        if settings.guidance != 1:
            unprompted = _velocity(network, latents, each, batch | {"text": batch["empty_text"]})[0]
            velocity = unprompted.lerp(velocity, settings.guidance)
        latents = latents + (next_sigma - sigma) * velocity
    return torch.cat([given[:, :, :1], latents[:, :, 1:]], 2)
