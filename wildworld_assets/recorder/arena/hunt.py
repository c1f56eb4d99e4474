"""The rules: one round, in which the party goes from stage to stage and fights the monster of each."""

import cmath
import math
import random
from collections.abc import Sequence
from itertools import permutations

from wildworld_assets.recorder.arena import bot, hunter_motions
from wildworld_assets.recorder.arena.catalogue import SPECIES, Weapon
from wildworld_assets.recorder.arena.fighters import FULL_STAMINA, Fighter, Hunter, Monster
from wildworld_assets.recorder.arena.land import CENTRES, Land, apart
from wildworld_assets.recorder.arena.motion import TICKS_PER_SECOND

_MONSTER_HP_PER_HUNTER = 150
_STAMINA_REGAINED_PER_SECOND = 9
_POTION_HP = 45
_KNOCKING_DAMAGE = 20
_TICKS_PER_HOUR = 10 * TICKS_PER_SECOND
_LINGER_TICKS = 3 * TICKS_PER_SECOND
_LONGEST_TICKS = 300 * TICKS_PER_SECOND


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
                place=lairs[0] - ahead * (12 + aside),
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
                place=lair,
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
            hunter.goal = self.land.way_to(hunter.place, self.quarry.place)
            if hunter.hp and hunter.ticks_left <= 0:
                hunter.attempt(bot.hunters_choice(hunter, self.quarry, self._chance))
        for monster in (monster for monster in self.monsters if monster.hp):
            prey = min(self.hunters, key=lambda one: (not one.hp, abs(one.place - monster.place)))
            distance = abs(prey.place - monster.place)
            if monster is self.quarry and not monster.is_awake and distance < bot.WAKING_METRES:
                monster.is_awake = True
                monster.play("roar")
            monster.goal = prey.place if monster.is_awake else monster.place + monster.facing
            if monster.ticks_left <= 0:
                monster.play(bot.monsters_choice(monster, distance, self._chance))

    def advance(self) -> None:
        self._tick += 1
        for fighter in self.fighters:
            fighter.move()
        standing = [fighter for fighter in self.fighters if fighter.hp]
        for one, other in permutations(standing, 2):
            if isinstance(one, Hunter):
                one.place = apart(one.place, other.place, one.radius + other.radius)
        for fighter in standing:
            fighter.place = self.land.pushed_clear(fighter.place, fighter.radius)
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
        if motion.damage and quarry.hp and abs(quarry.place - hunter.place) < hunter.weapon.reach_metres + 1:
            wounds = quarry.wounds
            quarry.damage_taken += motion.damage
            if not quarry.hp or quarry.wounds > wounds:
                quarry.play("stagger" if quarry.hp else "collapse")

    def _maul(self, monster: Fighter) -> None:
        damage = monster.motion.damage
        for hunter in self.hunters:
            offset = (hunter.place - monster.place) / monster.facing
            is_in_reach = abs(offset) < bot.CLAW_REACH_METRES and (
                offset.real > 0 or monster.motion.name == "tail whip"
            )
            is_safe = hunter.motion in hunter_motions.FAST_DISPLACEMENT or hunter.motion.name == "guard"
            if hunter.hp and is_in_reach and not is_safe:
                hunter.damage_taken += damage
                hunter.buttons = ()
                hurt = "get knocked down" if damage >= _KNOCKING_DAMAGE else "flinch"
                hunter.play(hurt if hunter.hp else "fall dead")
