"""Pairing ticks with frames, and finding the unbroken runs."""

import math
from array import array
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import AlignmentThresholds
from wildworld_assets.curation.timeline import is_fast_log, is_near_rate, longest_within_us, rate_hz
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.description import SessionSpec, TimeUnit
from wildworld_assets.sources.values import unit_mismatch
from wildworld_assets.wording import bare, duration

Integers = NDArray[np.int64]
MAX_MEAN_CANDIDATES = 64
_FAST_LOG_BREAK_PERIODS = 1.5


class TooManyCandidatesError(CaptureError):
    pass


def match(
    ticks_us: Integers,
    stamps_us: Integers,
    *,
    max_lag_us: int,
    max_lead_us: int,
    reward_us: int | None = None,
) -> tuple[Integers, Integers]:
    """The places of the paired ticks, and of their stamps.

    Maximises the sum of `reward_us - |offset|`. With no reward, one pair outweighs all offsets
    together, which gives the most pairs and then the least total offset. Times need not rise.
    """
    by_time = np.argsort(stamps_us, kind="stable")
    firsts = np.searchsorted(stamps_us[by_time], ticks_us - max_lag_us, side="left")
    stops = np.searchsorted(stamps_us[by_time], ticks_us + max_lead_us, side="right")
    if (stops - firsts).sum() > MAX_MEAN_CANDIDATES * len(ticks_us):
        raise TooManyCandidatesError
    if reward_us is None:
        reward_us = max(max_lag_us, max_lead_us) * len(ticks_us) + 1

    chains = _Chains()
    places, stamps = by_time.tolist(), stamps_us.tolist()
    windows = zip(ticks_us.tolist(), firsts.tolist(), stops.tolist(), strict=True)
    for tick, (tick_us, first, stop) in enumerate(windows):
        # Latest frame first, so that no pair of this tick builds on another pair of it.
        for frame in sorted(places[first:stop], reverse=True):
            chains.offer(tick, frame, reward_us - abs(stamps[frame] - tick_us))
    return chains.best()


class _Chains:
    """The heaviest chain of pairs that ends at or before each frame.

    Kept as a staircase: frames and weights both rise, so a step is found by bisection. A chain must be
    strictly heavier to displace one that ends earlier, so of equal stamps the earliest is used.
    """

    def __init__(self) -> None:
        self._step_frames, self._step_weights, self._step_pairs = [-1], [0], [-1]
        self._ticks, self._frames, self._previous = array("q"), array("q"), array("q")

    def offer(self, tick: int, frame: int, gain: int) -> None:
        frames, weights = self._step_frames, self._step_weights
        step = bisect_left(frames, frame)
        weight = weights[step - 1] + gain
        if gain <= 0 or (step < len(frames) and frames[step] == frame and weights[step] >= weight):
            return
        beaten = slice(step, bisect_right(weights, weight, step))
        self._previous.append(self._step_pairs[step - 1])
        frames[beaten], weights[beaten], self._step_pairs[beaten] = [frame], [weight], [len(self._ticks)]
        self._ticks.append(tick)
        self._frames.append(frame)

    def best(self) -> tuple[Integers, Integers]:
        pairs = []
        pair = self._step_pairs[-1]
        while pair >= 0:
            pairs.append(pair)
            pair = self._previous[pair]
        chosen = np.array(pairs[::-1], dtype=np.int64)
        return np.array(self._ticks, np.int64)[chosen], np.array(self._frames, np.int64)[chosen]


@dataclass(frozen=True)
class Rig:
    """What alignment needs of session.json. The file names are for messages."""

    fps: float
    clock_file: str
    log_file: str
    depth_file: str | None = None
    has_codes: bool = True
    frames_stand: bool = False


@dataclass(frozen=True)
class Alignment:
    pairs: pl.DataFrame
    fast_log: bool
    match_rate: float
    """The share of ticks with a frame; for a fast log, of frames with a tick."""


