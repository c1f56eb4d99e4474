"""A checkpoint's tensors. They are written in an order that a kill at any moment leaves whole."""

import hashlib

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from wildworld_assets.errors import StorageError
from wildworld_assets.model.checkpoint import WEIGHTS_FILE, Checkpoint, Config
from wildworld_assets.model.optimizers import Optimizers
from wildworld_assets.model.starting_weights import check_fit, trained_weights
from wildworld_assets.storage import remove

_OPTIMIZER = "optimizer"


def _optimizer_key(step: int) -> str:
    return f"{_OPTIMIZER}/{step}.safetensors"


def _write(checkpoint: Checkpoint, key: str, tensors: dict[str, Tensor], step: int) -> str:
    """Gives the file's hash."""
    with checkpoint.store.writing(key) as path:
        save_file(
            {name: t.detach().cpu().contiguous() for name, t in tensors.items()}, path, {"step": str(step)}
        )
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _read(checkpoint: Checkpoint, key: str) -> tuple[dict[str, Tensor], int]:
    try:
        with checkpoint.store.local_file(key) as path, safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in list(file.keys())}, int(file.metadata()["step"])
    except (FileNotFoundError, SafetensorError, TypeError, KeyError) as error:
        raise StorageError(
            f"{checkpoint.store.uri(key)} is missing or damaged. Restore it from a copy."
        ) from error


def save(
    checkpoint: Checkpoint, config: Config, network: nn.Module, optimizers: Optimizers, step: int
) -> None:
    """The weights' file names the step that counts. A finished run keeps no optimizer."""
    if not checkpoint.exists:
        checkpoint.write_config(config)
    if step < config.settings.steps:
        _write(checkpoint, _optimizer_key(step), optimizers.state(), step)
    weights_hash = _write(checkpoint, WEIGHTS_FILE, trained_weights(network), step)
    earlier = {f"{_OPTIMIZER}/{file}" for file in checkpoint.store.files(_OPTIMIZER)} - {_optimizer_key(step)}
    remove(checkpoint.store, earlier & {*map(_optimizer_key, range(0, step, config.settings.save_every))})
    checkpoint.store.drop_if_empty(_OPTIMIZER)
    checkpoint.write_config(config.model_copy(update={"step": step, "weights_hash": weights_hash}))


def load_weights(checkpoint: Checkpoint, network: nn.Module) -> int:
    """Gives their step."""
    (tensors, step), weights = _read(checkpoint, WEIGHTS_FILE), trained_weights(network)
    check_fit(weights, tensors, f"{checkpoint.store.uri(WEIGHTS_FILE)} does not fit its config")
    with torch.no_grad():
        for name, weight in weights.items():
            weight.copy_(tensors[name])
    return step


def restore(checkpoint: Checkpoint, config: Config, network: nn.Module, optimizers: Optimizers) -> int:
    """Gives the number of steps that have been taken."""
    if not config.step and not checkpoint.store.info(WEIGHTS_FILE):
        return 0
    if (step := load_weights(checkpoint, network)) < config.settings.steps:
        optimizers.restore(_read(checkpoint, _optimizer_key(step))[0])
    return step
