"""State Alignment: which joints are followed, following them through a video, and how near each track stays.

Flow alone drags a thin limb along with the ground behind it. So each point matches a map of where the
picture has that point's colour, in which the ground counts for little whichever way it moves.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.dataset.skeleton import in_view, project
from wildworld_assets.dataset.states import UNKNOWN_ID, States
from wildworld_assets.geometry import Floats
from wildworld_assets.wildbench.metrics.quality import Picture, dense_flow, grey, reduced

THRESHOLDS_PIXELS = (4, 8, 16, 32)
KEY_JOINTS_PER_BODY = 16
# A joint lies inside its body, so the surface seen there is always somewhat nearer.
_HIDDEN_DEPTH_SHARE = 0.7
# In pixels of the reduced picture.
_PATCH_RADIUS = 12
_SEARCH_RADIUS, _SEARCH_RADIUS_WHEN_LOST = 16, 40
_USUAL_DETOUR = 6
_DETOUR_WEIGHT, _OWN_COLOUR_WEIGHT = 0.03, 0.1
_COLOUR_STD = 20
_MIN_LIKENESS = 0.3
_SUM_OF_CHANNELS = np.full((1, 3), -0.5 / _COLOUR_STD**2, np.float32)
# A limb that turns from the light keeps its hue, so brightness counts for only 0.3.
_LESS_BRIGHTNESS = (np.eye(3) - 0.7 / 3).astype(np.float32)


def _spread_out(pixels: Floats, count: int) -> list[int]:
    """The first joint, then again and again the one farthest from those taken: a body's extremities."""
    taken, gaps = [0], np.linalg.norm(pixels - pixels[0], axis=1)
    while len(taken) < count and gaps.max() > 0:
        taken.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(pixels - pixels[taken[-1]], axis=1))
    return sorted(taken)


def _still_the_same(states: States, joints: NDArray[np.floating]) -> NDArray[np.bool_]:
    """(frames, slots): until the body of the first frame leaves its slot, which another may then take."""
    members, types = states.of_entities("member_id"), states.of_entities("type_id")
    same = states.present & (members == members[0]) & (types == types[0])
    # Look-alikes with no id move up the list when one goes. Only a leap beyond the body's size shows that.
    size = np.fmax.reduce(np.linalg.norm(joints[0, :, None] - joints[0, :, :, None], axis=3), axis=(1, 2))
    leap = np.fmin.reduce(np.linalg.norm(np.diff(joints, axis=0), axis=3), axis=2)
    same[1:] &= ~((leap > np.fmax(size, 1)) & (members[0] == UNKNOWN_ID) & states.is_monster)
    return np.logical_and.accumulate(same)


def key_joint_tracks(states: States, camera: CameraTrack, first_depths: NDArray[Any] | None = None) -> Floats:
    """(frames, keypoints, 2): x and y of the player's and the monsters' joints that the first frame shows.

    NaN where a joint is unknown or out of the picture. `first_depths` is that frame's depth in world units.
    """
    joints, tracks = states.joints(), [np.empty((states.frames, 0, 2))]
    if not joints.size:
        return tracks[0]
    pixels, depths = project(joints, camera), in_view(joints, camera)[0, ..., 2]
    inside = ((pixels >= 0) & (pixels < camera.size[::-1])).all(axis=3)
    pixels[~(inside & _still_the_same(states, joints)[..., None])] = np.nan
    for slot in (0, *np.flatnonzero(states.is_monster)):
        shown = np.flatnonzero(np.isfinite(pixels[0, slot, :, 0]))
        if first_depths is not None:
            columns, rows = pixels[0, slot, shown].astype(int).T
            shown = shown[~(first_depths[rows, columns] < _HIDDEN_DEPTH_SHARE * depths[slot, shown])]
        if len(shown):
            tracks.append(pixels[:, slot][:, shown[_spread_out(pixels[0, slot, shown], KEY_JOINTS_PER_BODY)]])
    return np.concatenate(tracks, axis=1)


def state_alignment(true: Floats, tracked: Floats) -> float | None:
    """In percent, or None with nothing to follow. The first frame is given, so it earns nothing.

    A frame counts for a keypoint while the true joint is in the picture. A tracked NaN is a miss.
    """
    counted = np.isfinite(true[1:, :, 0]).sum(axis=0)
    if not counted.any():
        return None
    distances = np.linalg.norm(true[1:] - tracked[1:], axis=2)
    hits = (distances[..., None] <= THRESHOLDS_PIXELS).mean(axis=2).sum(axis=0)
    return float(100 * (hits[counted > 0] / counted[counted > 0]).mean())


def _patch(picture: Picture, point: Floats, radius: int) -> Picture:
    patch = cv2.getRectSubPix(picture, (2 * radius + 1,) * 2, point.tolist(), patchType=cv2.CV_32F)
    return cv2.transform(patch, _LESS_BRIGHTNESS)


@cache
def _detour_costs(radius: int) -> Floats:
    squares = np.square(np.arange(-radius, radius + 1) / _USUAL_DETOUR)
    return np.asarray(_DETOUR_WEIGHT * np.log1p(squares + squares[:, None]))


class _Point:
    def __init__(self, picture: Picture, position: Floats) -> None:
        self._position, self._is_lost = position, False
        self._colour: Any = cv2.mean(_patch(picture, position, 1))
        self._outline = self._likeness(picture, _PATCH_RADIUS)

    def _likeness(self, picture: Picture, radius: int) -> Picture:
        difference = cv2.subtract(_patch(picture, self._position, radius), self._colour)
        return cv2.exp(cv2.transform(difference * difference, _SUM_OF_CHANNELS))

    def follow(self, picture: Picture, flow: Picture) -> Floats:
        """NaN while it is lost: where its colour has gone, or is everywhere. The search then widens."""
        corner = np.array(picture.shape[1::-1]) - 1
        column, row = np.clip(np.rint(self._position), 0, corner).astype(int)
        self._position = np.clip(self._position + flow[row, column], 0, corner)
        radius = _SEARCH_RADIUS_WHEN_LOST if self._is_lost else _SEARCH_RADIUS
        around = self._likeness(picture, _PATCH_RADIUS + radius)
        own = around[_PATCH_RADIUS:-_PATCH_RADIUS, _PATCH_RADIUS:-_PATCH_RADIUS]
        costs = cv2.matchTemplate(around, self._outline, cv2.TM_SQDIFF) / self._outline.size
        best = int((costs - _OWN_COLOUR_WEIGHT * own + _detour_costs(radius)).argmin())
        top, left = divmod(best, len(own))
        self._is_lost = not around.min() < _MIN_LIKENESS < own[top, left]
        if self._is_lost:
            return np.full(2, np.nan)
        self._position = self._position + np.subtract([left, top], radius)
        return self._position


def track_points(frames: Sequence[Picture], starts: Floats) -> Floats:
    """(frames, points, 2) from the (points, 2) x and y in the first RGB frame, and NaN where one is lost.

    A pixel's centre is at +0.5.
    """
    if not len(starts):
        return np.empty((len(frames), 0, 2))
    pictures, scale = reduced(frames)
    positions = [list(starts * scale - 0.5)]
    points = [_Point(pictures[0], position) for position in positions[0]]
    for before, after in pairwise(pictures):
        flow = dense_flow(grey(before), grey(after), fine=True)
        positions.append([point.follow(after, flow) for point in points])
    tracks: Floats = (np.array(positions) + 0.5) / scale
    return tracks
