from itertools import chain, groupby

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.support.captures import state
from wildworld_assets.curation.kept_frames import kept_frames
from wildworld_assets.curation.runs import in_whole_runs
from wildworld_assets.sources.logs.state_columns import Tick, state_columns


@pytest.mark.parametrize("ticks_per_piece", [1, 2, 7])
def test_a_log_in_pieces_gives_the_same_frames_as_a_whole_one(ticks_per_piece):
    """Every third tick is matched, as in a fast log, so the frame before may be several pieces back."""
    ticks = [Tick(step, step, state(step)) for step in range(40) if step != 11]
    for step, _, logged in ticks:
        logged["npc"]["list"][0]["hp"], logged["monster"]["list"][0]["hp"] = 100 - step, 500 - 2 * step
    states = pl.DataFrame(state_columns(ticks, "log"))
    aligned = pl.DataFrame({"tick": range(3, 36, 3), "frame": range(11)})
    samples = pl.DataFrame(
        [("a", 3, 15, True), ("b", 18, 21, False), ("c", 24, 33, True)],
        ["sample_id", "first_tick", "last_tick", "kept"],
        orient="row",
    )
    whole = kept_frames(aligned, samples, states)
    pieces = kept_frames(aligned, samples, states.iter_slices(ticks_per_piece))
    assert_frame_equal(pieces.frames, whole.frames)
    assert_frame_equal(pieces.monsters, whole.monsters)
    assert pieces.frames["row"].to_list() == list(range(9))
    assert {"camera_pos", "player_pos", "tracking"} <= set(pieces.frames.columns)
    assert pieces.frames["damage_taken"].to_list() == [0, 3, 3, 3, 3, 0, 3, 3, 3]
    assert pieces.frames["damage_dealt"].to_list() == [0, 6, 6, 6, 6, 0, 6, 6, 6]


@given(st.lists(st.lists(st.sampled_from([1, 2, None]), max_size=5), min_size=1, max_size=5))
def test_no_run_is_split_between_pieces(pieces):
    whole = in_whole_runs((pl.DataFrame({"key": keys}, {"key": pl.Int64}) for keys in pieces), ["key"])
    runs = [list(run) for piece in whole for _, run in groupby(piece["key"])]
    assert runs == [list(run) for _, run in groupby(chain(*pieces))]
