import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.curation.filters import filter_samples
from wildworld_assets.curation.rules import Footage


def judged(
    length=100, *, steps_us=None, luma=None, distance=None, jumps=None, overlap=None, filters=None, **kind
):
    """Each fault maps frames to values; a step or jump is the one that arrives at its frame."""

    def series(usual, faults):
        return np.array([(faults or {}).get(frame, usual) for frame in range(length)], float)

    x, zeros = series(0, jumps).cumsum(), np.zeros(length)
    frames = pl.DataFrame(
        {
            "tick": np.arange(length),
            "frame": np.arange(length),
            "change": np.ones(length),
            "tick_us": series(33_333, steps_us).cumsum().astype(np.int64),
            "sample_first_tick": zeros,
            "luma": series(100, luma),
            "player_pos": np.stack([x, zeros, zeros], axis=1),
            "camera_pos": np.stack([x, zeros, series(6, distance)], axis=1),
        }
    )
    footage = Footage("s", frames, lambda tick: (overlap or {}).get(tick, 0.0), 30, **kind)
    rows = filter_samples(footage, resolve_thresholds({"preset": "paper", "filters": filters}).filters)
    return [(row["first_tick"], row["last_tick"], row["reasons"]) for row in rows]


def during(start, length, value):
    return dict.fromkeys(range(start, start + length), value)


@pytest.mark.parametrize(
    ("reason", "passes", "fails"),
    [
        ("duration", {"length": 81}, {"length": 80}),
        ("gap", {"steps_us": {9: 50_000}}, {"steps_us": {9: 50_001}}),
        ("gap", {"steps_us": {9: 1}}, {"steps_us": {9: 0}}),
        ("gap", {"steps_us": {9: 90_000}, "fast_log": True}, {"steps_us": {9: -5}}),
        ("luma", {"luma": during(9, 15, 0) | during(25, 15, 0)}, {"luma": during(9, 16, 19.9)}),
        ("luma", {"luma": during(9, 40, 235)}, {"luma": during(9, 8, 0) | during(17, 8, 236)}),
        ("camera_occlusion", {"distance": during(9, 15, 1)}, {"distance": during(9, 16, 2.9)}),
        ("camera_occlusion", {"distance": during(9, 40, 3)}, {"distance": during(9, 16, np.nan)}),
        (
            "camera_occlusion",
            {"distance": during(0, 99, 0), "first_person": True},
            {"distance": during(0, 99, 0)},
        ),
        ("teleport", {"jumps": {9: 10}}, {"jumps": {9: 10.01}}),
        ("character_overlap", {"overlap": {0: 0.3, 1: 1}}, {"overlap": {0: 0.31}}),
    ],
)
def test_each_rule_on_both_sides_of_its_limit(reason, passes, fails):
    assert judged(**passes)[0][2] == []
    assert judged(**fails)[0][2] == [reason]


def test_a_sample_lists_all_its_reasons():
    assert judged(50, steps_us={3: 0}, luma=during(5, 20, 0), jumps={7: 99}) == [
        (0, 49, ["gap", "luma", "teleport", "duration"])
    ]


def test_trim_cuts_out_runs_cuts_at_breaks_and_drops_overlapped_starts():
    faults = {
        "luma": during(20, 16, 0),
        "overlap": during(36, 3, 1),
        "jumps": {70: 50},
        "steps_us": {95: 10**6},
    }
    assert judged(**faults, filters={"on_defect": "trim", "min_frames": 10}) == [
        (0, 19, []),
        (20, 35, ["luma"]),
        (36, 38, ["character_overlap", "duration"]),
        (39, 69, []),
        (70, 94, []),
        (95, 99, ["duration"]),
    ]


frames = st.sets(st.integers(0, 39), max_size=25)


@given(frames, frames, frames, st.sets(st.integers(0, 39), max_size=4))
def test_trimmed_pieces_tile_the_sample_and_no_long_run_is_kept(dark, near, overlapped, gaps):
    limits = {"on_defect": "trim", "min_frames": 1, "max_extreme_frames": 2, "max_occluded_frames": 2}
    faults = {"luma": (dark, 0), "distance": (near, 1), "overlap": (overlapped, 1), "steps_us": (gaps, 0)}
    pieces = judged(40, filters=limits, **{name: dict.fromkeys(*fault) for name, fault in faults.items()})
    assert [frame for first, last, _ in pieces for frame in range(first, last + 1)] == list(range(40))
    kept = {frame for first, last, reasons in pieces if not reasons for frame in range(first, last + 1)}
    in_long_runs = {f + i for bad in (dark, near) for f in bad if {f + 1, f + 2} <= bad for i in range(3)}
    assert not kept & in_long_runs
    assert kept >= set(range(40)) - in_long_runs - overlapped
