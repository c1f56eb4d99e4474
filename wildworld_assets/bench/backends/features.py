"""What a pretrained image model sees in a frame. Only the processes that measure import torch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import xxhash
from numpy.typing import NDArray

from wildworld_assets.bench.backends.flow import Picture
from wildworld_assets.errors import UsageError
from wildworld_assets.settings import settings

_SIDE = 224
_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CONFIG, _WEIGHTS = _FILES = "config.json", "model.safetensors"


class NoImageModelError(Exception):
    """The message says why, and what to do."""


@dataclass(frozen=True)
class ImageModel:
    name: str
    folder: Path
    weights_hash: str

    @property
    def part(self) -> str:
        return f"features@{self.weights_hash}"

    def features(self, frames: Sequence[Picture]) -> NDArray[np.float32]:
        """(frames, tokens, width), each of length 1. The first token is of the whole frame, the rest of patches."""
        import torch

        small = np.array(
            [cv2.resize(frame, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) for frame in frames]
        )
        batch = (
            torch.from_numpy((small / 255 - _IMAGENET_MEAN) / _IMAGENET_SPREAD).float().permute(0, 3, 1, 2)
        )
        with torch.inference_mode():
            tokens = _network(self.folder)(pixel_values=batch).last_hidden_state
        return np.asarray(torch.nn.functional.normalize(tokens, dim=2).numpy(), np.float32)


@cache
def _network(folder: Path) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.Dinov2Model.from_pretrained(folder, dtype="float32")


def _downloaded(name: str) -> Path:
    """A copy that is here already is used, so that scores stay comparable and need no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            files = [try_to_load_from_cache(name, file) or hf_hub_download(name, file) for file in _FILES]
            return Path(files[-1]).parent
    # The hub's errors have no common base.
    except Exception as error:
        raise NoImageModelError(
            f"{name} is no folder, and could not be downloaded: {type(error).__name__}. Check WILDWORLD_IMAGE_MODEL"
        ) from error


def image_model() -> ImageModel:
    """The one that WILDWORLD_IMAGE_MODEL names."""
    if (name := settings().image_model).lower() == "off":
        raise NoImageModelError("WILDWORLD_IMAGE_MODEL is off")
    if not all(map(find_spec, ("huggingface_hub", "torch", "transformers"))):
        raise NoImageModelError("it needs an image model: install the extra `perceptual`")
    folder = Path(name).absolute() if Path(name).is_dir() else _downloaded(name)
    try:
        kind, weights = (
            json.loads((folder / _CONFIG).read_bytes())["model_type"],
            (folder / _WEIGHTS).read_bytes(),
        )
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(
            f"WILDWORLD_IMAGE_MODEL: {name} needs a model's {_CONFIG} and {_WEIGHTS}."
        ) from error
    if kind != "dinov2":
        raise UsageError(f"WILDWORLD_IMAGE_MODEL: {name} is a {kind} model, but must be a DINOv2.")
    return ImageModel(name, folder, xxhash.xxh3_64_hexdigest(weights))
