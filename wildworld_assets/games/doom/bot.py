"""The player: a behaviour tree that is one selector. Each behaviour yields its moves, or none if unneeded."""

import cmath
import math
import random
from collections import deque
from collections.abc import Iterator

from wildworld_assets.games.doom.catalogue import MARINE_RADIUS, Action
from wildworld_assets.games.doom.level import Level, Quest
from wildworld_assets.games.doom.scene import Body, Controls, Scene

Move = tuple[Action, Controls]

_SIGHT = 760  # map units
_TOO_CLOSE = 150
_WALK, _RUN, _DASH = 10, 17, 40
_TURN_DEGREES_PER_TICK = 5
_STUCK_TICKS = 20


class Bot:
    def __init__(self, quest: Quest, scene: Scene, chance: random.Random) -> None:
        self._level, self._weapon = quest.level, quest.weapon
        self._scene = scene
        self._chance = chance
        self._trail: deque[complex] = deque(maxlen=_STUCK_TICKS)
        self._moves = self._behave()

    def decide(self, scene: Scene) -> Move:
        self._scene = scene
        action, controls = next(self._moves)
        if controls.forward > 0:
            self._trail.append(scene.player.position)
        return action, controls

    def _behave(self) -> Iterator[Move]:
        """Run the first behaviour that has anything to do, to its end, and then choose again."""
        while True:
            for behaviour in (self._get_unstuck, self._dodge, self._fight, self._explore, self._stand):
                moves = behaviour()
                if first := next(moves, None):
                    yield first
                    yield from moves
                    break

    def _get_unstuck(self) -> Iterator[Move]:
        if len(self._trail) == _STUCK_TICKS and abs(self._trail[0] - self._trail[-1]) < MARINE_RADIUS:
            self._trail.clear()
            left = self._chance.choice([-_RUN, _RUN])
            yield from [(Action.BACK_AWAY, Controls(forward=-_WALK, left=left))] * 14

    def _dodge(self) -> Iterator[Move]:
        if self._is_under_fire():
            side = self._roomier_side()
            action = Action.DODGE_LEFT if side > 0 else Action.DODGE_RIGHT
            for _ in range(10):
                yield action, Controls(left=side * _DASH, turn_left_degrees=self._aim())

    def _fight(self) -> Iterator[Move]:
        while (target := self._target()) and abs(self._bearing(target.position)) > 2 * _TURN_DEGREES_PER_TICK:
            yield Action.LOCK_ON, Controls(turn_left_degrees=self._aim())
        if target is None:
            return
        if self._distance(target) > self._weapon.reach and self._can_walk_to(target.position):
            yield from self._keep_aiming(Action.CLOSE_IN, 12, forward=_RUN)
            return
        if self._distance(target) < _TOO_CLOSE:
            action, forward = Action.FIRE_WHILE_RETREATING, -_WALK
        else:
            action, forward = Action.FIRE, 0
        yield from self._keep_aiming(action, self._weapon.burst_ticks, forward=forward, fire=True)
        side = self._roomier_side()
        action = Action.CIRCLE_LEFT if side > 0 else Action.CIRCLE_RIGHT
        yield from self._keep_aiming(action, self._chance.randint(10, 24), left=side * _WALK)

    def _explore(self) -> Iterator[Move]:
        if (waypoint := self._waypoint()) is None:
            return
        if abs(bearing := self._bearing(waypoint)) > 60:
            action = Action.TURN_LEFT if bearing > 0 else Action.TURN_RIGHT
            while abs(self._bearing(waypoint)) > 10 and not self._target():
                yield action, Controls(turn_left_degrees=self._steer(waypoint))
            return
        sprint = abs(bearing) < 10 and abs(waypoint - self._player.position) > 600
        action, forward = (Action.SPRINT, _DASH) if sprint else (Action.RUN_FORWARD, _RUN)
        for _ in range(12):
            yield action, Controls(forward=forward, turn_left_degrees=self._steer(waypoint))
            waypoint = self._waypoint() or waypoint

    def _stand(self) -> Iterator[Move]:
        yield Action.STAND, Controls()

    def _keep_aiming(
        self, action: Action, ticks: int, *, forward: float = 0, left: float = 0, fire: bool = False
    ) -> Iterator[Move]:
        for _ in range(ticks):
            if self._target() is None or (not fire and self._is_under_fire()):
                return
            yield action, Controls(forward, left, self._aim(), fire)

    @property
    def _player(self) -> Body:
        return self._scene.player

    def _target(self) -> Body | None:
        return min(monsters_in_sight(self._scene, self._level), key=self._distance, default=None)

    def _waypoint(self) -> complex | None:
        """The farthest point in a straight line on the way to the nearest monster."""
        living = [body.position for body in self._scene.monsters if body.is_alive]
        route = self._level.route(self._player.position, living)
        return next(filter(self._can_walk_to, reversed(route)), route[0]) if route else None

    def _can_walk_to(self, point: complex) -> bool:
        return self._level.is_clear(self._player.position, point, margin=1.5 * MARINE_RADIUS)

    def _is_under_fire(self) -> bool:
        """Whether a missile would hit within half a second."""
        for missile in self._scene.missiles:
            if missile.velocity:
                ticks_away = (self._player.position - missile.position) / missile.velocity
                if 0 < ticks_away.real < 18 and abs(ticks_away.imag * missile.velocity) < 2 * MARINE_RADIUS:
                    return True
        return False

    def _roomier_side(self) -> int:
        """1 for left and -1 for right. Either, where both have room."""
        player = self._player
        sides = self._chance.sample([1, -1], 2)
        return max(
            sides, key=lambda s: self._level.distance_to_wall(player.position, s * 1j * player.facing, 200)
        )

    def _distance(self, body: Body) -> float:
        return abs(body.position - self._player.position)

    def _bearing(self, point: complex) -> float:
        """Degrees to the left."""
        return math.degrees(cmath.phase((point - self._player.position) / self._player.facing))

    def _steer(self, point: complex) -> float:
        return max(-_TURN_DEGREES_PER_TICK, min(_TURN_DEGREES_PER_TICK, self._bearing(point) / 2))

    def _aim(self) -> float:
        target = self._target()
        return self._steer(target.position) if target else 0


def monsters_in_sight(scene: Scene, level: Level) -> list[Body]:
    here = scene.player.position
    return [
        body
        for body in scene.monsters
        if body.is_alive and abs(body.position - here) < _SIGHT and level.is_clear(here, body.position)
    ]
