"""The paper's models. Importing this needs no torch; `load_model` needs the `models` extra."""

from pathlib import Path
from typing import TYPE_CHECKING

from wildworld_assets.config.extras import require_extra
from wildworld_assets.model.conditions import Conditions

if TYPE_CHECKING:
    from wildworld_assets.model.world_model import WorldModel

__all__ = ["Conditions", "load_model"]


def load_model(checkpoint: str | Path) -> "WorldModel":
    """From a checkpoint's folder, such as `out/checkpoints/statectrl`, which may be on s3://."""
    require_extra("models")
    from wildworld_assets.model.checkpoint import Checkpoint
    from wildworld_assets.model.world_model import WorldModel

    if (found := Checkpoint.at(checkpoint)).config().network_version == 1:
        from wildworld_assets.model.first_release import FirstReleaseModel

        return FirstReleaseModel.load(found)
    return WorldModel.load(found)
