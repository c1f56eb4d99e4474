"""inputs.jsonl: a line for each event, on the log's clock."""

from typing import Any, BinaryIO

import orjson

from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.description import TimeUnit
from wildworld_assets.sources.inputs.collecting import InputLog, is_true, key_list
from wildworld_assets.sources.json_text import parse_json
from wildworld_assets.sources.logs.engine_log import MAX_TIME_US, text_lines
from wildworld_assets.sources.logs.fields import time_ms
from wildworld_assets.wording import bare, did_you_mean

_KEYS = (
    "timestamp_ms",
    "timestamp",
    "down",
    "up",
    "held",
    "mouse",
    "wheel",
    "axes",
    "known",
    "typing",
    "focused",
)
_SPELLINGS = {bare(key): key for key in _KEYS}
_CHECKED_EVERY_LINES = 100_000
_SHORT_LINE_CHARACTERS = 64


def _add(inputs: InputLog, event: Any, unit: TimeUnit) -> None:
    if not isinstance(event, dict):
        raise ValueError("it is no JSON object")
    event = {_SPELLINGS.get(bare(key), key): value for key, value in event.items() if value is not None}
    time = (
        time_ms(event["timestamp_ms"], "ms")
        if "timestamp_ms" in event
        else time_ms(event.get("timestamp"), unit)
    )
    if time is None or abs(time * 1000) > MAX_TIME_US:
        raise ValueError("it has no timestamp_ms in milliseconds")
    time_us = round(time * 1000)
    if not event.keys() & _KEYS[2:]:
        other = next((key for key in event if key not in _KEYS), "")
        raise ValueError(f"it has none of {', '.join(_KEYS[2:])}{did_you_mean(other, _KEYS[2:])}")
    for kind in ("up", "held", "down"):
        keys = event.get(kind, [])
        for key in [keys] if isinstance(keys, str) else key_list(keys):
            inputs.up(time_us, key) if kind == "up" else inputs.down(time_us, key, is_press=kind == "down")
    inputs.mouse(time_us, event.get("mouse", [0, 0]))
    inputs.wheel(time_us, event.get("wheel", 0))
    if not isinstance(axes := event.get("axes", {}), dict):
        raise ValueError("axes must hold a number under each name")
    for name, value in axes.items():
        inputs.axis(time_us, name, value)
    if "known" in event:
        inputs.known(time_us, is_true(event["known"], "known"))
    if "typing" in event:
        inputs.typing(time_us, is_true(event["typing"], "typing"))
    if "focused" in event:
        inputs.focus(time_us, is_true(event["focused"], "focused"))


def read_events(file: BinaryIO, name: str, unit: TimeUnit = "ms", *, is_exact: bool = False) -> InputLog:
    """A line that cannot be read fails the session: it may have been the one that let a key go."""
    inputs = InputLog(name, is_exact=is_exact)
    for number, line in text_lines(file, strict_as=name):
        try:
            try:
                event = orjson.loads(line) if len(line) <= _SHORT_LINE_CHARACTERS else None
            except ValueError:
                event = None
            # Nearly all lines are a fast mouse's.
            if (
                type(event) is dict
                and len(event) == 2
                and "mouse" in event
                and type(event.get("timestamp_ms")) in (float, int)
            ):
                inputs.mouse(round(event["timestamp_ms"] * 1000), event["mouse"])
            else:
                _add(inputs, parse_json(line, f"line {number:,} of {name}"), unit)
        except (ValueError, OverflowError) as error:
            cause = "it is not whole JSON, as when a file is cut off" if hasattr(error, "lineno") else error
            raise CaptureError(
                f"{name}, line {number:,}: {cause}. Correct or delete that line, or copy the file again."
            ) from error
        if number % _CHECKED_EVERY_LINES == 0:
            inputs.check_length()
    return inputs
