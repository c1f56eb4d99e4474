"""A clip's state condition, and what makes it a model's input: lasting ids and the train split's scales.

A clip's file holds neither, so that a new session rewrites no other session's clips.
"""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.curation.kept_frames import ACTION, conditions
from wildworld_assets.dataset.states import UNKNOWN_ID, States
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import UsageError
from wildworld_assets.storage import open_store

STATE_FORMAT = 1
LEVELS = ("entity", "global")
Arrays = dict[str, NDArray[Any]]
_ENTITY_NUMBERS = ("pos", "rot", "hp", "max_hp", "motion_frame")
_LONGEST_TOKEN = 100
VOCABULARY_FILE, NORMALISATION_FILE = "vocabulary.json", "normalisation.json"
Json = dict[str, Any]
_RESERVED = ("<unknown>", "<other>")
_UNKNOWN, _OTHER = range(len(_RESERVED))
# A logged text that is new in every frame is no category.
_MOST_TOKENS = 2**16
_CONSTANT_BELOW = 1e-6


def _tokens(game: str, *ids: NDArray[np.int64], kind: Any = "") -> NDArray[np.str_]:
    """Such as `dunes:monster/21`, since ids mean nothing across games. Empty if the last id is unknown."""
    tokens = np.char.add(f"{game}:" if game else "", kind)
    for index, part in enumerate(ids):
        tokens = np.char.add(
            np.char.add(tokens, "/" if index else ""), np.where(part == UNKNOWN_ID, "?", part)
        )
    return np.where(ids[-1] == UNKNOWN_ID, "", tokens)


def _entity_fields(states: States, game: str) -> Arrays:
    roles = np.where(states.is_monster, "monster", np.where(np.arange(states.slots), "companion", "player"))
    kind = np.where(states.is_monster, "monster/", "npc/")
    spelled = np.vectorize(lambda cond: cond and ("+".join(sorted(conditions(cond))) or "none"), [object])
    declared = {
        "role": np.where(states.present, roles, ""),
        "type": _tokens(game, states.of_entities("type_id"), kind=kind),
        "weapon": _tokens(game, states.of_entities("weapon_id")),
        "action": np.where(
            states.is_monster,
            _tokens(game, *map(states.of_entities, ("type_id", *ACTION[1:])), kind=kind),
            _tokens(game, *map(states.of_entities, ACTION), kind=kind),
        ),
        "cond": spelled(states.of_entities("cond")).astype(str),
        **{name: states.of_entities(name) for name in _ENTITY_NUMBERS},
    }
    return _with_extras(declared, states.extras_of_entities())


def _global_fields(states: States, game: str, start_us: int) -> Arrays:
    declared = {
        "stage": _tokens(game, states.of_frames("stage")),
        "mode": states.of_frames("mode"),
        "time_s": (states.of_frames("tick_us") - start_us) / 1e6,
        **{name: states.of_frames(name) for name in ("camera_pos", "camera_rot")},
    }
    return _with_extras(declared, states.extras_of_frames())


def _with_extras(declared: Arrays, extras: Arrays) -> Arrays:
    return declared | {
        f"extra.{name}" if name in declared else name: values for name, values in extras.items()
    }


def _level(level: str, fields: Arrays, axes: int) -> Arrays:
    """`axes` is how many a scalar field has. A vector becomes a column per component."""
    discrete = {name: values for name, values in fields.items() if values.dtype.kind == "U"}
    continuous: Arrays = {}
    for name, values in fields.items():
        if name not in discrete:
            parts = np.moveaxis(values.reshape(*values.shape[:axes], -1), -1, 0)
            continuous |= {f"{name}.{n}" if len(parts) > 1 else name: part for n, part in enumerate(parts)}
    numbers = np.stack(list(continuous.values()), axis=-1)
    known = np.abs(numbers) <= np.finfo(np.float32).max
    return {
        f"{level}_discrete_names": np.array(list(discrete)),
        f"{level}_discrete": np.stack([_short(tokens) for tokens in discrete.values()], axis=-1),
        f"{level}_continuous_names": np.array(list(continuous)),
        f"{level}_continuous": np.where(known, numbers, 0).astype(np.float32),
        f"{level}_mask": known,
    }


