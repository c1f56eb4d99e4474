"""The rules: hunters and monsters, the motion that each chooses next, and one round from stage to stage."""

import cmath
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np

from wildworld_assets.games.arena import motions
from wildworld_assets.games.arena.bodies import BodyPlan
from wildworld_assets.games.arena.catalogue import MOTIONS, SPECIES, Species, Weapon
from wildworld_assets.games.arena.land import CENTRES, Land, apart, in_space
from wildworld_assets.games.arena.motions import TICKS_PER_SECOND, Motion
from wildworld_assets.geometry import Floats

FULL_STAMINA = 100
MOST_WOUNDS = 4
_BLEND_TICKS = 6
WAKING_METRES = 10
CLAW_REACH_METRES = 4.3
_AFTER = {"shake the empty crossbow": "reload", "tired swing": "catch breath", "carve": "cheer"}
_MONSTER_HP_PER_HUNTER = 150
_STAMINA_REGAINED_PER_SECOND = 9
_POTION_HP = 45
_KNOCKING_DAMAGE = 20
_TICKS_PER_HOUR = 10 * TICKS_PER_SECOND
_LINGER_TICKS = 3 * TICKS_PER_SECOND
_LONGEST_TICKS = 300 * TICKS_PER_SECOND


@dataclass(eq=False, kw_only=True)
class Fighter:
    id: int
    plan: BodyPlan
    position: complex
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
            turn = max(-most, min(most, cmath.phase((self.goal - self.position) / self.facing)))
            self.facing = cmath.rect(1, cmath.phase(self.facing) + turn)
            self.position += self.facing * self.motion.velocity / TICKS_PER_SECOND

    def take_pose(self) -> None:
        """Sets the joints, which are both drawn and logged."""
        share = math.sin(min(1, self.motion_tick / _BLEND_TICKS) * math.pi / 2)
        self._angles = self.motion.angles(self.plan, self.motion_tick) * share + self._blend_from * (
            1 - share
        )
        ground = np.array(in_space(self.position, self.motion.height_metres(self.motion_tick)))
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


def _one_of(chance: random.Random, weights: dict[str, float]) -> str:
    return chance.choices(list(weights), list(weights.values()))[0]


def hunters_choice(hunter: Hunter, quarry: Monster, chance: random.Random) -> str:
    """The name of the hunter's next motion."""
    distance = abs(quarry.position - hunter.position)
    if hunter.motion.name in _AFTER:
        return _AFTER[hunter.motion.name]
    if hunter.wounds >= MOST_WOUNDS - 1 and hunter.potions and chance.random() < 0.4:
        return "drink a potion"
    if not quarry.hp:
        return "carve" if distance < 4 else "run"
    if quarry.is_awake:
        return _in_a_fight(hunter, quarry, distance, chance)
    if distance < WAKING_METRES + 2:
        return _one_of(chance, {"sneak": 2, "walk": 1})
    return _one_of(chance, {"run": 4, "sprint": 5, "leap": 1, "slide": 1})


def _in_a_fight(hunter: Hunter, quarry: Monster, distance: float, chance: random.Random) -> str:
    if quarry.motion.damage and distance < CLAW_REACH_METRES and chance.random() < 0.6:
        return _one_of(chance, {"roll left": 2, "roll right": 2, "backflip": 1, "guard": 2})
    if distance > hunter.weapon.reach_metres + 2.5:
        return _one_of(chance, {"run": 4, "roll forward": 1, "slide": 1, "leap": 1})
    if distance > hunter.weapon.reach_metres:
        return _one_of(chance, {"walk": 3, "run": 2, "roll forward": 1})
    footwork = {"sidestep left": 1.5, "sidestep right": 1.5, "walk backward": 1, "stand": 0.2}
    return _one_of(
        chance, dict.fromkeys(hunter.weapon.attacks, 2.0) | footwork | {"kick": 0.6 * (distance < 3.2)}
    )


def monsters_choice(monster: Monster, distance: float, chance: random.Random) -> str:
    """The name of the monster's next motion, at `distance` metres from its prey."""
    walk = "hobble" if monster.wounds == MOST_WOUNDS else "prowl"
    if not monster.is_awake:
        return "rest"
    if distance > CLAW_REACH_METRES:
        return _one_of(chance, {walk: 3, "gallop": distance / 5, "pounce": 0.7})
    attacks = {motion.name: 1.0 for motion in motions.MONSTER_ATTACK}
    return _one_of(chance, attacks | {walk: 1.5, "spring back": 1.2, "roar": 0.4})


