"""A game's state as numbers: the vocabularies and scales of the train split, and their use on any clip."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.spatial.transform import Rotation

from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.errors import UsageError
from wildworld_assets.exports.clip_states import LEVELS, Arrays
from wildworld_assets.geometry import Floats

POSE = (*(f"view_pos.{axis}" for axis in range(3)), *(f"view_rot.{entry}" for entry in range(9)))
"""An entity's first continuous fields: its position and its rotation matrix, in the camera's axes."""
VIEW_WIDTH = 4 + 9 + 12
"""The intrinsics, the camera's rotation, and its move to the next frame."""
UNKNOWN = 0
"""The id of a value that is missing, or that training never saw."""
MAX_DEVIATIONS = 10

_MAX_VOCABULARY = 2**14
# An entity comes in relative to the camera, and the camera as the track that a model is given.
_WORLD_FIELDS = ("pos.", "rot.", "camera_pos.", "camera_rot.")
# A frame's move is small beside the other values.
_MOVE_GAIN = 20
_DECLARED_GLOBALS = ("stage", "mode")
_INPUT, _CAMERA = "input.", "camera."
# What followed an action, and how far an episode has come, would show a model what it is to predict.
_OUTCOME = (
    "(next|episode|ep|total|cum|cumulative|is)?"
    "(reward|rew|return|done|terminal|terminated|termination|truncated|truncation|timeout|discount|success)s?"
)
_COUNTER = (
    "r|t|i|index|idx|isfirst|islast|"
    "(episode|ep|env|time|global)?(steps?|frame|tick|episode)(id|idx|index|n|no|num|number|count)?"
)
_GIVEAWAYS = {"entity": re.compile(_OUTCOME), "global": re.compile(f"{_OUTCOME}|{_COUNTER}")}


@dataclass(frozen=True)
class _Level:
    """Each array is (frames, slots). The global level has one slot."""

    tokens: dict[str, NDArray[np.str_]]
    values: dict[str, Floats]
    """NaN where unknown."""
    is_monster: NDArray[np.bool_]


def _poses(camera: CameraTrack) -> Floats:
    return np.where(camera.known[:, None, None], camera.camera_to_world, np.eye(4))


def _pose_in_view(values: dict[str, Floats], camera: CameraTrack) -> dict[str, Floats]:
    positions = np.stack([values[f"pos.{axis}"] for axis in range(3)], axis=-1)
    turns = np.stack([values[f"rot.{part}"] for part in range(4)], axis=-1)
    is_known = np.linalg.norm(turns, axis=-1) > 1e-6
    matrices = np.full((*is_known.shape, 3, 3), np.nan)
    if is_known.any():
        matrices[is_known] = Rotation.from_quat(turns[is_known]).as_matrix()
    poses = _poses(camera)
    axes = poses[:, :3, :3]
    in_view = [(positions - poses[:, None, :3, 3]) @ axes, axes.swapaxes(1, 2)[:, None] @ matrices]
    columns = np.concatenate([in_view[0], in_view[1].reshape(*is_known.shape, 9)], axis=-1)
    return dict(zip(POSE, np.moveaxis(columns, -1, 0), strict=True))


def _input_values(inputs: Arrays | None) -> dict[str, Floats]:
    if not inputs:
        return {}
    columns = {
        **{f"key.{name}": inputs["held"][:, index] for index, name in enumerate(inputs["key_names"])},
        **{f"axis.{name}": inputs["axes"][:, index] for index, name in enumerate(inputs["axis_names"])},
        "mouse.x": inputs["mouse"][:, 0],
        "mouse.y": inputs["mouse"][:, 1],
        "wheel": inputs["wheel"],
    }
    return {
        f"{_INPUT}{name}": np.where(inputs["known"], column, np.nan)[:, None]
        for name, column in columns.items()
    }


def _camera_values(camera: CameraTrack) -> dict[str, Floats]:
    """Where on the map the camera is."""
    axes = range(3) if camera.known.any() else ()
    return {f"{_CAMERA}pos.{axis}": camera.camera_to_world[:, [axis], 3] for axis in axes}


def _field_of(column: str) -> str:
    """A vector's columns are numbered."""
    return re.sub(r"\.\d+$", "", column)


def _is_asked(column: str, asked: Collection[str]) -> bool:
    return column in asked or _field_of(column) in asked


def _gives_away(level: str, column: str) -> bool:
    word = re.sub(r"[\W_]", "", _field_of(column).rpartition(".")[2].lower())
    return not column.startswith(_INPUT) and bool(_GIVEAWAYS[level].fullmatch(word))


