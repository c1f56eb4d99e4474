"""Where a model runs, and whether it fits there."""

import psutil
import torch

from wildworld_assets.errors import UsageError
from wildworld_assets.model.presets import PATCH, Method, Settings
from wildworld_assets.model.starting_weights import empty_network

_FLOAT_BYTES = 4
# A gradient and Adam's two moments.
_COPIES_TO_TRAIN = 3
# Tensors of a token's width that a layer keeps for the backward pass.
_KEPT_PER_LAYER = 30


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def default_processes() -> int:
    """One for each GPU, or one if there is none."""
    return max(torch.cuda.device_count(), 1)


def precision_of(settings: Settings, device: torch.device) -> torch.autocast:
    """The autocast context for the settings' precision."""
    return torch.autocast(device.type, torch.bfloat16, enabled=settings.precision == "bfloat16")


def needed_bytes(method: Method, settings: Settings, *, to_train: bool, processes: int = 1) -> int:
    """By each process, at the least. Several share the weights, their gradients and the optimizer's state."""
    weights: int = sum(weight.numel() for weight in empty_network(method, settings).parameters())
    if not to_train:
        return _FLOAT_BYTES * weights
    rows, columns = settings.grid()
    tokens = settings.batch * settings.latent_frames * rows * columns // PATCH**2
    per_layer = _KEPT_PER_LAYER * settings.token_width + 2 * settings.feed_forward_width
    per_token = settings.layers * per_layer
    if settings.gradient_checkpointing:
        per_token = per_layer + settings.layers * settings.token_width
    activation_bytes: int = tokens * per_token * getattr(torch, settings.precision).itemsize
    copies = 1 + _COPIES_TO_TRAIN * (not settings.lora_rank)
    return _FLOAT_BYTES * weights * copies // processes + activation_bytes


def check_memory(method: Method, settings: Settings, *, processes: int = 1, to_train: bool) -> None:
    """Raises UsageError if the machine has too few GPUs or too little memory for this model."""
    needed, gpus = (
        needed_bytes(method, settings, to_train=to_train, processes=processes),
        torch.cuda.device_count(),
    )
    if 0 < gpus < processes:
        raise UsageError(f"{processes} processes need a GPU each, and there are {gpus}.")
    if gpus:
        where, free = "a GPU", min(torch.cuda.mem_get_info(gpu)[0] for gpu in range(processes))
    else:
        needed *= processes
        where, free = "this machine, which has no GPU,", psutil.virtual_memory().available
    if needed > free:
        remedy = " Try more GPUs, --lora RANK, a smaller batch, or a smaller --preset." if to_train else ""
        raise UsageError(
            f"{method} needs at least {needed / 1e9:,.1f} GB of memory, "
            f"and {where} has {free / 1e9:,.1f} GB free.{remedy}"
        )
