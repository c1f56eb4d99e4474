"""The training copy: every kept frame at the training size, each stored by itself.

A random window of a video costs the frames since a keyframe, and those that its rate skips. Here it costs
only its own. The table `training_copy` is the index of one flat file a session.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Self

import cv2
import numpy as np
import polars as pl
import pyarrow as pa
import xxhash
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from wildworld_assets.config.limits import MAX_SIDE_PIXELS
from wildworld_assets.curation.kept_frames import kept_pairs
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import Project, once_per_project
from wildworld_assets.engine.receipts import Fingerprint, Receipt
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import StorageError
from wildworld_assets.hashing import digest
from wildworld_assets.storage import remove
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, FILTERED_SAMPLES, QR_TIMESTAMPS, RAW_STREAMS
from wildworld_assets.tables.training import TRAINING_COPY
from wildworld_assets.versions.frozen import FrozenOutput
from wildworld_assets.video.encoding import Size

_SETTINGS_KEY = f"{TRAINING_COPY.name}/settings.json"
_ZSTD = pa.Codec("zstd", 1)
_Side = Annotated[int, Field(gt=0, le=MAX_SIDE_PIXELS)]


class CopySettings(BaseModel, frozen=True):
    size: tuple[_Side, _Side]
    quality: Annotated[int, Field(ge=1, le=100)] | None = None
    """Of JPEG, for RGB. None loses nothing, and depth never does."""
    depth: bool = True

    @classmethod
    def of(cls, out: Output) -> Self | None:
        """None until somebody asks for a copy, which can be many times the size of the captures."""
        document = out.read_document(_SETTINGS_KEY)
        return None if document is None else cls.model_validate(document)

    def store(self, out: Output) -> None:
        out.write_document(_SETTINGS_KEY, self.model_dump())


def encode_frame(picture: NDArray[Any], quality: int | None) -> bytes:
    """RGB as a JPEG if it has a `quality`, and otherwise without loss."""
    if quality and picture.ndim == 3:
        bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
        return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
    # Each row less the one above compresses better, and the sum wraps back exactly.
    return bytes(
        _ZSTD.compress(np.diff(picture, axis=0, prepend=picture.dtype.type(0)).tobytes(), asbytes=True)
    )


def decode_frame(content: bytes, quality: int | None, picture: NDArray[Any]) -> None:
    """Fills `picture` with what `encode_frame` was given."""
    if quality and picture.ndim == 3:
        picture[:] = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
        return
    steps = np.frombuffer(_ZSTD.decompress(content, picture.nbytes), picture.dtype).reshape(picture.shape)
    picture[0] = steps[0]
    # A row at a time is several times as fast as cumsum.
    for above, step, row in zip(picture, steps[1:], picture[1:], strict=False):
        np.add(above, step, row)


def _scan_identity(out: Output, footage: SessionFootage) -> str:
    """All that a frame's pixels depend on, but for the size."""
    scan = out.receipt(QR_TIMESTAMPS, footage.capture.name)
    return digest([scan and scan.data_version, [s.crop for s in footage.capture.spec.videos.values()]])


class SessionCopy:
    """Reads one session's copy, if that was made of these very pictures. A frozen version shares the live one."""

    def __init__(self, out: Output, footage: SessionFootage) -> None:
        self._out, self._name = out.live if isinstance(out, FrozenOutput) else out, footage.capture.name
        receipt = self._out.receipt(TRAINING_COPY, self._name)
        self.scan_identity = _scan_identity(out, footage)
        is_of_these = receipt and receipt.metadata.get("made_of") == self.scan_identity
        self.made: dict[str, Any] = receipt.metadata if receipt and is_of_these else {}

    @cached_property
    def _index(self) -> dict[str, NDArray[Any]]:
        """Empty if the copy has been made again since it was opened."""
        with self._out.parquet(TRAINING_COPY, self._name) as parquet:
            table = parquet.read(use_threads=False)
            is_same = Receipt.in_footer(parquet, self._name).metadata == self.made
        return {name: table[name].to_numpy() for name in TRAINING_COPY.own_columns} if is_same else {}

    def places(self, stream: str, frames: NDArray[np.int64]) -> NDArray[np.intp]:
        """Each frame's row in the index, or -1."""
        if stream not in self.made.get("types", ()) or not self._index:
            return np.full(len(frames), -1)
        held = self._index["frame"]
        places = held.searchsorted(frames).clip(max=len(held) - 1)
        return np.where(held[places] == frames, places, -1)

    def contents(self, stream: str, places: NDArray[np.intp]) -> Iterator[bytes]:
        starts, sizes, hashes = (
            self._index[f"{stream}_{part}"][places] for part in ("start", "bytes", "hash")
        )
        with self._out.store.open(self.made["file"]) as file:
            for start, size_bytes, wanted in zip(
                starts.tolist(), sizes.tolist(), hashes.tolist(), strict=True
            ):
                file.seek(start)
                if xxhash.xxh3_64_intdigest(content := file.read(size_bytes)) != wanted:
                    raise StorageError(
                        f"{self._out.store.uri(self.made['file'])} is damaged. "
                        "Delete it, and run `wildworld training-copy` again."
                    )
                yield content

    def pictures(self, stream: str, frames: NDArray[np.int64], size: Size) -> NDArray[Any] | None:
        """As the source would give them. None unless the copy has all these frames at this size."""
        try:
            if self.made.get("size") != list(size) or (places := self.places(stream, frames)).min() < 0:
                return None
            pictures = np.empty((len(frames), *size, *(3,) * (stream == "rgb")), self.made["types"][stream])
            for content, picture in zip(self.contents(stream, places), pictures, strict=True):
                decode_frame(content, self.made["quality"], picture)
        except FileNotFoundError:
            return None
        return pictures


