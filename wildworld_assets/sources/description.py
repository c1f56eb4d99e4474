"""session.json: what a capture holds, and the words for its ids."""

import posixpath
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from fractions import Fraction
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES, LimitError
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.json_text import decode_text, parse_json
from wildworld_assets.wording import ANY_CASE, bare, invalid_keys, meant_by

_Positive = Annotated[float, Field(gt=0)]
NAMED_CURVES = {
    # From a user's loader, ww_clip.py in Enderfga/SolarRenderer. The dataset's authors give no curve.
    "wildworld": {"formula": "rational", "a": 55, "b": 270, "black": 16, "white": 235},
}
SESSION_FILE, SHARED_FILE = "session.json", "captures.json"
CAPTURE_FORMAT = 1
STEP_FIELDS = ("action", "reward", "done", "episode", "caption")
"""The names in `fields` that make each row a step of an agent."""
_MOST_TYPOS_TRIED = 50
_MOST_ACTION_NAMES = 512
Category = Literal["movement", "fast_displacement", "attack"]
Axes = Literal["opengl", "opencv", "unity", "unreal", "ned"]
TimeUnit = Literal["s", "ms", "us", "ns"]
NameKind = Literal["stage", "npc", "weapon", "monster"]
_Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]
_Offset = Annotated[int, Field(ge=0, lt=2**31)]
_Side = Annotated[int, Field(gt=0, lt=2**31)]
_Typo = tuple[tuple[str, ...], str]
"""The path of an unknown key, and the known key that it is close to."""


class Formula(BaseModel):
    """With `t` running from 0 at the code `black` to 1 at `white`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    formula: Annotated[Literal["linear", "log", "inverse", "rational"], ANY_CASE]
    near: Annotated[float, Field(ge=0)] | None = None
    far: _Positive | None = None
    a: _Positive | None = None
    b: _Positive | None = None
    black: int = 0
    white: int | None = None
    """By default the largest code."""

    @model_validator(mode="after")
    def _has_its_constants(self) -> "Formula":
        needed = ("a", "b") if self.formula == "rational" else ("near", "far")
        if any(getattr(self, name) is None for name in needed) or (
            self.near == 0 and self.formula != "linear"
        ):
            raise ValueError(f"the formula {self.formula} needs {' and '.join(needed)}, both over 0")
        return self

    def depths(self, codes: int) -> NDArray[np.float64]:
        t = (np.arange(codes) - self.black) / max(1, (self.white or codes - 1) - self.black)
        near, far, a, b = (value or 0 for value in (self.near, self.far, self.a, self.b))
        with np.errstate(all="ignore"):
            depths = {
                "linear": lambda: near + t * (far - near),
                "log": lambda: near * (far / near) ** t,
                "inverse": lambda: 1 / (1 / near + t * (1 / far - 1 / near)),
                "rational": lambda: a * 255 * t / (b - 255 * t),
            }[self.formula]()
        return np.where((t >= 0) & (t <= 1) & (depths >= 0) & np.isfinite(depths), depths, np.nan)


def _by_name(curve: Any) -> Any:
    if isinstance(curve, str) and curve.strip().lower() not in NAMED_CURVES:
        raise ValueError(
            f"there is no curve {curve[:40]!r}. Name {', '.join(NAMED_CURVES)}, or give a formula or a list"
        )
    curve = NAMED_CURVES[curve.strip().lower()] if isinstance(curve, str) else curve
    # Here, so that a fault is told once and not for each kind of curve.
    return Formula.model_validate(curve) if isinstance(curve, dict) else curve


Curve = Annotated[Formula | tuple[Annotated[float, Field(ge=0)] | None, ...], BeforeValidator(_by_name)]


def depth_of_each_code(curve: Curve, codes: int) -> NDArray[np.float32]:
    """World units along the view axis, NaN where unknown."""
    if isinstance(curve, Formula):
        return curve.depths(codes).astype(np.float32)
    listed = np.array(curve[:codes], np.float32)
    return np.pad(listed, (0, codes - len(listed)), constant_values=np.nan)


def _inside_the_folder(path: str) -> str:
    normal = posixpath.normpath(path.replace("\\", "/"))
    if normal.split("/")[0] in ("", ".", "..") or re.match(r"[A-Za-z]:|[A-Za-z][\w+.-]*://", path):
        raise ValueError(f"{path!r} is not a file inside the session's folder")
    return normal


def _known_format(number: int) -> int:
    if number != CAPTURE_FORMAT:
        raise ValueError(f"this release reads format {CAPTURE_FORMAT}, not {number}")
    return number


def _rate(value: Any) -> Any:
    is_ratio = isinstance(value, str) and re.fullmatch(r"\d{1,9}/[1-9]\d{0,8}", value)
    return float(Fraction(value)) if is_ratio else value


def date_ms(text: str) -> float | None:
    """Of a date and time in ISO 8601, which is in UTC unless it says otherwise."""
    try:
        date = datetime.fromisoformat(text.strip()) if ":" in text else None
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() * 1000 if date else None


def _date_as_ms(value: Any) -> Any:
    return value if not isinstance(value, str) or (date := date_ms(value)) is None else date


_FileName = Annotated[_Text, AfterValidator(_inside_the_folder)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: Any) -> Any:
        """Null is absent, a key's letter case does not matter, and true is no number."""
        if not isinstance(given, dict):
            return given
        spelling = {bare(name): name for name in cls.model_fields if name not in given}
        fields = {
            spelling.get(bare(str(key)), key): value for key, value in given.items() if value is not None
        }
        for name in fields.keys() & cls.model_fields.keys():
            if _holds_a_boolean(fields[name]):
                raise ValueError(f"{name} holds true or false where a number or text belongs")
        return fields


