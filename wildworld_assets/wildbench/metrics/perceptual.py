"""What a pretrained image model sees in a frame, and the Fréchet distance between sets of its features."""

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

from wildworld_assets.config.settings import settings
from wildworld_assets.errors import UsageError
from wildworld_assets.geometry import Floats
from wildworld_assets.wildbench.metrics.quality import Picture

_SIDE = 224
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CONFIG, _WEIGHTS = _FILES = "config.json", "model.safetensors"
ENOUGH_CLIPS = 100
# The first divided the covariance by N.
_VERSION = 2
# Features have length 1, so no two are farther apart than this.
_FARTHEST = 2.0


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
        batch = torch.from_numpy((small / 255 - _IMAGENET_MEAN) / _IMAGENET_STD).float().permute(0, 3, 1, 2)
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


def _covariance_root(rows: Floats) -> Floats:
    """Of the sample covariance, over N - 1. Exact even where there are fewer rows than columns."""
    return np.asarray(np.linalg.qr((rows - rows.mean(axis=0)) / np.sqrt(max(1, len(rows) - 1)), mode="r"))


def frechet_distance(one: Floats, other: Floats) -> float:
    """Between the Gaussians fitted to two sets of rows; squared, as is the custom."""
    a, b = (_covariance_root(rows) for rows in (one, other))
    covariance_term = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return max(0.0, round(float(np.square(one.mean(axis=0) - other.mean(axis=0)).sum() + covariance_term), 9))


def row_distance(true: Sequence[Any], found: Sequence[Any | None]) -> dict[str, Any]:
    """The `value` over all frames, and a `curve` of one for each time. Each clip gives (times, width) features.

    A clip with None counts as the worst that it could be: by the triangle inequality, no video in its place
    gives a greater distance.
    """
    truth = np.array(true)
    filled = np.array([own if clip is None else clip for own, clip in zip(true, found, strict=True)])
    missing_share = np.mean([clip is None for clip in found])

    def at(times: int | slice) -> float:
        rows = [features[:, times].reshape(-1, truth.shape[2]) for features in (truth, filled)]
        count = len(rows[0])
        allowance = _FARTHEST * np.sqrt(missing_share * count / max(1, count - 1))
        return float(min(_FARTHEST, np.sqrt(frechet_distance(*rows)) + allowance) ** 2)

    curve = [at(time) for time in range(truth.shape[1])]
    return {"value": at(slice(None)), "curve": curve, "version": _VERSION}


def is_outdated(distance: dict[str, Any] | None) -> bool:
    """Whether a stored result of `row_distance` came from another formula."""
    return distance is not None and distance.get("version") != _VERSION
