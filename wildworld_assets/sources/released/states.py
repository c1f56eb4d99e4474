"""state.csv and skeleton.npz as rows of `engine_states`, a column at a time. Nothing is ever unpickled."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import IO, Any, BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.config.limits import MAX_SKELETON_BYTES, LimitError, mebibytes
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.capture import STATE_FILE
from wildworld_assets.sources.logs.csv_cells import TICK_TITLES as TICK_TITLES
from wildworld_assets.sources.logs.csv_cells import Sheet
from wildworld_assets.sources.logs.engine_log import MAX_TICKS, MAX_TIME_US
from wildworld_assets.sources.logs.state_columns import MAX_ENTITIES, MAX_JOINTS, RELEASED_ATTRIBUTES
from wildworld_assets.sources.released.layout import SKELETON_FILE
from wildworld_assets.sources.values import TIME_UNITS, nested
from wildworld_assets.tables.curation import ACTION_COLUMNS, ENGINE_STATES
from wildworld_assets.wording import meant_by

Joints = NDArray[np.float32]
Skeletons = dict[tuple[str, int], dict[int | None, Joints]]
"""By kind (`m` monster, `n` character, `w` its weapon, `x` a monster's) and the entity's index, then by its type id."""
_KEY = re.compile(r"([mnwx])(\d{1,9})_(?:(-?\d{1,19})(?:\.0)?|nan|None)\.npy")
ID_FIELDS = ("type_id", "member_id", "weapon_id", "motion_bank_id", "motion_id")
NUMBER_FIELDS = ("motion_frame", "hp", "max_hp")
VECTOR_FIELDS = {"pos": 3, "rot": 4}
CAMERA_FIELDS = {"K": 4, "pos": 3, "rot": 4}
SKELETON_KINDS = {
    "npc": {"joints": "n", "weapon_joints": "w"},
    "monster": {"joints": "m", "weapon_joints": "x"},
}
_ENTITY_TITLE = re.compile(r"(npc|monster)\.list\.(\d{1,9})\.(.+)", re.DOTALL)
_DECLARED = {*ID_FIELDS, *NUMBER_FIELDS, *VECTOR_FIELDS, "cond"}
_SCHEMA = ENGINE_STATES.arrow_schema
_ENTITY, _EXTRA = _SCHEMA.field("npcs").type.value_type, _SCHEMA.field("extra").type.value_type
Flags = NDArray[np.bool_]


def skeleton_key(kind: str, index: int, type_id: int | None) -> str:
    """The name of an entity's array in skeleton.npz."""
    return f"{kind}{index}_{'nan' if type_id is None else type_id}"


def _read_joints(member: IO[bytes], key: str, rows: int) -> Joints:
    """The header is judged first, since it says how much memory to take."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(member)
    if dtype.kind not in "fiu" or len(shape) != 3 or shape[2] != 3:
        held = "Python objects, which are never unpickled" if dtype.hasobject else f"{dtype} of shape {shape}"
        raise CaptureError(f"{key} in {SKELETON_FILE} holds {held}. Save it as float32 (frames, joints, 3).")
    if shape[0] != rows:
        raise CaptureError(
            f"{key} in {SKELETON_FILE} has {shape[0]:,} frames, but {STATE_FILE} has {rows:,} rows. "
            f"Delete any row of totals or units from {STATE_FILE}, or download the sample again."
        )
    if shape[1] > MAX_JOINTS:
        raise LimitError(f"{key} in {SKELETON_FILE}", f"{MAX_JOINTS:,} joints in an entity")
    member.seek(0)
    with np.errstate(over="ignore"):
        joints: Joints = npy.read_array(member, allow_pickle=False).astype(np.float32)
    joints[np.isinf(joints)] = np.nan
    return joints


def read_skeletons(file: BinaryIO, rows: int) -> Skeletons:
    """The arrays of skeleton.npz, each checked to have `rows` frames."""
    skeletons: Skeletons = {}
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_SKELETON_BYTES:
                raise LimitError(SKELETON_FILE, f"{mebibytes(MAX_SKELETON_BYTES)} unpacked")
            for key in filter(None, map(_KEY.fullmatch, archive.namelist())):
                with archive.open(key[0]) as member:
                    joints = _read_joints(member, key[0].removesuffix(".npy"), rows)
                skeletons.setdefault((key[1], int(key[2])), {})[int(key[3]) if key[3] else None] = joints
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as error:
        raise CaptureError(
            f"{SKELETON_FILE} is damaged or is no NumPy archive. Download it again, or remove it to do without."
        ) from error
    return skeletons


def _arrow(values: pl.Series | NDArray[Any]) -> pa.Array:
    if isinstance(values, pl.Series):
        return values.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[-1])


def _lists(columns: Sequence[pa.Array], present: Sequence[Flags], rows: int, item: pa.DataType) -> pa.Array:
    """A list per row, of the columns' items that are present in it."""
    flags = np.array(present, bool).reshape(len(columns), rows)
    row, column = np.nonzero(flags.T)
    items = pa.concat_arrays([pa.array([], item), *(values.cast(item) for values in columns)])
    return nested(items.take(column * rows + row), flags.sum(axis=0))


def _extras(sheet: Sheet, titles: dict[str, str]) -> pa.Array:
    """`titles` gives each field's column."""
    entries, present = [], []
    for name, title in titles.items():
        value, text = sheet.anything(title)
        parts = [pa.repeat(name, sheet.rows), _arrow(value), _arrow(text)]
        entries.append(pa.StructArray.from_arrays(parts, ["name", "value", "text"]))
        present.append((value.is_not_null() | text.is_not_null()).to_numpy())
    return _lists(entries, present, sheet.rows, _EXTRA)


def _joints(by_type: dict[int | None, Joints], type_ids: pl.Series) -> pa.Array:
    """A place in the list may be taken by several types in turn, each with an array of its own."""
    skeletons = list(by_type.values())
    choice = np.full(len(type_ids), -1)
    known = [~np.isnan(joints).all(axis=(1, 2)) for joints in skeletons]
    is_own = [type_ids.eq_missing(type_id).to_numpy() for type_id in by_type]
    # A key's id need not be the row's: a weapon's may be numbered otherwise.
    has_own = np.any(is_own, axis=0)
    for number in range(len(skeletons)):
        choice[known[number] & (is_own[number] | ~has_own)] = number
    lengths = np.array([*(joints.shape[1] for joints in skeletons), 0])[choice]
    flat, starts = np.empty((lengths.sum(), 3), np.float32), np.cumsum(lengths) - lengths
    for number, joints in enumerate(skeletons):
        flat[starts[choice == number, None] + np.arange(joints.shape[1])] = joints[choice == number]
    return nested(_arrow(flat), lengths)


@dataclass(frozen=True)
class _Slot:
    """One index of `npc.list` or `monster.list`, over all rows."""

    entities: pa.StructArray
    is_typed: Flags
    has_values: Flags


def _slot(sheet: Sheet, kind: str, index: int, titles: dict[str, str], skeletons: Skeletons) -> _Slot:
    scalars = {name: sheet.ids(titles.get(name, "")) for name in ID_FIELDS}
    scalars |= {name: sheet.numbers(titles.get(name, "")) for name in NUMBER_FIELDS}
    vectors = {name: sheet.vectors(titles.get(name, ""), size) for name, size in VECTOR_FIELDS.items()}
    fields = {name: _arrow(values) for name, values in scalars.items()}
    fields |= {name: _arrow(values) for name, values in vectors.items()}
    fields["cond"] = _arrow(sheet.texts(titles.get("cond", "")))
    for name, owner in (("joints", "type_id"), ("weapon_joints", "weapon_id")):
        fields[name] = _joints(skeletons.get((SKELETON_KINDS[kind][name], index), {}), scalars[owner])
    fields["extra"] = _extras(sheet, {name: title for name, title in titles.items() if name not in _DECLARED})
    known = [values.is_not_null().to_numpy() for values in scalars.values()]
    known += [np.isfinite(vectors["pos"]).sum(axis=1) > 0, np.array(fields["joints"].value_lengths()) > 0]
    entities = pa.StructArray.from_arrays([fields[name] for name in _ENTITY.names], _ENTITY.names)
    return _Slot(entities, known[0], np.any(known, axis=0))


def _entities(sheet: Sheet, kind: str, skeletons: Skeletons) -> pa.Array:
    """An entity with no type is absent, unless the count says that there are more than those with one."""
    titles: dict[int, dict[str, str]] = {}
    for title in filter(None, map(_ENTITY_TITLE.fullmatch, sheet.titles)):
        if title[1] == kind:
            titles.setdefault(int(title[2]), {})[title[3]] = title[0]
    if len(titles) > MAX_ENTITIES:
        raise LimitError(sheet.name, f"{MAX_ENTITIES} entities in a tick")
    slots = [_slot(sheet, kind, index, titles[index], skeletons) for index in sorted(titles)]
    counts = sheet.ids(f"{kind}.count").fill_null(0).to_numpy()
    untyped = counts > sum(slot.is_typed.astype(int) for slot in slots)
    present = [
        slot.is_typed | (slot.has_values & untyped & (place < counts)) for place, slot in enumerate(slots)
    ]
    return _lists([slot.entities for slot in slots], present, sheet.rows, _ENTITY)


def _own_times_us(sheet: Sheet, fps: float) -> NDArray[np.float64] | str | None:
    """An export's own times, or why they will not do. The release has none."""
    given = sheet.numbers("timestamp_ms").to_numpy() * 1000
    if np.isnan(given).all():
        return None
    if np.isnan(given).any() or (np.diff(given) <= 0).any():
        return "is not always known and rising, as after a spreadsheet has rounded it"
    periods = float(np.median(np.diff(given))) * fps / 1e6 if sheet.rows > 1 else 1
    if unit := next((unit for unit, per_ms in TIME_UNITS.items() if 0.1 < periods / per_ms < 10), None):
        return f"seems to be in {unit}"
    return given if (np.abs(given) < MAX_TIME_US).all() else "is too large to be milliseconds"


def _times_us(sheet: Sheet, fps: float) -> NDArray[np.int64]:
    given = _own_times_us(sheet, fps)
    return np.rint(given if isinstance(given, np.ndarray) else np.arange(sheet.rows) * 1e6 / fps).astype(
        np.int64
    )


def sheet_warnings(sheet: Sheet, fps: float) -> list[str]:
    """Of likely typos in the sheet's titles, and of times that do not fit `fps`."""
    typos = {
        title: meant_by(title, set(TICK_TITLES) - {*sheet.titles})
        for title in sheet.titles
        if ".list." not in title and title not in TICK_TITLES
    }
    for prefix, titles in groupby(
        sorted(filter(_ENTITY_TITLE.fullmatch, sheet.titles)), lambda title: title.rpartition(".")[0]
    ):
        fields = {title.rpartition(".")[2] for title in titles}
        for field in sorted(fields - _DECLARED - RELEASED_ATTRIBUTES):
            typos[f"{prefix}.{field}"] = (
                meant := meant_by(field, _DECLARED - fields)
            ) and f"{prefix}.{meant}"
    warnings = [
        f"The column {title} in {sheet.name} is kept only as an extra. Did you mean {meant}?"
        for title, meant in typos.items()
        if meant
    ]
    if isinstance(fault := _own_times_us(sheet, fps), str):
        warnings.append(f"timestamp_ms in {sheet.name} {fault}, so row k is timed at k / fps instead.")
    return warnings


def _owners(lists: pa.Array) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(lists)), lists.value_lengths())


