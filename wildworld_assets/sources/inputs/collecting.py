"""Collecting a session's inputs, from events in any order or from the ticks of its log."""

import math
import re
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from wildworld_assets.limits import LimitError
from wildworld_assets.output.tables import PLAYER_INPUTS
from wildworld_assets.sources.inputs.names import key_name
from wildworld_assets.sources.logs.log_values import as_number

MAX_EVENTS = 20_000_000
MAX_NAMES = 512
DECLARED = ("keys", "presses", "mouse", "wheel", "axes")
"""What a tick's `input` may hold."""

_ROW_GROUP_ROWS = 65_536


class _Change(NamedTuple):
    time_us: int
    kind: str
    name: str
    value: float | None
    """None ends what was going on."""


def key_list(given: Any) -> list[str]:
    """From a list of names, text such as `w+shift`, or a mapping of each name to whether it is down."""
    if isinstance(given, dict):
        return [name for name, value in given.items() if _is_down(value)]
    if isinstance(given, str):
        return [name for name in re.findall(r"[^\s,;|+\[\]()'\"]+", given) if name.lower() != "none"]
    if isinstance(given, list) and all(type(name) in (str, int) for name in given):
        return list(map(str, given))
    if type(given) in (int, float):
        return [f"{given:g}"]
    raise ValueError("keys must be a list of names")


def _is_down(value: Any) -> bool:
    if isinstance(value, str) and (word := value.strip().lower()) in ("true", "yes", "false", "no", ""):
        return word in ("true", "yes")
    return value is True or (bool(value) and finite(value, "a key's state") != 0)


def finite(value: Any, what: str) -> float:
    if math.isnan(number := as_number(value)):
        raise ValueError(f"{what} must be a number, not {str(value)[:40]!r}")
    return number


class InputLog:
    """Its methods raise ValueError for a value of the wrong kind."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._changes: list[_Change] = []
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
        """For a key that is down already it does nothing, since that is the keyboard's auto-repeat."""
        self._changes.append(_Change(time_us, "key", key.lower(), float(is_press)))

    def up(self, time_us: int, key: str) -> None:
        self._changes.append(_Change(time_us, "key", key.lower(), None))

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
            _Change(time_us, "axis", name.strip().lower(), finite(value, f"the axis {name[:40]}"))
        )

    def known(self, time_us: int, is_known: bool) -> None:
        self._changes.append(_Change(time_us, "known", "", 1 if is_known else None))

    def tick(self, time_us: int, given: dict[str, Any] | None) -> None:
        """What the player did from this tick until the next. None if that is unknown."""
        now: dict[tuple[str, str], float] = {}
        pressed: list[str] = []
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
            self.mouse(time_us, given.get("mouse") or [0, 0])
            self.wheel(time_us, given.get("wheel") or 0)
        before, self._at_last_tick = self._at_last_tick, now
        self._changes += [_Change(time_us, *what, None) for what in before if what not in now]
        for key in pressed:
            self.up(time_us, key)
            self.down(time_us, key)
        self._changes += [
            _Change(time_us, *what, value) for what, value in now.items() if before.get(what) != value
        ]

    def _spans(self, first_us: int, end_us: int) -> Iterator[tuple[int, int, str, str, float]]:
        changes = sorted(self._changes, key=lambda change: change.time_us)
        if not any(change.kind == "known" for change in changes):
            yield first_us, end_us, "known", "", 1
        going: dict[tuple[str, str], tuple[int, float]] = {}
        for time_us, kind, name, value in changes:
            if (kind, name) in going and (value is None or kind == "axis"):
                start_us, old = going.pop((kind, name))
                yield start_us, time_us, kind, name, old
            if value is not None:
                going.setdefault((kind, name), (time_us, value))
        for (kind, name), (start_us, value) in going.items():
            yield start_us, max(start_us, end_us), kind, name, value

    def table(self, first_us: int, end_us: int) -> pl.DataFrame:
        """The rows of `player_inputs`, with names as categories. The times are those that the log spans."""
        spans = [
            (a, b, kind, key_name(name) if kind == "key" else name or None, x)
            for a, b, kind, name, x in self._spans(first_us, end_us)
        ]
        spans += [(time_us, time_us, "wheel", None, notches) for time_us, notches in self._wheel]
        names = sorted({name for *_, name, _ in spans if name})
        if len(names) > MAX_NAMES:
            raise LimitError(self.file, f"{MAX_NAMES} names of keys and axes")
        kinds = pl.Enum(["known", "key", "axis", "wheel", "mouse"])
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
        return pl.concat(parts, how="diagonal").sort("start_us", maintain_order=True)


def input_pieces(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Row groups, so that a window reads only those of its own time."""
    schema = {name: dtype for name, (dtype, _) in PLAYER_INPUTS.own_columns.items()}
    return (piece.cast(pl.Schema(schema)) for piece in rows.iter_slices(_ROW_GROUP_ROWS))
