"""OWAMcap, the format of open-world-agents: `<name>.mcap` with events, beside `<name>.mkv`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import orjson
from mcap.reader import McapReader, make_reader

from wildworld_assets.capture.root import Capture
from wildworld_assets.errors import CaptureError, WildWorldError
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source, only_stem
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.inputs.names import virtual_key
from wildworld_assets.sources.streams import frame_times_us, nearest_partners
from wildworld_assets.video.rate import first_time_us

# An event's time for its frame was within 0.34 ms of the video's, which keeps whole milliseconds.
_MATCH_RATE_HZ = 250
# The flags of Windows' raw input for a button going down. The next bit up is for its release.
_RAW_BUTTONS = {1: "mouse_left", 4: "mouse_right", 16: "mouse_middle", 64: "mouse_x1", 256: "mouse_x2"}
_RAW_WHEEL, _WHEEL_NOTCH = 0x400, 120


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


def _counts(reader: McapReader) -> tuple[dict[str, int], float]:
    """Messages by topic, and the seconds that they span."""
    if (summary := reader.get_summary()) is None or (totals := summary.statistics) is None:
        raise ValueError("it has no summary")
    counts = {
        summary.channels[channel].topic: count for channel, count in totals.channel_message_counts.items()
    }
    return counts, (totals.message_end_time - totals.message_start_time) / 1e9


def _raw_mouse(inputs: InputLog, time_us: int, event: dict[str, Any], *, with_buttons: bool) -> None:
    inputs.mouse(time_us, [event.get("last_x", event.get("dx")), event.get("last_y", event.get("dy"))])
    flags = event.get("button_flags", 0) if with_buttons else 0
    for bit, button in _RAW_BUTTONS.items():
        if flags & bit:
            inputs.down(time_us, button)
        if flags & bit << 1:
            inputs.up(time_us, button)
    if flags & _RAW_WHEEL:
        inputs.wheel(time_us, ((event.get("button_data", 0) + 2**15) % 2**16 - 2**15) / _WHEEL_NOTCH)


@source(version=1, name="owamcap")
class OwaMcap(Source):
    def recognises(self, capture: Capture) -> bool:
        return only_stem(capture, ".mcap") is not None and not self.missing_files(capture)

    def missing_files(self, capture: Capture) -> list[str]:
        stem = only_stem(capture, ".mcap")
        return [] if stem is None or capture.has(f"{stem}.mkv") else [f"{stem}.mkv"]

    def describe(self, capture: Capture) -> dict[str, Any]:
        stem = only_stem(capture, ".mcap")
        with _reader(capture) as reader:
            counts, seconds = _counts(reader)
        if not counts.get("screen"):
            raise CaptureError(
                f"{stem}.mcap has no `screen` events, so no frame has a time. Record it again."
            )
        # The mean rate, by which frames add up to the right number of hours.
        fps = round(counts["screen"] / max(seconds, 0.1), 3)
        return {
            "fps": fps,
            "sync": "index",
            "frame_rate": "variable",
            "view": "first_person",
            "rgb": {"file": f"{stem}.mkv"},
            "log": f"{stem}.mcap",
        }

    def states(self, capture: Capture) -> Iterator[dict[str, Any] | None]:
        """A tick for each frame, at the time of the `screen` event that names it."""
        with _reader(capture) as reader:
            shown = sorted(
                (
                    (event["media_ref"]["pts_ns"] if "media_ref" in event else event["pts"]) // 1000,
                    (event.get("utc_ns") or 0) // 1000 or time_us,
                )
                for _, time_us, event in _messages(reader, "screen")
            )
        with capture.open(video := capture.spec.rgb.file) as file:
            times_us = frame_times_us(capture) + first_time_us(file, name=video)
        places = nearest_partners(times_us, np.array([pts_us for pts_us, _ in shown]), _MATCH_RATE_HZ)
        if places.count() < min(len(shown), len(places)) / 2:
            raise CaptureError(
                f"the frames that {capture.spec.log} names are not those of {video}. Copy both again."
            )
        return (None if place is None else {"timestamp_ms": shown[place][1] / 1000} for place in places)

    def events(self, capture: Capture) -> InputLog:
        inputs, cursor, has_seen_keys = InputLog(str(capture.spec.log)), None, False
        with _reader(capture) as reader:
            counts, _ = _counts(reader)
            for topic, time_us, event in _messages(
                reader, "keyboard", "keyboard/state", "mouse", "mouse/raw"
            ):
                if topic == "keyboard":
                    (inputs.down if event["event_type"] == "press" else inputs.up)(
                        time_us, virtual_key(event["vk"])
                    )
                elif topic == "keyboard/state" and not has_seen_keys:
                    for code in event["buttons"]:
                        inputs.down(time_us, virtual_key(code), is_press=False)
                elif topic == "mouse/raw":
                    _raw_mouse(inputs, time_us, event, with_buttons=not counts.get("mouse"))
                elif topic == "mouse":
                    # Games lock the cursor, so its place counts only where there is no raw motion.
                    if cursor and not counts.get("mouse/raw"):
                        inputs.mouse(time_us, [event["x"] - cursor[0], event["y"] - cursor[1]])
                    cursor = event["x"], event["y"]
                    if event["event_type"] == "click":
                        (inputs.down if event["pressed"] else inputs.up)(time_us, f"mouse_{event['button']}")
                    elif event["event_type"] == "scroll":
                        inputs.wheel(time_us, event.get("dy") or 0)
                has_seen_keys |= topic.startswith("keyboard")
                inputs.check_length()
        return inputs
