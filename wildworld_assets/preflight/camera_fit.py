"""Whether the logged camera moves as the picture does, and which settings would make it.

Depth is unknown, so a point may be anywhere on its ray. In the next picture that ray is a line, and a wrong
convention shows as points that land far from theirs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, NamedTuple, get_args

import cv2
import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from wildworld_assets.geometry import Floats
from wildworld_assets.preflight.findings import Finding, judged
from wildworld_assets.sources.description import Axes, SessionSpec
from wildworld_assets.sources.logs.fields import cameras_as_logged, points_as_ours, turns_as_ours
from wildworld_assets.wording import bare

_WIDTH = 480
_MIN_POINTS, _MIN_PAIRS = 20, 4
_MIN_FLOW_PIXELS = 1.0
_ZOOMS = np.geomspace(1 / 4, 4, 57)
# As shares of the picture's own motion.
_FITS, _CLEARLY_BETTER = 0.12, 0.5
# No surface is nearer than this many times the camera's step.
_NEAREST_STEPS = 2


@dataclass(frozen=True)
class Pair:
    """Points that were followed from one picture to a later one, in the capture's pixels."""

    before: Floats
    after: Floats
    cameras: pl.DataFrame
    """The two rows of `engine_states`."""


class _Guess(NamedTuple):
    axes: Axes
    is_w_first: bool = False
    zoom: float = 1


def follow(first: NDArray[Any], second: NDArray[Any], cameras: pl.DataFrame) -> Pair | None:
    """From two grey pictures. None if too little can be followed, or too little moves."""
    scale = min(1.0, _WIDTH / first.shape[1])
    first, second = (
        cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for grey in (first, second)
    )
    if (points := cv2.goodFeaturesToTrack(first, 300, 0.01, 7)) is None:
        return None
    there, found, _ = cv2.calcOpticalFlowPyrLK(first, second, points, points.copy(), maxLevel=4)
    back, *_ = cv2.calcOpticalFlowPyrLK(second, first, there, there.copy(), maxLevel=4)
    flow, miss = (np.linalg.norm(np.asarray(moved - points)[:, 0], axis=1) for moved in (there, back))
    # What stays put is a display or the player, whom the camera follows.
    is_good = (found[:, 0] == 1) & (miss < 0.5) & (flow > _MIN_FLOW_PIXELS / 2)
    if is_good.sum() < _MIN_POINTS or np.median(flow[is_good]) < _MIN_FLOW_PIXELS:
        return None
    before, after = ((np.asarray(places, float)[is_good, 0] + 0.5) / scale for places in (points, there))
    return Pair(before, after, cameras)


def _miss(pair: Pair, guess: _Guess, logged_as: Axes) -> float:
    """How far the points land from their lines, as a share of how far they moved."""
    lenses, positions, turns = (
        pair.cameras[name].to_numpy() for name in ("camera_K", "camera_pos", "camera_rot")
    )
    positions, turns = cameras_as_logged(np.nan_to_num(positions), turns, logged_as)
    turns = turns_as_ours(
        np.roll(turns, -1, axis=1) if guess.is_w_first else turns, guess.axes, of_camera=True
    )
    positions, poses = (
        points_as_ours(positions, guess.axes),
        Rotation.from_quat(turns).as_matrix() * [1, -1, -1],
    )
    focals, centres = lenses[:, :2] * guess.zoom, lenses[:, 2:]
    rays = (
        np.column_stack([(pair.before - centres[0]) / focals[0], np.ones(len(pair.before))])
        @ poses[0].T
        @ poses[1]
    )
    step = (positions[0] - positions[1]) @ poses[1]
    nearest = rays + step / (np.linalg.norm(step) or 1) / _NEAREST_STEPS
    far, near = (ends[:, :2] / ends[:, 2:].clip(0.05) * focals[1] + centres[1] for ends in (rays, nearest))
    along = (((pair.after - far) * (near - far)).sum(axis=1) / (((near - far) ** 2).sum(axis=1) + 1e-9)).clip(
        0, 1
    )
    misses = np.linalg.norm(far + along[:, None] * (near - far) - pair.after, axis=1)
    return min(2.0, float(np.median(misses) / np.median(np.linalg.norm(pair.after - pair.before, axis=1))))


def _changes(spec: SessionSpec, guess: _Guess, lenses: Floats) -> Iterator[str]:
    if guess.axes != spec.axes:
        yield f'set "axes": "{guess.axes}"'
    if guess.is_w_first:
        given = next((given for name, given in spec.fields.items() if bare(name) == "camera.rot"), None)
        columns = f": {orjson.dumps([*given[1:], given[0]]).decode()}" if isinstance(given, list) else ""
        yield f"give the quaternion camera.rot in the order x, y, z, w, since the log has w first{columns}"
    if guess.zoom != 1:
        across, down = np.degrees(2 * np.arctan(lenses[2:] / (lenses[:2] * guess.zoom)))
        yield (
            f"give a field of view of about {across:.0f} degrees across (camera.fov_x) or {down:.0f} down "
            "(camera.fov_y), "
            f"which is an fx of {lenses[0] * guess.zoom:.0f}"
        )


def camera_finding(spec: SessionSpec, pairs: Sequence[Pair]) -> Finding:
    """Whether the logged camera explains the motion in these pairs of frames, and what would."""
    if len(pairs) < _MIN_PAIRS:
        return Finding(
            "camera motion", "ok", "Cannot tell: too little moves in the picture, or the log has no camera."
        )

    @cache
    def miss(guess: _Guess) -> float:
        return float(np.mean([_miss(pair, guess, spec.axes) for pair in pairs]))

    is_euler = any(bare(name) == "camera.euler" for name in spec.fields)
    conventions = [_Guess(*both) for both in product(get_args(Axes), (False,) if is_euler else (False, True))]
    zoomed = [min((guess._replace(zoom=zoom) for zoom in _ZOOMS[::4]), key=miss) for guess in conventions]
    zoomed = [
        min((guess._replace(zoom=zoom) for zoom in _ZOOMS), key=miss)
        for guess in sorted(zoomed, key=miss)[:3]
    ]
    own, lenses = _Guess(spec.axes), pairs[0].cameras["camera_K"].to_numpy()[0]
    least = min(map(miss, [*conventions, *zoomed]))
    # Several conventions may fit a camera that only turns one way. The fewest changes win.
    best = min(
        (guess for guess in (own, *conventions, *zoomed) if miss(guess) <= 1.3 * least + 0.02),
        key=lambda guess: (len(list(_changes(spec, guess, lenses))), miss(guess)),
    )
    message = f"The logged camera leaves {miss(own):.0%} of the picture's motion unexplained."
    if miss(own) > _FITS and miss(best) < _CLEARLY_BETTER * miss(own) and miss(best) < 2 * _FITS:
        remedy = f"It leaves {miss(best):.0%} if you {' and '.join(_changes(spec, best, lenses))}."
        return Finding("camera motion", "error", message, remedy)
    remedy = "No other axes, quaternion order or field of view fits. Check the camera's fields, and the lag."
    return judged("camera motion", message, is_good=miss(own) <= 4 * _FITS, remedy=remedy)
