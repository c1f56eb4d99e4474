"""A motion: key poses, and what playing them does in the game."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from wildworld_assets.geometry import Floats
from wildworld_assets.recorder.arena.bodies import BodyPlan

TICKS_PER_SECOND = 30

Pose = dict[str, float | tuple[float, ...]]
"""Degrees of pitch, or of pitch, yaw and roll, for every bone whose name starts with the key.

Pitch swings a hanging limb forward, and tips an upright one back. Yaw turns left. Roll lifts a limb outward.
Left limbs mirror right ones.
"""


def pose(**angles: float | tuple[float, ...]) -> Pose:
    return angles


@dataclass(frozen=True, eq=False)
class Motion:
    name: str
    seconds: float
    poses: list[Pose]
    """Evenly spaced, each laid over the stance."""
    velocity: complex = 0
    """Metres a second: forward, and imaginary to the left."""
    loops: bool = False
    hop_metres: float = 0
    damage: int = 0
    """Dealt two thirds of the way through."""
    stamina: float = 0
    """Spent in a second."""
    buttons: tuple[str, ...] = ()
    stance: Pose = field(default_factory=dict)

    @property
    def ticks(self) -> int:
        return round(self.seconds * TICKS_PER_SECOND)

    @property
    def strike_tick(self) -> int:
        return self.ticks * 2 // 3

    def share(self, tick: int) -> float:
        return tick / self.ticks % 1 if self.loops else min(tick / self.ticks, 1)

    def angles(self, plan: BodyPlan, tick: int) -> Floats:
        """(bones, 3), eased from one key pose to the next."""
        keys = _key_angles(self, plan)
        place = self.share(tick) * (len(keys) - 1)
        before = min(int(place), len(keys) - 2)
        eased = (1 - np.cos(np.pi * (place - before))) / 2
        angles: Floats = keys[before] + (keys[before + 1] - keys[before]) * eased
        return angles

    def height_metres(self, tick: int) -> float:
        return 4 * self.hop_metres * self.share(tick) * (1 - self.share(tick))


@cache
def _key_angles(motion: Motion, plan: BodyPlan) -> Floats:
    poses = [*motion.poses, motion.poses[0]] if motion.loops else motion.poses
    keys = np.zeros((len(poses), len(plan.bones), 3))
    for key, key_pose in zip(keys, poses, strict=True):
        for prefix, angles in (*motion.stance.items(), *key_pose.items()):
            bones = [bone.name.startswith(prefix) for bone in plan.bones]
            key[bones] = (*np.atleast_1d(angles), 0, 0)[:3]
    keys[:, [bone.is_left for bone in plan.bones], 1:] *= -1
    return keys


def gait(
    stride: float, knee: float, *, sides: str = "lr", arms: float = 0, **held: float | tuple[float, ...]
) -> list[Pose]:
    """Two steps, in degrees, with some bones held still."""
    poses: list[Pose] = []
    for ahead, behind in zip(sides, sides[::-1], strict=True):
        swing = {f"arm_{ahead}": -arms, f"arm_{behind}": arms} if arms else {}
        apart = {
            f"thigh_{ahead}": stride,
            f"shin_{ahead}": -knee / 5,
            f"thigh_{behind}": -stride * 0.7,
            f"shin_{behind}": -knee / 2,
        }
        passing = {
            f"thigh_{ahead}": 0,
            f"shin_{ahead}": -knee / 5,
            f"thigh_{behind}": stride / 2,
            f"shin_{behind}": -knee,
        }
        poses += [{**apart, **swing, **held}, {**passing, **dict.fromkeys(swing, 0), **held}]
    return poses
