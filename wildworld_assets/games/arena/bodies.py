"""Body plans, and where their joints are in a pose. Metres, with x right, y up and -z forward."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from wildworld_assets.geometry import Floats

Material = Literal["coat", "trim", "hide", "tip", "metal", "wood"]


@dataclass(frozen=True)
class Bone:
    """It turns about its parent's joint, and ends in a joint of its own: the centre of a ball."""

    name: str
    parent: str
    offset: tuple[float, float, float]
    radius: float
    material: Material
    is_left: bool = False


@dataclass(frozen=True)
class BodyPlan:
    """Parents come before their children. The first bone is the root, and has no length."""

    body: tuple[Bone, ...]
    weapon: tuple[Bone, ...] = ()

    @cached_property
    def bones(self) -> tuple[Bone, ...]:
        return self.body + self.weapon

    @cached_property
    def parents(self) -> list[int]:
        names = [bone.name for bone in self.bones]
        return [names.index(bone.parent) for bone in self.bones]

    @cached_property
    def radii(self) -> Floats:
        return np.array([bone.radius for bone in self.bones])

    @cached_property
    def weapon_joints(self) -> list[int]:
        """The hand, then the weapon's own."""
        return [self.parents[len(self.body)], *range(len(self.body), len(self.bones))]

    def edges(self, joints: list[int] | range) -> list[list[int]]:
        return [[joints.index(self.parents[joint]), index] for index, joint in enumerate(joints) if index]

    def stand(self, angles_degrees: Floats, yaw_radians: float, ground: Floats) -> tuple[Floats, Floats]:
        """Each bone's joint and rotation in the world, from its pitch, yaw and roll.

        The root is over `ground`, and the body's lowest ball rests at that height.
        """
        turns = Rotation.from_euler("YXZ", angles_degrees[:, [1, 0, 2]], degrees=True).as_matrix()
        turns[0] = Rotation.from_euler("y", yaw_radians).as_matrix() @ turns[0]
        joints = np.zeros((len(turns), 3))
        for index, (bone, parent) in enumerate(zip(self.bones[1:], self.parents[1:], strict=True), 1):
            turns[index] = turns[parent] @ turns[index]
            joints[index] = joints[parent] + turns[index] @ bone.offset
        joints[:, 1] -= (joints[:, 1] - self.radii)[: len(self.body)].min()
        return joints + ground, turns


_Link = tuple[str, tuple[float, float, float], float, Material]


def _chain(parent: str, *links: _Link, suffix: str = "", is_left: bool = False) -> tuple[Bone, ...]:
    bones = []
    for name, (x, y, z), radius, material in links:
        bones.append(Bone(name + suffix, parent, (-x if is_left else x, y, z), radius, material, is_left))
        parent = name + suffix
    return tuple(bones)


def _pair(parent: str, *links: _Link, left: str = "_l", right: str = "_r") -> tuple[Bone, ...]:
    """The links are the right one's."""
    return _chain(parent, *links, suffix=left, is_left=True) + _chain(parent, *links, suffix=right)


def _legs(parent: str, pair: int, *links: _Link) -> tuple[Bone, ...]:
    """A monster's legs step in two sets, a and b, which change sides from one pair to the next."""
    left, right = "ba" if pair % 2 else "ab"
    return _pair(parent, *links, left=f"_{left}{pair}", right=f"_{right}{pair}")


def _root(radius: float, material: Material) -> Bone:
    return Bone("root", "root", (0, 0, 0), radius, material)


HUNTER = (
    _root(0.17, "trim"),
    *_chain("root", ("spine", (0, 0.45, 0), 0.2, "coat"), ("neck", (0, 0.34, -0.03), 0.14, "hide")),
    *_pair(
        "spine",
        ("collar", (0.27, 0.05, 0), 0.11, "metal"),
        ("arm", (0, -0.32, 0), 0.08, "coat"),
        ("forearm", (0, -0.3, 0), 0.075, "tip"),
    ),
    *_pair(
        "root",
        ("hip", (0.13, -0.08, 0), 0.11, "trim"),
        ("thigh", (0, -0.42, 0), 0.1, "trim"),
        ("shin", (0, -0.42, 0), 0.09, "tip"),
    ),
)

