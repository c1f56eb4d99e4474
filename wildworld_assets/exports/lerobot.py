"""The kept samples as two LeRobot v3.0 datasets, one for each split.

Each episode has files of its own, so its times start from 0.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from wildworld_assets.dataset.windows import Columns, action_space_of, unlike_actions
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.exports.contents import Audit, Contents
from wildworld_assets.exports.export_folder import (
    INDEX_FILE,
    ExportFolder,
    Metadata,
    has_receipt,
    remove_export,
    subfolders,
)
from wildworld_assets.exports.lerobot_episodes import (
    Layout,
    Tally,
    episode_columns,
    episode_ticks,
    picture_statistics,
    write_episode_video,
)
from wildworld_assets.exports.standalone import (
    LEROBOT,
    LEROBOT_TEST,
    Job,
    NothingToExportError,
    put_contents,
    stored_contents,
)
from wildworld_assets.hashing import digest
from wildworld_assets.tables.curation import PLAYER_INPUTS
from wildworld_assets.video.encoding import Size

ROOTS = {"train": LEROBOT, "test": LEROBOT_TEST}
VIDEO = "observation.images.rgb"
CHUNK_EPISODES = 100
CHUNK, FILE = "chunk-{chunk_index:03d}", "file-{file_index:03d}"
# Raise it when the same frames should give another video.
_FILES_VERSION = 1
INFO_FILE = "meta/info.json"
_FEWER = "there are now fewer episodes"


def chunk_and_file(number: int) -> dict[str, int]:
    """The `chunk_index` and `file_index` of the file with this number."""
    return dict(zip(("chunk_index", "file_index"), divmod(number, CHUNK_EPISODES), strict=True))


class _VideoSlot(NamedTuple):
    split: str
    number: int

    @property
    def folder(self) -> str:
        return f"{ROOTS[self.split]}/videos/{VIDEO}/{CHUNK.format_map(chunk_and_file(self.number))}"

    @property
    def name(self) -> str:
        return f"{FILE.format_map(chunk_and_file(self.number))}.mp4"


class Videos:
    """The videos of both splits. One keeps its file when other episodes come or go, and follows its split.

    Call `find` for each sample, then `drop_others`, then `make` for each, then `finish`.
    """

    def __init__(self, job: Job, layout: Layout, *, spares_edits: bool = False) -> None:
        self._job, self._layout, self.spares_edits = job, layout, spares_edits
        self._folders: dict[str, ExportFolder] = {}
        self._unclaimed: dict[str | None, list[_VideoSlot]] = defaultdict(list)
        """By what they were made from."""
        self._claimed: dict[str, _VideoSlot] = {}
        """By sample."""
        self._occupied: set[_VideoSlot] = set()
        self._numbers = {split: count() for split in ROOTS}
        for split, root in ROOTS.items():
            for key in sorted(subfolders(job.out.store, f"{root}/videos/{VIDEO}")):
                if has_receipt(job.out, key):
                    self._list(split, key)

    def _folder(self, key: str) -> ExportFolder:
        if key not in self._folders:
            self._folders[key] = ExportFolder(self._job.out, key, spares_edits=self.spares_edits)
        return self._folders[key]

    def _list(self, split: str, key: str) -> None:
        folder, first = self._folder(key), int(key.rpartition("-")[2]) * CHUNK_EPISODES
        for name, entry in sorted(folder.files.items()):
            slot = _VideoSlot(split, first + int(Path(name).stem.rpartition("-")[2]))
            self._unclaimed[None if folder.is_edited(name) else entry.get("made_from")].append(slot)

    def _made_from(self, sample: Metadata) -> list[Any]:
        footage, layout = self._job.footage(sample["session"]), self._layout
        ticks = episode_ticks(footage, sample, layout.fps)
        return [_FILES_VERSION, footage.identity("rgb", ticks, layout.size), layout.fps]

    def find(self, sample: Metadata) -> bool:
        """Whether its video is there."""
        if slots := self._unclaimed.get(digest(self._made_from(sample))):
            self._claimed[sample["sample_id"]] = slots.pop(0)
        return sample["sample_id"] in self._claimed

    def drop_others(self, why: str, but_of: Collection[str] = ()) -> None:
        """`but_of` are sessions whose videos stay in any case."""
        self._occupied.update(self._claimed.values())
        for slot in (slot for slots in self._unclaimed.values() for slot in slots):
            folder = self._folder(slot.folder)
            if folder.files[slot.name].get("facts", {}).get("session") in but_of:
                self._occupied.add(slot)
            elif folder.is_edited(slot.name) and self.spares_edits:
                folder.spare(slot.name)
                self._occupied.add(slot)
            else:
                folder.withdraw(slot.name, why=why)

    def _free_slot(self, split: str) -> _VideoSlot:
        slots = (_VideoSlot(split, number) for number in self._numbers[split])
        slot = next(slot for slot in slots if slot not in self._occupied)
        self._occupied.add(slot)
        return slot

    def make(self, sample: Metadata) -> tuple[dict[str, int], NDArray[np.int64]]:
        """Gives the video's place in its split's folder, and its counts of colours."""
        found = self._claimed.get(sample["sample_id"])
        slot = found if found and found.split == sample["split"] else self._free_slot(sample["split"])
        folder = self._folder(slot.folder)
        if found and found != slot:
            folder.take(self._folder(found.folder), found.name, slot.name)
            self._occupied.discard(found)

        def write(path: Path) -> Metadata:
            footage = self._job.footage(sample["session"])
            ticks = episode_ticks(footage, sample, self._layout.fps)
            metadata = write_episode_video(footage, ticks, self._layout, self._job.advance, path)
            return metadata | {"session": sample["session"]}

        metadata = folder.keep(slot.name) if found else folder.make(slot.name, self._made_from(sample), write)
        return chunk_and_file(slot.number), np.array(metadata["colours"], np.int64)

    def finish(self, why: str) -> None:
        for slot in self._occupied:
            self._folder(slot.folder).keep(slot.name)
        for folder in self._folders.values():
            folder.finish(why=why)


def _layout(job: Job, samples: pl.DataFrame, fps: float | None, size: Size | None) -> Layout:
    def commonest(*columns: str) -> tuple[Any, ...]:
        return samples.group_by(columns).agg(pl.col("frames").sum()).sort("frames", *columns).row(-1)[:-1]

    # Halved chroma needs even sides.
    height, width = size or (side - side % 2 for side in commonest("height", "width"))
    receipts = (job.out.receipt(PLAYER_INPUTS, session) for session in samples["session"].unique())
    has_inputs = any(receipt and receipt.metadata for receipt in receipts)
    inputs = {"keys": job.dataset.keys, "axes": job.dataset.axes} if has_inputs else None
    # LeRobot's rate is an integer, and its tools cut off any fraction.
    whole_fps, step_fields = fps or max(1, round(commonest("fps")[0])), Columns.of(samples).step_fields
    space = job.dataset.action_space if "action" in step_fields else None
    return Layout(float(whole_fps), (height, width), inputs, space or action_space_of(samples), step_fields)


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def _as_table(columns: dict[str, NDArray[Any]]) -> pa.Table:
    """LeRobot stores a vector of one component as a number."""
    return pa.table(
        {
            name: values.ravel()
            if values.size == len(values)
            else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for name, values in columns.items()
        }
    )


class _Writer:
    """Of one split's dataset."""

    def __init__(self, job: Job, layout: Layout, videos: Videos, frames: int) -> None:
        self.job, self.layout, self.videos, self.expected_frames = job, layout, videos, frames
        self.episodes: list[pa.Table] = []
        self.tasks: dict[str, int] = {}
        self.features: dict[str, Metadata] = {}
        self.tallies: dict[str, Tally] = {}
        self.colours, self.frames = np.zeros((3, 256), np.int64), 0

    def add(self, samples: pl.DataFrame, tables: ExportFolder) -> None:
        """A chunk of episodes."""
        first = sum(map(len, self.episodes))
        rows = samples.iter_rows(named=True)
        self.episodes.append(
            pa.Table.from_pylist([self._episode(first + n, row, tables) for n, row in enumerate(rows)])
        )

    def _episode(self, number: int, sample: Metadata, tables: ExportFolder) -> Metadata:
        footage, layout = self.job.footage(sample["session"]), self.layout
        ticks, task = episode_ticks(footage, sample, layout.fps), sample["caption"] or ""
        video_file, colours = self.videos.make(sample)
        self.colours += colours
        columns = episode_columns(footage, ticks, sample["last_tick"], layout) | {
            "episode_index": np.full(len(ticks), number),
            "index": self.frames + np.arange(len(ticks)),
            "task_index": np.full(len(ticks), self.tasks.setdefault(task, len(self.tasks))),
        }
        tables.put(f"{FILE.format_map(chunk_and_file(number))}.parquet", _parquet(_as_table(columns)))
        statistics = {VIDEO: picture_statistics(colours, len(ticks))}
        for name, values in columns.items():
            names = layout.names.get(name)
            self.tallies.setdefault(name, Tally(self.expected_frames, layout.is_key(name))).add(values)
            own = Tally(len(ticks), layout.is_key(name))
            own.add(values)
            statistics[name] = own.statistics()
            self.features[name] = {
                "dtype": values.dtype.name,
                "shape": values.shape[1:] or [1],
                "names": names,
            }
        if layout.action_space:
            self.features["action"]["info"] = layout.action_space.as_document()
        self.frames += len(ticks)
        files = {
            "data": chunk_and_file(number),
            f"videos/{VIDEO}": video_file,
            "meta/episodes": chunk_and_file(0),
        }
        return {
            "episode_index": number,
            "tasks": [task],
            "length": len(ticks),
            "dataset_from_index": self.frames - len(ticks),
            "dataset_to_index": self.frames,
            **{f"{folder}/{key}": value for folder, file in files.items() for key, value in file.items()},
            f"videos/{VIDEO}/from_timestamp": 0.0,
            f"videos/{VIDEO}/to_timestamp": len(ticks) / layout.fps,
            **{
                f"stats/{name}/{key}": value for name, own in statistics.items() for key, value in own.items()
            },
            **{name: sample[name] for name in ("sample_id", "session", "split")},
        }

    def _info(self, split: str) -> Metadata:
        (height, width), episodes = self.layout.size, sum(map(len, self.episodes))
        fps = int(self.layout.fps) if self.layout.fps % 1 == 0 else self.layout.fps
        stream = {
            "height": height,
            "width": width,
            "codec": "h264",
            "pix_fmt": "yuv420p",
            "fps": fps,
            "channels": 3,
        }
        about = {f"video.{key}": value for key, value in (stream | {"is_depth_map": False}).items()} | {
            "has_audio": False
        }
        video = {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channels"],
            "info": about,
        }
        return {
            "codebase_version": "v3.0",
            "robot_type": None,
            "fps": fps,
            "features": {VIDEO: video, **self.features},
            "total_episodes": episodes,
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "chunks_size": CHUNK_EPISODES,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "data_path": f"data/{CHUNK}/{FILE}.parquet",
            "video_path": f"videos/{{video_key}}/{CHUNK}/{FILE}.mp4",
            "splits": {split: f"0:{episodes}"},
        }

    def metadata(self, split: str) -> Iterator[tuple[str, bytes]]:
        statistics = {name: tally.statistics() for name, tally in self.tallies.items()}
        yield "stats.json", orjson.dumps(statistics | {VIDEO: picture_statistics(self.colours, self.frames)})
        # LeRobot finds a task's text in the pandas index.
        tasks = pd.DataFrame({"task_index": self.tasks.values()}, pd.Index(list(self.tasks), name="task"))
        yield "tasks.parquet", _parquet(pa.Table.from_pandas(tasks))
        yield (
            "episodes/chunk-000/file-000.parquet",
            _parquet(pa.concat_tables(self.episodes).combine_chunks()),
        )
        yield "info.json", orjson.dumps(self._info(split), option=orjson.OPT_INDENT_2)


