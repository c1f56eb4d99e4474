"""The stages that list and scan the videos. They know no thresholds, so each capture is decoded once."""

from collections.abc import Callable
from functools import cache
from typing import Any

from wildworld_assets.curation.encoded_videos import (
    DESCRIPTION_KEY,
    drop_replaced_video,
    encode_and_scan,
    why_encode_again,
)
from wildworld_assets.curation.splits import (
    Identity,
    identities_by_pictures,
    identity_of,
    pictures_id,
    remember_replaced,
)
from wildworld_assets.engine.fingerprints import changed_keys
from wildworld_assets.engine.migrations import (
    MISREAD_KEY,
    was_replaced_unseen,
    why_misread,
    why_scan_again,
    with_newer_columns,
)
from wildworld_assets.engine.output import OutputSnapshot
from wildworld_assets.engine.planning import is_current
from wildworld_assets.engine.project import Project, Session, once_per_project
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.engine.stage import Stage, Step, Writes
from wildworld_assets.sources.base import FIRST_FRAME_KEY, source_of
from wildworld_assets.sources.capture import Capture, Contents, content_of, is_untouched
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.sources.scan import StreamScan, stamps_by_time
from wildworld_assets.tables.curation import FRAME_CHANGES, FRAME_LUMA, QR_TIMESTAMPS, RAW_STREAMS


def _streams(session: Session) -> list[dict[str, object]]:
    capture = session.capture
    return [
        {"stream": stream, "uri": capture.uri(file), "bytes": info.size_bytes, "version": info.version}
        for stream, file in session.spec.files.items()
        for info in [capture.listed_info(file)]
    ]


def _description_to_keep(spec: SessionSpec) -> dict[str, Any] | None:
    """If the output will hold all that the loader reads."""
    return None if spec.rgb.is_video or spec.depth else spec.model_dump(mode="json")


def _stream_inputs(session: Session) -> dict[str, object]:
    spec = session.spec
    touched_ns = [session.capture.listed_info(file).touched_ns for file in spec.files.values()]
    return {
        "capture.files": [_streams(session), spec.typos],
        **({"capture.touched": touched_ns} if any(touched_ns) else {}),
        **({"spec.split": spec.declared_split} if spec.declared_split else {}),
        **({"spec.described": described} if (described := _description_to_keep(spec)) else {}),
    }


def _was_replaced_unseen(session: Session, file: str) -> bool:
    scan, table = (
        session.receipt(QR_TIMESTAMPS),
        session.project.out.store.info(QR_TIMESTAMPS.key(session.name)),
    )
    return bool(scan and table and was_replaced_unseen(session.capture, file, scan, table.modified_s))


def _contents(session: Session) -> Contents:
    capture, contents = session.capture, {}
    for file in dict.fromkeys(session.spec.files.values()):
        info, known = capture.listed_info(file), capture.contents().get(file)
        if known and is_untouched(info, known):
            contents[file] = known
        elif info.touched_ns:
            contents[file] = content_of(capture.hash_of(file, session.check_not_stopped), info, known)
            if known is None and _was_replaced_unseen(session, file):
                contents[file]["first_hash"] = ""
    return contents


def _list_streams(session: Session, write: Writes) -> None:
    rows = RAW_STREAMS.from_rows(_streams(session))
    metadata: dict[str, object] = {"streams": rows.height, "bytes": rows.unique("uri")["bytes"].sum()}
    where_any = {
        "contents": _contents(session),
        "declared_split": session.spec.declared_split,
        DESCRIPTION_KEY: _description_to_keep(session.spec),
        MISREAD_KEY: why_misread(session.capture, session.receipt(QR_TIMESTAMPS)),
    }
    metadata |= {name: value for name, value in where_any.items() if value}
    write.table(RAW_STREAMS, rows, metadata, session.spec.typos)


def lacks_changes(session: Session) -> bool:
    """Whether its scan is from before `frame_changes`, so that it has to be decoded once more."""
    return session.receipt(FRAME_LUMA) is not None and session.receipt(FRAME_CHANGES) is None


class _ScanStage(Stage):
    def why_stale(self, session: Session, fingerprint: Fingerprint) -> str | None:
        if lacks_changes(session):
            return "its last scan did not measure what the picture rules need"
        if reason := super().why_stale(session, fingerprint):
            return reason
        scan = session.required_receipt(QR_TIMESTAMPS)
        return why_scan_again(scan, session.receipt(RAW_STREAMS)) or why_encode_again(
            session.project.out, scan.metadata
        )


def video_inputs(session: Session) -> dict[str, object]:
    """The files and panes that the session's pictures come from, under the keys of a fingerprint."""
    videos = session.spec.videos
    panes = {name: (stream.file, stream.crop, stream.start_ms) for name, stream in videos.items()}
    files = {stream.file: session.capture.info(stream.file).version for stream in videos.values()}
    return {"spec.streams": [session.spec.fps, panes, *session.spec.rgb.part_of_file], **files}


