"""One kept sample, written in the released dataset's layout."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.capture.root import RGB_FILE, STATE_FILE
from wildworld_assets.curation.kept_frames import ACTION
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.exports.export_folder import ExportFolder, Facts
from wildworld_assets.exports.state_files import write_events, write_skeletons, write_state_csv
from wildworld_assets.output.folder import Output
from wildworld_assets.output.receipts import encode_document
from wildworld_assets.sources.released.layout import DEPTH_FILE, INPUTS_FILE, SAMPLE_FILE, SKELETON_FILE
from wildworld_assets.video.cutting import cut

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


@dataclass(frozen=True)
class Mending:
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
    mending: Mending | None = None

    def folder(self, key: str) -> ExportFolder:
        return ExportFolder(self.out, key, spares_edits=self.mending is not None)

    def withdraw(self, folder: ExportFolder, names: Iterable[str]) -> None:
        """In silence, if an export is about to make them again."""
        why = self.mending.why if self.mending else ""
        folder.withdraw(*names, why=why)
        folder.drop_if_empty(why)


def _video_origin(source: ExportSource, stream: str, ticks: NDArray[np.int64]) -> list[Any]:
    selection, fps = source.footage.selection(stream, ticks), source.footage.timeline(ticks).fps
    return [source.versions[stream], selection.crop, fps, [address.frame for address in selection.addresses]]


def _make_video(source: ExportSource, folder: ExportFolder, stream: str, ticks: NDArray[np.int64]) -> Facts:
    selection, fps = source.footage.selection(stream, ticks), source.footage.timeline(ticks).fps

    def write(path: Path) -> Facts:
        if stream == "rgb":
            return asdict(cut(selection, path, fps=fps, advance=source.advance))
        return asdict(cut(selection, path, fps=fps, lossless=True, advance=lambda _: source.advance(0)))

    name = _VIDEO_FILES[stream]
    facts = (
        folder.make(name, _video_origin(source, stream, ticks), write)
        if source.encodes
        else folder.keep(name)
    )
    return {"name": name, **facts}


def _source_frames(footage: SessionFootage, ticks: NDArray[np.int64]) -> bytes:
    columns: dict[str, Any] = {"row": np.arange(len(ticks)), "tick": ticks}
    for stream in _VIDEO_FILES.keys() & footage.capture.spec.videos.keys():
        columns[f"{stream}_frame"] = [address.frame for address in footage.selection(stream, ticks).addresses]
    order = [name for name in ("row", "tick", "rgb_frame", "depth_frame") if name in columns]
    return pl.DataFrame(columns).select(order).write_csv().encode()


def _captions(source: ExportSource, sample: Facts, ticks: NDArray[np.int64]) -> Facts:
    segments = source.segments.filter(sample_id=sample["sample_id"])
    rows = {f"{end}_row": pl.Series(ticks.searchsorted(segments[f"{end}_tick"])) for end in ("first", "last")}
    segments = pl.DataFrame(rows).hstack(segments.select(*ACTION, "caption", "source"))
    return {"caption": sample["caption"], "source": sample["source"], "segments": segments.to_dicts()}


def _description(footage: SessionFootage, sample: Facts, fps: float) -> Facts:
    spec = footage.capture.spec
    return {
        **{name: sample[name] for name in ("sample_id", "session", "split", "frames", "derived_mode")},
        "depth_scale": footage.depth_scale,
        **spec.model_dump(include={"game", "view", "fps", "names", "skeleton_edges"}, exclude_none=True),
        "fps": fps,
        **({"frame_rate": "variable"} if spec.frames_stand else {}),
        **({"depth_curve": spec.depth.model_dump()["curve"]} if spec.depth and spec.depth.curve else {}),
    }


def export_sample(source: ExportSource, sample: Facts) -> Facts | None:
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
    if (
        RGB_FILE in current
        and source.mending
        and source.mending.has_same_scan
        and folder.files.get(DEPTH_FILE)
    ):
        current.add(DEPTH_FILE)
    made_from = [source.versions["states"], ticks.tolist()]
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

    states = cache(lambda: pl.DataFrame(footage.rows(ticks)))
    folder.make(SKELETON_FILE, made_from, lambda path: write_skeletons(states(), path))
    if footage.input_names:
        first_us, end_us = footage.edges_us(ticks)[[0, -1]].tolist()
        folder.make(
            INPUTS_FILE,
            made_from,
            lambda path: write_events(footage.input_rows(first_us, end_us), first_us, end_us, path),
        )
    folder.make(STATE_FILE, made_from, lambda path: write_state_csv(states(), path))
    return sample | folder.finish(RELEASE_FILES) | {"videos": videos, "is_final": is_final}
