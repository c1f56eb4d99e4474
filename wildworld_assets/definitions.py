"""The code location that Dagster loads. WILDWORLD_CAPTURES and WILDWORLD_OUT say where the data is."""

import dagster as dg

from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.partitions import SESSIONS
from wildworld_assets.defs.resources import Locations

__all__ = ["defs", "sessions"]

defs: dg.Definitions
"""Built on first use, so that a plug-in can import `sessions` while it is being loaded."""
sessions = SESSIONS
"""The partitions, for an asset of your own."""


def __getattr__(name: str) -> dg.Definitions:
    if name != "defs":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = built = build_definitions(Locations.from_environment())
    return built


def __dir__() -> list[str]:
    return __all__
