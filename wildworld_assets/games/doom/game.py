"""The Doom adapter: scenes as lines of the log, in metres, with y up."""

import cmath
import math
import random
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from wildworld_assets.errors import UsageError
from wildworld_assets.games.doom import catalogue
from wildworld_assets.games.doom.bot import Bot, monsters_in_sight
from wildworld_assets.games.doom.catalogue import MOTION_BANK, Action, ActorMotion
from wildworld_assets.games.doom.engine import Engine, import_vizdoom, start_engine
from wildworld_assets.games.doom.level import Quest, draw_quest
from wildworld_assets.games.doom.scene import (
    METRES_PER_DEPTH_CODE,
    Body,
    Controls,
    Scene,
    camera_position,
    intrinsics,
    proportional_depth,
)
from wildworld_assets.games.doom.wad import COMPANION_WEAPON_ID
from wildworld_assets.recorder.folder import Description, View
from wildworld_assets.recorder.games import Step
from wildworld_assets.video.encoding import Size

TICKS_PER_SECOND = 35
UNITS_PER_METRE = 32
# Forward and to the left in radii, and up in heights.
_BODY_MARKERS = {
    "legs": (0, 0.15),
    "chest": (0, 0.55),
    "head": (0, 0.85),
    "left side": (0.5j, 0.6),
    "right side": (-0.5j, 0.6),
}
_WEAPON_MARKERS = {"grip": (0.4, 0.55), "muzzle": (1.2, 0.55)}
_BODY_EDGES = [[0, 1], [1, 2], [1, 3], [1, 4]]
_WALKING_THRUST = 10
_DEGREES_PER_MOUSE_COUNT = 0.05
_CORPSE_HEIGHT_SHARE = 0.25
_COMBAT_LINGER_TICKS = 3 * TICKS_PER_SECOND
_STEP_TICKS = 5  # monsters move in steps, up to four ticks apart
SIZES = ((180, 320), (360, 640), (720, 1280))
_LONGEST_ROUND_TICKS = 180 * TICKS_PER_SECOND


def skeleton_edges() -> dict[str, list[list[int]]]:
    """The `skeleton_edges` of session.json."""
    bodies = ["npc", *(f"em_{species.id}" for species in catalogue.SPECIES)]
    return dict.fromkeys(bodies, _BODY_EDGES) | {f"wp_{weapon.id}": [[0, 1]] for weapon in catalogue.WEAPONS}


@dataclass
class _Track:
    """One body's recent past."""

    body: Body
    move: tuple[int, int] = (MOTION_BANK, ActorMotion.STAND)
    move_ticks: int = 0
    still_ticks: int = _STEP_TICKS


class StateLog:
    """Describes one round's scenes, which it must see in order."""

    def __init__(self, quest: Quest, view: View, first: Scene) -> None:
        self._quest, self._view = quest, view
        self._tracks = {body.id: _Track(body) for body in (first.player, *first.companions, *first.monsters)}
        self._peaceful_ticks = _COMBAT_LINGER_TICKS

    def describe(self, scene: Scene, action: Action) -> dict[str, Any]:
        """`action` is the player's in the tick that led to this scene."""
        quest = self._quest
        self._peaceful_ticks = 0 if monsters_in_sight(scene, quest.level) else self._peaceful_ticks + 1
        player = self._character(scene.player, catalogue.PLAYER_TYPE_ID, quest.weapon.id, action)
        companions = [
            self._character(body, catalogue.COMPANION_TYPE_ID, COMPANION_WEAPON_ID) | _seen(body, scene)
            for body in scene.companions
        ]
        return {
            "stage": quest.stage.id,
            "mode": "combat" if self._peaceful_ticks < _COMBAT_LINGER_TICKS else "travel",
            "camera": {
                "K": intrinsics(scene.depth.shape),
                "pos": _metres(*camera_position(scene, quest.level, self._view)),
                "rot": _quaternion(scene.player.facing),
            },
            "npc": {"tracking": scene.player.id, "list": [player | {"ammo": scene.ammo}, *companions]},
            "monster": {"list": [self._monster(body) | _seen(body, scene) for body in scene.monsters]},
        }

    def _character(
        self, body: Body, type_id: int, weapon_id: int, action: Action | None = None
    ) -> dict[str, Any]:
        shape = catalogue.MARINE_RADIUS, catalogue.MARINE_HEIGHT
        return self._entity(body, action) | {
            "type_id": type_id,
            "weapon_id": weapon_id,
            "joints": _markers(body, _BODY_MARKERS, *shape),
            "weapon_joints": _markers(body, _WEAPON_MARKERS, *shape),
        }

    def _monster(self, body: Body) -> dict[str, Any]:
        assert body.species is not None
        joints = _markers(body, _BODY_MARKERS, body.species.radius, body.species.height)
        return self._entity(body) | {"type_id": body.species.id, "joints": joints}

    def _entity(self, body: Body, action: Action | None = None) -> dict[str, Any]:
        track = self._tracks[body.id]
        before, track.body = track.body, body
        track.still_ticks = track.still_ticks + 1 if body.position == before.position else 0
        move = action.value if action else (MOTION_BANK, _motion(track, before))
        track.move, track.move_ticks = move, track.move_ticks + 1 if move == track.move else 0
        return {
            "member_id": body.id,
            "pos": _metres(body.position, body.z),
            "rot": _quaternion(body.facing),
            # The engine's own velocity is zero for a walking monster.
            "velocity": _metres(
                (body.position - before.position) * TICKS_PER_SECOND, (body.z - before.z) * TICKS_PER_SECOND
            ),
            "motion_bank_id": move[0],
            "motion_id": int(move[1]),
            "motion_frame": track.move_ticks,
            "hp": body.health,
        }


