"""A camera on a spring arm, and the hand on the mouse that orbits it."""

import cmath
import math
import random
from itertools import compress

import numpy as np
from scipy.spatial.transform import Rotation

from wildworld_assets.games.arena.hunt import Hunt
from wildworld_assets.games.arena.land import in_space
from wildworld_assets.games.arena.motions import TICKS_PER_SECOND
from wildworld_assets.geometry import Floats
from wildworld_assets.video.encoding import Size

RADIANS_PER_MOUSE_COUNT = math.radians(0.05)
ARM_METRES = 5.2
_SHORTEST_ARM_METRES = 0.3
_WALL_MARGIN_METRES = 0.3
_PIVOT_HEIGHT_METRES = 1.3
_PITCH_RADIANS = math.radians(-15)
_LAG_SECONDS = 0.6
_MOST_LAG_METRES = 1.8
_FOCAL_HEIGHTS = 1.1
_HAND_SECONDS = 1.2
_TURNS_FOR_ROOM_RADIANS = (0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2)
_GLANCE_TICKS = 4 * TICKS_PER_SECOND


def intrinsics(size: Size) -> list[float]:
    """fx, fy, cx and cy in pixels, for a picture of this height and width."""
    height, width = size
    return [_FOCAL_HEIGHTS * height, _FOCAL_HEIGHTS * height, width / 2, height / 2]


class SpringArm:
    """Its pivot trails the player. A wall shortens it at once, and it grows back slowly."""

    def __init__(self, hunt: Hunt) -> None:
        self._hunt = hunt
        self._pivot, self.heading = hunt.player.position, hunt.player.facing
        self.length_metres = ARM_METRES

    def follow(self, mouse_counts: int) -> None:
        land, player = self._hunt.land, self._hunt.player.position
        share = 1 / (_LAG_SECONDS * TICKS_PER_SECOND)
        self.heading = cmath.rect(1, cmath.phase(self.heading) - mouse_counts * RADIANS_PER_MOUSE_COUNT)
        lag = (self._pivot - player) * (1 - share)
        self._pivot = land.pushed_clear(
            player + lag / max(1, abs(lag) / _MOST_LAG_METRES), 2 * _WALL_MARGIN_METRES
        )
        clear = land.clear_distance(self._pivot, -self.heading, _WALL_MARGIN_METRES)
        grown = self.length_metres + (ARM_METRES - self.length_metres) * share
        self.length_metres = max(_SHORTEST_ARM_METRES, min(grown, clear))

    @property
    def position(self) -> Floats:
        height = _PIVOT_HEIGHT_METRES - self.length_metres * math.tan(_PITCH_RADIANS)
        return np.array(in_space(self._pivot - self.heading * self.length_metres, height))

    @property
    def rotation(self) -> Rotation:
        return Rotation.from_euler("YX", [cmath.phase(self.heading / 1j), _PITCH_RADIANS])


def _with_room(hunt: Hunt, radians: float) -> complex:
    """The nearest heading at which no wall pushes the camera far in."""
    headings = [cmath.rect(1, radians + turn) for turn in _TURNS_FOR_ROOM_RADIANS]
    rooms = (hunt.land.clear_distance(hunt.player.position, -one, _WALL_MARGIN_METRES) for one in headings)
    return next(compress(headings, (room > ARM_METRES / 2 for room in rooms)), headings[0])


class MouseHand:
    """Looks where the player is going, and at a fight from one side or the other."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._aside_radians = self._speed_radians = 0.0
        self._ticks_left = 0

    def counts(self, hunt: Hunt, heading: complex) -> int:
        self._ticks_left -= 1
        if self._ticks_left < 0:
            self._ticks_left = self._chance.randrange(_GLANCE_TICKS, 2 * _GLANCE_TICKS)
            self._aside_radians = self._chance.choice((-1, 1)) * self._chance.uniform(0.5, 1.1)
        ahead = cmath.phase(hunt.player.goal - hunt.player.position)
        wanted = _with_room(hunt, ahead + self._aside_radians * (1 if hunt.is_combat else 0.3))
        speed = cmath.phase(wanted / heading) / (_HAND_SECONDS * TICKS_PER_SECOND)
        self._speed_radians += (speed - self._speed_radians) / 8
        return round(-self._speed_radians / RADIANS_PER_MOUSE_COUNT)
