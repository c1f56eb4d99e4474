"""How like the true frame a frame is, pixel by pixel."""

import cv2
import numpy as np

from wildworld_assets.bench.backends.flow import Picture

MOST_PSNR_DB = 100.0
"""For equal pictures, whose PSNR is infinite."""

# From Wang, Bovik, Sheikh and Simoncelli (2004).
_WINDOW_RADIUS, _WINDOW_SIGMA = 5, 1.5
_MEAN_FLOOR, _VARIANCE_FLOOR = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def psnr(true: Picture, picture: Picture) -> float:
    return min(MOST_PSNR_DB, cv2.PSNR(true, picture))


def _local_mean(values: Picture) -> Picture:
    blurred = cv2.GaussianBlur(values, (2 * _WINDOW_RADIUS + 1,) * 2, _WINDOW_SIGMA)
    return blurred[_WINDOW_RADIUS:-_WINDOW_RADIUS, _WINDOW_RADIUS:-_WINDOW_RADIUS]


def ssim(true: Picture, picture: Picture) -> float:
    """The mean over R, G and B, and over the places where the whole window fits."""
    a, b = true.astype(np.float32), picture.astype(np.float32)
    mean_a, mean_b = _local_mean(a), _local_mean(b)
    product, squares = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    covariance, variances = _local_mean(a * b) - product, _local_mean(a * a + b * b) - squares
    likeness = (2 * product + _MEAN_FLOOR) * (2 * covariance + _VARIANCE_FLOOR)
    return float(
        (likeness / ((squares + _MEAN_FLOOR) * (variances + _VARIANCE_FLOOR))).mean(dtype=np.float64)
    )
