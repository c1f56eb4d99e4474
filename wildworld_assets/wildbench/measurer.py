"""Finding each row's videos, and measuring none of them twice."""

import hashlib
import io
import re
import threading
import zipfile
from collections.abc import Collection
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import orjson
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
    PREVIEW_PART,
    TRACKER_VERSION,
    Measurements,
    TrueClip,
    measure,
    measure_true_clip,
    preview,
    sampling_of,
    tracks_in,
)
from wildworld_assets.wildbench.metrics.catalog import FROZEN_FRAME
from wildworld_assets.wildbench.metrics.perceptual import ImageModel
from wildworld_assets.wildbench.request import Entry
from wildworld_assets.wildbench.videos import UnusableVideoError, read_pictures
from wildworld_assets.wildbench.workers import Compute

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


def _preview_name(video: Video, tracks: Floats) -> str:
    return f"{_PREVIEWS}/{digest([video.content, xxhash.xxh3_64_hexdigest(tracks.tobytes())])}.mp4"


class Measurer:
    """Keeps measurements and previews by content, so renaming or copying a model costs nothing."""

    def __init__(self, out: Output, compute: Compute, model: ImageModel | None = None) -> None:
        self._out, self._compute, self._model = out, compute, model
        self._previews = {f"{_PREVIEWS}/{name}" for name in out.store.files(f"{RESULTS}/{_PREVIEWS}")}
        self._locks: dict[str, threading.Lock] = {}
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
            missing, true_video = parts - {*measured}, true_video or video
            # The preview is made while the frames are at hand.
            missing |= {PREVIEW_PART} if "tracks" in missing else set()
            with video.file() as path, ExitStack() as stack:
                is_own = (video.store, video.key) == (true_video.store, true_video.key)
                true_path = path if is_own else stack.enter_context(true_video.file())
                true_clip = self._true_clip(clip, truth, true_path)
                measured |= self._compute(
                    measure, path, truth, sorted(missing), video.frozen, true_path, self._model, true_clip
                )
            if content := measured.pop(PREVIEW_PART, None):
                self._keep_preview(_preview_name(video, tracks_in(measured["tracks"], truth)), content)
            self._out.write_document(video.cache_key, measured, indent=False)
            self.computed.append(video.key)
        video.measured = measured
        return measured

    def true_clip_key(self, clip: Json) -> str:
        return f"{CACHE}/{digest([clip['version'], MEASURING_VERSION, self._model and self._model.part])}.npz"

    def _true_clip(self, clip: Json, truth: Truth, path: Path) -> TrueClip:
        key = self.true_clip_key(clip)
        with self._locks.setdefault(key, threading.Lock()):
            with suppress(FileNotFoundError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
                stored = np.load(io.BytesIO(self._out.store.read(key)))
                return TrueClip(
                    sampling_of(orjson.loads(stored["sampling"].tobytes())), stored.get("features")
                )
            try:
                found: TrueClip = self._compute(measure_true_clip, path, truth.size, self._model)
            except UnusableVideoError as error:
                raise StorageError(
                    f"the true video of {clip['clip_id']} is damaged. Restore it, or write the inputs anew."
                ) from error
            sampling = orjson.dumps(asdict(found.sampling), default=list)
            features: Json = {} if found.features is None else {"features": found.features}
            np.savez(content := io.BytesIO(), sampling=np.frombuffer(sampling, np.uint8), **features)
            self._out.store.write(key, content.getvalue())
            return found

    def _keep_preview(self, name: str, content: bytes) -> None:
        self._out.store.write(f"{RESULTS}/{name}", content)
        self._previews.add(name)

    def preview(self, video: Video, truth: Truth, tracks: Floats) -> str:
        """Gives its place, relative to the report."""
        if (name := _preview_name(video, tracks)) not in self._previews:
            with video.file() as path:
                content = self._compute(preview, path, sampling_of(video.measured or {}), truth, tracks)
            self._keep_preview(name, content)
        return name


def drop_unused(out: Output, scores: Collection[Json]) -> None:
    """Removes the measurements and previews that none of these clips' scores names."""
    used = {
        score.get(part) for score in scores for part in ("measurements", "swapped_measurements", "true_clip")
    }
    used |= {f"{RESULTS}/{score['preview']}" for score in scores}
    for folder, suffix in {CACHE: "(json|npz)", f"{RESULTS}/{_PREVIEWS}": "mp4"}.items():
        ours = {
            f"{folder}/{name}"
            for name in out.store.files(folder)
            if re.fullmatch(rf"[0-9a-f]{{16}}\.{suffix}", name)
        }
        remove(out.store, sorted(ours - used))
