import time

import pytest

from wildworld_assets.cli.progress import ProgressBars
from wildworld_assets.cli.terminal import stderr


@pytest.fixture
def clock(monkeypatch):
    """Its one item is the time in seconds."""
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(stderr, "get_time", lambda: now[0])
    return now


def test_a_log_says_how_long_many_sessions_will_take(clock, capsys):
    bars = ProgressBars()
    bars.sessions_expected(2000)
    for number in range(250):
        bars.session_measured(f"s{number}")
    assert capsys.readouterr().err == ""
    clock[0] += 60
    bars.session_measured("s0")
    assert capsys.readouterr().err == "250 of 2,000 sessions, 7 min 0 s left\n"


def test_a_log_gives_a_videos_speed_once_it_is_known(clock, capsys):
    bars = ProgressBars()
    bars.sessions_expected(1)
    bars.frames_expected("[red]hunt", 9000)
    clock[0] += 31
    for _ in range(5):
        bars.frames_done("[red]hunt", 500)
        clock[0] += 10
    assert capsys.readouterr().err.splitlines() == [
        "[red]hunt: 500 frames",
        "[red]hunt: 2,500 frames, 50 frames/s, 2 min 10 s left",
    ]
