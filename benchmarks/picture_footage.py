"""Recordings whose dead frames and cuts are known, from ViZDoom's own maps and from both of our games."""

import json
import random
import tempfile
from contextlib import chdir, closing
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np

from tests.support.captures import write_video
from wildworld_assets.games.arena import Arena
from wildworld_assets.games.doom import Doom
from wildworld_assets.games.interruptions import menu_pictures

# By name: where it is played, and its seed. The limits were tuned on the first set alone.
TUNING = {
    "deathmatch": ("deathmatch", 1),
    "deathmatch-again": ("deathmatch", 2),
    "corridor": ("deadly_corridor", 3),
    "centre": ("defend_the_center", 4),
    "map01": ("map01", 5),
    "map01-again": ("map01", 6),
    "maze": ("my_way_home", 7),
    "doom": ("doom", 9),
    "arena": ("arena", 0),
    "waits": ("defend_the_center waits", 8),
    "deathmatch-third": ("deathmatch", 11),
    "line": ("defend_the_line", 12),
    "health": ("health_gathering_supreme", 13),
    "map02": ("map02", 14),
    "map02-again": ("map02", 15),
    "map05": ("map05", 16),
    "map12": ("map12", 17),
    "doom-again": ("doom", 20),
    "arena-again": ("arena", 5),
    "waits-again": ("defend_the_line waits", 18),
}
HELD_BACK = {
    "deathmatch": ("deathmatch", 21),
    "corridor": ("deadly_corridor", 22),
    "health": ("health_gathering", 23),
    "map03": ("map03", 24),
    "map03-again": ("map03", 25),
    "map07": ("map07", 26),
    "map15": ("map15", 27),
    "doom": ("doom", 31),
    "arena": ("arena", 7),
    "waits": ("take_cover waits", 28),
}
_BUTTONS = (
    "MOVE_FORWARD",
    "MOVE_LEFT",
    "MOVE_RIGHT",
    "ATTACK",
    "USE",
    "SPEED",
    "TURN_LEFT_RIGHT_DELTA",
)
_TELEPORT_UNITS = 64


def _moves(chance, waits):
    """Runs, strafes, shots, short waits, and turns of up to 700 degrees a second."""
    while True:
        if waits and chance.random() < 0.3:
            # The monsters go on moving.
            yield from [[0] * len(_BUTTONS)] * chance.randint(90, 140)
        is_fast = chance.random() < 0.2
        turn = chance.choice([-1, 1]) * (chance.uniform(8, 20) if is_fast else chance.uniform(0, 4))
        buttons = [chance.random() < share for share in (0.75, 0.15, 0.15, 0.35, 0.5, 0.5)]
        move = [0] * len(_BUTTONS) if chance.random() < 0.08 else [*buttons, turn]
        yield from [move] * (chance.randint(3, 9) if is_fast else chance.randint(6, 25))


def _vizdoom(place, seed):
    """First person, with the weapon, its flashes and the damage tints. Gives each picture, and if a cut leads to it."""
    import vizdoom

    game, chance = vizdoom.DoomGame(), random.Random(seed)
    place, _, waits = place.partition(" ")
    if place.startswith("map"):
        game.set_doom_map(place)
    else:
        game.load_config(f"{vizdoom.scenarios_path}/{place}.cfg")
    game.set_doom_game_path(f"{vizdoom.__path__[0]}/freedoom2.wad")
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_320X240)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_available_buttons([getattr(vizdoom.Button, name) for name in _BUTTONS])
    game.set_available_game_variables([vizdoom.GameVariable.POSITION_X, vizdoom.GameVariable.POSITION_Y])
    game.set_window_visible(False)
    game.set_render_hud(seed % 2)
    game.set_render_weapon(True)
    game.set_render_screen_flashes(True)
    game.set_doom_skill(3)
    game.set_episode_timeout(0)
    game.set_seed(seed)
    with tempfile.TemporaryDirectory() as scratch, closing(game):
        with chdir(scratch):
            game.init()
        moves = _moves(chance, waits)
        for life in count():
            game.new_episode()
            before = None
            for _ in range(chance.randint(250, 600)):
                state = game.get_state()
                position = state.game_variables
                has_jumped = life > 0 if before is None else np.hypot(*(position - before)) > _TELEPORT_UNITS
                yield state.screen_buffer, bool(has_jumped)
                before = position
                game.make_action(next(moves))
                if game.is_episode_finished():
                    break


def _ours(place, seed):
    """A new world every few seconds."""
    chance = random.Random(seed)
    for life in count():
        game = {"doom": Doom, "arena": Arena}[place](seed + 100 * life)
        with closing(game.play()) as steps:
            for tick, step in enumerate(islice(steps, chance.randint(250, 450))):
                yield step.rgb, step.after_cut or (life > 0 and tick == 0)


def _paused(picture, frames, _):
    paused = picture.copy()
    cv2.putText(paused, "PAUSE", (120, 30), cv2.FONT_HERSHEY_DUPLEX, 0.8, (220, 30, 30), 2)
    return [paused] * frames


def _loading(picture, frames, _):
    height, width = picture.shape[:2]
    screen = cv2.GaussianBlur(picture[::-1, ::-1] // 2 + 30, (0, 0), 6)
    for frame in range(frames):
        shown, right = screen.copy(), 40 + (width - 80) * frame // frames
        cv2.rectangle(shown, (40, height - 30), (right, height - 24), (240, 240, 240), -1)
        cv2.ellipse(shown, (width - 20, 20), (7, 7), 24 * frame, 0, 100, (255, 255, 255), 2)
        yield shown


def _with_dead_screens(play, fps, chance):
    """Gives each picture, whether it is dead, and whether a cut leads to it: None where either answer is right."""
    screens = [menu_pictures, _paused, _loading]
    chance.shuffle(screens)
    for turn in count():
        for picture, is_cut in islice(play, round(chance.uniform(9, 16) * fps)):
            yield picture, False, is_cut
        screen = screens[turn % len(screens)]
        edge = {menu_pictures: None, _paused: False, _loading: True}[screen]
        for frame, dead in enumerate(screen(picture, round(chance.uniform(2.2, 5) * fps), fps)):
            yield dead, True, edge if frame == 0 else False
        picture, is_cut = next(play)
        yield picture, False, is_cut or edge


def record(folder: Path, place: str, seed: int) -> dict:
    """Writes rgb.mp4 and session.json, once. Gives `fps`, and `dead` and `cut` for each frame."""
    truth_file = folder / "truth.txt"
    if not truth_file.exists():
        fps, seconds = (Arena.fps, 30) if place == "arena" else (Doom.fps, 50)
        truth = {"fps": fps, "dead": [], "cut": []}

        def pictures(play):
            for picture, is_dead, is_cut in islice(
                _with_dead_screens(play, fps, random.Random(seed)), round(seconds * fps)
            ):
                truth["dead"].append(is_dead)
                truth["cut"].append(is_cut)
                yield picture

        folder.mkdir(parents=True, exist_ok=True)
        with closing((_ours if place in ("doom", "arena") else _vizdoom)(place, seed)) as play:
            write_video(folder / "rgb.mp4", pictures(play), fps, options={"crf": "23", "g": "70"})
        description = {"format": 1, "fps": fps, "sync": "index", "rgb": {"file": "rgb.mp4"}}
        (folder / "session.json").write_text(json.dumps(description))
        truth_file.write_text(json.dumps(truth))
    return json.loads(truth_file.read_text())
