"""Hunters and monsters: their state, and how a motion moves them."""

import cmath
import math
from dataclasses import dataclass, field

import numpy as np

from wildworld_assets.geometry import Floats
from wildworld_assets.recorder.arena.bodies import BodyPlan
from wildworld_assets.recorder.arena.catalogue import MOTIONS, Species, Weapon
from wildworld_assets.recorder.arena.land import in_space
from wildworld_assets.recorder.arena.motion import TICKS_PER_SECOND, Motion

FULL_STAMINA = 100
MOST_WOUNDS = 4
_BLEND_TICKS = 6


@dataclass(eq=False, kw_only=True)
class Fighter:
    id: int
    plan: BodyPlan
    place: complex
    facing: complex
    max_hp: int
    radius: float
    turn_radians_per_second: float
    motion: Motion
    goal: complex = 0
    """What it turns towards."""
    damage_taken: int = 0
    motion_tick: int = 0
    ticks_left: int = 0
    _angles: Floats | float = 0.0
    _blend_from: Floats | float = 0.0
    joints: Floats = field(init=False)
    bone_rotations: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.take_pose()

    @property
    def hp(self) -> int:
        return max(0, self.max_hp - self.damage_taken)

    @property
    def wounds(self) -> int:
        return min(MOST_WOUNDS, (MOST_WOUNDS + 1) * self.damage_taken // self.max_hp)

    @property
    def yaw_radians(self) -> float:
        return cmath.phase(self.facing / 1j)

    def play(self, name: str) -> None:
        """A cycle that is asked for again goes on."""
        motion = MOTIONS[name]
        self.ticks_left = motion.ticks
        if not (motion is self.motion and motion.loops):
            # After a somersault the root is a whole turn round, which must not be unwound.
            self._blend_from = (self._angles + 180) % 360 - 180
            self.motion, self.motion_tick = motion, 0

    def move(self) -> None:
        self.motion_tick += 1
        self.ticks_left -= 1
        if self.hp:
            most = self.turn_radians_per_second / TICKS_PER_SECOND
            turn = max(-most, min(most, cmath.phase((self.goal - self.place) / self.facing)))
            self.facing = cmath.rect(1, cmath.phase(self.facing) + turn)
            self.place += self.facing * self.motion.velocity / TICKS_PER_SECOND

    def take_pose(self) -> None:
        """Sets the joints, which are both drawn and logged."""
        share = math.sin(min(1, self.motion_tick / _BLEND_TICKS) * math.pi / 2)
        self._angles = self.motion.angles(self.plan, self.motion_tick) * share + self._blend_from * (
            1 - share
        )
        ground = np.array(in_space(self.place, self.motion.height_metres(self.motion_tick)))
        self.joints, self.bone_rotations = self.plan.stand(self._angles, self.yaw_radians, ground)


@dataclass(eq=False, kw_only=True)
class Hunter(Fighter):
    weapon: Weapon
    ammo: int
    max_hp: int = 100
    radius: float = 0.6
    turn_radians_per_second: float = 4
    motion: Motion = MOTIONS["stand"]
    stamina: float = FULL_STAMINA
    potions: int = 2
    buttons: tuple[str, ...] = ()

    @property
    def is_shooting(self) -> bool:
        return bool(self.weapon.bolts) and self.motion.name in self.weapon.attacks

    def attempt(self, name: str) -> None:
        """Presses that motion's buttons. What comes of it depends on state that no picture shows."""
        wanted = MOTIONS[name]
        self.buttons = wanted.buttons
        if name in self.weapon.attacks and self.weapon.bolts and not self.ammo:
            name = "shake the empty crossbow"
        elif wanted.stamina * wanted.seconds > self.stamina:
            name = "tired swing" if wanted.damage else "catch breath"
        elif name in ("walk", "run", "sprint") and self.wounds == MOST_WOUNDS:
            name = "limp"
        self.play(name)


@dataclass(eq=False, kw_only=True)
class Monster(Fighter):
    species: Species
    radius: float = 2.1
    turn_radians_per_second: float = 1.1
    motion: Motion = MOTIONS["rest"]
    is_awake: bool = False
