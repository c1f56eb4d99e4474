"""One kept sample, written in the released dataset's layout."""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.curation.extras import column_name
from wildworld_assets.curation.kept_frames import ACTION
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.engine.output import Output
from wildworld_assets.exports.export_folder import ExportFolder, Metadata
from wildworld_assets.sources.capture import RGB_FILE, STATE_FILE
from wildworld_assets.sources.logs.csv_cells import TICK_TITLES, as_cells
from wildworld_assets.sources.released.layout import DEPTH_FILE, INPUTS_FILE, SAMPLE_FILE, SKELETON_FILE
from wildworld_assets.sources.released.states import CAMERA_FIELDS, SKELETON_KINDS, Joints, skeleton_key
from wildworld_assets.sources.released.steps import ExportedSteps
from wildworld_assets.storage.documents import encode_document
from wildworld_assets.tables.curation import ENTITY
from wildworld_assets.video.cutting import cut

_UNKNOWN = "nan"
_MOTION = ("pos", "rot", "motion_bank_id", "motion_id", "motion_frame", "hp", "max_hp")
_ATTRIBUTES = (
    "red_hp",
    "sp",
    "max_sp",
    "atk",
    "wp_atk",
    "attr",
    "wp_attr",
    "crit_rate",
    "crit_atk_rate",
    "def",
)
_RESISTANCES = tuple(f"resist_{element}" for element in ("fire", "water", "ice", "elec", "dragon"))
# Scripts written for the release ask for these columns, so they are there even if nothing is known.
_RELEASED_FIELDS = {
    "npc": ("type_id", "member_id", "weapon_id", *_MOTION, *_ATTRIBUTES, *_RESISTANCES),
    "monster": ("type_id", *_MOTION, "cond"),
}
_PLAIN_FIELDS = [field.name for field in ENTITY.fields if not isinstance(field.dtype, pl.List)]
RELEASE_FOLDER = "release"
CAPTIONS_FILE, SOURCE_FRAMES_FILE = "captions.json", "source_frames.csv"
RELEASE_FILES = (
    RGB_FILE,
    DEPTH_FILE,
    STATE_FILE,
    SKELETON_FILE,
    CAPTIONS_FILE,
    SOURCE_FRAMES_FILE,
    SAMPLE_FILE,
    INPUTS_FILE,
)
_VIDEO_FILES = {"rgb": RGB_FILE, "depth": DEPTH_FILE}


def _tuples(lists: pl.Expr) -> pl.Expr:
    numbers = lists.cast(pl.List(pl.String)).list.join(", ").str.replace_all("NaN", _UNKNOWN, literal=True)
    return "(" + numbers + ")"


def _cells(values: pl.Series) -> pl.Series:
    if isinstance(values.dtype, pl.Array):
        absent = f"({', '.join([_UNKNOWN] * values.dtype.size)})"
        return pl.select(_tuples(pl.lit(values).arr.to_list()).fill_null(absent)).to_series()
    return pl.select(as_cells(pl.lit(values))).to_series() if values.dtype == pl.String else values


def _extra_cells(extras: pl.Series) -> dict[str, pl.Series]:
    rows = pl.DataFrame({"entry": extras}).with_row_index("row")
    entries = rows.filter(pl.col("entry").list.len() > 0).explode("entry").unnest("entry")
    value, columns = pl.col("value"), {}
    is_scalar = (value.list.len() == 1) & value.list.first().is_finite()
    for (name,), mine in entries.partition_by("name", as_dict=True).items():
        cell: pl.Expr = value.list.first()
        if not mine.select(is_scalar.fill_null(False).all()).item():
            cell = pl.when(is_scalar).then(cell.cast(pl.String)).otherwise(_tuples(value))
            cell = cell.fill_null(as_cells(pl.col("text")))
        cells = mine.unique("row", keep="last").select("row", cell=cell)
        columns[name] = rows.select("row").join(cells, on="row", how="left", maintain_order="left")["cell"]
    return columns


def _slots(states: pl.DataFrame, kind: str) -> Iterator[tuple[int, pl.DataFrame]]:
    """The entities at each index of a list, from 1, with null rows where the list is shorter."""
    lists = states[f"{kind}s"]
    for index in range(max(1, *lists.list.len().unique())):
        yield index + 1, lists.list.get(index, null_on_oob=True).struct.unnest()


