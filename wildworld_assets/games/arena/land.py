"""Four walled stages in a ring, with a gate from each to the next. A position is x - iz, in metres."""

import cmath
import math
import random
from dataclasses import dataclass

import numpy as np

from wildworld_assets.games.arena.catalogue import STAGES

STAGE_SIDE = 34
CENTRES = [STAGE_SIDE / 2 * (1 + 1j) * 1j**quarter for quarter in range(4)]
_LANE_HALF_WIDTH = 5
_CLEARING_RADIUS = 9
_WALL_STEP = 2.6
_TREES_PER_STAGE = 7


def quarter_of(position: complex) -> int:
    """The index, 0 to 3, of the stage that holds `position`."""
    return int(cmath.phase(position) // (math.pi / 2)) % 4


def _off_the_lanes(position: complex) -> float:
    return abs(max(abs(position.real), abs(position.imag)) - STAGE_SIDE / 2)


@dataclass(frozen=True)
class Column:
    """All that stands in the way is upright and round, and taller than the camera ever is."""

    position: complex
    radius: float
    height: float
    is_wall: bool


class Land:
    def __init__(self, chance: random.Random) -> None:
        self.stages = chance.sample(STAGES, len(CENTRES))
        along = np.arange(-STAGE_SIDE, STAGE_SIDE + 1, _WALL_STEP).tolist()
        walls = [
            complex(a, line) * turn
            for line in (-STAGE_SIDE, 0, STAGE_SIDE)
            for a in along
            for turn in (1, 1j)
        ]
        self.columns = [
            Column(position, chance.uniform(1.6, 2), chance.uniform(4, 7), True)
            for position in walls
            if _off_the_lanes(position) > _LANE_HALF_WIDTH
        ]
        for centre in CENTRES:
            around = (
                cmath.rect(chance.uniform(_CLEARING_RADIUS, 13), chance.uniform(0, math.tau))
                for _ in range(40)
            )
            positions = [centre + step for step in around if _off_the_lanes(centre + step) > 3]
            self.columns += [
                Column(position, chance.uniform(0.3, 0.5), chance.uniform(4.5, 6), False)
                for position in positions[:_TREES_PER_STAGE]
            ]
        self._positions = np.array([column.position for column in self.columns])
        self._radii = np.array([column.radius for column in self.columns])

    def way_to(self, position: complex, goal: complex) -> complex:
        """Where to head: by the lane through the gates, unless the goal is in this stage."""
        quarter, last = quarter_of(position), quarter_of(goal)
        if quarter == last:
            return goal
        here, following = CENTRES[quarter], CENTRES[(quarter + (-1 if (quarter - last) % 4 == 1 else 1)) % 4]
        aside = ((position - here) / (following - here)).imag * STAGE_SIDE
        return following if abs(aside) < _LANE_HALF_WIDTH / 2 else here + (following - here) / 4

    def pushed_clear(self, position: complex, radius: float) -> complex:
        for column in np.flatnonzero(abs(self._positions - position) < self._radii + radius):
            position = apart(position, complex(self._positions[column]), float(self._radii[column]) + radius)
        return position

    def clear_distance(self, start: complex, direction: complex, margin: float) -> float:
        """How far something of radius `margin` can go before it meets a column."""
        relative = (self._positions - start) / direction
        half_chords_squared = (self._radii + margin) ** 2 - relative.imag**2
        met = (half_chords_squared > 0) & (relative.real > 0)
        return float((relative.real[met] - np.sqrt(half_chords_squared[met])).min(initial=math.inf))


def apart(position: complex, other: complex, distance: float) -> complex:
    """`position`, moved straight away from the other if it is nearer than that."""
    return (
        position
        if abs(position - other) >= distance
        else other + cmath.rect(distance, cmath.phase(position - other))
    )


def in_space(position: complex, height: float = 0) -> tuple[float, float, float]:
    """World x, y and z, with y up, of a position on the ground plan."""
    return position.real, height, -position.imag
