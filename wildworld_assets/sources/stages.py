"""The stages that measure a capture. They know no thresholds, so each capture is decoded once."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from wildworld_assets.engine.session import Session
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.output.ingredients import changed_keys
from wildworld_assets.output.receipts import Fingerprint
from wildworld_assets.output.tables import (
    ENGINE_STATES,
    FRAME_LUMA,
    PLAYER_INPUTS,
    QR_TIMESTAMPS,
    RAW_STREAMS,
)
from wildworld_assets.output.writer import TableWriter
from wildworld_assets.slips import meant_by
from wildworld_assets.sources.base import FIRST_FRAME_KEY
from wildworld_assets.sources.inputs.collecting import InputLog, input_pieces
from wildworld_assets.sources.logs.log_values import unit_mismatch
from wildworld_assets.sources.logs.state_columns import most_joints
from wildworld_assets.sources.streams import stamps_by_time
from wildworld_assets.video.stretches import read_header

_MOST_MODES = 100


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


def _append_states(session: Session, writer: TableWriter, batches: Iterable[pa.Table]) -> dict[str, int]:
    """Gives the sizes of the largest skeletons."""
    largest: dict[str, int] = {}
    modes: set[str | None] = set()
    for batch in batches:
        session.check_not_stopped()
        writer.append(batch)
        largest = {name: max(count, largest.get(name, 0)) for name, count in most_joints(batch).items()}
        modes.update(batch["mode"].unique().to_pylist() if len(modes) < _MOST_MODES else ())
    for mode in sorted(filter(None, modes)):
        if meant := meant_by(mode, ("combat", "travel")):
            writer.warnings.append(
                f"The mode {mode!r} in {session.spec.log} counts as one of its own. Did you mean {meant}?"
            )
    return largest


def _inputs_table(inputs: InputLog, first_us: int, end_us: int) -> pl.DataFrame:
    earliest_us, latest_us = inputs.span_us
    if earliest_us > end_us or latest_us < first_us:
        unit = unit_mismatch(earliest_us, first_us)
        raise CaptureError(
            f"no event of {inputs.file} is within the time of the log: they run from {earliest_us / 1000:,.0f} ms, and "
            f"its ticks from {first_us / 1000:,.0f} ms to {end_us / 1000:,.0f} ms. "
            + (f"They seem to be in {unit}. Write milliseconds." if unit else "Put both on one clock.")
        )
    return inputs.table(first_us, end_us)


def _write_inputs(
    session: Session, write: Writes, inputs: InputLog, span_us: tuple[int, int]
) -> dict[str, Any]:
    """Gives facts for `engine_states`, so that whatever depends on the log follows its inputs too."""
    if not inputs:
        write.table(PLAYER_INPUTS, PLAYER_INPUTS.empty())
        return {}
    rows = _inputs_table(inputs, span_us[0], span_us[1] + round(1e6 / session.spec.fps))
    names = {
        f: sorted(rows.filter(kind=kind)["name"].unique()) for f, kind in (("keys", "key"), ("axes", "axis"))
    }
    with write.pieces(PLAYER_INPUTS) as writer:
        for piece in input_pieces(rows):
            writer.append(piece)
        writer.facts = names
    return {**names, "inputs_version": session.required_receipt(PLAYER_INPUTS).data_version}


def _read_log(session: Session, write: Writes) -> None:
    capture, ends_us, actions = session.capture, [], 0

    def noted(batch: pa.Table) -> pa.Table:
        nonlocal actions
        ends_us.extend(pc.min_max(batch["tick_us"]).as_py().values())
        actions += len(batch) - batch["motion_id"].null_count
        return batch

    with (
        capture.kind.blamed(),
        capture.source.open_log(session) as log,
        write.pieces(ENGINE_STATES) as writer,
    ):
        joints = _append_states(session, writer, map(noted, log.batches()))
        events = capture.source.events(capture)
        if events and log.inputs:
            writer.warnings.append(
                f"{log.inputs.file} has inputs too, but only those of {events.file} are used."
            )
        inputs = _write_inputs(session, write, events or log.inputs, (min(ends_us), max(ends_us)))
        writer.facts = log.facts | joints | inputs | ({"has_action_ids": bool(actions)} if inputs else {})
        writer.warnings += log.warnings


LIST_STREAMS = Stage(
    tables=(RAW_STREAMS,),
    ingredients=lambda session: {"capture.files": [_streams(session), session.spec.slips]},
    compute=_list_streams,
    code_version=2,
    group="measure",
)
READ_LOG = Stage(
    tables=(ENGINE_STATES, PLAYER_INPUTS),
    after=(RAW_STREAMS,),
    ingredients=lambda session: (
        session.capture.source.log_ingredients(session) | session.capture.kind.ingredients
    ),
    compute=_read_log,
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
