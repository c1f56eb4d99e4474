"""Video quality: optical flow (DIS) with VBench's two formulas on it, and likeness to the true frame."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.geometry import Floats

Picture = NDArray[Any]
Flow = NDArray[Any]
"""(height, width, 2): how far each pixel moves, in x and y."""
_WORKING_WIDTH = 480
_SAMPLED_FPS = 8
_FASTEST_SHARE = 0.05
_MOVING_PIXELS_PER_SHORT_SIDE = 6 / 256
MOST_PSNR_DB = 100.0
"""For equal pictures, whose PSNR is infinite."""
# From Wang, Bovik, Sheikh and Simoncelli (2004).
_WINDOW_RADIUS, _WINDOW_SIGMA = 5, 1.5
_TILE_SIDE = 136
_MEAN_FLOOR, _VARIANCE_FLOOR = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def grey(rgb: Picture) -> Picture:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def reduced(frames: Sequence[Picture]) -> tuple[list[Picture], Floats]:
    """The frames at no more than the width that tracking works at, and the factors for x and y."""
    height, width = frames[0].shape[:2]
    factor = min(1, _WORKING_WIDTH / width)
    size = round(width * factor), round(height * factor)
    pictures = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames]
    return pictures, np.divide(size, (width, height))


def dense_flow(before: Picture, after: Picture, *, fine: bool = False) -> Flow:
    """Between two grey pictures. It is solved at a quarter of their size, or at half if `fine`."""
    if np.array_equal(before, after):
        return np.zeros((*before.shape, 2), np.float32)
    no_guess: Any = None
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1 if fine else 2)
    return solver.calc(before, after, no_guess)


def _halfway(before: Picture, after: Picture, flow: Flow, grid: Flow) -> Picture:
    def moved(picture: Picture, share: float) -> Picture:
        no_second_map: Any = None
        positions = cv2.scaleAdd(flow, share, grid)
        return cv2.remap(picture, positions, no_second_map, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    return cv2.addWeighted(moved(before, -0.5), 0.5, moved(after, 0.5), 0.5, 0)


def _fastest_pixels(flow: Flow) -> float:
    speeds = cv2.magnitude(*cv2.split(flow)).ravel()
    count = int(speeds.size * _FASTEST_SHARE)
    return float(np.partition(speeds, -count)[-count:].mean())


def motion_scores(frames: Sequence[Picture], fps: float) -> dict[str, float]:
    """Motion smoothness and dynamic degree of RGB frames, in percent. One clip's degree is 0 or 100."""
    height, width = frames[0].shape[:2]
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    greys, stride = [grey(frame) for frame in frames], max(1, round(fps / _SAMPLED_FPS))
    errors, speeds = [], {}
    for odd in range(1, len(frames) - 1, 2):
        flow = dense_flow(greys[odd - 1], greys[odd + 1])
        predicted = _halfway(frames[odd - 1], frames[odd + 1], flow, grid)
        errors.append(cv2.norm(predicted, frames[odd], cv2.NORM_L1) / predicted.size)
        speeds[odd - 1, odd + 1] = _fastest_pixels(flow)
    # At 16 fps these are the pairs above, so no flow is worked out twice.
    sampled = range(0, len(frames), stride)
    moving = sum(
        (speeds[a, b] if (a, b) in speeds else _fastest_pixels(dense_flow(greys[a], greys[b])))
        > _MOVING_PIXELS_PER_SHORT_SIDE * min(height, width)
        for a, b in pairwise(sampled)
    )
    return {
        "motion_smoothness": float(100 * (255 - np.mean(errors)) / 255),
        "dynamic_degree": 100.0 * (moving >= round(len(sampled) / 4)),
    }


def psnr(true: Picture, picture: Picture) -> float:
    """The peak signal-to-noise ratio in dB, capped so that equal pictures give a finite value."""
    return min(MOST_PSNR_DB, cv2.PSNR(true, picture))


def _local_mean(values: Picture) -> Picture:
    blurred = cv2.GaussianBlur(values, (2 * _WINDOW_RADIUS + 1,) * 2, _WINDOW_SIGMA)
    return blurred[_WINDOW_RADIUS:-_WINDOW_RADIUS, _WINDOW_RADIUS:-_WINDOW_RADIUS]


def _ssim_sum(true: Picture, picture: Picture) -> float:
    a, b = true.astype(np.float32), picture.astype(np.float32)
    mean_a, mean_b = _local_mean(a), _local_mean(b)
    product, squares = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    covariance, variances = _local_mean(a * b) - product, _local_mean(a * a + b * b) - squares
    likeness = (2 * product + _MEAN_FLOOR) * (2 * covariance + _VARIANCE_FLOOR)
    likeness /= (squares + _MEAN_FLOOR) * (variances + _VARIANCE_FLOOR)
    return float(sum(cv2.sumElems(likeness)))


def ssim(true: Picture, picture: Picture) -> float:
    """The mean over R, G and B, and over the places where the whole window fits."""
    if np.array_equal(true, picture):
        return 1.0
    margin = 2 * _WINDOW_RADIUS
    rows, columns = (side - margin for side in true.shape[:2])
    # A tile's many passes stay in the processor's cache.
    tiles = (
        np.s_[top : top + _TILE_SIDE + margin, left : left + _TILE_SIDE + margin]
        for top in range(0, rows, _TILE_SIDE)
        for left in range(0, columns, _TILE_SIDE)
    )
    total = sum(_ssim_sum(true[tile], picture[tile]) for tile in tiles)
    return float(total / (rows * columns * true[0, 0].size))
