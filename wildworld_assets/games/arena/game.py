"""The arena's adapter: each tick as a picture and a line of the log."""

import math
import random
from collections.abc import Generator
from importlib.util import find_spec
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.errors import UsageError
from wildworld_assets.games.arena import catalogue
from wildworld_assets.games.arena.camera import MouseHand, SpringArm, intrinsics
from wildworld_assets.games.arena.catalogue import COMPANION_TYPE_ID, MOTION_IDS, PLAYER_TYPE_ID
from wildworld_assets.games.arena.hunt import Fighter, Hunt, Hunter
from wildworld_assets.games.arena.land import Land, in_space, quarter_of
from wildworld_assets.games.arena.motions import TICKS_PER_SECOND
from wildworld_assets.recorder.folder import Description
from wildworld_assets.recorder.games import Step
from wildworld_assets.video.encoding import Size
from wildworld_assets.wording import counted

_MOVING_KEYS = {"w": 1, "a": 1j, "s": -1, "d": -1j}
_UNWILLED = ("flinch", "get knocked down")
_EIGHT_WAYS = math.sin(math.pi / 8)
METRES_PER_DEPTH_CODE = 0.002
_SKY_CODE = 2**16 - 1
_MAP_SEED = 0


def _is_seen(fighter: Fighter, arm: SpringArm, depth: NDArray[np.float32]) -> bool:
    """Whether the surface at some joint's pixel is its own."""
    focal, _, *centre = intrinsics(depth.shape)
    right, up, back = ((fighter.joints - arm.position) @ arm.rotation.as_matrix()).T
    pixels = np.stack([right, -up], axis=1) * focal / np.maximum(-back, 1e-6)[:, None] + centre
    inside = (back < 0) & ((pixels >= 0) & (pixels < depth.shape[::-1])).all(axis=1)
    columns, rows = pixels[inside].astype(int).T
    return bool((depth[rows, columns] > (-back - 2 * fighter.plan.radii)[inside]).any())


def _fighter(fighter: Fighter, arm: SpringArm, depth: NDArray[np.float32]) -> dict[str, Any]:
    bank, motion = MOTION_IDS[fighter.motion]
    half_turn = fighter.yaw_radians / 2
    return {
        "member_id": fighter.id,
        "pos": np.round(in_space(fighter.position), 4),
        "rot": np.round([0, math.sin(half_turn), 0, math.cos(half_turn)], 6),
        "motion_bank_id": bank,
        "motion_id": motion,
        "motion_frame": fighter.motion_tick % fighter.motion.ticks
        if fighter.motion.loops
        else fighter.motion_tick,
        "hp": fighter.hp,
        "max_hp": fighter.max_hp,
        "wounds": fighter.wounds,
        "visible": int(_is_seen(fighter, arm, depth)),
        "joints": fighter.joints[: len(fighter.plan.body)].round(4),
    }


def _kit(hunter: Hunter) -> dict[str, Any]:
    return {
        "weapon_id": hunter.weapon.id,
        "weapon_joints": hunter.joints[hunter.plan.weapon_joints].round(4),
        "sp": round(float(hunter.stamina), 2),
        "ammo": hunter.ammo,
        "potions": hunter.potions,
    }


def describe(hunt: Hunt, arm: SpringArm, depth: NDArray[np.float32]) -> dict[str, Any]:
    """One tick's state, as the log holds it."""
    hunters = [
        _fighter(hunter, arm, depth)
        | _kit(hunter)
        | {"type_id": PLAYER_TYPE_ID if hunter is hunt.player else COMPANION_TYPE_ID}
        for hunter in hunt.hunters
    ]
    monsters = [
        _fighter(monster, arm, depth)
        | {"type_id": monster.species.id, "cond": "wounded" if monster.wounds else "none"}
        for monster in hunt.monsters
    ]
    return {
        "stage": hunt.land.stages[quarter_of(hunt.player.position)].id,
        "mode": "combat" if hunt.is_combat else "travel",
        "hour": round(hunt.hour, 4),
        "camera": {
            "K": intrinsics(depth.shape),
            "pos": arm.position.round(4),
            "rot": arm.rotation.as_quat().round(7),
        },
        "npc": {"tracking": hunt.player.id, "list": hunters},
        "monster": {"list": monsters},
    }


def as_input(player: Hunter, heading: complex, mouse_counts: int) -> dict[str, Any]:
    """As a person would give it: the keys that move are relative to the camera."""
    keys, motion = list(player.buttons), player.motion
    if motion.velocity and not motion.damage and motion.name not in _UNWILLED:
        way = player.facing * motion.velocity / abs(motion.velocity) / heading
        keys += [key for key, its_way in _MOVING_KEYS.items() if (way / its_way).real > _EIGHT_WAYS]
    if not motion.loops and player.motion_tick >= motion.strike_tick:
        # Let go, so that the same motion again is another press.
        keys = [key for key in keys if key in _MOVING_KEYS]
    return {"keys": keys, "mouse": [mouse_counts, 0]}


class Arena:
    """Plays round after round. The same seed gives the same play, at any size.

    As in a real game, every round has the same map and colours, unless `new_maps`.
    """

    fps = TICKS_PER_SECOND

    def __init__(self, seed: int, *, size: Size = (180, 320), new_maps: bool = False) -> None:
        if find_spec("panda3d") is None:
            raise UsageError(
                'the arena needs Panda3D. Install it with `uv sync --extra arena` or `pip install ".[arena]"`.'
            )
        from wildworld_assets.games.arena.renderer import open_renderer

        # Fails before a recording's folder is made.
        with open_renderer(size):
            self._seed, self._size, self._new_maps = seed, size, new_maps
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
        from wildworld_assets.games.arena.renderer import open_renderer

        chance = random.Random(f"hunt {self._seed}")
        with open_renderer(self._size) as renderer:
            for round_number in count():
                map_seed = chance.getrandbits(32) if self._new_maps else _MAP_SEED
                hunt = Hunt(Land(random.Random(map_seed)), self.weapons, chance)
                arm, hand, after_cut = SpringArm(hunt), MouseHand(chance), round_number > 0
                renderer.stage(hunt, map_seed)
                while not hunt.is_over:
                    rgb, depth = renderer.draw(arm, hunt.hour)
                    state = describe(hunt, arm, depth)
                    # A tick's input is what the player does next.
                    hunt.decide()
                    mouse_counts = hand.counts(hunt, arm.heading)
                    state["input"] = as_input(hunt.player, arm.heading, mouse_counts)
                    codes = np.fmin(np.rint(depth / METRES_PER_DEPTH_CODE), _SKY_CODE).astype(np.uint16)
                    yield Step(state, rgb, codes, after_cut)
                    hunt.advance()
                    arm.follow(mouse_counts)
                    after_cut = False
