"""Following points through a video: optical flow guesses, and a match of the body's outline corrects.

Flow alone drags a thin limb along with the ground behind it. So each point matches a map of where the
picture has that point's colour, in which the ground counts for little whichever way it moves.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from wildworld_assets.bench.backends.flow import Picture, dense_flow, grey, reduced
from wildworld_assets.geometry import Floats

# In pixels of the reduced picture.
_PATCH_RADIUS = 12
_SEARCH_RADIUS, _SEARCH_RADIUS_WHEN_LOST = 16, 40
_USUAL_DETOUR = 6
_DETOUR_WEIGHT, _OWN_COLOUR_WEIGHT = 0.03, 0.1
_COLOUR_SPREAD = 20
_MIN_LIKENESS = 0.3
_SUM_OF_CHANNELS = np.full((1, 3), -0.5 / _COLOUR_SPREAD**2, np.float32)
# A limb that turns from the light keeps its hue, so brightness counts for only 0.3.
_LESS_BRIGHTNESS = (np.eye(3) - 0.7 / 3).astype(np.float32)


def _patch(picture: Picture, point: Floats, radius: int) -> Picture:
    patch = cv2.getRectSubPix(picture, (2 * radius + 1,) * 2, point.tolist(), patchType=cv2.CV_32F)
    return cv2.transform(patch, _LESS_BRIGHTNESS)


@cache
def _detour_costs(radius: int) -> Floats:
    squares = np.square(np.arange(-radius, radius + 1) / _USUAL_DETOUR)
    return np.asarray(_DETOUR_WEIGHT * np.log1p(squares + squares[:, None]))


class _Point:
    def __init__(self, picture: Picture, place: Floats) -> None:
        self._place, self._is_lost = place, False
        self._colour: Any = cv2.mean(_patch(picture, place, 1))
        self._outline = self._likeness(picture, _PATCH_RADIUS)

    def _likeness(self, picture: Picture, radius: int) -> Picture:
        difference = cv2.subtract(_patch(picture, self._place, radius), self._colour)
        return cv2.exp(cv2.transform(difference * difference, _SUM_OF_CHANNELS))

    def follow(self, picture: Picture, flow: Picture) -> Floats:
        """NaN while it is lost: where its colour has gone, or is everywhere. The search then widens."""
        corner = np.array(picture.shape[1::-1]) - 1
        column, row = np.clip(np.rint(self._place), 0, corner).astype(int)
        self._place = np.clip(self._place + flow[row, column], 0, corner)
        radius = _SEARCH_RADIUS_WHEN_LOST if self._is_lost else _SEARCH_RADIUS
        around = self._likeness(picture, _PATCH_RADIUS + radius)
        own = around[_PATCH_RADIUS:-_PATCH_RADIUS, _PATCH_RADIUS:-_PATCH_RADIUS]
        costs = cv2.matchTemplate(around, self._outline, cv2.TM_SQDIFF) / self._outline.size
        best = int((costs - _OWN_COLOUR_WEIGHT * own + _detour_costs(radius)).argmin())
        top, left = divmod(best, len(own))
        self._is_lost = not around.min() < _MIN_LIKENESS < own[top, left]
        if self._is_lost:
            return np.full(2, np.nan)
        self._place = self._place + np.subtract([left, top], radius)
        return self._place


def track_points(frames: Sequence[Picture], starts: Floats) -> Floats:
    """(frames, points, 2) from the (points, 2) x and y in the first RGB frame, and NaN where one is lost.

    A pixel's centre is at +0.5.
    """
    if not len(starts):
        return np.empty((len(frames), 0, 2))
    pictures, scale = reduced(frames)
    places = [list(starts * scale - 0.5)]
    points = [_Point(pictures[0], place) for place in places[0]]
    for before, after in pairwise(pictures):
        flow = dense_flow(grey(before), grey(after), fine=True)
        places.append([point.follow(after, flow) for point in points])
    tracks: Floats = (np.array(places) + 0.5) / scale
    return tracks
