"""Finding each row's videos, and measuring none of them twice."""

import hashlib
import re
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import xxhash

from wildworld_assets.engine.output import Output
from wildworld_assets.errors import CaptureError, StorageError
from wildworld_assets.geometry import Floats
from wildworld_assets.hashing import digest
from wildworld_assets.llm import jpeg
from wildworld_assets.storage import LocalStore, Store, open_store, remove
from wildworld_assets.video.encoding import Size
from wildworld_assets.video.scan import read_header
from wildworld_assets.wildbench.clip_folder import VIDEO, Truth
from wildworld_assets.wildbench.inputs import ClipSet, Json
from wildworld_assets.wildbench.measuring import (
    MEASURING_VERSION,
    TRACKER_VERSION,
    Compute,
    Measurements,
    measure,
    preview,
    sampling_of,
)
from wildworld_assets.wildbench.metrics.catalog import FROZEN_FRAME
from wildworld_assets.wildbench.metrics.perceptual import ImageModel
from wildworld_assets.wildbench.request import Entry
from wildworld_assets.wildbench.videos import read_pictures

CACHE, RESULTS = "bench_cache", "bench_results"
_PREVIEWS = "previews"


def _stream_properties(file: BinaryIO) -> list[str]:
    """They are part of a video's identity, since release 1 measured it without them."""
    try:
        header = read_header(file, name="the video")
    except CaptureError:
        return []
    return [*header.stream_properties, *(["after a still"] if header.follows_a_still else [])]


@dataclass
class Video:
    """One row's video of one clip."""

    store: Store
    key: str
    frozen: bool = False
    content: str = ""
    """A hash of the file and of the clip's truth, once the file has been found."""
    measured: Measurements | None = None

    @classmethod
    def of(cls, name: str, entry: Entry, clips: ClipSet, clip: Json) -> "Video":
        if entry.videos is None:
            return cls(clips.store, clips.key(clip, VIDEO), frozen=name == FROZEN_FRAME)
        return cls(open_store(entry.videos), f"{clip['clip_id']}.mp4")

    @property
    def cache_key(self) -> str:
        return f"{CACHE}/{digest([self.content, MEASURING_VERSION])}.json"

    def file(self) -> AbstractContextManager[Path]:
        return self.store.local_file(self.key)

    def find(self, clip: Json) -> str | None:
        """Sets `content`, or says what is wrong."""
        try:
            with self.store.open(self.key) as file:
                file_hash = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]
                stream_properties = _stream_properties(file)
        except FileNotFoundError:
            return f"the video is missing: there is no {self.store.uri(self.key)}"
        except StorageError as error:
            # A bucket's outage is no fault of the model's.
            if not isinstance(self.store, LocalStore):
                raise
            return f"the video is unreadable: {error}"
        self.content = digest([file_hash, clip["version"], self.frozen, *stream_properties])
        return None

    def jpegs(self, size: Size) -> list[bytes]:
        with self.file() as path:
            return list(map(jpeg, read_pictures(path, sampling_of(self.measured or {}), size)))


class Measurer:
    """Keeps measurements and previews by content, so renaming or copying a model costs nothing."""

    def __init__(self, out: Output, compute: Compute, model: ImageModel | None = None) -> None:
        self._out, self._compute, self._model = out, compute, model
        self._previews = {f"{_PREVIEWS}/{name}" for name in out.store.files(f"{RESULTS}/{_PREVIEWS}")}
        self.computed: list[str] = []

    def measure(
        self, video: Video, clip: Json, truth: Truth, parts: set[str], true_video: Video | None = None
    ) -> Measurements:
        if problem := video.find(clip):
            return {"problem": problem}
        measured = self._out.read_document(video.cache_key) or {}
        if measured.get("tracker") != TRACKER_VERSION:
            measured.pop("tracks", None)
        if not measured or ("problem" not in measured and parts - {*measured}):
            with video.file() as path, (true_video or video).file() as true_path:
                measured |= self._compute(
                    measure, path, truth, sorted(parts - {*measured}), video.frozen, true_path, self._model
                )
            self._out.write_document(video.cache_key, measured, indent=False)
            self.computed.append(video.key)
        video.measured = measured
        return measured

    def preview(self, video: Video, truth: Truth, tracks: Floats) -> str:
        """Gives its place, relative to the report."""
        name = f"{_PREVIEWS}/{digest([video.content, xxhash.xxh3_64_hexdigest(tracks.tobytes())])}.mp4"
        if name not in self._previews:
            with video.file() as path:
                content = self._compute(preview, path, sampling_of(video.measured or {}), truth, tracks)
            self._out.store.write(f"{RESULTS}/{name}", content)
            self._previews.add(name)
        return name


def drop_unused(out: Output, scores: Collection[Json]) -> None:
    """Removes the measurements and previews that none of these clips' scores names."""
    used = {score.get(part) for score in scores for part in ("measurements", "swapped_measurements")}
    used |= {f"{RESULTS}/{score['preview']}" for score in scores}
    for folder, suffix in {CACHE: "json", f"{RESULTS}/{_PREVIEWS}": "mp4"}.items():
        ours = {
            f"{folder}/{name}"
            for name in out.store.files(folder)
            if re.fullmatch(rf"[0-9a-f]{{16}}\.{suffix}", name)
        }
        remove(out.store, sorted(ours - used))
