"""Raw game captures in, a curated dataset for world models out. docs/api.md lists what is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wildworld_assets.curation.rules import Defects
    from wildworld_assets.dataset.camera import plucker_embedding
    from wildworld_assets.dataset.loader import open_dataset
    from wildworld_assets.errors import CaptureError, WildWorldError
    from wildworld_assets.exports.clip_states import ClipStates
    from wildworld_assets.plugins import captioner, exporter, metric, rule, source
    from wildworld_assets.recorder import Recorder
    from wildworld_assets.sources.base import Source
    from wildworld_assets.sources.capture import Capture

__all__ = [
    "Capture",
    "CaptureError",
    "ClipStates",
    "Defects",
    "Recorder",
    "Source",
    "WildWorldError",
    "captioner",
    "exporter",
    "metric",
    "open_dataset",
    "plucker_embedding",
    "rule",
    "source",
]

# Imported on first use, so that the command line and a game's recorder do not wait for what they never call.
_HOMES = {
    "Capture": "sources.capture",
    "ClipStates": "exports.clip_states",
    "Defects": "curation.rules",
    "Recorder": "recorder",
    "Source": "sources.base",
    "open_dataset": "dataset.loader",
    "plucker_embedding": "dataset.camera",
    **dict.fromkeys(("CaptureError", "WildWorldError"), "errors"),
    **dict.fromkeys(("captioner", "exporter", "metric", "rule", "source"), "plugins"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