def _holds_a_boolean(value: Any) -> bool:
    return any(map(_holds_a_boolean, value)) if isinstance(value, list) else isinstance(value, bool)


def _typos(given: Any, part: type[BaseModel], path: tuple[str, ...] = ()) -> Iterator[_Typo]:
    """Unknown keys are allowed, but one that is close to a known key was probably meant to be that."""
    known = {bare(name): name for name in part.model_fields}
    for key, value in given.items() if isinstance(given, dict) else ():
        if (name := known.get(bare(key))) is None:
            if meant := meant_by(key, set(known.values()) - given.keys()):
                yield (*path, key), meant
        elif name == "action":
            for action, entry in value.items() if isinstance(value, dict) else ():
                yield from _typos(entry, ActionName, (*path, key, action))
        else:
            annotation = part.model_fields[name].annotation
            for inner in (annotation, *get_args(annotation)):
                if isinstance(inner, type) and issubclass(inner, _Part):
                    yield from _typos(value, inner, (*path, key))


def _respelt(document: dict[str, Any], path: tuple[str, ...], meant: str) -> dict[str, Any]:
    key, *below = path
    if below:
        return document | {key: _respelt(document[key], tuple(below), meant)}
    return {meant if name == key else name: value for name, value in document.items()}


class StreamSpec(_Part):
    file: _FileName
    crop: tuple[_Offset, _Offset, _Side, _Side] | None = None
    start_ms: Annotated[float, Field(ge=-1e12, le=1e12)] = 0.0

    @property
    def span(self) -> tuple[float, float] | None:
        """The part of the file that is this session's, if it is shared."""
        return None

    @property
    def is_video(self) -> bool:
        """False for pictures in a folder or a column, which are encoded into the output."""
        return True


def _left_out_if_none() -> Any:
    """So that the fingerprints of sessions without this key stay as they are."""
    return Field(default=None, exclude_if=lambda value: value is None)


def _folder_inside(path: str) -> str:
    return "." if posixpath.normpath(path.replace("\\", "/")) == "." else _inside_the_folder(path)


_FolderName = Annotated[_Text, AfterValidator(_folder_inside)]


class RgbSpec(StreamSpec):
    file: _FolderName
    """The video, the file that has `column`, or `folder`."""
    folder: _FolderName | None = _left_out_if_none()
    column: _Text | None = _left_out_if_none()
    span_s: tuple[Annotated[float, Field(ge=0)], _Positive] | None = _left_out_if_none()
    first_frame_ms: Annotated[float, Field(ge=-1e15, le=1e15), BeforeValidator(_date_as_ms)] | None = (
        _left_out_if_none()
    )
    """With `sync: time`: when the first frame was shown, on the log's clock."""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if self.folder and (self.column or self.file != self.folder):
            raise ValueError("folder cannot go with file or column. Give one, and set a shared one to null")
        if self.file == "." and not self.folder:
            raise ValueError("'.' is not a file inside the session's folder")
        if self.span_s and not (self.is_video and self.span_s[0] < self.span_s[1]):
            raise ValueError("span_s is for a video, and is [start, end] in seconds")
        return self

    @property
    def span(self) -> tuple[float, float] | None:
        return self.span_s

    @property
    def is_video(self) -> bool:
        return self.folder is None and self.column is None

    @property
    def part_of_file(self) -> list[Any]:
        """For fingerprints. Empty for a whole video."""
        return [part for part in (self.column, self.span_s) if part]


def entry_of(description: Any, key: str) -> Any:
    """A description's value for `key`, in any letter case, before it is validated."""
    entries = description.items() if isinstance(description, dict) else ()
    return next((value for name, value in entries if bare(str(name)) == key), None)


