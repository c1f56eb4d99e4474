"""Opening what earlier releases stored. A frozen version is read through these, and is never rewritten.

"The first release" is the one whose scans have no stream properties.
"""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from wildworld_assets.engine.receipts import Fingerprint, Receipt
from wildworld_assets.errors import CaptureError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.scan import changes_size, stored_hash
from wildworld_assets.tables.schema import Table
from wildworld_assets.video.scan import content_hash, read_header

MISREAD_KEY = "misread_before"
"""In the metadata of `raw_streams`: what `why_misread` found."""
# Never edit this: it is what the first release wrote into users' outputs.
_FIRST_RELEASE_KEYS = {
    "the code": "code",
    "the capture's files": "capture.files",
    "the streams or fps in session.json": "spec.streams",
    "fps in session.json": "spec.fps",
    "fps or depth in session.json": "spec.fps_depth",
    "fps or view in session.json": "spec.fps_view",
    "names or fps in session.json": "spec.names_fps",
    "names, game or fps in session.json": "spec.names_game_fps",
    "game or bones in session.json": "spec.game_bones",
    "session.json": "spec.described",
    "exclusions.yaml": "exclusions",
    "the alignment thresholds": "thresholds.alignment",
    "the filter thresholds": "thresholds.filters",
    "the luma or gap thresholds": "thresholds.luma_gap",
    "max_overlap": "thresholds.max_overlap",
    "pinned_clips": "thresholds.pinned_clips",
    "released.filter": "thresholds.released_filter",
    "fps or combat_distance": "thresholds.combat_distance",
    "the clip settings": "thresholds.clips",
    "the bench thresholds": "thresholds.bench",
    "the thresholds": "thresholds.used",
    "the suite or its limits": "thresholds.checks",
    "the suite": "caption.suite",
    "the model": "caption.model",
    "the prompt": "caption.prompt",
    "what a request holds": "caption.request",
    "the split": "split",
    "the depth scale": "depth_scale",
    "the sessions' summaries": "sessions.summaries",
    "the failed sessions": "sessions.failed",
    "what the report shows of them": "sessions.rows",
    "the held-out sessions' clips": "sessions.held_out",
    "the copies among them": "sessions.copies",
    "the sessions' exports": "sessions.exports",
    "the kept samples": "sessions.kept",
    "the splits": "sessions.splits",
    "the clip": "clip",
    "its tables": "clip.tables",
}


def with_current_keys(stored: Fingerprint) -> Fingerprint:
    """A stored fingerprint under the keys of today."""
    return {_FIRST_RELEASE_KEYS.get(key, key): value for key, value in stored.items()}


def with_newer_columns(
    rows: pl.DataFrame, table: Table, wanted: Sequence[str], stored: Sequence[str]
) -> pl.DataFrame:
    """`rows` with the `wanted` columns that the file is too old to have, as unknown."""
    newer = [name for name in wanted if name in table.columns and name not in stored]
    if not newer:
        return rows
    rows = rows.with_columns(pl.lit(None, table.schema[name]).alias(name) for name in newer)
    return rows.select(name for name in wanted if name in rows.columns)


def _is_of_the_first_release(scan: Receipt) -> bool:
    return "traits" not in scan.metadata


def why_misread(capture: Capture, scan: Receipt | None) -> str | None:
    """The first release took frames as they are stored. Headers tell whether that went wrong for this scan."""
    if scan is None or not _is_of_the_first_release(scan):
        return None
    for name, stream in capture.spec.videos.items():
        # A file that has been replaced or damaged since is the scan's own business.
        with suppress(CaptureError), capture.open(stream.file) as file:
            header = read_header(file, name=stream.file)
            was_resized = (header.width, header.height) != (scan.metadata["width"], scan.metadata["height"])
            faults = {
                "has a rotation tag or is HDR": header.stream_properties,
                "has a cover picture": header.follows_a_still,
                "starts late": header.starts_late and scan.warnings,
                "changes size": name == "rgb" and not stream.crop and was_resized,
            }
            if fault := next((fault for fault, is_so in faults.items() if is_so), None):
                return f"{stream.file} {fault}, which its last scan missed"
    return None


def why_scan_again(scan: Receipt, streams: Receipt | None) -> str | None:
    """Why an earlier release's scan is wrong, though its files have not changed. `streams` is of `raw_streams`."""
    if any("times as wide as high" in warning for warning in scan.warnings):
        return "its pixels are not square, and were used as stored"
    return streams.metadata.get(MISREAD_KEY) if streams and _is_of_the_first_release(scan) else None


def was_replaced_unseen(capture: Capture, file: str, scan: Receipt, scanned_at_s: float) -> bool:
    """For a video that an earlier release scanned, which kept a hash of its pictures but not of the file."""
    info = capture.listed_info(file)
    if scan.fingerprint.get(file) != digest(info.version) or info.touched_ns / 1e9 < scanned_at_s:
        return False
    for name, stream in capture.spec.videos.items():
        if stream.file == file and (stored := stored_hash(scan.metadata, name)):
            with suppress(CaptureError), capture.local_file(file) as path:
                return stored != content_hash(path, name=file, changes_size=changes_size(scan.metadata, name))
            return True
    return False
