"""The pictures and videos that the browser shows, read as the loader reads them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.skeleton import skeleton_pictures
from wildworld_assets.engine.project import available_cores
from wildworld_assets.tables.curation import FRAME_LUMA, SAMPLE_DEFECTS
from wildworld_assets.video.browser import MEDIA_TYPES, copy_for_browser, encode_for_browser
from wildworld_assets.video.reader import Selection
from wildworld_assets.viewer.snapshot import Json, Snapshot

Picture = NDArray[Any]
CARD_HEIGHT = 288
_MOST_THREADS = 4
_JPEG_QUALITY = 88


@dataclass(frozen=True)
class Look:
    depth: bool = False
    """In place of the colours."""
    skeletons: bool = False
    most_height: int | None = None


AS_RECORDED = Look()


def _selection(footage: SessionFootage, stream: str, frames: pl.DataFrame) -> Selection:
    # Threads decode ahead, which only delays a single picture.
    threads = min(available_cores(), _MOST_THREADS, frames.height)
    return replace(footage.frame_selection(stream, frames["frame"].to_numpy()), threads=threads)


def _depth_codes(footage: SessionFootage, frames: pl.DataFrame) -> Iterator[Picture | None]:
    """None for a frame with no depth partner."""
    paired = _selection(footage, "depth", frames.drop_nulls("depth_frame")).codes()
    for partner in frames["depth_frame"]:
        yield None if partner is None else footage.framing().codes(next(paired))


def _in_colour(codes: Picture | None, footage: SessionFootage) -> Picture:
    if codes is None:
        return np.zeros((*footage.source_size, 3), np.uint8)
    # The root spends more of the colours on what is near.
    levels = (255 * np.sqrt(codes / np.float32(np.iinfo(codes.dtype).max))).astype(np.uint8)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)


def _skeletons(footage: SessionFootage, frames: pl.DataFrame) -> Iterator[Picture | None]:
    """None for a frame with no tick."""
    drawn: Iterator[Picture] = iter(())
    if len(ticks := frames["tick"].drop_nulls().to_numpy()):
        states, edges = footage.states(ticks), footage.capture.spec.skeleton_edges
        drawn = skeleton_pictures(states, footage.camera(states), edges, footage.surfaces(ticks))
    for tick in frames["tick"]:
        yield None if tick is None else next(drawn)


def pictures(footage: SessionFootage, frames: pl.DataFrame, look: Look) -> Iterator[Picture]:
    """RGB, for these rows of `Snapshot.frames`."""
    if look.depth:
        plain: Iterator[Picture] = (_in_colour(codes, footage) for codes in _depth_codes(footage, frames))
    else:
        plain = _selection(footage, "rgb", frames).rgb()
    skeletons = _skeletons(footage, frames) if look.skeletons else iter(())
    for picture in plain:
        if (bones := next(skeletons, None)) is not None:
            picture = np.where(bones.any(axis=2, keepdims=True), bones, picture)
        if look.most_height and (scale := look.most_height / picture.shape[0]) < 1:
            size = max(1, round(picture.shape[1] * scale)), look.most_height
            picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        yield picture


def jpeg(footage: SessionFootage, frame: pl.DataFrame, look: Look) -> bytes:
    (picture,) = pictures(footage, frame, look)
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    return np.asarray(cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), options)[1]).tobytes()


def write_video(
    footage: SessionFootage,
    frames: pl.DataFrame,
    target: Path,
    *,
    fps: float,
    look: Look = AS_RECORDED,
    codecs: Collection[str] = ("h264",),
    fragmented: bool = False,
) -> str:
    """Gives the file's media type. `codecs` are those that may be copied from the source."""
    codec = None
    # A browser stops at damage that our decoder conceals.
    if look == AS_RECORDED and frames["intact"].all():
        selection = _selection(footage, "rgb", frames)
        codec = copy_for_browser(selection, target, fps=fps, codecs=codecs, fragmented=fragmented)
    if codec is None:
        codec = encode_for_browser(pictures(footage, frames, look), target, fps=fps, fragmented=fragmented)
    return MEDIA_TYPES[codec] if fragmented else "video/mp4"


def telling_row(snapshot: Snapshot, sample: Json, frames: pl.DataFrame, tick: int | None) -> int:
    """Which of a sample's frames stands for it: that of `tick`, or else the middle of its first defect or of itself."""
    if tick is not None:
        return min(int(frames["tick"].search_sorted(tick)), frames.height - 1)
    first, last = sample["first_tick"], sample["last_tick"]
    if not sample["kept"]:
        columns = ["sample_id", "reason", "first_tick", "last_tick"]
        defects = snapshot.read_if_made(SAMPLE_DEFECTS, sample["session"], columns)
        for defect in (
            defects.filter(sample_id=sample["sample_id"], reason=sample["reasons"][0]).head(1).rows()
        ):
            first, last = defect[2:]
    within = frames.with_row_index().filter(pl.col("tick").is_between(first, last))
    # A keyframe is decoded without any other.
    rows = (within.filter("keyframe") if within["keyframe"].any() else within)["index"]
    return int(rows[len(rows) // 2]) if len(rows) else 0


def stored_thumbnail(snapshot: Snapshot, session: str, frames: pl.DataFrame) -> bytes | None:
    """The small picture that the scan kept of one of these frames, for when the video is not at hand."""
    thumbnails = snapshot.out.read(FRAME_LUMA, session, ["thumbnail"])["thumbnail"][
        frames["frame"]
    ].drop_nulls()
    return bytes(thumbnails[len(thumbnails) // 2]) if len(thumbnails) else None
