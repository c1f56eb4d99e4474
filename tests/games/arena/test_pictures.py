"""What is logged, against what is drawn."""

import random
from collections import defaultdict
from contextlib import closing
from itertools import combinations, count, islice, pairwise

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wildworld_assets.games.arena import Arena, motions, renderer
from wildworld_assets.games.arena.camera import SpringArm
from wildworld_assets.games.arena.catalogue import MOTION_IDS, SPECIES, WEAPONS
from wildworld_assets.games.arena.game import METRES_PER_DEPTH_CODE
from wildworld_assets.games.arena.hunt import Hunt
from wildworld_assets.games.arena.land import Land
from wildworld_assets.games.arena.renderer import open_renderer

# No light changes which channels of these are dark.
PAINT = {
    "coat": (0, 1, 0),
    "trim": (0, 0, 1),
    "tip": (0, 1, 1),
    "hide": (1, 0, 1),
    "metal": (1, 1, 0),
    "wood": (1, 0, 0),
}
PLANS = {kind.name: kind.plan for kind in (*WEAPONS, *SPECIES)}


def bodies(state):
    """Each one's plan, its joints in the plan's order, and whether blood may colour it."""
    for hunter in state["npc"]["list"]:
        joints = np.vstack([hunter["joints"], hunter["weapon_joints"][1:]])
        yield WEAPONS[hunter["weapon_id"] - 1].name, joints, hunter["wounds"]
    for monster in state["monster"]["list"]:
        yield SPECIES[monster["type_id"] - 1].name, monster["joints"], monster["wounds"]


def sightings(logged, shown):
    """Each joint is the centre of a ball. Gives how far behind that ball's front its pixel's depth is, in radii."""
    camera = shown.state["camera"]
    focal, _, *centre = camera["K"]
    for name, joints, wounds in bodies(logged.state):
        views = Rotation.from_quat(camera["rot"]).inv().apply(joints - camera["pos"]) * [1, -1, -1]
        for position, (view, bone) in enumerate(zip(views, PLANS[name].bones, strict=True)):
            pixel = np.floor(view[:2] / view[2] * focal + centre)
            is_large = 1 < view[2] < focal * bone.radius / 2
            if is_large and (pixel >= 0).all() and (pixel < shown.depth.shape[::-1]).all():
                ray = np.append((pixel + 0.5 - centre) / focal, 1)
                front = np.roots([ray @ ray, -2 * ray @ view, view @ view - bone.radius**2]).min()
                column, row = pixel.astype(int)
                behind = (shown.depth[row, column] * METRES_PER_DEPTH_CODE - front) / bone.radius
                # The next limbs start from the same ball.
                paints = [
                    PAINT[one.material] for one in PLANS[name].bones if bone.name in (one.name, one.parent)
                ]
                colour = tuple(shown.rgb[row, column] > 8)
                yield (
                    (name, position),
                    behind,
                    colour in paints or (wounds and not any(colour[1:])),
                )


def every_nth_step(monkeypatch, seed, ticks, n):
    """The pictures between those are not drawn, since play does not depend on them."""
    draw, calls, last = renderer.Renderer.draw, count(), []

    def draw_now_and_then(*arguments):
        if next(calls) % n == 0:
            last[:] = draw(*arguments)
        return last

    with monkeypatch.context() as patch, closing(Arena(seed, size=(360, 640)).play()) as play:
        patch.setattr(renderer.Renderer, "draw", draw_now_and_then)
        return list(islice(play, 0, ticks, n))


@pytest.mark.parametrize(("seeds", "ticks"), [([0], 90), pytest.param(range(8), 600, marks=pytest.mark.slow)])
def test_every_logged_joint_is_where_its_ball_was_drawn(monkeypatch, seeds, ticks):
    monkeypatch.setattr(renderer, "_palette", lambda _: PAINT)
    found, stale = [], []
    for seed in seeds:
        steps = every_nth_step(monkeypatch, seed, ticks, 5)
        for earlier, step in pairwise(steps):
            found += sightings(step, step)
            stale += sightings(earlier, step)
    assert max(behind for _, behind, _ in found) < 0.2
    on_the_ball = defaultdict(list)
    for joint, behind, has_its_colour in found:
        on_the_ball[joint] += [has_its_colour] if behind > -0.03 else []
    assert np.mean(np.concatenate(list(on_the_ball.values()))) > 0.97
    assert np.mean([behind > 0.2 for _, behind, _ in stale]) > 0.1
    if len(seeds) > 1:
        every_joint = {
            (name, position) for name, plan in PLANS.items() for position in range(len(plan.bones))
        }
        assert every_joint == {joint for joint, colours in on_the_ball.items() if any(colours)}


@pytest.fixture
def stage():
    """A lone hunter, and what the camera sees of it."""
    hunt = Hunt(Land(chance := random.Random(0)), WEAPONS[:1], chance)
    with open_renderer((180, 320)) as renderer:
        renderer.stage(hunt, 0)
        yield hunt.player, lambda hour=12: renderer.draw(SpringArm(hunt), hour)[0].astype(int)


def test_any_two_of_the_hunters_motions_look_different(stage):
    hunter, look = stage
    start, facing, films = hunter.position, hunter.facing, {}
    for motion in (*motions.HUNTER_MOVEMENT, *motions.HUNTER_FAST_DISPLACEMENT, *motions.HUNTER_ATTACK):
        hunter.play(motion.name)
        films[motion] = []
        for hunter.motion_tick in range(6, 30, 6):
            hunter.position, hunter.facing = start, facing
            hunter.take_pose()
            films[motion].append(look()[40:170, 110:210])
    assert len({MOTION_IDS[motion] for motion in films}) >= 30
    for one, other in combinations(films, 2):
        changed_pixels = (np.abs(np.subtract(films[one], films[other])).max(axis=3) > 40).sum(axis=(1, 2))
        assert changed_pixels.mean() > 100, (one.name, other.name)


def test_wounds_and_the_hour_show(stage):
    hunter, look = stage

    def blood_pixels():
        red, green, blue = np.moveaxis(look(), 2, 0)
        return ((red > 50) & (green < 12) & (blue < 12)).sum()

    unhurt, hunter.damage_taken = blood_pixels(), 90
    assert unhurt == 0 < 30 < blood_pixels()
    assert look(hour=0).mean() < 0.6 * look(hour=12).mean()
