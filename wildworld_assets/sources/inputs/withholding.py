"""Finding the times when the keyboard was not the game's, and cutting them out of a session's inputs.

A recorder that hooks the keyboard sees every window's keys. docs/sources.md states these rules.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wildworld_assets.sources.inputs.names import is_button, is_character
from wildworld_assets.sources.inputs.spans import Span
from wildworld_assets.sources.values import nested

Interval = tuple[int, int]
"""In microseconds, its start included and its end not."""
EARLIEST_US, LATEST_US = -(2**62), 2**62
MOVEMENT_LETTERS = frozenset("wasd")
LONG_HOLD_US = 400_000
"""Nobody holds a letter this long while typing."""
_MOVEMENT = MOVEMENT_LETTERS | {"up", "down", "left", "right"}
_USUAL_IN_PLAY = MOVEMENT_LETTERS | {*"qerfzxcv0123456789", "space"}
_CHAT_KEYS = ("t", "y", "slash", "/", "grave", "`")
_EDITING_KEYS = ("shift", "caps_lock", "backspace", "delete")
_ENTER_KEYS = ("enter", "keypad_enter", "numpadenter")
_CHORD_US, _TYPING_PAUSE_US, _LOOK_AHEAD_US = 3_000_000, 2_000_000, 5_000_000
_MASHED_PRESSES, _SHORTEST_TEXT, _ODD_KEYS_IN_TEXT = 8, 4, 3
_TYPED_TEXT = re.compile(r"(?i)(^|\.)(chars|typed(_?(text|chars))?|text_?input|input[._]?text|keystrokes)$")
_OF_THE_KEYBOARD = re.compile(
    r"(?i)key|char(?!acter|ge)|typed|text|chat|input|title|clipboard|(^|[._])vk|^.$"
)
_COORDINATES = ("x", "y", "z", "t")


class Focus(NamedTuple):
    """Whether the game had the keyboard at a time. If that was news, it changed at or after `since_us`."""

    time_us: int
    is_game: bool
    since_us: int


@dataclass
class PlayEvidence:
    """What a source knows of where the keys went."""

    focus: list[Focus] = field(default_factory=list)
    clicks_on_game_us: list[int] = field(default_factory=list)
    clicks_elsewhere_us: list[int] = field(default_factory=list)
    typing_is_told: bool = False


class _Switch(NamedTuple):
    start_us: int
    end_us: int
    toggles: bool
    """Alt+Tab also leads back. The system's key and Ctrl+Alt+Delete only lead away."""


def merged(intervals: Iterable[Interval]) -> list[Interval]:
    """Their union, as sorted intervals that do not touch."""
    union: list[Interval] = []
    for start_us, end_us in sorted(intervals):
        if union and start_us <= union[-1][1]:
            union[-1] = union[-1][0], max(end_us, union[-1][1])
        elif start_us < end_us:
            union.append((start_us, end_us))
    return union


def overlapping(intervals: Sequence[Interval], start_us: int, end_us: int) -> Sequence[Interval]:
    """Of merged intervals. A span of no length is in the interval that holds its time."""
    first = bisect_right(intervals, start_us, key=lambda interval: interval[1])
    return intervals[first : bisect_left(intervals, max(end_us, start_us + 1), key=lambda each: each[0])]


def _between(times_us: Sequence[int], first_us: int, last_us: int) -> Sequence[int]:
    return times_us[bisect_left(times_us, first_us) : bisect_right(times_us, last_us)]


def _is_down(span: Span | None, time_us: int) -> bool:
    if span is None:
        return False
    is_in_doubt = span.doubt_until_us is not None and time_us - span.seen_us < _CHORD_US
    return time_us < span.end_us or is_in_doubt


