"""What each kept sample holds, worked out once so that opening a dataset reads no frame's row."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from wildworld_assets.capture.spec import Names
from wildworld_assets.curation.kept_frames import ACTION, KeptFrames


def _known(values: Iterable[Any]) -> list[Any]:
    return sorted(set(values) - {None})


def _commonest(values: pl.Series) -> Any:
    return values.drop_nulls().mode().sort().first()


def _contents(frames: pl.DataFrame, monsters: pl.DataFrame, names: Names) -> dict[str, Any]:
    monster_ids, weapon_ids = _known(monsters["type_id"].unique()), _known(frames["weapon_id"].unique())
    actions = frames.select(ACTION).drop_nulls("motion_id").unique().rows()
    return {
        "sample_id": frames["sample_id"][0],
        "first_tick": frames["tick"][0],
        "last_tick": frames["tick"][-1],
        "frames": frames.height,
        **{name: _commonest(frames[name]) for name in ("stage", "mode", "monster_id", "weapon_id")},
        "monster_ids": monster_ids,
        "monsters": _known(names.of("monster", id_) for id_ in monster_ids),
        "weapon_ids": weapon_ids,
        "weapons": _known(names.of("weapon", id_) for id_ in weapon_ids),
        "action_ids": _known("/".join("?" if id_ is None else str(id_) for id_ in ids) for ids in actions),
        "actions": _known(names.of_action(*ids).name for ids in actions),
        "max_characters": (frames["npc_count"] + frames["player"].is_null()).max(),
        "max_monsters": monsters["tick"].unique_counts().max() or 0,
    }


def sample_contents(kept: KeptFrames, names: Names) -> list[dict[str, Any]]:
    """The columns of `sample_contents` that differ between a session's samples."""
    rows = []
    for frames in kept.frames.partition_by("sample_id"):
        first, last = map(kept.monsters["tick"].search_sorted, (frames["tick"][0], frames["tick"][-1] + 1))
        rows.append(_contents(frames, kept.monsters[first:last], names))
    return rows
