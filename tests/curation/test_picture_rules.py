"""Stills, cuts and episodes' ends, under the default thresholds."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from tests.support.captures import numbered_picture, write_video
from tests.support.commands import PAPER, table, update, wildworld
from tests.support.recordings import describe, room_pictures, walk
from tests.support.steps import actions, step_rows, step_session
from wildworld_assets.games.interruptions import menu_pictures


@cache
def play(seed):
    pictures = room_pictures(*walk(100, seed))
    return [picture if picture.ndim == 3 else np.dstack([picture] * 3) for picture in pictures]


def pieces(captures, out, pictures, thresholds=None):
    describe(captures / "s/session.json")
    write_video(captures / "s/video.mp4", pictures)
    update(captures, out, thresholds)
    return table(out, "filtered_samples")["first_tick", "last_tick", "reasons"].rows()


def test_a_menu_with_a_blinking_cursor_and_an_odd_frame_is_cut_out(captures, out):
    menu = list(menu_pictures(play(0)[-1], 90, 30))
    menu[40] = play(1)[50]
    assert pieces(captures, out, [*play(0), *menu, *play(2)]) == [
        (0, 99, []),
        (100, 189, ["still"]),
        (190, 289, []),
    ]
    assert pieces(captures, out, [*play(0), *menu, *play(2)], PAPER) == [(0, 289, [])]


def test_a_short_pause_and_a_wait_in_a_moving_world_stay(captures, out):
    waiting = [play(0)[-1].copy() for _ in range(100)]
    for frame, picture in enumerate(waiting):
        picture[30:50, frame : frame + 8] = 250
    paused = [*play(0)[:50], *play(0)[50:51] * 40, *play(0)[50:]]
    assert pieces(captures, out, [*paused, *waiting]) == [(0, 239, [])]


def test_a_cut_splits_and_a_flash_or_a_dropped_frame_does_not(captures, out):
    first = [picture // 2 + 120 if 30 <= n < 33 else picture for n, picture in enumerate(play(0)) if n != 60]
    closer = [picture[:72, :128].repeat(2, axis=0).repeat(2, axis=1) for picture in play(1)]
    assert pieces(captures, out, [*first, *closer]) == [(0, 98, []), (99, 198, [])]
    assert table(out, "sample_defects")["reason", "first_tick", "last_tick"].rows() == [("cut", 98, 99)]


def test_other_limits_decode_nothing_and_what_if_sweeps_them(captures, out):
    pieces(captures, out, [*play(0), *play(0)[-1:] * 75])
    cases = wildworld("what-if", "--out", out, "--sweep", "max_still_seconds=2,3", "--json").json["cases"]
    kept_frames = [round(case["hours"]["kept"] * 3600 * 30) for case in cases[2::2]]
    assert kept_frames == [pytest.approx(100, abs=3), 175]
    computed = update(captures, out, {"filters": {"max_still_seconds": 3, "min_cut_score": 5}})["s"].computed
    assert "filtered_samples" in computed
    assert "frame_changes" not in computed


def test_thresholds_that_set_idle_still_open(captures, out, tmp_path):
    pieces(captures, out, play(0))
    (tmp_path / "t.yaml").write_text("rules: {idle: {max_seconds: 5, max_motion: 0.5}}")
    finished = wildworld("run", "--out", out, "--thresholds", tmp_path / "t.yaml", "--dry-run")
    assert (finished.status, "max_still_seconds" in finished.stderr) == (0, True)


@pytest.mark.parametrize("preset", [{}, PAPER])
def test_an_episodes_end_splits_under_every_preset_and_rejects_nothing(captures, out, preset):
    step_session(captures / "s", step_rows(actions("id", 190), [89, 189]), frames=190)
    update(captures, out, preset)
    assert table(out, "filtered_samples")["first_tick", "last_tick", "kept"].rows() == [
        (0, 89, True),
        (90, 189, True),
    ]
    assert table(out, "sample_defects").filter(pl.col("reason") == "episode_end")["first_tick"][0] == 89


def test_a_banner_over_a_calm_scene_is_no_cut(captures, out):
    pictures = [numbered_picture(step) for step in range(980, 1080)]
    assert pieces(captures, out, pictures) == [(0, 99, [])]


def test_a_loading_screen_is_still_though_the_player_waits_after_it(captures, out):
    loading = [np.full_like(play(0)[0], 60) for _ in range(90)]
    for frame, picture in enumerate(loading):
        picture[120:126, 20 : 20 + 2 * frame] = 240
    found = pieces(captures, out, [*play(0), *loading, *play(1)[:1] * 15, *play(1)])
    assert [first for first, _, reasons in found if "still" in reasons] == [pytest.approx(100, abs=1)]
