"""The kinds of recording that we read. The first that recognises a folder has it, after those of plug-ins."""

from wildworld_assets.sources.described import Described
from wildworld_assets.sources.owamcap import OwaMcap
from wildworld_assets.sources.owl_control import OwlControl
from wildworld_assets.sources.released.source import Released
from wildworld_assets.sources.vpt import Vpt

SOURCES = (Described, Released, OwlControl, OwaMcap, Vpt)
