"""A clip's state condition: discrete and continuous values, per entity and global, under their names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.curation.kept_frames import ACTION, conditions
from wildworld_assets.dataset.states import UNKNOWN_ID, States

STATE_FORMAT = 1
LEVELS = ("entity", "global")

Arrays = dict[str, NDArray[Any]]

_ENTITY_NUMBERS = ("pos", "rot", "hp", "max_hp", "motion_frame")
_LONGEST_TOKEN = 100


def _tokens(game: str, *ids: NDArray[np.int64], kind: Any = "") -> NDArray[np.str_]:
    """Such as `dunes:monster/21`, since ids mean nothing across games. Empty if the last id is unknown."""
    tokens = np.char.add(f"{game}:" if game else "", kind)
    for place, part in enumerate(ids):
        tokens = np.char.add(
            np.char.add(tokens, "/" if place else ""), np.where(part == UNKNOWN_ID, "?", part)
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
    """`start_us` is the time of the sample's first tick."""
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
    """Gives the clip's `tokens` and `moments`."""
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
