"""`wildworld init`: a first captures.json for recordings that nothing describes, and what was guessed."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wildworld_assets.errors import UsageError
from wildworld_assets.sources.capture import is_video
from wildworld_assets.sources.description import CAPTURE_FORMAT, date_ms
from wildworld_assets.sources.json_text import parse_json
from wildworld_assets.sources.logs.engine_log import text_lines
from wildworld_assets.sources.logs.fields import MS_PER_UNIT, time_ms
from wildworld_assets.sources.logs.reading import is_table, table_rows
from wildworld_assets.sources.shared_description import PLACEHOLDER
from wildworld_assets.storage import Store
from wildworld_assets.video.container import header_fps
from wildworld_assets.video.scan import scan_packets
from wildworld_assets.wording import bare, counted, some_of

Row = dict[str, Any]

_CAMERA, _PLAYER = r"(?:c|cam|camera)\.?", r"(?:p|player\.?|character\.?|)"
_PLACE, _TURN = r"(?:pos|position|loc|location|)\.?", r"(?:q|quat|quaternion|rot|rotation)\.?"
# Each of our names, and the patterns of its columns, which are compared without case or underscores.
_PATTERNS = {
    "timestamp": [r"(?:t|ts|time|timestamp|elapsed|gametime)(?:s|sec|seconds|ms|us|ns)?"],
    "camera.pos": [_CAMERA + _PLACE + axis for axis in "xyz"],
    "camera.rot": [f"(?:{_CAMERA})?{_TURN}{axis}" for axis in "xyzw"],
    "camera.euler": [f"(?:{_CAMERA})?{angle}" for angle in ("yaw", "pitch", "roll")],
    "camera.K": [f"(?:{_CAMERA})?{name}" for name in ("fx", "fy", "(?:px|ppx|u0|cx)", "(?:py|ppy|v0|cy)")],
    "camera.fov_y": [f"(?:{_CAMERA})?(?:vfov|fovy|fovv)"],
    "camera.fov_x": [f"(?:{_CAMERA})?(?:h?fov|fovx|fovh)"],
    "npc.list.1.pos": [_PLAYER + _PLACE + axis for axis in "xyz"],
    "npc.list.1.motion_id": [r"(?:anim|animation|action|motion)(?:id)?"],
    "npc.list.1.hp": [_PLAYER + "(?:hp|health)"],
    "input.mouse": [f"(?:mouse\\.?(?:d|delta)?|d){axis}" for axis in "xy"],
    "input.keys": [r"(?:keys?|buttons|pressed|keyspressed)"],
}
_KEY_COLUMN = re.compile(r"(?:key|btn|button)\w+|[wasd]|space|shift|ctrl|jump|attack|fire|lmb|rmb")


@dataclass
class GuessedDescription:
    description: dict[str, Any] = field(default_factory=lambda: {"format": CAPTURE_FORMAT})
    guesses: list[str] = field(default_factory=list)


def _is_log(file: str) -> bool:
    return is_table(file) or file.lower().endswith((".jsonl", ".ndjson"))


def _first_recording(store: Store) -> tuple[str, dict[str, str], list[str]]:
    """Its name; its files, each with its name in a description; and the videos of the others."""
    files = {
        f: info for f, info in store.survey("").items() if not any(part[:1] == "." for part in f.split("/"))
    }
    videos = sorted(
        file
        for file in files
        if is_video(file) and not re.search("depth|clock", posixpath.basename(file).lower())
    )
    if not videos:
        raise UsageError(f"{store.uri()} holds no video. Give the folder that holds the recordings.")
    folder, name = posixpath.split(videos[0])
    siblings = [file for file in files if posixpath.dirname(file) == folder]
    if (
        folder
        and sum(video in siblings for video in videos) == 1
        and any(map(_is_log, siblings)) >= any(map(_is_log, files))
    ):
        session = folder.partition("/")[0]
        own = {file: file.removeprefix(f"{session}/") for file in files if file.startswith(f"{session}/")}
    else:
        session = posixpath.splitext(name)[0]
        own = {
            file: file
            for file in files
            if re.match(rf"{re.escape(session)}(?![^\W_])", posixpath.basename(file))
        }
    named = {
        file: re.sub(rf"(^|/){re.escape(session)}(?=[^/]*$)", rf"\g<1>{PLACEHOLDER}", name)
        for file, name in own.items()
    }
    return session, {videos[0]: named[videos[0]]} | dict(sorted(named.items())), videos


def _flattened(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        yield from (
            _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )


def _rows(store: Store, file: str) -> Iterator[Row]:
    with store.open(file) as opened:
        if is_table(file):
            yield from (dict(_flattened(row)) for row in table_rows(opened, file))
            return
        for number, line in text_lines(opened, strict_as=file):
            try:
                yield dict(_flattened(parse_json(line, f"line {number:,} of {file}")))
            except (ValueError, AttributeError):
                yield {}


def _fields(first: Row) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    free = list(first)
    for name, patterns in _PATTERNS.items():
        found = [
            next((column for column in free if re.fullmatch(pattern, bare(column))), None)
            for pattern in patterns
        ]
        if name == "camera.euler" and found[0]:
            found = [column or 0 for column in found]  # type: ignore[misc]
        is_text = name not in ("timestamp", "input.keys") and any(
            isinstance(first.get(str(column)), str) for column in found
        )
        is_said = {"camera.euler": "camera.rot", "camera.fov_x": "camera.K", "camera.fov_y": "camera.K"}.get(
            name
        ) in fields
        if None not in found and not is_text and not is_said:
            fields[name] = found if len(found) > 1 else found[0]
            free = [column for column in free if column not in found]
    for column in free if "input.keys" not in fields else ():
        if _KEY_COLUMN.fullmatch(bare(column)):
            fields[f"input.keys.{re.sub(r'^(key|btn|button)_?', '', column.lower())}"] = column
    return fields


def _describe_log(guessed: GuessedDescription, store: Store, file: str, frames: int) -> None:
    fields, times, count = None, [], 0
    for count, row in enumerate(_rows(store, file), start=1):  # noqa: B007
        if fields is None and row:
            fields, columns = _fields(row), list(row)
        times.append(row.get(fields.get("timestamp", "")) if fields else None)
    if fields is None:
        raise UsageError(f"{store.uri(file)} holds no row. Check that it is the log.")
    description, known_ms = (
        guessed.description,
        [ms for time in times if (ms := time_ms(time, "ms")) is not None],
    )
    if len(known_ms) > 1 and (span := float(np.ptp(known_ms))) and date_ms(str(times[0])) is None:
        video_ms = 1000 * frames / description["fps"]
        description["time_unit"] = min(
            MS_PER_UNIT, key=lambda unit: abs(math.log(span * MS_PER_UNIT[unit] / video_ms))
        )
        guessed.guesses.append(
            f"time_unit is {description['time_unit']}, by which the log is about as long as the video."
        )
    if count == frames or not known_ms:
        guessed.guesses.append(
            f"sync is index: {file} has {count:,} rows, and the video {frames:,} frames."
            + (" They must be equal." if count != frames else "")
        )
    else:
        description["sync"] = "time"
        description["rgb"]["first_frame_ms"] = known_ms[0] * MS_PER_UNIT[description.get("time_unit", "ms")]
        guessed.guesses.append(
            f"sync is time, since {file} has {count:,} rows for {frames:,} frames. first_frame_ms is this "
            "log's first time: "
            "if the logs start at different times, give each folder a session.json with its own."
        )
    description["fields"] = fields = {name: given for name, given in fields.items() if name != given}
    guessed.guesses += [
        f"{name} is {given if isinstance(given, str) else ', '.join(map(str, given))}."
        for name, given in fields.items()
    ]
    used = Counter(
        part for given in fields.values() for part in (given if isinstance(given, list) else [given])
    )
    if extras := [column for column in columns if column not in used]:
        guessed.guesses.append(f"Kept as they are named, or as extras: {some_of(extras, 20)}.")
    if any(name.startswith("camera.") for name in fields):
        description["axes"] = "opengl"
        guessed.guesses.append(
            "axes cannot be told from names. `wildworld inspect` compares the camera with the picture."
        )


def guess_description(store: Store) -> GuessedDescription:
    """A captures.json for the recordings in `store`, with each thing that was guessed."""
    session, files, videos = _first_recording(store)
    guessed, video = GuessedDescription(), videos[0]
    with store.local_file(video) as path:
        fps = round(header_fps(path, name=video), 3)
        frames = len(scan_packets(path, name=video, fps=fps))
    guessed.description |= {"fps": fps, "sync": "index", "rgb": {"file": files[video]}}
    guessed.guesses.append(
        f"Going by {session}, the first of {counted(len(videos), 'recording')}. Its video has {fps:g} frames a second."
    )
    if depth := next((file for file in files if is_video(file) and "depth" in file.lower()), None):
        guessed.description["depth"] = {"file": files[depth]}
        guessed.guesses.append(f"{depth} is depth. Add its scale or curve.")
    logs = [file for file in files if _is_log(file)]
    if events := next(
        (
            file
            for file in logs
            if {"down", "up", "mouse"} & next(_rows(store, file), {}).keys()
            and not is_table(file)
            and re.search("input|event", file.lower())
        ),
        None,
    ):
        guessed.description["inputs"] = files[events]
        guessed.guesses.append(f"{events} holds input events.")
    if log := next((file for file in logs if file != events), None):
        guessed.description["log"] = files[log]
        _describe_log(guessed, store, log, frames)
    else:
        guessed.guesses.append("There is no log, so each video is a session by itself.")
    return guessed