def _entity_cells(states: pl.DataFrame, kind: str) -> dict[str, pl.Series]:
    columns: dict[str, pl.Series] = {}
    for index, entities in _slots(states, kind):
        cells = dict.fromkeys(
            _RELEASED_FIELDS[kind], pl.repeat(None, states.height, dtype=pl.String, eager=True)
        )
        cells |= _extra_cells(entities["extra"])
        cells |= {
            name: _cells(entities[name]) for name in _PLAIN_FIELDS if name in cells or entities[name].count()
        }
        columns |= {f"{kind}.list.{index}.{name}": values for name, values in cells.items()}
    return columns


def _step_cells(states: pl.DataFrame, steps: ExportedSteps) -> dict[str, pl.Series]:
    def cells(name: str) -> pl.Series:
        values, space = states[name], steps.action_space
        if name != "action" or space is None:
            return values.cast(pl.Int8) if values.dtype == pl.Boolean else _cells(values)
        values = values.cast(pl.List(pl.Int64 if space.array_type == "int64" else pl.Float64))
        return pl.select(_tuples(pl.lit(values))).to_series() if space.shape else values.list.first()

    return {name: cells(name) for name in steps.columns}


def write_state_csv(states: pl.DataFrame, path: Path, steps: ExportedSteps | None = None) -> None:
    """Writes rows of `engine_states` to `path`. The release's columns come first, then those that it lacks."""
    extras = _extra_cells(states["extra"])
    columns = {
        **{f"camera.{name}": _cells(states[f"camera_{name}"]) for name in CAMERA_FIELDS},
        "npc.count": states["npcs"].list.len(),
        "npc.tracking": states["tracking"],
        **_entity_cells(states, "npc"),
        "monster.count": states["monsters"].list.len(),
        **_entity_cells(states, "monster"),
        "timestamp_ms": pl.Series(states["tick_us"].to_numpy() / 1000),
        "stage": states["stage"],
        "mode": _cells(states["mode"]),
    }
    if steps:
        columns |= _step_cells(states, steps)
        extras = {column_name(name, steps.columns): cells for name, cells in extras.items()}
    columns |= {
        name: cells for name, cells in extras.items() if name not in TICK_TITLES and name not in columns
    }
    titles = _cells(pl.Series(list(columns)))
    pl.DataFrame(dict(zip(titles, columns.values(), strict=True))).write_csv(path, null_value=_UNKNOWN)


def _joint_arrays(skeletons: pl.Series, type_ids: pl.Series) -> Iterator[tuple[int | None, Joints]]:
    rows = pl.DataFrame({"joints": skeletons, "type_id": type_ids}).with_row_index("row")
    rows = rows.with_columns(count=pl.col("joints").list.len().cast(pl.Int64)).filter(pl.col("count") > 0)
    for (type_id,), mine in rows.partition_by("type_id", as_dict=True).items():
        counts = mine["count"].to_numpy()
        filled = np.zeros((len(skeletons), counts.max()), bool)
        filled[mine["row"]] = np.arange(counts.max()) < counts[:, None]
        joints = np.full((*filled.shape, 3), np.nan, np.float32)
        joints[filled] = mine["joints"].explode().to_numpy()
        yield type_id, joints


def write_skeletons(states: pl.DataFrame, path: Path) -> None:
    """Writes the joints in rows of `engine_states` to `path`, as an .npz.

    An array has every frame, and is NaN in those where another entity or none has its index.
    """
    arrays = {
        skeleton_key(letters[field], index, type_id): joints
        for kind, letters in SKELETON_KINDS.items()
        for index, entities in _slots(states, kind)
        for field, owner in (("joints", "type_id"), ("weapon_joints", "weapon_id"))
        for type_id, joints in _joint_arrays(entities[field], entities[owner])
    }
    # The quickest level shrinks the stretches of NaN, and no level does much for the coordinates.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, joints in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, joints, allow_pickle=False)


