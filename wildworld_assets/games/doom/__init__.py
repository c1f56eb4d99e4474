"""Doom, played by a bot through ViZDoom, on levels drawn from a seed."""

from wildworld_assets.games.doom.game import Doom

__all__ = ["Doom"]
