"""Runs of one player action, and what happened in a run."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from wildworld_assets.curation.kept_frames import ACTION

SEGMENT_KEY = ("sample_id", *ACTION, "movement")


def _commonest(column: str) -> pl.Expr:
    return pl.col(column).drop_nulls().mode().sort().first()


def _what_happened() -> list[pl.Expr]:
    return [
        pl.col("tick").first().alias("first_tick"),
        pl.col("tick").last().alias("last_tick"),
        pl.len().cast(pl.Int64).alias("frames"),
        *map(_commonest, ("stage", "mode", "character_id", "monster_id", "monster_cond")),
        pl.col("npc_count").max(),
        pl.col("damage_dealt", "damage_taken").sum(),
        pl.col("monster_died", "player_died").any(),
    ]


def action_segments(frames: pl.DataFrame) -> pl.DataFrame:
    """A row per segment of `KeptFrames.frames`. An unknown action is one of its own."""
    segment = pl.struct(SEGMENT_KEY).rle_id().alias("segment")
    grouped = frames.group_by(segment, maintain_order=True)
    return grouped.agg(pl.col(SEGMENT_KEY).first(), *_what_happened()).drop("segment")


def whole_samples(frames: pl.DataFrame) -> pl.DataFrame:
    """The same figures per kept sample, with its commonest weapon in place of an action."""
    return frames.group_by("sample_id", maintain_order=True).agg(
        _commonest("weapon_id"), _commonest("movement"), *_what_happened()
    )


def in_whole_runs(pieces: Iterable[pl.DataFrame], key: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The same rows, cut so that no run of one `key` is split between two pieces."""
    unfinished: list[pl.DataFrame] = []
    run = pl.struct(key).rle_id()
    for piece in pieces:
        rows = pl.concat([*unfinished, piece])
        cut = rows.select((run < run.last()).sum()).item()
        yield rows[:cut]
        unfinished = [rows[cut:]]
    yield from unfinished
