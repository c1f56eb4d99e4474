"""The arena's adapter."""

import random
from collections.abc import Generator
from importlib.util import find_spec
from itertools import count

import numpy as np

from wildworld_assets.errors import UsageError
from wildworld_assets.recorder.arena import catalogue, states
from wildworld_assets.recorder.arena.camera import MouseHand, SpringArm
from wildworld_assets.recorder.arena.hunt import Hunt
from wildworld_assets.recorder.arena.land import Land
from wildworld_assets.recorder.arena.motion import TICKS_PER_SECOND
from wildworld_assets.recorder.folder import Description
from wildworld_assets.recorder.games import Step
from wildworld_assets.video.encoding import Size
from wildworld_assets.wording import counted

METRES_PER_DEPTH_CODE = 0.002
_SKY_CODE = 2**16 - 1


class Arena:
    """Plays round after round. The same seed gives the same play, at any size."""

    fps = TICKS_PER_SECOND

    def __init__(self, seed: int, *, size: Size = (180, 320)) -> None:
        if find_spec("panda3d") is None:
            raise UsageError(
                'the arena needs Panda3D. Install it with `uv sync --extra arena` or `pip install ".[arena]"`.'
            )
        from wildworld_assets.recorder.arena.renderer import open_renderer

        # Fails before a recording's folder is made.
        with open_renderer(size):
            self._seed, self._size = seed, size
        chance, weapons = random.Random(f"party {seed}"), catalogue.WEAPONS
        companions = chance.sample(weapons, chance.randint(1, 2)) if seed % 2 else []
        self.weapons = [weapons[seed // 2 % len(weapons)], *companions]
        self.description = Description(
            game="arena",
            depth_scale=METRES_PER_DEPTH_CODE,
            skeleton_edges=catalogue.skeleton_edges(),
            names=catalogue.names(),
        )

    @property
    def summary(self) -> str:
        party = f"with {counted(len(self.weapons) - 1, 'companion')}" if self.weapons[1:] else "alone"
        return f"A {self.weapons[0].name} hunter, {party}"

    def play(self) -> Generator[Step, None, None]:
        from wildworld_assets.recorder.arena.renderer import open_renderer

        chance, looks = random.Random(f"hunt {self._seed}"), np.random.default_rng(self._seed)
        with open_renderer(self._size) as renderer:
            for round_number in count():
                hunt = Hunt(Land(chance), self.weapons, chance)
                arm, hand, after_cut = SpringArm(hunt), MouseHand(chance), round_number > 0
                renderer.stage(hunt, looks)
                while not hunt.is_over:
                    rgb, depth = renderer.draw(arm, hunt.hour)
                    state = states.describe(hunt, arm, depth)
                    # A tick's input is what the player does next.
                    hunt.decide()
                    mouse_counts = hand.counts(hunt, arm.heading)
                    state["input"] = states.as_input(hunt.player, arm.heading, mouse_counts)
                    codes = np.fmin(np.rint(depth / METRES_PER_DEPTH_CODE), _SKY_CODE).astype(np.uint16)
                    yield Step(state, rgb, codes, after_cut)
                    hunt.advance()
                    arm.follow(mouse_counts)
                    after_cut = False