def _of_steps(level: _Level, inputs: Arrays, asked: Collection[str]) -> _Level:
    """An agent's condition is its action. Its log's other fields, such as a score or a clock, must be asked for."""

    def chosen(columns: dict[str, Any]) -> dict[str, Any]:
        return {
            name: column
            for name, column in columns.items()
            if name in _DECLARED_GLOBALS or name.startswith((_INPUT, _CAMERA)) or _is_asked(name, asked)
        }

    outcomes = {name: inputs[name].astype(float)[:, None] for name in ("reward", "done") if name in inputs}
    return _Level(chosen(level.tokens), chosen(outcomes | level.values), level.is_monster)


def _levels(
    state: Arrays, inputs: Arrays | None, camera: CameraTrack, asked: Collection[str]
) -> dict[str, _Level]:
    def named(level: str, kind: str, array: NDArray[Any]) -> dict[str, Any]:
        columns = np.moveaxis(array if level == "entity" else array[:, None], -1, 0)
        return dict(zip(state[f"{level}_{kind}_names"].tolist(), columns, strict=True))

    levels = {}
    for level in LEVELS:
        is_entity = level == "entity"
        is_there = state["present"][..., None] if is_entity else True
        numbers = np.where(
            state[f"{level}_mask"] & is_there, state[f"{level}_continuous"].astype(float), np.nan
        )
        values = named(level, "continuous", numbers)
        derived = (
            _pose_in_view(values, camera) if is_entity else _input_values(inputs) | _camera_values(camera)
        )
        levels[level] = _Level(
            named(level, "discrete", np.where(is_there, state[f"{level}_discrete"], "")),
            derived | {name: column for name, column in values.items() if not name.startswith(_WORLD_FIELDS)},
            np.broadcast_to(state["is_monster"], state["present"].shape)
            if is_entity
            else np.zeros((len(numbers), 1), bool),
        )
    if inputs and "done" in inputs:
        levels["global"] = _of_steps(levels["global"], inputs, asked)
    return levels


class Scale(BaseModel, frozen=True):
    mean: float = 0
    spread: float = 1
    """Its standard deviation. Checkpoints store it under this name."""
    change: float = 1
    """The root mean square of its change from a frame to the next, in standard deviations."""


@dataclass
class _Moments:
    count: int = 0
    mean: float = 0
    squares: float = 0
    """Summed around the mean, since a clock's values would drown their own variance."""
    changes: int = 0
    change_squares: float = 0

    def add(self, values: Floats) -> None:
        changes = np.diff(values, axis=0)
        changes, known = changes[np.isfinite(changes)], values[np.isfinite(values)]
        if not known.size:
            return
        total, shift = self.count + known.size, known.mean() - self.mean
        self.squares += known.var() * known.size + shift**2 * self.count * known.size / total
        self.count, self.mean = total, self.mean + shift * known.size / total
        self.changes += changes.size
        self.change_squares += (changes**2).sum()

    def scale(self, fixed_std: float | None = None) -> Scale:
        own = np.sqrt(self.squares / max(self.count, 1))
        std = fixed_std or (own if own > 1e-9 * abs(self.mean) else abs(self.mean) or 1)
        change = np.sqrt(self.change_squares / max(self.changes, 1)) / std
        return Scale(mean=0 if fixed_std else self.mean, spread=std, change=max(change, 1e-3))


class LevelFields(BaseModel, frozen=True):
    vocabularies: dict[str, list[str]]
    """A token's id is its index here, counted from 1."""
    scales: dict[str, tuple[Scale, Scale]]
    """For characters and for monsters, whose health is far larger."""

    def numbers(self, level: _Level) -> Arrays:
        shape = level.is_monster.shape
        ids = np.full((*shape, len(self.vocabularies)), UNKNOWN)
        for column, (name, vocabulary) in enumerate(self.vocabularies.items()):
            tokens = level.tokens.get(name, np.full(shape, ""))
            for token in {*np.unique(tokens).tolist()}.intersection(vocabulary):
                ids[tokens == token, column] = 1 + vocabulary.index(token)
        values = np.stack([level.values.get(name, np.full(shape, np.nan)) for name in self.scales], axis=-1)
        table = np.array([[(s.mean, s.spread, s.change) for s in pair] for pair in self.scales.values()])
        mean, std, change = table.transpose(2, 1, 0)[:, level.is_monster.astype(int)]
        standard = np.nan_to_num((values - mean) / std).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return {
            "ids": ids,
            "values": standard.astype(np.float32),
            "known": np.isfinite(values),
            "changes": change.astype(np.float32),
        }


