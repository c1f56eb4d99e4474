import cmath
from itertools import pairwise

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from wildworld_assets.games.doom.catalogue import SPECIES, STAGES, WEAPONS
from wildworld_assets.games.doom.level import CELL, cell_of, draw_quest, middle_of

seeds = st.integers(0, 2**40)
quick = settings(max_examples=30, derandomize=True, deadline=None)


@quick
@given(seeds)
def test_every_monster_can_be_walked_to(seed):
    quest = draw_quest(seed)
    for position in [*quest.companions, *(position for _, position in quest.monsters)]:
        route = quest.level.route(quest.start, [position])
        assert (route[0], route[-1]) == (quest.start, middle_of(cell_of(position)))
        assert all(quest.level.is_clear(*leg, margin=CELL / 3) for leg in pairwise(route))


@quick
@given(seeds, st.floats(0.01, 6.28))
def test_a_ray_ends_where_it_leaves_the_floor(seed, angle):
    quest = draw_quest(seed)
    floor = shapely.union_all([shapely.box(x, y, x + 1, y + 1) for x, y in quest.level.floor])
    start, direction = quest.start + 11 + 5j, cmath.rect(1, angle)
    ends = [(point.real / CELL, point.imag / CELL) for point in (start, start + direction * 9000)]
    expected = (shapely.LineString(ends) - floor).distance(shapely.Point(ends[0])) * CELL
    assert quest.level.distance_to_wall(start, direction, 9000) == pytest.approx(expected)
    assert quest.level.distance_to_wall(start, direction, 20) == 20


def test_the_seed_draws_the_map_the_monsters_and_the_weapon():
    quests = [draw_quest(seed) for seed in range(40)]
    assert draw_quest(7) == quests[7]
    assert len({quest.level for quest in quests}) == 40
    assert {quest.stage for quest in quests} == set(STAGES)
    assert {quest.weapon for quest in quests} == set(WEAPONS)
    assert {species for quest in quests for species, _ in quest.monsters} == set(SPECIES)
    assert sum(bool(quest.companions) for quest in quests) == 20
