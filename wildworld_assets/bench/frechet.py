"""The Fréchet distance between the image features of a row's videos and those of the true ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wildworld_assets.geometry import Floats

ENOUGH_CLIPS = 100
# The first divided the covariance by N.
_VERSION = 2
# Features have length 1, so no two are farther apart than this.
_FARTHEST = 2.0


def _covariance_root(rows: Floats) -> Floats:
    """Of the sample covariance, over N - 1. Exact even where there are fewer rows than columns."""
    return np.asarray(np.linalg.qr((rows - rows.mean(axis=0)) / np.sqrt(max(1, len(rows) - 1)), mode="r"))


def frechet_distance(one: Floats, other: Floats) -> float:
    """Between the Gaussians fitted to two sets of rows; squared, as is the custom."""
    a, b = (_covariance_root(rows) for rows in (one, other))
    spreads = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return max(0.0, round(float(np.square(one.mean(axis=0) - other.mean(axis=0)).sum() + spreads), 9))


def row_distance(true: Sequence[Any], found: Sequence[Any | None]) -> dict[str, Any]:
    """The `value` over all frames, and a `curve` of one for each time. Each clip gives (times, width) features.

    A clip with None counts as the worst that it could be: by the triangle inequality, no video in its place
    gives a greater distance.
    """
    truth = np.array(true)
    filled = np.array([own if clip is None else clip for own, clip in zip(true, found, strict=True)])
    missing_share = np.mean([clip is None for clip in found])

    def at(times: int | slice) -> float:
        rows = [features[:, times].reshape(-1, truth.shape[2]) for features in (truth, filled)]
        count = len(rows[0])
        allowance = _FARTHEST * np.sqrt(missing_share * count / max(1, count - 1))
        return float(min(_FARTHEST, np.sqrt(frechet_distance(*rows)) + allowance) ** 2)

    curve = [at(time) for time in range(truth.shape[1])]
    return {"value": at(slice(None)), "curve": curve, "version": _VERSION}


def is_outdated(distance: dict[str, Any] | None) -> bool:
    """Whether a stored result of `row_distance` came from another formula."""
    return distance is not None and distance.get("version") != _VERSION