def _short(tokens: NDArray[np.str_]) -> NDArray[np.str_]:
    return tokens.astype(f"U{np.char.str_len(tokens).max().clip(1, _LONGEST_TOKEN)}")


def state_arrays(states: States, *, game: str, start_us: int) -> Arrays:
    """The arrays of a clip's state.npz. `game` prefixes ids, and `start_us` is the sample's first tick's time."""
    return {
        "format": np.array(STATE_FORMAT),
        "ticks": states.of_frames("tick"),
        "present": states.present,
        "is_monster": states.is_monster,
        **_level("entity", _entity_fields(states, game), 2),
        **_level("global", _global_fields(states, game, start_us), 1),
    }


def _continuous_columns(arrays: Arrays) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Known values by field. Monsters are measured apart from characters, whose health is far smaller."""
    monsters = arrays["is_monster"]
    groups = (("character", "entity", ~monsters), ("monster", "entity", monsters), ("global", "global", True))
    for group, level, members in groups:
        for column, name in enumerate(arrays[f"{level}_continuous_names"]):
            known = arrays[f"{level}_mask"][..., column] & members
            yield f"{group}.{name}", arrays[f"{level}_continuous"][..., column][known]


def write_state(arrays: Arrays, path: Path) -> dict[str, Any]:
    """Writes `state_arrays` to `path`, and gives the clip's `tokens` and `moments`."""
    np.savez_compressed(path, allow_pickle=False, **arrays)
    tokens = [
        {"field": f"{level}.{name}", "token": token}
        for level in LEVELS
        for column, name in enumerate(arrays[f"{level}_discrete_names"])
        for token in np.unique(arrays[f"{level}_discrete"][..., column]).tolist()
    ]
    moments = [
        {"field": field, "count": len(values), "mean": _mean(values), "variance": _variance(values)}
        for field, values in _continuous_columns(arrays)
    ]
    return {"tokens": tokens, "moments": moments}


def _mean(values: NDArray[np.float32]) -> float:
    return float(values.mean(dtype=np.float64)) if len(values) else 0.0


def _variance(values: NDArray[np.float32]) -> float:
    return float(values.var(dtype=np.float64)) if len(values) else 0.0


def pooled(moments: pl.DataFrame) -> pl.DataFrame:
    """One `count`, `mean` and `variance` per `field`, from those of its parts."""
    count, mean = pl.col("count"), pl.col("mean")
    total = count.sum().clip(lower_bound=1)
    overall = (count * mean).sum() / total
    variance = (count * (pl.col("variance") + (mean - overall) ** 2)).sum() / total
    return moments.group_by("field", maintain_order=True).agg(count.sum(), mean=overall, variance=variance)


def normalisation(moments: pl.DataFrame) -> Json:
    """normalisation.json, from the train split's `moments`.

    A value that is constant or never known gets a deviation of 1, so that dividing by it is safe.
    """
    fields = {}
    for field, count, mean, variance in pooled(moments).iter_rows():
        is_constant = math.sqrt(variance) <= _CONSTANT_BELOW * max(1, abs(mean))
        fields[field] = {"count": count, "mean": mean, "std": 1.0 if is_constant else math.sqrt(variance)}
    return {"split": "train", "fields": fields}


