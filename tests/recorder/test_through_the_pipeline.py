"""What the recorder writes is what the pipeline reads."""

from itertools import islice

from tests.recorder import reading
from tests.recorder.reading import CountingGame
from tests.support.commands import table, update
from wildworld_assets.recorder import record_game
from wildworld_assets.recorder.games import Fault, fault_schedule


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
