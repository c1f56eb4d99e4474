"""OWAMcap, the format of open-world-agents: `<name>.mcap` with the events of every window, beside `<name>.mkv`."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from mcap.reader import McapReader, make_reader
from numpy.typing import NDArray

from wildworld_assets.errors import CaptureError, WildWorldError
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source, only_stem
from wildworld_assets.sources.capture import Capture, is_video
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.inputs.names import is_button, virtual_key
from wildworld_assets.sources.inputs.withholding import EARLIEST_US, LONG_HOLD_US, MOVEMENT_LETTERS
from wildworld_assets.sources.logs.engine_log import SPARE_FRAME
from wildworld_assets.sources.scan import frame_times_us, nearest_partners
from wildworld_assets.video.container import converted_fps, first_time_us, is_even

Event = dict[str, Any]
TOPICS = ("keyboard", "keyboard/state", "mouse", "mouse/state", "mouse/raw", "window")
# The flags of Windows' raw input for a button going down. The next bit up is for its release.
_RAW_BUTTONS = {1: "mouse_left", 4: "mouse_right", 16: "mouse_middle", 64: "mouse_x1", 256: "mouse_x2"}
_RAW_WHEEL, _WHEEL_NOTCH, _RAW_ABSOLUTE = 0x400, 120, 1
# The recorder looks at the active window once a second.
_LOOK_EVERY_US, _LATE_LOOK_US = 1_000_000, 1_500_000
# A window's rectangle includes its frame, which the picture may lack.
_FRAME_PIXELS = (32, 64)
# An event's time for its frame was within 0.34 ms of the video's, which keeps whole milliseconds.
_MATCH_RATE_HZ = 250
_VIDEO_SUFFIXES = (".mkv", ".mp4", ".mov", ".webm", ".avi")
_OTHER_RATE_SHARE = 0.05
# A converted video may end a little before its last `screen` event, and seconds after the log: the recorder
# writes one more frame when it has shut down.
_EARLY_END_US, _LATE_END_US = 1_000_000, 30_000_000
_START_SLACK_US = 100_000


@dataclass(frozen=True)
class _Window:
    """The active window at one look. It has no identity if there was none."""

    time_us: int
    identity: int | str | None
    title: str
    rect: tuple[int, ...]

    def has_size(self, size: list[int] | None) -> bool:
        if not size or not self.rect:
            return False
        left, top, right, bottom = self.rect
        return (
            abs(right - left - size[0]) <= _FRAME_PIXELS[0]
            and abs(bottom - top - size[1]) <= _FRAME_PIXELS[1]
        )

    def holds(self, x: int, y: int) -> bool:
        return bool(self.rect) and self.rect[0] <= x < self.rect[2] and self.rect[1] <= y < self.rect[3]


class OwaInputs:
    """Give `add` each message in order of time, and then call `finish`."""

    def __init__(self, file: str, counts: dict[str, int]) -> None:
        self._inputs = InputLog(file)
        self._has_cursor, self._has_raw = bool(counts.get("mouse")), bool(counts.get("mouse/raw"))
        self._cursor: tuple[int, int] | None = None
        self._absolute: tuple[int, int] | None = None
        self._windows: list[_Window] = []
        self._clicks: list[tuple[int, int, int]] = []
        self._walking_since_us: dict[str, int] = {}
        self._walks_us: list[int] = []

    def add(self, topic: str, time_us: int, event: Event | None) -> None:
        event = event or {}
        if topic == "mouse/raw":
            self._raw_mouse(time_us, event)
        elif topic == "mouse":
            self._mouse(time_us, event)
        elif topic == "keyboard":
            self._key(time_us, virtual_key(event["vk"]), is_down=event["event_type"] == "press")
        elif topic == "keyboard/state":
            keys = (key for key in map(virtual_key, event["buttons"]) if not is_button(key))
            self._inputs.snapshot(time_us, "keyboard", keys)
        elif topic == "mouse/state":
            self._inputs.snapshot(time_us, "mouse", (f"mouse_{button}" for button in event["buttons"]))
        else:
            title = event.get("title") or ""
            self._windows.append(
                _Window(time_us, event.get("hWnd") or title or None, title, tuple(event.get("rect") or ()))
            )
        self._inputs.check_length()

    def _key(self, time_us: int, key: str, *, is_down: bool) -> None:
        (self._inputs.down if is_down else self._inputs.up)(time_us, key)
        if key in MOVEMENT_LETTERS and is_down:
            self._walking_since_us.setdefault(key, time_us)
        elif time_us - (since_us := self._walking_since_us.pop(key, time_us)) >= LONG_HOLD_US:
            self._walks_us.append(since_us)

    def _raw_mouse(self, time_us: int, event: Event) -> None:
        x: int = event.get("last_x", event.get("dx")) or 0
        y: int = event.get("last_y", event.get("dy")) or 0
        if event.get("us_flags", 0) & _RAW_ABSOLUTE:
            # A tablet or a remote desktop gives places, in 65,536ths of the screen. The cursor's are in pixels.
            if self._absolute and not self._has_cursor:
                self._inputs.mouse(time_us, [x - self._absolute[0], y - self._absolute[1]])
            self._absolute = x, y
        elif x or y:
            self._inputs.mouse(time_us, [x, y])
            self._absolute = None
        flags = event.get("button_flags", 0)
        for bit, button in () if self._has_cursor else _RAW_BUTTONS.items():
            if flags & bit:
                self._inputs.down(time_us, button)
            if flags & bit << 1:
                self._inputs.up(time_us, button)
        if flags & _RAW_WHEEL and not self._has_cursor:
            self._inputs.wheel(
                time_us, ((event.get("button_data", 0) + 2**15) % 2**16 - 2**15) / _WHEEL_NOTCH
            )

    def _mouse(self, time_us: int, event: Event) -> None:
        x, y = event["x"], event["y"]
        # Games lock the cursor, so its place counts only where there is no raw motion.
        if self._cursor and (not self._has_raw or self._absolute):
            self._inputs.mouse(time_us, [x - self._cursor[0], y - self._cursor[1]])
        self._cursor = x, y
        if event["event_type"] == "click":
            (self._inputs.down if event["pressed"] else self._inputs.up)(time_us, f"mouse_{event['button']}")
            if event["pressed"]:
                self._clicks.append((time_us, x, y))
        elif event["event_type"] == "scroll":
            self._inputs.wheel(time_us, event.get("dy") or 0)

    def _around(self, time_us: int) -> list[_Window]:
        """The looks before and after a time, if there are both."""
        after = bisect_right(self._windows, time_us, key=lambda window: window.time_us)
        return self._windows[after - 1 : after + 1] if 0 < after < len(self._windows) else []

    def _game(self, picture_size: list[int] | None) -> int | str | None:
        """The file does not say which window was recorded. It is the one in which the player walked; or else
        the one of the picture's size; or else the one that was active longest."""
        walks = Counter(
            around[0].identity
            for around in map(self._around, self._walks_us)
            if around and around[0].identity == around[1].identity
        )
        fitting = {window.identity for window in self._windows if window.has_size(picture_size)}
        active_us: Counter[int | str] = Counter()
        ends_us = [*(window.time_us for window in self._windows[1:]), self._inputs.span_us[1]]
        for window, end_us in zip(self._windows, ends_us, strict=True):
            if window.identity is not None:
                active_us[window.identity] += max(0, end_us - window.time_us)
        return max(active_us, key=lambda each: (walks[each], each in fitting, active_us[each]), default=None)

    def finish(self, picture_size: list[int] | None) -> InputLog:
        if not self._inputs or not self._windows or (game := self._game(picture_size)) is None:
            return self._inputs
        # A game that goes to full screen may make itself a new window.
        titles = {window.title for window in self._windows if window.identity == game} - {""}

        def is_game(window: _Window) -> bool:
            return window.identity == game or window.title in titles

        last_us = None
        for window in self._windows:
            since_us = EARLIEST_US if last_us is None else last_us
            if last_us is not None and window.time_us - last_us > _LATE_LOOK_US:
                since_us = window.time_us - _LOOK_EVERY_US
            self._inputs.focus(window.time_us, is_game(window), since_us=since_us)
            last_us = window.time_us
        for time_us, x, y in self._clicks:
            before, after = self._around(time_us) or (None, None)
            if before and after and before.rect and after.rect and not before.holds(x, y):
                if is_game(before) and not is_game(after):
                    self._inputs.evidence.clicks_elsewhere_us.append(time_us)
                elif is_game(after) and not is_game(before) and after.holds(x, y):
                    self._inputs.evidence.clicks_on_game_us.append(time_us)
        return self._inputs


