"""The Doom adapter."""

import random
from collections.abc import Generator, Iterator
from itertools import count
from typing import Any

from wildworld_assets.errors import UsageError
from wildworld_assets.recorder.doom import catalogue, states
from wildworld_assets.recorder.doom.bot import Bot
from wildworld_assets.recorder.doom.camera import METRES_PER_DEPTH_CODE, proportional_depth
from wildworld_assets.recorder.doom.engine import Engine, import_vizdoom, start_engine
from wildworld_assets.recorder.doom.quest import draw_quest
from wildworld_assets.recorder.doom.scene import Controls, Scene
from wildworld_assets.recorder.folder import Description, View
from wildworld_assets.recorder.games import Step
from wildworld_assets.video.encoding import Size

SIZES = ((180, 320), (360, 640), (720, 1280))
_LONGEST_ROUND_TICKS = 180 * states.TICKS_PER_SECOND


class Doom:
    """Plays the seed's quest round after round. The same seed gives the same play."""

    fps = states.TICKS_PER_SECOND

    def __init__(self, seed: int, *, size: Size = SIZES[0], view: View = "third_person") -> None:
        import_vizdoom()
        if size not in SIZES:
            raise UsageError(f"Doom cannot be recorded at {size}. Use a (height, width) from {SIZES}.")
        self.quest = draw_quest(seed)
        self._size, self._view = size, view
        self.description = Description(
            game="freedoom",
            view=view,
            depth_scale=METRES_PER_DEPTH_CODE,
            skeleton_edges=states.skeleton_edges(),
            names=catalogue.names(),
        )

    @property
    def summary(self) -> str:
        return self.quest.summary

    def play(self) -> Generator[Step, None, None]:
        for scene, state, after_cut in self.scenes():
            yield Step(state, scene.rgb, proportional_depth(scene.depth), after_cut)

    def scenes(self) -> Generator[tuple[Scene, dict[str, Any], bool], None, None]:
        """What the engine shows, its line of the log, and whether it starts a later round."""
        chance = random.Random(f"bot {self.quest.seed}")
        with start_engine(self.quest, self._size, self._view) as engine:
            for round_number in count():
                for tick, (scene, state) in enumerate(self._round(engine, chance)):
                    yield scene, state, round_number > 0 and tick == 0

    def _round(self, engine: Engine, chance: random.Random) -> Iterator[tuple[Scene, dict[str, Any]]]:
        scene = engine.restart()
        bot = Bot(self.quest, scene, chance)
        log = states.StateLog(self.quest, self._view, scene)
        ticks_left = _LONGEST_ROUND_TICKS
        action, controls = bot.decide(scene)
        while ticks_left > 0 and (following := engine.advance(controls)):
            scene, state = following, log.describe(following, action)
            ticks_left -= 1
            if scene.ammo == 0 or not any(monster.is_alive for monster in scene.monsters):
                ticks_left = min(ticks_left, states.TICKS_PER_SECOND)
            # A tick's input is what the player does next.
            action, controls = bot.decide(scene) if ticks_left else (action, Controls())
            yield scene, state | {"input": states.as_input(controls)}