@once_per_project
def _settings(project: Project) -> CopySettings | None:
    return CopySettings.of(project.out)


def _streams(session: CuratedSession, settings: CopySettings) -> list[str]:
    return ["rgb", *(["depth"] if settings.depth and session.spec.depth else [])]


def _stream_contents(
    footage: SessionFootage,
    earlier: SessionCopy,
    stream: str,
    frames: NDArray[np.int64],
    made: dict[str, Any],
) -> Iterator[bytes]:
    """What the earlier copy has is not decoded again. Notes the stream's type in `made`."""
    is_alike = all(earlier.made.get(key) == made[key] for key in ("size", "quality"))
    places = earlier.places(stream, frames) if is_alike else np.full(len(frames), -1)
    kept = earlier.contents(stream, places[places >= 0]) if places.max() >= 0 else iter(())
    selection, framing = (
        footage.frame_selection(stream, frames[places < 0]),
        footage.framing(tuple(made["size"])),
    )
    new = map(framing.picture, selection.rgb()) if stream == "rgb" else map(framing.codes, selection.codes())
    for place in places:
        if place >= 0:
            made["types"][stream] = earlier.made["types"][stream]
            yield next(kept)
        else:
            made["types"][stream] = (picture := next(new)).dtype.name
            yield encode_frame(picture, made["quality"])


def _copy(session: CuratedSession, write: Writes) -> None:
    out, settings, before = session.project.out, _settings(session.project), session.receipt(TRAINING_COPY)
    kept = kept_pairs(session.read(ALIGNED_SAMPLES, ["tick", "frame"]), session.read(FILTERED_SAMPLES))
    frames, made = np.unique(kept["frame"].to_numpy()), dict[str, Any]()
    index = TRAINING_COPY.empty()
    if settings and len(frames):
        footage = SessionFootage(out, session.capture, threads=session.threads)
        earlier, streams = SessionCopy(out, footage), _streams(session, settings)
        if not out.store.info(earlier.made.get("file", _SETTINGS_KEY)):
            earlier.made = {}
        made = {
            "made_of": earlier.scan_identity,
            "size": list(settings.size),
            "quality": settings.quality,
        }
        made |= {
            "file": f"{TRAINING_COPY.name}/{session.name}-{digest([made, streams, frames.tolist()])}.frames"
        }
        made["types"], columns = {}, {"frame": frames}
        session.expect(len(frames) * len(streams))
        with out.store.writing(made["file"]) as path, path.open("wb") as file:
            for stream in streams:
                rows = np.zeros((3, len(frames)), np.uint64)
                for row, content in enumerate(_stream_contents(footage, earlier, stream, frames, made)):
                    rows[:, row] = (
                        file.tell(),
                        file.write(content),
                        np.uint64(xxhash.xxh3_64_intdigest(content)),
                    )
                    session.advance()
                columns |= dict(
                    zip((f"{stream}_{part}" for part in ("start", "bytes", "hash")), rows, strict=True)
                )
            made |= {"frames": len(frames), "bytes": file.tell()}
        index = pl.concat([index, pl.DataFrame(columns)], how="diagonal")
    write.table(TRAINING_COPY, index, made)
    if before and (old := before.metadata.get("file")) not in (None, made.get("file")):
        remove(out.store, [old])


def _inputs(session: CuratedSession) -> dict[str, object]:
    settings = _settings(session.project)
    return {
        "training_copy": settings and settings.model_dump(),
        "spec.crop": [stream.crop for stream in session.spec.videos.values()],
    }


def copy_totals(out: Output) -> dict[str, int]:
    """The `frames` and `bytes` of the copy of the dataset's sessions, and the `source_bytes` of their captures."""
    sessions = sorted({*out.sessions(FILTERED_SAMPLES)} & {*out.sessions(TRAINING_COPY)})
    made = [receipt.metadata for name in sessions if (receipt := out.receipt(TRAINING_COPY, name))]
    return {
        **{key: sum(one.get(key, 0) for one in made) for key in ("frames", "bytes")},
        "source_bytes": sum(int(out.read(RAW_STREAMS, name, ["bytes"])["bytes"].sum()) for name in sessions),
    }


class _CopyStage(Stage):
    def why_stale(self, session: CuratedSession, fingerprint: Fingerprint) -> str | None:
        file = (receipt := session.receipt(TRAINING_COPY)) and receipt.metadata.get("file")
        has_gone = file and not session.project.out.store.info(file)
        return "its file has gone" if has_gone else super().why_stale(session, fingerprint)


MAKE_TRAINING_COPY = _CopyStage(
    tables=(TRAINING_COPY,),
    needs=(QR_TIMESTAMPS, ALIGNED_SAMPLES, FILTERED_SAMPLES),
    inputs=_inputs,
    compute=_copy,
    group="export",
    vital=False,
    on_request=True,
)