def as_input(controls: Controls) -> dict[str, Any]:
    """As a person would give them, with keys and a mouse."""
    is_down = {
        "w": controls.forward > 0,
        "s": controls.forward < 0,
        "a": controls.left > 0,
        "d": controls.left < 0,
        "shift": max(abs(controls.forward), abs(controls.left)) > _WALKING_THRUST,
        "mouse_left": controls.fire,
    }
    counts = round(-controls.turn_left_degrees / _DEGREES_PER_MOUSE_COUNT)
    return {"keys": [key for key, is_so in is_down.items() if is_so], "mouse": [counts, 0]}


def _seen(body: Body, scene: Scene) -> dict[str, int]:
    """The log alone would not tell who is behind a wall."""
    return {"visible": int(body.id in scene.boxes)}


def _motion(track: _Track, before: Body) -> ActorMotion:
    """An attack lasts from its start until the next step that is no recoil from a hit."""
    body = track.body
    if not body.is_alive:
        return ActorMotion.FALL
    stepped = body.position != before.position and not before.velocity and not body.velocity
    if body.attacks != before.attacks or (track.move[1] == ActorMotion.ATTACK and not stepped):
        return ActorMotion.ATTACK
    return ActorMotion.WALK if track.still_ticks < _STEP_TICKS else ActorMotion.STAND


def _markers(body: Body, markers: dict[str, Any], radius: float, height: float) -> list[list[float]]:
    if not body.is_alive:
        height *= _CORPSE_HEIGHT_SHARE
    return [
        _metres(body.position + body.facing * offset * radius, body.z + share * height)
        for offset, share in markers.values()
    ]


def _metres(position: complex, z: float) -> list[float]:
    return [round(value / UNITS_PER_METRE, 4) + 0.0 for value in (position.real, z, -position.imag)]


def _quaternion(facing: complex) -> list[float]:
    """The turn about y that points -z, which is the map's north, this way."""
    half_turn = cmath.phase(facing / 1j) / 2
    return [0.0, round(math.sin(half_turn), 6), 0.0, round(math.cos(half_turn), 6)]


class Doom:
    """Plays the seed's quest round after round. The same seed gives the same play."""

    fps = TICKS_PER_SECOND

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
            skeleton_edges=skeleton_edges(),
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
        log = StateLog(self.quest, self._view, scene)
        ticks_left = _LONGEST_ROUND_TICKS
        action, controls = bot.decide(scene)
        while ticks_left > 0 and (following := engine.advance(controls)):
            scene, state = following, log.describe(following, action)
            ticks_left -= 1
            if scene.ammo == 0 or not any(monster.is_alive for monster in scene.monsters):
                ticks_left = min(ticks_left, TICKS_PER_SECOND)
            # A tick's input is what the player does next.
            action, controls = bot.decide(scene) if ticks_left else (action, Controls())
            yield scene, state | {"input": as_input(controls)}
