import pytest

from tests.support.captures import clock_picture, make_capture, state, time_ms, write_video
from tests.support.commands import table, update
from wildworld_assets.curation.filters import filter_samples


def failing(out, name):
    verdicts = table(out, name)
    return set(verdicts.filter(~verdicts["passed"]).select("session", "check").rows())


def hitched(folder):
    steps = [step + step // 25 for step in range(100)]
    return make_capture(folder, shown=steps, states=[state(step) for step in steps])


def test_each_capture_check_warns_for_its_own_session_and_follows_the_thresholds(captures, out):
    make_capture(captures / "sound")
    hitched(captures / "hitches")
    make_capture(captures / "drops", shown=range(90))
    make_capture(captures / "night", dark=range(10))
    blurred = make_capture(captures / "blurred")
    write_video(blurred / "clock.mkv", (clock_picture(time_ms(s) if s > 3 else None) for s in range(100)))
    outcomes = update(captures, out)
    assert failing(out, "capture_checks") == {
        ("blurred", "code_read_rate"),
        ("drops", "match_rate"),
        ("hitches", "tick_gaps"),
        ("night", "luma"),
    }
    assert {outcome.status for outcome in outcomes.values()} == {"ok"}
    assert "is 0.9, and should be at least 0.95" in outcomes["drops"].warnings[0]

    outcomes = update(captures, out, {"checks": {"min_match_rate": 0.9, "max_extreme_luma_share": 0.1}})
    assert failing(out, "capture_checks") == {("blurred", "code_read_rate"), ("hitches", "tick_gaps")}
    assert not any(outcome.computed for outcome in outcomes.values())


@pytest.mark.parametrize(
    ("check", "make"),
    [
        ("kept_gap", hitched),
        ("kept_luma_run", lambda folder: make_capture(folder, dark=range(16))),
        ("kept_duration", lambda folder: make_capture(folder, 80)),
    ],
)
def test_each_blocking_check_stops_what_a_faulty_filter_lets_through(captures, out, monkeypatch, check, make):
    def keep_everything(*arguments):
        return [row | {"kept": True, "reasons": []} for row in filter_samples(*arguments)]

    monkeypatch.setattr("wildworld_assets.curation.stages.filter_samples", keep_everything)
    make(captures / "bad")
    make_capture(captures / "good")
    assert update(captures, out, {"preset": "paper"})["bad"].error.startswith(
        f"a blocking check failed. {check}: "
    )
    assert table(out, "sample_captions")["session"].to_list() == ["good"]
