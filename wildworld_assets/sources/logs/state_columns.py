"""Parsed log lines as rows of `engine_states`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wildworld_assets.config.limits import LimitError
from wildworld_assets.sources.values import (
    POINT_BYTES,
    ExtraFields,
    as_id,
    ids,
    nested,
    numbers,
    pack_points,
    points,
    texts,
    vectors,
)
from wildworld_assets.tables.curation import ENTITY
from wildworld_assets.wording import meant_by

MAX_ENTITIES = 256
MAX_JOINTS = 1024

Fields = dict[str, Any]

_ENTITY_FIELDS = {field.name for field in ENTITY.fields} - {"extra"}
_PARTS = {"camera": {"K", "pos", "rot"}, "npc": {"tracking", "list"}, "monster": {"list"}}
_SKELETONS = ("joints", "weapon_joints")
_TICK_FIELDS = {"timestamp_ms", "stage", "mode", *_PARTS}


RELEASED_ATTRIBUTES = {"count", "red_hp", "max_sp"}
"""Fields of the released dataset that we do not declare, and that look like some which we do."""
_KEYS_COMPARED = 200


class Tick(NamedTuple):
    number: int
    time_us: int
    state: Fields


def _part(state: Fields, name: str) -> Fields:
    part = state.get(name)
    return part if isinstance(part, dict) else {}


def _entities(state: Fields, kind: str) -> list[Fields]:
    entries = _part(state, kind).get("list")
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _mode(state: Fields) -> str | None:
    mode = state.get("mode")
    return (mode.strip().lower() or None) if isinstance(mode, str) else None


def _player_place(npcs: list[Fields], tracking: int | None) -> int | None:
    if tracking is None:
        return 0 if npcs else None
    return next((place for place, npc in enumerate(npcs) if as_id(npc.get("member_id")) == tracking), None)


def _blank_booleans(fields: Fields, names: Iterable[str], prefix: str) -> Iterator[str]:
    for name in names:
        value = fields.get(name)
        points = value if name in _SKELETONS and type(value) is list else [value]
        for place, point in enumerate(points):
            if type(point) is bool or (type(point) is list and bool in map(type, point)):
                points[place] = None
                fields[name] = points if points is value else None
                yield prefix + name


def blank_booleans(state: Fields) -> list[str]:
    """Makes unknown each number or vector that holds true or false, and gives their names."""
    found = [
        *_blank_booleans(state, ["stage"], ""),
        *_blank_booleans(_part(state, "camera"), _PARTS["camera"], "camera."),
    ]
    for kind in ("npc", "monster"):
        for entity in _entities(state, kind):
            found += _blank_booleans(entity, _ENTITY_FIELDS, f"{kind}.list.")
    return found


def key_typos(states: Iterable[Fields]) -> dict[str, str]:
    """Undeclared keys that are close to a declared one which is absent, each with that one."""
    levels: dict[str, tuple[set[str], set[str]]] = {}
    for state in states:
        parts = [
            ("", state, _TICK_FIELDS),
            *((f"{n}.", _part(state, n), known) for n, known in _PARTS.items()),
        ]
        parts += [(f"{k}.list.", e, _ENTITY_FIELDS) for k in ("npc", "monster") for e in _entities(state, k)]
        for prefix, fields, known in parts:
            levels.setdefault(prefix, (set(), known))[0].update(fields)
    return {
        prefix + key: prefix + meant
        for prefix, (keys, known) in levels.items()
        for key in sorted(keys - known - RELEASED_ATTRIBUTES)[:_KEYS_COMPARED]
        if (meant := meant_by(key, known - keys))
    }


def _packed(joints: Any) -> bytes:
    return joints if type(joints) is bytes else pack_points(joints) if type(joints) is list else b""


def pack_skeletons(state: Fields) -> None:
    """Joints are most of a line, and cost half as much to convert while they are in the CPU's cache."""
    for entity in _entities(state, "npc") + _entities(state, "monster"):
        for field in _SKELETONS:
            if field in entity:
                entity[field] = _packed(entity[field])


