"""OWAMcap, the format of open-world-agents: `<name>.mcap` with events, beside `<name>.mkv`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import orjson
from mcap.reader import McapReader, make_reader
from numpy.typing import NDArray

from wildworld_assets.capture.root import Capture, is_video
from wildworld_assets.errors import CaptureError, WildWorldError
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source, only_stem
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.logs.engine_log import SPARE_FRAME
from wildworld_assets.sources.owamcap_inputs import TOPICS, OwaInputs
from wildworld_assets.sources.streams import frame_times_us, nearest_partners
from wildworld_assets.video.rate import first_time_us
from wildworld_assets.video.spacing import converted_fps, is_even

# An event's time for its frame was within 0.34 ms of the video's, which keeps whole milliseconds.
_MATCH_RATE_HZ = 250
_VIDEO_SUFFIXES = (".mkv", ".mp4", ".mov", ".webm", ".avi")
_OTHER_RATE_SHARE = 0.05
# A converted video may end a little before its last `screen` event, and seconds after the log: the recorder
# writes one more frame when it has shut down.
_EARLY_END_US, _LATE_END_US = 1_000_000, 30_000_000
_START_SLACK_US = 100_000


@contextmanager
def _reader(capture: Capture) -> Iterator[McapReader]:
    name = f"{only_stem(capture, '.mcap')}.mcap"
    with capture.open(name) as file:
        try:
            yield make_reader(file)
        except WildWorldError:
            raise
        # The reader lets its decompressors' errors through, which have no common base.
        except Exception as error:
            raise CaptureError(
                f"{name} is cut off, damaged or not OWAMcap ({error!r}). Copy it again, or run `mcap recover`."
            ) from error


def _messages(reader: McapReader, *topics: str) -> Iterator[tuple[str, int, dict[str, Any]]]:
    for _, channel, message in reader.iter_messages(topics):
        yield channel.topic, message.log_time // 1000, orjson.loads(message.data)


def _counts(reader: McapReader) -> tuple[dict[str, int], int, int]:
    """Messages by topic, and the times of the first and the last."""
    if (summary := reader.get_summary()) is None or (totals := summary.statistics) is None:
        raise ValueError("it has no summary")
    counts = {
        summary.channels[channel].topic: count for channel, count in totals.channel_message_counts.items()
    }
    return counts, totals.message_start_time // 1000, totals.message_end_time // 1000


def _video(capture: Capture) -> str | None:
    """The one of the same name, or else the folder's only one: `owl video transcode` writes any name."""
    stem = only_stem(capture, ".mcap")
    named = [stem + suffix for suffix in _VIDEO_SUFFIXES if capture.has(stem + suffix)] if stem else []
    videos = [file for file in capture.listing if is_video(file) and "/" not in file and file[0] != "."]
    return named[0] if named else videos[0] if len(videos) == 1 else None


def _converted_ticks(
    frames_us: NDArray[np.int64], pts_us: NDArray[np.int64], shown_us: NDArray[np.int64], last_event_us: int
) -> list[dict[str, Any]] | None:
    """A video made constant repeats and drops frames, but keeps their times. None if it is another video.

    `frames_us` count from its first frame, which FFmpeg puts at the start of the original file. That is 0, unless
    all its streams start later.
    """
    if pts_us[0] > _START_SLACK_US and frames_us[-1] < pts_us[-1] - _START_SLACK_US:
        frames_us = frames_us + pts_us[0]
    # The video's clock falls behind the log's whenever the recorder stalls.
    offsets_us = shown_us - pts_us
    drifts_us = np.rint(np.interp(frames_us, pts_us, offsets_us - offsets_us[0])).astype(np.int64)
    times_us = frames_us + offsets_us[0] + drifts_us
    end_us = max(last_event_us, shown_us[-1]) + 2 * (frames_us[1] - frames_us[0])
    if not shown_us[-1] - _EARLY_END_US <= times_us[-1] <= end_us + _LATE_END_US:
        return None
    return [{"timestamp_ms": us / 1000} if us <= end_us else SPARE_FRAME for us in times_us.tolist()]


@source(version=1, name="owamcap")
class OwaMcap(Source):
    def recognises(self, capture: Capture) -> bool:
        return only_stem(capture, ".mcap") is not None and not self.missing_files(capture)

    def missing_files(self, capture: Capture) -> list[str]:
        stem = only_stem(capture, ".mcap")
        return [] if stem is None or _video(capture) else [f"{stem}.mkv"]

    def describe(self, capture: Capture) -> dict[str, Any]:
        stem, video = only_stem(capture, ".mcap"), str(_video(capture))
        with _reader(capture) as reader:
            counts, first_us, last_us = _counts(reader)
        if not counts.get("screen"):
            raise CaptureError(
                f"{stem}.mcap has no `screen` events, so no frame has a time. Record it again."
            )
        # The mean rate, by which frames add up to the right number of hours.
        fps = round(counts["screen"] / max((last_us - first_us) / 1e6, 0.1), 3)
        with capture.open(video) as file:
            constant_fps = converted_fps(file, name=video)
        if constant_fps and abs(constant_fps / fps - 1) > _OTHER_RATE_SHARE:
            fps = constant_fps
        return {
            "fps": fps,
            "sync": "index",
            "frame_rate": "variable",
            "view": "first_person",
            "rgb": {"file": video},
            "log": f"{stem}.mcap",
        }

    def states(self, capture: Capture) -> Iterator[dict[str, Any] | None]:
        """A tick for each frame, at the time of the `screen` event that names it."""
        with _reader(capture) as reader:
            last_event_us = _counts(reader)[2]
            shown = sorted(
                (
                    (event["media_ref"]["pts_ns"] if "media_ref" in event else event["pts"]) // 1000,
                    (event.get("utc_ns") or 0) // 1000 or time_us,
                )
                for _, time_us, event in _messages(reader, "screen")
            )
        frames_us, (pts_us, shown_us) = frame_times_us(capture), np.array(shown).T
        with capture.open(video := capture.spec.rgb.file) as file:
            places = nearest_partners(frames_us + first_time_us(file, name=video), pts_us, _MATCH_RATE_HZ)
        # The recorder often stops before it has logged its last frame.
        is_converted = places[:-1].null_count() and is_even(frames_us)
        if is_converted and (converted := _converted_ticks(frames_us, pts_us, shown_us, last_event_us)):
            return iter(converted)
        if places.count() < min(len(shown), len(places)) / 2:
            raise CaptureError(
                f"the frames that {capture.spec.log} names are not those of {video}. Copy both again."
            )
        ticks = [None if place is None else {"timestamp_ms": shown[place][1] / 1000} for place in places]
        return iter([*ticks[:-1], ticks[-1] or SPARE_FRAME])

    def events(self, capture: Capture) -> InputLog:
        with _reader(capture) as reader:
            inputs = OwaInputs(str(capture.spec.log), _counts(reader)[0])
            for topic, time_us, event in _messages(reader, *TOPICS):
                inputs.add(topic, time_us, event)
            screen = next(_messages(reader, "screen"))[2]
            return inputs.finish(
                screen.get("source_shape") or screen.get("original_shape") or screen.get("shape")
            )