@contextmanager
def _reader(capture: Capture) -> Iterator[McapReader]:
    name = f"{only_stem(capture, '.mcap')}.mcap"
    with capture.open(name) as file:
        try:
            yield make_reader(file)
        except WildWorldError:
            raise
        # The reader lets its decompressors' errors through, which have no common base.
        except Exception as error:
            raise CaptureError(
                f"{name} is cut off, damaged or not OWAMcap ({error!r}). Copy it again, or run `mcap recover`."
            ) from error


def _messages(reader: McapReader, *topics: str) -> Iterator[tuple[str, int, dict[str, Any]]]:
    for _, channel, message in reader.iter_messages(topics):
        yield channel.topic, message.log_time // 1000, orjson.loads(message.data)


def _counts(reader: McapReader) -> tuple[dict[str, int], int, int]:
    """Messages by topic, and the times of the first and the last."""
    if (summary := reader.get_summary()) is None or (totals := summary.statistics) is None:
        raise ValueError("it has no summary")
    counts = {
        summary.channels[channel].topic: count for channel, count in totals.channel_message_counts.items()
    }
    return counts, totals.message_start_time // 1000, totals.message_end_time // 1000


def _video(capture: Capture) -> str | None:
    """The one of the same name, or else the folder's only one: `owl video transcode` writes any name."""
    stem = only_stem(capture, ".mcap")
    named = [stem + suffix for suffix in _VIDEO_SUFFIXES if capture.has(stem + suffix)] if stem else []
    videos = [file for file in capture.listing if is_video(file) and "/" not in file and file[0] != "."]
    return named[0] if named else videos[0] if len(videos) == 1 else None


