"""The thresholds file: the shipped defaults, overlaid with what a user's file changes."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES, MAX_NESTING, mebibytes, read_setting_file
from wildworld_assets.config.settings import DEFAULT_THRESHOLDS
from wildworld_assets.errors import UsageError
from wildworld_assets.wording import ANY_CASE, invalid_keys, sentence

Split = Literal["train", "test"]

_NULLS = ("", "~", "null", "Null", "NULL", None)
NO_PICTURE_RULES = {"max_still_seconds": None, "min_cut_score": None, "min_copy_seconds": None}
_PAPER_VALUES = {
    "alignment": {"match_reward_ms": None},
    "filters": {"on_defect": "discard", **NO_PICTURE_RULES},
}
_SPLIT_KEYS = {"test_share", "pinned_splits"}
_Share = Annotated[float, Field(ge=0, le=1)]
_Luma = Annotated[float, Field(ge=0, le=255)]
_Milliseconds = Annotated[float, Field(ge=0, le=1e6)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]


def _if_null(replacement: object) -> BeforeValidator:
    return BeforeValidator(lambda value: replacement if value in _NULLS else value)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class AlignmentThresholds(_Section):
    max_lag_ms: _Milliseconds
    max_lead_ms: _Milliseconds
    match_reward_ms: Annotated[Annotated[float, Field(gt=0, le=1e6)] | None, _if_null(None)]


class FilterThresholds(_Section):
    on_defect: Annotated[Literal["discard", "trim"], ANY_CASE]
    min_frames: Annotated[_Count, Field(ge=1)]
    max_gap_periods: Annotated[float, Field(gt=0, le=1e9)]
    max_extreme_frames: _Count
    max_overlap: _Share
    min_luma: _Luma
    max_luma: _Luma
    min_camera_distance: Annotated[float, Field(ge=0)]
    max_occluded_frames: _Count
    max_jump: Annotated[float, Field(gt=0)]
    max_still_seconds: Annotated[Annotated[float, Field(ge=0.5)] | None, _if_null(None)]
    max_still_change: _Share
    min_cut_score: Annotated[Annotated[float, Field(ge=-5)] | None, _if_null(None)]
    min_copy_seconds: Annotated[Annotated[float, Field(ge=1.5)] | None, _if_null(None)]

    @model_validator(mode="after")
    def _luma_range_is_not_empty(self) -> Self:
        if self.min_luma >= self.max_luma:
            raise ValueError(f"min_luma ({self.min_luma:g}) must be under max_luma ({self.max_luma:g})")
        return self


class CheckThresholds(_Section):
    min_code_read_rate: _Share
    min_match_rate: _Share
    max_tick_gap_share: _Share
    max_extreme_luma_share: _Share
    max_neighbour_share: _Share


_ClipIds = Annotated[tuple[Annotated[str, Field(pattern=r"^.+-c\d{7}$")], ...], _if_null(())]


class BenchThresholds(_Section):
    clips: _Count
    test_share: _Share
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    pinned_splits: Annotated[dict[str, Annotated[Split, ANY_CASE]], _if_null({})]
    pinned_clips: _ClipIds
    excluded_clips: _ClipIds

    @model_validator(mode="after")
    def _no_clip_is_in_and_out(self) -> Self:
        if both := sorted(set(self.pinned_clips) & set(self.excluded_clips)):
            raise ValueError(f"{both[0]} is in both pinned_clips and excluded_clips")
        return self


class ReleasedSettings(_Section):
    filter: bool
    combat_distance: Annotated[float, Field(ge=0)]


# Halved chroma needs even sides, and the encoders refuse tiny pictures.
_Side = Annotated[int, Field(ge=16, le=8192, multiple_of=2)]


class ClipSettings(_Section):
    frames: Annotated[int, Field(ge=1, le=100_000)]
    fps: Annotated[float, Field(ge=0.001, le=1000)]
    height: _Side
    width: _Side
    stride: Annotated[Annotated[_Count, Field(ge=1)] | None, _if_null(None)]
    skeleton: Annotated[
        Literal["visible", "all"], ANY_CASE, Field(exclude_if=lambda way: way == "visible")
    ] = "visible"
    """Left out of dumps at its default, so that what was made without it stays current."""

    @property
    def all_bones(self) -> bool:
        return self.skeleton == "all"


class Thresholds(_Section):
    preset: Annotated[
        Literal["default", "paper"], ANY_CASE, Field(exclude_if=lambda preset: preset == "default")
    ]
    """`paper` is the paper's rules to the letter: it has other defaults, and corrects no lag."""
    alignment: AlignmentThresholds
    filters: FilterThresholds
    checks: CheckThresholds
    bench: BenchThresholds
    released: ReleasedSettings
    clips: ClipSettings
    rules: dict[str, Annotated[dict[str, Any], _if_null({})]] = {}
    """The settings of added rules, by name. Each rule checks its own."""


