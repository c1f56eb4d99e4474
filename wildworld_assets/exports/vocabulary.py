"""What turns the clips' states into a model's input: ids that never change, and the training split's figures.

A clip's file holds neither, so that a new session rewrites no other session's clips.
"""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from wildworld_assets.errors import UsageError
from wildworld_assets.exports.clip_states import LEVELS, STATE_FORMAT, Arrays
from wildworld_assets.output.folder import Output
from wildworld_assets.storage import open_store

VOCABULARY_FILE, NORMALISATION_FILE = "vocabulary.json", "normalisation.json"

Json = dict[str, Any]

_RESERVED = ("<unknown>", "<other>")
_UNKNOWN, _OTHER = range(len(_RESERVED))
# A logged text that is new in every frame is no category.
_MOST_TOKENS = 2**16
_CONSTANT_BELOW = 1e-6


def pooled(moments: pl.DataFrame) -> pl.DataFrame:
    """One `count`, `mean` and `variance` per `field`, from those of its parts."""
    count, mean = pl.col("count"), pl.col("mean")
    total = count.sum().clip(lower_bound=1)
    overall = (count * mean).sum() / total
    variance = (count * (pl.col("variance") + (mean - overall) ** 2)).sum() / total
    return moments.group_by("field", maintain_order=True).agg(count.sum(), mean=overall, variance=variance)


def normalisation(moments: pl.DataFrame) -> Json:
    """A value that is constant or never known gets a deviation of 1, so that dividing by it is safe."""
    fields = {}
    for field, count, mean, variance in pooled(moments).iter_rows():
        is_constant = math.sqrt(variance) <= _CONSTANT_BELOW * max(1, abs(mean))
        fields[field] = {"count": count, "mean": mean, "std": 1.0 if is_constant else math.sqrt(variance)}
    return {"split": "train", "fields": fields}


def extended(vocabulary: Json | None, tokens: pl.DataFrame, moments: pl.DataFrame) -> Json:
    """New fields and tokens go at the end, and none is ever removed. A token's id is its place in its list."""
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
        vocabulary, figures = map(self._clips.read_document, (VOCABULARY_FILE, NORMALISATION_FILE))
        if vocabulary is None or figures is None:
            raise UsageError(
                f"{folder} holds no clips. Give OUT/clips, after `wildworld export clips --out OUT`."
            )
        self._figures: Json = figures["fields"]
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
                figures = [self._figures.get(f"{group}.{name}", {"mean": 0, "std": 1}) for group in groups]
                mean, std = (np.array([figure[key] for figure in figures]) for key in ("mean", "std"))
                mask[..., names.index(name)] = known = stored[f"{level}_mask"][..., column]
                values[..., names.index(name)] = np.where(known, (raw[..., column] - mean) / std, 0)
        return {f"{level}_values": values, f"{level}_mask": mask}


def _names(level: str, fields: list[str]) -> list[str]:
    return [field.removeprefix(f"{level}.") for field in fields if field.startswith(f"{level}.")]
