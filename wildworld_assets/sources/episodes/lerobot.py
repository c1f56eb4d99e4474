"""LeRobot datasets, v2 and v3. Those of v3 pack many episodes into each file, and are read where they are."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from wildworld_assets.config.limits import MAX_SHEET_BYTES, MAX_SHEET_CELLS, LimitError, mebibytes
from wildworld_assets.config.thresholds import Split
from wildworld_assets.errors import CaptureError
from wildworld_assets.hashing import digest
from wildworld_assets.plugins import source
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.episodes.base import (
    Episode,
    EpisodeSource,
    check_episode_count,
    chosen_pictures,
    index_document,
    index_errors,
    index_text,
)
from wildworld_assets.sources.logs.array_log import MOST_EXTRA_CELLS, LogTable, left_out_note
from wildworld_assets.sources.logs.engine_log import MAX_TICKS
from wildworld_assets.sources.pictures import Pictures, arrow_errors, arrow_values, rows_of
from wildworld_assets.wording import counted

Json = dict[str, Any]
_TOOL, _INFO = "LeRobot", "meta/info.json"
_SPLITS: dict[str, Split] = {"train": "train"}
_SPLITS |= dict.fromkeys(("test", "val", "valid", "validation", "eval"), "test")
_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_KNOWN, _TASK = "game.inputs_known", "task"
"""Our own export says at which frames the action is known."""
_PICTURES_AT_ONCE, _ROWS_AT_ONCE = 16, 2**16


@dataclass(frozen=True)
class _Details:
    features: Json
    tasks: Mapping[int, str]
    fps: float
    action: list[str]
    length: int = 0


def _filled(template: str, **values: int | str) -> str:
    """As `str.format` would, which could also be made to reach into attributes."""
    return re.sub(r"\{(\w+)(?::(0?\d?d))?\}", lambda part: format(values[part[1]], part[2] or ""), template)


def _lines(dataset: Capture, file: str) -> list[Json]:
    with index_errors(file, _TOOL):
        return [json.loads(line) for line in index_text(dataset, file).split("\n") if line.strip()]


def _rows(dataset: Capture, file: str) -> list[Json]:
    """Of a Parquet file of the metadata, without its statistics."""
    with dataset.open(file) as opened, arrow_errors(file):
        parquet = pq.ParquetFile(opened)
        check_episode_count(parquet.metadata.num_rows, file)
        titles = [title for title in parquet.schema_arrow.names if not title.startswith("stats/")]
        return list(parquet.read(titles, use_threads=False).to_pylist())


def _tasks(dataset: Capture, *, is_packed: bool) -> dict[int, str]:
    file = "meta/tasks.parquet" if is_packed else "meta/tasks.jsonl"
    rows = (_rows if is_packed else _lines)(dataset, file)
    with index_errors(file, _TOOL):
        # The text is pandas' index, which has a name only in later releases.
        return {row["task_index"]: str(row.get("task", row.get("__index_level_0__")) or "") for row in rows}


def _episode_rows(dataset: Capture, info: Json, *, is_packed: bool) -> list[Json]:
    if is_packed:
        files = (file for file in dataset.listing if re.fullmatch(r"meta/episodes/[^.]+\.parquet", file))
        rows = [row for file in sorted(files) for row in _rows(dataset, file)]
    else:
        rows = _lines(dataset, "meta/episodes.jsonl")
    check_episode_count(len(rows), _INFO)
    if len(distinct := {row["episode_index"] for row in rows}) < len(rows):
        raise CaptureError("meta/episodes lists an episode twice. Copy or download it again.")
    if len(distinct) < info.get("total_episodes", 0):
        raise CaptureError(
            f"{_INFO} counts {counted(info['total_episodes'], 'episode')}, but meta/episodes lists {len(rows):,}. "
            "Download the rest or, if you are writing it, call finalize()."
        )
    return rows


def _cameras(features: Json) -> list[str]:
    def is_depth(feature: Json) -> bool:
        about = feature.get("info") or feature.get("video_info") or {}
        return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))

    cameras = [key for key, of in features.items() if of["dtype"] in ("video", "image") and not is_depth(of)]
    if not cameras:
        raise CaptureError(f"{_INFO} has no feature of pictures. Give a dataset that has a camera.")
    return cameras


def _flat_names(names: Any) -> list[str]:
    """LeRobot's are a list, or lists under keys such as `motors`, or each name with its place."""
    if isinstance(names, dict):
        is_placed = all(isinstance(place, int) for place in names.values())
        names = sorted(names, key=names.__getitem__) if is_placed else list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flat_names(part)]
    return [] if names is None else [str(names)]


def _action_columns(features: Json) -> list[str]:
    whole: list[str] = [key for key in ("action", "actions") if key in features]
    return whole[:1] or [key for key in features if key.startswith(("action.", "actions."))]


