"""One session's draw: a floor plan whose every wall is known, its look, the party and the monsters.

A point on the floor is a complex number, x + yj, in map units.
"""

import math
import random
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from wildworld_assets.games.doom.catalogue import (
    SPECIES,
    STAGES,
    WEAPONS,
    DoomSpecies,
    DoomWeapon,
    LevelTheme,
)

CELL = 128
_ROOMS_A_SIDE = 3
_PLOT_CELLS = 9
Cell = tuple[int, int]
_ROOMS_WITH_MONSTERS = 6


@dataclass(frozen=True)
class LevelRoom:
    columns: range
    rows: range
    hub: Cell  # where its corridors meet

    @property
    def cells(self) -> list[Cell]:
        return list(product(self.columns, self.rows))

    @property
    def corners(self) -> list[Cell]:
        return list(product((self.columns[0], self.columns[-1]), (self.rows[0], self.rows[-1])))


@dataclass(frozen=True)
class Level:
    rooms: tuple[LevelRoom, ...]
    floor: frozenset[Cell]

    def distance_to_wall(self, start: complex, direction: complex, limit: float) -> float:
        """How far a ray with a unit direction gets, or `limit` if it gets that far."""
        column, row = cell_of(start)
        while (column, row) in self.floor:
            across_x = _distance_out_of(column, start.real, direction.real)
            across_y = _distance_out_of(row, start.imag, direction.imag)
            if (distance := min(across_x, across_y)) >= limit:
                return limit
            if across_x < across_y:
                column += 1 if direction.real > 0 else -1
            else:
                row += 1 if direction.imag > 0 else -1
            if (column, row) not in self.floor:
                return distance
        return 0.0

    def is_clear(self, start: complex, end: complex, *, margin: float = 0) -> bool:
        """Whether no wall is on the line, nor on its parallels at `margin`."""
        length = abs(end - start)
        direction = (end - start) / length if length else 1
        return all(
            self.distance_to_wall(start + side * direction * 1j, direction, length) == length
            for side in {-margin, 0, margin}
        )

    def route(self, start: complex, goals: Iterable[complex]) -> list[complex]:
        """The middles of the cells on a shortest way to any goal, both ends included. Empty with no goal."""
        goal_cells = set(map(cell_of, goals))
        came_from: dict[Cell, Cell | None] = {cell_of(start): None}
        frontier = deque(came_from)
        while frontier and frontier[0] not in goal_cells:
            reached = frontier.popleft()
            for neighbour in neighbours(reached):
                if neighbour in self.floor and neighbour not in came_from:
                    came_from[neighbour] = reached
                    frontier.append(neighbour)
        backwards = []
        cell = frontier[0] if frontier else None
        while cell is not None:
            backwards.append(middle_of(cell))
            cell = came_from[cell]
        return backwards[::-1]


def draw_level(chance: random.Random) -> Level:
    """A random level of rooms and corridors."""
    plots = product(range(_ROOMS_A_SIDE), range(_ROOMS_A_SIDE))
    rooms = {plot: _draw_room(plot, chance) for plot in plots}
    floor = {cell for room in rooms.values() for cell in room.cells}
    for room in rooms.values():
        floor -= _draw_pillars(room, chance)
    for one, other in _draw_links(list(rooms), chance):
        floor.update(_corridor(rooms[one].hub, rooms[other].hub))
    return Level(tuple(rooms.values()), frozenset(floor))


def cell_of(point: complex) -> Cell:
    return math.floor(point.real / CELL), math.floor(point.imag / CELL)


def middle_of(cell: Cell) -> complex:
    return complex(cell[0] + 0.5, cell[1] + 0.5) * CELL


def neighbours(cell: Cell) -> list[Cell]:
    """West, north, east and south: clockwise."""
    column, row = cell
    return [(column - 1, row), (column, row + 1), (column + 1, row), (column, row - 1)]


def _distance_out_of(index: int, start: float, step: float) -> float:
    return ((index + (step > 0)) * CELL - start) / step if step else math.inf


def _draw_room(plot: Cell, chance: random.Random) -> LevelRoom:
    hub = (plot[0] * _PLOT_CELLS + 4, plot[1] * _PLOT_CELLS + 4)
    columns, rows = (range(middle - chance.randint(1, 3), middle + chance.randint(3, 4)) for middle in hub)
    return LevelRoom(columns, rows, hub)


def _draw_pillars(room: LevelRoom, chance: random.Random) -> set[Cell]:
    """One cell in from the corners, and in large rooms only, so that no pillar blocks a way."""
    if min(len(room.columns), len(room.rows)) < 5:
        return set()
    cells = product((room.columns[1], room.columns[-2]), (room.rows[1], room.rows[-2]))
    return {cell for cell in cells if chance.random() < 0.5}


def _draw_links(plots: list[Cell], chance: random.Random) -> Iterator[tuple[Cell, Cell]]:
    """Links that join all the plots, and a few more that make loops."""
    links = [(one, other) for one in plots for other in neighbours(one) if other in plots and one < other]
    groups = {plot: {plot} for plot in plots}
    for one, other in chance.sample(links, len(links)):
        if other not in groups[one] or chance.random() < 0.4:
            joined = groups[one] | groups[other]
            groups.update(dict.fromkeys(joined, joined))
            yield one, other


def _corridor(one: Cell, other: Cell) -> Iterator[Cell]:
    """Two cells wide, for the largest monster and for the camera."""
    return product(range(one[0], other[0] + 2), range(one[1], other[1] + 2))


@dataclass(frozen=True)
class Quest:
    seed: int
    level: Level
    stage: LevelTheme
    weapon: DoomWeapon
    start: complex
    companions: tuple[complex, ...]
    monsters: tuple[tuple[DoomSpecies, complex], ...]

    @property
    def summary(self) -> str:
        party = f"A party of {1 + len(self.companions)}" if self.companions else "Alone"
        kinds = ", ".join(sorted({species.name for species, _ in self.monsters}))
        return f"{party} in the {self.stage.name}, with the {self.weapon.name}, against: {kinds}"


def draw_quest(seed: int) -> Quest:
    """The level, weapon, companions and monsters that `seed` gives."""
    chance = random.Random(f"quest {seed}")
    level = draw_level(chance)
    first_room, *lairs = chance.sample(level.rooms, 1 + _ROOMS_WITH_MONSTERS)
    start = middle_of(first_room.hub)
    kinds = chance.sample(SPECIES, 3)
    monsters: list[tuple[DoomSpecies, complex]] = []
    for room in lairs:
        free = [cell for cell in room.cells if cell in level.floor and cell not in room.corners]
        monsters += [(chance.choice(kinds), middle_of(c)) for c in chance.sample(free, chance.randint(1, 2))]
    # Odd seeds get a party, so that any run of seeds is half cooperative, as the benchmark is.
    companions = [start + 96, start + 96j][: chance.randint(1, 2) * (seed % 2)]
    stage, weapon = chance.choice(STAGES), chance.choice(WEAPONS)
    return Quest(seed, level, stage, weapon, start, tuple(companions), tuple(monsters))