def _switches(keys: Sequence[Span]) -> list[_Switch]:
    """The chords by which the system takes the keyboard from the game."""
    downs = [(time_us, span) for span in keys for time_us in span.downs_us or [span.start_us]]
    downs.sort(key=lambda down: (down[0], down[1].name not in ("alt", "meta", "ctrl")))
    switches: list[_Switch] = []
    last: dict[str, Span] = {}
    # A modifier counts for one switch. After that it may only seem to be down, its release having gone elsewhere.
    unused_us: dict[str, int] = {}
    is_choosing = False
    for place, (time_us, span) in enumerate(downs):
        held = next((name for name in ("meta", "alt") if _is_down(last.get(name), time_us)), None)
        is_chord = held and (
            span.name in ("tab", "escape") or (span.name == "delete" and _is_down(last.get("ctrl"), time_us))
        )
        if span.name in ("alt", "meta", "ctrl"):
            last[span.name], unused_us[span.name] = span, time_us
            if span.name == "meta" and span.downs_us and time_us == span.start_us:
                switches.append(_Switch(time_us, time_us + 1, toggles=False))
            continue
        if held and is_chord and held in unused_us:
            pressed_us = unused_us.pop(held)
            if held == "meta" and switches and switches[-1].start_us == last[held].start_us:
                switches.pop()
            start_us = pressed_us if time_us - pressed_us < _CHORD_US // 3 else time_us
            switches.append(_Switch(start_us, time_us + 1, toggles=span.name != "delete"))
            is_choosing = True
        else:
            is_step = span.name in ("tab", "shift", "left", "right")
            is_choosing = is_choosing and is_step and held is not None
        if is_choosing and held:
            following_us = downs[place + 1][0] if place + 1 < len(downs) else LATEST_US
            end_us = min(max(last[held].end_us, span.end_us), following_us, time_us + _CHORD_US)
            switches[-1] = switches[-1]._replace(end_us=max(end_us, time_us + 1))
            is_choosing = following_us - time_us < _CHORD_US
    return switches


def _unfocused(evidence: PlayEvidence, switches: Sequence[_Switch]) -> list[Interval]:
    """Between two looks at the focus, a chord or a click tells when it changed. Otherwise all that time is suspect."""
    leavings_us = sorted([*(switch.start_us for switch in switches), *evidence.clicks_elsewhere_us])
    returns_us = sorted([*(s.end_us for s in switches if s.toggles), *evidence.clicks_on_game_us])
    intervals, left_us = [], None
    for time_us, is_game, since_us in sorted(evidence.focus):
        if not is_game and left_us is None:
            left_us = min(_between(leavings_us, since_us, time_us), default=since_us)
        elif is_game and left_us is not None:
            intervals.append((left_us, max(_between(returns_us, since_us, time_us), default=time_us)))
            left_us = None
    return merged(intervals if left_us is None else [*intervals, (left_us, LATEST_US)])


def _is_held_in_play(name: str) -> bool:
    return name in _MOVEMENT or name == "shift" or is_button(name)


def _is_long(press: Span) -> bool:
    return press.end_us - press.start_us >= LONG_HOLD_US


@dataclass
class _Run:
    """Character keys that were tapped one after another."""

    taps: list[Span] = field(default_factory=list)
    enter: Span | None = None
    """The press that ended it, if that was Enter."""
    opener: Span | None = None
    """The Enter that came just before it."""

    @property
    def names(self) -> set[str]:
        return {tap.name for tap in self.taps}

    def may_be_text(self, played: set[str]) -> bool:
        """Enough to stay away from the game, where the player is known to have left it."""
        is_entered = self.enter and len(self.taps) >= _SHORTEST_TEXT and self.names - _MOVEMENT - {"space"}
        return bool(is_entered) or len(self.names - _USUAL_IN_PLAY - played) >= _ODD_KEYS_IN_TEXT

    def as_text(self, played: set[str]) -> Interval | None:
        """Its time, if it is a line of text even though nothing else says so."""
        if self.enter is None or len(self.taps) < _SHORTEST_TEXT:
            return None
        first = next(tap for tap in [*self.taps, self.enter] if tap.name not in _USUAL_IN_PLAY)
        has_chat_key = first.name in _CHAT_KEYS and first.start_us >= self.taps[0].start_us
        names = self.names - played
        letters = {name for name in names - MOVEMENT_LETTERS if len(name) == 1 and name.isalpha()}
        is_chat = (has_chat_key or self.opener) and len(letters) >= _SHORTEST_TEXT
        if not is_chat and len(names - _USUAL_IN_PLAY) < _ODD_KEYS_IN_TEXT:
            return None
        before = {tap.name for tap in self.taps if tap.start_us < first.start_us}
        follows_play = has_chat_key and not self.opener and before <= _MOVEMENT | {"space"}
        return (first if follows_play else self.taps[0]).start_us, self.enter.start_us + 1