def align(ticks: pl.DataFrame, frames: pl.DataFrame, rig: Rig, thresholds: AlignmentThresholds) -> Alignment:
    """Takes rows of `engine_states` and of `qr_timestamps`, and gives those of `aligned_samples`."""
    fast_log = is_fast_log(ticks["tick_us"].to_numpy(), rig.fps)
    candidates = _candidates(frames, rig, fast_log=fast_log)
    reward_ms = thresholds.match_reward_ms
    try:
        tick_places, frame_places = match(
            ticks["tick_us"].to_numpy(),
            candidates["stamp_us"].to_numpy(),
            max_lag_us=round(thresholds.max_lag_ms * 1000),
            max_lead_us=round(thresholds.max_lead_ms * 1000),
            reward_us=None if reward_ms is None else round(reward_ms * 1000),
        )
    except TooManyCandidatesError:
        raise CaptureError(
            f"{rig.clock_file} and {rig.log_file} are over the limit of a mean of {MAX_MEAN_CANDIDATES} "
            "candidate frames per tick. Check that neither clock is frozen, and that max_lag_ms and "
            "max_lead_ms span a few frames at most."
        ) from None
    if not len(tick_places):
        raise CaptureError(_no_match_message(ticks["tick_us"], candidates["stamp_us"], rig, thresholds))

    pairs = ticks[tick_places].select("tick", "tick_us").hstack(candidates[frame_places])
    longest_step_us = longest_within_us(_FAST_LOG_BREAK_PERIODS, rig.fps)
    continues = (
        pl.col("stamp_us").diff().is_between(1, longest_step_us) if fast_log else pl.col("tick").diff() == 1
    )
    if rig.frames_stand:
        continues = pl.col("frame").diff() == 1
    pairs = pairs.with_columns(
        offset_us=pl.col("stamp_us") - pl.col("tick_us"),
        sample_first_tick=pl.when(continues).then(None).otherwise("tick").forward_fill(),
    )
    return Alignment(
        pairs, fast_log, pairs.height / (frames.height if fast_log or rig.frames_stand else ticks.height)
    )


def _candidates(frames: pl.DataFrame, rig: Rig, *, fast_log: bool) -> pl.DataFrame:
    usable = pl.col("stamp_us").is_not_null() & pl.col("intact")
    if rig.depth_file:
        usable &= pl.col("depth_frame").is_not_null()
    if fast_log:
        # A repeated picture would otherwise take one of the many spare ticks.
        usable &= pl.col("stamp_us").ne_missing(pl.col("stamp_us").shift())
    candidates = frames.filter(usable).select("frame", "stamp_us")
    if candidates.is_empty():
        partners = f"a readable code in {rig.clock_file}"
        partners += f" and a frame of {rig.depth_file}" if rig.depth_file else ""
        raise CaptureError(f"no RGB frame has {partners} at its time. Check start_ms in session.json.")
    return candidates


def _no_match_message(
    ticks_us: pl.Series, stamps_us: pl.Series, rig: Rig, thresholds: AlignmentThresholds
) -> str:
    ahead_s = (stamps_us[0] - ticks_us[0]) / 1e6
    if not rig.has_codes:
        return (
            f"no frame of {rig.clock_file} is near a tick in {rig.log_file}: rgb.first_frame_ms is "
            f"{stamps_us[0] / 1000:.3f}, "
            f"and the first tick is at {ticks_us[0] / 1000:.3f} ms. Give the first frame's time on the "
            "log's clock, in milliseconds."
        )
    if unit := unit_mismatch(ticks_us[0], stamps_us[0]):
        return (
            f"timestamp_ms in {rig.log_file} seems to be in {unit}, going by the codes in {rig.clock_file}, so no "
            "frame matches a tick. Write both in milliseconds."
        )
    if abs(ahead_s) < 1:
        remedy = "Check the rig's delay against max_lag_ms, max_lead_ms and match_reward_ms."
    else:
        remedy = "Check that both use UTC, in milliseconds, and come from the same recording."
    return (
        f"no frame of {rig.clock_file} is within {thresholds.max_lag_ms:g} ms before or "
        f"{thresholds.max_lead_ms:g} ms after a tick in {rig.log_file}. The video's clock is "
        f"{duration(ahead_s)} {'ahead of' if ahead_s > 0 else 'behind'} the log's. {remedy}"
    )


def check_time_unit(spec: SessionSpec, ticks_us: pl.Series, frames_us: pl.Series) -> None:
    """A log that is about a thousand times longer or shorter than its video has its times in another unit."""
    log_s, video_s = (float(np.ptp(times.to_numpy())) / 1e6 for times in (ticks_us, frames_us))
    if len(ticks_us) < 2 or not video_s or spec.is_released:
        return
    # A few long pauses could stretch a log that far too, but not its usual step.
    step_periods = float(np.median(np.diff(ticks_us.to_numpy()))) * spec.fps / 1e6
    ratio = log_s / video_s if log_s else 1e-3
    steps = round(math.log10(ratio) / 3)
    if steps and abs(math.log10(ratio) - 3 * steps) < 1 and not 0.1 < step_periods < 10:
        units = get_args(TimeUnit)
        unit = units[min(max(units.index(spec.time_unit) + steps, 0), len(units) - 1)]
        raise CaptureError(
            f"the times in {spec.log} span {duration(log_s)} if they are in {spec.time_unit}, but {spec.rgb.file} "
            f'lasts {duration(video_s)}. Set "time_unit": "{unit}".'
        )


