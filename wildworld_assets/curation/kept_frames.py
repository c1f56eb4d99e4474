"""What the engine says of each kept frame, flattened for captions, tallies and the benchmark."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import polars as pl

from wildworld_assets.config.thresholds import BenchThresholds
from wildworld_assets.curation.splits import Splits
from wildworld_assets.engine.output import Output
from wildworld_assets.tables.curation import FILTERED_SAMPLES
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import SAMPLE_CAPTIONS, SAMPLE_CONTENTS

ACTION = ("weapon_id", "motion_bank_id", "motion_id")

_MONSTER_FIELDS = ("type_id", "member_id", "motion_bank_id", "motion_id", "hp", "cond", "pos")
STATE_COLUMNS = (
    *("tick", "stage", "mode", "camera_pos", "tracking", "player", "player_pos", *ACTION),
    *(f"npcs.list.element.{field}" for field in ("type_id", "hp")),
    *(f"monsters.list.element.{field}" for field in _MONSTER_FIELDS),
)

DOINGS = ("movement", "action_name", "task")
"""Words for what is done that only some logs have: the movement keys, an agent's action, and the log's caption."""

States = pl.DataFrame | Iterable[pl.DataFrame]
"""A log's STATE_COLUMNS, whole or in consecutive pieces."""


@dataclass(frozen=True)
class KeptFrames:
    frames: pl.DataFrame
    """A row per kept frame: `sample_id`, `tick`, `frame`, `stage`, `mode`, the ACTION and DOINGS columns,
    `player`, `character_id`, `hp`, `npc_count`, `camera_distance`, `damage_taken`, `player_died`; the nearest
    monster's `monster_id`, `monster_distance` and `monster_cond`; `damage_dealt` and `monster_died`."""
    monsters: pl.DataFrame
    """A row per monster in each: `tick`, `type_id`, `motion_bank_id`, `motion_id`, `cond`, `nearest`,
    its `entry` in the log's list, and its `hp`, `damage` and `died`. The nearest come first."""