def _write_split(
    job: Job, split: str, samples: pl.DataFrame, layout: Layout, videos: Videos, why: str
) -> _Writer:
    """All but the metadata."""
    parent, used = f"{ROOTS[split]}/data", set()
    writer = _Writer(job, layout, videos, round(float(samples["seconds"].sum()) * layout.fps))
    for number, chunk in enumerate(samples.iter_slices(CHUNK_EPISODES)):
        key = f"{parent}/{CHUNK.format(chunk_index=number)}"
        used.add(key)
        tables = ExportFolder(job.out, key, spares_edits=videos.spares_edits)
        writer.add(chunk, tables)
        tables.finish(why=why)
    for key in subfolders(job.out.store, parent) - used:
        remove_export(job.out.store, key, job.out.store.files(key), why)
    return writer


def _totals(samples: pl.DataFrame, layout: Layout, frames: int) -> Metadata:
    height, width = layout.size
    as_recorded = samples.filter("steady", fps=layout.fps, height=height, width=width)
    return {
        "episodes": samples.height,
        "held_out": samples.filter(split="test").height,
        "frames": frames,
        "fps": layout.fps,
        "size": layout.size,
        "converted": samples.height - as_recorded.height,
    }


def _close(job: Job, *, spares_edits: bool) -> dict[str, ExportFolder]:
    """Until the end there is no info.json, so that a half-written export does not open."""
    tops = {split: ExportFolder(job.out, root, spares_edits=spares_edits) for split, root in ROOTS.items()}
    for top in tops.values():
        top.withdraw(INFO_FILE, INDEX_FILE)
    return tops


