"""The hashes of every session's footage, in OUT/duplicates/index, and looking a video up among them.

The index is a few files that never change, each sorted for bisection. A new session's file takes in those that are no
larger, so there are few, and workers need no lock. It is a cache: what it lacks is added again from the tables.
"""

import json
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.curation.duplicates.matching import HASH_BITS, STEPS_PER_SECOND, Signatures, projections
from wildworld_assets.hashing import digest
from wildworld_assets.storage import Store, remove
from wildworld_assets.video.changes import Floats

# The format's version is in the name.
FOLDER, _SUFFIX = "duplicates/index", ".1.arrow"

_INDEXED_EVERY_STEPS = 12
_KEYS, _KEY_BITS = HASH_BITS // 32, 32
# A copy's hash differs in the bits whose values are nearest to 0, so those are tried both ways.
_UNSURE_BITS = 3
_MOST_DIFFERING_BITS = 22
# Footage that thousands of sessions have, such as a title sequence, needs only a few of them found.
_MOST_PER_KEY = 6
_LARGEST_MERGE_ROWS = 500_000
_OTHER_RATES_TRIED = 3
_SLOWEST_SPEED = 0.4


class Indexed(NamedTuple):
    session: str
    version: str
    """Of its `frame_changes`."""
    fps: float


def _keys(values: Floats) -> NDArray[np.uint32]:
    """`(rows, 4)`: the hash in quarters."""
    return np.packbits(values > 0, axis=1, bitorder="little").view("<u4")


@dataclass(frozen=True)
class Segment:
    """A row for each hash. Each quarter of the hashes is also there in sorted order, with the rows that it is of."""

    table: pa.Table

    @classmethod
    def of(
        cls, videos: Sequence[Indexed], owners: NDArray[Any], steps: NDArray[Any], hashes: NDArray[np.uint32]
    ) -> "Segment":
        columns = {"video": owners.astype(np.uint32), "step": steps.astype(np.uint32)}
        for part, keys in enumerate(hashes.T):
            order = np.argsort(keys, kind="stable").astype(np.uint32)
            columns |= {f"key{part}": keys.copy(), f"sorted{part}": keys[order], f"row{part}": order}
        return cls(pa.table(columns, metadata={"videos": json.dumps(videos)}))

    @classmethod
    def of_video(cls, indexed: Indexed, video: Signatures) -> "Segment | None":
        """None if too little of its picture moves."""
        chunks = [(steps, _keys(values)) for steps, values in projections(video, stride=_INDEXED_EVERY_STEPS)]
        if not chunks:
            return None
        steps, hashes = (np.concatenate(column) for column in zip(*chunks, strict=True))
        return cls.of([indexed], np.zeros(len(steps)), steps, hashes)

    @classmethod
    def merged(cls, segments: Sequence["Segment"]) -> "Segment":
        firsts = np.cumsum([0, *(len(segment.videos) for segment in segments)])
        return cls.of(
            [video for segment in segments for video in segment.videos],
            np.concatenate(
                [one.column("video") + first for one, first in zip(segments, firsts, strict=False)]
            ),
            np.concatenate([segment.column("step") for segment in segments]),
            np.concatenate([segment.hashes(slice(None)) for segment in segments]),
        )

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @cached_property
    def videos(self) -> list[Indexed]:
        return [Indexed(*video) for video in json.loads(self.table.schema.metadata[b"videos"])]

    def column(self, name: str) -> NDArray[np.uint32]:
        return np.asarray(self.table[name].chunk(0).to_numpy())

    def hashes(self, rows: NDArray[Any] | slice) -> NDArray[np.uint32]:
        return np.column_stack([self.column(f"key{part}")[rows] for part in range(_KEYS)])

    def rows_with(self, part: int, keys: NDArray[np.uint32]) -> tuple[NDArray[np.intp], NDArray[np.uint32]]:
        """Pairs of a place in the sorted `keys` and a row whose hash has that key as this quarter."""
        own = self.column(f"sorted{part}")
        firsts = np.searchsorted(own, keys)
        places = np.flatnonzero(own[firsts.clip(max=len(own) - 1)] == keys)
        at = (firsts[places, None] + np.arange(_MOST_PER_KEY)).clip(max=len(own) - 1)
        found, nth = np.nonzero(own[at] == keys[places, None])
        return places[found], self.column(f"row{part}")[at[found, nth]]


def _probes(values: Floats, keys: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], NDArray[np.intp]]:
    """Every key to try for one quarter, sorted, and the row of `keys` that each is for."""
    unsure = np.argpartition(np.abs(values), _UNSURE_BITS, axis=1)[:, :_UNSURE_BITS].astype(np.uint32)
    probes = keys[:, None]
    for bits in unsure.T:
        probes = np.hstack([probes, probes ^ (np.uint32(1) << bits)[:, None]])
    order = np.argsort(probes, axis=None)
    return probes.ravel()[order], order // probes.shape[1]


class Hit(NamedTuple):
    """At `at_s` a video looks like another, whose time is `t * speed + shift_s` there."""

    other: Indexed
    at_s: float
    speed: float
    shift_s: float


