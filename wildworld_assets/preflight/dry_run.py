"""Preflight for a log that cannot be sampled: all of it is read and aligned as in a run, in a scratch folder."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import polars as pl

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.curation.alignment import pair_up
from wildworld_assets.curation.lag import lag_remedy, picture_lag, with_mouse
from wildworld_assets.curation.read_log import READ_LOG
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.dataset.states import read_ticks
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import Pipeline, Project
from wildworld_assets.engine.stage import Graph, Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.llm.prompt import ModelRoles
from wildworld_assets.preflight.camera_fit import Pair, camera_finding, follow
from wildworld_assets.preflight.findings import Finding, judged
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.scan import depth_columns, nearest_partners, seek_columns, stamps_by_time
from wildworld_assets.storage import LocalStore
from wildworld_assets.tables.curation import ENGINE_STATES
from wildworld_assets.video.reader import FrameAddress, Selection
from wildworld_assets.video.scan import scan_packets
from wildworld_assets.wording import counted

_CAMERA = ["camera_K", "camera_pos", "camera_rot"]
_PLACES, _PAIRS_PER_PLACE, _PAIR_S = 12, 3, 0.07
_MARGIN_TICKS = 2
_LOG_ALONE = Pipeline(Graph([READ_LOG]), CuratedSession, lambda _: None)


@contextmanager
def with_its_log_read(capture: Capture, thresholds: Thresholds) -> Iterator[CuratedSession]:
    """The capture as a session whose log has been read into a scratch output."""
    with tempfile.TemporaryDirectory() as folder:
        session = CuratedSession(
            Project(
                _LOG_ALONE,
                capture.store,
                Output(LocalStore(Path(folder))),
                thresholds,
                model_roles=ModelRoles(),
            ),
            capture,
        )
        READ_LOG.compute(session, Writes(session, {}))
        yield session


class WholeLog:
    """Answers as a LogProbe does."""

    def __init__(self, session: CuratedSession) -> None:
        self._session = session
        self.times = session.read(ENGINE_STATES, ["tick", "tick_us"])

    def between(self, first_us: int, last_us: int) -> pl.DataFrame:
        first, last = self.times["tick_us"].to_numpy().searchsorted([first_us, last_us]).tolist()
        ticks = self.times["tick"][max(0, first - _MARGIN_TICKS) : last + _MARGIN_TICKS].to_list()
        with self._session.project.out.parquet(ENGINE_STATES, self._session.name) as parquet:
            return pl.DataFrame(read_ticks(parquet, ticks))


def indexed_frames(capture: Capture) -> pl.DataFrame:
    """The rows of `qr_timestamps` for a session with no clock, from the packets alone."""
    spec, indexes = capture.spec, {}
    for name, stream in spec.videos.items():
        with capture.whole_video(stream) as video:
            indexes[name] = scan_packets(video, name=stream.file, fps=spec.fps, span=stream.span)
    times_us = {
        name: index.time_us + round(spec.videos[name].start_ms * 1000) for name, index in indexes.items()
    }
    partners = nearest_partners(times_us["rgb"], times_us.get("depth", times_us["rgb"]), spec.fps)
    if spec.is_released and spec.depth and len(indexes["depth"]) != len(indexes["rgb"]):
        raise CaptureError(
            f"{spec.depth.file} and {spec.rgb.file} differ in their number of frames. Download them again."
        )
    return seek_columns(indexes["rgb"]).with_columns(
        *depth_columns(indexes.get("depth"), partners),
        time_us=times_us["rgb"],
        stamp_us=stamps_by_time(spec, times_us["rgb"]),
    )


def _followed(session: CuratedSession, pairs: pl.DataFrame, frames: pl.DataFrame, lag: int) -> Iterator[Pair]:
    """Half from where the camera turns most, and half from all over."""
    spec, apart = session.spec, max(1, round(_PAIR_S * session.spec.fps))
    known = pairs.filter(pl.all_horizontal(pl.col("camera_K", "camera_rot").arr.get(0).is_finite()))
    known = known.with_columns(pl.col("frame") + lag).filter(pl.col("frame").is_between(0, frames.height - 1))
    turns, span = known["camera_rot"].to_numpy(), apart * _PAIRS_PER_PLACE
    if known.height <= span or (np.linalg.norm(turns, axis=1) < 1e-6).any():
        return
    turned = 1 - np.abs((turns[span:] * turns[:-span]).sum(axis=1))
    parts = [part for part in np.array_split(np.arange(len(turned)), _PLACES) if len(part)]
    starts = [part[turned[part].argmax()] if place % 2 else part[0] for place, part in enumerate(parts)]
    rows = known[sorted({int(start) + step for start in starts for step in range(0, span + 1, apart)})]
    addresses = list(map(FrameAddress._make, frames.select(FrameAddress._fields)[rows["frame"]].rows()))
    pictures = Selection(
        lambda: session.capture.open_video(spec.rgb), spec.rgb.file, addresses, spec.rgb.crop, 2
    ).rgb()
    for place, both in enumerate(pairwise(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in pictures)):
        if rows["frame"][place + 1] - rows["frame"][place] <= apart and (
            pair := follow(*both, rows[place : place + 2])
        ):
            yield pair


def pairing_findings(
    session: CuratedSession, frames: pl.DataFrame, stretches: Sequence[pl.DataFrame]
) -> Iterator[Finding]:
    """`frames` are rows of `qr_timestamps`, and `stretches` have the picture's motion at some of them."""
    spec, log = session.spec, session.metadata(ENGINE_STATES)
    ticks = session.read(ENGINE_STATES, ["tick", "tick_us", *_CAMERA])
    alignment = pair_up(
        ticks.select("tick", "tick_us"),
        frames,
        spec,
        session.thresholds.alignment,
        rows=log["ticks"] + log["torn_lines"],
    )
    pairs = alignment.pairs.join(ticks.drop("tick_us"), on="tick", maintain_order="left")
    if spec.sync != "clock":
        yield judged(
            "pairing",
            f"By {spec.sync}, {alignment.match_rate:.1%} are paired: {counted(pairs.height, 'frame')}.",
            is_good=alignment.match_rate >= session.thresholds.checks.min_match_rate,
            remedy="Check that the log runs for as long as the video, and rgb.first_frame_ms.",
        )
    seen = pl.concat(stretches).select("time_us", "motion")
    seen = seen.with_columns(
        frame=frames["frame"].gather(
            nearest_partners(seen["time_us"].to_numpy(), frames["time_us"].to_numpy(), spec.fps)
        )
    )
    moving = with_mouse(pairs, session.inputs(pairs["tick_us"])) if session.has_inputs else pairs
    lag = picture_lag(moving.join(seen.unique("frame"), on="frame", maintain_order="left")).frames
    if lag is not None:
        late = f"{counted(abs(lag), 'frame')} {'after' if lag > 0 else 'before'}" if lag else "with"
        yield judged(
            "picture lag",
            f"The picture moves {late} the log.",
            is_good=not lag,
            remedy=lag_remedy(spec, lag, pairs["offset_us"]),
        )
    yield camera_finding(spec, list(_followed(session, pairs, frames, lag or 0)))