def _write(
    job: Job, tops: dict[str, ExportFolder], samples: pl.DataFrame, layout: Layout, videos: Videos, why: str
) -> Metadata:
    """Gives the totals, of both splits together."""
    parts = {split: samples.filter(split=split) for split in ROOTS}
    writers = {split: _write_split(job, split, part, layout, videos, why) for split, part in parts.items()}
    videos.finish(why)
    totals = _totals(samples, layout, sum(writer.frames for writer in writers.values()))
    for split, writer in writers.items():
        if writer.episodes:
            for name, content in writer.metadata(split):
                tops[split].put(f"meta/{name}", content)
            own = _totals(parts[split], layout, writer.frames)
            tops[split].put(INDEX_FILE, job.index(set(parts[split]["session"]), own))
    return totals


def export_lerobot(job: Job) -> None:
    """Writes the job's samples. A video that is there already, in either split, is not encoded again."""
    asked = job.options.clips
    fps, size = asked.get("fps"), (asked["height"], asked["width"]) if "height" in asked else None
    if fps and fps % 1:
        raise UsageError(f"--fps is {fps:g}, but LeRobot takes a whole number. Give {max(1, round(fps))}.")
    samples = job.samples().samples
    if samples.is_empty():
        raise NothingToExportError(
            "the dataset has no kept sample to export. See why in statistics/report.html."
        )
    layout, contents = _layout(job, samples, fps, size), job.contents(set(samples["sample_id"]))
    if why := unlike_actions(samples):
        job.project.observer.warn(
            f"{why}, so `action` holds the keys and axes of them all. For actions as logged, export one kind "
            "with --where."
        )
    elif not layout.inputs and not samples["action_ids"].list.len().sum():
        job.project.observer.warn(
            "no session has an action, inputs or motion ids, so `action` is -1 throughout. If the log has an "
            "action, name its columns in fields.action."
        )
    videos = Videos(job, layout)
    for sample in samples.iter_rows(named=True):
        videos.find(sample)
    tops, before = _close(job, spares_edits=False), Contents.model_validate(stored_contents(job.out, LEROBOT))
    # The last export's rows stay until they are written over, so the stored contents list both exports.
    spans = {session: [*own, *contents.spans.get(session, [])] for session, own in before.spans.items()}
    meanwhile = contents.model_copy(
        update={"origins": before.origins | contents.origins, "spans": contents.spans | spans}
    )
    put_contents(tops["train"], meanwhile, fps=layout.fps, size=layout.size)
    videos.drop_others("an export of other samples, or with other options, replaces them")
    job.expect(round(float(samples["seconds"].sum()) * layout.fps))
    totals = _write(job, tops, samples, layout, videos, _FEWER)
    contents.finished = True
    put_contents(tops["train"], contents, fps=layout.fps, size=layout.size, totals=totals)
    for top in tops.values():
        top.finish(why=_FEWER)


