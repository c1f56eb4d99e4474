"""Skeletons projected into the picture, and drawn as the control video of a pose-guided model."""

import colorsys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import repeat

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.dataset.states import States
from wildworld_assets.geometry import Floats
from wildworld_assets.video.encoding import Size

Edges = Mapping[str, Sequence[tuple[int, int]]]
"""Bones as pairs of joints, under `npc`, `em_<monster type_id>` and `wp_<weapon_id>`."""
Colour = tuple[int, ...]

NEAR_PLANE = 0.05
"""In world units along the view axis."""

# Each kind has a stretch of the colour wheel, and each of its bones a hue within that.
_HUES = {"player": (0.22, 0.45), "companion": (0.52, 0.70), "monster": (0.92, 1.11), "weapon": (0.76, 0.86)}
_GOLDEN_RATIO = 0.618034
_SUBPIXEL_BITS = 4
_ROWS_PER_THICKNESS = 136
_PIECES_PER_BONE = 8
# A bone lies inside its body, so only a surface that is nearer by more than these hides it.
_SKIN_SHARE_OF_BODY, _SKIN_SHARE_OF_DEPTH = 1 / 3, 0.1


@cache
def bone_colour(kind: str, bone: int) -> Colour:
    """RGB. A bone has the same colour in every frame and clip, and neighbouring bones differ."""
    low, high = _HUES[kind]
    hue = low + (high - low) * (bone * _GOLDEN_RATIO % 1)
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, 1 - 0.2 * (bone % 3), 1))


def in_view(points: NDArray[np.floating], camera: CameraTrack) -> Floats:
    """`(frames, ..., 3)` world points in the axes of each frame's camera."""
    poses = camera.camera_to_world
    offsets = points.reshape(len(poses), -1, 3) - poses[:, None, :3, 3]
    view: Floats = (offsets @ poses[:, :3, :3]).reshape(points.shape)
    return view


def project(points: NDArray[np.floating], camera: CameraTrack) -> Floats:
    """Pixel x and y of `(frames, ..., 3)` world points; NaN if unknown or nearer than the near plane."""
    view = in_view(points, camera)
    lenses = camera.intrinsics.reshape(-1, *[1] * (points.ndim - 2), 4)
    return _pixels_in_front(view, lenses)


def _pixels_in_front(view: Floats, lens: Floats) -> Floats:
    return _pixels(np.where(view[..., 2:] >= NEAR_PLANE, view, np.nan), lens)


def _pixels(view: Floats, lens: Floats) -> Floats:
    return view[..., :2] / view[..., 2:] * lens[..., :2] + lens[..., 2:]


def _clipped(bones: Floats, clearance: Floats) -> Floats:
    """The part of each `(2, axes)` bone where `clearance`, given at both ends, is not negative; or NaN."""
    other_ends, other_clearance = bones[:, ::-1], clearance[:, ::-1]
    with np.errstate(all="ignore"):
        cuts = bones + (other_ends - bones) * (clearance / (clearance - other_clearance))[..., None]
    cuts[other_clearance < 0] = np.nan
    return np.where((clearance >= 0)[..., None], bones, cuts)


def _on_screen(bones: Floats, lens: Floats, size: Size, margin: int) -> Floats:
    """A bone that ends by the camera's plane projects far beyond the integers that OpenCV draws with."""
    pixels = _pixels(_clipped(bones, bones[..., 2] - NEAR_PLANE), lens)
    for axis, side in enumerate(size[::-1]):
        pixels = _clipped(pixels, pixels[..., axis] + margin)
        pixels = _clipped(pixels, side + margin - pixels[..., axis])
    return pixels


def _bones(joints: Floats, edges: Sequence[tuple[int, int]] | None, kind: str) -> tuple[Floats, list[Colour]]:
    """A skeleton with no listed bones is drawn as dots."""
    pairs = np.array(edges or [(joint, joint) for joint in range(len(joints))], np.intp).reshape(-1, 2)
    numbers = np.flatnonzero((pairs < len(joints)).all(axis=1))
    return joints[pairs[numbers]], [bone_colour(kind, number) for number in numbers.tolist()]