def kept_pairs(aligned: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    """The rows of `aligned_samples` that are in a kept sample, with its `sample_id`."""
    kept = samples.filter("kept").select("sample_id", "first_tick", "last_tick")
    joined = aligned.join_asof(kept, left_on="tick", right_on="first_tick")
    return joined.filter(pl.col("tick") <= pl.col("last_tick")).drop("first_tick", "last_tick")


def _distance(a: str, b: str) -> pl.Expr:
    x, y, z = (pl.col(a).arr.get(axis) - pl.col(b).arr.get(axis) for axis in range(3))
    distance = (x * x + y * y + z * z).sqrt()
    return pl.when(distance.is_finite()).then(distance)


def _health_events(hp_before: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Health lost since the frame before, and whether that was the last of it."""
    hp = pl.col("hp")
    return (hp_before - hp).clip(lower_bound=0).fill_null(0), ((hp_before > 0) & (hp <= 0)).fill_null(False)


def _monsters(frames: pl.DataFrame) -> pl.DataFrame:
    monsters = (
        frames.select("row", "tick", "sample_id", "player_pos", "monsters")
        .filter(pl.col("monsters").list.len() > 0)
        .with_columns(entry=pl.int_ranges(pl.col("monsters").list.len()))
        .explode("monsters", "entry")
        .unnest("monsters")
    )
    # Monsters need not have ids. One is followed by its place among its kind, while their number holds.
    kind = ("sample_id", "type_id", "member_id")
    monsters = monsters.with_columns(
        distance=_distance("pos", "player_pos"),
        place=pl.int_range(pl.len()).over("row", *kind),
        alike=pl.len().over("row", *kind),
    )
    same = (pl.col("row").diff() == 1) & (pl.col("alike") == pl.col("alike").shift())
    damage, died = _health_events(pl.when(same).then(pl.col("hp").shift()).over(*kind, "place"))
    monsters = monsters.with_columns(damage=damage, died=died)
    monsters = monsters.sort("row", "distance", nulls_last=True, maintain_order=True)
    return monsters.with_columns(nearest=pl.col("row").is_first_distinct())


def _flattened(rows: pl.DataFrame) -> KeptFrames:
    player = pl.col("npcs").list.get(pl.col("player"), null_on_oob=True)
    frames = rows.with_row_index("row").with_columns(
        *(pl.lit(None, pl.String).alias(name) for name in DOINGS if name not in rows.columns),
        character_id=player.struct.field("type_id"),
        hp=player.struct.field("hp"),
        npc_count=pl.col("npcs").list.len(),
        camera_distance=_distance("camera_pos", "player_pos"),
    )
    monsters = _monsters(frames)
    per_frame = monsters.group_by("row").agg(
        monster_id=pl.col("type_id").first(),
        monster_distance=pl.col("distance").first(),
        monster_cond=pl.col("cond").first(),
        damage_dealt=pl.col("damage").sum(),
        monster_died=pl.col("died").any(),
    )
    same_player = pl.all_horizontal(
        pl.col(c).eq_missing(pl.col(c).shift()) for c in ("sample_id", "tracking")
    )
    damage, died = _health_events(pl.when(same_player).then(pl.col("hp").shift()))
    frames = frames.drop("npcs", "monsters").join(per_frame, on="row", how="left", maintain_order="left")
    frames = frames.with_columns(
        pl.col("damage_dealt").fill_null(0),
        pl.col("monster_died").fill_null(False),
        damage_taken=damage,
        player_died=died,
    )
    monsters = monsters.select(
        "tick", "type_id", "motion_bank_id", "motion_id", "cond", "nearest", "entry", "hp", "damage", "died"
    )
    return KeptFrames(frames.drop("row"), monsters)


def kept_pieces(aligned: pl.DataFrame, samples: pl.DataFrame, states: States) -> Iterator[KeptFrames]:
    """One per piece of the log. Flattening takes many times the memory of its result."""
    before: list[pl.DataFrame] = []
    for piece in [states] if isinstance(states, pl.DataFrame) else states:
        first_tick, last_tick = piece["tick"][0], piece["tick"][-1]
        start, stop = map(aligned["tick"].search_sorted, (first_tick, last_tick + 1))
        pairs = kept_pairs(aligned[start:stop].select("tick", "frame"), samples)
        # Damage is counted from the frame before, which may be in an earlier piece.
        rows = pl.concat([*before, pairs.join(piece, on="tick", maintain_order="left")])
        flat, is_own, before = _flattened(rows), pl.col("tick") >= first_tick, [rows.tail(1)]
        yield KeptFrames(flat.frames.filter(is_own), flat.monsters.filter(is_own))


def kept_frames(aligned: pl.DataFrame, samples: pl.DataFrame, states: States) -> KeptFrames:
    """The pieces of `kept_pieces`, joined."""
    pieces = list(kept_pieces(aligned, samples, states))
    frames = pl.concat(piece.frames for piece in pieces).with_row_index("row")
    return KeptFrames(frames, pl.concat(piece.monsters for piece in pieces))


def conditions(cond: str | None) -> list[str]:
    """The words of a monster's `cond`, however they are separated."""
    words = "".join(c if c.isalnum() or c == "_" else " " for c in cond or "").split()
    return [word for word in words if word.lower() != "none"]


def _all_rows(out: Output, table: Table, columns: Sequence[str]) -> pl.DataFrame:
    parts = [table.empty().select(columns)]
    for session in out.sessions(table):
        # A run that is under way may retire a session.
        with suppress(FileNotFoundError):
            parts.append(out.read(table, session, columns))
    return pl.concat(parts, rechunk=True)


def kept_samples(out: Output, bench: BenchThresholds) -> pl.DataFrame:
    """A row for each kept sample of every session, with its split and caption."""
    samples = _all_rows(out, SAMPLE_CONTENTS, list(SAMPLE_CONTENTS.columns))
    captions = _all_rows(out, SAMPLE_CAPTIONS, ["sample_id", "caption", "source"])
    split_of = cache(Splits(out, bench).of)
    splits = pl.Series(list(map(split_of, samples["session"])), dtype=pl.String)
    return samples.with_columns(split=splits).join(
        captions, on="sample_id", how="left", maintain_order="left"
    )


def picture_findings(out: Output) -> dict[str, float]:
    """What the rules on the picture found in all sessions, from receipts alone."""
    receipts = (out.receipt(FILTERED_SAMPLES, session) for session in out.sessions(FILTERED_SAMPLES))
    found = [receipt.metadata for receipt in receipts if receipt]

    def seconds_lost_to(reason: str) -> float:
        return round(3600 * float(sum(own.get(f"hours_lost_to_{reason}", 0) for own in found)), 3)

    return {
        "still_seconds": seconds_lost_to("still"),
        "copy_seconds": seconds_lost_to("duplicate"),
        "cuts": sum(own.get("cuts", 0) for own in found),
    }
