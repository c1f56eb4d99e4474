"""Whether the `models` extra is installed."""

from importlib.util import find_spec

from wildworld_assets.errors import UsageError
from wildworld_assets.wording import listed

_PACKAGES = ("torch", "diffusers", "transformers", "accelerate", "peft", "safetensors", "tensorboard")


def require_extra() -> None:
    """Raises UsageError, with the command that installs it, if the `models` extra is missing."""
    if missing := [package for package in _PACKAGES if find_spec(package) is None]:
        raise UsageError(
            f"models need {listed(missing)}. Install them with `pip install 'wildworld-assets[models]'`, "
            "or in a checkout with `uv sync --extra models`."
        )
