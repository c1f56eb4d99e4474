"""Collecting a session's inputs, from events in any order or from the ticks of its log."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from wildworld_assets.config.limits import LimitError
from wildworld_assets.sources.inputs.names import is_character, key_name
from wildworld_assets.sources.inputs.spans import Change, Span, spans_of
from wildworld_assets.sources.inputs.withholding import (
    Focus,
    Interval,
    PlayEvidence,
    as_played,
    merged,
    not_play,
    outside,
    settle_lost_releases,
)
from wildworld_assets.sources.values import as_number
from wildworld_assets.tables.curation import PLAYER_INPUTS

MAX_EVENTS = 20_000_000
MAX_NAMES = 512
DECLARED = ("keys", "presses", "mouse", "wheel", "axes", "typing", "focused")
"""What a tick's `input` may hold."""

_ROW_GROUP_ROWS = 65_536


class StoredInputs(NamedTuple):
    rows: pl.DataFrame
    """Of `player_inputs`, with names as categories."""
    withheld: list[Interval]
    lost_releases: int


def key_list(given: Any) -> list[str]:
    """From a list of names, text such as `w+shift`, or a mapping of each name to whether it is down."""
    if isinstance(given, list) and len(given) > 2 and all(value in (0, 1) for value in given):
        raise ValueError(
            "keys is a vector of 0 and 1, not of names. Name its column in fields.action instead"
        )
    if isinstance(given, dict):
        return [name for name, value in given.items() if is_true(value)]
    if isinstance(given, str):
        return [name for name in re.findall(r"[^\s,;|+\[\]()'\"]+", given) if name.lower() != "none"]
    if isinstance(given, list) and all(type(name) in (str, int) for name in given):
        return list(map(str, given))
    if type(given) in (int, float):
        return [f"{given:g}"]
    raise ValueError("keys must be a list of names")


def is_true(value: Any, what: str = "a key's state") -> bool:
    """A logged flag: a boolean, a number or a word. Raises ValueError, which names `what`, for others."""
    if isinstance(value, str) and (word := value.strip().lower()) in ("true", "yes", "false", "no", ""):
        return word in ("true", "yes")
    return value is True or (bool(value) and finite(value, what) != 0)


def finite(value: Any, what: str) -> float:
    """The value as a number. Raises ValueError, which names `what`, if it is none."""
    if math.isnan(number := as_number(value)):
        raise ValueError(f"{what} must be a number, not {str(value)[:40]!r}")
    return number


