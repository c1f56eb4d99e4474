"""session.json: what a capture holds, and the words for its ids."""

import posixpath
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from wildworld_assets.capture.json_text import decode_text, parse_json
from wildworld_assets.errors import CaptureError
from wildworld_assets.slips import ANY_CASE, bare, meant_by
from wildworld_assets.wording import invalid_keys

SESSION_FILE = "session.json"
CAPTURE_FORMAT = 1

Category = Literal["movement", "fast_displacement", "attack"]
NameKind = Literal["stage", "npc", "weapon", "monster"]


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


_Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]
_FileName = Annotated[_Text, AfterValidator(_inside_the_folder)]
_Offset = Annotated[int, Field(ge=0, lt=2**31)]
_Side = Annotated[int, Field(gt=0, lt=2**31)]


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


def _slips(given: Any, part: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Unknown keys are allowed, but one that is close to a known key was probably meant to be that."""
    known = {bare(name): name for name in part.model_fields}
    for key, value in given.items() if isinstance(given, dict) else ():
        if (name := known.get(bare(key))) is None:
            if meant := meant_by(key, set(known.values()) - given.keys()):
                yield f"The key {prefix}{key} in {SESSION_FILE} is ignored. Did you mean {prefix}{meant}?"
        elif name == "action":
            for action, entry in value.items() if isinstance(value, dict) else ():
                yield from _slips(entry, ActionName, f"{prefix}{name}.{action}.")
        else:
            annotation = part.model_fields[name].annotation
            for inner in (annotation, *get_args(annotation)):
                if isinstance(inner, type) and issubclass(inner, _Part):
                    yield from _slips(value, inner, f"{prefix}{name}.")


class StreamSpec(_Part):
    file: _FileName
    crop: tuple[_Offset, _Offset, _Side, _Side] | None = None
    start_ms: Annotated[float, Field(ge=-1e12, le=1e12)] = 0.0


class DepthSpec(StreamSpec):
    scale: Annotated[float, Field(gt=0)] | None = None
    """World units along the view axis per depth code."""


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
        for_any_weapon = self.action.get(f"{bank_id}/{motion_id}", ActionName())
        return self.action.get(f"{weapon_id}/{bank_id}/{motion_id}", for_any_weapon)


class SessionSpec(_Part):
    format: Annotated[int, AfterValidator(_known_format)]
    game: _Text = ""
    fps: Annotated[float, Field(ge=0.001, le=10_000), BeforeValidator(_rate)]
    log: _FileName
    rgb: StreamSpec
    clock: StreamSpec
    depth: DepthSpec | None = None
    view: Annotated[Literal["third_person", "first_person"], ANY_CASE] = "third_person"
    skeleton_edges: dict[_Text, list[tuple[_Offset, _Offset]]] = {}
    names: Names = Names()
    _slips: tuple[str, ...] = ()

    @property
    def slips(self) -> list[str]:
        """Warnings of keys that are probably misspelt."""
        return list(self._slips)

    @property
    def is_released(self) -> bool:
        """Whether the session is a sample of the released dataset, which has no clock to be aligned by."""
        return False

    @property
    def sync(self) -> str:
        return "index" if self.is_released else "clock"

    @property
    def videos(self) -> dict[str, StreamSpec]:
        streams = {"rgb": self.rgb, "clock": self.clock, "depth": self.depth}
        return {name: stream for name, stream in streams.items() if stream}

    @property
    def files(self) -> dict[str, str]:
        """The file of each stream, the log included."""
        return {name: stream.file for name, stream in self.videos.items()} | {"log": self.log}


def parse_session_spec(content: bytes) -> SessionSpec:
    try:
        document = parse_json(decode_text(content, SESSION_FILE), SESSION_FILE)
    except ValueError as error:
        raise CaptureError(f"{SESSION_FILE} is not JSON: {error}. Correct it, or copy it again.") from error
    return session_spec(document)


def session_spec(document: Any) -> SessionSpec:
    slips = tuple(_slips(document, SessionSpec))
    try:
        spec = SessionSpec.model_validate(document)
    except ValidationError as error:
        hints = "".join(f" {slip}" for slip in slips)
        raise CaptureError(
            f"{SESSION_FILE}: {invalid_keys(error)}.{hints} Correct it and run again."
        ) from error
    spec._slips = slips
    return spec
