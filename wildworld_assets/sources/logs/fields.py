"""`fields` and `axes`: turning a row of somebody else's log, in its own conventions, into a line of ours."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from wildworld_assets.errors import CaptureError
from wildworld_assets.geometry import Floats
from wildworld_assets.sources.description import STEP_FIELDS, Axes, SessionSpec, TimeUnit, date_ms
from wildworld_assets.sources.values import as_number
from wildworld_assets.wording import bare, did_you_mean, some_of

# For each of our axes, which of theirs it is, and its sign.
_WORLDS: dict[Axes, tuple[list[int], list[int]]] = {
    "opengl": ([0, 1, 2], [1, 1, 1]),
    "opencv": ([0, 1, 2], [1, 1, 1]),
    "unity": ([0, 1, 2], [1, 1, -1]),
    "unreal": ([1, 2, 0], [1, 1, -1]),
    "ned": ([1, 2, 0], [1, -1, -1]),
}
_LEFT_HANDED = ("unity", "unreal")
# Yaw, pitch and roll as each engine logs them. Unreal counts pitch and roll against its own handedness.
_EULER: dict[Axes, tuple[str, tuple[int, ...]]] = {"unreal": ("ZYX", (1, -1, -1)), "ned": ("ZYX", (1, 1, 1))}
Row = dict[str, Any]
MS_PER_UNIT: dict[TimeUnit, float] = {"s": 1e3, "ms": 1, "us": 1e-3, "ns": 1e-6}
_TEXT, _KEYS, _POINTS = 0, -1, -2
_IDS = ("type_id", "member_id", "weapon_id", "motion_bank_id", "motion_id")
# How many numbers each takes.
_OF_ENTITY = {
    **dict.fromkeys((*_IDS, "motion_frame", "hp", "max_hp"), 1),
    "pos": 3,
    "rot": 4,
    "euler": 3,
    "cond": _TEXT,
    "joints": _POINTS,
    "weapon_joints": _POINTS,
}
_OF_TICK = {
    "timestamp": _TEXT,
    "timestamp_ms": _TEXT,
    "stage": 1,
    "mode": _TEXT,
    "npc.tracking": 1,
    "camera.K": 4,
    "camera.pos": 3,
    "camera.rot": 4,
    "camera.euler": 3,
    "camera.fov_x": 1,
    "camera.fov_y": 1,
    "input.keys": _KEYS,
    "input.presses": _KEYS,
    "input.mouse": 2,
    "input.wheel": 1,
    "input.typing": _TEXT,
    "input.focused": _TEXT,
}
_SPELLINGS = {bare(name): name for name in (*_OF_TICK, *_OF_ENTITY)}
_ENTITY = re.compile(r"(npc|monster)\.list\.([1-9]\d?|1\d\d)\.(.+)", re.IGNORECASE)
_NAMED_INPUT = re.compile(r"input\.(keys|axes)\.(.+)", re.IGNORECASE)
_ABSENT = object()
_bare = cache(bare)


def points_as_ours(points: Floats, axes: Axes) -> Floats:
    """Points `(..., 3)` of a world with these axes, in ours."""
    order, signs = _WORLDS[axes]
    return np.asarray(points[..., order] * np.array(signs, points.dtype))


def turns_as_ours(quaternions: Floats, axes: Axes, *, of_camera: bool) -> Floats:
    """Quaternions `(..., 4)` of a world with these axes, in ours."""
    if axes == "opencv" and of_camera:
        # Half a turn about the camera's own x.
        return np.asarray(quaternions[..., [3, 2, 1, 0]] * [1.0, 1, -1, -1])
    vectors = points_as_ours(quaternions[..., :3], axes) * (-1 if axes in _LEFT_HANDED else 1)
    return np.concatenate([vectors, quaternions[..., 3:]], axis=-1)


def cameras_as_logged(positions: Floats, quaternions: Floats, axes: Axes) -> tuple[Floats, Floats]:
    """Undoes the conversion. Each is a signed shuffle of components, so its inverse is its transpose."""
    places, turns = points_as_ours(np.eye(3), axes), turns_as_ours(np.eye(4), axes, of_camera=True)
    return positions @ places.T, quaternions @ turns.T


def euler_quaternion(angles_rad: Sequence[float], axes: Axes, order: str | None) -> list[float]:
    """In the log's own axes. As in SciPy, capitals turn about the body's axes, and small letters about the world's."""
    order, signs = (order, (1, 1, 1)) if order else _EULER.get(axes, ("YXZ", (1, 1, 1)))
    turns = list(
        zip(order.upper(), (angle * sign for angle, sign in zip(angles_rad, signs, strict=True)), strict=True)
    )
    x, y, z, w = 0.0, 0.0, 0.0, 1.0
    for axis, angle in turns if order.isupper() else reversed(turns):
        a, b, c = (math.sin(angle / 2) * (axis == name) for name in "XYZ")
        d = math.cos(angle / 2)
        x, y, z, w = (
            w * a + x * d + y * c - z * b,
            w * b - x * c + y * d + z * a,
            w * c + x * b - y * a + z * d,
            w * d - x * a - y * b - z * c,
        )
    return [x, y, z, w]


