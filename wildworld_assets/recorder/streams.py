"""The three videos of a session, copied at the least cost to the game's thread and written in step by another."""

import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.errors import UsageError
from wildworld_assets.recorder.clock import PANE_SIZE, draw_clock
from wildworld_assets.recorder.folder import CLOCK_FILE, DEPTH_FILE, RGB_FILE
from wildworld_assets.sources.description import Formula
from wildworld_assets.video.encoding import (
    DEFAULT_RGB_ENCODER,
    Encoding,
    Size,
    VideoWriter,
    check_encoding,
    lossless_grey,
    lossy_rgb,
)

Item = TypeVar("Item")
_NEAR, _FAR = 1e-3, 1e6
FLOAT_DEPTH_CURVE = Formula(formula="log", near=_NEAR, far=_FAR, black=1)
"""Every depth in its range is kept to within 0.02%."""
_TRIAL_SIZE = (256, 256)  # hardware encoders refuse tiny pictures
_SIDES_PIXELS = range(16, 8193)  # from x265's least to the capture format's most


@dataclass(frozen=True)
class Frame:
    rgb: NDArray[np.uint8]
    depth: NDArray[Any] | None
    timestamp_ms: float
    clock: NDArray[np.uint8] | None = None

    @property
    def layout(self) -> tuple[object, ...]:
        """What all the frames of a session have in common."""
        return tuple((array.dtype, array.shape) for array in (self.rgb, self.depth) if array is not None)

    def __str__(self) -> str:
        depth = "no depth" if self.depth is None else f"depth {self.depth.dtype} {self.depth.shape}"
        return f"RGB {self.rgb.dtype} {self.rgb.shape} with {depth}"


class FramePool:
    """Frames that are used again and again: copying into new memory costs several times as much."""

    def __init__(self) -> None:
        self._spares: deque[Frame] = deque()

    def stock(self, like: Frame, count: int) -> None:
        self._spares.extend(_duplicate(like) for _ in range(count))

    def copy(self, frame: Frame) -> Frame:
        """Engines draw their next picture into the same memory."""
        if not self._spares:
            return _duplicate(frame)
        spare = self._spares.pop()
        _copy_into(spare.rgb, frame.rgb)
        if spare.depth is not None and frame.depth is not None:
            _copy_into(spare.depth, frame.depth)
        return Frame(spare.rgb, spare.depth, frame.timestamp_ms, _copy_of(frame.clock))

    def give_back(self, frame: Frame) -> None:
        self._spares.append(frame)


def _duplicate(frame: Frame) -> Frame:
    return Frame(frame.rgb.copy(), _copy_of(frame.depth), frame.timestamp_ms, _copy_of(frame.clock))


def _copy_of(array: NDArray[Any] | None) -> NDArray[Any] | None:
    return None if array is None else array.copy()


def _copy_into(target: NDArray[Any], source: NDArray[Any]) -> None:
    if source.flags.c_contiguous:
        # NumPy would give up the GIL, and the game would wait for the encoder's thread to hand it back.
        target.data.cast("B")[:] = source.data.cast("B")
    else:
        target[:] = source


class Worker(Generic[Item]):
    """Handles items in order. Its first error is raised in the thread that feeds it."""

    def __init__(
        self, name: str, handle: Callable[[Item], object], *, capacity: int, polite: bool = False
    ) -> None:
        """A `polite` one, and the threads that it starts, give way to the game."""
        self._polite = polite
        self._handle = handle
        self._capacity = capacity
        # Ctrl-C in the middle of a `queue.Queue` call can lose a wake-up. These calls are atomic.
        self._items: queue.SimpleQueue[Item | None] = queue.SimpleQueue()
        self._room_made: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._error: Exception | None = None
        # A daemon, so that a game which never closes its recorder can still exit.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def is_full(self) -> bool:
        return 0 < self._capacity <= self._items.qsize()

    def put(self, item: Item) -> None:
        """Hand over an item, waiting for room."""
        self.raise_error()
        while self.is_full:
            self._room_made.get()
        self._items.put(item)

    def stop(self) -> None:
        """Wait until all that was handed over is handled."""
        self._items.put(None)
        self._thread.join()

    def raise_error(self) -> None:
        if self._error is not None:
            raise self._error

    def _run(self) -> None:
        if self._polite:
            _lower_own_priority()
        # After an error the queue is still emptied, or `put` would wait for ever.
        while (item := self._items.get()) is not None:
            if self._room_made.empty():
                self._room_made.put(None)
            if self._error is None:
                try:
                    self._handle(item)
                except Exception as error:
                    self._error = error


def _lower_own_priority() -> None:
    # Only Linux keeps a priority for each thread. Elsewhere this would slow the game too.
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)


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
