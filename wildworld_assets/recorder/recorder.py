"""The recorder that a game calls: `tick` for each state and `frame` for each picture."""

import math
import os
import re
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from wildworld_assets.errors import UsageError
from wildworld_assets.recorder.clock import PANE_SIZE
from wildworld_assets.recorder.folder import (
    CLOCK_FILE,
    DEPTH_FILE,
    LOG_FILE,
    Description,
    SessionFolder,
    folder_errors,
)
from wildworld_assets.recorder.streams import (
    FLOAT_DEPTH_CURVE,
    Encoders,
    Frame,
    FramePool,
    Streams,
    Worker,
    choose_encodings,
)
from wildworld_assets.sources.description import DepthSpec
from wildworld_assets.storage import LocalStore, remove
from wildworld_assets.video.encoding import Encoding

_INPUT_KEYS = ("keys", "presses", "mouse", "wheel", "axes", "typing", "focused")
_QUEUED_LOG_LINES = 4096
_JSON_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
_LATEST_TIMESTAMP_MS = 1e13  # in the year 2286; more is likely a time in micro- or nanoseconds


class Recorder:
    """Writes one session. Call it from one thread, and close it, or use it in a `with` block.

    A `live` game runs in real time: its ticks get the wall clock's time, and when `queue_frames` frames are
    waiting to be encoded the next ones are dropped and counted. An offline game's ticks are `1 / fps` apart,
    and `frame` waits for the encoder.

    With `sync="index"` no clock is recorded, and each frame goes with the one tick before it.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        fps: float,
        live: bool = False,
        description: Description | None = None,
        encoders: Encoders | None = None,
        queue_frames: int = 32,
        sync: Literal["clock", "index"] = "clock",
    ) -> None:
        if not 1 <= fps <= 1000:
            raise UsageError(f"fps is {fps}. Give a rate from 1 to 1,000.")
        if queue_frames < 1:
            raise UsageError(f"queue_frames is {queue_frames}. Give 1 or more.")
        if sync not in ("clock", "index") or (live and sync == "index"):
            raise UsageError(
                f"sync is {sync!r}. Give 'index' or 'clock'; a live game may drop frames, and needs the clock."
            )
        self._played_keys: set[str] = set()
        self._typed_keys: set[str] = set()
        self._unshown_line: bytes | None = None
        self.ticks = self.frames = self.dropped_frames = 0
        self._fps, self._live = float(fps), live
        self._spec = (description or Description()).session_spec(fps=fps, sync=sync)
        self._encoders = encoders or Encoders()
        self._encoders.check()
        self._start_ms, self._start_counter_s = time.time() * 1000, time.perf_counter()
        self._last_tick_ms: float | None = None
        self._first: Frame | None = None
        self._encodings: dict[str, Encoding] = {}
        self._pool, self._queue_frames = FramePool(), queue_frames
        self._streams: Streams | None = None
        self._closed = False
        self._folder = SessionFolder(Path(folder).absolute())
        self._folder.claim()
        with folder_errors(self.folder):
            self._log = (self.folder / LOG_FILE).open("wb")
        self._log_writer = Worker("wildworld-log", self._write_line, capacity=_QUEUED_LOG_LINES)
        self._frame_writer = Worker("wildworld-video", self._write_frame, capacity=queue_frames, polite=live)

    @property
    def folder(self) -> Path:
        return self._folder.path

    def tick(self, state: Mapping[str, Any], inputs: Mapping[str, Any] | None = None) -> float:
        """Log a state, and return its time: its own `timestamp_ms`, or else the recorder's.

        `inputs` is what the player does from now until the next tick: `keys`, `mouse`, `wheel` and `axes`.
        With `"typing": True` or `"focused": False` it is not play, and is never written.
        """
        self._require_open()
        if self._unshown_line:
            raise UsageError(
                f"Tick {self.ticks - 1} got no frame. With sync='index', call frame after each tick."
            )
        if inputs is not None:
            if unknown := sorted(inputs.keys() - _INPUT_KEYS):
                raise UsageError(
                    f"Tick {self.ticks}: inputs has {unknown[0]}. It takes {', '.join(_INPUT_KEYS)}."
                )
            state = {**state, "input": self._as_played(inputs)}
        given_ms = state.get("timestamp_ms")
        timestamp_ms = _checked_time(self._now_ms() if given_ms is None else given_ms)
        try:
            line = orjson.dumps({**state, "timestamp_ms": timestamp_ms}, _as_list, _JSON_OPTIONS)
        except orjson.JSONEncodeError as error:
            raise UsageError(f"Tick {self.ticks}: {error}. Use numbers, text, arrays and dicts.") from error
        if self._spec.sync == "index":
            self._unshown_line = line
        else:
            self._log_writer.put(line)
        self._last_tick_ms = timestamp_ms
        self.ticks += 1
        return timestamp_ms

    def frame(
        self,
        rgb: ArrayLike,
        depth: ArrayLike | None = None,
        *,
        timestamp_ms: float | None = None,
        clock: NDArray[np.uint8] | None = None,
    ) -> bool:
        """Record a copy of the picture that shows the last tick, or the tick at `timestamp_ms`.

        `clock` takes the place of the pane that `draw_clock` would make. Returns false for a dropped frame.
        """
        self._require_open()
        if self._spec.sync == "index" and not self._unshown_line:
            self.tick({})
        timestamp_ms = self._last_tick_ms if timestamp_ms is None else _checked_time(timestamp_ms)
        if timestamp_ms is None:
            raise UsageError("A frame came before any tick. Call tick first, or give its timestamp_ms.")
        if clock is not None and (clock.shape != PANE_SIZE or clock.dtype != np.uint8):
            raise UsageError(f"The clock pane is {clock.dtype} {clock.shape}. It must be uint8 {PANE_SIZE}.")
        frame = Frame(np.asarray(rgb), None if depth is None else np.asarray(depth), timestamp_ms, clock)
        if self._first is None:
            self._begin(frame)
        elif frame.layout != self._first.layout:
            raise UsageError(f"This frame is {frame}, but the session's first was {self._first}.")
        if self._live and self._frame_writer.is_full:
            self.dropped_frames += 1
            return False
        self._frame_writer.put(self._pool.copy(frame))
        if self._unshown_line:
            self._log_writer.put(self._unshown_line)
            self._unshown_line = None
        self.frames += 1
        return True

    def close(self) -> None:
        """Encode what is queued and write session.json. With no frame there is no session to write."""
        if self._closed:
            return
        self._closed = True
        if self._unshown_line:
            warnings.warn(f"The last tick of {self.folder} got no frame, and is left out.", stacklevel=2)
        with folder_errors(self.folder), ExitStack() as stack:
            stack.callback(self._folder.unlock)
            self._finish_files()
            if self.frames and self.ticks:
                self._folder.write_draft(self._spec, dropped_frames=self.dropped_frames)
                self._folder.publish()
                return
            if not self.ticks and not self.frames:
                remove(LocalStore(self.folder), {LOG_FILE: 0})
            self._folder.remove_lock()
        raise UsageError(f"{self.folder} is no session: it needs both a tick and a frame.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """What was recorded before the game raised an error is a sound session, and is kept."""
        try:
            self.close()
        except Exception:
            if error is None:
                raise

    def _as_played(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A key that went down while the player was typing is left out until it has gone up."""
        keys = _key_names(inputs.get("keys"))
        if inputs.get("typing") or not inputs.get("focused", True):
            self._played_keys &= set(keys)
            self._typed_keys = set(keys) - self._played_keys
            return {name: bool(inputs[name]) for name in ("typing", "focused") if name in inputs}
        self._typed_keys &= set(keys)
        self._played_keys = set(keys) - self._typed_keys
        if not self._typed_keys:
            return dict(inputs)
        return {**inputs, "keys": [key for key in keys if key in self._played_keys]}

    def _now_ms(self) -> float:
        if self._live:
            # Not the wall clock itself, which may be set back in mid-session.
            return self._start_ms + (time.perf_counter() - self._start_counter_s) * 1000
        return self._start_ms + self.ticks * 1000 / self._fps

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError(f"The recorder of {self.folder} is closed. Make a new one for a new session.")

    def _begin(self, first: Frame) -> None:
        self._encodings = choose_encodings(first, self._encoders)
        self._first = first
        if self._spec.sync == "index":
            del self._encodings[CLOCK_FILE]
        if first.depth is None:
            self._spec = self._spec.model_copy(update={"depth": None})
        elif first.depth.dtype.kind == "f":
            self._spec = self._spec.model_copy(
                update={"depth": DepthSpec(file=DEPTH_FILE, curve=FLOAT_DEPTH_CURVE)}
            )

    def _write_line(self, line: bytes) -> None:
        with folder_errors(self.folder):
            self._log.write(line)
            self._log.flush()

    def _write_frame(self, frame: Frame) -> None:
        if self._streams is None:
            if self._live:
                self._pool.stock(frame, self._queue_frames + 1)
            self._folder.write_draft(self._spec)
            self._streams = Streams(self.folder, self._encodings, fps=self._fps)
        self._streams.write(frame)
        self._pool.give_back(frame)

    def _finish_files(self) -> None:
        self._log_writer.stop()
        self._frame_writer.stop()
        with self._log:
            if self._streams is not None:
                self._streams.close()
        self._log_writer.raise_error()
        self._frame_writer.raise_error()


def _key_names(keys: Any) -> list[str]:
    """From any form that a log takes: a list, text such as `w+shift`, or whether each name is down."""
    if isinstance(keys, Mapping):
        return [str(name) for name, is_down in keys.items() if is_down]
    if isinstance(keys, str):
        return re.findall(r"[^\s,;|+]+", keys)
    return sorted(map(str, keys)) if isinstance(keys, Iterable) else []


def _checked_time(timestamp_ms: Any) -> float:
    try:
        rounded_ms = round(float(timestamp_ms), 3)
    except (TypeError, ValueError):
        rounded_ms = math.nan
    if not 0 <= rounded_ms < _LATEST_TIMESTAMP_MS:
        raise UsageError(f"timestamp_ms is {timestamp_ms!r}. Give milliseconds, such as time.time() * 1000.")
    return rounded_ms


def _as_list(value: Any) -> Any:
    """For the arrays that orjson does not take: slices, and other libraries' tensors. And for a set of keys."""
    return sorted(value) if isinstance(value, set | frozenset) else value.tolist()