def _action_keys(features: Json, columns: Sequence[str]) -> Json:
    """The description's keys that name the action."""
    names: list[str] = []
    for key in columns:
        feature, width = features[key], int(np.prod(features[key]["shape"]))
        own, part = _flat_names(feature.get("names")), key.partition(".")[2]
        if not part and width == 1 and "int" in feature["dtype"]:
            # An id. The names of the ids are only in our own export.
            about = feature.get("info") or {}
            if "ids" in about:
                return {"names": {"action": dict(zip(map(str, about["ids"]), about["names"], strict=True))}}
            return {"action_names": about.get("names")}
        if len(own) != width or len({name.strip().lower() for name in own} - {""}) != width:
            own = [f"{part or 'action'}_{place}" for place in range(min(width, MOST_EXTRA_CELLS))]
        elif part:
            own = [f"{part}.{name}" for name in own]
        names += [part] if part and width == 1 else own
    return {"action_names": names or None}


def _fields(features: Json, action: list[str]) -> Json:
    def present(*keys: str) -> list[str]:
        return [key for key in (*(f"next.{key}" for key in keys), *keys) if key in features]

    fields = {
        "action": action[0] if action in (["action"], ["actions"]) else action,
        "reward": next(iter(present("reward", "rewards")), None),
        "done": present("done", "terminated", "truncated"),
        "caption": _TASK,
    }
    return {name: given for name, given in fields.items() if given}


def _declared_splits(splits: Mapping[str, str]) -> list[tuple[range, Split]]:
    """Held-out ones first, so that an episode which is in two is not trained on."""
    declared = []
    for name, span in splits.items():
        first, _, end = span.partition(":")
        if split := _SPLITS.get(name.strip().lower()):
            declared.append((range(int(first or 0), int(end or 2**62)), split))
    return sorted(declared, key=lambda entry: entry[1] == "train")