def stamped_frames(capture: Capture, stretches: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The rows of `qr_timestamps` for a session with a clock, with stamps only where the stretches read them."""
    frames, seen = indexed_frames(capture), pl.concat(stretches)
    places = nearest_partners(
        frames["time_us"].to_numpy(), seen["time_us"].sort().to_numpy(), capture.spec.fps
    )
    return frames.with_columns(stamp_us=seen.sort("time_us")["stamp_us"].gather(places))


def followed_by_stamps(
    capture: Capture, stretches: Sequence[pl.DataFrame], logs: Sequence[pl.DataFrame | None]
) -> Iterator[Pair]:
    """For a log that was only sampled: each stretch's frames, with the ticks nearest to their stamps."""
    spec, apart = capture.spec, max(1, round(_PAIR_S * capture.spec.fps))
    for stretch, ticks in zip(stretches, logs, strict=True):
        if ticks is None:
            continue
        cameras = ticks.sort("tick_us").select("tick_us", *_CAMERA)
        places = nearest_partners(
            stretch["stamp_us"].fill_null(0).to_numpy(), cameras["tick_us"].to_numpy(), spec.fps
        )
        rows = cameras.select(pl.all().gather(places)).with_columns(stretch["grey"]).gather_every(apart)
        for place in range(0, rows.height - 1, max(1, rows.height // _PLACES)):
            both = rows[place : place + 2]
            if (
                both["tick_us"].count() == 2
                and np.isfinite([both[name].to_numpy() for name in ("camera_K", "camera_rot")]).all()
            ):
                first, second = (
                    np.asarray(cv2.imdecode(np.frombuffer(grey, np.uint8), cv2.IMREAD_GRAYSCALE))
                    for grey in both["grey"]
                )
                if both["camera_rot"].to_numpy().any(axis=1).all() and (pair := follow(first, second, both)):
                    yield pair
