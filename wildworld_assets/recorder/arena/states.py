"""A hunt's tick as a line of the log."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.recorder.arena.camera import SpringArm, intrinsics
from wildworld_assets.recorder.arena.catalogue import COMPANION_TYPE_ID, MOTION_IDS, PLAYER_TYPE_ID
from wildworld_assets.recorder.arena.fighters import Fighter, Hunter
from wildworld_assets.recorder.arena.hunt import Hunt
from wildworld_assets.recorder.arena.land import in_space, quarter_of

_MOVING_KEYS = {"w": 1, "a": 1j, "s": -1, "d": -1j}
_UNWILLED = ("flinch", "get knocked down")
_EIGHT_WAYS = math.sin(math.pi / 8)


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
        "pos": np.round(in_space(fighter.place), 4),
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
        "stage": hunt.land.stages[quarter_of(hunt.player.place)].id,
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