def _converted_ticks(
    frames_us: NDArray[np.int64], pts_us: NDArray[np.int64], shown_us: NDArray[np.int64], last_event_us: int
) -> list[dict[str, Any]] | None:
    """A video made constant repeats and drops frames, but keeps their times. None if it is another video.

    `frames_us` count from its first frame, which FFmpeg puts at the start of the original file. That is 0, unless
    all its streams start later.
    """
    if pts_us[0] > _START_SLACK_US and frames_us[-1] < pts_us[-1] - _START_SLACK_US:
        frames_us = frames_us + pts_us[0]
    # The video's clock falls behind the log's whenever the recorder stalls.
    offsets_us = shown_us - pts_us
    drifts_us = np.rint(np.interp(frames_us, pts_us, offsets_us - offsets_us[0])).astype(np.int64)
    times_us = frames_us + offsets_us[0] + drifts_us
    end_us = max(last_event_us, shown_us[-1]) + 2 * (frames_us[1] - frames_us[0])
    if not shown_us[-1] - _EARLY_END_US <= times_us[-1] <= end_us + _LATE_END_US:
        return None
    return [{"timestamp_ms": us / 1000} if us <= end_us else SPARE_FRAME for us in times_us.tolist()]


@source(version=1, name="owamcap")
class OwaMcap(Source):
    def recognises(self, capture: Capture) -> bool:
        return only_stem(capture, ".mcap") is not None and not self.missing_files(capture)

    def missing_files(self, capture: Capture) -> list[str]:
        stem = only_stem(capture, ".mcap")
        return [] if stem is None or _video(capture) else [f"{stem}.mkv"]

    def describe(self, capture: Capture) -> dict[str, Any]:
        stem, video = only_stem(capture, ".mcap"), str(_video(capture))
        with _reader(capture) as reader:
            counts, first_us, last_us = _counts(reader)
        if not counts.get("screen"):
            raise CaptureError(
                f"{stem}.mcap has no `screen` events, so no frame has a time. Record it again."
            )
        # The mean rate, by which frames add up to the right number of hours.
        fps = round(counts["screen"] / max((last_us - first_us) / 1e6, 0.1), 3)
        with capture.open(video) as file:
            constant_fps = converted_fps(file, name=video)
        if constant_fps and abs(constant_fps / fps - 1) > _OTHER_RATE_SHARE:
            fps = constant_fps
        return {
            "fps": fps,
            "sync": "index",
            "frame_rate": "variable",
            "view": "first_person",
            "rgb": {"file": video},
            "log": f"{stem}.mcap",
        }

    def states(self, capture: Capture) -> Iterator[dict[str, Any] | None]:
        """A tick for each frame, at the time of the `screen` event that names it."""
        with _reader(capture) as reader:
            last_event_us = _counts(reader)[2]
            shown = sorted(
                (
                    (event["media_ref"]["pts_ns"] if "media_ref" in event else event["pts"]) // 1000,
                    (event.get("utc_ns") or 0) // 1000 or time_us,
                )
                for _, time_us, event in _messages(reader, "screen")
            )
        frames_us, (pts_us, shown_us) = frame_times_us(capture), np.array(shown).T
        with capture.open(video := capture.spec.rgb.file) as file:
            places = nearest_partners(frames_us + first_time_us(file, name=video), pts_us, _MATCH_RATE_HZ)
        # The recorder often stops before it has logged its last frame.
        is_converted = places[:-1].null_count() and is_even(frames_us)
        if is_converted and (converted := _converted_ticks(frames_us, pts_us, shown_us, last_event_us)):
            return iter(converted)
        if places.count() < min(len(shown), len(places)) / 2:
            raise CaptureError(
                f"the frames that {capture.spec.log} names are not those of {video}. Copy both again."
            )
        ticks = [None if place is None else {"timestamp_ms": shown[place][1] / 1000} for place in places]
        return iter([*ticks[:-1], ticks[-1] or SPARE_FRAME])

    def events(self, capture: Capture) -> InputLog:
        with _reader(capture) as reader:
            inputs = OwaInputs(str(capture.spec.log), _counts(reader)[0])
            for topic, time_us, event in _messages(reader, *TOPICS):
                inputs.add(topic, time_us, event)
            screen = next(_messages(reader, "screen"))[2]
            return inputs.finish(
                screen.get("source_shape") or screen.get("original_shape") or screen.get("shape")
            )