def _unhidden(
    bones: Floats, colours: list[Colour], lens: Floats, surfaces: NDArray[np.floating]
) -> tuple[Floats, list[Colour]]:
    """One body's bones that are wholly seen, and the seen pieces of the others."""
    if not len(bones):
        return bones, colours
    shares = np.linspace(0, 1, _PIECES_PER_BONE + 1)[:, None]
    cuts = bones[:, :1] + shares * (bones[:, 1:] - bones[:, :1])
    pieces = np.stack([cuts[:, :-1], cuts[:, 1:]], axis=2)
    middles = pieces.mean(axis=2)
    pixels = np.nan_to_num(_pixels_in_front(middles, lens))
    columns, rows = np.moveaxis(pixels.clip(0, np.subtract(surfaces.shape[::-1], 1)).astype(int), 2, 0)
    extent = np.linalg.norm(np.fmax.reduce(bones, axis=(0, 1)) - np.fmin.reduce(bones, axis=(0, 1)))
    skin = np.fmax(_SKIN_SHARE_OF_BODY * extent, _SKIN_SHARE_OF_DEPTH * middles[..., 2])
    is_seen = ~(surfaces[rows, columns] < middles[..., 2] - skin)
    whole = np.flatnonzero(is_seen.all(axis=1))
    is_seen[whole] = False
    owners = [*whole, *np.nonzero(is_seen)[0]]
    return np.concatenate([bones[whole], pieces[is_seen]]), [colours[owner] for owner in owners]


def _draw(parts: list[tuple[Floats, list[Colour]]], lens: Floats, size: Size) -> NDArray[np.uint8]:
    bones = np.concatenate([np.empty((0, 2, 3)), *(bones for bones, _ in parts)])
    colours = [colour for _, colours in parts for colour in colours]
    thickness = max(2, round(size[0] / _ROWS_PER_THICKNESS))
    pixels = _on_screen(bones, lens, size, margin=thickness)
    picture = np.zeros((*size, 3), np.uint8)
    shown = np.flatnonzero(np.isfinite(pixels).all(axis=(1, 2)))
    for bone in shown[np.argsort(-bones[shown, :, 2].mean(axis=1), kind="stable")]:
        # OpenCV puts a pixel's centre at whole coordinates.
        start, end = np.rint((pixels[bone] - 0.5) * 2**_SUBPIXEL_BITS).astype(int).tolist()
        cv2.line(picture, start, end, colours[bone], thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    return picture


def skeleton_pictures(
    states: States, camera: CameraTrack, edges: Edges, surfaces: Iterable[NDArray[np.floating]] | None = None
) -> Iterator[NDArray[np.uint8]]:
    """An RGB picture per frame: bones on black, the nearer over the farther.

    With `surfaces`, each frame's depth in world units, what is behind them is left out.
    """
    bodies, weapons = (in_view(states.joints(name), camera) for name in ("joints", "weapon_joints"))
    type_ids, weapon_ids = states.of_entities("type_id"), states.of_entities("weapon_id")
    depths = repeat(None) if surfaces is None else surfaces
    for frame, (lens, depth) in enumerate(zip(camera.intrinsics, depths, strict=False)):
        parts = []
        for slot in np.flatnonzero(states.present[frame]):
            kind = "monster" if slot >= states.characters else "companion" if slot else "player"
            body = f"em_{type_ids[frame, slot]}" if kind == "monster" else "npc"
            parts.append(_bones(bodies[frame, slot], edges.get(body), kind))
            parts.append(_bones(weapons[frame, slot], edges.get(f"wp_{weapon_ids[frame, slot]}"), "weapon"))
        seen = parts if depth is None else [_unhidden(*part, lens, depth) for part in parts]
        yield _draw(seen, lens, camera.size)
