"""OpenAI's VPT contractor data: `<name>.mp4` of Minecraft at 20 Hz, and `<name>.jsonl` with a line for each frame."""

import math
import re
from collections.abc import Iterator
from typing import Any

from wildworld_assets.capture.json_text import parse_json
from wildworld_assets.capture.root import Capture
from wildworld_assets.errors import CaptureError, StorageError
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source, only_stem
from wildworld_assets.sources.logs.axes import euler_quaternion
from wildworld_assets.sources.logs.engine_log import text_lines
from wildworld_assets.sources.logs.log_values import as_number
from wildworld_assets.sources.streams import frame_times_us

_BUTTONS = {0: "mouse_left", 1: "mouse_right", 2: "mouse_middle"}
# With a menu open, these versions of the recorder scaled the mouse's motion.
_MENU_SCALES = {"5.7": 0.5, "5.8": 0.5, "6.7": 2, "6.8": 2, "6.9": 2}
_EYE_HEIGHT = 1.62
_HOTBAR_SLOTS = 9
_FIRST_BYTES = 4096
_SAID_BY: dict[str, bool] = {}


def _is_vpt(capture: Capture, log: str) -> bool:
    """Any video may have a log of the same name, so this takes a look inside, once for each version of the file."""
    try:
        if (key := capture.uri(log) + capture.info(log).version) not in _SAID_BY:
            with capture.open(log) as file:
                start = file.read(_FIRST_BYTES)
            _SAID_BY[key] = all(word in start for word in (b'"keyboard"', b'"mouse"')) and (
                b'"hotbar"' in start or b'"isGuiOpen"' in start
            )
    except (CaptureError, StorageError, FileNotFoundError):
        return False
    return _SAID_BY[key]


def _lines(capture: Capture, name: str) -> Iterator[dict[str, Any]]:
    with capture.open(name) as file:
        for number, text in text_lines(file):
            try:
                # Chat and item names are in the contractor's code page, and are not read.
                yield dict(parse_json(text.encode(errors="replace").decode(), f"line {number:,} of {name}"))
            except (ValueError, TypeError) as error:
                raise CaptureError(
                    f"{name}, line {number:,} is not whole JSON. Download the file again."
                ) from error


def _menu_scale(capture: Capture) -> float:
    """By the recorder's version, which is the name of the folder."""
    folder = capture.uri(capture.spec.rgb.file).split("/")[-2]
    return _MENU_SCALES.get(re.sub(r"^v", "", folder), 1)


def _pose(line: dict[str, Any]) -> dict[str, Any]:
    """At yaw 0 the player faces +z, and a positive pitch looks down."""
    x, y, z, yaw, pitch = (as_number(line.get(key)) for key in ("xpos", "ypos", "zpos", "yaw", "pitch"))
    turn = euler_quaternion([math.pi - math.radians(yaw), -math.radians(pitch), 0], "opengl", None)
    return {"camera": {"pos": [x, y + _EYE_HEIGHT, z], "rot": turn}, "npc": {"list": [{"pos": [x, y, z]}]}}


def _wheel(slot_before: int | None, slot: int | None, keys: list[str]) -> int:
    """It shows only as a change of slot that no digit explains."""
    if slot_before is None or slot is None or f"key.keyboard.{slot + 1}" in keys:
        return 0
    return (slot_before - slot + _HOTBAR_SLOTS // 2) % _HOTBAR_SLOTS - _HOTBAR_SLOTS // 2


@source(version=1, name="vpt")
class Vpt(Source):
    def recognises(self, capture: Capture) -> bool:
        stem = only_stem(capture, ".mp4")
        return stem is not None and capture.has(f"{stem}.jsonl") and _is_vpt(capture, f"{stem}.jsonl")

    def describe(self, capture: Capture) -> dict[str, Any]:
        stem = only_stem(capture, ".mp4")
        return {
            "game": "minecraft",
            "fps": 20,
            "sync": "index",
            "view": "first_person",
            "rgb": {"file": f"{stem}.mp4"},
            "log": f"{stem}.jsonl",
        }

    def states(self, capture: Capture) -> Iterator[dict[str, Any] | None]:
        """Line i is frame i. The recorder skips pauses, so `milli` says nothing of the video."""
        menu_scale, count, is_stuck, slot = _menu_scale(capture), 0, False, None
        for count, line in enumerate(_lines(capture, str(capture.spec.log)), start=1):
            mouse, keyboard = line.get("mouse") or {}, line.get("keyboard") or {}
            # The attack button may be stuck down from the first line until its next real press.
            is_new = 0 in (mouse.get("newButtons") or ())
            is_stuck = is_new if count == 1 else is_stuck and not is_new
            buttons = [
                _BUTTONS.get(b, f"mouse_{b}") for b in mouse.get("buttons") or () if not (is_stuck and b == 0)
            ]
            scale = menu_scale if line.get("isGuiOpen") else 1
            keys = [*(keyboard.get("keys") or ()), *buttons]
            before, slot = slot, line.get("hotbar", slot)
            inputs = {
                "keys": keys,
                "mouse": [(mouse.get(axis) or 0) * scale for axis in ("dx", "dy")],
                "wheel": _wheel(before, slot, keys),
            }
            extras = {key: line[key] for key in ("hotbar", "isGuiOpen", "milli") if key in line}
            yield _pose(line) | extras | ({"input": inputs} if mouse or keyboard else {})
        # It may write the last frame twice.
        if len(frame_times_us(capture)) == count + 1:
            yield None
