"""What the engine shows after a tick, and its camera: in third person ViZDoom still reports the eyes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.games.doom.catalogue import MARINE_HEIGHT, DoomSpecies
from wildworld_assets.games.doom.level import Level
from wildworld_assets.recorder.folder import View
from wildworld_assets.video.encoding import Size

CHASE_DISTANCE = 128
CHASE_HEIGHT = 16  # above the head, so that the player does not hide the target
_WALL_CLEARANCE = 5
# A line fitted to the engine's codes at walls and floors whose distance is known. A test repeats the fit.
METRES_PER_DEPTH_CODE = 0.224
_DEPTH_CODES_MISSING = 2


@dataclass(frozen=True)
class Body:
    id: int
    position: complex
    z: float
    facing: complex  # a unit direction
    velocity: complex
    health: int
    attacks: int = 0  # changes when an attack starts
    species: DoomSpecies | None = None

    @property
    def is_alive(self) -> bool:
        return self.health > 0


class Box(NamedTuple):
    """The pixels that the engine drew for a body."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Scene:
    player: Body
    eye_z: float
    ammo: int
    companions: list[Body]
    monsters: list[Body]
    missiles: list[Body]
    rgb: NDArray[np.uint8]
    depth: NDArray[np.uint8]
    boxes: dict[int, Box]


@dataclass(frozen=True)
class Controls:
    """Thrust, where 50 is the fastest run, and this tick's turn."""

    forward: float = 0
    left: float = 0
    turn_left_degrees: float = 0
    fire: bool = False


def intrinsics(size: Size) -> list[float]:
    """`fx, fy, cx, cy` at 16:9. The view is 90 degrees across its middle 4:3, and pixels are 1.2 tall."""
    height, width = size
    focal = width * 3 / 8
    return [focal, focal * 6 / 5, width / 2, height / 2]


def camera_position(scene: Scene, level: Level, view: View) -> tuple[complex, float]:
    """Its position and height. It always looks level, the way that the player faces."""
    player = scene.player
    if view == "first_person":
        return player.position, scene.eye_z
    arm = level.distance_to_wall(player.position, -player.facing, CHASE_DISTANCE)
    if arm < CHASE_DISTANCE:
        arm -= _WALL_CLEARANCE
    return player.position - player.facing * arm, player.z + MARINE_HEIGHT + CHASE_HEIGHT


def proportional_depth(buffer: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The engine's codes, moved so that 0 is the camera, and ending for floors where they end for walls."""
    farthest = min(255 * len(buffer) // 480, 255 - _DEPTH_CODES_MISSING)
    codes: NDArray[np.uint8] = np.minimum(buffer, farthest) + np.uint8(_DEPTH_CODES_MISSING)
    return codes
