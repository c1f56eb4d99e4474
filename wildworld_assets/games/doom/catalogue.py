"""What a session is drawn from. The ids are written to captures, so none may ever change its meaning."""

from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any

MARINE_HEIGHT = 56  # lengths are in the engine's map units
MARINE_RADIUS = 16
PLAYER_TYPE_ID = 1
COMPANION_TYPE_ID = 2


@dataclass(frozen=True)
class LevelTheme:
    """A look for a level, from the Freedoom art."""

    id: int
    name: str
    walls: tuple[str, ...]
    floors: tuple[str, ...]
    ceiling: str
    ornament: int  # the engine's number for the thing that stands in corners


@dataclass(frozen=True)
class DoomSpecies:
    id: int
    name: str
    actor: str
    radius: int
    attack_states: tuple[str, ...]
    height: int = 56


@dataclass(frozen=True)
class DoomWeapon:
    id: int
    name: str
    actor: str
    ammo_actor: str
    ammo: int
    refill: int  # the engine's number for a box of its ammunition
    reach: int
    burst_ticks: int


STAGES = (
    LevelTheme(
        1, "base", ("STARTAN3", "STARGR2", "TEKGREN2"), ("FLOOR0_1", "FLAT20", "FLOOR4_6"), "FLAT2", 2028
    ),
    LevelTheme(2, "town", ("BRICK7", "BIGBRIK1", "BRICK10"), ("RROCK11", "FLAT8", "GRASS1"), "CEIL1_1", 43),
    LevelTheme(3, "temple", ("MARBLE1", "GSTONE1", "MARBLE3"), ("FLOOR0_2", "FLAT1", "FLAT5_5"), "FLAT5", 46),
    LevelTheme(
        4, "quarry", ("TANROCK5", "STONE6", "ZIMMER4"), ("RROCK09", "MFLR8_3", "RROCK16"), "FLAT5_7", 47
    ),
)

SPECIES = (
    DoomSpecies(1, "zombie", "ZombieMan", 20, ("Missile",)),
    DoomSpecies(2, "shotgun zombie", "ShotgunGuy", 20, ("Missile",)),
    DoomSpecies(3, "serpentipede", "DoomImp", 20, ("Melee", "Missile")),
    DoomSpecies(4, "flesh worm", "Demon", 30, ("Melee",)),
    DoomSpecies(5, "trilobite", "Cacodemon", 31, ("Missile",)),
    DoomSpecies(6, "pain bringer", "HellKnight", 24, ("Melee", "Missile"), height=64),
    DoomSpecies(7, "combat slug", "Fatso", 48, ("Missile",), height=64),
)

WEAPONS = (
    DoomWeapon(1, "pistol", "Pistol", "Clip", 150, 2048, reach=400, burst_ticks=42),
    DoomWeapon(2, "shotgun", "Shotgun", "Shell", 40, 2049, reach=360, burst_ticks=37),
    DoomWeapon(3, "double-barrelled shotgun", "SuperShotgun", "Shell", 50, 2049, reach=260, burst_ticks=45),
    DoomWeapon(4, "minigun", "Chaingun", "Clip", 200, 2048, reach=440, burst_ticks=24),
    DoomWeapon(5, "energy rifle", "PlasmaRifle", "Cell", 240, 17, reach=440, burst_ticks=15),
)


class Action(Enum):
    """The player's moves, as bank and motion. A bank is one category."""

    STAND = (0, 0)
    RUN_FORWARD = (0, 1)
    TURN_LEFT = (0, 2)
    TURN_RIGHT = (0, 3)
    BACK_AWAY = (0, 4)
    CIRCLE_LEFT = (0, 5)
    CIRCLE_RIGHT = (0, 6)
    LOCK_ON = (0, 7)
    CLOSE_IN = (0, 8)
    DODGE_LEFT = (1, 0)
    DODGE_RIGHT = (1, 1)
    SPRINT = (1, 2)
    FIRE = (2, 0)
    FIRE_WHILE_RETREATING = (2, 1)


_CATEGORY_OF_BANK = ("movement", "fast_displacement", "attack")


class ActorMotion(IntEnum):
    """What an actor that the engine steers is seen to do, in bank `MOTION_BANK`."""

    STAND = 0
    WALK = 1
    ATTACK = 2
    FALL = 3


MOTION_BANK = 3


def names() -> dict[str, dict[Any, Any]]:
    """The `names` of session.json."""
    actions = {
        "{}/{}".format(*action.value): _entry(action, _CATEGORY_OF_BANK[action.value[0]]) for action in Action
    }
    motions = {
        f"{MOTION_BANK}/{motion.value}": _entry(
            motion, "attack" if motion is ActorMotion.ATTACK else "movement"
        )
        for motion in ActorMotion
    }
    return {
        "stage": {stage.id: stage.name for stage in STAGES},
        "npc": {PLAYER_TYPE_ID: "marine", COMPANION_TYPE_ID: "companion"},
        "weapon": {weapon.id: weapon.name for weapon in WEAPONS},
        "monster": {species.id: species.name for species in SPECIES},
        "action": actions | motions,
    }


def _entry(move: Enum, category: str) -> dict[str, str]:
    return {"name": move.name.lower().replace("_", " "), "category": category}
