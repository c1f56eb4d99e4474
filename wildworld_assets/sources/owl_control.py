"""OWL Control: a folder with a video, `inputs.csv` and `metadata.json`."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES
from wildworld_assets.errors import CaptureError
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source, only_stem
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import read_description
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.inputs.names import virtual_key
from wildworld_assets.sources.logs.engine_log import SPARE_FRAME, text_lines
from wildworld_assets.sources.scan import frame_times_us
from wildworld_assets.video.container import header_fps
from wildworld_assets.wording import duration

_INPUTS, _METADATA = "inputs.csv", "metadata.json"
_WHEEL_NOTCH = 120
_EVENTS_TO_JUDGE_BY = 10
# Before 1.1.0 it looked at the focus once a second.
_FOCUS_LOOK_US = 1_000_000
# How much longer than the video the time from START to END can be: by OBS's start, or by the embedded one's stop.
_LONGEST_SETUP_US, _LONGEST_STOP_US, _ROUNDING_US = 5_000_000, 500_000, 100_000


def _events(capture: Capture) -> Iterator[tuple[int, int, str, str]]:
    """Line number, time, kind and arguments. Quotes in the arguments are not escaped, so no CSV reader will do."""
    with capture.open(_INPUTS) as file:
        for number, line in text_lines(file, strict_as=_INPUTS):
            if not line.lower().startswith("timestamp"):
                try:
                    seconds, kind, arguments = line.strip().split(",", 2)
                    yield (
                        number,
                        round(float(seconds) * 1e6),
                        kind,
                        arguments.removeprefix('"').removesuffix('"'),
                    )
                except (ValueError, OverflowError) as error:
                    raise _torn(number) from error


def _torn(number: int) -> CaptureError:
    return CaptureError(
        f"{_INPUTS}, line {number:,} is not a whole event. Delete that line, or copy the file again."
    )


def _parsed(arguments: str) -> Any:
    try:
        return orjson.loads(arguments)
    except ValueError:
        # A spreadsheet that saves the file again does escape them.
        return orjson.loads(arguments.replace('""', '"').replace("True", "true").replace("False", "false"))


def _add(inputs: InputLog, time_us: int, kind: str, arguments: str) -> None:
    if kind == "MOUSE_MOVE":
        inputs.mouse(time_us, _parsed(arguments))
    elif kind == "SCROLL":
        inputs.wheel(time_us, _parsed(arguments)[0] / _WHEEL_NOTCH)
    elif kind in ("KEYBOARD", "MOUSE_BUTTON", "GAMEPAD_BUTTON"):
        code, is_down = _parsed(arguments)[:2]
        (inputs.down if is_down else inputs.up)(
            time_us, f"gamepad_{code}" if kind == "GAMEPAD_BUTTON" else virtual_key(code)
        )
    elif kind in ("GAMEPAD_AXIS", "GAMEPAD_BUTTON_VALUE"):
        code, value = _parsed(arguments)[:2]
        inputs.axis(time_us, f"{'axis' if kind == 'GAMEPAD_AXIS' else 'trigger'}_{code}", value)
    elif kind in ("FOCUS", "UNFOCUS"):
        inputs.focus(time_us, kind == "FOCUS", since_us=time_us - _FOCUS_LOOK_US)
    elif kind in ("START", "END") and isinstance(listed := _parsed(arguments or "[]"), dict):
        held = listed.get("inputs", listed)
        for device in ("keyboard", "mouse"):
            if device in held:
                inputs.snapshot(time_us, device, map(virtual_key, held[device]))
        if kind == "START":
            _add_held_gamepads(inputs, time_us, held)


def _add_held_gamepads(inputs: InputLog, time_us: int, held: dict[str, Any]) -> None:
    """Older files list one gamepad, under names of its own."""
    only_one = {"digital": held.get("gamepad_digital", ()), "analog": held.get("gamepad_analog", {})}
    for gamepad in (only_one, *held.get("gamepads", {}).values()):
        for code in gamepad.get("digital", ()):
            inputs.down(time_us, f"gamepad_{code}", is_press=False)
        for listed_as, prefix in (("analog", "trigger"), ("axis", "axis")):
            for code, value in gamepad.get(listed_as, {}).items():
                inputs.axis(time_us, f"{prefix}_{code}", value)


def _metadata(capture: Capture) -> dict[str, Any]:
    with capture.open(_METADATA) as file:
        about = read_description(file.read(MAX_DOCUMENT_BYTES + 1), _METADATA)
    return about if isinstance(about, dict) else {}


def _video_start_us(marks: dict[str, int], about: dict[str, Any], length_us: int) -> int:
    """Without VIDEO_START, it depends on the order in which the recorder did things.

    With OBS on a socket, START comes before OBS is set up, which takes over half a second, but END follows the
    request to stop at once. The embedded OBS before 1.1.0 wrote START once it had started, and END after a wait.
    """
    if "VIDEO_START" in marks:
        return marks["VIDEO_START"]
    remedy = "Copy the files again, or record with OWL Control 1.1.0 or later and its embedded OBS."
    if "START" not in marks or "END" not in marks:
        lacking = "END" if "START" in marks else "START"
        raise CaptureError(
            f"{_INPUTS} has neither VIDEO_START nor {lacking}, so the time of the video's first frame cannot be "
            f"known. {remedy}"
        )
    end_us = marks.get("VIDEO_END", marks["END"])
    spare_us = end_us - marks["START"] - length_us
    is_embedded = about.get("recorder") == "ObsEmbedded"
    is_before_1_1 = re.match(r"v?(0|1\.0)\.", str(about.get("owl_control_version")))
    if not is_embedded and -_ROUNDING_US <= spare_us <= _LONGEST_SETUP_US:
        return end_us - length_us
    if is_embedded and is_before_1_1 and -_ROUNDING_US <= spare_us <= _LONGEST_STOP_US:
        return marks["START"]
    raise CaptureError(
        f"{_INPUTS} has no VIDEO_START, and its {duration((end_us - marks['START']) / 1e6)} from START to END do not "
        f"tell when the video of {duration(length_us / 1e6)} began. {remedy}"
    )


@source(version=1, name="owl_control")
class OwlControl(Source):
    def recognises(self, capture: Capture) -> bool:
        return capture.has(_INPUTS) and not self.missing_files(capture)

    def missing_files(self, capture: Capture) -> list[str]:
        present = {_METADATA: capture.has(_METADATA), "recording.mp4": only_stem(capture, ".mp4")}
        return [file for file, is_there in present.items() if not is_there] if capture.has(_INPUTS) else []

    def describe(self, capture: Capture) -> dict[str, Any]:
        video = f"{only_stem(capture, '.mp4')}.mp4"
        with capture.open(video) as file:
            fps = header_fps(file, name=video)
        game = str(_metadata(capture).get("game_exe") or "").lower().removesuffix(".exe")
        return {
            "game": game,
            "fps": fps,
            "sync": "index",
            "view": "first_person",
            "rgb": {"file": video},
            "log": _INPUTS,
        }

    def states(self, capture: Capture) -> Iterator[dict[str, Any] | None]:
        """A tick for each frame. Those from before the game was hooked are black, and get none."""
        marks: dict[str, int] = {}
        events = fractions = 0
        for _, time_us, kind, _ in _events(capture):
            marks.setdefault(kind, time_us)
            events, fractions = events + 1, fractions + bool(time_us % 1_000_000)
        if events >= _EVENTS_TO_JUDGE_BY and not fractions:
            raise CaptureError(
                f"the times in {_INPUTS} are whole seconds, which cannot be aligned with frames. Record "
                "with a later OWL Control."
            )
        frames_us = frame_times_us(capture)
        length_us = int(frames_us[-1]) + round(1e6 / capture.spec.fps)
        start_us = _video_start_us(marks, _metadata(capture), length_us)
        return (
            {"timestamp_ms": us / 1000} if us >= marks.get("HOOK_START", start_us) else SPARE_FRAME
            for us in (frames_us + start_us).tolist()
        )

    def events(self, capture: Capture) -> InputLog:
        inputs = InputLog(_INPUTS)
        for number, time_us, kind, arguments in _events(capture):
            try:
                _add(inputs, time_us, kind, arguments)
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                raise _torn(number) from error
            inputs.check_length()
        return inputs
