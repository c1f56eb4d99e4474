"""The ViZDoom process: the only code that imports it."""

import cmath
import math
import tempfile
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.games.doom import wad
from wildworld_assets.games.doom.catalogue import SPECIES
from wildworld_assets.games.doom.level import Quest
from wildworld_assets.games.doom.scene import CHASE_DISTANCE, CHASE_HEIGHT, Body, Box, Controls, Scene
from wildworld_assets.games.doom.wad import MAP_NAME, build_wad
from wildworld_assets.games.doom.watchdog import watched
from wildworld_assets.recorder.folder import View
from wildworld_assets.video.encoding import Size

_SPECIES_OF_CLASS = {wad.class_of(species): species for species in SPECIES}
_MISSILE_CLASSES = {"DoomImpBall", "CacodemonBall", "BaronBall", "FatShot"}
_BUTTONS = ("MOVE_FORWARD_BACKWARD_DELTA", "MOVE_LEFT_RIGHT_DELTA", "TURN_LEFT_RIGHT_DELTA", "ATTACK")
_VARIABLES = ("HEALTH", "SELECTED_WEAPON_AMMO", "CAMERA_POSITION_Z")
_SCENARIO = "quest.wad"
_WARM_UP_TICKS = 8  # the weapon rises, and the probes report for the first time
# A process has one working folder, and the demo starts engines from several threads.
_ONE_IN_ITS_FOLDER = threading.Lock()


def import_vizdoom() -> ModuleType:
    """The module, or a UsageError that says how to install it."""
    try:
        import vizdoom
    except ModuleNotFoundError:
        raise UsageError(
            "Recording Doom needs ViZDoom, which comes with the extra `doom`. In the project's folder, run "
            '`uv sync --extra doom` or `pip install ".[doom]"`.'
        ) from None
    module: ModuleType = vizdoom
    return module


class Engine:
    def __init__(self, game: Any, view: View) -> None:
        self._game = game
        self._view = view

    def restart(self) -> Scene:
        self._game.new_episode()
        scene = self._wait()
        # The command is a toggle, and what it set outlives some restarts.
        if self._view == "third_person" and scene.player.id not in scene.boxes:
            self._game.send_game_command("chase")
        return self._wait()

    def advance(self, controls: Controls) -> Scene | None:
        """None when the player has died, of which ViZDoom shows nothing."""
        self._game.make_action([controls.forward, -controls.left, -controls.turn_left_degrees, controls.fire])
        return None if self._game.is_episode_finished() else self._scene()

    def _wait(self) -> Scene:
        self._game.make_action([0] * len(_BUTTONS), _WARM_UP_TICKS)
        return self._scene()

    def _scene(self) -> Scene:
        state = self._game.get_state()
        health, ammo, eye_z = state.game_variables
        things = sorted(state.objects, key=lambda thing: thing.id)
        return Scene(
            player=next(_body(t, max(0, int(health))) for t in things if t.name == wad.PLAYER_CLASS),
            eye_z=float(eye_z),
            ammo=int(ammo),
            companions=[_reporting_body(t) for t in things if _class_of(t) == wad.COMPANION_CLASS],
            monsters=[_reporting_body(t) for t in things if _class_of(t) in _SPECIES_OF_CLASS],
            missiles=[_body(t, health=0) for t in things if t.name in _MISSILE_CLASSES],
            rgb=state.screen_buffer,
            depth=state.depth_buffer,
            boxes={box.object_id: Box(box.x, box.y, box.width, box.height) for box in state.labels},
        )


@contextmanager
def start_engine(quest: Quest, size: Size, view: View) -> Iterator[Engine]:
    """Runs ViZDoom on the quest's level for as long as the block lasts."""
    vizdoom = import_vizdoom()
    with tempfile.TemporaryDirectory(prefix="wildworld-doom-") as scratch, watched(f"{scratch}/{_SCENARIO}"):
        game = _configured_game(vizdoom, quest, size, Path(scratch))
        try:
            # The engine's process writes into the working directory that it starts with.
            with _ONE_IN_ITS_FOLDER, chdir(scratch):
                game.init()
            yield Engine(game, view)
        except (vizdoom.ViZDoomErrorException, vizdoom.ViZDoomUnexpectedExitException) as error:
            raise WildWorldError(f"The Doom engine stopped: {error} What it had played is kept.") from error
        finally:
            game.close()


def _configured_game(vizdoom: ModuleType, quest: Quest, size: Size, scratch: Path) -> Any:
    (scratch / _SCENARIO).write_bytes(build_wad(quest))
    game = vizdoom.DoomGame()
    game.set_doom_game_path(str(Path(vizdoom.__path__[0]) / "freedoom2.wad"))
    game.set_doom_scenario_path(str(scratch / _SCENARIO))
    game.set_doom_map(MAP_NAME)
    game.set_doom_skill(3)
    game.set_seed(quest.seed % 2**31)
    game.add_game_args(f"+sv_cheats 1 +chase_dist {CHASE_DISTANCE} +chase_height {CHASE_HEIGHT} +movebob 0")
    game.set_window_visible(False)
    game.set_screen_resolution(getattr(vizdoom.ScreenResolution, f"RES_{size[1]}X{size[0]}"))
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    for overlay in ("hud", "crosshair", "weapon", "messages", "screen_flashes"):
        getattr(game, f"set_render_{overlay}")(False)
    game.set_depth_buffer_enabled(True)
    game.set_labels_buffer_enabled(True)
    game.set_objects_info_enabled(True)
    game.set_available_buttons([getattr(vizdoom.Button, name) for name in _BUTTONS])
    game.set_available_game_variables([getattr(vizdoom.GameVariable, name) for name in _VARIABLES])
    return game


def _class_of(thing: Any) -> str:
    return str(thing.name).removeprefix("Dead")


def _reporting_body(thing: Any) -> Body:
    return _body(thing, *wad.read_report(thing.roll))


def _body(thing: Any, health: int, attacks: int = 0) -> Body:
    return Body(
        id=thing.id,
        position=complex(thing.position_x, thing.position_y),
        z=thing.position_z,
        facing=cmath.rect(1, math.radians(thing.angle)),
        velocity=complex(thing.velocity_x, thing.velocity_y),
        health=health,
        attacks=attacks,
        species=_SPECIES_OF_CLASS.get(_class_of(thing)),
    )
