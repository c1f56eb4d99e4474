"""The log against what the engine itself drew."""

import random
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import islice, pairwise

import numpy as np
import pytest

from wildworld_assets.games.doom import Doom, game, wad
from wildworld_assets.games.doom.bot import Bot
from wildworld_assets.games.doom.catalogue import Action, ActorMotion
from wildworld_assets.games.doom.game import UNITS_PER_METRE
from wildworld_assets.games.doom.scene import proportional_depth
from wildworld_assets.geometry import Camera
from wildworld_assets.sources.description import Names

SMALL = (180, 320)
CHEST = 1
PLAYS = [
    pytest.param(1, "third_person", SMALL, 800),
    pytest.param(3, "first_person", SMALL, 300, marks=pytest.mark.slow),
    pytest.param(4, "third_person", SMALL, 1200, marks=pytest.mark.slow),
    pytest.param(5, "third_person", (360, 640), 400, marks=pytest.mark.slow),
    pytest.param(7, "third_person", (720, 1280), 200, marks=pytest.mark.slow),
]


def play(doom, ticks):
    with closing(doom.scenes()) as scenes:
        return [(replace(scene, rgb=None), state, cut) for scene, state, cut in islice(scenes, ticks)]


@cache
def played(seed=1, view="third_person", size=SMALL, ticks=800):
    doom = Doom(seed, view=view, size=size)
    return doom, play(doom, ticks)


def fight():
    return played(*PLAYS[0].values)


def camera_of(state):
    return Camera(*(np.array(state["camera"][key]) for key in ("K", "pos", "rot")))


def on_the_map(point):
    return complex(point[0], -point[2]) * UNITS_PER_METRE


def player_of(state):
    return state["npc"]["list"][0]


def in_own_box(doom, steps, camera_of=camera_of):
    """For each drawn, living actor whose chest is in the picture and behind no wall: is it in its box?"""
    cases = []
    for scene, state, _ in steps:
        camera, (height, width) = camera_of(state), scene.depth.shape
        for actor in state["npc"]["list"] + state["monster"]["list"]:
            box = scene.boxes.get(actor["member_id"])
            if (
                box
                and actor["hp"]
                and doom.quest.level.is_clear(*map(on_the_map, (camera.position, actor["pos"])))
            ):
                x, y = camera.project(np.array(actor["joints"]))[CHEST]
                if 0 <= x < width and 0 <= y < height:
                    cases.append(box.x <= x <= box.x + box.width and box.y <= y <= box.y + box.height)
    return np.array(cases)


@pytest.mark.parametrize(("seed", "view", "size", "ticks"), PLAYS)
def test_projected_actors_fall_inside_the_engines_boxes(seed, view, size, ticks):
    cases = in_own_box(*played(seed, view, size, ticks))
    print(f"{cases.mean():.1%} of {len(cases)} cases")
    assert len(cases) > 100
    assert cases.mean() >= 0.95


def test_the_players_eyes_would_not_pass_for_the_camera():
    def eyes(state):
        return replace(camera_of(state), position=np.add(player_of(state)["pos"], (0, 1.28, 0)))

    assert in_own_box(*fight(), camera_of=eyes).mean() < 0.8


