"""The figures of LeRobot's meta/stats.json and of its episodes, gathered an episode at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_NORMALISING_PAIRS = (("q01", "q99"), ("q10", "q90"))
# Of a column's range. Quantiles that are closer would send its extremes beyond 200 or so.
_NARROWEST_SHARE = 0.01
_ROWS_FOR_QUANTILES = 100_000


def _widen(figures: dict[str, NDArray[Any]], is_key: NDArray[np.bool_]) -> None:
    """LeRobot divides by the distance between two quantiles, which is 0 for what seldom happens.

    Such a pair gives way to the next wider one, and at last to the extremes. A key's pairs span 0 to 1 at the least,
    even if it is never pressed here: it may be in the other split.
    """
    low, high = figures["min"], figures["max"]
    narrowest = (high - low) * _NARROWEST_SHARE
    for lower, upper in _NORMALISING_PAIRS:
        is_narrow = figures[upper] - figures[lower] <= narrowest
        low, high = np.where(is_narrow, low, figures[lower]), np.where(is_narrow, high, figures[upper])
        low, high = np.where(is_key, 0, low), np.where(is_key, np.maximum(high, 1), high)
        figures[lower], figures[upper] = low, high


class Tally:
    """Of one feature. All but the quantiles are exact."""

    def __init__(self, total_frames: int, names: Sequence[str] | None) -> None:
        """`names` are those of its components."""
        self._step = max(1, total_frames // _ROWS_FOR_QUANTILES)
        self._is_key = np.array([name.startswith("keys.") for name in names or [""]])
        self._count = 0
        self._some: list[NDArray[Any]] = []
        self._parts: list[NDArray[np.float64]] = []

    def add(self, values: NDArray[Any]) -> None:
        rows = values.reshape(len(values), -1).astype(np.float64)
        self._some.append(rows[-self._count % self._step :: self._step].copy())
        counts = np.full(rows.shape[1], len(rows))
        self._parts.append(
            np.stack([counts, rows.min(axis=0), rows.max(axis=0), rows.mean(axis=0), rows.var(axis=0)])
        )
        self._count += len(rows)

    def figures(self) -> dict[str, Any]:
        counts, least, most, means, variances = np.stack(self._parts, axis=1)
        mean = np.average(means, 0, counts)
        figures = {"min": least.min(axis=0), "max": most.max(axis=0), "mean": mean}
        figures["std"] = np.sqrt(np.average(variances + (means - mean) ** 2, 0, counts))
        figures |= zip(
            _QUANTILES,
            np.quantile(np.concatenate(self._some), list(_QUANTILES.values()), axis=0, method="nearest"),
            strict=True,
        )
        _widen(figures, self._is_key)
        return {name: values.tolist() for name, values in figures.items()} | {"count": [self._count]}


def colour_counts(picture: NDArray[np.uint8]) -> NDArray[np.int64]:
    """`(3, 256)`, of some of its pixels."""
    return np.stack([np.bincount(picture[::4, ::4, channel].ravel(), minlength=256) for channel in range(3)])


def picture_figures(counts: NDArray[np.int64], frames: int) -> dict[str, Any]:
    """From 0 to 1, in the shape (3, 1, 1)."""
    levels, shares = np.arange(256) / 255, counts / counts.sum(axis=1, keepdims=True)
    mean, below = shares @ levels, shares.cumsum(axis=1)
    figures = {"mean": mean, "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))}
    figures |= {
        "min": levels[(counts > 0).argmax(axis=1)],
        "max": levels[::-1][(counts[:, ::-1] > 0).argmax(axis=1)],
    }
    figures |= {name: levels[(below >= share).argmax(axis=1)] for name, share in _QUANTILES.items()}
    _widen(figures, np.array([False]))
    return {name: values.reshape(3, 1, 1).tolist() for name, values in figures.items()} | {"count": [frames]}
