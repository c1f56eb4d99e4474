"""A small third-person hunting game, played by a bot. All that it shows is generated from a seed."""

from wildworld_assets.games.arena.game import Arena

__all__ = ["Arena"]
