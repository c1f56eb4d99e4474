"""Keys and the mouse, from a log to everything that is made of it."""

import io
import json

import av
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.captures import make_capture, time_ms, write_log
from tests.support.commands import document, table, update, wildworld
from tests.support.recordings import describe, numbered_video, write_events
from wildworld_assets import open_dataset
from wildworld_assets.config.limits import LimitError
from wildworld_assets.curation.inputs import inputs_between
from wildworld_assets.sources.inputs import collecting
from wildworld_assets.sources.inputs.names import key_name
from wildworld_assets.sources.logs.events import read_events

TAPS = [(100 + 170 * tap + ms, {way: "space"}) for tap in range(27) for ms, way in ((0, "down"), (4, "up"))]
NUDGES = [(50 + 16.3 * nudge, {"mouse": [1, -2]}) for nudge in range(301)]
RUN = [(1000, {"down": "W"}), (1500, {"down": "w"}), (3000, {"up": "w"})]
STICK = [(0, {"axes": {"left_x": 0}}), (1031.25, {"axes": {"left_x": 1}}), (2000, {"wheel": -2})]


def session(folder, first=0):
    numbered_video(folder / "video.mp4", 330, 60, first=first)
    write_events(folder / "inputs.jsonl", TAPS + NUDGES + RUN + STICK)
    describe(folder / "session.json", fps=60, inputs="inputs.jsonl")


def totals(inputs, keys):
    return dict(zip(keys, inputs["presses"].sum(axis=0).tolist(), strict=True)), inputs["mouse"].sum(
        axis=0
    ).tolist()


EXPECTED = {"space": 27, "w": 1}, [301, -602]


@given(
    taps=st.lists(st.tuples(st.integers(0, 2_999_999), st.integers(0, 300_000)), max_size=20),
    moves=st.lists(st.tuples(st.integers(0, 2_999_999), st.integers(-500, 500)), max_size=30),
    rates=st.tuples(st.floats(5, 240), st.floats(1, 240)),
    dropped=st.sets(st.integers(1, 100)),
)
def test_presses_and_counts_are_conserved_at_any_two_rates(taps, moves, rates, dropped):
    log = collecting.InputLog("inputs.jsonl")
    for place, (start_us, length_us) in enumerate(taps):
        log.down(start_us, f"k{place}")
        log.up(start_us + length_us, f"k{place}")
    for time_us, counts in moves:
        log.mouse(time_us, [counts, 1])
    rows = pl.concat(collecting.input_pieces(log.stored(0, 3_000_000).rows)).to_arrow()
    frames_us = np.array(
        [us for k, us in enumerate(np.arange(0, 3e6, 1e6 / rates[0]).astype(int)) if k not in dropped]
    )
    # As windows choose them: the nearest frame, which at a higher rate comes several times.
    chosen_us = frames_us[np.abs(np.arange(0, 3e6, 1e6 / rates[1])[:, None] - frames_us).argmin(axis=1)]
    edges_us = np.append(chosen_us, 3_000_000)
    inputs = inputs_between(rows, edges_us, [f"k{place}" for place in range(len(taps))])
    assert inputs["presses"].sum(axis=0).tolist() == [1] * len(taps)
    assert inputs["presses"].argmax(axis=0).tolist() == [(edges_us <= us).sum() - 1 for us, _ in taps]
    assert (inputs["held"] >= (inputs["presses"] > 0)).all()
    assert inputs["mouse"].sum(axis=0).tolist() == [sum(counts for _, counts in moves), len(moves)]


@pytest.mark.parametrize(("fps", "frames"), [(16, 81), (60, 300), (7, 36), (120, 600)])
def test_a_window_loses_no_tap_and_no_count(captures, out, fps, frames):
    session(captures / "s")
    update(captures, out)
    dataset = open_dataset(out)
    inputs = dataset.windows(split=None, frames=frames, fps=fps, size=(8, 8))[0]["inputs"]
    assert totals(inputs, dataset.keys) == EXPECTED
    assert (inputs["known"].all(), inputs["wheel"].sum(), dataset.axes) == (True, -2, ["left_x"])
    if fps == 16:
        assert np.flatnonzero(inputs["held"][:, 1]).tolist() == list(range(16, 48))
        assert inputs["axes"][15:18, 0] == pytest.approx([0, 0.53, 1], abs=0.01)


