"""From changes to spans of time, through auto-repeat and releases that were lost or renamed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wildworld_assets.sources.inputs.names import is_button, key_name, modifier_side, shift_partner

# X11 repeats a key as a release and a press at one time, once it has been down for a while.
_REPEAT_PAIR_US, _FIRST_REPEAT_US = 1000, 150_000
_REPEAT_STEP_US = 200_000
# Longer than any system's delay before a key repeats.
_NEW_PRESS_US = 2_000_000
# A list of the keys that are down can be a little older than its time.
_SNAPSHOT_AGE_US = 100_000
# A lost release is placed if it must lie within this time, as between two snapshots.
_PLACED_WITHIN_US = 1_500_000
_TAP_US, _LONGEST_UNSEEN_HOLD_US, _LONGEST_DOUBT_US = 100_000, 10_000_000, 30_000_000


class Change(NamedTuple):
    time_us: int
    kind: str
    name: str
    value: float | None
    """None ends what was going on."""
    down: frozenset[str] = frozenset()
    """Of a `snapshot`, whose name is `keyboard` or `mouse`: all that is down on that device."""


@dataclass(slots=True)
class Span:
    start_us: int
    end_us: int
    kind: str
    name: str
    value: float
    downs_us: Sequence[int] = ()
    """A key's press and its repeats."""
    seen_us: int = 0
    """When the key was last said to be down."""
    missed_us: int | None = None
    """When a snapshot first lacked it, since then."""
    doubt_until_us: int | None = None
    """If its release was lost: up to when it may have stayed down."""


_Identity = tuple[str, str, str]
"""Kind, name, and a modifier's side."""


