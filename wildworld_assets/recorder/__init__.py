"""Writing captures: the `Recorder` that a game calls, the loop that plays a `Game` into it, and the QR clock."""

from wildworld_assets.recorder.folder import Description, finish_recording
from wildworld_assets.recorder.games import Game, Step, record_game
from wildworld_assets.recorder.recorder import Recorder
from wildworld_assets.recorder.streams import Encoders

__all__ = ["Description", "Encoders", "Game", "Recorder", "Step", "finish_recording", "record_game"]
