"""The inputs of an OWAMcap file, whose recorder hears the keys of every window."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from typing import Any

from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.inputs.names import is_button, virtual_key
from wildworld_assets.sources.inputs.withholding import EARLIEST_US, LONG_HOLD_US, MOVEMENT_LETTERS

Event = dict[str, Any]

TOPICS = ("keyboard", "keyboard/state", "mouse", "mouse/state", "mouse/raw", "window")
# The flags of Windows' raw input for a button going down. The next bit up is for its release.
_RAW_BUTTONS = {1: "mouse_left", 4: "mouse_right", 16: "mouse_middle", 64: "mouse_x1", 256: "mouse_x2"}
_RAW_WHEEL, _WHEEL_NOTCH, _RAW_ABSOLUTE = 0x400, 120, 1
# The recorder looks at the active window once a second.
_LOOK_EVERY_US, _LATE_LOOK_US = 1_000_000, 1_500_000
# A window's rectangle includes its frame, which the picture may lack.
_FRAME_PIXELS = (32, 64)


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
        x, y = event.get("last_x", event.get("dx", 0)), event.get("last_y", event.get("dy", 0))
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
