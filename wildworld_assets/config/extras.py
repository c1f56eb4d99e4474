"""Whether the extras that bring torch are installed."""

from importlib.util import find_spec
from typing import Literal

from wildworld_assets.errors import UsageError
from wildworld_assets.wording import listed

Extra = Literal["models", "search"]
_PACKAGES = {
    "models": ("torch", "diffusers", "transformers", "accelerate", "peft", "safetensors", "tensorboard"),
    "search": ("torch", "transformers", "sentencepiece"),
}


def missing_packages(extra: Extra) -> list[str]:
    return [package for package in _PACKAGES[extra] if find_spec(package) is None]


def require_extra(extra: Extra) -> None:
    """Raises UsageError, with the command that installs it, if the extra is missing."""
    if missing := missing_packages(extra):
        raise UsageError(
            f"{'models need' if extra == 'models' else 'search needs'} {listed(missing)}. Install the extra with "
            f"`pip install 'wildworld-assets[{extra}]'`, or in a checkout with `uv sync --extra {extra}`."
        )