def rgb_file_of(description: Any) -> Any:
    """Where a description's pictures are: a video, a folder, or the file of a column, by default the log."""
    rgb = entry_of(description, "rgb")
    return (
        entry_of(rgb, "file")
        or entry_of(rgb, "folder")
        or (entry_of(description, "log") if entry_of(rgb, "column") else None)
    )


class DepthSpec(StreamSpec):
    scale: Annotated[float, Field(gt=0)] | None = None
    """World units along the view axis per depth code."""
    curve: Curve | None = _left_out_if_none()


class ActionName(_Part):
    name: _Text | None = None
    category: Annotated[Category, ANY_CASE] | None = None


class Names(_Part):
    stage: dict[_Text, _Text] = {}
    npc: dict[_Text, _Text] = {}
    weapon: dict[_Text, _Text] = {}
    monster: dict[_Text, _Text] = {}
    action: dict[
        _Text, Annotated[ActionName, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)]
    ] = {}

    def of(self, kind: NameKind, id_: int | str | None) -> str | None:
        names: dict[str, str] = getattr(self, kind)
        return names.get(str(id_))

    def of_action(self, weapon_id: int | None, bank_id: int | None, motion_id: int | None) -> ActionName:
        for_any_bank = self.action.get(str(motion_id), ActionName())
        for_any_weapon = self.action.get(f"{bank_id}/{motion_id}", for_any_bank)
        return self.action.get(f"{weapon_id}/{bank_id}/{motion_id}", for_any_weapon)


def _in_order_of_id(names: Any) -> Any:
    is_by_id = isinstance(names, dict) and set(map(str, names)) == set(map(str, range(len(names))))
    return [names[id_] for id_ in sorted(names, key=int)] if is_by_id else names


def _distinct_names(names: tuple[str, ...]) -> tuple[str, ...]:
    plain = [name.strip().lower() for name in names]
    if not 0 < len(names) <= _MOST_ACTION_NAMES or "" in plain:
        raise ValueError(f"it must list 1 to {_MOST_ACTION_NAMES} names, none of them empty")
    if twice := next((name for name in plain if plain.count(name) > 1), None):
        raise ValueError(f"it has {twice[:40]!r} twice")
    return tuple(name.strip() for name in names)


_ActionNames = Annotated[tuple[_Text, ...], BeforeValidator(_in_order_of_id), AfterValidator(_distinct_names)]


