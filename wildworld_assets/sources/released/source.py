"""Reading a released sample. Its frames are not decoded unless their brightness is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from wildworld_assets.capture.root import RGB_FILE, STATE_FILE, Capture
from wildworld_assets.capture.shared import shared_description
from wildworld_assets.capture.spec import SessionSpec
from wildworld_assets.engine.session import Session
from wildworld_assets.errors import CaptureError
from wildworld_assets.hashing import digest
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import LogReading, Source
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.logs.csv_cells import Sheet, read_sheet
from wildworld_assets.sources.logs.engine_log import BATCH_TICKS
from wildworld_assets.sources.meters import FrameProgress, PaneMeter
from wildworld_assets.sources.released.layout import DEPTH_FILE, SKELETON_FILE, released_spec, shared_version
from wildworld_assets.sources.released.skeleton_file import read_skeletons
from wildworld_assets.sources.released.state_csv import check_rows, released_states, sheet_warnings
from wildworld_assets.sources.streams import StreamScan, depth_columns, seek_columns, traits_by_stream
from wildworld_assets.video.index import FrameIndex
from wildworld_assets.video.rate import header_fps
from wildworld_assets.video.scan import scan_frames, scan_packets


def _depth_index(capture: Capture, frames: int) -> FrameIndex:
    with capture.local_file(DEPTH_FILE) as path:
        depth = scan_packets(path, name=DEPTH_FILE, fps=capture.spec.fps)
    if len(depth) != frames:
        raise CaptureError(
            f"{DEPTH_FILE} has {len(depth):,} frames, but {RGB_FILE} has {frames:,}. Download the sample again, "
            f"or remove {DEPTH_FILE} to do without depth."
        )
    return depth


def index_released(capture: Capture, *, decode: bool, threads: int, progress: FrameProgress) -> StreamScan:
    """Depth is paired by count, as the layout promises. There are no stamps."""
    spec = capture.spec
    meter = PaneMeter(rgb=spec.rgb, clock=None, progress=progress)
    with capture.local_file(RGB_FILE) as path:
        if decode:
            rgb = scan_frames(path, meter, name=RGB_FILE, fps=spec.fps, threads=threads)
        else:
            rgb = scan_packets(path, name=RGB_FILE, fps=spec.fps)
    depth = _depth_index(capture, len(rgb)) if spec.depth else None
    nothing = [None] * len(rgb)
    frames = seek_columns(rgb).with_columns(
        *depth_columns(depth, pl.Series(range(len(rgb)) if depth else nothing, dtype=pl.Int64)),
        stamp_us=pl.Series(nothing, dtype=pl.Int64),
        time_us=rgb.time_us,
        luma=pl.Series(meter.luma if decode else nothing, dtype=pl.Float64),
        thumbnail=pl.Series(meter.thumbnails if decode else nothing, dtype=pl.Binary),
        motion=pl.Series(meter.motion if decode else nothing, dtype=pl.Float64),
    )
    warnings = rgb.problems + rgb.notices + (depth.problems if depth else [])
    traits = traits_by_stream({"rgb": rgb, "depth": depth})
    return StreamScan(frames, rgb.width, rgb.height, rgb.content_hash, warnings, traits, rgb.resized, depth)


def state_ingredients(session: Session) -> dict[str, object]:
    files = [file for stream, file in session.spec.files.items() if stream not in session.spec.videos]
    return {
        **{file: session.capture.info(file).version for file in files},
        "thresholds.combat_distance": [session.spec.fps, session.thresholds.released.combat_distance],
    }


def open_sheet(session: Session) -> Sheet:
    with session.capture.open(STATE_FILE) as file:
        sheet = read_sheet(file, STATE_FILE)
    check_rows(sheet)
    return sheet


def read_states(session: Session, sheet: Sheet | None = None) -> tuple[pa.Table, bool]:
    """The rows of `engine_states`, and whether their mode was derived."""
    sheet = sheet or open_sheet(session)
    skeletons = {}
    if session.capture.has(SKELETON_FILE):
        with session.capture.open(SKELETON_FILE) as file:
            skeletons = read_skeletons(file, sheet.rows)
    distance = session.thresholds.released.combat_distance
    return released_states(
        sheet, skeletons, fps=session.spec.fps, combat_distance=distance
    ), "mode" not in sheet.titles


def derived_mode_notice(combat_distance: float) -> str:
    return (
        f"{STATE_FILE} has no mode, so it is derived: combat while a monster is within {combat_distance:g} world "
        "units of the player (released.combat_distance), else travel."
    )


class _SheetReading:
    def __init__(self, session: Session) -> None:
        sheet = open_sheet(session)
        self._states, derived = read_states(session, sheet)
        self.inputs = InputLog(STATE_FILE)
        self.facts = {"ticks": len(self._states), "torn_lines": 0, "derived_mode": derived}
        self.warnings = [derived_mode_notice(session.thresholds.released.combat_distance)] if derived else []
        self.warnings += sheet_warnings(sheet, session.spec.fps)

    def batches(self) -> Iterator[pa.Table]:
        return (self._states.slice(start, BATCH_TICKS) for start in range(0, len(self._states), BATCH_TICKS))


@source(version=1, name="released")
class Released(Source):
    def recognises(self, capture: Capture) -> bool:
        return capture.has(RGB_FILE) and capture.has(STATE_FILE)

    def describe(self, capture: Capture) -> SessionSpec:
        def fps() -> float:
            with capture.open(RGB_FILE) as file:
                return header_fps(file, name=RGB_FILE)

        return released_spec(
            capture.store, capture.name, has=lambda f: capture.has(f) and bool(capture.info(f)), fps=fps
        )

    def shared_version(self, capture: Capture) -> str:
        return shared_version(capture.store) + digest(shared_description(capture.store))

    def log_ingredients(self, session: Session) -> dict[str, object]:
        return state_ingredients(session)

    @contextmanager
    def open_log(self, session: Session) -> Iterator[LogReading]:
        yield _SheetReading(session)

    def scan_ingredients(self, session: Session) -> dict[str, object]:
        return {"thresholds.released_filter": session.thresholds.released.filter}

    def scan(self, session: Session) -> StreamScan:
        return index_released(
            session.capture, decode=not session.is_kept_whole, threads=session.threads, progress=session
        )
