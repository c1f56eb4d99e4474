"""One kept sample as a LeRobot episode: its ticks, rows, video and statistics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.curation.kept_frames import ACTION
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.states import as_numpy
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.video.cutting import write_pictures
from wildworld_assets.video.encoding import Encoding, Size, copy_with_times

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_NORMALISING_PAIRS = (("q01", "q99"), ("q10", "q90"))
# Of a column's range. Quantiles that are closer would send its extremes beyond 200 or so.
_NARROWEST_SHARE = 0.01
_ROWS_FOR_QUANTILES = 100_000
# LeRobot seeks for every frame, so keyframes are close together.
_ENCODER, _OPTIONS = "libx264", {"preset": "veryfast", "crf": "16", "bf": "0", "g": "8"}
_POSE = {"camera_pos": "xyz", "camera_rot": "xyzw", "player_pos": "xyz"}
# From here on, a float32 may be further than LeRobot's 0.1 ms from the time that it stands for.
_FLOAT32_HOLDS_S = 2048
_PICTURES_COUNTED_EVERY = 8


def _widen(statistics: dict[str, NDArray[Any]], is_key: NDArray[np.bool_]) -> None:
    """LeRobot divides by the distance between two quantiles, which is 0 for what seldom happens.

    Such a pair gives way to the next wider one, and at last to the extremes. A key's pairs span 0 to 1 at the least,
    even if it is never pressed here: it may be in the other split.
    """
    low, high = statistics["min"], statistics["max"]
    narrowest = (high - low) * _NARROWEST_SHARE
    for lower, upper in _NORMALISING_PAIRS:
        is_narrow = statistics[upper] - statistics[lower] <= narrowest
        low, high = np.where(is_narrow, low, statistics[lower]), np.where(is_narrow, high, statistics[upper])
        low, high = np.where(is_key, 0, low), np.where(is_key, np.maximum(high, 1), high)
        statistics[lower], statistics[upper] = low, high


class Tally:
    """Of one feature. All but the quantiles are exact."""

    def __init__(self, total_frames: int, is_key: Sequence[bool]) -> None:
        """`is_key` has a flag for each of its components, or one for all."""
        self._step = max(1, total_frames // _ROWS_FOR_QUANTILES)
        self._is_key = np.array(is_key)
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

    def statistics(self) -> dict[str, Any]:
        """The feature's entry in LeRobot's stats.json."""
        counts, least, most, means, variances = np.stack(self._parts, axis=1)
        mean = np.average(means, 0, counts)
        statistics = {"min": least.min(axis=0), "max": most.max(axis=0), "mean": mean}
        statistics["std"] = np.sqrt(np.average(variances + (means - mean) ** 2, 0, counts))
        statistics |= zip(
            _QUANTILES,
            np.quantile(np.concatenate(self._some), list(_QUANTILES.values()), axis=0, method="nearest"),
            strict=True,
        )
        _widen(statistics, self._is_key)
        return {name: values.tolist() for name, values in statistics.items()} | {"count": [self._count]}


def colour_counts(picture: NDArray[np.uint8]) -> NDArray[np.int64]:
    """`(3, 256)`, of some of its pixels."""
    return np.stack([np.bincount(picture[::4, ::4, channel].ravel(), minlength=256) for channel in range(3)])


def picture_statistics(counts: NDArray[np.int64], frames: int) -> dict[str, Any]:
    """The video's entry in stats.json, from `colour_counts`: from 0 to 1, in the shape (3, 1, 1)."""
    intensities, shares = np.arange(256) / 255, counts / counts.sum(axis=1, keepdims=True)
    mean, below = shares @ intensities, shares.cumsum(axis=1)
    statistics = {"mean": mean, "std": np.sqrt((shares * (intensities - mean[:, None]) ** 2).sum(axis=1))}
    statistics |= {
        "min": intensities[(counts > 0).argmax(axis=1)],
        "max": intensities[::-1][(counts[:, ::-1] > 0).argmax(axis=1)],
    }
    statistics |= {name: intensities[(below >= share).argmax(axis=1)] for name, share in _QUANTILES.items()}
    _widen(statistics, np.array([False]))
    return {name: values.reshape(3, 1, 1).tolist() for name, values in statistics.items()} | {
        "count": [frames]
    }


@dataclass(frozen=True)
class Layout:
    """What all episodes share."""

    fps: float
    size: Size
    inputs: dict[str, list[str]] | None
    """The `keys` and `axes`. None if no session has inputs, and the action is then its ids."""
    action_space: ActionSpace | None = None
    """Of an agent's action. If there is one, it is `action`, and the inputs are `game.inputs`."""
    step_fields: frozenset[str] = frozenset()

    @property
    def inputs_feature(self) -> str:
        return "game.inputs" if self.action_space else "action"

    def is_key(self, feature: str) -> list[bool]:
        """Of each of a feature's components."""
        if feature == "action" and self.action_space:
            return [self.action_space.kind == "keys"]
        return [name.startswith("keys.") for name in self.names.get(feature, [""])]

    @property
    def names(self) -> dict[str, list[str]]:
        """Of each vector's components."""
        pose = [f"{column}.{part}" for column, parts in _POSE.items() for part in parts]
        names = {
            "action": list(ACTION),
            "observation.state": pose,
            "game.state_known": pose,
            "game.action_ids": list(ACTION),
        }
        if self.inputs:
            keys, axes = ([f"{kind}.{name}" for name in self.inputs[kind]] for kind in ("keys", "axes"))
            names[self.inputs_feature] = [*keys, "mouse.x", "mouse.y", "wheel", *axes]
            if keys:
                names["game.presses"] = keys
        if space := self.action_space:
            names["action"] = ["action"] if space.is_choice else list(space.names)
        return names