def _events(row: dict[str, Any], first_us: int, end_us: int) -> Iterator[tuple[int, dict[str, Any]]]:
    kind, name, start_us = row["kind"], row["name"], max(row["start_us"], first_us)
    if kind in ("mouse", "wheel"):
        yield start_us, {kind: [row["x"], row["y"]] if kind == "mouse" else row["x"]}
    elif row["end_us"] > first_us or row["start_us"] == first_us:
        is_press = row["x"] and row["start_us"] >= first_us
        begins, ends = {
            "key": ({"down" if is_press else "held": name}, {"up": name}),
            "axis": ({"axes": {name: row["x"]}}, {"axes": {name: 0}}),
            "known": ({"known": True}, {"known": False}),
            "withheld": ({"typing": True}, {"typing": False}),
        }[kind]
        yield start_us, begins
        yield min(row["end_us"], end_us), ends


def write_events(rows: pa.Table, first_us: int, end_us: int, path: Path) -> None:
    """Rows of `player_inputs` as inputs.jsonl, on the clock of state.csv and at their own rate."""
    events = [event for row in rows.to_pylist() for event in _events(row, first_us, end_us)]
    with path.open("wb") as file:
        for time_us, event in sorted(events, key=lambda event: event[0]):
            file.write(
                orjson.dumps({"timestamp_ms": time_us / 1000, **event}, option=orjson.OPT_APPEND_NEWLINE)
            )


@dataclass(frozen=True)
class Fix:
    """A run is bringing an export in line with the dataset, though nobody has asked for that export."""

    why: str
    has_same_scan: bool
    """The videos are the same, even if their files were copied or touched."""


@dataclass(frozen=True)
class ExportSource:
    """A session, as both exports need it."""

    out: Output
    footage: SessionFootage
    versions: dict[str, str]
    """Of `rgb`, `depth` and `states`: each changes when what is exported from it would."""
    segments: pl.DataFrame
    """Its `segment_captions`."""
    advance: Callable[[int], None]
    """Hears of frames written, and may raise to stop the export."""
    encodes: bool = True
    """If not, only what costs no decoding is written, and a folder whose video is out of date is withdrawn."""
    fix: Fix | None = None

    def folder(self, key: str) -> ExportFolder:
        return ExportFolder(self.out, key, spares_edits=self.fix is not None)

    def withdraw(self, folder: ExportFolder, names: Iterable[str]) -> None:
        """In silence, if an export is about to make them again."""
        why = self.fix.why if self.fix else ""
        folder.withdraw(*names, why=why)
        folder.drop_if_empty(why)


def _video_origin(source: ExportSource, stream: str, ticks: NDArray[np.int64]) -> list[Any]:
    selection, fps = source.footage.selection(stream, ticks), source.footage.timeline(ticks).fps
    return [source.versions[stream], selection.crop, fps, [address.frame for address in selection.addresses]]


def _make_video(
    source: ExportSource, folder: ExportFolder, stream: str, ticks: NDArray[np.int64]
) -> Metadata:
    selection, fps = source.footage.selection(stream, ticks), source.footage.timeline(ticks).fps

    def write(path: Path) -> Metadata:
        if stream == "rgb":
            return asdict(cut(selection, path, fps=fps, advance=source.advance))
        return asdict(cut(selection, path, fps=fps, lossless=True, advance=lambda _: source.advance(0)))

    name = _VIDEO_FILES[stream]
    metadata = (
        folder.make(name, _video_origin(source, stream, ticks), write)
        if source.encodes
        else folder.keep(name)
    )
    return {"name": name, **metadata}


def _source_frames(footage: SessionFootage, ticks: NDArray[np.int64]) -> bytes:
    columns: dict[str, Any] = {"row": np.arange(len(ticks)), "tick": ticks}
    for stream in _VIDEO_FILES.keys() & footage.capture.spec.videos.keys():
        columns[f"{stream}_frame"] = [address.frame for address in footage.selection(stream, ticks).addresses]
    order = [name for name in ("row", "tick", "rgb_frame", "depth_frame") if name in columns]
    return pl.DataFrame(columns).select(order).write_csv().encode()


def _captions(source: ExportSource, sample: Metadata, ticks: NDArray[np.int64]) -> Metadata:
    segments = source.segments.filter(sample_id=sample["sample_id"])
    rows = {f"{end}_row": pl.Series(ticks.searchsorted(segments[f"{end}_tick"])) for end in ("first", "last")}
    named = ["action_name"] if source.footage.action_space else []
    segments = pl.DataFrame(rows).hstack(segments.select(*ACTION, *named, "caption", "source"))
    return {"caption": sample["caption"], "source": sample["source"], "segments": segments.to_dicts()}


