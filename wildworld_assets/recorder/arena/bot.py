"""Which motion each fighter chooses next."""

import random

from wildworld_assets.recorder.arena import monster_motions
from wildworld_assets.recorder.arena.fighters import MOST_WOUNDS, Hunter, Monster

WAKING_METRES = 10
CLAW_REACH_METRES = 4.3
_AFTER = {"shake the empty crossbow": "reload", "tired swing": "catch breath", "carve": "cheer"}


def _one_of(chance: random.Random, weights: dict[str, float]) -> str:
    return chance.choices(list(weights), list(weights.values()))[0]


def hunters_choice(hunter: Hunter, quarry: Monster, chance: random.Random) -> str:
    distance = abs(quarry.place - hunter.place)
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
    walk = "hobble" if monster.wounds == MOST_WOUNDS else "prowl"
    if not monster.is_awake:
        return "rest"
    if distance > CLAW_REACH_METRES:
        return _one_of(chance, {walk: 3, "gallop": distance / 5, "pounce": 0.7})
    attacks = {motion.name: 1.0 for motion in monster_motions.ATTACK}
    return _one_of(chance, attacks | {walk: 1.5, "spring back": 1.2, "roar": 0.4})