class Hunt:
    def __init__(self, land: Land, weapons: Sequence[Weapon], chance: random.Random) -> None:
        self.land, self._chance = land, chance
        self._first_hour, self._tick = chance.uniform(5, 17), 0
        first = chance.randrange(len(CENTRES))
        lairs = CENTRES[first:] + CENTRES[:first]
        ahead = (lairs[0] - lairs[-1]) / abs(lairs[0] - lairs[-1])
        self.hunters = [
            Hunter(
                id=id_,
                plan=weapon.plan,
                weapon=weapon,
                ammo=weapon.bolts,
                position=lairs[0] - ahead * (12 + aside),
                facing=ahead,
            )
            for id_, (weapon, aside) in enumerate(zip(weapons, (0, 2.5j, -2.5j), strict=False), 1)
        ]
        kinds = [*chance.sample(SPECIES, len(SPECIES)), chance.choice(SPECIES)]
        self.monsters = [
            Monster(
                id=id_,
                plan=species.plan,
                species=species,
                position=lair,
                facing=cmath.rect(1, chance.uniform(0, math.tau)),
                max_hp=_MONSTER_HP_PER_HUNTER * len(weapons),
            )
            for id_, (species, lair) in enumerate(zip(kinds, lairs, strict=True), 11)
        ]
        self.player, self.quarry = self.hunters[0], self.monsters[0]
        self.fighters: list[Fighter] = [*self.hunters, *self.monsters]

    @property
    def hour(self) -> float:
        return (self._first_hour + self._tick / _TICKS_PER_HOUR) % 24

    @property
    def is_combat(self) -> bool:
        return any(m.is_awake and (m.hp or m.motion_tick < _LINGER_TICKS) for m in self.monsters)

    @property
    def is_over(self) -> bool:
        has_lost = not self.player.hp and self.player.motion_tick > _LINGER_TICKS
        has_won = self.quarry is self.monsters[-1] and not self.quarry.hp and not self.is_combat
        return has_lost or has_won or self._tick > _LONGEST_TICKS

    def decide(self) -> None:
        """Starts the next motion of each fighter that has finished one."""
        if self.player.motion.name == "cheer" and not self.player.ticks_left:
            self.quarry = next((monster for monster in self.monsters if monster.hp), self.quarry)
        for hunter in self.hunters:
            hunter.goal = self.land.way_to(hunter.position, self.quarry.position)
            if hunter.hp and hunter.ticks_left <= 0:
                hunter.attempt(hunters_choice(hunter, self.quarry, self._chance))
        for monster in (monster for monster in self.monsters if monster.hp):
            prey = min(self.hunters, key=lambda one: (not one.hp, abs(one.position - monster.position)))
            distance = abs(prey.position - monster.position)
            if monster is self.quarry and not monster.is_awake and distance < WAKING_METRES:
                monster.is_awake = True
                monster.play("roar")
            monster.goal = prey.position if monster.is_awake else monster.position + monster.facing
            if monster.ticks_left <= 0:
                monster.play(monsters_choice(monster, distance, self._chance))

    def advance(self) -> None:
        self._tick += 1
        for fighter in self.fighters:
            fighter.move()
        standing = [fighter for fighter in self.fighters if fighter.hp]
        for one, other in permutations(standing, 2):
            if isinstance(one, Hunter):
                one.position = apart(one.position, other.position, one.radius + other.radius)
        for fighter in standing:
            fighter.position = self.land.pushed_clear(fighter.position, fighter.radius)
            if isinstance(fighter, Hunter):
                self._act(fighter)
            elif fighter.motion.damage and fighter.motion_tick == fighter.motion.strike_tick:
                self._maul(fighter)
        for fighter in self.fighters:
            fighter.take_pose()

    def _act(self, hunter: Hunter) -> None:
        motion, quarry = hunter.motion, self.quarry
        regained = _STAMINA_REGAINED_PER_SECOND * (5 if motion.name == "catch breath" else 1)
        change = (-motion.stamina or regained) / TICKS_PER_SECOND
        hunter.stamina = min(FULL_STAMINA, max(0, hunter.stamina + change))
        if hunter.motion_tick != motion.strike_tick:
            return
        hunter.ammo = hunter.weapon.bolts if motion.name == "reload" else hunter.ammo - hunter.is_shooting
        if motion.name == "drink a potion":
            hunter.potions -= 1
            hunter.damage_taken = max(0, hunter.damage_taken - _POTION_HP)
        if (
            motion.damage
            and quarry.hp
            and abs(quarry.position - hunter.position) < hunter.weapon.reach_metres + 1
        ):
            wounds = quarry.wounds
            quarry.damage_taken += motion.damage
            if not quarry.hp or quarry.wounds > wounds:
                quarry.play("stagger" if quarry.hp else "collapse")

    def _maul(self, monster: Fighter) -> None:
        damage = monster.motion.damage
        for hunter in self.hunters:
            offset = (hunter.position - monster.position) / monster.facing
            is_in_reach = abs(offset) < CLAW_REACH_METRES and (
                offset.real > 0 or monster.motion.name == "tail whip"
            )
            is_safe = hunter.motion in motions.HUNTER_FAST_DISPLACEMENT or hunter.motion.name == "guard"
            if hunter.hp and is_in_reach and not is_safe:
                hunter.damage_taken += damage
                hunter.buttons = ()
                hurt = "get knocked down" if damage >= _KNOCKING_DAMAGE else "flinch"
                hunter.play(hurt if hunter.hp else "fall dead")