def _joints(entities: list[Fields], field: str, file: str) -> pa.Array:
    skeletons = [_packed(entity.get(field)) for entity in entities]
    counts = [len(skeleton) // POINT_BYTES for skeleton in skeletons]
    if max(counts, default=0) > MAX_JOINTS:
        raise LimitError(f"a skeleton in {file}", f"{MAX_JOINTS:,} joints in an entity")
    return nested(points(b"".join(skeletons)), counts)


def _entity_column(per_tick: list[list[Fields]], file: str) -> pa.Array:
    entities = list(chain.from_iterable(per_tick))
    extra = ExtraFields()
    for entity in entities:
        extra.add(entity, _ENTITY_FIELDS)
        extra.end_row()

    def field(name: str) -> list[Any]:
        return [entity.get(name) for entity in entities]

    columns = {
        **{
            name: ids(field(name))
            for name in ("type_id", "member_id", "weapon_id", "motion_bank_id", "motion_id")
        },
        **{name: numbers(field(name)) for name in ("motion_frame", "hp", "max_hp")},
        "cond": texts(field("cond")),
        "pos": vectors(field("pos"), 3),
        "rot": vectors(field("rot"), 4),
        **{name: _joints(entities, name, file) for name in _SKELETONS},
        "extra": extra.column(),
    }
    return nested(pa.StructArray.from_arrays(list(columns.values()), list(columns)), map(len, per_tick))


def _tick_extras(states: list[Fields]) -> pa.Array:
    extra = ExtraFields()
    for state in states:
        extra.add(state, _TICK_FIELDS)
        for name, declared in _PARTS.items():
            extra.add(_part(state, name), declared, f"{name}.")
        extra.end_row()
    return extra.column()


def state_columns(ticks: Sequence[Tick], file: str) -> pa.Table:
    """These ticks as rows of `engine_states`. `file` names the log in errors."""
    states = [tick.state for tick in ticks]
    cameras = [_part(state, "camera") for state in states]
    npcs = [_entities(state, "npc") for state in states]
    monsters = [_entities(state, "monster") for state in states]
    for tick, characters, beasts in zip(ticks, npcs, monsters, strict=True):
        if len(characters) + len(beasts) > MAX_ENTITIES:
            raise LimitError(f"tick {tick.number} of {file}", f"{MAX_ENTITIES} entities in a tick")
    tracking = [as_id(_part(state, "npc").get("tracking")) for state in states]
    places = list(map(_player_place, npcs, tracking))
    players = [{} if place is None else entries[place] for entries, place in zip(npcs, places, strict=True)]
    return pa.table(
        {
            "tick": ids(tick.number for tick in ticks),
            "tick_us": ids(tick.time_us for tick in ticks),
            "stage": ids(state.get("stage") for state in states),
            "mode": texts(map(_mode, states)),
            "camera_K": vectors([camera.get("K") for camera in cameras], 4),
            "camera_pos": vectors([camera.get("pos") for camera in cameras], 3),
            "camera_rot": vectors([camera.get("rot") for camera in cameras], 4),
            "tracking": ids(tracking),
            "player": ids(places),
            "player_pos": vectors([player.get("pos") for player in players], 3),
            **{
                name: ids(player.get(name) for player in players)
                for name in ("weapon_id", "motion_bank_id", "motion_id")
            },
            "npcs": _entity_column(npcs, file),
            "monsters": _entity_column(monsters, file),
            "extra": _tick_extras(states),
        }
    )


def blank_states(
    ticks: NDArray[np.int64], times_us: NDArray[np.int64], extras: pa.Array | None = None
) -> pa.Table:
    """Rows of `engine_states` of which nothing else is known."""
    rows = state_columns([Tick(0, 0, {})], "").take(np.zeros(len(ticks), np.intp))
    given = {"tick": pa.array(ticks), "tick_us": pa.array(times_us), "extra": extras}
    return pa.table(
        {name: rows[name] if given.get(name) is None else given[name] for name in rows.column_names}
    )


def most_joints(rows: Any) -> dict[str, int]:
    """The largest skeletons in some rows of `engine_states`."""
    entities = [pc.list_flatten(rows[kind]) for kind in ("npcs", "monsters")]
    return {
        f"max_{name}": max(
            pc.max(pc.list_value_length(pc.struct_field(e, name))).as_py() or 0 for e in entities
        )
        for name in ("joints", "weapon_joints")
    }
