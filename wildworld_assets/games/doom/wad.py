"""A quest as a WAD file: its map in UDMF, and DECORATE actors that tell what ViZDoom does not.

ViZDoom gives every actor's roll, which the renderer ignores, and no health but the player's. So each monster
and companion has a probe that writes its health and its count of attacks into its roll, after every tick.
"""

import json
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from wildworld_assets.games.doom.catalogue import SPECIES, DoomSpecies, DoomWeapon, LevelTheme
from wildworld_assets.games.doom.level import CELL, Cell, Level, Quest, middle_of, neighbours

PLAYER_CLASS = "WwPlayer"
COMPANION_CLASS = "WwCompanion"
COMPANION_THING = 20000
COMPANION_WEAPON_ID = 2
_HEALTH_CODES = 1024
_ATTACK_CODES = 8
_CODES_PER_DEGREE = 32
# A probe lives for one tick and then makes the next: new actors act last, after all of the tick's damage.
_PROBE = f"""
actor WwReport : CustomInventory {{
  states {{
  Pickup:
    TNT1 A 0 A_SetRoll((health * (health > 0) + {_HEALTH_CODES} * args[0]) / {_CODES_PER_DEGREE}.0)
    stop
  }}
}}
actor WwProbe {{
  +NOINTERACTION +NOSECTOR +NOBLOCKMAP
  states {{
  Spawn:
    TNT1 A 2 NoDelay A_GiveInventory("WwReport", 1, AAPTR_MASTER)
    TNT1 A 0 A_SpawnItemEx("WwProbe", 0, 0, 0, 0, 0, 0, 0, SXF_TRANSFERPOINTERS | SXF_NOCHECKPOSITION)
    stop
  }}
}}
"""
MAP_NAME = "MAP01"
_PLAYER_START = 1
_MEDIKIT = 2012
_SKY = "F_SKY1"
_DARK_ROOM_SHARE = 0.1
_MAPINFO = f"""
gameinfo {{ playerclasses = "{PLAYER_CLASS}" }}
map {MAP_NAME} "quest" {{ sky1 = "SKY1" }}
"""


def class_of(species: DoomSpecies) -> str:
    """The name of the species' DECORATE class."""
    return f"Ww{species.actor}"


def thing_of(species: DoomSpecies) -> int:
    """The number by which a map spawns the species."""
    return COMPANION_THING + species.id


def read_report(roll_degrees: float) -> tuple[int, int]:
    """An actor's health, and a number that changes when it starts an attack."""
    attacks, health = divmod(round(roll_degrees * _CODES_PER_DEGREE), _HEALTH_CODES)
    return health, attacks


def decorate_lump(weapon: DoomWeapon) -> str:
    """The DECORATE source of the player with this weapon, the companions and the monsters."""
    player = f"""
actor {PLAYER_CLASS} : DoomPlayer {{
  Player.StartItem "{weapon.actor}"
  Player.StartItem "{weapon.ammo_actor}", {weapon.ammo}
  DamageFactor 0.5
}}
"""
    # Not solid, or a companion could wall the player into a corner.
    ally = "+FRIENDLY -SOLID Health 200 DamageFactor 0.5 Translation 1"
    companion = _probed(COMPANION_CLASS, "MarineShotgun", COMPANION_THING, ("Missile",), ally)
    monsters = [_probed(class_of(kind), kind.actor, thing_of(kind), kind.attack_states) for kind in SPECIES]
    return "".join([_PROBE, player, companion, *monsters])


def _probed(name: str, parent: str, thing: int, attack_states: tuple[str, ...], properties: str = "") -> str:
    attacks = "".join(
        f"""
  {state}:
    TNT1 A 0 A_SetArg(0, (args[0] + 1) % {_ATTACK_CODES})
    goto Super::{state}"""
        for state in attack_states
    )
    return f"""
actor {name} : {parent} {thing} {{
  {properties}
  states {{
  Spawn:
    TNT1 A 0 NoDelay A_SpawnItemEx("WwProbe", 0, 0, 0, 0, 0, 0, 0, SXF_SETMASTER | SXF_NOCHECKPOSITION)
  Idle:
    TNT1 A 0
    goto Super::Spawn{attacks}
  }}
}}
"""


@dataclass(frozen=True)
class _Sector:
    wall: str
    floor: str
    ceiling: str
    floor_height: int = 0
    ceiling_height: int = 160
    light: int = 192


