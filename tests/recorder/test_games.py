from itertools import islice

import numpy as np

from tests.recorder import reading
from tests.recorder.reading import CountingGame
from wildworld_assets.recorder import record_game
from wildworld_assets.recorder.games import HITCH_MS, Fault, fault_schedule, torn_clock
from wildworld_assets.sources.scan import ClockReader


def test_a_game_is_recorded_without_faults_unless_asked(tmp_path, frequent_faults):
    game = CountingGame()
    record_game(game, tmp_path, seconds=2)
    assert game.closed
    assert reading.shown_numbers(tmp_path) == list(range(60))
    np.testing.assert_allclose(np.diff(reading.tick_times_us(tmp_path)), 33_333, atol=2)
    reading.assert_frames_show_their_ticks(tmp_path)


def test_each_fault_is_what_its_name_says(tmp_path, frequent_faults):
    schedule = islice(fault_schedule(1, fps=30), 150)
    at = dict([(fault, tick) for tick, fault in enumerate(schedule) if fault][:4])
    ticks = max(at.values()) + 2
    record_game(CountingGame(), tmp_path, seconds=ticks / 30, fault_seed=1)

    shown = [tick - (tick == at[Fault.REPEATED_FRAME]) for tick in range(ticks)]
    del shown[at[Fault.DROPPED_FRAME]]
    assert reading.shown_numbers(tmp_path) == shown
    times_us = reading.tick_times_us(tmp_path)
    late = np.flatnonzero(np.diff(times_us) > HITCH_MS * 1000 - 5) + 1
    assert late.tolist() == [at[Fault.HITCH]]
    for number, stamp_us in zip(shown, reading.stamps_us(tmp_path), strict=True):
        assert number == at[Fault.TORN_CODE] or stamp_us == times_us[number]


def test_a_torn_code_is_mostly_unreadable_and_never_a_third_time():
    times_ms = range(1_766_662_504_033, 1_766_662_506_033, 33)
    stamps_us = {time_ms: ClockReader().read(torn_clock(time_ms - 33, time_ms)) for time_ms in times_ms}
    assert all(stamp in (None, now * 1000, (now - 33) * 1000) for now, stamp in stamps_us.items())
    assert list(stamps_us.values()).count(None) > 0.8 * len(times_ms)
