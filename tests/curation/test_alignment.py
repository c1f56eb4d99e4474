import polars as pl
import pytest

from wildworld_assets.config.thresholds import load_thresholds
from wildworld_assets.curation.alignment import Rig, align
from wildworld_assets.errors import CaptureError

PERIOD = 40_000


def aligned(ticks_us, stamps_us, *, depth=None, intact=None):
    """A tick time of None is a torn line."""
    ticks = pl.DataFrame({"tick": range(len(ticks_us)), "tick_us": ticks_us}).drop_nulls()
    frames = pl.DataFrame({"frame": range(len(stamps_us)), "stamp_us": stamps_us}).with_columns(
        intact=pl.Series(intact) if intact else True, depth_frame=pl.Series(depth) if depth else None
    )
    rig = Rig(25, "clock.mkv", "state.jsonl", "depth.mkv" if depth else None)
    return align(ticks, frames, rig, load_thresholds().alignment).pairs


def steps(*numbers, period=PERIOD):
    return [None if number is None else number * period for number in numbers]


def test_an_unmatched_tick_or_a_torn_line_ends_a_sample_and_a_spare_frame_does_not():
    pairs = aligned(steps(0, 1, 2, 3, None, 5, 6), steps(0, 0, 1, None, 3, 5, 6))
    assert pairs["tick"].to_list() == [0, 1, 2, 3, 5, 6]
    assert pairs["sample_first_tick"].to_list() == [0, 0, 0, 0, 5, 5]
    pairs = aligned(steps(0, 1, 2, 3), steps(0, 1, 3, 3))
    assert pairs.select("tick", "frame", "sample_first_tick").rows() == [(0, 0, 0), (1, 1, 0), (3, 2, 3)]


def test_a_frame_needs_its_depth_and_must_be_intact():
    times = steps(0, 1, 2, 3)
    assert aligned(times, times, depth=[0, None, 1, 2], intact=[True, True, False, True])[
        "frame"
    ].to_list() == [0, 3]


def test_a_fast_log_is_cut_by_the_stamps_and_ignores_repeats():
    pairs = aligned(steps(*range(14), period=PERIOD // 2), steps(0, 1, 1, 2, 4, 5))
    assert pairs["frame"].to_list() == [0, 1, 3, 4, 5]
    assert pairs["sample_first_tick"].to_list() == [0, 0, 0, 8, 8]


def test_no_match_says_how_far_apart_the_clocks_are():
    with pytest.raises(CaptureError, match=r"clock\.mkv.*state\.jsonl.*2 h 0 min behind"):
        aligned([7_200_000_000 + time for time in steps(0, 1, 2)], steps(0, 1, 2))