def _player_columns(npcs: pa.Array, tracking: pl.Series) -> dict[str, pa.Array]:
    entities, rows = npcs.flatten(), _owners(npcs)
    tracked = tracking.gather(rows)
    matches = (
        (tracked.is_null() | (pl.Series(entities.field("member_id")) == tracked)).fill_null(False).arg_true()
    )
    entries = np.full(len(npcs), -1)
    with_player, first = np.unique(rows[matches], return_index=True)
    entries[with_player] = matches.to_numpy()[first]
    positions = np.vstack([np.array(entities.field("pos").flatten()).reshape(-1, 3), np.full(3, np.nan)])
    return {
        "player": pa.array(entries - np.array(npcs.offsets[:-1]), mask=entries < 0),
        "player_pos": _arrow(positions[entries]),
        **{name: entities.field(name).take(pa.array(entries, mask=entries < 0)) for name in ACTION_COLUMNS},
    }


def _modes(monsters: pa.Array, player_pos: pa.Array, combat_distance: float) -> pa.Array:
    rows = _owners(monsters)
    here, there = (
        np.array(p.flatten()).reshape(-1, 3) for p in (player_pos, monsters.flatten().field("pos"))
    )
    distances = np.linalg.norm(there - here[rows], axis=1)
    near, unknown = (
        np.isin(np.arange(len(here)), rows[flags])
        for flags in (distances <= combat_distance, np.isnan(distances))
    )
    return pa.array(np.where(near, "combat", "travel"), mask=unknown & ~near)