class _TextLoader(yaml.CBaseLoader):
    """Leaves every scalar as text, so `0042` stays a session's name and `no` is not taken for 0."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


def _check_size(content: bytes, source: str) -> None:
    """An alias stands for all that its anchor holds, so a few lines can unfold into gigabytes."""
    anchored: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    characters = 0
    for event in yaml.parse(content, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, characters))
            characters += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            anchored[anchor] = characters - before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            characters += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            characters += anchored.get(event.anchor, 0)
        if len(unfinished) > MAX_NESTING:
            raise UsageError(
                f"{source} is over the limit of {MAX_NESTING} levels of nesting. Check its brackets."
            )
        if characters > MAX_DOCUMENT_BYTES:
            raise UsageError(
                f"{source} is over the limit of {mebibytes(MAX_DOCUMENT_BYTES)} once its aliases are written out. "
                "Use fewer aliases."
            )


def parse_yaml(content: bytes, source: str) -> Any:
    """The document in `content`. Raises UsageError, naming `source` and the line, if it is malformed."""
    try:
        _check_size(content, source)
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{source}, line {line}: {error.problem}. Correct the YAML there.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(
            f"{source} is not UTF-8 text. It may be in a code page such as Windows-1252: save it as UTF-8."
        ) from error


def _read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_yaml(read_setting_file(file, str(path)), str(path))
    except OSError as error:
        raise UsageError(f"cannot read the thresholds file {path}: {error.strerror}.") from error


@cache
def _defaults() -> dict[str, Any]:
    return dict(_read_yaml(DEFAULT_THRESHOLDS))


def _overlaid(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(values)
    for name, section in changes.items():
        if isinstance(merged.get(name), dict) and isinstance(section, dict):
            merged[name] = merged[name] | section
        elif name not in merged or section not in _NULLS:
            merged[name] = section
    return merged


def resolve_thresholds(
    changes: Any = None, *, source: str = "thresholds", splits_of: Thresholds | None = None
) -> Thresholds:
    """The preset's values with `changes`, a mapping of sections, laid over them.

    With `splits_of`, the keys that decide the splits keep those values unless `changes` names them.
    """
    changes = {} if changes in _NULLS else changes
    if not isinstance(changes, dict):
        raise UsageError(f"{source} must hold sections, such as `filters:`, with their keys indented.")
    values = _defaults()
    if str(changes.get("preset")).strip().lower() == "paper":
        values = _overlaid(values, _PAPER_VALUES)
    if splits_of:
        values = _overlaid(values, {"bench": splits_of.bench.model_dump(include=_SPLIT_KEYS)})
    try:
        return Thresholds.model_validate(_overlaid(values, changes))
    except ValidationError as error:
        known = [*_defaults(), *(key for key, _ in _by_dotted_key(_defaults())), "bench.pinned_splits"]
        raise UsageError(f"{source}: {sentence(invalid_keys(error, known))}") from error


def load_thresholds(path: Path | None = None, *, splits_of: Thresholds | None = None) -> Thresholds:
    """A thresholds file, or with no `path` the defaults. `splits_of` is as for `resolve_thresholds`."""
    changes = _read_yaml(path) if path else None
    return resolve_thresholds(changes, source=str(path or "thresholds"), splits_of=splits_of)


def _by_dotted_key(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        is_section = isinstance(value, dict) and (value or prefix != "rules.")
        yield from _by_dotted_key(value, f"{prefix}{key}.") if is_section else [(prefix + key, value)]


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Both values of each dotted key that differs. None stands for one that is not set."""
    old, new = dict(_by_dotted_key(before)), dict(_by_dotted_key(now))
    return {key: [old.get(key), new.get(key)] for key in old | new if old.get(key) != new.get(key)}
