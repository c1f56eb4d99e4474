"""OWL Control: a folder with a video, `inputs.csv` and `metadata.json`."""

from collections.abc import Iterator
from typing import Any

import orjson

from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.spec import read_description
from wildworld_assets.errors import CaptureError
from wildworld_assets.limits import MAX_DOCUMENT_BYTES
from wildworld_assets.plugins import source
from wildworld_assets.sources.base import Source, only_stem
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.inputs.names import virtual_key
from wildworld_assets.sources.logs.engine_log import text_lines
from wildworld_assets.sources.streams import frame_times_us
from wildworld_assets.video.rate import header_fps

_INPUTS, _METADATA = "inputs.csv", "metadata.json"
_WHEEL_NOTCH = 120
_EVENTS_TO_JUDGE_BY = 10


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
    elif kind == "START" and isinstance(start := _parsed(arguments or "[]"), dict):
        held = start.get("inputs", start)
        for code in (*held.get("keyboard", ()), *held.get("mouse", ())):
            inputs.down(time_us, virtual_key(code), is_press=False)


@source(version=1, name="owl_control")
class OwlControl(Source):
    def recognises(self, capture: Capture) -> bool:
        return capture.has(_INPUTS) and not self.missing_files(capture)

    def missing_files(self, capture: Capture) -> list[str]:
        present = {_METADATA: capture.has(_METADATA), "recording.mp4": only_stem(capture, ".mp4")}
        return [file for file, is_there in present.items() if not is_there] if capture.has(_INPUTS) else []

    def describe(self, capture: Capture) -> dict[str, Any]:
        video = f"{only_stem(capture, '.mp4')}.mp4"
        with capture.open(video) as file, capture.open(_METADATA) as metadata:
            fps, about = (
                header_fps(file, name=video),
                read_description(metadata.read(MAX_DOCUMENT_BYTES + 1), _METADATA),
            )
        game = (
            str(about.get("game_exe") or "").lower().removesuffix(".exe") if isinstance(about, dict) else ""
        )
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
        if (start_us := marks.get("VIDEO_START", marks.get("START"))) is None:
            raise CaptureError(
                f"{_INPUTS} has no VIDEO_START or START, so its times cannot be placed. Copy it again."
            )
        if events >= _EVENTS_TO_JUDGE_BY and not fractions:
            raise CaptureError(
                f"the times in {_INPUTS} are whole seconds, which cannot be aligned with frames. Record "
                "with a later OWL Control."
            )
        times_us = (frame_times_us(capture) + start_us).tolist()
        return (
            {"timestamp_ms": us / 1000} if us >= marks.get("HOOK_START", start_us) else None
            for us in times_us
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