def test_the_inputs_of_ticks_without_a_frame_count_and_other_sessions_are_unknown(captures, out):
    ticks = [
        {"timestamp_ms": time_ms(k, 120), "input": {"keys": ["e"] * (k % 8 == 1), "mouse": [1, 0]}}
        for k in range(400)
    ]
    make_capture(captures / "fast", states=ticks)
    make_capture(captures / "none")
    update(captures, out)
    fast, none = (
        window["inputs"] for window in open_dataset(out).windows(split=None, frames=90, fps=None, size=(8, 8))
    )
    assert totals(fast, ["e"]) == ({"e": 45}, [360, 0])
    assert (none["known"].any(), none["held"].shape) == (False, (90, 1))


def test_columns_of_keys(captures, out):
    numbered_video(captures / "s/video.mp4")
    step = pl.int_range(100)
    log = pl.select(pressed=pl.when(step < 10).then(pl.lit("W+LShift")), jump=step == 50, dx=1, dy=0)
    log.write_csv(captures / "s/log.csv")
    for fields, presses in [
        ({"input.keys": "pressed"}, {"shift": 1, "w": 1}),
        ({"input.keys.space": "jump"}, {"space": 1}),
    ]:
        describe(captures / "s/session.json", log="log.csv", fields=fields | {"input.mouse": ["dx", "dy"]})
        update(captures, out)
        dataset = open_dataset(out)
        assert totals(dataset.windows(split=None, frames=100, fps=None)[0]["inputs"], dataset.keys) == (
            presses,
            [100, 0],
        )


def test_segments_captions_and_statistics_come_from_the_keys(captures, out):
    session(captures / "s")
    update(captures, out)
    captions = table(out, "segment_captions")
    assert captions["first_tick"].to_list() == [0, 60, 180]
    assert "moves forward" in captions["caption"][1]
    inputs = document(out, "statistics/statistics.json")["inputs"]
    assert inputs["keys"][0] == {"name": "w", "share": pytest.approx(120 / 330, abs=0.001)}
    assert inputs["mouse_speed"]["median"] == pytest.approx(5**0.5 * 60, rel=0.05)


def test_exports_the_benchmark_and_previews_carry_them(captures, out, tmp_path):
    session(captures / "a")
    session(captures / "b", first=1)
    update(captures, out, {"bench": {"pinned_splits": {"a": "train", "b": "test"}}})
    for command in ("export clips --size 72x128", "export release", "bench inputs --size 72x128"):
        assert (done := wildworld(*command.split(), "--out", out)).status == 0, done.stderr
    clip = np.load(out / "clips" / document(out, "clips/metadata.json")[0]["inputs_file_path"])
    assert totals(clip, clip["key_names"]) == EXPECTED
    assert not [
        name for name in json.dumps(document(out, "clips/normalisation.json")).split('"') if "input" in name
    ]
    (benchmark,) = (np.load(path) for path in out.glob("bench*/**/inputs.npz"))
    assert totals(benchmark, benchmark["key_names"])[0]["w"] == 1

    update(out / "release", tmp_path / "again")
    again = open_dataset(tmp_path / "again")
    assert totals(again.windows(split=None, size=(8, 8))[0]["inputs"], again.keys) == EXPECTED

    assert wildworld("preview", "a-0000000", "--out", out, "--to", tmp_path / "p.mp4").status == 0
    with av.open(tmp_path / "p.mp4") as video:
        pictures = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    still, running = ((np.abs(pictures[k] - [255, 205, 90]).max(axis=2) < 30).sum() for k in (320, 100))
    assert still + 200 < running


def test_inputs_in_both_places_get_a_warning(captures, out):
    session(captures / "s")
    write_log(captures / "s/log.jsonl", [{"input": {"keys": ["q"]}}] * 330)
    describe(captures / "s/session.json", fps=60, log="log.jsonl", inputs="inputs.jsonl")
    assert "only those of inputs.jsonl are used" in update(captures, out)["s"].warnings[0]


def test_an_event_file_has_a_limit(monkeypatch):
    monkeypatch.setattr(collecting, "MAX_EVENTS", 1000)
    with pytest.raises(LimitError, match="1,000 input events"):
        read_events(io.BytesIO(b'{"timestamp_ms": 1, "mouse": [1, 1]}\n' * 100_000), "inputs.jsonl")


def test_every_recorder_gives_a_key_one_name():
    spellings = {
        "w": ["W", "KeyW", "key.keyboard.w"],
        "shift": ["LShift", "key.keyboard.left.shift", "Key.shift_r"],
    }
    spellings |= {
        "up": ["ArrowUp"],
        "ctrl": ["ControlLeft"],
        "space": [" ", "Key.space"],
        "mouse_left": ["LMB"],
    }
    assert {name: set(map(key_name, given)) for name, given in spellings.items()} == {
        n: {n} for n in spellings
    }
