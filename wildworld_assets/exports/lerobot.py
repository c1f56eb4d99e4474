"""The kept samples as a LeRobot v3.0 dataset. Each episode has files of its own, so its times start from 0."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import orjson
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from wildworld_assets.errors import UsageError
from wildworld_assets.exports.export_folder import ExportFolder, Facts, remove_export, subfolders
from wildworld_assets.exports.lerobot_episodes import (
    Layout,
    episode_columns,
    episode_ticks,
    write_episode_video,
)
from wildworld_assets.exports.lerobot_stats import Tally, picture_figures
from wildworld_assets.exports.standalone import INDEX_FILE, LEROBOT, Job
from wildworld_assets.output.receipts import encode_document
from wildworld_assets.video.encoding import Size

# Raise it when the same frames should give another video.
_FILES_VERSION = 1
_VIDEO = "observation.images.rgb"
_CHUNK_EPISODES = 100
_CHUNK, _FILE = "chunk-{chunk_index:03d}", "file-{file_index:03d}"
_FEWER = "there are now fewer episodes"


def _layout(job: Job, fps: float | None, size: Size | None) -> Layout:
    samples = job.dataset.samples

    def commonest(*columns: str) -> tuple[Any, ...]:
        return samples.group_by(columns).agg(pl.col("frames").sum()).sort("frames", *columns).row(-1)[:-1]

    # Halved chroma needs even sides.
    height, width = size or (side - side % 2 for side in commonest("height", "width"))
    has_inputs = any(job.footage(session).input_names for session in samples["session"].unique())
    inputs = {"keys": job.dataset.keys, "axes": job.dataset.axes} if has_inputs else None
    return Layout(fps or commonest("fps")[0], (height, width), inputs)


def _parquet(table: pa.Table) -> bytes:
    pq.write_table(table, sink := pa.BufferOutputStream())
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
    def __init__(self, job: Job, layout: Layout, frames: int) -> None:
        self.job, self.layout = job, layout
        self.episodes: list[Facts] = []
        self.tasks: dict[str, int] = {}
        self.features: dict[str, Facts] = {}
        self.tallies: dict[str, Tally] = defaultdict(partial(Tally, frames))
        self.colours, self.frames = np.zeros((3, 256), np.int64), 0

    def add(self, sample: Facts, videos: ExportFolder, tables: ExportFolder) -> None:
        footage, layout, number = self.job.footage(sample["session"]), self.layout, len(self.episodes)
        ticks, task = episode_ticks(footage, sample, layout.fps), sample["caption"] or ""
        place = dict(zip(("chunk_index", "file_index"), divmod(number, _CHUNK_EPISODES), strict=True))
        made_from = [_FILES_VERSION, footage.identity("rgb", ticks, layout.size), layout.fps]
        write = partial(write_episode_video, footage, ticks, layout, self.job.advance)
        self.colours += videos.make(f"{_FILE.format_map(place)}.mp4", made_from, write)["colours"]
        columns = episode_columns(footage, ticks, layout) | {
            "episode_index": np.full(len(ticks), number),
            "index": self.frames + np.arange(len(ticks)),
            "task_index": np.full(len(ticks), self.tasks.setdefault(task, len(self.tasks))),
        }
        tables.put(f"{_FILE.format_map(place)}.parquet", _parquet(_as_table(columns)))
        for name, values in columns.items():
            self.tallies[name].add(values)
            self.features[name] = {
                "dtype": values.dtype.name,
                "shape": values.shape[1:] or [1],
                "names": layout.names.get(name),
            }
        self.episodes.append(
            {"episode_index": number, "tasks": [task], "length": len(ticks)}
            | {"dataset_from_index": self.frames, "dataset_to_index": self.frames + len(ticks)}
            | {
                f"{folder}/{key}": value
                for folder in ("data", f"videos/{_VIDEO}")
                for key, value in place.items()
            }
            | {f"meta/episodes/{key}": 0 for key in place}
            | {
                f"videos/{_VIDEO}/from_timestamp": 0.0,
                f"videos/{_VIDEO}/to_timestamp": len(ticks) / layout.fps,
            }
            | {name: sample[name] for name in ("sample_id", "session", "split")}
        )
        self.frames += len(ticks)

    def _info(self) -> Facts:
        (height, width), episodes = self.layout.size, len(self.episodes)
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
        training = sum(episode["split"] == "train" for episode in self.episodes)
        spans = {"train": (0, training), "test": (training, episodes)}
        return {
            "codebase_version": "v3.0",
            "robot_type": None,
            "fps": fps,
            "features": {_VIDEO: video, **self.features},
            "total_episodes": episodes,
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "chunks_size": _CHUNK_EPISODES,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "data_path": f"data/{_CHUNK}/{_FILE}.parquet",
            "video_path": f"videos/{{video_key}}/{_CHUNK}/{_FILE}.mp4",
            "splits": {split: f"{first}:{end}" for split, (first, end) in spans.items() if first < end},
        }

    def metadata(self) -> Iterator[tuple[str, bytes]]:
        figures = {name: tally.figures() for name, tally in self.tallies.items()}
        yield "stats.json", orjson.dumps(figures | {_VIDEO: picture_figures(self.colours, self.frames)})
        # LeRobot finds a task's text in the pandas index.
        tasks = pd.DataFrame({"task_index": self.tasks.values()}, pd.Index(list(self.tasks), name="task"))
        yield "tasks.parquet", _parquet(pa.Table.from_pandas(tasks))
        yield "episodes/chunk-000/file-000.parquet", _parquet(pa.Table.from_pylist(self.episodes))
        yield "info.json", orjson.dumps(self._info(), option=orjson.OPT_INDENT_2)


def export_lerobot(job: Job, *, fps: float | None, size: Size | None) -> Facts:
    """Gives the totals. A video that is there already is not encoded again."""
    samples = job.dataset.samples.sort(pl.col("split") == "test", maintain_order=True)
    if samples.is_empty():
        raise UsageError("the dataset has no kept sample to export. See why in statistics/report.html.")
    layout, top, used = _layout(job, fps, size), ExportFolder(job.out, LEROBOT), set[str]()
    job.expect(expected := round(float(samples["seconds"].sum()) * layout.fps))
    writer, parents = _Writer(job, layout, expected), (f"{LEROBOT}/videos/{_VIDEO}", f"{LEROBOT}/data")
    # Until the end there is no info.json, so that a half-written export does not open.
    top.withdraw("meta/info.json")
    for number, chunk in enumerate(samples.iter_slices(_CHUNK_EPISODES)):
        keys = [f"{parent}/{_CHUNK.format(chunk_index=number)}" for parent in parents]
        folders, used = [ExportFolder(job.out, key) for key in keys], used | {*keys}
        for sample in chunk.iter_rows(named=True):
            writer.add(sample, *folders)
        for folder in folders:
            folder.finish(why=_FEWER)
    for key in {key for parent in parents for key in subfolders(job.out.store, parent)} - used:
        remove_export(job.out.store, key, job.out.store.files(key), _FEWER)
    is_as_recorded = (
        (pl.col("fps") == layout.fps)
        & (pl.col("height") == layout.size[0])
        & (pl.col("width") == layout.size[1])
    )
    totals: Facts = {
        "episodes": samples.height,
        "held_out": samples.filter(split="test").height,
        "frames": writer.frames,
    }
    totals |= {
        "fps": layout.fps,
        "size": layout.size,
        "converted": samples.filter(~(is_as_recorded & pl.col("steady"))).height,
    }
    top.put(INDEX_FILE, encode_document(job.index(set(samples["session"]), totals), indent=True))
    for name, content in writer.metadata():
        top.put(f"meta/{name}", content)
    top.finish()
    return totals