class SessionSpec(_Part):
    format: Annotated[int, AfterValidator(_known_format)]
    game: _Text = ""
    fps: Annotated[float, Field(ge=0.001, le=10_000), BeforeValidator(_rate)]
    sync: Annotated[Literal["clock", "index", "time"], ANY_CASE] = "clock"
    log: _FileName | None = None
    inputs: _FileName | None = None
    rgb: Annotated[RgbSpec, BeforeValidator(lambda v: v.model_dump() if isinstance(v, BaseModel) else v)]
    clock: StreamSpec | None = None
    depth: DepthSpec | None = None
    view: Annotated[Literal["third_person", "first_person"], ANY_CASE] = "third_person"
    skeleton_edges: dict[_Text, list[tuple[_Offset, _Offset]]] = {}
    names: Names = Names()
    lag_frames: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """With `sync: index`: frame k shows row k - lag_frames."""
    frame_rate: Annotated[Literal["constant", "variable", "declared"], ANY_CASE] = "constant"
    """`declared` is constant, at `fps` whatever the video's own times say."""
    fields: dict[_Text, Any] = {}
    time_unit: Annotated[TimeUnit, ANY_CASE] = "ms"
    axes: Annotated[Axes, ANY_CASE] = "opengl"
    angle_unit: Annotated[Literal["degrees", "radians"], ANY_CASE] = "degrees"
    euler_order: Annotated[str, Field(pattern="^([XYZ]{3}|[xyz]{3})$")] | None = None
    action_names: _ActionNames | None = _left_out_if_none()
    action_timing: Annotated[Literal["after_frame", "before_frame"], ANY_CASE] = Field(
        default="after_frame", exclude_if=lambda timing: timing == "after_frame"
    )
    """Whether row k is what was done after seeing frame k, or what led to it."""
    _typos: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _with_rgb_file(cls, given: Any) -> Any:
        if (file := rgb_file_of(given)) is None or entry_of(entry_of(given, "rgb"), "file"):
            return given
        return {key: value | {"file": file} if bare(key) == "rgb" else value for key, value in given.items()}

    @model_validator(mode="after")
    def _names_columns_of_steps(self) -> Self:
        for field, given in self.step_fields.items():
            takes_a_list = field in ("action", "done")
            titles = given if takes_a_list and isinstance(given, list) else [given]
            if not titles or not all(isinstance(title, str) for title in titles):
                raise ValueError(
                    f"fields.{field} must name a column{', or list several' if takes_a_list else ''}"
                )
        if self.action_names and "action" not in self.step_fields:
            raise ValueError("action_names is given, but fields.action names no column")
        return self

    @model_validator(mode="after")
    def _can_be_synchronised(self) -> Self:
        faults = {
            'clock is missing. For a recording without a QR clock, set "sync" to "index" or "time"': (
                self.sync == "clock" and not self.clock
            ),
            'log is missing. Only "sync": "index" does without one': self.sync != "index" and not self.log,
            "rgb.first_frame_ms is missing. It is the time of the first frame, on the log's clock": (
                self.sync == "time" and self.rgb.first_frame_ms is None
            ),
            'lag_frames is only for "sync": "index". Change rgb.first_frame_ms or start_ms': (
                self.lag_frames and self.sync != "index"
            ),
            "fields names columns, but there is no log": self.fields and not self.log,
        }
        if fault := next((fault for fault, is_so in faults.items() if is_so), None):
            raise ValueError(fault)
        return self

    @property
    def frames_stand(self) -> bool:
        """Whether a long time between two frames is a still picture, and no gap."""
        return self.frame_rate == "variable" or self.log is None

    @property
    def step_fields(self) -> dict[str, Any]:
        """The entries of `fields` that are among STEP_FIELDS."""
        return {
            bare(name): v for name, v in self.fields.items() if bare(name) in STEP_FIELDS and v is not None
        }

    def step_columns(self, field: str) -> list[str]:
        """The log's columns that hold one of STEP_FIELDS."""
        given = self.step_fields.get(field, [])
        return given if isinstance(given, list) else [given]

    @property
    def log_settings(self) -> dict[str, Any]:
        """The keys that say how to read the log, where they are not the defaults."""
        keys = {"sync", "fields", "time_unit", "axes", "angle_unit", "euler_order"}
        if self.step_fields:
            keys |= {"action_names", "action_timing", "names"}
        return self.model_dump(include=keys, exclude_defaults=True)

    @property
    def typos(self) -> list[str]:
        """Warnings of keys that are probably misspelt."""
        return list(self._typos)

    @property
    def is_released(self) -> bool:
        """Whether the session is a sample of the released dataset, which has no clock to be aligned by."""
        return False

    @property
    def declared_split(self) -> Literal["train", "test"] | None:
        """The split that the dataset which it comes from gave it."""
        return None

    @property
    def videos(self) -> dict[str, StreamSpec]:
        streams = {
            "rgb": self.rgb,
            "clock": self.clock if self.sync == "clock" else None,
            "depth": self.depth,
        }
        return {name: stream for name, stream in streams.items() if stream}

    @property
    def files(self) -> dict[str, str]:
        """The file of each stream, the log included."""
        others = {name: file for name, file in (("log", self.log), ("inputs", self.inputs)) if file}
        return {name: stream.file for name, stream in self.videos.items()} | others


def read_description(content: bytes, name: str) -> Any:
    """The JSON of a description, not yet validated. `name` is the file's, for errors."""
    if len(content) > MAX_DOCUMENT_BYTES:
        raise LimitError(name, "4 MiB")
    try:
        return parse_json(decode_text(content, name), name)
    except ValueError as error:
        raise CaptureError(f"{name} is not JSON: {error}. Correct it, or copy it again.") from error


def parse_session_spec(content: bytes) -> SessionSpec:
    """The bytes of a session.json, validated."""
    return session_spec(read_description(content, SESSION_FILE))


def _would_matter(document: Any, typo: _Typo, spec: SessionSpec) -> bool:
    """Whether the key's value fits the key that it is close to, and would describe another capture there."""
    try:
        return SessionSpec.model_validate(_respelt(document, *typo)) != spec
    except ValidationError:
        return False


def _in_words(typo: _Typo, source: str, fate: str) -> str:
    path, meant = typo
    return f"The key {'.'.join(path)} in {source} is {fate}. Did you mean {'.'.join([*path[:-1], meant])}?"


def session_spec(document: Any, source: str = SESSION_FILE) -> SessionSpec:
    """Validates a description. Raises CaptureError, which names `source` and any likely typo."""
    typos = list(_typos(document, SessionSpec))
    warnings = tuple(_in_words(typo, source, "ignored") for typo in typos)
    try:
        spec = SessionSpec.model_validate(document)
    except ValidationError as error:
        hints = "".join(f" {warning}" for warning in warnings)
        raise CaptureError(f"{source}: {invalid_keys(error)}.{hints} Correct it and run again.") from error
    for typo in typos[:_MOST_TYPOS_TRIED]:
        if _would_matter(document, typo, spec):
            raise CaptureError(
                f"{_in_words(typo, source, 'unknown')} Correct it or, if it is your own, give it another name."
            )
    spec._typos = warnings
    return spec
