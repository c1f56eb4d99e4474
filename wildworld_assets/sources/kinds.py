"""The kinds of recording that we read. The first that recognises a folder has it, after those of plug-ins."""

from wildworld_assets.sources.described import Described
from wildworld_assets.sources.released.source import Released

SOURCES = (Described, Released)
