"""The frames of a released sample, found without decoding them unless their brightness is asked for."""

import polars as pl

from wildworld_assets.capture.meters import FrameProgress, PaneMeter
from wildworld_assets.capture.released import DEPTH_FILE, RGB_FILE
from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.streams import StreamScan, depth_columns, seek_columns, traits_by_stream
from wildworld_assets.errors import CaptureError
from wildworld_assets.video.index import FrameIndex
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
    return StreamScan(frames, rgb.width, rgb.height, rgb.content_hash, warnings, traits, rgb.resized)
