"""One row of figures per session, for the suites to judge."""

import math

import polars as pl

from wildworld_assets.curation.kept_frames import kept_pairs
from wildworld_assets.curation.periods import longest_within_us, period_us
from wildworld_assets.curation.runs import longest_run
from wildworld_assets.thresholds import FilterThresholds

Figures = dict[str, float | None]
"""None where there is nothing to judge."""


def is_extreme(filters: FilterThresholds) -> pl.Expr:
    return ~pl.col("luma").is_between(filters.min_luma, filters.max_luma)


def is_tick_gap(step_us: pl.Expr, filters: FilterThresholds, fps: float) -> pl.Expr:
    return ~step_us.is_between(1, longest_within_us(filters.max_gap_periods, fps))


def capture_figures(
    ticks: pl.DataFrame, luma: pl.DataFrame, filters: FilterThresholds, fps: float
) -> Figures:
    is_gap = is_tick_gap(pl.col("tick_us").diff(), filters, fps)
    return {
        "tick_gap_share": ticks.select(is_gap.mean()).item(),
        "extreme_luma_share": luma.select(is_extreme(filters).mean()).item(),
    }


def kept_sample_figures(
    frames: pl.DataFrame, samples: pl.DataFrame, filters: FilterThresholds, *, fps: float, fast_log: bool
) -> Figures:
    """Measured afresh from the aligned frames and their luma, so that a fault in the filters shows."""
    kept = kept_pairs(frames, samples).group_by("sample_id")
    per_sample = kept.agg(
        is_extreme(filters).alias("extreme"), steps_us=pl.col("tick_us").diff().drop_nulls()
    )
    steps_us = per_sample["steps_us"].explode().drop_nulls().to_numpy()
    longest_gap = None
    if len(steps_us) and not fast_log:
        longest_gap = math.inf if steps_us.min() <= 0 else float(int(steps_us.max()) / period_us(fps))
    return {
        "longest_gap_periods": longest_gap,
        "longest_extreme_run": max(
            (longest_run(flags.to_numpy()) for flags in per_sample["extreme"]), default=None
        ),
        "fewest_frames": min(map(len, per_sample["extreme"]), default=None),
    }
