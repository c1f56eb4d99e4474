"""What happens in each kept frame and sample, worked out once so that a query reads no log."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import scipy
from numpy.typing import NDArray

from wildworld_assets.captions.template import action_in_words, input_action, scene_sentence, task_sentence
from wildworld_assets.curation.inputs import edges_of, session_held_keys
from wildworld_assets.curation.kept_frames import ACTION, KeptFrames
from wildworld_assets.curation.session import KEPT_FRAME_TABLES, CuratedSession
from wildworld_assets.curation.stages import aligned_with_luma
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.skeleton import project
from wildworld_assets.dataset.states import as_numpy, owners_of, spread_extras
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.geometry import intrinsics_as_shown
from wildworld_assets.sources.description import Names
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, FRAME_LUMA, QR_TIMESTAMPS
from wildworld_assets.tables.training import FRAME_CONTENTS

_KINDS = ("npcs", "monsters")
_COLUMNS = [
    *("tick", "player", "camera_K", "camera_pos", "camera_rot"),
    *(f"{kind}.list.element.{part}" for kind in _KINDS for part in ("pos", "joints", "extra")),
]
# A body's outline is told well enough by this many of its joints.
_MOST_JOINTS = 8
# A hand's pause within one turn, and the least motion that is a turn and no tremor.
_TURN_PAUSE_S, _TURN_COUNTS = 0.15, 20
_SCENE = ("stage", "character_id", "weapon_id", "mode", "nearest_in_view", "companions")


def _in_view(entities: pa.Array, rows: NDArray[np.intp], camera: CameraTrack) -> pl.Series:
    """Null where it cannot be told. An entity's own `visible` goes before geometry, which knows of no walls."""
    if not len(entities):
        return pl.Series([], dtype=pl.Boolean)
    skeletons = entities.field("joints")
    owners, places = owners_of(skeletons)
    step = max(1, -(-(int(places.max(initial=0)) + 1) // _MOST_JOINTS))
    chosen = places % step == 0
    points = np.full((len(entities), _MOST_JOINTS + 1, 3), np.nan)
    points[:, -1] = as_numpy(entities.field("pos"))
    points[owners[chosen], places[chosen] // step] = as_numpy(skeletons.flatten())[chosen]
    seen_by = CameraTrack(camera.intrinsics[rows], camera.camera_to_world[rows], camera.size)
    pixels: Any = project(points, seen_by)
    is_seen: Any = ((pixels >= 0) & (pixels < camera.size[::-1])).all(axis=2).any(axis=1)
    is_known = seen_by.known & np.isfinite(points).all(axis=2).any(axis=1)
    if (said := spread_extras(entities.field("extra"), only="visible").get("visible")) is not None:
        if said.ndim == 2:
            said = said[:, 0]
        else:
            said = np.select([np.isin(said, ["true", "1"]), np.isin(said, ["false", "0"])], [1, 0], np.nan)
        is_seen, is_known = np.where(np.isnan(said), is_seen, said != 0), is_known | ~np.isnan(said)
    return pl.Series(is_seen).scatter(np.flatnonzero(~is_known), None)


def entities_in_view(session: CuratedSession) -> pl.DataFrame:
    """A row per companion and monster of each tick: `tick`, `is_monster`, its `entry` in its list, `in_view`."""
    picture, aligned = session.metadata(QR_TIMESTAMPS), session.read(ALIGNED_SAMPLES, ["tick", "frame"])
    found = []
    with session.project.out.parquet(ENGINE_STATES, session.name) as parquet:
        for group in range(parquet.num_row_groups):
            states = parquet.read_row_group(group, _COLUMNS, use_threads=False)
            ticks, player, lenses, positions, turns = (
                as_numpy(states[n].combine_chunks()) for n in _COLUMNS[:5]
            )
            frames = (
                aligned["frame"].to_numpy().take(aligned["tick"].to_numpy().searchsorted(ticks), mode="clip")
            )
            camera = CameraTrack.from_log(
                intrinsics_as_shown(lenses, frames, picture),
                positions,
                turns,
                (picture["height"], picture["width"]),
            )
            for kind in _KINDS:
                rows, entries = owners_of(lists := states[kind].combine_chunks())
                columns = {
                    "tick": ticks[rows],
                    "entry": entries,
                    "in_view": _in_view(lists.flatten(), rows, camera),
                }
                entities = pl.DataFrame(columns).with_columns(is_monster=kind == "monsters")
                found.append(entities.filter((entries != player[rows]) | (kind == "monsters")))
    return pl.concat(found)


def _turns(across: NDArray[np.float32], fps: float) -> NDArray[np.int64]:
    """-1 while the mouse turns to the left, and 1 to the right."""
    turns, pause = np.zeros(len(across), np.int64), np.ones(round(_TURN_PAUSE_S * fps) + 1)
    for side in (-1, 1):
        moves = side * across > 0
        runs, count = scipy.ndimage.label(moves | scipy.ndimage.binary_closing(moves, pause))
        turns[(runs > 0) & (np.bincount(runs, side * across, count + 1) >= _TURN_COUNTS)[runs]] = side
    return turns


def _input_columns(session: CuratedSession, times_us: pl.Series) -> dict[str, pl.Series]:
    keys, fps, inputs = session.metadata(ENGINE_STATES)["keys"], session.spec.fps, session.inputs(times_us)
    edges_us = edges_of(times_us.to_numpy(), fps)
    rows, columns = session_held_keys(session.project.out, session.name, edges_us, keys)
    names = pa.array(keys, pa.large_string()).take(columns)
    row_starts = np.searchsorted(rows, np.arange(len(times_us) + 1))
    travel = np.where(inputs["known"], np.linalg.norm(inputs["mouse"], axis=1), np.nan)
    return {
        "keys": pl.Series(pa.LargeListArray.from_arrays(row_starts, names)),
        "mouse_travel": pl.Series(travel).fill_nan(None),
        "turn": pl.Series(_turns(inputs["mouse"][:, 0], fps)),
    }


def _measured(session: CuratedSession) -> pl.DataFrame:
    """Of every aligned frame."""
    cameras = session.read(ENGINE_STATES, ["tick", "camera_pos", "camera_rot"])
    frames = aligned_with_luma(session).join(cameras, on="tick", maintain_order="left")
    places, turns = frames["camera_pos"].to_numpy(), frames["camera_rot"].to_numpy()
    with np.errstate(all="ignore"):
        turns = turns / np.linalg.norm(turns, axis=1, keepdims=True)
        degrees = np.degrees(2 * np.arccos(np.abs((turns[1:] * turns[:-1]).sum(axis=1)).clip(max=1)))
        steps = {
            "camera_travel": np.linalg.norm(np.diff(places, axis=0), axis=1),
            "camera_turn_degrees": degrees,
        }
    columns = {name: pl.Series(np.append(np.nan, values)).fill_nan(None) for name, values in steps.items()}
    frames = frames.select("tick", "tick_us", "luma", "motion", **columns)
    if not session.has_inputs:
        return frames.with_columns(keys=pl.lit([], pl.List(pl.String)), mouse_travel=None, turn=0)
    return frames.with_columns(**_input_columns(session, frames["tick_us"]))


def _seen(session: CuratedSession) -> pl.DataFrame:
    """Per tick that has any companion or monster."""
    entities, monsters, names = entities_in_view(session), session.kept.monsters, session.spec.names
    in_view, may_be_seen = pl.col("in_view").fill_null(False), pl.col("in_view").fill_null(True)
    words = {
        id_: names.of("monster", id_) or f"monster {id_}" for id_ in monsters["type_id"].drop_nulls().unique()
    }
    monsters = monsters.join(entities.filter("is_monster"), on=["tick", "entry"], maintain_order="left")
    is_alive = (pl.col("hp") > 0).fill_null(True) | pl.col("died")
    of_monsters = (
        monsters.with_columns(
            name=pl.col("type_id").replace_strict(words, default=None, return_dtype=pl.String)
        )
        .group_by("tick")
        .agg(
            nearest_in_view=pl.col("type_id").filter(in_view & is_alive).first(),
            monsters_in_view=pl.col("name").filter(in_view).drop_nulls(),
            damage_in_view=(pl.col("damage") * may_be_seen).sum(),
            monster_deaths=pl.col("died").sum(),
            deaths_in_view=(pl.col("died") & may_be_seen).sum(),
        )
    )
    counts = entities.group_by("tick").agg(
        entities_in_view=in_view.sum(), companions=(in_view & ~pl.col("is_monster")).sum()
    )
    return counts.join(of_monsters, on="tick", how="left")


def _action_columns(session: CuratedSession, frames: pl.DataFrame) -> dict[str, pl.Series]:
    names = session.spec.names

    @cache
    def in_words(
        logged: str | None, movement: str | None, turn: int, *ids: int | None
    ) -> tuple[str | None, str | None]:
        if logged:
            return logged, "step"
        if ids[-1] is None:
            return (input_action(movement, turn), "inputs") if movement else (None, None)
        return action_in_words(names, *ids), "name" if names.of_action(*ids).name else "id"

    rows = [in_words(*row) for row in frames.select("action_name", "movement", "turn", *ACTION).iter_rows()]
    return {
        name: pl.Series([row[n] for row in rows], dtype=pl.String)
        for n, name in enumerate(("action", "action_source"))
    }


def kept_outcomes(session: CuratedSession) -> pl.DataFrame:
    """A row per kept frame: `sample_id`, `reward` and `done`. The last two are null where the log lacks them."""
    frames = session.kept.frames.select(
        "sample_id", "tick", reward=pl.lit(None, pl.Float64), done=pl.lit(None, pl.Boolean)
    )
    if not session.steps or frames.is_empty():
        return frames
    footage, firsts = (
        SessionFootage(session.project.out, session.capture),
        frames["sample_id"].is_first_distinct().arg_true(),
    )
    parts = [footage.outcomes(ticks) for ticks in np.split(frames["tick"].to_numpy(), firsts[1:].to_list())]
    return frames.with_columns(
        pl.Series(name, np.concatenate([part[name] for part in parts])) for name in parts[0]
    )


def _describe_frames(session: CuratedSession, write: Writes) -> None:
    if (frames := session.kept.frames).is_empty():
        write.table(FRAME_CONTENTS, FRAME_CONTENTS.empty())
        return
    for more in (_measured(session), _seen(session)):
        frames = frames.join(more, on="tick", how="left", maintain_order="left")
    frames = frames.with_columns(
        pl.col(
            "damage_in_view", "monster_deaths", "deaths_in_view", "entities_in_view", "companions"
        ).fill_null(0),
        pl.col("monsters_in_view").fill_null([]),
        *kept_outcomes(session).select("reward", "done"),
        player_deaths="player_died",
        **_action_columns(session, frames),
    )

    @cache
    def sentence(task: str | None, *ids: Any) -> str:
        return " ".join(filter(None, [task and task_sentence(task), scene_sentence(session.spec, *ids)]))

    frames = frames.with_columns(
        scene=pl.Series([sentence(*row) for row in frames.select("task", *_SCENE).iter_rows()])
    )
    columns = (pl.col(name).cast(dtype) for name, (dtype, _) in FRAME_CONTENTS.own_columns.items())
    write.table(FRAME_CONTENTS, frames.select(columns), {"frames": frames.height})


DESCRIBE_FRAMES = Stage(
    tables=(FRAME_CONTENTS,),
    needs=(*KEPT_FRAME_TABLES, FRAME_LUMA),
    inputs=lambda session: {"spec.names_fps": [session.spec.names.model_dump(), session.spec.fps]},
    compute=_describe_frames,
    group="summarise",
    vital=False,
)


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
        "actions": _known(
            [*(names.of_action(*ids).name for ids in actions), *frames["action_name"].unique()]
        ),
        "max_characters": (frames["npc_count"] + frames["player"].is_null()).max(),
        "max_monsters": monsters["tick"].unique_counts().max() or 0,
    }


def step_contents(session: CuratedSession) -> dict[str, dict[str, Any]]:
    """By sample, the columns of `sample_contents` that only an agent's log has."""
    if not (steps := session.steps):
        return {}
    space = orjson.dumps(steps.space.as_document()).decode() if steps.space else None
    samples = (
        kept_outcomes(session)
        .group_by("sample_id")
        .agg(
            reward=pl.when(pl.col("reward").count() > 0).then(pl.col("reward").sum()),
            done_frame=pl.col("done").arg_true().last(),
        )
    )
    shared = {"step_fields": steps.fields, "action_space": space}
    return {row["sample_id"]: row | shared for row in samples.iter_rows(named=True)}


def sample_contents(kept: KeptFrames, names: Names) -> list[dict[str, Any]]:
    """The columns of `sample_contents` that differ between a session's samples."""
    rows = []
    for frames in kept.frames.partition_by("sample_id"):
        first, last = map(kept.monsters["tick"].search_sorted, (frames["tick"][0], frames["tick"][-1] + 1))
        rows.append(_contents(frames, kept.monsters[first:last], names))
    return rows