def fix_lerobot(audit: Audit, why: str) -> Metadata:
    """Writes the rows again, of the episodes whose video is still right, each in its split. Gives the totals."""
    job = Job(audit.project, LEROBOT, audit.contents.options)
    stored = stored_contents(job.out, LEROBOT)
    samples = job.dataset.samples.filter(pl.col("session").is_in(list(audit.contents.spans)))
    size = stored.get("size") or (2, 2)
    layout = _layout(job, samples, stored.get("fps") or 1, (size[0], size[1]))
    videos, found = Videos(job, layout, spares_edits=True), set()
    for sample in samples.iter_rows(named=True):
        # Its capture may have changed since the last scan.
        with suppress(WildWorldError, FileNotFoundError):
            if videos.find(sample):
                found.add(sample["sample_id"])
    samples = samples.filter(pl.col("sample_id").is_in(list(found)))
    tops, waiting = _close(job, spares_edits=True), audit.unseen - audit.faults.keys()
    videos.drop_others(why, but_of=waiting)
    # The videos of an interrupted export wait for it to go on, but it must not open.
    totals = _write(job, tops, samples if audit.contents.finished else samples.clear(), layout, videos, why)
    if sessions := {*samples["session"], *waiting}:
        put_contents(
            tops["train"], audit.afterwards(sessions), fps=layout.fps, size=layout.size, totals=totals
        )
    for top in tops.values():
        top.finish(why=why)
    return totals
