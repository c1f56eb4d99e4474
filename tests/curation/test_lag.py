import shutil

import numpy as np
import polars as pl
import pytest

from tests.recorder import reading
from tests.support.captures import write_log
from tests.support.commands import PAPER, SHARED, needs_shared, table, update
from tests.support.lags import lags_found
from wildworld_assets.curation.lag import estimate_lag, measure_lags
from wildworld_assets.games.doom import Doom
from wildworld_assets.recorder import Encoders, record_game


def speeds(seed, frames=400):
    rng = np.random.default_rng(seed)
    return np.repeat(rng.random(frames), rng.integers(2, 12, frames))[:frames]


@pytest.mark.parametrize("lag", [-8, -1, 0, 1, 5])
def test_a_planted_lag_is_found_through_noise(lag):
    seen = np.roll(speeds(0), lag) + np.random.default_rng(1).random(400) / 10
    found = estimate_lag(seen, [speeds(0), np.full(400, np.nan)])
    assert (found.frames, found.confidence > 0.95) == (lag, True)


def test_stillness_brevity_and_chance_give_no_answer():
    assert estimate_lag(speeds(0), [np.zeros(400)]).frames is None
    assert estimate_lag(speeds(0, 50), [speeds(0, 50)]).frames is None
    for frames in (80, 400):
        assert {estimate_lag(speeds(s, frames), [speeds(s + 500, frames)]).frames for s in range(100)} == {
            None
        }


def test_a_menu_that_opens_as_the_camera_speeds_up_is_no_lag():
    chance, turned = np.random.default_rng(0), speeds(3, 600)
    turned[160:200], turned[200:211], turned[211:316] = np.linspace(1, 0, 40) ** 4, np.linspace(0, 1, 11), 0
    seen = 10 * turned + chance.random(600) / 2
    seen[211] = 19
    frames = pl.DataFrame(
        {
            "frame": np.arange(600),
            "sample_first_tick": 0,
            "motion": seen,
            "camera_pos": np.outer(turned.cumsum(), [1, 0, 0]),
            "camera_rot": np.tile([0.0, 0, 0, 1], (600, 1)),
        }
    )
    assert not np.any(measure_lags(frames))


@needs_shared
def test_planted_lags_in_real_gameplay(captures, out):
    captures.mkdir()
    (captures / "arena").symlink_to(SHARED / "conformance/captures/freedoom-arena")
    update(captures, out)
    assert lags_found(out, "arena") == list(range(-10, 11))


@pytest.mark.slow
def test_a_late_or_early_rig_is_corrected_and_under_the_papers_rules_gets_a_warning(captures, out):
    record_game(
        Doom(3, size=(180, 320)), captures / "0", seconds=20, encoders=Encoders("libx264", depth="ffv1")
    )
    states = reading.log(captures / "0")
    lags = (-5, -1, 1, 2, 5)
    for lag in lags:
        # A picture that is late shows an earlier state than the log has for its time.
        logged = states[lag:] + states[:lag]
        write_log(
            shutil.copytree(captures / "0", captures / str(lag)) / "state.jsonl",
            [one | {"timestamp_ms": true["timestamp_ms"]} for one, true in zip(logged, states, strict=True)],
        )
    outcomes = update(captures, out, PAPER)
    warnings = {int(name): " ".join(outcome.warnings) for name, outcome in outcomes.items()}
    assert table(out, "aligned_samples").group_by("session").len()["len"].n_unique() == 1
    assert "picture_lag" not in warnings[0]
    for lag in lags:
        assert f"in frames, is {lag}, and should be 0. The confidence is" in warnings[lag]

    update(captures, out)
    frame_of_tick = dict(table(out, "aligned_samples", "0").select("tick", "frame").rows())
    for lag in lags:
        pairs = table(out, "aligned_samples", str(lag))
        assert pairs.height == len(states) - abs(lag)
        assert all(frame == frame_of_tick[tick + lag] for tick, frame in pairs.select("tick", "frame").rows())