def _is_timed_by_fps(spec: SessionSpec, ticks: pl.DataFrame) -> bool:
    """Whether the log has no times, so that row k was put at k / fps."""
    if (
        spec.sync != "index"
        or not spec.log
        or any(bare(name).startswith("timestamp") for name in spec.fields)
    ):
        return False
    return bool(np.abs(ticks["tick_us"].to_numpy() - ticks["tick"].to_numpy() * 1e6 / spec.fps).max() <= 1)


def check_rate(spec: SessionSpec, ticks: pl.DataFrame, frames: pl.DataFrame) -> None:
    """Refuses an `fps` that the video's own times speak against, unless its stamps or the log's times bear it out."""
    frames_us = frames["time_us"].to_numpy()
    if spec.frame_rate != "constant" or spec.is_released or not (video_hz := rate_hz(frames_us)):
        return
    stamps_hz = rate_hz(frames["stamp_us"].drop_nulls().to_numpy())
    log_hz = rate_hz(ticks["tick_us"].to_numpy()) if spec.log and not _is_timed_by_fps(spec, ticks) else None
    if any(is_near_rate(hz, spec.fps) for hz in (video_hz, stamps_hz, log_hz) if hz):
        return
    # A video alone is read by its own times, and one whose rate varies has no rate to give.
    if not spec.log and np.quantile(np.abs(np.diff(frames_us) * video_hz / 1e6 - 1), 0.9) > 0.25:
        return
    log = f" and {spec.log} {log_hz:.4g} ticks" if log_hz else ""
    raise CaptureError(
        f"fps is {spec.fps:g} in the description, but {spec.rgb.file} has {video_hz:.4g} frames a second{log}, so "
        f'windows and gaps would have the wrong length. Set "fps" to the recording rate. If that is {spec.fps:g}, and '
        'the file\'s own times are wrong, add "frame_rate": "declared".'
    )


def pair_by_index(ticks: pl.DataFrame, frames: pl.DataFrame, spec: SessionSpec, *, rows: int) -> Alignment:
    """Row k is frame k, but for `lag_frames`. `rows` counts the log's torn lines too, which keep their numbers."""
    if rows != frames.height and spec.log:
        remedy = (
            "download the sample again"
            if spec.is_released
            else 'use "sync": "time" if the two have rates of their own'
        )
        raise CaptureError(
            f"{spec.log} has {rows:,} rows, but {spec.rgb.file} has {frames.height:,} frames, so no row can be "
            f"trusted to be its frame's. Delete any row of totals or units, or {remedy}."
        )
    usable = frames.filter(pl.col("intact") & (pl.col("depth_frame").is_not_null() | (spec.depth is None)))
    pairs = ticks.with_columns(frame=pl.col("tick") + spec.lag_frames).join(
        usable, on="frame", how="semi", maintain_order="left"
    )
    if pairs.is_empty():
        raise CaptureError(
            f"every frame of {spec.rgb.file} is damaged, or lacks its row or its depth. Copy the files again."
        )
    pairs = pairs.with_columns(
        offset_us=pl.lit(0, pl.Int64),
        sample_first_tick=pl.when(pl.col("tick").diff() == 1).then(None).otherwise("tick").forward_fill(),
    )
    return Alignment(pairs, fast_log=False, match_rate=pairs.height / ticks.height)


def pair_up(
    ticks: pl.DataFrame, frames: pl.DataFrame, spec: SessionSpec, limits: AlignmentThresholds, *, rows: int
) -> Alignment:
    """As the session's `sync` says."""
    if spec.sync != "clock":
        check_time_unit(spec, ticks["tick_us"], frames["time_us"])
    check_rate(spec, ticks, frames)
    if spec.sync == "index":
        return pair_by_index(ticks, frames, spec, rows=rows)
    depth_file, clock = spec.depth.file if spec.depth else None, spec.videos.get("clock")
    rig = Rig(
        spec.fps,
        (clock or spec.rgb).file,
        str(spec.log),
        depth_file,
        has_codes=clock is not None,
        frames_stand=spec.frames_stand,
    )
    return align(ticks, frames, rig, limits)
