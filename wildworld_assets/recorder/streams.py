"""The three videos of a session, written in step."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.capture.depth_curve import Formula
from wildworld_assets.errors import UsageError
from wildworld_assets.recorder.clock import PANE_SIZE, draw_clock
from wildworld_assets.recorder.folder import CLOCK_FILE, DEPTH_FILE, RGB_FILE
from wildworld_assets.recorder.frames import Frame
from wildworld_assets.video.encoding import (
    DEFAULT_RGB_ENCODER,
    Encoding,
    Size,
    VideoWriter,
    check_encoding,
    lossless_grey,
    lossy_rgb,
)

_NEAR, _FAR = 1e-3, 1e6
FLOAT_DEPTH_CURVE = Formula(formula="log", near=_NEAR, far=_FAR, black=1)
"""Every depth in its range is kept to within 0.02%."""

_TRIAL_SIZE = (256, 256)  # hardware encoders refuse tiny pictures
_SIDES_PIXELS = range(16, 8193)  # from x265's least to the capture format's most


@dataclass(frozen=True)
class Encoders:
    """FFmpeg's names of the encoders, and options that go over the RGB encoder's defaults."""

    rgb: str = DEFAULT_RGB_ENCODER
    rgb_options: Mapping[str, str] = field(default_factory=dict)
    depth: str | None = None

    def for_rgb(self, size: Size) -> Encoding:
        options = {name: str(value) for name, value in self.rgb_options.items()}
        return lossy_rgb(size, encoder=self.rgb).with_options(options)

    def check(self) -> None:
        check_encoding(self.for_rgb(_TRIAL_SIZE))
        lossless_grey(_TRIAL_SIZE, encoder=self.depth)


def _depth_codes(depth: NDArray[Any]) -> NDArray[Any]:
    """World units become 16 bits on FLOAT_DEPTH_CURVE. What is unknown or out of its range gets the code 0."""
    if depth.dtype.kind != "f":
        return depth
    with np.errstate(all="ignore"):
        share = np.log(depth.astype(np.float32) / _NEAR) / np.log(_FAR / _NEAR)
    return np.where((share >= 0) & (share <= 1), np.rint(1 + share * (2**16 - 2)), 0).astype(np.uint16)


def choose_encodings(first: Frame, encoders: Encoders) -> dict[str, Encoding]:
    """The encoding of each file of a session that starts with this frame."""
    rgb, depth = first.rgb, first.depth
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise UsageError(f"The frame is {first}. RGB must be uint8 (height, width, 3).")
    size = (rgb.shape[0], rgb.shape[1])
    if not all(side in _SIDES_PIXELS for side in size):
        raise UsageError(f"The frame is {first}. Each side must have 16 to 8,192 pixels.")
    encodings = {RGB_FILE: encoders.for_rgb(size), CLOCK_FILE: lossless_grey(PANE_SIZE, encoder="ffv1")}
    if depth is not None:
        if depth.shape != size:
            raise UsageError(f"The frame is {first}. Depth must have the shape {size}.")
        encodings[DEPTH_FILE] = lossless_grey(size, _depth_codes(depth[:1]).dtype, encoder=encoders.depth)
    return encodings


class Streams:
    """Frame `n` of each video is the same instant."""

    def __init__(self, folder: Path, encodings: Mapping[str, Encoding], *, fps: float) -> None:
        with ExitStack() as stack:
            self._writers = {
                name: stack.enter_context(VideoWriter(folder / name, encoding, fps=fps, crash_safe=True))
                for name, encoding in encodings.items()
            }
            self._stack = stack.pop_all()

    def write(self, frame: Frame) -> None:
        if CLOCK_FILE in self._writers:
            self._writers[CLOCK_FILE].write(
                draw_clock(frame.timestamp_ms) if frame.clock is None else frame.clock
            )
        if frame.depth is not None:
            self._writers[DEPTH_FILE].write(_depth_codes(frame.depth))
        self._writers[RGB_FILE].write(frame.rgb)

    def close(self) -> None:
        self._stack.close()