def wall_depths(doom, steps):
    """Metres along the view axis to walls at the camera's height, and the codes there."""
    pairs = []
    for scene, state, _ in steps:
        focal, _, middle_x, middle_y = state["camera"]["K"]
        codes = proportional_depth(scene.depth)[int(middle_y) - 1]
        for x in range(3, len(codes), len(codes) // 8):
            ray = scene.player.facing * complex(1, (middle_x - x - 0.5) / focal)
            reach = doom.quest.level.distance_to_wall(on_the_map(state["camera"]["pos"]), ray / abs(ray), 9e3)
            pairs.append((reach / abs(ray) / UNITS_PER_METRE, codes[x]))
    metres, codes = np.array(pairs).T
    return metres[metres < 20], codes[metres < 20]


@pytest.mark.parametrize(("seed", "view", "size", "ticks"), PLAYS)
def test_depth_is_linear_at_the_recorded_scale(seed, view, size, ticks):
    doom, steps = played(seed, view, size, ticks)
    metres, codes = wall_depths(doom, steps)
    scale = doom.description.depth_scale
    errors = np.abs(codes * scale - metres)
    close = errors < 1  # the rest are actors in front of the wall
    fitted = np.polyfit(codes[close], metres[close], 1)[0]
    print(f"fitted {fitted:.4f}, median error {np.median(errors):.2f} m, {close.mean():.1%} within 1 m")
    assert close.mean() > 0.95
    assert fitted == pytest.approx(scale, rel=0.02)
    assert np.median(errors) < 1.5 * scale


def test_the_arm_shortens_at_walls_and_the_depth_buffer_agrees():
    doom, steps = fight()
    arms = np.array([np.linalg.norm(camera_of(s).position - player_of(s)["pos"]) for _, s, _ in steps])
    assert np.median(arms) == pytest.approx(4.59, abs=0.01)
    short = [step for step, arm in zip(steps, arms, strict=True) if arm < 4]
    assert len(short) > 10
    metres, codes = wall_depths(doom, short)
    assert np.median(np.abs(codes * doom.description.depth_scale - metres)) < 0.34


def test_the_bot_travels_and_fights_with_named_actions_of_every_category():
    doom, steps = fight()
    names = Names.model_validate(doom.description.names)
    everyone = [actor for _, state, _ in steps for actor in state["npc"]["list"] + state["monster"]["list"]]
    assert all(names.of_action(None, actor["motion_bank_id"], actor["motion_id"]).name for actor in everyone)
    moves = {(player_of(state)["motion_bank_id"], player_of(state)["motion_id"]) for _, state, _ in steps}
    categories = {names.of_action(None, *move).category for move in moves}
    assert categories == {"movement", "fast_displacement", "attack"}
    assert {state["mode"] for _, state, _ in steps} == {"combat", "travel"}


def test_ammunition_is_spent_by_firing_and_monsters_lose_health_and_fall():
    states = [state for _, state, _ in fight()[1]]
    shots = [tick for tick, (a, b) in enumerate(pairwise(map(player_of, states)), 1) if b["ammo"] < a["ammo"]]
    assert len(shots) > 5
    assert all(any(player_of(s)["motion_bank_id"] == 2 for s in states[t - 8 : t + 1]) for t in shots)
    health = np.array([[monster["hp"] for monster in state["monster"]["list"]] for state in states])
    assert set(health[0]) == {150, 400, 500}  # the engine's own, for this quest's three species
    assert (np.diff(health, axis=0) <= 0).all()
    assert health[-1].min() == 0
    assert {monster["motion_id"] for state in states for monster in state["monster"]["list"]} == set(
        ActorMotion
    )


def test_velocity_is_in_metres_a_second():
    players = [player_of(state) for _, state, _ in fight()[1]]
    steps = np.diff([player["pos"] for player in players], axis=0)
    np.testing.assert_allclose([player["velocity"] for player in players[1:]], steps * 35, atol=0.01)
    assert np.abs(steps).max() > 0.1


def test_a_seed_plays_the_same_again():
    assert [state for _, state, _ in play(Doom(1), 150)] == [state for _, state, _ in fight()[1][:150]]


def test_later_rounds_are_marked_and_keep_the_view(monkeypatch):
    monkeypatch.setattr(game, "_LONGEST_ROUND_TICKS", 10)
    steps = play(Doom(2), 30)
    assert [tick for tick, (_, _, after_cut) in enumerate(steps) if after_cut] == [10, 20]
    assert all(scene.player.id in scene.boxes for scene, _, _ in steps)


@pytest.mark.slow
def test_play_goes_on_after_the_player_dies(monkeypatch):
    lump = wad.decorate_lump
    monkeypatch.setattr(wad, "decorate_lump", lambda weapon: lump(weapon).replace("Factor 0.5", "Factor 99"))
    steps = play(Doom(1), 900)
    first_cut = next(tick for tick, (_, _, after_cut) in enumerate(steps) if after_cut)
    last_scene = steps[first_cut - 1][0]
    assert last_scene.ammo > 0
    assert any(monster.is_alive for monster in last_scene.monsters)
    assert steps[first_cut][0].player.id in steps[first_cut][0].boxes


def actions_in_a_frozen_scene(scene):
    bot = Bot(fight()[0].quest, scene, random.Random(0))
    return [bot.decide(scene)[0] for _ in range(60)]


def test_the_bot_backs_away_when_running_gets_it_nowhere():
    steps = fight()[1]
    scene = next(scene for scene, state, _ in steps if player_of(state)["motion_id"] == 1)
    assert Action.BACK_AWAY in actions_in_a_frozen_scene(scene)


@pytest.mark.parametrize(("velocity", "dodges"), [(-10, True), (10, False), (10j, False)])
def test_the_bot_dodges_only_a_missile_that_would_hit(velocity, dodges):
    scene = fight()[1][0][0]
    missile = replace(scene.player, position=scene.player.position + 100, velocity=complex(velocity))
    action = actions_in_a_frozen_scene(replace(scene, missiles=[missile]))[0]
    assert (action in (Action.DODGE_LEFT, Action.DODGE_RIGHT)) == dodges
