"""The code location that Dagster loads. WILDWORLD_CAPTURES and WILDWORLD_OUT say where the data is."""

from wildworld_assets.defs.assembly import build_definitions
from wildworld_assets.defs.records import SESSIONS
from wildworld_assets.defs.resources import Locations

__all__ = ["defs", "sessions"]

defs = build_definitions(Locations.from_environment())
sessions = SESSIONS
"""The partitions, for an asset of your own."""
