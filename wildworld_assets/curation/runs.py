"""Runs in a sequence, and segments: runs of one player action. A span is `(start, stop)`, with `stop` excluded."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.curation.kept_frames import ACTION, DOINGS

Flags = NDArray[np.bool_]
Span = tuple[int, int]
SEGMENT_KEY = ("sample_id", *ACTION, *DOINGS)


def true_runs(flags: Flags) -> list[Span]:
    """The span of each run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def longest_run(flags: Flags) -> int:
    """The length of the longest run of True, or 0."""
    return max((stop - start for start, stop in true_runs(flags)), default=0)


def in_runs_over(flags: Flags, length: int) -> Flags:
    """Only the flags that are part of a run longer than `length`."""
    kept = np.zeros_like(flags)
    for start, stop in true_runs(flags):
        kept[start:stop] = stop - start > length
    return kept


def split_at(cuts: Flags, start: int = 0) -> list[Span]:
    """The pieces of `len(cuts) + 1` items from `start`, cut after each item whose flag is set."""
    return list(pairwise([start, *(np.flatnonzero(cuts) + start + 1).tolist(), start + len(cuts) + 1]))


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
        _commonest("weapon_id"),
        _commonest("movement"),
        *_what_happened(),
        tasks=pl.col("task").drop_nulls().unique(maintain_order=True),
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
