"""A game that a tiny model learns in seconds: a camera turns under a striped sky, and a player walks across."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tests.support.captures import (
    SIZE,
    clock_picture,
    state,
    time_ms,
    write_log,
    write_spec,
    write_video,
)
from tests.support.commands import update, wildworld
from wildworld_assets.model import Conditions

FPS = 16
FOCAL = 100
HELD_OUT = ("hunt-8", "hunt-9")
THRESHOLDS = {"bench": {"test_share": 0, "pinned_splits": dict.fromkeys(HELD_OUT, "test")}}
TINY = {
    "height": 32,
    "width": 48,
    "frames_per_latent": 8,
    "pixels_per_latent": 8,
    "latent_channels": 12,
    "stride": 12,
    "layers": 2,
    "heads": 2,
    "head_width": 16,
    "feed_forward_width": 48,
    "state_width": 16,
    "batch": 2,
    "steps": 4,
    "save_every": 1000,
}


def settings(**changes):
    return [f"{key}={value}" for key, value in (TINY | changes).items()]


def options(**changes):
    return [part for setting in settings(**changes) for part in ("--set", setting)]


def _wandering(random, ticks, reach):
    seconds = np.arange(ticks)[:, None] / FPS
    return reach * np.sin(seconds * random.uniform(0.3, 0.8, 2) + random.uniform(0, 7, 2)).mean(1)


def _picture(yaw, phases, player_x):
    azimuths = np.arctan((np.arange(SIZE[0]) + 0.5 - SIZE[0] / 2) / FOCAL) - yaw
    picture = np.full((SIZE[1], SIZE[0], 3), 60, np.uint8)
    picture[:30] = 140 + 90 * np.sin(3 * azimuths[:, None] + phases)
    left, right = (round(SIZE[0] / 2 + FOCAL * (player_x + side) / 6) for side in (-0.7, 0.7))
    return cv2.rectangle(picture, (left, 36), (right, 66), (250, 230, 40), -1)


def _state(step, yaw, player_x):
    turn, logged = Rotation.from_euler("y", yaw), state(step, FPS)
    logged["camera"] |= {"pos": [0, 0, 0], "rot": turn.as_quat().tolist()}
    corners = [[player_x + x, y, -6] for x, y in ((-0.6, -1.7), (0.6, -1.7), (0.6, -0.1), (-0.6, -0.1))]
    joints = turn.apply(corners)
    logged["npc"]["list"][0] |= {
        "pos": joints.mean(0).tolist(),
        "rot": turn.as_quat().tolist(),
        "joints": joints.tolist(),
    }
    logged["monster"]["list"][0] |= {"pos": turn.apply([0, 0, 9]).tolist(), "joints": None}
    return logged


def make_hunt(folder, seed, ticks, without=()):
    random = np.random.default_rng(seed)
    yaws, places = _wandering(random, ticks, 0.8), _wandering(random, ticks, 3.2)
    phases = random.uniform(0, 7, 3)
    folder.mkdir(parents=True)
    write_video(folder / "rgb.mp4", (_picture(y, phases, x) for y, x in zip(yaws, places, strict=True)), FPS)
    write_video(folder / "clock.mkv", (clock_picture(f"{time_ms(s, FPS):.3f}") for s in range(ticks)), FPS)
    states = (_state(step, yaws[step], places[step]) for step in range(ticks))
    write_log(folder / "state.jsonl", ({k: v for k, v in s.items() if k not in without} for s in states))
    write_spec(folder, fps=FPS)


def make_dataset(folder, sessions=(0, 1, 2, 3, 8, 9), ticks=330):
    for seed in sessions:
        make_hunt(folder / f"captures/hunt-{seed}", seed, ticks)
    update(folder / "captures", out := folder / "out", THRESHOLDS)
    assert wildworld("bench", "inputs", "--out", out, "--size", "72x128").status == 0
    return out


def clip_folders(out):
    return sorted(path for path in (out / "bench_inputs").iterdir() if path.is_dir())


def first_conditions(out):
    return Conditions.read(clip_folders(out)[0])