def check_rows(sheet: Sheet) -> None:
    """Raises CaptureError for a sheet with no rows, or too many."""
    if not sheet.rows:
        raise CaptureError(f"{sheet.name} has a header and no rows. Download or copy it again.")
    if sheet.rows > MAX_TICKS:
        raise LimitError(sheet.name, f"{MAX_TICKS:,} ticks")


def released_states(
    sheet: Sheet,
    skeletons: Skeletons,
    *,
    fps: float,
    combat_distance: float,
    steps: Mapping[str, pl.Series] | None = None,
) -> pa.Table:
    """Row k is tick k. With no `mode` column, it is combat while a monster is within `combat_distance`.

    `steps` are further columns that have been read already.
    """
    steps = steps or {}
    npcs, monsters = (_entities(sheet, kind, skeletons) for kind in SKELETON_KINDS)
    tracking = sheet.ids("npc.tracking")
    player = _player_columns(npcs, tracking)
    others = [
        title
        for title in sheet.titles
        if title not in (*TICK_TITLES, *steps) and not _ENTITY_TITLE.fullmatch(title)
    ]
    has_mode = "mode" in sheet.titles
    return pa.table(
        {
            "tick": np.arange(sheet.rows),
            "tick_us": _times_us(sheet, fps),
            "stage": _arrow(sheet.ids("stage")),
            "mode": _arrow(sheet.texts("mode").str.strip_chars().str.to_lowercase())
            if has_mode
            else _modes(monsters, player["player_pos"], combat_distance),
            **{
                f"camera_{name}": _arrow(sheet.vectors(f"camera.{name}", n))
                for name, n in CAMERA_FIELDS.items()
            },
            "tracking": _arrow(tracking),
            **player,
            "npcs": npcs,
            "monsters": monsters,
            "extra": _extras(sheet, {title: title for title in others}),
            **{name: _arrow(values) for name, values in steps.items()},
        }
    )
