"""Flow matching: the loss, and sampling. A noisy latent is `(1 - sigma) * clean + sigma * noise`."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from wildworld_assets.model.presets import Settings
from wildworld_assets.model.state_encoder import Batch

_SKETCH_WEIGHT = 10


def _shifted(sigmas: Tensor, shift: float) -> Tensor:
    return shift * sigmas / (1 + (shift - 1) * sigmas)


def _predict(
    network: nn.Module, settings: Settings, noisy: Tensor, sigma: Tensor, batch: Batch
) -> tuple[Tensor, Batch]:
    """The settings' target. The first latent frame goes in clean, whatever `noisy` has there."""
    first = batch["masked"][:, :, :1]
    sigmas = nn.functional.pad(sigma[:, None].expand(-1, noisy.shape[2] - 1), (1, 0))
    if settings.target == "clean":
        # The best linear guess at the clean latent, so that a narrow network need not learn to ignore noise.
        noisy = noisy * ((1 - sigma) / ((1 - sigma) ** 2 + sigma**2)).view(-1, 1, 1, 1, 1)
    output, losses = network(torch.cat([first, noisy[:, :, 1:]], 2), sigmas, batch)
    return output, losses


def flow_losses(network: nn.Module, settings: Settings, batch: Batch, random: torch.Generator) -> Batch:
    """`video`; the `sketch`, `decoder` and `predictor` that the network has; and their weighted `total`."""
    clean = batch["latents"]
    noise = torch.randn(clean.shape, generator=random).to(clean)
    draws = torch.rand(2, len(clean), generator=random).to(clean)
    sigma = _shifted(draws[0], settings.noise_shift).where(draws[1] >= settings.pure_noise_share, 1)
    noisy = clean.lerp(noise, sigma.view(-1, 1, 1, 1, 1))
    predicted, losses = _predict(network, settings, noisy, sigma, batch)
    target = clean if settings.target == "clean" else noise - clean
    video = (predicted - target)[:, :, 1:].square().mean()
    weights = {
        "decoder": settings.decoder_weight,
        "predictor": settings.predictor_weight,
        "sketch": _SKETCH_WEIGHT,
    }
    return losses | {"video": video, "total": video + sum(weights[name] * losses[name] for name in losses)}


@torch.no_grad()
def sample(network: nn.Module, settings: Settings, batch: Batch, seed: int) -> Tensor:
    """Latents, by Euler steps from noise."""
    given = batch["masked"]
    latents = torch.randn(given.shape, generator=torch.Generator().manual_seed(seed)).to(given)
    sigmas = _shifted(torch.linspace(1, 0, settings.sampling_steps + 1), settings.noise_shift).to(given)
    for sigma, next_sigma in pairwise(sigmas):
        each = sigma.expand(len(given))
        predicted = _predict(network, settings, latents, each, batch)[0]
        if settings.guidance != 1:
            unprompted = batch | {"text": torch.zeros_like(batch["text"])}
            predicted = _predict(network, settings, latents, each, unprompted)[0].lerp(
                predicted, settings.guidance
            )
        velocity = (latents - predicted) / sigma if settings.target == "clean" else predicted
        latents = latents + (next_sigma - sigma) * velocity
    return torch.cat([given[:, :, :1], latents[:, :, 1:]], 2)