SWORD = (
    *_chain("forearm_r", ("weapon", (0, -0.2, 0), 0.04, "wood"), ("blade", (0, -1.15, 0), 0.065, "metal")),
    *_pair("weapon", ("prong", (0.2, 0, 0), 0.04, "trim")),
)
HAMMER = (
    *_chain("forearm_r", ("weapon", (0, -0.95, 0), 0.045, "wood")),
    *_pair("weapon", ("prong", (0.2, 0, 0), 0.19, "metal")),
)
SPEAR = _chain("forearm_r", ("weapon", (0, -1.6, 0), 0.04, "wood"), ("blade", (0, -0.35, 0), 0.07, "metal"))
CROSSBOW = (
    *_chain("forearm_r", ("weapon", (0, -0.6, 0), 0.06, "wood")),
    *_pair("weapon", ("prong", (0.45, 0.2, 0), 0.045, "metal")),
)

_PAW: tuple[_Link, ...] = (
    ("hip", (0.42, -0.1, 0), 0.26, "trim"),
    ("thigh", (0.05, -0.6, -0.15), 0.17, "coat"),
    ("shin", (0, -0.6, 0.15), 0.16, "tip"),
)
FOUR_LEGS = (
    _root(0.5, "coat"),
    *_chain(
        "root",
        ("spine", (0, 0.15, -1.3), 0.58, "coat"),
        ("neck", (0, 0.45, -0.7), 0.36, "trim"),
        ("snout", (0, -0.15, -0.55), 0.2, "hide"),
    ),
    *_pair("neck", ("horn", (0.4, 0.5, -0.1), 0.08, "tip")),
    *_chain("root", ("tail1", (0, 0.25, 0.9), 0.18, "trim"), ("tail2", (0, 0.1, 0.8), 0.2, "tip")),
    *_legs("root", 0, *_PAW),
    *_legs("spine", 1, ("hip", (0.46, -0.25, 0), 0.26, "trim"), *_PAW[1:]),
)
WINGED = (
    _root(0.5, "coat"),
    *_chain(
        "root",
        ("spine", (0, 0.45, -0.7), 0.45, "coat"),
        ("neck", (0, 0.75, -0.45), 0.22, "trim"),
        ("snout", (0, 0, -0.6), 0.24, "hide"),
    ),
    *_pair("spine", ("wing", (0.95, 0.5, 0.1), 0.15, "trim"), ("pinion", (0.8, -0.6, 0.5), 0.13, "tip")),
    *_chain("root", ("tail1", (0, -0.1, 1.1), 0.24, "trim"), ("tail2", (0, 0.15, 1), 0.15, "tip")),
    *_legs(
        "root",
        0,
        ("hip", (0.42, -0.15, 0), 0.3, "trim"),
        ("thigh", (0.05, -0.6, -0.35), 0.17, "coat"),
        ("shin", (0, -0.65, 0.3), 0.16, "tip"),
    ),
)
_STILT: tuple[_Link, ...] = (("thigh", (1, 0.25, 0), 0.14, "trim"), ("shin", (0.35, -1.05, 0), 0.11, "tip"))
SIX_LEGS = (
    _root(0.5, "coat"),
    *_chain(
        "root",
        ("spine", (0, 0, -0.7), 0.52, "coat"),
        ("neck", (0, 0, -0.7), 0.42, "coat"),
        ("snout", (0, 0, -0.4), 0.22, "hide"),
    ),
    *_pair("neck", ("wing", (0.7, 0.2, -0.5), 0.13, "trim"), ("claw", (-0.2, 0.05, -0.6), 0.24, "hide")),
    *_chain(
        "root",
        ("tail1", (0, 0.7, 0.7), 0.24, "trim"),
        ("tail2", (0, 0.9, -0.1), 0.19, "coat"),
        ("tail3", (0, 0.25, -0.8), 0.2, "tip"),
    ),
    *(bone for pair, parent in enumerate(("root", "spine", "neck")) for bone in _legs(parent, pair, *_STILT)),
)