def episode_ticks(footage: SessionFootage, sample: dict[str, Any], fps: float) -> NDArray[np.int64]:
    """The tick of each frame when all of `sample` is shown at `fps`."""
    ticks = footage.ticks_between(sample["first_tick"], sample["last_tick"])
    timeline = footage.timeline(ticks)
    frames = int(len(ticks) / timeline.fps * fps) + 2
    while (indices := timeline.window(0, frames, fps)) is None:
        frames -= 1
    return ticks[indices]


def frame_times_s(frames: int, fps: float) -> NDArray[np.float64]:
    """The time of each of `frames` frames.

    Late ones are float32 values, and the video's frames get the same.

    They are never early, since torchcodec takes the first frame at or after the time that it expects.
    """
    true_s = np.arange(frames) / float(Fraction(fps).limit_denominator(1001))
    nearest = true_s.astype(np.float32)
    return np.where(
        true_s < _FLOAT32_HOLDS_S,
        true_s,
        np.where(nearest < true_s, np.nextafter(nearest, np.float32(np.inf)), nearest),
    )


def _step_columns(
    footage: SessionFootage, ticks: NDArray[np.int64], edges_us: NDArray[np.int64], layout: Layout
) -> dict[str, NDArray[Any]]:
    columns = {}
    if space := layout.action_space:
        actions = footage.actions(ticks, space)
        columns = {"action": actions["action"], "game.action_known": actions["action_known"]}
        if not space.is_choice and space.dtype == "int64":
            # LeRobot's policies normalise a vector in its own type.
            columns["action"] = columns["action"].astype(np.float32 if space.kind == "keys" else np.float64)
    outcomes = footage.steps.outcomes(edges_us) if footage.steps else {}
    if "reward" in layout.step_fields:
        columns["next.reward"] = outcomes.get("reward", np.zeros(len(ticks)))
    if layout.step_fields:
        columns["next.done"] = outcomes.get("done", np.zeros(len(ticks), bool))
    return columns


def episode_columns(
    footage: SessionFootage, ticks: NDArray[np.int64], last_tick: int, layout: Layout
) -> dict[str, NDArray[Any]]:
    """An episode's columns by LeRobot's feature names, with a row for each of `ticks`.

    The last row's time reaches to the end of the sample, whose last tick is `last_tick`.
    """
    edges_us = footage.edges_us(ticks, layout.fps)
    edges_us[-1] = max(edges_us[-1], footage.edges_us([last_tick])[-1])
    rows = footage.rows(ticks, ["tick", *_POSE, *ACTION])
    pose, ids = (
        np.column_stack([as_numpy(rows[name].combine_chunks()) for name in names])
        for names in (_POSE, ACTION)
    )
    columns = {
        "action": ids.astype(np.float32),
        "observation.state": np.where(np.isfinite(pose), pose, 0).astype(np.float32),
        "game.state_known": np.isfinite(pose),
        "game.action_ids": ids,
        "game.tick": ticks,
    }
    if layout.inputs:
        inputs = footage.inputs_between(edges_us, layout.inputs)
        columns[layout.inputs_feature] = np.column_stack(
            [inputs[name] for name in ("held", "mouse", "wheel", "axes")]
        ).astype(np.float32)
        columns["game.inputs_known"] = inputs["known"]
        if layout.inputs["keys"]:
            columns["game.presses"] = inputs["presses"].astype(np.int64)
    columns |= _step_columns(footage, ticks, edges_us, layout)
    return columns | {
        "timestamp": frame_times_s(len(ticks), layout.fps).astype(np.float32),
        "frame_index": np.arange(len(ticks)),
    }


def write_episode_video(
    footage: SessionFootage,
    ticks: NDArray[np.int64],
    layout: Layout,
    advance: Callable[[int], None],
    path: Path,
) -> dict[str, Any]:
    """Writes the pictures of `ticks` to `path`, and gives their `colours`. `advance` hears of frames written."""
    counts = np.zeros((3, 256), np.int64)

    def pictures() -> Iterator[NDArray[np.uint8]]:
        for index, picture in enumerate(footage.pictures(ticks, layout.size)):
            if index % _PICTURES_COUNTED_EVERY == 0:
                counts[:] += colour_counts(picture)
            yield picture

    encoding, even = Encoding(_ENCODER, layout.size, "yuv420p", _OPTIONS), path.with_name("even.mp4")
    write_pictures(pictures(), even, encoding, fps=layout.fps, advance=advance)
    copy_with_times(even, path, frame_times_s(len(ticks), layout.fps), fps=layout.fps)
    return {"colours": counts.tolist()}
