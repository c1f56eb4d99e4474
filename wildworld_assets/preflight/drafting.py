"""The description of one recording, guessed from its files and then tried on them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, cast

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.errors import CaptureError, StorageError
from wildworld_assets.plugins import SourceKind
from wildworld_assets.preflight.columns import Columns, FieldGuess, Notes
from wildworld_assets.preflight.dry_run import with_its_log_read
from wildworld_assets.preflight.recordings import Recording, is_log, is_of, stem_of
from wildworld_assets.sources.arrays import is_array_file, open_arrays
from wildworld_assets.sources.capture import Capture, is_video
from wildworld_assets.sources.described import Described
from wildworld_assets.sources.description import CAPTURE_FORMAT, date_ms
from wildworld_assets.sources.episodes.minari import ASSUMED_FPS
from wildworld_assets.sources.json_text import parse_json
from wildworld_assets.sources.logs.action_titles import looks_like_an_action, words_of
from wildworld_assets.sources.logs.array_log import SETTINGS, array_table, array_values
from wildworld_assets.sources.logs.engine_log import MAX_TICKS, text_lines
from wildworld_assets.sources.logs.fields import MS_PER_UNIT, is_our_name, time_ms
from wildworld_assets.sources.logs.reading import is_table, read_table
from wildworld_assets.sources.logs.table_log import flat_columns
from wildworld_assets.sources.pictures import PARQUET_SUFFIXES, arrow_errors, open_pictures, picture_columns
from wildworld_assets.sources.scan import frame_times_us
from wildworld_assets.sources.shared_description import Description
from wildworld_assets.storage import Listing, Store
from wildworld_assets.video.container import header_fps
from wildworld_assets.wording import counted, listed

Row = dict[str, Any]
_MOST_MISFIT = math.log(1.25)
_USUAL_FPS = (1, 240)
_LINES_FOR_TITLES = 20


@dataclass
class Draft:
    recording: Recording
    description: Description | None = None
    """Its files are counted from the root. None if it cannot be described."""
    notes: Notes = field(default_factory=Notes)


def _flattened(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif not (isinstance(value, list) and value and isinstance(value[0], dict)):
            yield prefix + key, value


def _lines(store: Store, file: str) -> Iterator[Row]:
    with store.open(file) as opened:
        for number, line in islice(text_lines(opened, strict_as=file), MAX_TICKS + 1):
            try:
                yield dict(_flattened(parse_json(line, f"line {number:,} of {file}")))
            except (ValueError, AttributeError):
                yield {}


def _line_columns(store: Store, file: str) -> Columns:
    rows, columns = list(_lines(store, file)), {}
    for title in dict.fromkeys(title for row in rows for title in row):
        values = [row.get(title) for row in rows]
        try:
            columns[title] = pl.Series(title, pa.array(values))
        except (pa.ArrowException, OverflowError, UnicodeError, pl.exceptions.PolarsError):
            columns[title] = pl.Series(title, [None if v is None else ascii(v).strip("'") for v in values])
    return columns


def _settings(store: Store, file: str) -> dict[str, list[Any]]:
    """What an NPZ or HDF5 log says of itself."""
    if not is_array_file(file):
        return {}
    with store.open(file) as opened, open_arrays(opened, file) as arrays:
        said = [array for name, array in arrays.items() if name in SETTINGS and not array.fault]
        return {array.name: array_values(array) for array in said if array.size_bytes <= MAX_DOCUMENT_BYTES}


def _titles(store: Store, file: str) -> list[str]:
    """Without reading the whole log. Those of a sheet are its first line as it stands."""
    if not is_table(file):
        return sorted({title for row in islice(_lines(store, file), _LINES_FOR_TITLES) for title in row})
    with store.open(file) as opened:
        if is_array_file(file):
            with open_arrays(opened, file) as arrays:
                return list(arrays)
        if file.lower().endswith(PARQUET_SUFFIXES):
            with arrow_errors(file):
                return list(pq.read_schema(opened).names)
        return [opened.readline(MAX_DOCUMENT_BYTES).decode(errors="replace").strip()]


def pictures_in(store: Store, file: str) -> list[str]:
    with store.open(file) as opened:
        return picture_columns(opened, file)


def _video_fps(store: Store, video: str) -> float:
    with store.open(video) as opened:
        return round(header_fps(opened, name=video), 3)


def _logs(recording: Recording) -> list[str]:
    return list(filter(is_log, [*recording.companions, *[recording.pictures] * (not recording.is_folder)]))


def likeness(store: Store, recording: Recording) -> str:
    """Quick to find, and the same for recordings that one description is likely to fit."""
    seen: list[Any] = [recording.has_top_folder]
    seen += map(recording.pattern, [recording.pictures, *recording.companions])
    # A damaged file makes a likeness of its own, and so is looked at in full.
    with suppress(CaptureError, StorageError):
        seen += [[_titles(store, log), _settings(store, log)] for log in _logs(recording)]
        seen += [_video_fps(store, recording.pictures)] if is_video(recording.pictures) else []
        seen.append("is whole")
    return ascii(seen)


class _Drafter:
    def __init__(self, store: Store, files: Listing, draft: Draft) -> None:
        self._store, self._files, self._recording, self._notes = store, files, draft.recording, draft.notes
        self._keys: Description = {"format": CAPTURE_FORMAT, "fps": ASSUMED_FPS, "sync": "index"}
        self._knows_fps = False

    def _capture(self, keys: Description) -> Capture:
        kinds = [cast(SourceKind, Described)]
        return Capture(self._store, self._recording.name, self._files, "", kinds=kinds, layout=keys)

    def _name_pictures(self) -> None:
        pictures = self._recording.pictures
        if self._recording.is_folder:
            self._keys["rgb"] = {"folder": pictures}
        elif is_video(pictures):
            self._keys |= {"rgb": {"file": pictures}, "fps": (fps := _video_fps(self._store, pictures))}
            self._knows_fps = True
            self._notes.guesses.append(f"fps is {fps:g}, as the video says.")
        else:
            columns = pictures_in(self._store, pictures)
            unwanted = {"next", "depth", "goal", "map", "automap", "labels", "seg", "segmentation", "mask"}
            column, *others = sorted(columns, key=lambda title: not unwanted.isdisjoint(words_of(title)))
            self._keys["rgb"] = {"file": pictures, "column": column}
            self._notes.guesses.append(f"The pictures are in {column}.")
            if others:
                self._notes.questions.append(
                    f"Are the pictures rather in {listed(others)}? Then set rgb.column."
                )

    def _name_companions(self) -> str | None:
        """Gives the log."""
        others, logs = (
            [file for file in self._recording.companions if not is_log(file)],
            _logs(self._recording),
        )
        if depth := next((file for file in others if is_video(file) and is_of("depth", file)), None):
            self._keys["depth"] = {"file": depth}
            self._notes.questions.append(
                f"What is the scale or curve of {self._recording.pattern(depth)}, the depth?"
            )
        for file in logs:
            is_named_so = not is_table(file) and any(word in file.lower() for word in ("input", "event"))
            if is_named_so and {"down", "up", "mouse"} & set(_titles(self._store, file)) and logs[1:]:
                self._keys["inputs"] = file
                self._notes.guesses.append(f"{self._recording.pattern(file)} holds input events.")
                logs.remove(file)
                break
        acted = [
            file
            for file in logs
            if any(map(looks_like_an_action, [stem_of(file), *_titles(self._store, file)]))
        ]
        log = next(iter(acted or logs), None)
        for file in (*others, *logs):
            if file not in (depth, log, self._recording.pictures):
                (self._notes.faults if file in acted else self._notes.questions).append(
                    f"{self._recording.pattern(file)} is not read. "
                    + (
                        "A session has one log: join them, or name it as log."
                        if is_log(file)
                        else "Is it needed?"
                    )
                )
        return log

    def _columns(self, log: str, frames: int) -> Columns:
        if not is_table(log):
            return _line_columns(self._store, log)
        pictured = pictures_in(self._store, log)
        with self._store.open(log) as opened:
            if not is_array_file(log):
                return flat_columns(read_table(opened, log, skipped=pictured))
            with open_arrays(opened, log) as arrays:
                rest = [array for name, array in arrays.items() if name not in pictured]
                acted = [
                    array
                    for array in rest
                    if looks_like_an_action(array.name) and (array.shape or array.fault)
                ]
                of_steps = [array.name for array in acted[:1]]
                for array in acted:
                    array.check()
                # With no title to go by, the shorter arrays are those of the steps.
                shorter = [array.name for array in rest if array.shape[:1] == (frames - 1,)]
                table = array_table(
                    rest, log, of_steps=shorter or of_steps, pictures=frames, has_actions=True
                )
        self._notes.questions += table.notes
        return flat_columns(table.rows[: table.steps])

    def _read_rate(self, settings: dict[str, list[Any]], step: float | None, title: str | None) -> None:
        """For pictures that are in no video."""
        rates = [1000 / (step * ms) for ms in MS_PER_UNIT.values()] if step else []
        if len(said := settings.get("fps", [])) == 1 and isinstance(said[0], int | float):
            self._keys["fps"], self._knows_fps = said[0], True
            self._notes.guesses.append(f"fps is {said[0]:g}, as the log says.")
        elif rate := next((rate for rate in rates if _USUAL_FPS[0] <= rate <= _USUAL_FPS[1]), None):
            # Jitter must not give each recording a rate of its own.
            self._keys["fps"] = round(rate) if abs(round(rate) / rate - 1) < 0.02 else round(rate, 2)
            self._knows_fps = True
            self._notes.guesses.append(f"fps is {self._keys['fps']:g}, by {title}.")

    def _time_unit(self, span: float, frames: int, *, is_date: bool) -> bool:
        """Sets the unit by which the log is about as long as the pictures, and says whether any is."""
        pictures_ms = 1000 * max(1, frames - 1) / self._keys["fps"]
        units = {"ms": 1} if is_date else MS_PER_UNIT
        misfit, unit = min((abs(math.log(span * ms / pictures_ms)), unit) for unit, ms in units.items())
        if not is_date:
            self._keys["time_unit"] = unit
        return misfit < _MOST_MISFIT

    def _describe_log(self, log: str, frames: int) -> None:
        columns, settings = self._columns(log, frames), _settings(self._store, log)
        if not (rows := max(map(len, columns.values()), default=0)):
            raise CaptureError(f"{log} holds no row. Check that it is the log.")
        guess = FieldGuess(columns, log, self._notes, settings.get("action_names"))
        title, has_action = guess.time, "action" in guess.fields
        given = [time for time in columns[title].to_list() if time is not None] if title else []
        times = np.array([ms for time in given if (ms := time_ms(time, "ms")) is not None])
        steps = np.diff(times)
        is_timed = (
            len(times) > 1 and np.ptp(times) > 0 and not (np.median(steps) == 1 and (steps % 1 == 0).all())
        )
        if not self._knows_fps:
            self._read_rate(settings, float(np.median(steps)) if is_timed else None, title)
        is_counted = rows == frames or (has_action and rows + 1 == frames)
        # A clock may start again with each episode.
        span = (steps[steps > 0].sum() if is_counted else np.ptp(times)) if is_timed else 0
        is_date = is_timed and date_ms(str(given[0])) is not None
        fits = bool(span) and self._time_unit(span, frames, is_date=is_date)
        fields = guess.fields
        if title and (fits or (is_timed and not is_counted)):
            fields = ({} if is_our_name(title) else {"timestamp": title}) | fields
            self._notes.guesses.append(
                f"timestamp is {title}{'' if is_date else ', in ' + self._keys['time_unit']}."
            )
        elif title:
            self._keys.pop("time_unit", None)
            fields = ({"timestamp": False} if is_our_name(title) else {}) | fields
            self._notes.guesses.append(
                f"{title} does not keep pace with the pictures, so row k is at k / fps."
            )
        self._keys |= {"log": log, "fields": fields}
        self._keys |= {"action_names": guess.action_names} if guess.action_names else {}
        if is_counted:
            self._say_how_rows_meet(has_last_picture=rows < frames, has_action=has_action)
        elif is_timed and is_video(self._recording.pictures):
            self._sync_by_time(log, times[0] * MS_PER_UNIT[self._keys.get("time_unit", "ms")], fits=fits)
        else:
            is_one_each = guess.episode_ends > 1 and frames == rows + guess.episode_ends
            self._notes.faults.append(
                f"{log} has {counted(rows, 'row')} for {counted(frames, 'picture')}, and no times to match them by. "
                + (
                    "Each episode has a last picture: save each episode by itself, or leave those pictures out."
                    if is_one_each
                    else "Give it a row for each picture."
                )
            )
        if any(name.startswith("camera.") for name in fields):
            self._keys["axes"] = "opengl"
            self._notes.questions.append(
                "Are the axes opengl? Names cannot tell. `wildworld inspect` compares the camera with the picture."
            )

    def _say_how_rows_meet(self, *, has_last_picture: bool, has_action: bool) -> None:
        if has_last_picture:
            self._notes.guesses.append(
                "sync is index: there is a picture before each step, and one after the last."
            )
            return
        self._notes.guesses.append("sync is index: there is a row for each picture.")
        if has_action:
            self._notes.questions.append(
                "Is a row's action what was done after seeing its picture? If it is what led to it, add "
                '"action_timing": "before_frame".'
            )

    def _sync_by_time(self, log: str, first_ms: float, *, fits: bool) -> None:
        self._keys["sync"], self._keys["rgb"]["first_frame_ms"] = "time", float(first_ms)
        self._notes.guesses.append("sync is time, since rows and frames differ in number.")
        if fits:
            self._notes.questions.append(
                "Did the video start with the log? Otherwise correct rgb.first_frame_ms."
            )
        else:
            self._notes.faults.append(
                f"{log} is not as long as its video in any unit of time. Set time_unit, and rgb.first_frame_ms to "
                "the time of the first frame on the log's clock."
            )

    def description(self) -> Description:
        self._name_pictures()
        log = self._name_companions()
        bare = self._capture(dict(self._keys, inputs=None))
        frames = len(frame_times_us(bare))
        if not bare.spec.rgb.is_video:
            with open_pictures(bare) as pictures:
                next(iter(pictures))
        if log:
            self._describe_log(log, frames)
        else:
            self._notes.guesses.append("There is no log, so the pictures alone are a session.")
        if not self._knows_fps:
            self._notes.questions.append(
                f"How many pictures are a second? Nothing says, so fps is {ASSUMED_FPS}."
            )
        if log and not self._notes.faults:
            self._try()
        return self._keys

    def _try(self) -> None:
        try:
            with with_its_log_read(self._capture(self._keys), resolve_thresholds(None)):
                pass
        except CaptureError as error:
            self._notes.faults.append(str(error))


def draft_of(store: Store, files: Listing, recording: Recording) -> Draft:
    """Reads its log, and counts its pictures. `files` are the recording's own, counted from the root."""
    draft = Draft(recording)
    try:
        draft.description = _Drafter(store, files, draft).description()
    except (CaptureError, StorageError) as error:
        draft.notes = Notes(faults=[str(error)])
    return draft
