"""A network at the start of training: random, or from Wan's or Fun's weights, whole or with LoRA."""

from pathlib import Path

import torch
from accelerate import init_empty_weights
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from huggingface_hub import snapshot_download
from peft import LoraConfig, inject_adapter_in_model
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from wildworld_assets.errors import UsageError
from wildworld_assets.model.network import Network, StateControl
from wildworld_assets.model.presets import Method, Settings
from wildworld_assets.model.state_fields import StateFields
from wildworld_assets.wording import counted, some_of

# diffusers' layout, and then that of Wan's and Fun's own repositories.
_PATTERNS = ("transformer/*.safetensors", "diffusion_pytorch_model*.safetensors")
_BESIDE_THE_BACKBONE = ("control_adapter.", "ref_conv.")
_ADAPTED = r"blocks\.\d+\.(attn[12]\.to_(q|k|v|out\.0)|ffn\.net\.(0\.proj|2))"


def _files(location: str) -> list[Path]:
    folder = Path(location)
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        try:
            folder = Path(snapshot_download(location, allow_patterns=list(_PATTERNS)))
        except (OSError, ValueError) as error:
            raise UsageError(
                f"{location} is no folder, and could not be fetched from the hub: {str(error).splitlines()[0]} "
                "Name a copy with --set weights=FOLDER."
            ) from error
    for pattern in _PATTERNS:
        if files := sorted(folder.glob(pattern)):
            return files
    raise UsageError(f"{location} holds no {' or '.join(_PATTERNS)}.")


def read_starting_weights(location: str) -> dict[str, Tensor]:
    """By the names that `Network` gives them."""
    try:
        tensors = {key: tensor for file in _files(location) for key, tensor in load_file(file).items()}
    except SafetensorError as error:
        raise UsageError(f"the weights in {location} are damaged: {error}.") from error
    if any(".self_attn." in key for key in tensors):
        tensors = convert_wan_transformer_to_diffusers(tensors)
    return {
        key if key.startswith(_BESIDE_THE_BACKBONE) else f"backbone.{key}": t for key, t in tensors.items()
    }


def check_fit(expected: dict[str, Tensor], found: dict[str, Tensor], what: str) -> None:
    """Raises if `found` has other names or shapes than `expected`. `what` begins the message."""
    shared = sorted(expected.keys() & found.keys())
    faults = {
        "missing": sorted(expected.keys() - found.keys()),
        "left over": sorted(found.keys() - expected.keys()),
        "of another shape": [
            f"{key} is {tuple(found[key].shape)}, not {tuple(expected[key].shape)}"
            for key in shared
            if found[key].shape != expected[key].shape
        ],
    }
    if said := [
        f"{counted(len(keys), 'key')} {fault} ({some_of(keys, 3)})" for fault, keys in faults.items() if keys
    ]:
        raise UsageError(f"{what}: {'; '.join(said)}.")


def empty_network(method: Method, settings: Settings) -> Network:
    """Its weights have shapes and take no memory."""
    with init_empty_weights(include_buffers=False):
        return Network(method, settings)


def checked_starting_weights(method: Method, settings: Settings) -> dict[str, Tensor]:
    """The weights that `settings` names, once they are known to fit the method's network."""
    tensors = read_starting_weights(settings.weights)
    check_fit(
        empty_network(method, settings).state_dict(), tensors, f"{settings.weights} does not fit {method}"
    )
    return tensors


def new_network(method: Method, settings: Settings, fields: StateFields | None) -> Network:
    """The method's network, seeded, with the starting weights if `settings` names any."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        if settings.weights:
            network, tensors = empty_network(method, settings), checked_starting_weights(method, settings)
            network.load_state_dict(
                {key: t.to(torch.float32, copy=True) for key, t in tensors.items()}, assign=True
            )
        else:
            network = Network(method, settings)
            nn.init.zeros_(network.backbone.proj_out.weight)
            nn.init.zeros_(network.backbone.proj_out.bias)
        if rank := settings.lora_rank:
            network.requires_grad_(False)
            inject_adapter_in_model(
                LoraConfig(r=rank, lora_alpha=rank, target_modules=_ADAPTED), network.backbone
            )
        if fields:
            network.state = StateControl(fields, settings)
    return network


def trained_weights(network: nn.Module) -> dict[str, Tensor]:
    """What a checkpoint holds. The rest is in the starting weights."""
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