class InputLog:
    """Its methods raise ValueError for a value of the wrong kind."""

    def __init__(self, file: str, *, is_exact: bool = False) -> None:
        """An exact log has no auto-repeat and no lost release."""
        self.file, self._is_exact = file, is_exact
        self.evidence = PlayEvidence()
        self._changes: list[Change] = []
        # A fast mouse gives millions of these.
        self._mouse_us, self._mouse_xy = array("q"), array("d")
        self._wheel: list[tuple[int, float]] = []
        self._at_last_tick: dict[tuple[str, str], float] = {}

    def __len__(self) -> int:
        return len(self._changes) + len(self._mouse_us) + len(self._wheel)

    @property
    def span_us(self) -> tuple[int, int]:
        times = [*(change.time_us for change in self._changes), *(time_us for time_us, _ in self._wheel)]
        times += [min(self._mouse_us), max(self._mouse_us)] if self._mouse_us else []
        return min(times), max(times)

    def check_length(self) -> None:
        if len(self) > MAX_EVENTS:
            raise LimitError(self.file, f"{MAX_EVENTS:,} input events")

    def down(self, time_us: int, key: str, *, is_press: bool = True) -> None:
        """For a key that is down already, it is the keyboard's auto-repeat."""
        self._changes.append(Change(time_us, "key", key.lower(), float(is_press)))

    def up(self, time_us: int, key: str) -> None:
        self._changes.append(Change(time_us, "key", key.lower(), None))

    def snapshot(self, time_us: int, device: Literal["keyboard", "mouse"], down: Iterable[str]) -> None:
        """All that is down on one device, which places the releases that were lost."""
        self._changes.append(Change(time_us, "snapshot", device, None, frozenset(down)))

    def typing(self, time_us: int, is_typing: bool) -> None:
        """Whether the keys go to a text field, from now on."""
        self.evidence.typing_is_told = True
        self._changes.append(Change(time_us, "typing", "", 1 if is_typing else None))

    def focus(self, time_us: int, is_game: bool, *, since_us: int | None = None) -> None:
        """Whether the game has the keyboard. A source that only looks now and then gives the time of its last look."""
        self.evidence.focus.append(Focus(time_us, is_game, time_us if since_us is None else since_us))

    def heed(self, ticks: "InputLog") -> None:
        """Takes what a log's ticks say of typing and the focus, since the game knows that and a key logger does not."""
        self._changes += [change for change in ticks._changes if change.kind == "typing"]
        self.evidence.focus += ticks.evidence.focus
        self.evidence.typing_is_told |= ticks.evidence.typing_is_told

    @property
    def has_doings(self) -> bool:
        return bool(self._mouse_us or self._wheel) or any(c.kind in ("key", "axis") for c in self._changes)

    def mouse(self, time_us: int, motion: Any) -> None:
        if type(motion) is not list or len(motion) != 2:
            raise ValueError("mouse must be two numbers")
        x, y = motion
        if type(x) is not int or type(y) is not int:
            x, y = (finite(0 if value is None else value, "mouse") for value in motion)
        if x or y:
            self._mouse_xy.extend((x, y))
            self._mouse_us.append(time_us)

    def wheel(self, time_us: int, amount: Any) -> None:
        if notches := finite(amount, "wheel"):
            self._wheel.append((time_us, notches))

    def axis(self, time_us: int, name: str, value: Any) -> None:
        self._changes.append(
            Change(time_us, "axis", name.strip().lower(), finite(value, f"the axis {name[:40]}"))
        )

    def known(self, time_us: int, is_known: bool) -> None:
        self._changes.append(Change(time_us, "known", "", 1 if is_known else None))

    def tick(self, time_us: int, given: dict[str, Any] | None) -> None:
        """What the player did from this tick until the next. None if that is unknown."""
        now: dict[tuple[str, str], float] = {}
        pressed: list[str] = []
        self._is_exact = True
        if given is not None:
            pressed = list(map(key_name, key_list(given.get("presses") or [])))
            keys = key_list([] if given.get("keys") is None else given["keys"])
            if not isinstance(axes := given.get("axes") or {}, dict):
                raise ValueError("axes must hold a number under each name")
            now = {("known", ""): 1} | {("key", key): 1 for key in (*map(key_name, keys), *pressed)}
            now |= {
                ("axis", n.strip().lower()): finite(v, f"the axis {n[:40]}")
                for n, v in axes.items()
                if v is not None
            }
            if given.get("typing") is not None:
                self.evidence.typing_is_told = True
                now |= {("typing", ""): 1} if is_true(given["typing"], "typing") else {}
            if given.get("focused") is not None:
                self.focus(time_us, is_true(given["focused"], "focused"))
            self.mouse(time_us, given.get("mouse") or [0, 0])
            self.wheel(time_us, given.get("wheel") or 0)
        before, self._at_last_tick = self._at_last_tick, now
        self._changes += [Change(time_us, *what, None) for what in before if what not in now]
        for key in pressed:
            self.up(time_us, key)
            self.down(time_us, key)
        self._changes += [
            Change(time_us, *what, value) for what, value in now.items() if before.get(what) != value
        ]

    def _spans(self, first_us: int, end_us: int) -> list[Span]:
        changes = sorted(self._changes, key=lambda change: change.time_us)
        spans = spans_of(changes, end_us, is_exact=self._is_exact)
        first_mark = next((change for change in changes if change.kind == "known"), None)
        if first_mark is None:
            return [Span(first_us, end_us, "known", "", 1), *spans]
        if first_mark.value is None and first_us < first_mark.time_us:
            return [Span(first_us, first_mark.time_us, "known", "", 1), *spans]
        return spans

    def stored(self, first_us: int, end_us: int) -> StoredInputs:
        """What went to the game as play. The times are those that the log spans."""
        spans = self._spans(first_us, end_us)
        away = not_play(spans, self.evidence)
        told = {span.end_us for span in spans if span.kind == "typing" and self._is_exact}
        doubts = settle_lost_releases(spans, away)
        unknown = merged([*away, *doubts])
        kept: list[Span] = []
        for span in spans:
            if span.kind == "key":
                parts = as_played(span, away, told)
                kept += [key for key in parts if key.end_us >= first_us and key.start_us < end_us]
            elif span.kind != "typing":
                kept += outside(span, unknown if span.kind == "known" else away)
        withheld = [(max(start, first_us), min(end, end_us)) for start, end in away]
        withheld = merged([*withheld, *_unfilmed_text(spans, {span.name for span in kept}, first_us, end_us)])
        kept += [Span(start, end, "withheld", "", 1) for start, end in withheld]
        return StoredInputs(self._table(kept, away), withheld, len(doubts))

    def _table(self, kept: list[Span], away: list[Interval]) -> pl.DataFrame:
        spans = [(s.start_us, s.end_us, s.kind, s.name or None, s.value) for s in kept]
        spans += [(time_us, time_us, "wheel", None, notches) for time_us, notches in self._wheel]
        names = sorted({name for *_, name, _ in spans if name})
        if len(names) > MAX_NAMES:
            raise LimitError(self.file, f"{MAX_NAMES} names of keys and axes")
        kinds = pl.Enum(["known", "key", "axis", "wheel", "mouse", "withheld"])
        schema: dict[str, Any] = {
            "start_us": pl.Int64,
            "end_us": pl.Int64,
            "kind": kinds,
            "name": pl.Enum(names),
            "x": pl.Float64,
        }
        times, motion = np.frombuffer(self._mouse_us, np.int64), np.frombuffer(self._mouse_xy).reshape(-1, 2)
        mouse = pl.DataFrame({"start_us": times, "end_us": times, "x": motion[:, 0], "y": motion[:, 1]})
        parts = [pl.DataFrame(spans, schema, orient="row"), mouse.with_columns(kind=pl.lit("mouse", kinds))]
        rows = pl.concat(parts, how="diagonal")
        is_away = np.searchsorted(np.array(away, np.int64).ravel(), rows["start_us"], side="right") % 2 == 1
        rows = rows.filter(~(pl.col("kind").is_in(["mouse", "wheel"]) & pl.Series(is_away)))
        return rows.sort("start_us", maintain_order=True)


def _unfilmed_text(spans: list[Span], played: set[str], first_us: int, end_us: int) -> Iterator[Interval]:
    """No key from before or after the footage is stored. It counts as withheld if it can hardly have been play."""
    odd = [s for s in spans if s.kind == "key" and is_character(s.name) and s.name not in played]
    for some in ([s for s in odd if s.end_us < first_us], [s for s in odd if s.start_us >= end_us]):
        if some:
            yield min(s.start_us for s in some), max(max(s.end_us, s.start_us + 1) for s in some)


def input_pieces(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Row groups, so that a window reads only those of its own time."""
    schema = {name: dtype for name, (dtype, _) in PLAYER_INPUTS.own_columns.items()}
    return (piece.cast(pl.Schema(schema)) for piece in rows.iter_slices(_ROW_GROUP_ROWS))
