"""What a log's columns are, by their titles. Their values must then bear each guess out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.description import CAPTURE_FORMAT, session_spec
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.sources.logs.action_titles import is_control, looks_like_an_action, words_of
from wildworld_assets.sources.logs.fields import is_our_name
from wildworld_assets.sources.logs.steps import Steps, read_steps
from wildworld_assets.wording import bare, counted, some_of

Columns = Mapping[str, pl.Series]
_CAMERA, _PLAYER = r"(?:c|cam|camera)\.?", r"(?:p|player\.?|character\.?|)"
_PLACE, _TURN = r"(?:pos|position|loc|location|)\.?", r"(?:q|quat|quaternion|rot|rotation)\.?"
# Each of our names, and the patterns of its columns, which are compared without case or underscores.
_STATES = {
    "camera.pos": [_CAMERA + _PLACE + axis for axis in "xyz"],
    "camera.rot": [f"(?:{_CAMERA})?{_TURN}{axis}" for axis in "xyzw"],
    "camera.euler": [f"(?:{_CAMERA})?{angle}" for angle in ("yaw", "pitch", "roll")],
    "camera.K": [f"(?:{_CAMERA})?{name}" for name in ("fx", "fy", "(?:px|ppx|u0|cx)", "(?:py|ppy|v0|cy)")],
    "camera.fov_y": [f"(?:{_CAMERA})?(?:vfov|fovy|fovv)"],
    "camera.fov_x": [f"(?:{_CAMERA})?(?:h?fov|fovx|fovh)"],
    "npc.list.1.pos": [_PLAYER + _PLACE + axis for axis in "xyz"],
    "npc.list.1.motion_id": [r"(?:anim|animation|motion)(?:id)?"],
    "npc.list.1.hp": [_PLAYER + "(?:hp|health)"],
    "input.mouse": [f"(?:mouse\\.?(?:d|delta)?|d){axis}" for axis in "xy"],
}
_SAID_BY = {"camera.euler": "camera.rot", "camera.fov_x": "camera.K", "camera.fov_y": "camera.K"}
_TIME = r"(?:t|ts|time|times|timestamps?|elapsed|gametime)(?:s|sec|seconds|ms|us|ns)?"
_KEYS = r"keys?|buttons|pressed|keyspressed"
_KEY = r"(?:key|btn|button)(?!s$)\w+|[wasd]|space|shift|ctrl|jump|attack|fire|lmb|rmb"
_ALSO_A_CONTROL = r"left|right|up|down|back|jump|attack|altattack|fire|shoot|use|run|sprint|crouch|noop"
# In order of preference.
_WHOLE_ACTION = (
    "actions?",
    "acts?",
    "action(?:id|idx|index|vec|vector)s?",
    "actionname",
    "buttons|btns",
    "controls?",
)
_ACTION_PART = re.compile(
    r"(actions?|acts?|buttons|controls?|a(?=[\W_]*\d+$))(?:[\W_]+|(?=\d)|(?-i:(?=[A-Z])))(.+?)\]?", re.I
)
_REWARD = (r"(?:next\.?)?rewards?", "rews?")
_DONE = (
    r"(?:next\.?|is)?(?:dones?|terminated|terminations?|terminals?|truncated|truncations?|timeouts?)|islast"
)
_EPISODE = r"(?:episode|ep|traj|trajectory)(?:id|idx|index|num|number)?s?"
_STARTS = r"isfirst|episodestarts?|first"


@dataclass
class Notes:
    """What is said of a draft."""

    guesses: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    """What the data cannot tell. The draft has the usual answer."""
    faults: list[str] = field(default_factory=list)
    """What must be settled before a run."""


def _width(column: pl.Series) -> int | None:
    """How many numbers a row has. None if it has anything else."""
    if isinstance(column.dtype, pl.List | pl.Array) and column.count():
        first = column.drop_nulls()[0]
        return len(first) if first.dtype.is_numeric() or first.dtype == pl.Boolean else None
    if column.dtype == pl.String:
        # A few odd cells are the run's to point out.
        return 1 if 2 * column.cast(pl.Float64, strict=False).count() > column.count() else None
    return 1 if column.dtype.is_numeric() or column.dtype == pl.Boolean else None


def _is_flag(column: pl.Series) -> bool:
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return False
    texts = column.drop_nulls().unique().cast(pl.String).str.to_lowercase().str.strip_chars()
    return bool(texts.is_in(["0", "1", "0.0", "1.0", "true", "false"]).all())


def _space_in_words(space: ActionSpace) -> str:
    size = space.shape[0] if space.shape else 1
    return {
        "id": "an id",
        "name": f"one of the names {some_of(space.names, 6)}",
        "keys": f"{counted(size, 'button')}, each 0 or 1",
        "axes": f"{counted(size, 'number')}, taken as axes",
    }[space.kind]


class FieldGuess:
    """`fields` and `action_names` for a log. `names` are those that the log itself gives its actions."""

    def __init__(self, columns: Columns, log: str, notes: Notes, names: Sequence[str] | None = None) -> None:
        self.fields: dict[str, Any] = {}
        self.action_names: list[str] | None = None
        self.episode_ends = 0
        self._columns, self._log, self._notes = columns, log, notes
        self.time = next((title for title in columns if re.fullmatch(_TIME, bare(title))), None)
        self._free = [title for title in columns if title != self.time]
        self._action(names)
        self._outcomes()
        self._states()
        self._keys()
        self._say_what_is_left()

    def _titled(self, *patterns: str) -> list[str]:
        """The free columns whose titles fit the first of `patterns` that any fits."""
        found = ([t for t in self._free if re.fullmatch(pattern, bare(t))] for pattern in patterns)
        return next(filter(None, found), [])

    def _take(self, name: str, given: Any, what: str = "") -> None:
        parts = given if isinstance(given, list) else [given]
        self._free = [title for title in self._free if title not in parts]
        if name != given or not is_our_name(name):
            self.fields[name] = given
            self._notes.guesses.append(f"{name} is {some_of(list(map(str, parts)), 8)}{what}.")

    def _steps(self, name: str, given: str | list[str], names: Sequence[str] | None = None) -> Steps | None:
        """As a run would read that field. None, with a fault noted, if the values contradict it."""
        description = {"format": CAPTURE_FORMAT, "fps": 1, "sync": "index", "rgb": {"file": self._log}}
        try:
            spec = session_spec(
                description | {"log": self._log, "fields": {name: given}, "action_names": names}
            )
            return read_steps(self._columns.__getitem__, spec)
        except CaptureError as error:
            titles = [given] if isinstance(given, str) else given
            self._notes.faults.append(
                f"fields.{name} is left out, though it looks like {some_of(titles, 6)}: {error}"
            )
            self._free = [title for title in self._free if title not in titles]
            return None

    def _is_typed_keys(self, title: str) -> bool:
        column = self._columns[title]
        is_text = _width(column) is None and not (
            column.dtype == pl.String and column.str.contains(r"^[(\[]\s*[\dTF]").any()
        )
        return is_text and bool(re.fullmatch(_KEYS, bare(title)))

    def _action_parts(self) -> Iterator[tuple[list[str], list[str] | None]]:
        """Each family of columns such as `action_0` and `action_1`, with the names that their titles give."""
        families: dict[str, dict[str, str]] = defaultdict(dict)
        for title in self._free:
            if (part := _ACTION_PART.fullmatch(title)) and (
                looks_like_an_action(title) or part[2].isdecimal()
            ):
                families[part[1].lower()][part[2]] = title
        for family in families.values():
            if numbered := sorted(filter(str.isdecimal, family), key=int):
                family = {p: family[p] for p in numbered} if len(numbered) > 1 else family
            parts = {
                p: t for p, t in family.items() if _width(self._columns[t]) or _is_flag(self._columns[t])
            }
            if len(parts) < 2 or any(re.fullmatch("id|idx|index", bare(part)) for part in parts):
                continue
            widths = {part: _width(self._columns[title]) or 1 for part, title in parts.items()}
            names = [p if width == 1 else f"{p}_{k}" for p, width in widths.items() for k in range(width)]
            yield list(parts.values()), None if all(map(str.isdecimal, parts)) else names

    def _action_candidates(self) -> list[tuple[str | list[str], list[str] | None]]:
        """The likeliest kind of column alone. More than one means that nothing tells them apart."""
        for pattern in _WHOLE_ACTION[:2]:
            if whole := self._titled(pattern):
                return [(title, None) for title in whole]
        if families := list(self._action_parts()):
            return [*families]
        for pattern in (*_WHOLE_ACTION[2:], _KEYS):
            whole = [title for title in self._titled(pattern) if not self._is_typed_keys(title)]
            # A lone number under `key` is more likely a key's code, or an index.
            if whole and (pattern != _KEYS or _width(self._columns[whole[0]]) != 1):
                return [(title, None) for title in whole]
        if any(map(is_control, self._free)):
            also = self._titled(_ALSO_A_CONTROL)
            controls = [t for t in self._free if is_control(t) or (t in also and _is_flag(self._columns[t]))]
            return [(controls, [title.lower() for title in controls])]
        if self._titled(*_REWARD, "r") and len(self._titled("[wasd]")) < 4 and (short := self._titled("a")):
            return [(short[0], None)]
        return [(title, None) for title in self._free if self._is_somebodys_action(title)]

    def _is_somebodys_action(self, title: str) -> bool:
        """As `agent_action` is, and `prev_action` is not."""
        *whose, last = words_of(title) or [""]
        is_shifted = {"prev", "previous", "last", "next", "num", "n", "legal", "valid", "available"} & set(
            whose
        )
        return last in ("action", "actions") and not is_shifted

    def _action(self, logged_names: Sequence[str] | None) -> None:
        if len(candidates := self._action_candidates()) != 1:
            return
        given, names = candidates[0]
        names = list(logged_names or names or ()) or None
        if (steps := self._steps("action", given, names)) and steps.actions:
            self._take("action", given, f": {_space_in_words(steps.actions.space)}")
            self.action_names = names
            if not names and steps.actions.space.kind != "name":
                self._notes.questions.append(
                    "What are the actions called? Without action_names they are action_0, action_1 and so on."
                )

    def _outcomes(self) -> None:
        has_action = "action" in self.fields
        short_reward = ["r"] * (has_action and not self._titled("[gb]"))
        for title in self._titled(*_REWARD, *short_reward)[:1]:
            if self._steps("reward", title):
                self._take("reward", title)
        short_done = [title for title in self._titled("d") if _is_flag(self._columns[title])]
        done = self._titled(_DONE) or short_done * (has_action and not self._titled("w"))
        if done and (steps := self._steps("done", done)):
            self._take("done", done if done[1:] else done[0])
            self.episode_ends = int(steps.episode_ends.sum())
        for title in self._titled(_EPISODE)[:1]:
            if steps := self._steps("episode", title):
                if 2 * steps.episode_ends.sum() > len(steps):
                    self._notes.guesses.append(f"{title} is no episode's id, since it changes at most steps.")
                else:
                    self._take("episode", title)
                    self.episode_ends = max(self.episode_ends, int(steps.episode_ends.sum()) + 1)
        for title in self._titled(_STARTS) if not self.fields.keys() & {"done", "episode"} else ():
            if _is_flag(starts := self._columns[title]) and starts[1:].n_unique() > 1:
                self._notes.faults.append(
                    f"{title} in {self._log} marks where episodes start, but fields.done needs their ends. Log "
                    "those, or an episode's id: windows would otherwise run from one episode into the next."
                )

    def _numbers(self, pattern: str, width: int = 1) -> str | None:
        return next((title for title in self._titled(pattern) if _width(self._columns[title]) == width), None)

    def _states(self) -> None:
        for name, patterns in _STATES.items():
            if _SAID_BY.get(name) in self.fields:
                continue
            found: list[Any] = [self._numbers(pattern) for pattern in patterns]
            if name == "camera.euler" and found[0]:
                found = [column or 0 for column in found]
            if name.endswith((".pos", ".rot")) and None in found:
                found = [self._numbers(patterns[0][:-1], len(patterns))]
            if name.endswith("_id") and found[0]:
                ids = self._columns[found[0]].cast(pl.Float64, strict=False).to_numpy()
                found = [None] if np.nan_to_num(ids % 1).any() else found
            if None not in found:
                self._take(name, found if found[1:] else found[0])

    def _keys(self) -> None:
        if typed := next(filter(self._is_typed_keys, self._free), None):
            self._take("input.keys", typed)
            return
        taken = {name.lower() for name in self.action_names or ()}
        has_wasd = len(self._titled("[wasd]")) > 2
        for title in self._titled(_KEY):
            key = re.sub(r"^(key|btn|button)_?", "", title.lower())
            if _is_flag(self._columns[title]) and key not in taken and (has_wasd or len(title) > 1):
                self._take(f"input.keys.{key}", title)

    def _say_what_is_left(self) -> None:
        extras = [title for title in self._free if not is_our_name(title)]
        alike = [
            title
            for title in extras
            if looks_like_an_action(title) or (re.fullmatch(_KEY, bare(title)) and len(title) > 1)
        ]
        if alike and "action" not in self.fields and any(map(looks_like_an_action, alike)):
            self._notes.faults.append(
                f"Which is the action: {some_of(alike, 8)}? None is mapped. Name it in fields.action."
            )
        elif alike:
            self._notes.questions.append(
                f"Is {some_of(alike, 8)} part of the action? That is kept as an extra. If so, add it to fields.action."
            )
        if self._free:
            self._notes.guesses.append(f"Kept as they are named, or as extras: {some_of(self._free, 20)}.")
