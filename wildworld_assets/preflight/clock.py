"""What preflight says of the clock: its codes, and their offset and drift against the log."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from wildworld_assets.config.thresholds import AlignmentThresholds, Thresholds
from wildworld_assets.curation.timeline import is_fast_log
from wildworld_assets.preflight.dry_run import WholeLog
from wildworld_assets.preflight.findings import Finding, judged
from wildworld_assets.preflight.probe import LogProbe
from wildworld_assets.sources.values import unit_mismatch
from wildworld_assets.wording import duration

_LOG_MARGIN_US = 200_000
_MAX_DRIFT_MS = 10
_MAX_SLIDE_MS_PER_S = 1
_MIN_SLIDE_FRAMES = 10
_MIN_SLIDE_SIGMAS = 2


def ticks_during(stretch: pl.DataFrame, log: LogProbe | WholeLog) -> pl.DataFrame | None:
    """The log around the times that a stretch's codes give."""
    stamps_us = stretch["stamp_us"].drop_nulls().to_numpy()
    if not len(stamps_us):
        return None
    return log.between(int(stamps_us.min()) - _LOG_MARGIN_US, int(stamps_us.max()) + _LOG_MARGIN_US)


def _offsets(stretch: pl.DataFrame, ticks: pl.DataFrame | None, reach: AlignmentThresholds) -> pl.DataFrame:
    """Each stamp's `offset_ms` from the nearest tick that it may be paired with; null if there is none."""
    stamps = stretch.select("stamp_us").drop_nulls()
    times_us = np.array([0]) if ticks is None else ticks["tick_us"].to_numpy()
    offsets = np.subtract.outer(stamps["stamp_us"].to_numpy(), times_us) / 1000
    offsets[(offsets < -reach.max_lag_ms) | (offsets > reach.max_lead_ms)] = np.inf
    nearest = offsets[np.arange(stamps.height), np.abs(offsets).argmin(axis=1)]
    return stamps.with_columns(offset_ms=pl.Series(nearest).replace(np.inf, None))


def _slide_ms_per_s(offsets: pl.DataFrame, ticks: pl.DataFrame | None, fps: float) -> float:
    """How fast the offset moves within one stretch, or 0 if jitter could account for that."""
    known = offsets.unique("stamp_us").sort("stamp_us")
    if ticks is None or known.height < _MIN_SLIDE_FRAMES or is_fast_log(ticks["tick_us"].to_numpy(), fps):
        return 0
    seconds = (known["stamp_us"] - known["stamp_us"][0]).to_numpy() / 1e6
    # An offset jumps by a period each time that another tick becomes the nearest.
    unwrapped_ms = np.unwrap(known["offset_ms"].to_numpy(), period=1000 / fps)
    (slope, _), covariance = np.polyfit(seconds, unwrapped_ms, 1, cov=True)
    return float(slope) if slope**2 > _MIN_SLIDE_SIGMAS**2 * covariance[0, 0] else 0


def _drift(medians_ms: list[float], slides_ms_per_s: list[float]) -> Finding:
    """A fast drift can bring the offset back round between stretches, so it is looked for within them too."""
    slide = float(np.median(slides_ms_per_s))
    is_sliding = all(one * np.sign(slide) > _MAX_SLIDE_MS_PER_S for one in slides_ms_per_s)
    moves = (
        f"{slide:+.1f} ms each second" if is_sliding else f"{np.ptp(medians_ms):.1f} ms between the stretches"
    )
    return judged(
        "clock drift",
        f"The offset moves by {moves}.",
        is_good=not is_sliding and bool(np.ptp(medians_ms) <= _MAX_DRIFT_MS),
        remedy="The picture slides against the ticks, so frames will repeat or drop. Lock the game to the recording "
        "rate, draw the code from the log's clock, and consider match_reward_ms.",
    )


def clock_findings(
    stretches: Sequence[pl.DataFrame],
    logs: Sequence[pl.DataFrame | None],
    first_tick_us: int,
    fps: float,
    limits: Thresholds,
) -> Iterator[Finding]:
    """`logs` has the `ticks_during` each stretch."""
    stamps_us = pl.concat(stretches)["stamp_us"]
    read_rate = stamps_us.count() / len(stamps_us)
    yield judged(
        "codes",
        f"{read_rate:.1%} of {len(stamps_us)} frames have a readable code.",
        is_good=read_rate >= limits.checks.min_code_read_rate and read_rate > 0,
        remedy="Make the code larger and uncovered, and check the clock's file, crop and start_ms.",
        fatal=not read_rate,
    )
    if not read_rate:
        return
    near = [
        (offsets, ticks)
        for stretch, ticks in zip(stretches, logs, strict=True)
        if (offsets := _offsets(stretch, ticks, limits.alignment).drop_nulls()).height
    ]
    if not near:
        ahead_s = (stamps_us.drop_nulls()[0] - first_tick_us) / 1e6
        message = f"No frame is near a tick: the video's clock is {duration(ahead_s)} "
        message += f"{'ahead of' if ahead_s > 0 else 'behind'} the log's."
        if unit := unit_mismatch(first_tick_us, stamps_us.drop_nulls()[0]):
            message = f"No frame is near a tick: the log's timestamp_ms seems to be in {unit}."
        yield Finding(
            "clock offset", "error", message, "Give the code and the log the same clock, in UTC milliseconds."
        )
        return
    in_reach = sum(offsets.height for offsets, _ in near) / stamps_us.count()
    medians_ms = [float(np.median(offsets["offset_ms"])) for offsets, _ in near]
    yield judged(
        "clock offset",
        f"{in_reach:.1%} of stamps have a tick within reach, typically {np.median(medians_ms):+.1f} ms off.",
        is_good=in_reach >= limits.checks.min_match_rate,
        remedy="Check that the log runs for as long as the video, and that the game does not stall.",
    )
    yield _drift(medians_ms, [_slide_ms_per_s(offsets, ticks, fps) for offsets, ticks in near])
