"""OpenAI's VPT contractor data: `<name>.mp4` of Minecraft at 20 Hz, and `<name>.jsonl` with a line for each frame."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES
from wildworld_assets.config.thresholds import ReleasedSettings
from wildworld_assets.errors import CaptureError, StorageError
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source, only_stem
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import read_description
from wildworld_assets.sources.inputs.names import is_character, key_name
from wildworld_assets.sources.json_text import parse_json
from wildworld_assets.sources.logs.engine_log import MAX_TICKS, SPARE_FRAME, text_lines
from wildworld_assets.sources.logs.fields import euler_quaternion
from wildworld_assets.sources.scan import frame_times_us
from wildworld_assets.sources.values import as_number

_BUTTONS = {0: "mouse_left", 1: "mouse_right", 2: "mouse_middle"}
# With a menu open, these versions of the recorder scaled the mouse's motion.
_MENU_SCALES = {"5.7": 0.5, "5.8": 0.5, "6.7": 2, "6.8": 2, "6.9": 2}
_EYE_HEIGHT = 1.62
_HOTBAR_SLOTS = 9
_CHAT_KEYS, _CLOSING_KEYS = {"t", "slash"}, {"enter", "escape"}
# What a chest or the inventory takes, and what is still held from the walk up to it.
_MENU_CHARACTERS = {*"eqfwasd123456789", " ", "space"}
_SHORTEST_NUMBER = 4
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
                # Chat and item names are in the contractor's code page, and are not stored.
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


def _options_file(capture: Capture) -> str | None:
    name = f"{only_stem(capture, '.mp4')}-options.json"
    return name if capture.has(name) else None


def _fov_y_degrees(capture: Capture) -> float | None:
    if (name := _options_file(capture)) is None:
        return None
    with capture.open(name) as file:
        options = read_description(file.read(MAX_DOCUMENT_BYTES + 1), name)
    if not isinstance(options, dict) or "fov" not in options:
        return None
    if not -1 <= (fov := as_number(options["fov"])) <= 1:
        raise CaptureError(
            f"{name}: fov is {str(options['fov'])[:40]!r}, but Minecraft writes (degrees - 70) / 40, from -1 to 1. "
            "Download the file again."
        )
    return 70 + 40 * fov


@dataclass
class _Line:
    """What a line says was done. Its `slot` and `is_in_menu` are from before that."""

    state: dict[str, Any]
    keys: set[str]
    new_keys: set[str]
    characters: str
    is_clicking: bool
    is_moving: bool
    slot: int | None
    is_in_menu: bool
    is_in_inventory: bool

    @property
    def written(self) -> set[str]:
        return {*self.characters.lower(), *filter(is_character, self.new_keys)}


def _read_lines(capture: Capture) -> Iterator[_Line]:
    menu_scale, is_stuck, keys_before = _menu_scale(capture), False, set[str]()
    for count, line in enumerate(_lines(capture, str(capture.spec.log))):
        mouse, keyboard = line.get("mouse") or {}, line.get("keyboard") or {}
        # The attack button may be stuck down from the first line until its next real press.
        is_new = 0 in (mouse.get("newButtons") or ())
        is_stuck = is_stuck and not is_new if count else is_new
        # What went down and up within a tick is only among the new ones.
        codes = dict.fromkeys([*(mouse.get("buttons") or ()), *(mouse.get("newButtons") or ())])
        buttons = [_BUTTONS.get(code, f"mouse_{code}") for code in codes if not (is_stuck and code == 0)]
        keys = list(dict.fromkeys([*(keyboard.get("keys") or ()), *(keyboard.get("newKeys") or ())]))
        scale = menu_scale if line.get("isGuiOpen") else 1
        state = _pose(line) | {key: line[key] for key in ("hotbar", "isGuiOpen", "milli") if key in line}
        if mouse or keyboard:
            motion = [(mouse.get(axis) or 0) * scale for axis in ("dx", "dy")]
            state["input"] = {"keys": [*keys, *buttons], "mouse": motion}
        names = {key_name(str(key)) for key in keys}
        yield _Line(
            state,
            keys=names | set(buttons),
            new_keys=names - keys_before,
            characters=str(keyboard.get("chars") or ""),
            is_clicking=bool(buttons),
            is_moving=bool(mouse.get("dx") or mouse.get("dy")),
            slot=line.get("hotbar"),
            is_in_menu=bool(line.get("isGuiOpen")),
            is_in_inventory=bool(line.get("isGuiInventory")),
        )
        keys_before = names


def _wheel(line: _Line, following: _Line) -> int:
    """It shows only as a change of slot by the next line, which no digit, picked block or menu explains."""
    if line.slot is None or following.slot is None or line.is_in_menu:
        return 0
    if "mouse_middle" in line.keys or str(following.slot + 1) in line.keys | following.keys:
        return 0
    return (line.slot - following.slot + _HOTBAR_SLOTS // 2) % _HOTBAR_SLOTS - _HOTBAR_SLOTS // 2


def _typed_in(lines: list[_Line], menu: range) -> range:
    """The lines of one visit to a menu that went to a text field: the chat, a sign, a book, an anvil or a search."""
    inside = lines[menu.start : menu.stop]
    writing = [place for place in menu if lines[place].written]
    opening = {key for line in lines[max(0, menu.start - 2) : menu.start + 1] for key in line.new_keys}
    may_be_chat = not any(line.is_in_inventory for line in inside)
    is_chat = may_be_chat and bool(opening & _CHAT_KEYS)
    only_keys = may_be_chat and not any(line.is_clicking for line in inside)
    # Digits also move an item to the hotbar, but then the mouse goes from one item to the next.
    is_still = bool(writing) and not any(line.is_moving for line in lines[writing[0] : writing[-1]])
    written = {character for place in writing for character in lines[place].written}
    is_entered = may_be_chat and written and any("enter" in line.new_keys for line in inside)
    is_number = (
        may_be_chat and is_still and sum(len(lines[place].new_keys) for place in writing) >= _SHORTEST_NUMBER
    )
    if not (is_chat or written - _MENU_CHARACTERS or is_entered or (is_number and written - {*"ewasd"})):
        return range(0)
    if not (is_chat or only_keys):
        return range(writing[0], writing[-1] + 1)
    closes_late = menu.stop < len(lines) and lines[menu.stop].new_keys & _CLOSING_KEYS
    return range(menu.start, menu.stop + bool(closes_late))


def _typed_lines(lines: list[_Line]) -> Iterator[int]:
    for is_in_menu, group in groupby(range(len(lines)), lambda place: lines[place].is_in_menu):
        if is_in_menu:
            places = list(group)
            yield from _typed_in(lines, range(places[0], places[-1] + 1))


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

    def log_inputs(self, capture: Capture, settings: ReleasedSettings) -> dict[str, object]:
        name = _options_file(capture)
        return super().log_inputs(capture, settings) | ({name: capture.info(name).version} if name else {})

    def states(self, capture: Capture) -> Iterator[dict[str, Any] | None]:
        """Line i is frame i. The recorder skips pauses, so `milli` says nothing of the video."""
        lines, fov_y = list(islice(_read_lines(capture), MAX_TICKS + 1)), _fov_y_degrees(capture)
        typed = set(_typed_lines(lines))
        for place, line in enumerate(lines):
            following = lines[min(place + 1, len(lines) - 1)]
            if "input" in line.state or place in typed:
                said = {"wheel": _wheel(line, following), "typing": place in typed}
                line.state["input"] = line.state.get("input", {}) | said
            yield line.state | ({"camera.fov_y": fov_y} if fov_y else {})
        # It writes the last frame twice.
        if len(frame_times_us(capture)) == len(lines) + 1:
            yield SPARE_FRAME