def extended(vocabulary: Json | None, tokens: pl.DataFrame, moments: pl.DataFrame) -> Json:
    """The `vocabulary`, or a new one, with the fields and tokens of `tokens` and `moments` added.

    New fields and tokens go at the end, and none is ever removed. A token's id is its index in its list.
    """
    discrete = {field: list(known) for field, known in (vocabulary or {}).get("discrete", {}).items()}
    for (field,), found in tokens.partition_by("field", as_dict=True).items():
        known = discrete.setdefault(field, list(_RESERVED))
        known += sorted(set(found["token"]) - {"", *known})[: _MOST_TOKENS - len(known)]
    continuous = list((vocabulary or {}).get("continuous", []))
    for field in moments["field"].unique(maintain_order=True):
        group, _, name = field.partition(".")
        continuous.append(f"{'global' if group == 'global' else 'entity'}.{name}")
    return {"discrete": discrete, "continuous": list(dict.fromkeys(continuous))}


class ClipStates:
    """Reads the state files of an export of clips, in the same columns for every clip."""

    def __init__(self, folder: str | Path) -> None:
        self._clips = Output(open_store(folder))
        vocabulary, statistics = map(self._clips.read_document, (VOCABULARY_FILE, NORMALISATION_FILE))
        if vocabulary is None or statistics is None:
            raise UsageError(
                f"{folder} holds no clips. Give OUT/clips, after `wildworld export clips --out OUT`."
            )
        self._statistics: Json = statistics["fields"]
        self._ids = {
            field: {token: id_ for id_, token in enumerate(tokens)} | {"": _UNKNOWN}
            for field, tokens in vocabulary["discrete"].items()
        }
        self.discrete = {level: _names(level, vocabulary["discrete"]) for level in LEVELS}
        """The names of the columns of `entity_ids` and `global_ids`."""
        self.continuous = {level: _names(level, vocabulary["continuous"]) for level in LEVELS}
        """The names of the columns of `entity_values` and `global_values`."""

    def read(self, state_file_path: str) -> Arrays:
        """Takes a path as the metadata gives it. Values are normalised, and 0 where their mask is false."""
        with np.load(io.BytesIO(self._clips.store.read(state_file_path)), allow_pickle=False) as archive:
            stored = dict(archive)
        if stored["format"] > STATE_FORMAT:
            raise UsageError(f"{state_file_path} is from a later release. Upgrade wildworld-assets.")
        arrays = {name: stored[name] for name in ("ticks", "present", "is_monster")}
        for level in LEVELS:
            arrays |= {f"{level}_ids": self._encoded(stored, level), **self._normalised(stored, level)}
        return arrays

    def _encoded(self, stored: Arrays, level: str) -> Any:
        tokens, names = stored[f"{level}_discrete"], self.discrete[level]
        ids = np.full((*tokens.shape[:-1], len(names)), _UNKNOWN, np.int64)
        for column, name in enumerate(stored[f"{level}_discrete_names"]):
            if name in names:
                id_of = np.vectorize(self._ids[f"{level}.{name}"].get, [np.int64])
                ids[..., names.index(name)] = id_of(tokens[..., column], _OTHER)
        return ids

    def _normalised(self, stored: Arrays, level: str) -> Arrays:
        raw, names = stored[f"{level}_continuous"], self.continuous[level]
        values = np.zeros((*raw.shape[:-1], len(names)), np.float32)
        mask = np.zeros(values.shape, bool)
        groups = np.where(stored["is_monster"], "monster", "character") if level == "entity" else ["global"]
        for column, name in enumerate(stored[f"{level}_continuous_names"]):
            if name in names:
                statistics = [
                    self._statistics.get(f"{group}.{name}", {"mean": 0, "std": 1}) for group in groups
                ]
                mean, std = (np.array([field[key] for field in statistics]) for key in ("mean", "std"))
                mask[..., names.index(name)] = known = stored[f"{level}_mask"][..., column]
                values[..., names.index(name)] = np.where(known, (raw[..., column] - mean) / std, 0)
        return {f"{level}_values": values, f"{level}_mask": mask}


def _names(level: str, fields: list[str]) -> list[str]:
    return [field.removeprefix(f"{level}.") for field in fields if field.startswith(f"{level}.")]
