"""Reading a released sample. Its frames are not decoded unless their brightness is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from wildworld_assets.config.thresholds import ReleasedSettings
from wildworld_assets.errors import CaptureError
from wildworld_assets.hashing import digest
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import LogReading, Source
from wildworld_assets.sources.capture import RGB_FILE, STATE_FILE, Capture
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.logs.csv_cells import read_sheet
from wildworld_assets.sources.logs.engine_log import BATCH_TICKS
from wildworld_assets.sources.released.layout import (
    DEPTH_FILE,
    SKELETON_FILE,
    ReleasedSpec,
    released_spec,
    shared_version,
)
from wildworld_assets.sources.released.states import (
    check_rows,
    read_skeletons,
    released_states,
    sheet_warnings,
)
from wildworld_assets.sources.released.steps import ExportedSteps
from wildworld_assets.sources.scan import (
    FrameProgress,
    PaneMeter,
    StreamScan,
    depth_columns,
    seek_columns,
    stream_properties_by_stream,
)
from wildworld_assets.sources.shared_description import shared_description
from wildworld_assets.video.container import FrameIndex, header_fps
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
    meter = PaneMeter(rgb=spec.rgb, clock=None, fps=spec.fps, progress=progress)
    with capture.local_file(RGB_FILE) as path:
        if decode:
            rgb = scan_frames(path, meter, name=RGB_FILE, fps=spec.fps, threads=threads)
        else:
            rgb = scan_packets(path, name=RGB_FILE, fps=spec.fps)
    depth = _depth_index(capture, len(rgb)) if spec.depth else None
    nothing = [None] * len(rgb)
    frames = seek_columns(rgb).with_columns(
        *depth_columns(depth, pl.Series(range(len(rgb)) if depth else nothing, dtype=pl.Int64)),
        *(meter.changes.columns() if decode else ()),
        stamp_us=pl.Series(nothing, dtype=pl.Int64),
        time_us=rgb.time_us,
        luma=pl.Series(meter.luma if decode else nothing, dtype=pl.Float64),
        thumbnail=pl.Series(meter.thumbnails if decode else nothing, dtype=pl.Binary),
        motion=pl.Series(meter.motion if decode else nothing, dtype=pl.Float64),
    )
    warnings = rgb.problems + rgb.notices + (depth.problems if depth else [])
    stream_properties = stream_properties_by_stream({"rgb": rgb, "depth": depth})
    return StreamScan(
        frames, rgb.width, rgb.height, rgb.content_hash, warnings, stream_properties, rgb.resized, depth
    )


def derived_mode_notice(combat_distance: float) -> str:
    """The warning for a sample whose state.csv has no mode."""
    return (
        f"{STATE_FILE} has no mode, so it is derived: combat while a monster is within {combat_distance:g} world "
        "units of the player (released.combat_distance), else travel."
    )


def _steps_of(spec: SessionSpec) -> ExportedSteps | None:
    return spec.steps if isinstance(spec, ReleasedSpec) else None


class _SheetReading:
    def __init__(self, capture: Capture, combat_distance: float) -> None:
        with capture.open(STATE_FILE) as file:
            sheet = read_sheet(file, STATE_FILE)
        check_rows(sheet)
        skeletons = {}
        if capture.has(SKELETON_FILE):
            with capture.open(SKELETON_FILE) as file:
                skeletons = read_skeletons(file, sheet.rows)
        fps, is_mode_derived = capture.spec.fps, "mode" not in sheet.titles
        steps = _steps_of(capture.spec)
        self._states = released_states(
            sheet,
            skeletons,
            fps=fps,
            combat_distance=combat_distance,
            steps=steps.read(sheet) if steps else {},
        )
        self.inputs = InputLog(STATE_FILE)
        self.metadata = {"ticks": len(self._states), "torn_lines": 0, "derived_mode": is_mode_derived}
        self.metadata |= steps.metadata if steps else {}
        self.warnings = [derived_mode_notice(combat_distance)] if is_mode_derived else []
        self.warnings += sheet_warnings(sheet, fps)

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

    def log_inputs(self, capture: Capture, settings: ReleasedSettings) -> dict[str, object]:
        spec = capture.spec
        files = [file for stream, file in spec.files.items() if stream not in spec.videos]
        return {
            **{file: capture.info(file).version for file in files},
            "thresholds.combat_distance": [spec.fps, settings.combat_distance],
            **({"spec.log": steps.model_dump(mode="json")} if (steps := _steps_of(spec)) else {}),
        }

    @contextmanager
    def open_log(self, capture: Capture, settings: ReleasedSettings) -> Iterator[LogReading]:
        yield _SheetReading(capture, settings.combat_distance)

    def scan_inputs(self, capture: Capture, settings: ReleasedSettings) -> dict[str, object]:
        return {"thresholds.released_filter": settings.filter}

    def scan(
        self, capture: Capture, settings: ReleasedSettings, *, threads: int, progress: FrameProgress
    ) -> StreamScan:
        return index_released(capture, decode=settings.filter, threads=threads, progress=progress)