class _Tracker:
    def __init__(self, *, is_exact: bool) -> None:
        self._is_exact = is_exact
        self.ended: list[Span] = []
        self.going: dict[_Identity, Span] = {}
        self._released: dict[_Identity, tuple[int, Span]] = {}
        self._release_us: dict[str, int] = {}
        self._cut_off: set[int] = set()
        self._last_pressed: Span | None = None
        self.undone: set[int] = set()
        """Places in `ended` whose release proved to be a repeat."""

    def level(self, change: Change) -> None:
        identity = (change.kind, change.name, "")
        if identity in self.going and (change.value is None or change.kind == "axis"):
            self._end(identity, change.time_us)
        if change.value is not None and identity not in self.going:
            self.going[identity] = Span(change.time_us, 0, change.kind, change.name, change.value)

    def _end(self, identity: _Identity, time_us: int) -> Span:
        span = self.going.pop(identity)
        span.end_us = max(span.start_us, time_us)
        self.ended.append(span)
        return span

    def _down_as(self, name: str, side: str) -> list[_Identity]:
        """A modifier that is named without a side may be either."""
        sides = (side, "") if side else ("", "left", "right")
        return [("key", name, each) for each in sides if ("key", name, each) in self.going]

    def up(self, time_us: int, given: str) -> None:
        name = key_name(given)
        found = self._down_as(name, modifier_side(given))
        if not self._is_exact:
            found = found or self._down_as(name, "") or self._down_as(shift_partner(name), "")
        self._release_us[name] = time_us
        for identity in found:
            self._released[identity] = len(self.ended), self._end(identity, time_us)

    def _resume_repeat(self, identity: _Identity, time_us: int) -> bool:
        if self._is_exact or is_button(identity[1]) or identity not in self._released:
            return False
        place, span = self._released.pop(identity)
        if time_us - span.end_us > _REPEAT_PAIR_US or time_us - span.start_us < _FIRST_REPEAT_US:
            return False
        self.undone.add(place)
        self.going[identity] = span
        span.seen_us, span.missed_us = time_us, None
        return True

    def down(self, time_us: int, given: str, *, is_press: bool) -> None:
        name, side = key_name(given), modifier_side(given)
        identity = next(iter(self._down_as(name, side)), ("key", name, side))
        if identity in self.going and is_press and not self._is_exact:
            span = self.going[identity]
            if span.missed_us is not None or time_us - span.seen_us > _NEW_PRESS_US:
                self.lose(identity, time_us, was_released=True)
        if identity not in self.going and not self._resume_repeat(identity, time_us):
            self.going[identity] = Span(time_us, 0, "key", name, float(is_press), [])
        span = self.going[identity]
        span.seen_us, span.missed_us = time_us, None
        if is_press and isinstance(span.downs_us, list):
            span.downs_us.append(time_us)
            self._note_press(span, time_us)

    def _note_press(self, span: Span, time_us: int) -> None:
        """Only the key that was pressed last repeats."""
        if is_button(span.name):
            return
        before, self._last_pressed = self._last_pressed, span
        if before and before is not span and time_us - before.downs_us[-1] <= _REPEAT_STEP_US:
            self._cut_off.add(id(before))

    def snapshot(self, change: Change) -> None:
        names = set(map(key_name, change.down))
        for (kind, name, _), span in self.going.items():
            is_of_device = name.startswith("mouse_") if change.name == "mouse" else not is_button(name)
            if kind != "key" or not is_of_device:
                continue
            if name in names and span.missed_us is None:
                span.seen_us = change.time_us
            elif span.missed_us is None and change.time_us - span.seen_us > _SNAPSHOT_AGE_US:
                span.missed_us = change.time_us
        for name in sorted(names):
            for identity in self._down_as(name, ""):
                if self.going[identity].missed_us is not None:
                    self.lose(identity, change.time_us, was_released=True)
            is_stale = change.time_us - self._release_us.get(name, -(2**62)) <= _SNAPSHOT_AGE_US
            if not is_stale and not self._down_as(name, ""):
                self.down(change.time_us, name, is_press=False)

    def _stopped_repeating(self, span: Span, time_us: int) -> bool:
        downs_us = span.downs_us
        was_repeating = len(downs_us) > 2 and downs_us[-1] - downs_us[-2] <= _REPEAT_STEP_US
        has_stopped = was_repeating and span.seen_us == downs_us[-1] < time_us - _REPEAT_STEP_US
        return has_stopped and id(span) not in self._cut_off

    def lose(self, identity: _Identity, time_us: int, *, was_released: bool) -> None:
        """Ends a key that has no release by this time. At the log's end it may still be down."""
        span = self.going[identity]
        latest_us = time_us if span.missed_us is None else span.missed_us
        was_released = was_released or span.missed_us is not None
        unseen_us = latest_us - span.seen_us
        if self._is_exact or span.kind != "key":
            self._end(identity, time_us)
        elif self._stopped_repeating(span, latest_us):
            self._end(identity, 2 * span.downs_us[-1] - span.downs_us[-2])
        elif unseen_us <= (_PLACED_WITHIN_US if was_released else _LONGEST_UNSEEN_HOLD_US):
            self._end(identity, latest_us)
        else:
            span.doubt_until_us = min(latest_us, span.seen_us + _LONGEST_DOUBT_US)
            self._end(identity, span.seen_us + _TAP_US)


def spans_of(changes: Iterable[Change], end_us: int, *, is_exact: bool) -> list[Span]:
    """Of changes in order of time. An exact log, such as one of ticks, repeats no key and loses no release."""
    tracker = _Tracker(is_exact=is_exact)
    for change in changes:
        if change.kind == "snapshot":
            tracker.snapshot(change)
        elif change.kind != "key":
            tracker.level(change)
        elif change.value is None:
            tracker.up(change.time_us, change.name)
        else:
            tracker.down(change.time_us, change.name, is_press=bool(change.value))
    for identity in list(tracker.going):
        tracker.lose(identity, end_us, was_released=False)
    return [span for place, span in enumerate(tracker.ended) if place not in tracker.undone]
