"""The videos that are made of a session's pictures, and kept in OUT. All that follows the scan reads those."""

import shutil
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from wildworld_assets.engine.output import ENCODED_VIDEOS, Output
from wildworld_assets.engine.project import Session
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.pictures import encode_pictures
from wildworld_assets.sources.scan import StreamScan
from wildworld_assets.storage import Store, remove
from wildworld_assets.storage.local import disk_errors, scratch_folder, scratch_home
from wildworld_assets.tables.curation import RAW_STREAMS
from wildworld_assets.video.reader import Opener

VIDEO_KEY, VIDEO_BYTES_KEY = "encoded_video", "encoded_bytes"
"""In the metadata of `qr_timestamps`."""
DESCRIPTION_KEY = "description"
"""In the metadata of `raw_streams`, for a session that can be read with no capture at hand."""


def encode_and_scan(
    session: Session, scan: Callable[[Capture], StreamScan]
) -> tuple[StreamScan, dict[str, Any]]:
    """Stores the video, and gives its scan with the metadata that says where it is."""
    capture = copy(session.capture)
    with disk_errors("encode pictures in", scratch_home()), scratch_folder(scratch_home()) as folder:
        capture.encoded = folder / "pictures.mp4"
        # The pixels' hash, and not the packets', so that another encoder leaves a session's split as it is.
        pixels_hash = encode_pictures(capture, capture.encoded, session.check_not_stopped)
        scanned = replace(scan(capture), content_hash=pixels_hash)
        key = f"{ENCODED_VIDEOS}/{session.name}/{digest([pixels_hash, session.spec.fps])}.mp4"
        metadata = {VIDEO_KEY: key, VIDEO_BYTES_KEY: capture.encoded.stat().st_size}
        with session.project.out.store.writing(key) as path:
            shutil.move(capture.encoded, path)
    return scanned, metadata


def drop_replaced_video(out: Output, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Given the metadata of a session's last scan and of its new one. A frozen version has its own copy."""
    if (key := before.get(VIDEO_KEY)) and key != now.get(VIDEO_KEY):
        remove(out.store, {key: before[VIDEO_BYTES_KEY]})


def why_encode_again(out: Output, scan_metadata: Mapping[str, Any]) -> str | None:
    if (key := scan_metadata.get(VIDEO_KEY)) and out.store.size_bytes(key) != scan_metadata[VIDEO_BYTES_KEY]:
        return f"{key} is missing or was changed"
    return None


def video_opener(out: Output, capture: Capture, file: str, scan_metadata: Mapping[str, Any]) -> Opener:
    """Opens the video that the scan read for the capture's `file`."""
    if file == capture.spec.rgb.file and (key := scan_metadata.get(VIDEO_KEY)):
        return partial(out.encoded_video, key)
    return partial(capture.open, file)


def capture_in_output(out: Output, captures: Store, session: str) -> Capture | None:
    """A session whose only video is in the output, as it was described. None for any other."""
    streams = out.receipt(RAW_STREAMS, session)
    if streams is None or DESCRIPTION_KEY not in streams.metadata:
        return None
    capture = Capture(captures, session, {})
    capture.spec = SessionSpec.model_validate(streams.metadata[DESCRIPTION_KEY])
    return capture