def _converted(values: pa.Array, name: str, axes: Axes) -> pa.Array:
    if pa.types.is_large_list(values.type):
        return pa.LargeListArray.from_arrays(values.offsets, _converted(values.values, name, axes))
    if pa.types.is_struct(values.type):
        fields = [
            values.field(n)
            if n not in ("pos", "rot", "joints", "weapon_joints")
            else _converted(values.field(n), n, axes)
            for n in values.type.names
        ]
        return pa.StructArray.from_arrays(fields, values.type.names)
    vectors = np.array(values.flatten()).reshape(-1, values.type.list_size)
    ours = (
        turns_as_ours(vectors, axes, of_camera=name == "camera_rot")
        if name.endswith("rot")
        else points_as_ours(vectors, axes)
    )
    return pa.FixedSizeListArray.from_arrays(ours.ravel() + 0, values.type.list_size)


def states_as_ours(rows: pa.Table, axes: Axes) -> pa.Table:
    """Rows of `engine_states`. Extras stay as they were logged, since we do not know which are places."""
    for name in ("camera_pos", "camera_rot", "player_pos", "npcs", "monsters") if axes != "opengl" else ():
        rows = rows.set_column(
            rows.column_names.index(name), name, _converted(rows[name].combine_chunks(), name, axes)
        )
    return rows


def time_ms(value: Any, unit: TimeUnit) -> float | None:
    """A logged time, a number of `unit` or a date, in milliseconds; None if it is neither."""
    if isinstance(value, str | datetime) and (date := date_ms(str(value))) is not None:
        return date
    return None if math.isnan(number := as_number(value)) else number * MS_PER_UNIT[unit]


@cache
def _target(name: str) -> tuple[tuple[str | int, ...], int] | None:
    """Where one of our names goes in a line, and how many numbers it takes. None if it is not ours."""
    if entity := _ENTITY.fullmatch(name):
        field = _SPELLINGS.get(bare(entity[3]), entity[3])
        return (entity[1].lower(), "list", int(entity[2]) - 1, field), _OF_ENTITY.get(field, _TEXT)
    if named := _NAMED_INPUT.fullmatch(name):
        return ("input", named[1].lower(), named[2]), int(named[1].lower() == "axes")
    own = _SPELLINGS.get(bare(name), "")
    return (tuple(own.split(".")), _OF_TICK[own]) if own in _OF_TICK else None


def is_our_name(title: str) -> bool:
    """Whether a column is read as a state or an input even if `fields` does not name it."""
    return _target(title) is not None or title.partition(".")[0] in ("camera", "npc", "monster", "input")


def missing_column(spec: SessionSpec, column: str, titles: Sequence[str]) -> CaptureError:
    return CaptureError(
        f"fields names the column {column}, which {spec.log} lacks{did_you_mean(column, titles)}. "
        f"It has {some_of(titles, 20)}. Correct fields."
    )


def columns_named(spec: SessionSpec) -> Iterator[str]:
    """The log's columns that the description's `fields` read."""
    for given in spec.fields.values():
        yield from (part for part in (given if isinstance(given, list) else [given]) if isinstance(part, str))


def _place(value: Any, step: str) -> Any:
    """Of a step of a dotted path: a key in any letter case, or a place in a list from 0."""
    if isinstance(value, list):
        return int(step) if step.isdecimal() and int(step) < len(value) else _ABSENT
    if not isinstance(value, dict):
        return _ABSENT
    return step if step in value else next((key for key in value if _bare(key) == _bare(step)), _ABSENT)


def _find(holder: Any, path: str) -> tuple[Any, Any] | None:
    """The dict or list that holds a column or a dotted path, and its place there."""
    if (place := _place(holder, path)) is not _ABSENT:
        return holder, place
    step, _, rest = path.partition(".")
    return _find(holder[place], rest) if rest and (place := _place(holder, step)) is not _ABSENT else None


def value_at(row: Any, path: str, default: Any = None) -> Any:
    """A row's value for a column or a dotted path."""
    return default if (found := _find(row, path)) is None else found[0][found[1]]


def _put(line: Row, path: tuple[str | int, ...], value: Any) -> None:
    holder: Any = line
    for step, following in pairwise(path):
        kind = list if isinstance(following, int) else dict
        if isinstance(step, int):
            holder += [None] * (step + 1 - len(holder))
        if not isinstance(holder[step] if isinstance(step, int) else holder.get(step), kind):
            holder[step] = kind()
        holder = holder[step]
    holder[path[-1]] = value


