import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.captures import make_capture, number_of, state, time_ms, write_log, write_spec
from tests.support.commands import document, table, update
from wildworld_assets import open_dataset
from wildworld_assets.curation.timeline import Timeline, window_offsets


@given(st.sampled_from([(30, 30), (30, 29.97), (60, 60), (35, 35)]), st.integers(0, 99), st.integers(1, 200))
def test_ticks_at_the_recording_rate_give_counted_windows_whatever_their_jitter(rates, seed, frames):
    fps, true_fps = rates
    jitter = np.random.default_rng(seed).uniform(-0.24, 0.24, 3000)
    timeline = Timeline(((np.arange(3000) + jitter) * 1e6 / true_fps).astype(int), fps)
    offsets = window_offsets(fps, frames=frames)
    assert timeline.starts(frames, 16, None) == range(0, 3000 - offsets[-1], offsets[-1] + 1)
    assert timeline.window(7, frames, 16).tolist() == (7 + offsets).tolist()


@given(st.lists(st.sampled_from([21, 24, 25, 30, 36]), min_size=1, max_size=3), st.sampled_from([8, 16, 30]))
def test_any_other_ticks_give_the_frames_nearest_in_time(rates, fps):
    times_us = np.cumsum(np.repeat([1e6 / rate for rate in rates], 150)).astype(int)
    timeline, last = Timeline(times_us, 30), -1
    for start in timeline.starts(17, fps, None):
        places = timeline.window(start, 17, fps)
        assert places[0] == last + 1
        np.testing.assert_allclose(
            times_us[places] - times_us[start], np.arange(17) * 1e6 / fps, atol=1e6 / 30
        )
        last = places[-1]
    assert times_us[-1] - times_us[last] < 17e6 / fps + 1e6 / 21


def test_a_25_hz_game_recorded_at_30_fps(captures, out, monkeypatch):
    monkeypatch.setattr("tests.support.captures.time_ms", lambda step, fps=30: time_ms(step, 25))
    for name in ("s", "held"):
        make_capture(captures / name, 140, shown=[frame * 25 // 30 for frame in range(168)])
    settings = {
        "bench": {"test_share": 0, "pinned_splits": {"held": "test"}},
        "clips": {"frames": 17, "height": 72, "width": 128},
    }
    outcomes = update(captures, out, settings, on_request=["training_clips", "release_samples"])
    assert outcomes["s"].warnings == []
    second = [int(frame * 25 / 16 + 0.5) for frame in range(17)]
    windows = open_dataset(out).windows(frames=17, size=None, split="train")
    assert [window["ticks"][0] for window in windows] == [0, 26, 52, 78, 104]
    assert list(map(number_of, windows[0]["rgb"])) == second
    assert table(out, "training_clips", "s")["last_tick"].to_list() == [25, 51, 77, 103, 129]
    assert document(out, "bench_manifest/manifest.json")["clips"][0]["ticks"][::16] == [
        0,
        25,
        50,
        75,
        100,
        125,
    ]
    with av.open(str(out / "release/s-0000000/rgb.mp4")) as released:
        assert released.duration / 1e6 == pytest.approx(5.6, abs=0.05)
    assert "for 5.6 s" in table(out, "sample_captions")["caption"][0]


@pytest.mark.parametrize(
    ("declared", "log_hz", "is_refused"),
    [(60, 30, True), (15, 30, True), (25, 30, True), (29.97, 30, False), (30, 60, False)],
)
def test_a_rate_that_the_video_and_the_log_both_contradict_is_refused(
    captures, out, declared, log_hz, is_refused
):
    folder = make_capture(captures / "s", 40)
    write_log(folder / "state.jsonl", [state(step, log_hz) for step in range(40 * log_hz // 30)])
    write_spec(folder, fps=declared)
    error = f"fps is {declared} in the description, but rgb.mp4 has 30 frames a second"
    assert (error in (update(captures, out)["s"].error or "")) == is_refused