def _steps(footage: SessionFootage) -> ExportedSteps | None:
    return ExportedSteps(fields=steps.fields, action_space=steps.space) if (steps := footage.steps) else None


def _states(footage: SessionFootage, ticks: NDArray[np.int64]) -> pl.DataFrame:
    """A frame's reward and `done` are those of its time, ticks without a frame included."""
    states = pl.DataFrame(footage.rows(ticks))
    outcomes = {name: pl.Series(values) for name, values in footage.outcomes(ticks).items()}
    if "reward" in outcomes:
        is_known = pl.col("reward").is_not_null() | (outcomes["reward"] != 0)
        return states.with_columns(reward=pl.when(is_known).then(outcomes["reward"]), done=outcomes["done"])
    return states.with_columns(**outcomes)


def _description(footage: SessionFootage, sample: Metadata, fps: float) -> Metadata:
    spec = footage.capture.spec
    return {
        **{name: sample[name] for name in ("sample_id", "session", "split", "frames", "derived_mode")},
        "depth_scale": footage.depth_scale,
        **spec.model_dump(include={"game", "view", "fps", "names", "skeleton_edges"}, exclude_none=True),
        "fps": fps,
        **({"frame_rate": "variable"} if spec.frames_stand else {}),
        **({"depth_curve": spec.depth.model_dump()["curve"]} if spec.depth and spec.depth.curve else {}),
        **({"steps": steps.model_dump(mode="json")} if (steps := _steps(footage)) else {}),
    }


def export_sample(source: ExportSource, sample: Metadata) -> Metadata | None:
    """Takes a row of `filtered_samples` with `caption`, `source`, `split` and `derived_mode`.

    Gives one of `release_samples`, with `is_final`. None if it had to be withdrawn.
    """
    footage = source.footage
    folder = source.folder(f"{RELEASE_FOLDER}/{sample['sample_id']}")
    ticks = footage.ticks_between(sample["first_tick"], sample["last_tick"])
    streams = [stream for stream in _VIDEO_FILES if stream in footage.capture.spec.videos]
    names = [_VIDEO_FILES[stream] for stream in streams]
    current = {
        _VIDEO_FILES[stream]
        for stream in streams
        if folder.holds(_VIDEO_FILES[stream], _video_origin(source, stream, ticks))
    }
    is_final = source.encodes or current == {*names}
    if RGB_FILE in current and source.fix and source.fix.has_same_scan and folder.files.get(DEPTH_FILE):
        current.add(DEPTH_FILE)
    made_from = [source.versions["states"], ticks.tolist(), *footage.rows_end(ticks)]
    # A folder counts as a sample while it has a state.csv, so that goes first and comes last.
    if not source.encodes and not current.issuperset(names):
        source.withdraw(folder, [name for name in (STATE_FILE, *RELEASE_FILES) if name not in current])
        return None
    if not folder.holds(STATE_FILE, made_from) and not folder.is_edited(STATE_FILE):
        folder.withdraw(STATE_FILE)
    videos = [_make_video(source, folder, stream, ticks) for stream in streams]
    folder.put(SOURCE_FRAMES_FILE, _source_frames(footage, ticks))
    folder.put(CAPTIONS_FILE, encode_document(_captions(source, sample, ticks), indent=True))
    folder.put(SAMPLE_FILE, encode_document(_description(footage, sample, footage.timeline(ticks).fps)))

    states = cache(lambda: _states(footage, ticks))
    folder.make(SKELETON_FILE, made_from, lambda path: write_skeletons(states(), path))
    if footage.input_names:
        first_us, end_us = footage.edges_us(ticks)[[0, -1]].tolist()
        folder.make(
            INPUTS_FILE,
            made_from,
            lambda path: write_events(footage.input_rows(first_us, end_us), first_us, end_us, path),
        )
    folder.make(STATE_FILE, made_from, lambda path: write_state_csv(states(), path, _steps(footage)))
    return sample | folder.finish(RELEASE_FILES) | {"videos": videos, "is_final": is_final}
