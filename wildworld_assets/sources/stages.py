"""The stages that list and scan the videos. They know no thresholds, so each capture is decoded once."""

from contextlib import suppress

from wildworld_assets.engine.session import Session
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.output.ingredients import changed_keys
from wildworld_assets.output.receipts import Fingerprint
from wildworld_assets.output.tables import (
    FRAME_LUMA,
    QR_TIMESTAMPS,
    RAW_STREAMS,
)
from wildworld_assets.sources.base import FIRST_FRAME_KEY
from wildworld_assets.sources.streams import stamps_by_time
from wildworld_assets.video.stretches import read_header


def _streams(session: Session) -> list[dict[str, object]]:
    capture = session.capture
    return [
        {"stream": stream, "uri": capture.uri(file), "bytes": info.size_bytes, "version": info.version}
        for stream, file in session.spec.files.items()
        for info in [capture.info(file)]
    ]


def _list_streams(session: Session, write: Writes) -> None:
    rows = RAW_STREAMS.from_rows(_streams(session))
    facts: dict[str, object] = {"streams": rows.height, "bytes": rows.unique("uri")["bytes"].sum()}
    if misread := _why_misread(session):
        facts["misread_before"] = misread
    write.table(RAW_STREAMS, rows, facts, session.spec.slips)


def _is_from_release_1(session: Session) -> bool:
    return (scan := session.receipt(QR_TIMESTAMPS)) is not None and "traits" not in scan.facts


def _why_misread(session: Session) -> str | None:
    """The first release took frames as they are stored. Headers tell whether that went wrong for this session."""
    if not _is_from_release_1(session):
        return None
    scan = session.required_receipt(QR_TIMESTAMPS)
    for name, stream in session.spec.videos.items():
        # A file that has been replaced or damaged since is the scan's own business.
        with suppress(CaptureError), session.capture.open(stream.file) as file:
            header = read_header(file, name=stream.file)
            was_resized = (header.width, header.height) != (scan.facts["width"], scan.facts["height"])
            faults = {
                "has a rotation tag or is HDR": header.traits,
                "has a cover picture": header.follows_a_still,
                "starts late": header.starts_late and scan.warnings,
                "changes size": name == "rgb" and not stream.crop and was_resized,
            }
            if fault := next((fault for fault, is_so in faults.items() if is_so), None):
                return f"{stream.file} {fault}, which its last scan missed"
    return None


class _ScanStage(Stage):
    def why_stale(self, session: Session, fingerprint: Fingerprint) -> str | None:
        listed = session.receipt(RAW_STREAMS) if _is_from_release_1(session) else None
        return super().why_stale(session, fingerprint) or (
            listed.facts.get("misread_before") if listed else None
        )


def video_ingredients(session: Session) -> dict[str, object]:
    videos = session.spec.videos
    panes = {name: (stream.file, stream.crop, stream.start_ms) for name, stream in videos.items()}
    files = {stream.file: session.capture.info(stream.file).version for stream in videos.values()}
    return {"spec.streams": [session.spec.fps, panes], **files}


def _restamped(session: Session, write: Writes) -> bool:
    """A corrected `first_frame_ms` needs no decoding."""
    receipts = [session.receipt(table) for table in (QR_TIMESTAMPS, FRAME_LUMA)]
    if not all(
        made and changed_keys(made.fingerprint, write.fingerprint) == [FIRST_FRAME_KEY] for made in receipts
    ):
        return False
    frames, scan = session.read(QR_TIMESTAMPS), session.required_receipt(QR_TIMESTAMPS)
    stamps_us = stamps_by_time(session.spec, frames["time_us"].to_numpy())
    write.table(
        QR_TIMESTAMPS,
        frames.with_columns(stamp_us=stamps_us),
        scan.facts | {"first_stamp_us": stamps_us[0]},
        scan.warnings,
    )
    write.table(FRAME_LUMA, session.read(FRAME_LUMA), session.facts(FRAME_LUMA))
    return True


def _scan_videos(session: Session, write: Writes) -> None:
    if _restamped(session, write):
        return
    with session.capture.kind.blamed():
        scan = session.capture.source.scan(session)
    frames = scan.frames
    facts = {
        "frames": frames.height,
        "code_read_rate": frames["stamp_us"].count() / frames.height
        if "clock" in session.spec.videos
        else None,
        "width": scan.width,
        "height": scan.height,
        "content_hash": scan.content_hash,
        "first_stamp_us": frames["stamp_us"].drop_nulls().first(),
        "traits": scan.traits,
        "resized": list(map(list, scan.resized)),
        **({"depth_hash": scan.depth.content_hash, "depth_bits": scan.depth.code_bits} if scan.depth else {}),
    }
    write.table(QR_TIMESTAMPS, frames, facts, scan.warnings)
    luma = frames["luma"]
    write.table(
        FRAME_LUMA, frames, {"min_luma": luma.min(), "median_luma": luma.median(), "max_luma": luma.max()}
    )


LIST_STREAMS = Stage(
    tables=(RAW_STREAMS,),
    ingredients=lambda session: {"capture.files": [_streams(session), session.spec.slips]},
    compute=_list_streams,
    code_version=2,
    group="measure",
)
SCAN_VIDEOS = _ScanStage(
    tables=(QR_TIMESTAMPS, FRAME_LUMA),
    after=(RAW_STREAMS,),
    ingredients=lambda session: video_ingredients(session) | session.capture.source.scan_ingredients(session),
    compute=_scan_videos,
    group="measure",
)