def _restamped(session: Session, write: Writes) -> bool:
    """A corrected `first_frame_ms` needs no decoding."""
    receipts = [session.receipt(table) for table in SCAN_VIDEOS.tables]
    if not all(
        made and changed_keys(made.fingerprint, write.fingerprint) == [FIRST_FRAME_KEY] for made in receipts
    ):
        return False
    frames, scan = session.read(QR_TIMESTAMPS), session.required_receipt(QR_TIMESTAMPS)
    stamps_us = stamps_by_time(session.spec, frames["time_us"].to_numpy())
    write.table(
        QR_TIMESTAMPS,
        frames.with_columns(stamp_us=stamps_us),
        scan.metadata | {"first_stamp_us": stamps_us[0]},
        scan.warnings,
    )
    for table in (FRAME_LUMA, FRAME_CHANGES):
        write.table(table, session.read(table), session.metadata(table))
    return True


def _is_still_there(project: Project, identity: Identity) -> bool:
    other = project.session(capture_at(project.captures, identity.name))
    return (
        not other.capture.is_waiting
        and is_current(other, _SCANNED_VIDEO)
        and identity_of(project.out, identity.name).pictures == identity.pictures
    )


@once_per_project
def _gone_captures(project: Project) -> Callable[[str], list[Identity]]:
    """Gives those with some pictures that were scanned before this run's first, and have left their names since."""
    scanned = identities_by_pictures(OutputSnapshot(project.out.store))
    # Without the cache, each of a capture's copies would look at all the others.
    return cache(
        lambda pictures: [one for one in scanned.get(pictures, []) if not _is_still_there(project, one)]
    )


def _former_names(session: Session, pictures: str) -> list[str]:
    """Those under which this capture was scanned before, and no longer is. Its split and exclusions follow it."""
    project = session.project
    gone_with = _gone_captures(project)
    before = identity_of(project.out, session.name)
    if before.pictures == pictures:
        return before.former_names
    if before.pictures:
        remember_replaced(project.out, before)
    latest = max(gone_with(pictures), key=lambda one: len(one.former_names), default=None)
    if latest is None:
        return []
    return latest.former_names if latest.name == session.name else [*latest.former_names, latest.name]


def _scan_videos(session: Session, write: Writes) -> None:
    if _restamped(session, write):
        return

    def scan_of(capture: Capture) -> StreamScan:
        settings = session.thresholds.released
        return source_of(capture).scan(capture, settings, threads=session.threads, progress=session)

    before = session.receipt(QR_TIMESTAMPS)
    with session.capture.kind.blamed():
        scan, encoded = (
            (scan_of(session.capture), {}) if session.spec.rgb.is_video else encode_and_scan(session, scan_of)
        )
    frames = scan.frames
    first_stamp_us = next(iter(frames["stamp_us"].drop_nulls()), None)
    metadata = {
        "frames": frames.height,
        "code_read_rate": frames["stamp_us"].count() / frames.height
        if "clock" in session.spec.videos
        else None,
        "width": scan.width,
        "height": scan.height,
        "content_hash": scan.content_hash,
        "first_stamp_us": first_stamp_us,
        "traits": scan.stream_properties,
        "resized": list(map(list, scan.resized)),
        **({"depth_hash": scan.depth.content_hash, "depth_bits": scan.depth.code_bits} if scan.depth else {}),
        **encoded,
    }
    if former_names := _former_names(session, pictures_id(scan.content_hash, first_stamp_us)):
        metadata["former_names"] = former_names
    write.table(QR_TIMESTAMPS, frames, metadata, scan.warnings)
    drop_replaced_video(session.project.out, before.metadata if before else {}, metadata)
    luma = frames["luma"]
    write.table(
        FRAME_LUMA, frames, {"min_luma": luma.min(), "median_luma": luma.median(), "max_luma": luma.max()}
    )
    # A source that decodes nothing gives no changes.
    write.table(
        FRAME_CHANGES,
        with_newer_columns(frames, FRAME_CHANGES, list(FRAME_CHANGES.own_columns), frames.columns),
    )


LIST_STREAMS = Stage(
    tables=(RAW_STREAMS,),
    inputs=_stream_inputs,
    compute=_list_streams,
    code_version=2,
    group="measure",
)
SCAN_VIDEOS = _ScanStage(
    tables=(QR_TIMESTAMPS, FRAME_LUMA, FRAME_CHANGES),
    after=(RAW_STREAMS,),
    inputs=lambda session: (
        video_inputs(session)
        | source_of(session.capture).scan_inputs(session.capture, session.thresholds.released)
    ),
    sections=("released",),
    compute=_scan_videos,
    group="measure",
)
_SCANNED_VIDEO = Step(
    tables=(QR_TIMESTAMPS,), inputs=SCAN_VIDEOS.inputs, code_version=SCAN_VIDEOS.code_version
)
"""Is current while the files are those that were scanned, whatever a later release would measure besides."""