def _runs(presses: Iterable[Span]) -> Iterator[_Run]:
    run, last_us = _Run(), EARLIEST_US
    for press in presses:
        if press.start_us - last_us > _TYPING_PAUSE_US:
            yield run
            run = _Run()
        last_us = press.start_us
        if is_character(press.name) and not _is_long(press):
            run.taps.append(press)
        elif press.name not in _EDITING_KEYS:
            run.enter = press if press.name in _ENTER_KEYS else None
            yield run
            run = _Run(opener=run.enter)
    yield run


def _signs_of_play(presses: Sequence[Span]) -> Iterator[int]:
    """Places of presses that no typist makes: a long hold of a movement letter, mashing of those, or a gamepad's."""
    places = (place for place, press in enumerate(presses) if press.name not in ("shift", "ctrl", "space"))
    for is_movement, group in groupby(places, lambda place: presses[place].name in MOVEMENT_LETTERS):
        run = list(group)
        for count, place in enumerate(run):
            press = presses[place]
            is_mashed = len(run) - count >= _MASHED_PRESSES
            if press.name.startswith("gamepad_") or (is_movement and (is_mashed or _is_long(press))):
                yield place


def _return_us(presses: Sequence[Span], played: set[str], *, toggled_us: int | None) -> int | None:
    """When play went on, among the presses up to the next switch. `toggled_us` ends an Alt+Tab that may lead back."""
    texts = [run for run in _runs(presses) if run.may_be_text(played)]
    near_text = merged((run.taps[0].start_us - _LOOK_AHEAD_US, run.taps[-1].start_us + 1) for run in texts)
    signs = [*_signs_of_play(presses)]
    if toggled_us is not None and (
        not texts or (signs and presses[signs[0]].start_us < texts[0].taps[0].start_us)
    ):
        return toggled_us
    for place in signs:
        sign_us = presses[place].start_us
        if overlapping(near_text, sign_us, sign_us):
            continue
        # The click that brought the game back may lie a few keys of play earlier.
        for earlier in reversed(presses[:place]):
            if earlier.name.startswith("mouse_"):
                return earlier.start_us
            if earlier.name not in _USUAL_IN_PLAY - {*"0123456789"} | {"shift", "ctrl"}:
                break
        return sign_us
    return None


def _switched_away(
    switches: Sequence[_Switch],
    presses: Sequence[Span],
    unfocused: Sequence[Interval],
    evidence: PlayEvidence,
) -> Iterator[Interval]:
    starts_us = [press.start_us for press in presses]
    focused_us = sorted(focus.time_us for focus in evidence.focus if focus.is_game)
    first_us = min(switches[0].start_us if switches else 0, unfocused[0][0] if unfocused else LATEST_US)
    played = {press.name for press in presses[: bisect_left(starts_us, first_us)]}
    is_away = False
    for place, switch in enumerate(switches):
        yield switch.start_us, switch.end_us
        if overlapping(unfocused, switch.start_us, switch.end_us):
            is_away = False
            continue
        next_us = switches[place + 1].start_us if place + 1 < len(switches) else LATEST_US
        seen = bisect_left(focused_us, switch.end_us)
        until_us = min([next_us, *focused_us[seen : seen + 1]])
        following = presses[bisect_left(starts_us, switch.end_us) : bisect_left(starts_us, until_us)]
        toggled_us = switch.end_us if is_away and switch.toggles else None
        back_us = _return_us(following, played, toggled_us=toggled_us)
        is_away = back_us is None and until_us == next_us
        yield switch.start_us, until_us if back_us is None else back_us


def _lines_of_text(presses: Sequence[Span]) -> Iterator[Interval]:
    """Keys that the session also uses outside such lines are play, whichever they are."""
    lines = [run for run in _runs(presses) if run.as_text(set())]
    in_lines = {id(tap) for run in lines for tap in run.taps}
    played = {press.name for press in presses if id(press) not in in_lines}
    return filter(None, (run.as_text(played) for run in lines))


def not_play(spans: Sequence[Span], evidence: PlayEvidence) -> list[Interval]:
    """Spans of the kind `typing` are the source's own word, and so is a gap between two of the kind `known`."""
    keys = sorted((span for span in spans if span.kind == "key"), key=lambda span: span.start_us)
    presses = [span for span in keys if span.value]
    switches = _switches(keys)
    unfocused = _unfocused(evidence, switches)
    told = [(span.start_us, span.end_us) for span in spans if span.kind == "typing"]
    known = merged((span.start_us, span.end_us) for span in spans if span.kind == "known")
    gaps = zip((end for _, end in known), (start for start, _ in known[1:]), strict=False)
    starts_us = [press.start_us for press in presses]
    told += [gap for gap in gaps if _between(starts_us, gap[0], gap[1] - 1)]
    away = merged([*told, *unfocused, *_switched_away(switches, presses, unfocused, evidence)])
    if evidence.typing_is_told:
        return away
    in_game = [press for press in presses if not overlapping(away, press.start_us, press.start_us)]
    return merged([*away, *_lines_of_text(in_game)])


