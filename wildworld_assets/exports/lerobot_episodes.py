"""One kept sample as a LeRobot episode: its ticks, its rows and its video."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.curation.kept_frames import ACTION
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.states import as_numpy
from wildworld_assets.exports.lerobot_stats import colour_counts
from wildworld_assets.video.cutting import write_pictures
from wildworld_assets.video.encoding import Encoding, Size, copy_with_times

# LeRobot seeks for every frame, so keyframes are close together.
_ENCODER, _OPTIONS = "libx264", {"preset": "veryfast", "crf": "16", "bf": "0", "g": "8"}
_POSE = {"camera_pos": "xyz", "camera_rot": "xyzw", "player_pos": "xyz"}
# From here on, a float32 may be further than LeRobot's 0.1 ms from the time that it stands for.
_FLOAT32_HOLDS_S = 2048
_PICTURES_COUNTED_EVERY = 8


@dataclass(frozen=True)
class Layout:
    """What all episodes share."""

    fps: float
    size: Size
    inputs: dict[str, list[str]] | None
    """The `keys` and `axes`. None if no session has inputs, and the action is then its ids."""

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
            names["action"] = [*keys, "mouse.x", "mouse.y", "wheel", *axes]
            names |= {"game.presses": keys} if keys else {}
        return names


def episode_ticks(footage: SessionFootage, sample: dict[str, Any], fps: float) -> NDArray[np.int64]:
    """All of the sample at this rate."""
    ticks = footage.ticks_between(sample["first_tick"], sample["last_tick"])
    timeline = footage.timeline(ticks)
    frames = int(len(ticks) / timeline.fps * fps) + 2
    while (places := timeline.window(0, frames, fps)) is None:
        frames -= 1
    return ticks[places]


def frame_times_s(frames: int, fps: float) -> NDArray[np.float64]:
    """Late ones are float32 values, and the video's frames get the same.

    They are never early, since torchcodec takes the first frame at or after the time that it expects.
    """
    true_s = np.arange(frames) / float(Fraction(fps).limit_denominator(1001))
    nearest = true_s.astype(np.float32)
    return np.where(
        true_s < _FLOAT32_HOLDS_S,
        true_s,
        np.where(nearest < true_s, np.nextafter(nearest, np.float32(np.inf)), nearest),
    )


def episode_columns(
    footage: SessionFootage, ticks: NDArray[np.int64], layout: Layout
) -> dict[str, NDArray[Any]]:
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
        inputs = footage.inputs(ticks, layout.fps, layout.inputs)
        columns["action"] = np.column_stack(
            [inputs[name] for name in ("held", "mouse", "wheel", "axes")]
        ).astype(np.float32)
        columns["game.inputs_known"] = inputs["known"]
        columns |= {"game.presses": inputs["presses"].astype(np.int64)} if layout.inputs["keys"] else {}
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
    counts = np.zeros((3, 256), np.int64)

    def pictures() -> Iterator[NDArray[np.uint8]]:
        for place, picture in enumerate(footage.pictures(ticks, layout.size)):
            if place % _PICTURES_COUNTED_EVERY == 0:
                counts[:] += colour_counts(picture)
            yield picture

    encoding, even = Encoding(_ENCODER, layout.size, "yuv420p", _OPTIONS), path.with_name("even.mp4")
    write_pictures(pictures(), even, encoding, fps=layout.fps, advance=advance)
    copy_with_times(even, path, frame_times_s(len(ticks), layout.fps), fps=layout.fps)
    return {"colours": counts.tolist()}
