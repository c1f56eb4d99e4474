"""What a hunt is drawn from. The ids are written to captures, so none may ever change its meaning."""

from dataclasses import dataclass
from typing import Any

from wildworld_assets.games.arena import bodies, motions
from wildworld_assets.games.arena.bodies import BodyPlan

Colour = tuple[float, float, float]

PLAYER_TYPE_ID, COMPANION_TYPE_ID = 1, 2


@dataclass(frozen=True)
class Weapon:
    id: int
    name: str
    plan: BodyPlan
    attacks: tuple[str, ...]
    reach_metres: float
    """From the monster's middle."""
    bolts: int = 0


@dataclass(frozen=True)
class Species:
    id: int
    name: str
    plan: BodyPlan


@dataclass(frozen=True)
class ArenaStage:
    id: int
    name: str
    ground: tuple[Colour, Colour]
    stone: Colour
    leaves: Colour | None
    """Without them, its trees are pillars."""


WEAPONS = (
    Weapon(
        1,
        "greatsword",
        BodyPlan(bodies.HUNTER, bodies.SWORD),
        ("overhead slash", "wide sweep", "spinning slash"),
        3.7,
    ),
    Weapon(
        2,
        "hammer",
        BodyPlan(bodies.HUNTER, bodies.HAMMER),
        ("ground pound", "uppercut", "leaping smash"),
        3.5,
    ),
    Weapon(3, "spear", BodyPlan(bodies.HUNTER, bodies.SPEAR), ("thrust", "low sweep", "running charge"), 4.2),
    Weapon(
        4,
        "crossbow",
        BodyPlan(bodies.HUNTER, bodies.CROSSBOW),
        ("shoot", "kneeling shot", "high shot"),
        7,
        bolts=4,
    ),
)
SPECIES = (
    Species(1, "horned prowler", BodyPlan(bodies.FOUR_LEGS)),
    Species(2, "marsh wyvern", BodyPlan(bodies.WINGED)),
    Species(3, "giant scorpion", BodyPlan(bodies.SIX_LEGS)),
)
STAGES = (
    ArenaStage(1, "meadow", ((0.2, 0.33, 0.14), (0.5, 0.56, 0.28)), (0.55, 0.55, 0.5), (0.2, 0.45, 0.2)),
    ArenaStage(2, "desert", ((0.55, 0.42, 0.26), (0.85, 0.74, 0.52)), (0.7, 0.48, 0.34), None),
    ArenaStage(3, "snowfield", ((0.5, 0.56, 0.64), (0.88, 0.9, 0.93)), (0.45, 0.5, 0.58), (0.25, 0.4, 0.36)),
    ArenaStage(4, "ash plain", ((0.2, 0.18, 0.19), (0.5, 0.44, 0.42)), (0.42, 0.36, 0.38), None),
)

_BANKS = [
    ("movement", motions.HUNTER_MOVEMENT),
    ("fast_displacement", motions.HUNTER_FAST_DISPLACEMENT),
    ("attack", motions.HUNTER_ATTACK),
    ("movement", motions.MONSTER_MOVEMENT),
    ("fast_displacement", motions.MONSTER_FAST_DISPLACEMENT),
    ("attack", motions.MONSTER_ATTACK),
]
MOTIONS = {motion.name: motion for _, bank in _BANKS for motion in bank}
MOTION_IDS = {
    motion: (bank_id, id_) for bank_id, (_, bank) in enumerate(_BANKS) for id_, motion in enumerate(bank)
}


def names() -> dict[str, Any]:
    """The `names` of session.json."""
    return {
        "stage": {stage.id: stage.name for stage in STAGES},
        "npc": {PLAYER_TYPE_ID: "hunter", COMPANION_TYPE_ID: "companion"},
        "weapon": {weapon.id: weapon.name for weapon in WEAPONS},
        "monster": {species.id: species.name for species in SPECIES},
        "action": {
            f"{bank}/{id_}": {"name": motion.name, "category": _BANKS[bank][0]}
            for motion, (bank, id_) in MOTION_IDS.items()
        },
    }


def skeleton_edges() -> dict[str, list[list[int]]]:
    """The `skeleton_edges` of session.json."""
    plans = {"npc": WEAPONS[0].plan} | {f"em_{species.id}": species.plan for species in SPECIES}
    return {key: plan.edges(range(len(plan.body))) for key, plan in plans.items()} | {
        f"wp_{weapon.id}": weapon.plan.edges(weapon.plan.weapon_joints) for weapon in WEAPONS
    }