def outside(span: Span, intervals: Sequence[Interval]) -> Iterator[Span]:
    """The parts of a span that no interval covers."""
    cuts, start_us = overlapping(intervals, span.start_us, span.end_us), span.start_us
    for cut_us, resume_us in cuts:
        if start_us < cut_us:
            yield replace(span, start_us=start_us, end_us=cut_us)
        start_us = resume_us
    if not cuts:
        yield span
    elif start_us < span.end_us:
        yield replace(span, start_us=start_us)


def as_played(key: Span, away: Sequence[Interval], told: set[int]) -> Iterator[Span]:
    """A key that was down before or during withheld time is down after it only on new evidence.

    `told` has the ends of the stretches after which the source still lists the keys that are really down.
    """
    for part in outside(key, away):
        if part.start_us == key.start_us:
            yield part
            continue
        pressed_us = _between(key.downs_us, part.start_us, part.end_us - 1)
        began_meanwhile = bool(overlapping(away, key.start_us, key.start_us))
        is_seen = (
            part.start_us in told or (bool(key.downs_us) and began_meanwhile) or key.seen_us >= part.start_us
        )
        is_held_on = _is_held_in_play(key.name) and _is_long(part)
        if pressed_us:
            yield replace(part, start_us=pressed_us[0], value=1.0)
        elif is_seen and is_held_on:
            yield replace(part, value=0.0)


def settle_lost_releases(spans: Iterable[Span], away: Sequence[Interval]) -> list[Interval]:
    """Gives the times when a key may or may not have been down.

    One whose release can have gone to another window was down until the player left.
    """
    doubts = []
    for key in spans:
        if key.doubt_until_us is None:
            continue
        if cuts := overlapping(away, key.seen_us, key.doubt_until_us):
            key.end_us = max(key.end_us, cuts[0][0])
        else:
            doubts.append((key.end_us, key.doubt_until_us))
    return doubts


@dataclass
class TypedExtras:
    """Typed text goes altogether. In withheld time, so does any text, and any field that is named for keys."""

    withheld: list[Interval] = field(default_factory=list)
    text_fields: set[str] = field(default_factory=set)
    _suspects: set[str] = field(default_factory=set)

    def note(self, states: pa.Table) -> None:
        entries = states["extra"].combine_chunks().flatten()
        names = entries.field("name")
        with_text = set(names.filter(entries.field("text").is_valid()).unique().to_pylist())
        self.text_fields.update(filter(_TYPED_TEXT.search, with_text))
        self._suspects |= with_text
        self._suspects.update(
            name
            for name in names.unique().to_pylist()
            if name not in _COORDINATES and _OF_THE_KEYBOARD.search(name)
        )

    @property
    def are_there(self) -> bool:
        return bool(self.text_fields or (self.withheld and self._suspects))

    def removed_from(self, states: pa.Table) -> pa.Table:
        extras = states["extra"].combine_chunks()
        entries, rows = extras.flatten(), np.repeat(np.arange(len(extras)), extras.value_lengths())
        edges_us, times_us = np.array(self.withheld, np.int64).ravel(), np.array(states["tick_us"])
        # A tick tells of the time up to the next, or of that since the last. Either may reach into a stretch.
        step_us = np.diff(times_us).max(initial=0).clip(max=100_000)
        before, after = (np.searchsorted(edges_us, times_us + us, side="right") for us in (-step_us, step_us))
        is_withheld = (before % 2 == 1) | (before != after)
        is_text, is_suspect = (
            np.array(pc.is_in(entries.field("name"), pa.array(sorted(names), pa.large_string())))
            for names in (self.text_fields, self._suspects)
        )
        stays = ~(is_text | (is_suspect & is_withheld[rows]))
        column = nested(entries.filter(stays), np.bincount(rows[stays], minlength=len(extras)))
        return states.set_column(states.column_names.index("extra"), "extra", column)