def _files(info: Json, row: Json, camera: str, *, is_packed: bool) -> tuple[str, Json]:
    """An episode's log, and its `rgb`."""
    number, is_video = row["episode_index"], info["features"][camera]["dtype"] == "video"

    def path(template: str, part: str) -> str:
        place = (
            {key: row[f"{part}/{key}"] for key in ("chunk_index", "file_index")}
            if is_packed
            else {"episode_chunk": number // info["chunks_size"], "episode_index": number}
        )
        return _filled(info[template], video_key=camera, **place)

    log = path("data_path", "data")
    if not is_video:
        return log, {"file": log, "column": camera}
    rgb: Json = {"file": path("video_path", f"videos/{camera}")}
    if is_packed:
        start_s = row[f"videos/{camera}/from_timestamp"]
        rgb["span_s"] = [start_s, start_s + row["length"] / info["fps"]]
    return log, rgb


def _row_groups(parquet: pq.ParquetFile, episode: int) -> list[int]:
    """Those that may hold rows of the episode."""
    place = [column.path for column in parquet.schema].index("episode_index")
    groups = range(parquet.num_row_groups)
    bounds = (parquet.metadata.row_group(group).column(place).statistics for group in groups)
    return [
        group
        for group, of in zip(groups, bounds, strict=True)
        if not (of and of.has_min_max) or of.min <= episode <= of.max
    ]


@contextmanager
def _episode_batches(capture: Capture, titles: list[str], rows: int) -> Iterator[Iterator[pa.RecordBatch]]:
    """The episode's own rows of those of `titles` that its file has, `rows` at a time."""
    name, number = str(capture.spec.log), capture.episode.number

    def batches(parquet: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
        with arrow_errors(name), index_errors(name, _TOOL):
            columns = list(
                dict.fromkeys(["episode_index", *filter(parquet.schema_arrow.names.count, titles)])
            )
            for batch in parquet.iter_batches(rows, _row_groups(parquet, number), columns, use_threads=False):
                if (is_own := np.asarray(batch["episode_index"]) == number).any():
                    yield batch.filter(is_own)

    with capture.open(name) as file:
        with arrow_errors(name):
            parquet = pq.ParquetFile(file)
        yield batches(parquet)


def _episode_table(capture: Capture, titles: list[str]) -> pl.DataFrame:
    name, details = str(capture.spec.log), capture.episode.details
    cells = details.length * sum(int(np.prod(details.features[title]["shape"])) for title in titles)
    if details.length > MAX_TICKS or cells > MAX_SHEET_CELLS:
        raise LimitError(name, f"{MAX_TICKS:,} ticks and {MAX_SHEET_CELLS:,} cells in an episode")
    pieces, size_bytes = [], 0
    with _episode_batches(capture, titles, _ROWS_AT_ONCE) as batches:
        for batch in batches:
            plain = [getattr(column, "storage", column) for column in batch.columns]
            pieces.append(pl.DataFrame(pa.table(plain, batch.schema.names)))
            if (size_bytes := size_bytes + batch.nbytes) > MAX_SHEET_BYTES:
                raise LimitError(f"{name}, unpacked,", mebibytes(MAX_SHEET_BYTES))
    if (rows := sum(map(len, pieces))) != details.length or not rows:
        raise CaptureError(
            f"{name} has {counted(rows, 'row')} of episode {capture.episode.number}, but the metadata says "
            f"{details.length:,}. Copy or download it again."
        )
    return pl.concat(pieces)


def _check_times(times_s: pl.Series, fps: float, name: str) -> None:
    """LeRobot finds a row's picture by its timestamp, and we by its place."""
    frames = np.rint(times_s.cast(pl.Float64).to_numpy() * fps)
    if (is_off := frames != np.arange(len(frames))).any():
        row = int(is_off.argmax())
        raise CaptureError(
            f"{name}, row {row + 1:,} of the episode: timestamp is {times_s[row]}, but at {fps:g} frames a second "
            f"that row's picture is at {row / fps:.3f}. Write the episode again with a row for each frame."
        )


@source(version=1, name="lerobot")
class LeRobot(EpisodeSource):
    tool, index_file = _TOOL, _INFO

    def is_dataset(self, dataset: Capture) -> bool:
        return '"codebase_version"' in index_text(dataset, _INFO) or any(
            file.startswith(("meta/episodes", "data/chunk-")) for file in dataset.listing
        )

    def episodes(self, dataset: Capture) -> Iterator[Episode]:
        info = index_document(dataset, _INFO, _TOOL)
        with index_errors(f"{_INFO} or meta/episodes", _TOOL):
            if not (version := str(info["codebase_version"])).startswith(("v2.", "v3.")):
                raise CaptureError(
                    f"it is of {version[:20]}, and we read v2 and v3. Convert it with LeRobot."
                )
            is_packed, features = version.startswith("v3."), info["features"]
            camera, action = chosen_pictures(dataset, _cameras(features)), _action_columns(features)
            details = _Details(features, _tasks(dataset, is_packed=is_packed), info["fps"], action)
            shared = {"fps": info["fps"], "fields": _fields(features, action)} | _action_keys(
                features, action
            )
            splits, of_features = _declared_splits(info.get("splits") or {}), digest([features, info["fps"]])
            numbers = {task: number for number, task in details.tasks.items()}
            for row in _episode_rows(dataset, info, is_packed=is_packed):
                log, rgb = _files(info, row, camera, is_packed=is_packed)
                number, length = int(row["episode_index"]), int(row["length"])
                tasks = [[task, numbers.get(task)] for task in row.get("tasks") or ()]
                yield Episode(
                    number,
                    shared | {"log": log, "rgb": rgb},
                    tuple(dict.fromkeys([rgb["file"], log])),
                    replace(details, length=length),
                    digest([of_features, length, tasks]),
                    next((split for span, split in splits if number in span), None),
                )

    @contextmanager
    def pictures(self, capture: Capture) -> Iterator[Pictures]:
        column, length = str(capture.spec.rgb.column), capture.episode.details.length
        with _episode_batches(capture, [column], _PICTURES_AT_ONCE) as batches:
            cells = (batch[column] for batch in batches if column in batch.schema.names)
            values = islice((value for some in cells for value in arrow_values(some)), length)
            yield Pictures(length, values, rows_of(column, capture.spec.rgb.file))

    def table(self, capture: Capture) -> LogTable:
        details, name = capture.episode.details, str(capture.spec.log)
        stored = {key: of for key, of in details.features.items() if of["dtype"] not in ("video", "image")}
        with index_errors(_INFO, _TOOL):
            wide = [key for key, of in stored.items() if np.prod(of["shape"]) > MOST_EXTRA_CELLS]
        rows = _episode_table(capture, [key for key in stored if key not in wide])
        with index_errors(name, _TOOL):
            columns = {column.name: column for column in rows}
            if capture.spec.rgb.is_video:
                _check_times(columns["timestamp"], details.fps, name)
            if unknown := set(columns["task_index"].unique()) - details.tasks.keys():
                raise CaptureError(
                    f"{name} has task {unknown.pop()}, which meta/tasks lacks. Copy or download it again."
                )
            tasks = {number: details.tasks[number] or None for number in columns["task_index"].unique()}
        rows = rows.with_columns(
            columns["task_index"].replace_strict(tasks, return_dtype=pl.String).alias(_TASK)
        ).drop(*_BOOKKEEPING, strict=False)
        steps = None
        if _KNOWN in columns and details.action:
            rows = rows.with_columns(pl.when(_KNOWN).then(pl.col(key)) for key in details.action).drop(_KNOWN)
            if columns[_KNOWN].tail(2).to_list() == [True, False]:
                steps = rows.height - 1
        return LogTable(rows, steps, left_out_note(name, dict.fromkeys(wide, "holds pictures, or the like")))