class FieldMap:
    """`picture_size` gives the height and width, and is asked only for a field of view."""

    def __init__(self, spec: SessionSpec, picture_size: Callable[[], tuple[int, int]]) -> None:
        self._spec, self._picture_size = spec, cache(picture_size)
        self._unseen, self._columns = set(columns_named(spec)), dict[str, None]()
        self._is_timed: bool | None = None
        for name, given in spec.fields.items():
            if bare(name) in STEP_FIELDS:
                continue
            if (target := _target(name)) is None:
                known = [*_OF_TICK, *STEP_FIELDS, *(f"npc.list.1.{field}" for field in _OF_ENTITY)]
                raise CaptureError(
                    f"fields has {name}, which is no name of ours{did_you_mean(name, known)}. Correct it, "
                    "or leave it out to keep its column as an extra."
                )
            if isinstance(given, list) and target[1] > 0 and len(given) != target[1]:
                raise CaptureError(
                    f"fields gives {len(given)} columns for {name}, which takes {target[1]}. Correct it."
                )

    def check(self) -> None:
        """Once every row has been seen."""
        if self._unseen and self._columns:
            raise missing_column(self._spec, min(self._unseen), list(self._columns))

    def __call__(self, row: Row, tick: int) -> Row:
        if self._unseen and len(self._columns) < 1000:
            self._columns |= dict.fromkeys(row)
        used: list[tuple[Any, Any]] = []
        values = {name: self._read(row, given, name, used) for name, given in self._spec.fields.items()}
        # Steps are read by the column. Here they only leave the row, so as not to be extras too.
        values = {name: value for name, value in values.items() if _bare(name) not in STEP_FIELDS}
        for holder, place in used:
            if isinstance(holder, dict):
                holder.pop(place, None)
        # A column that has one of our own names needs no entry in `fields`.
        values = {
            name: row.pop(name)
            for name in list(row)
            if ("." in name or name not in _OF_TICK or name == "timestamp") and _target(name)
        } | values
        for name, value in values.items():
            path, numbers = _target(name) or ((), 0)
            # An empty cell of keys says that none is down.
            value = [] if value is None and numbers == _KEYS else self._checked(value, name, numbers, tick)
            if value is not None:
                self._set(row, path, value)
        return self._timed(row, tick)

    def _read(self, row: Row, given: Any, name: str, used: list[tuple[Any, Any]]) -> Any:
        if isinstance(given, list):
            values = [self._read(row, part, "", used) for part in given]
            is_keys = bare(name) in ("input.keys", "input.presses")
            return (
                {str(part).rpartition(".")[2]: value for part, value in zip(given, values, strict=True)}
                if is_keys
                else values
            )
        if isinstance(given, dict):
            return given.get("constant", given.get("value"))
        if not isinstance(given, str):
            return given
        if (found := _find(row, given)) is None:
            return None
        self._unseen.discard(given)
        used.append(found)
        return found[0][found[1]]

    def _checked(self, value: Any, name: str, numbers: int, tick: int) -> Any:
        if value is None or numbers <= 0:
            return value
        if isinstance(value, dict) and value.keys() >= set(letters := "xyzw"[:numbers]):
            value = [value[letter] for letter in letters]
        parts = value if isinstance(value, list) else [value]
        is_id = name.endswith(("_id", "stage", "tracking"))
        for part in parts:
            is_number = type(part) in (int, float) or (type(part) is str and not math.isnan(as_number(part)))
            if (
                len(parts) != numbers
                or not (part is None or is_number)
                or (is_id and as_number(part) % 1 > 0)
            ):
                wanted = f"{numbers} numbers" if numbers > 1 else "a whole number" if is_id else "a number"
                raise CaptureError(
                    f"{self._spec.log}, row {tick + 1:,}: {name} is {str(value)[:60]!r}, but must be "
                    f"{wanted}. Correct that row, or fields."
                )
        return parts if numbers > 1 else parts[0]

    def _set(self, row: Row, path: tuple[str | int, ...], value: Any) -> None:
        spec, field = self._spec, path[-1]
        to_radians = math.pi / 180 if spec.angle_unit == "degrees" else 1
        if field == "euler" and path[0] != "input":
            angles = [as_number(angle) * to_radians for angle in value]
            path, value = (*path[:-1], "rot"), euler_quaternion(angles, spec.axes, spec.euler_order)
        elif field in ("fov_x", "fov_y") and path[0] == "camera":
            height, width = self._picture_size()
            half_angle = as_number(value) * to_radians / 2
            focal = (
                (width if field == "fov_x" else height) / 2 / math.tan(half_angle)
                if 0 < half_angle < math.pi / 2
                else math.nan
            )
            path, value = ("camera", "K"), [focal, focal, width / 2, height / 2]
        _put(row, path, value)

    def _timed(self, row: Row, tick: int) -> Row:
        given = row.pop("timestamp", row.get("timestamp_ms"))
        if self._is_timed is None:
            is_named = any(bare(name).startswith("timestamp") for name in self._spec.fields)
            self._is_timed = is_named or given is not None or self._spec.sync != "index"
            # `"timestamp": false` is for a log whose clock is not the game's.
            self._is_timed &= self._spec.fields.get("timestamp") is not False
        if not self._is_timed:
            row["timestamp_ms"] = tick * 1000 / self._spec.fps
        elif given is not None:
            time = time_ms(given, self._spec.time_unit)
            row["timestamp_ms"] = given if time is None else time
        return row
