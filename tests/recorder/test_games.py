from itertools import islice

import numpy as np

from tests.recorder import reading
from tests.recorder.reading import CountingGame
from tests.support.commands import table, update
from wildworld_assets.recorder import record_game
from wildworld_assets.recorder.games import HITCH_MS, Fault, fault_schedule, torn_clock
from wildworld_assets.sources.qr_clock import ClockReader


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


def test_frames_meet_their_own_ticks_and_cuts_and_faults_end_samples(captures, out, frequent_faults):
    faults = {tick: fault for tick, fault in enumerate(islice(fault_schedule(2, fps=30), 150)) if fault}
    at = {fault: tick for tick, fault in list(faults.items())[:4]}
    ticks = max(at.values()) + 10
    record_game(CountingGame(), captures / "faulty", seconds=ticks / 30, fault_seed=2)
    record_game(CountingGame(cut_at=90), captures / "cut", seconds=6)

    assert {outcome.status for outcome in update(captures, out, {"preset": "paper"}).values()} == {"ok"}
    samples = table(out, "filtered_samples", "cut").select("first_tick", "last_tick", "kept")
    assert samples.rows() == [(0, 89, True), (91, 179, True)]

    shown = reading.shown_numbers(captures / "faulty")
    pairs = dict(table(out, "aligned_samples", "faulty").select("tick", "frame").rows())
    assert [tick for tick, frame in pairs.items() if shown[frame] != tick] == [at[Fault.REPEATED_FRAME]]
    assert set(range(ticks)) - set(pairs) - {at[Fault.TORN_CODE]} == {at[Fault.DROPPED_FRAME]}
    samples = table(out, "filtered_samples", "faulty").select("first_tick", "last_tick", "reasons").rows()
    assert [first < at[Fault.HITCH] <= last for first, last, why in samples if "gap" in why] == [True]
