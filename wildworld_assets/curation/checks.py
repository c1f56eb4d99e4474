"""The stages that run the Great Expectations suites."""

import math
from collections.abc import Callable

import polars as pl

from wildworld_assets.curation.kept_frames import kept_pairs
from wildworld_assets.curation.lag import lag_remedy, picture_lag
from wildworld_assets.curation.periods import longest_within_us, period_us, tick_steps_us
from wildworld_assets.curation.runs import longest_run
from wildworld_assets.curation.session import Session
from wildworld_assets.curation.stages import aligned_with_luma, sync_ingredients, with_motions
from wildworld_assets.engine.stage import CheckStage
from wildworld_assets.output.tables import (
    ALIGNED_SAMPLES,
    CAPTURE_CHECKS,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
    SAMPLE_CHECKS,
)
from wildworld_assets.quality.suites import Check, Figures, load_suite
from wildworld_assets.thresholds import FilterThresholds


def _measure_capture(session: Session) -> Figures:
    ticks = session.read(ENGINE_STATES, ["tick", "tick_us"])
    luma, aligned = session.read(FRAME_LUMA, ["luma"]), session.facts(ALIGNED_SAMPLES)
    pairs = session.read(ALIGNED_SAMPLES)
    lag = picture_lag(with_motions(session, pairs).filter(~pl.col("lag_varies")))
    return {
        "code_read_rate": session.facts(QR_TIMESTAMPS)["code_read_rate"],
        "match_rate": aligned["match_rate"],
        "neighbour_frames": aligned["neighbour_frames"],
        "neighbour_share": aligned["neighbour_frames"] / aligned["matched_ticks"],
        "picture_lag_frames": lag.frames,
        "lag_confidence": lag.confidence,
        "lag_correlation": lag.correlation,
        **capture_figures(ticks, luma, session.thresholds.filters, session.spec.fps),
        **({"tick_gap_share": None} if session.spec.frames_stand else {}),
        "lag_remedy": lag_remedy(session.spec, lag.frames or 0, pairs["offset_us"]),
    }


def _measure_kept_samples(session: Session) -> Figures:
    samples = session.read(FILTERED_SAMPLES)
    return kept_sample_figures(
        aligned_with_luma(session),
        samples.clear() if session.is_kept_whole else samples,
        session.thresholds.filters,
        fps=session.spec.fps,
        fast_log=session.facts(ALIGNED_SAMPLES)["fast_log"] or session.spec.frames_stand,
    )


def _ingredients(checks: tuple[Check, ...]) -> Callable[[Session], dict[str, object]]:
    def ingredients(session: Session) -> dict[str, object]:
        filters = session.thresholds.filters
        return {
            "thresholds.checks": [(c.name, c.type, c.resolved(session.thresholds)) for c in checks],
            "thresholds.luma_gap": [filters.min_luma, filters.max_luma, filters.max_gap_periods],
            "spec.fps": session.spec.fps,
            **sync_ingredients(session),
        }

    return ingredients


_CAPTURE_SUITE, _KEPT_SUITE = load_suite("capture"), load_suite("kept_samples")

CHECK_CAPTURE = CheckStage(
    tables=(CAPTURE_CHECKS,),
    needs=(QR_TIMESTAMPS, FRAME_LUMA, ENGINE_STATES, ALIGNED_SAMPLES),
    ingredients=_ingredients(_CAPTURE_SUITE),
    checks=_CAPTURE_SUITE,
    measure=_measure_capture,
    code_version=3,
    blocking=False,
)
CHECK_KEPT_SAMPLES = CheckStage(
    tables=(SAMPLE_CHECKS,),
    needs=(FRAME_LUMA, ALIGNED_SAMPLES, FILTERED_SAMPLES),
    ingredients=_ingredients(_KEPT_SUITE),
    checks=_KEPT_SUITE,
    measure=_measure_kept_samples,
    blocking=True,
)


def is_extreme(filters: FilterThresholds) -> pl.Expr:
    return ~pl.col("luma").is_between(filters.min_luma, filters.max_luma)


def is_tick_gap(step_us: pl.Expr, filters: FilterThresholds, fps: float) -> pl.Expr:
    return ~step_us.is_between(1, longest_within_us(filters.max_gap_periods, fps))


def _with_steps(ticks: pl.DataFrame, fps: float) -> pl.DataFrame:
    """`step_us` is the time since the tick before."""
    steps_us = pl.Series(tick_steps_us(ticks["tick_us"].to_numpy(), fps))
    return ticks.with_columns(step_us=pl.Series([None], dtype=pl.Int64).append(steps_us))


def capture_figures(
    ticks: pl.DataFrame, luma: pl.DataFrame, filters: FilterThresholds, fps: float
) -> Figures:
    is_gap = is_tick_gap(pl.col("step_us"), filters, fps)
    return {
        "tick_gap_share": _with_steps(ticks, fps).select(is_gap.mean()).item(),
        "extreme_luma_share": luma.select(is_extreme(filters).mean()).item(),
    }


def kept_sample_figures(
    frames: pl.DataFrame, samples: pl.DataFrame, filters: FilterThresholds, *, fps: float, fast_log: bool
) -> Figures:
    """Measured afresh from the aligned frames and their luma, so that a fault in the filters shows."""
    kept = kept_pairs(_with_steps(frames, fps), samples).group_by("sample_id")
    per_sample = kept.agg(is_extreme(filters).alias("extreme"), steps_us=pl.col("step_us").slice(1))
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
