import random
from contextlib import closing
from itertools import islice

import numpy as np
import orjson
import pytest

from wildworld_assets.games.arena import Arena
from wildworld_assets.games.arena.camera import ARM_METRES, MouseHand, SpringArm
from wildworld_assets.games.arena.catalogue import WEAPONS
from wildworld_assets.games.arena.hunt import Hunt
from wildworld_assets.games.arena.land import Land


def new_hunt(weapon=0, seed=0):
    return Hunt(Land(chance := random.Random(seed)), [WEAPONS[weapon]], chance)


def test_a_seed_plays_the_same_way():
    def played(seed):
        with closing(Arena(seed).play()) as play:
            steps = list(islice(play, 40))
        return orjson.dumps([step.state for step in steps], option=orjson.OPT_SERIALIZE_NUMPY), steps[
            -1
        ].rgb.tobytes()

    assert played(3) == played(3) != played(5)


@pytest.mark.parametrize(
    ("weapon", "state", "wanted", "played"),
    [
        (3, {"ammo": 0}, "shoot", "shake the empty crossbow"),
        (0, {"stamina": 0}, "overhead slash", "tired swing"),
        (0, {"stamina": 0}, "sprint", "catch breath"),
        (0, {"damage_taken": 90}, "run", "limp"),
    ],
)
def test_the_same_buttons_play_another_motion_in_another_state(weapon, state, wanted, played):
    fresh, spent = new_hunt(weapon).player, new_hunt(weapon).player
    vars(spent).update(state)
    for hunter in (fresh, spent):
        hunter.attempt(wanted)
    assert (fresh.motion.name, spent.motion.name, spent.buttons) == (wanted, played, fresh.buttons)


def test_a_round_has_travel_fights_and_deaths_and_the_camera_keeps_out_of_walls():
    hunt = new_hunt(3)
    arm, hand, modes, stages, lengths = SpringArm(hunt), MouseHand(random.Random(0)), [], set(), []
    positions, radii = np.transpose([(column.position, column.radius) for column in hunt.land.columns])
    while not hunt.is_over:
        hunt.decide()
        hunt.advance()
        arm.follow(hand.counts(hunt, arm.heading))
        modes.append(hunt.is_combat)
        stages.add(hunt.quarry.id)
        lengths.append(arm.length_metres)
        assert (abs(positions - complex(arm.position[0], -arm.position[2])) > radii.real).all()
    assert 0.5 < np.mean(modes) < 0.95
    assert len(stages) > 1
    assert min(fighter.hp for fighter in hunt.fighters) == 0
    assert min(lengths) < ARM_METRES / 2