class FootageIndex:
    """The index in an output's store. Its threads may share one."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.RLock()
        self._opened: dict[str, Segment] = {}

    def _open(self, name: str) -> Segment:
        with self._store.local_file(f"{FOLDER}/{name}") as path:
            return Segment(pa.ipc.open_file(pa.memory_map(str(path))).read_all())

    def _segments(self) -> dict[str, Segment]:
        """Another worker may merge some of them at any time, so it lists until nothing has changed."""
        with self._lock:
            while (
                names := {n for n in self._store.files(FOLDER) if n.endswith(_SUFFIX)}
            ) != self._opened.keys():
                self._opened = {name: segment for name, segment in self._opened.items() if name in names}
                for name in names - self._opened.keys():
                    with suppress(FileNotFoundError):
                        try:
                            self._opened[name] = self._open(name)
                        except pa.ArrowInvalid:
                            remove(self._store, [f"{FOLDER}/{name}"])
            return dict(self._opened)

    def versions(self) -> set[tuple[str, str]]:
        """The session and version of each video that it holds."""
        return {video[:2] for segment in self._segments().values() for video in segment.videos}

    def add(self, segment: Segment) -> None:
        """Stores these hashes, unless they are there."""
        with self._lock:
            segments, taken = self._segments(), []
            if any(segment.videos[0] in other.videos for other in segments.values()):
                return
            rows = len(segment)
            for name, other in sorted(segments.items(), key=lambda item: len(item[1])):
                if len(other) <= min(2 * rows, _LARGEST_MERGE_ROWS - rows):
                    taken.append(name)
                    rows += len(other)
            merged = Segment.merged([*map(segments.__getitem__, taken), segment]) if taken else segment
            with (
                self._store.writing(f"{FOLDER}/{digest(list(map(list, merged.videos)))}{_SUFFIX}") as path,
                pa.ipc.new_file(str(path), merged.table.schema) as file,
            ):
                file.write_table(merged.table)
            remove(self._store, [f"{FOLDER}/{name}" for name in taken])

    def hits(self, session: str, video: Signatures) -> list[Hit]:
        """Where other sessions look like this video, the likeliest first."""
        segments = list(self._segments().values())
        videos = [other for segment in segments for other in segment.videos]
        rates = Counter(other.fps for other in videos if abs(video.fps / other.fps - 1) > 5e-4)
        # A copy may have the same frames at another rate, and so play faster or slower.
        speeds = {
            video.fps / fps: fps
            for fps, _ in rates.most_common(_OTHER_RATES_TRIED)
            if _SLOWEST_SPEED < video.fps / fps < 1 / _SLOWEST_SPEED
        }
        found = []
        for speed in (1.0, *speeds):
            is_wanted = np.array([v.session != session and speeds.get(speed, v.fps) == v.fps for v in videos])
            if is_wanted.any():
                found += [
                    pairs.with_columns(speed=speed) for pairs in _near(segments, video, speed, is_wanted)
                ]
        return list(_ranked(pl.concat(found), videos)) if found else []


def _near(
    segments: Sequence[Segment], video: Signatures, speed: float, is_wanted: NDArray[Any]
) -> Iterator[pl.DataFrame]:
    """Pairs of a step of the video and a step of another, whose hashes differ in few bits."""
    firsts = np.cumsum([0, *(len(segment.videos) for segment in segments)])
    for steps, values in projections(video, speed=speed):
        hashes = _keys(values)
        for part in range(_KEYS):
            probes, asked_by = _probes(values[:, part * _KEY_BITS : (part + 1) * _KEY_BITS], hashes[:, part])
            for segment, first in zip(segments, firsts, strict=False):
                places, rows = segment.rows_with(part, probes)
                ours, others = asked_by[places], segment.column("video")[rows] + first
                bits = np.bitwise_count(hashes[ours] ^ segment.hashes(rows)).sum(axis=1, dtype=np.int64)
                near = (bits <= _MOST_DIFFERING_BITS) & is_wanted[others]
                if near.any():
                    other_steps = segment.column("step")[rows[near]].astype(np.int64)
                    yield pl.DataFrame(
                        {
                            "video": others[near],
                            "step": steps[ours[near]],
                            "other_step": other_steps,
                            "bits": bits[near],
                        }
                    )


def _ranked(pairs: pl.DataFrame, videos: Sequence[Indexed]) -> Iterator[Hit]:
    """Each hash of another video counts once, at the step most like it. Hits with one shift support each other."""
    pairs = pairs.sort("bits", "step").unique(["video", "speed", "other_step"], keep="first")
    pairs = pairs.with_columns(shift=pl.col("other_step") - pl.col("step")).sort(
        "video", "speed", "shift", "step"
    )
    group = (pl.col("shift").diff().abs() > 2) | (pl.col("video").diff() != 0) | (pl.col("speed").diff() != 0)
    pairs = pairs.with_columns(group=group.fill_null(True).cum_sum()).with_columns(
        votes=pl.len().over("group"), usual_shift=pl.col("shift").median().over("group")
    )
    is_usual = (pl.col("shift") - pl.col("usual_shift")).abs() <= 2
    pairs = pairs.with_columns(shift=pl.when(is_usual).then("usual_shift").otherwise("shift"))
    ranked = pairs.sort(-pl.col("votes").cast(pl.Int64), "bits", "video", "step")
    for video, step, speed, shift in ranked.select("video", "step", "speed", "shift").iter_rows():
        yield Hit(videos[video], (step / STEPS_PER_SECOND + 0.5) / speed, speed, shift / STEPS_PER_SECOND)