class StateFields(BaseModel, frozen=True):
    levels: dict[str, LevelFields]
    distance_unit: float
    """The root mean square of an entity's distance from the camera."""
    asked: tuple[str, ...] = ()
    """Fields that are left out unless the settings name them."""
    has_actions: bool = False

    @classmethod
    def fit(
        cls, windows: Iterable[tuple[Arrays, Arrays | None, CameraTrack]], asked: tuple[str, ...] = ()
    ) -> Self:
        """From each training window's state, inputs and camera. Raises UsageError if none has a field of `asked`."""
        counts: dict[str, dict[str, Counter[str]]] = {level: defaultdict(Counter) for level in LEVELS}
        moments: dict[str, dict[str, tuple[_Moments, _Moments]]] = {
            level: defaultdict(lambda: (_Moments(), _Moments())) for level in LEVELS
        }
        has_actions = False
        for state, inputs, camera in windows:
            has_actions |= "action" in (inputs or ())
            for name, level in _levels(state, inputs, camera, asked).items():
                for field, tokens in level.tokens.items():
                    counts[name][field].update(np.unique(tokens[tokens != ""]).tolist())
                for field, values in level.values.items():
                    for is_monster, group in enumerate(moments[name][field]):
                        group.add(np.where(level.is_monster == is_monster, values, np.nan))
        found = [
            (level, of[level], column) for of in (counts, moments) for level in LEVELS for column in of[level]
        ]
        for field in asked:
            if not any(_is_asked(column, [field]) for *_, column in found):
                raise UsageError(f"state_extras names {field}, which no training window has. Correct it.")
        for name, columns, column in found:
            if _gives_away(name, column) and not _is_asked(column, asked):
                del columns[column]
        positions = [group for field in POSE[:3] for group in moments["entity"][field]]
        squares = sum(group.squares + group.count * group.mean**2 for group in positions)
        unit = float(np.sqrt(3 * squares / max(sum(group.count for group in positions), 1))) or 1
        # A pose is projected into the picture, so it must keep its shape.
        fixed = dict.fromkeys(POSE, 1.0) | dict.fromkeys(POSE[:3], unit)
        levels = {
            level: LevelFields(
                vocabularies={
                    field: sorted(token for token, _ in seen.most_common(_MAX_VOCABULARY))
                    for field, seen in counts[level].items()
                },
                scales={
                    field: (characters.scale(fixed.get(field)), monsters.scale(fixed.get(field)))
                    for field, (characters, monsters) in moments[level].items()
                },
            )
            for level in LEVELS
        }
        return cls(levels=levels, distance_unit=unit, asked=asked, has_actions=has_actions)

    @property
    def given_globals(self) -> list[bool]:
        """For each global value, whether it is the camera's or an agent's action, which a model never predicts."""
        given = (_CAMERA, _INPUT) if self.has_actions else _CAMERA
        return [name.startswith(given) for name in self.levels["global"].scales]

    def numbers(self, state: Arrays, inputs: Arrays | None, camera: CameraTrack) -> Arrays:
        """Each level's `ids`, `values`, `known` and `changes`, as (frames, slots, fields); `present`; and `view`."""
        levels = _levels(state, inputs, camera, self.asked)
        if inputs:
            # A session lists only the keys that were pressed in it.
            idle = np.where(inputs["known"], 0.0, np.nan)[:, None]
            for name in self.levels["global"].scales:
                if name.startswith(_INPUT):
                    levels["global"].values.setdefault(name, idle)
        arrays = {
            f"{level}_{name}": array
            for level, fields in self.levels.items()
            for name, array in fields.numbers(levels[level]).items()
        }
        return arrays | {"present": state["present"], "view": self._view(camera)}

    def _view(self, camera: CameraTrack) -> NDArray[np.float32]:
        poses = camera.camera_to_world
        moves = np.linalg.inv(_poses(camera)) @ np.concatenate([poses[1:], poses[-1:]]) - np.eye(4)
        moves[:, :3, 3] /= self.distance_unit
        parts = [camera.stretched((1, 1)).intrinsics, poses[:, :3, :3], moves[:, :3] * _MOVE_GAIN]
        view = np.hstack([part.reshape(len(poses), -1) for part in parts])
        view[~camera.known] = 0
        return np.asarray(np.nan_to_num(view).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS), np.float32)

    def unseen(self, state: Arrays) -> list[str]:
        """The clip's tokens that are read as unknown."""
        return sorted(
            f"{name} {token}"
            for level, fields in self.levels.items()
            for column, name in enumerate(state[f"{level}_discrete_names"].tolist())
            if name in fields.vocabularies or not (self.has_actions or _gives_away(level, name))
            for token in {*np.unique(state[f"{level}_discrete"][..., column]).tolist()}
            - {"", *fields.vocabularies.get(name, ())}
        )