def build_wad(quest: Quest) -> bytes:
    """The bytes of the quest's WAD file."""
    chance = random.Random(f"look {quest.seed}")
    blocks = [*_architecture(quest.level, quest.stage, chance), *_things(quest, chance)]
    return _pack(
        {
            "DECORATE": decorate_lump(quest.weapon),
            "MAPINFO": _MAPINFO,
            MAP_NAME: "",
            "TEXTMAP": "\n".join(['namespace = "zdoom";', *blocks]),
            "ENDMAP": "",
        }
    )


def _architecture(level: Level, stage: LevelTheme, chance: random.Random) -> Iterator[str]:
    corridors = _Sector(stage.walls[0], stage.floors[0], stage.ceiling)
    sectors = [corridors, *(_draw_room_sector(stage, chance) for _ in level.rooms)]
    for sector in sectors:
        yield _block(
            "sector",
            texturefloor=sector.floor,
            textureceiling=sector.ceiling,
            heightfloor=sector.floor_height,
            heightceiling=sector.ceiling_height,
            lightlevel=sector.light,
        )
    room_of = {cell: number for number, room in enumerate(level.rooms, 1) for cell in room.cells}
    yield from _lines({cell: room_of.get(cell, 0) for cell in sorted(level.floor)}, sectors)


def _draw_room_sector(stage: LevelTheme, chance: random.Random) -> _Sector:
    dark = chance.random() < _DARK_ROOM_SHARE
    return _Sector(
        wall=chance.choice(stage.walls),
        floor=chance.choice(stage.floors),
        ceiling=stage.ceiling if dark else chance.choice([stage.ceiling, _SKY]),
        floor_height=chance.choice([-8, 0, 8]),
        ceiling_height=chance.choice([192, 224, 256]),
        light=96 if dark else chance.choice([192, 208, 224]),
    )


def _lines(sector_of: dict[Cell, int], sectors: list[_Sector]) -> Iterator[str]:
    """A line wherever a cell meets rock or another sector. Going clockwise puts the cell on its front."""
    vertices: dict[Cell, int] = {}
    sides = 0
    for (x, y), front in sector_of.items():
        corners = [(x, y), (x, y + 1), (x + 1, y + 1), (x + 1, y), (x, y)]
        for edge, neighbour in enumerate(neighbours((x, y))):
            back = sector_of.get(neighbour)
            if back is not None and back >= front:
                continue
            v1, v2 = (vertices.setdefault(corner, len(vertices)) for corner in corners[edge : edge + 2])
            wall = sectors[front].wall
            if back is None:
                yield _block("linedef", v1=v1, v2=v2, sidefront=sides, blocking=True, dontpegbottom=True)
                yield _block("sidedef", sector=front, texturemiddle=wall)
                sides += 1
            else:
                yield _block("linedef", v1=v1, v2=v2, sidefront=sides, sideback=sides + 1, twosided=True)
                for sector in (front, back):
                    yield _block("sidedef", sector=sector, texturetop=wall, texturebottom=wall)
                sides += 2
    for x, y in vertices:
        yield _block("vertex", x=float(x * CELL), y=float(y * CELL))


def _things(quest: Quest, chance: random.Random) -> Iterator[str]:
    yield _thing(_PLAYER_START, quest.start, angle=45)
    for position in quest.companions:
        yield _thing(COMPANION_THING, position, angle=45)
    for species, position in quest.monsters:
        # In ambush it waits to see the player, or one shot would bring the whole level running.
        yield _thing(thing_of(species), position, angle=chance.randrange(0, 360, 45), ambush=True)
    for room in quest.level.rooms:
        hub = middle_of(room.hub)
        if hub != quest.start:
            yield _thing(chance.choice([_MEDIKIT, quest.weapon.refill]), hub)
        for corner in chance.sample(room.corners, 2):
            outwards = middle_of(corner) - hub
            yield _thing(quest.stage.ornament, middle_of(corner) + 40 * outwards / abs(outwards))


def _thing(number: int, position: complex, **more: object) -> str:
    x, y = round(position.real), round(position.imag)
    return _block("thing", type=number, x=float(x), y=float(y), skill3=True, single=True, class1=True, **more)


def _block(kind: str, **fields: object) -> str:
    return kind + " { " + " ".join(f"{key} = {json.dumps(value)};" for key, value in fields.items()) + " }"


def _pack(lumps: dict[str, str]) -> bytes:
    header_bytes = 12
    body = directory = b""
    for name, text in lumps.items():
        directory += struct.pack("<ii8s", header_bytes + len(body), len(text), name.encode())
        body += text.encode("ascii")
    return struct.pack("<4sii", b"PWAD", len(lumps), header_bytes + len(body)) + body + directory
