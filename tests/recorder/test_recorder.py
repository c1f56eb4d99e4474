import json
import threading
import time

import numpy as np
import pytest

from tests.recorder import reading
from tests.recorder.reading import SESSION_FILES, depth_of, rgb_of
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.recorder import Description, Encoders, Recorder
from wildworld_assets.recorder.streams import Streams
from wildworld_assets.sources.description import parse_session_spec


def record(recorder, numbers):
    accepted = []
    for number in numbers:
        recorder.tick({"number": number})
        accepted.append(recorder.frame(rgb_of(number), depth_of(number)))
    return accepted


@pytest.fixture
def encoder_gate(monkeypatch):
    """Holds the encoder up until it is set."""
    gate, write = threading.Event(), Streams.write
    monkeypatch.setattr(Streams, "write", lambda *arguments: gate.wait(30) and write(*arguments))
    return gate


def test_a_session_has_each_frame_with_its_depth_and_stamp(tmp_path):
    folder = tmp_path / "chasse à 12:30"
    description = Description(game="dunes", depth_scale=0.5, names={"monster": {21: "lézard"}})
    with Recorder(folder, fps=30, description=description) as recorder:
        record(recorder, range(40))
        assert not (folder / "session.json").exists()

    assert reading.file_names(folder) == SESSION_FILES
    assert reading.shown_numbers(folder) == list(range(40))
    reading.assert_frames_show_their_ticks(folder)
    np.testing.assert_allclose(np.diff(reading.tick_times_us(folder)), 33_333, atol=2)
    spec = parse_session_spec((folder / "session.json").read_bytes())
    assert (spec.game, spec.fps, spec.depth.scale) == ("dunes", 30, 0.5)
    assert spec.names.of("monster", 21) == "lézard"


def test_depth_is_optional(tmp_path):
    with Recorder(tmp_path, fps=30) as recorder:
        recorder.tick({})
        recorder.frame(rgb_of(0))
    assert reading.file_names(tmp_path) == SESSION_FILES - {"depth.mkv"}
    assert parse_session_spec((tmp_path / "session.json").read_bytes()).depth is None


def test_the_game_may_reuse_its_buffers_and_its_state(tmp_path, encoder_gate):
    rgb, depth, state = rgb_of(0), depth_of(0), {"npc": {}}
    with Recorder(tmp_path, fps=30) as recorder:
        for number in range(5):
            rgb[:], depth[:], state["npc"]["hp"] = rgb_of(number), depth_of(number), number
            recorder.tick(state)
            recorder.frame(rgb, depth)
        encoder_gate.set()
    assert reading.shown_numbers(tmp_path) == [line["npc"]["hp"] for line in reading.log(tmp_path)]
    assert reading.shown_numbers(tmp_path) == list(range(5))
    reading.assert_frames_show_their_ticks(tmp_path)


def test_arrays_may_be_views_in_any_order(tmp_path):
    with Recorder(tmp_path, fps=30) as recorder:
        recorder.tick({"pos": np.arange(6.0)[::2], "hp": np.int16(7), "sp": float("nan")})
        recorder.frame(np.asfortranarray(rgb_of(5))[::-1], np.asfortranarray(depth_of(5)))
    assert reading.shown_numbers(tmp_path) == [5]
    np.testing.assert_array_equal(reading.pictures(tmp_path / "depth.mkv"), [depth_of(5)])
    assert reading.log(tmp_path)[0].items() > {"pos": [0, 2, 4], "hp": 7, "sp": None}.items()


def test_the_games_own_times_are_used(tmp_path):
    with Recorder(tmp_path, fps=30) as recorder:
        for timestamp_ms in (1000, 1016.125, 1033):
            recorder.tick({"timestamp_ms": timestamp_ms})
        recorder.frame(rgb_of(1), timestamp_ms=1016.125)
        recorder.frame(rgb_of(2))
    assert reading.stamps_us(tmp_path) == [1_016_125, 1_033_000]


def test_a_live_game_drops_frames_and_counts_them_but_keeps_every_tick(tmp_path, encoder_gate):
    before_ms = time.time() * 1000
    with Recorder(tmp_path, fps=1, live=True, queue_frames=4) as recorder:
        accepted = record(recorder, range(20))
        encoder_gate.set()

    assert sum(accepted) in (4, 5)  # the queue's, and perhaps one that the encoder had taken
    assert reading.shown_numbers(tmp_path) == np.flatnonzero(accepted).tolist()
    reading.assert_frames_show_their_ticks(tmp_path)
    dropped = json.loads((tmp_path / "session.json").read_text())["dropped_frames"]
    assert dropped == recorder.dropped_frames == 20 - sum(accepted)
    times_ms = [state["timestamp_ms"] for state in reading.log(tmp_path)]
    assert len(times_ms) == 20
    assert before_ms - 1 <= times_ms[0] <= times_ms[-1] <= time.time() * 1000 + 1


def test_an_offline_game_waits_for_the_encoder(tmp_path, encoder_gate):
    with Recorder(tmp_path, fps=30, queue_frames=2) as recorder:
        game = threading.Thread(target=record, args=(recorder, range(12)))
        game.start()
        game.join(0.2)
        frames_while_held = recorder.frames
        encoder_gate.set()
        game.join()
    assert frames_while_held <= 3
    assert reading.shown_numbers(tmp_path) == list(range(12))


def play_and_fail(recorder):
    with recorder:
        record(recorder, range(7))
        raise KeyError("the game's own")


def test_an_error_of_the_game_keeps_the_session(tmp_path):
    with pytest.raises(KeyError, match="the game's own"):
        play_and_fail(Recorder(tmp_path, fps=30))
    assert reading.file_names(tmp_path) == SESSION_FILES
    assert reading.shown_numbers(tmp_path) == list(range(7))


def test_an_error_of_the_encoder_reaches_the_game_and_nothing_is_published(tmp_path, monkeypatch):
    def fail(*arguments):
        raise StorageError("No space left")

    monkeypatch.setattr(Streams, "write", fail)
    with (
        pytest.raises(StorageError, match="No space"),
        Recorder(tmp_path, fps=30, queue_frames=1) as recorder,
    ):
        record(recorder, range(1000))
    assert recorder.frames < 5
    assert not (tmp_path / "session.json").exists()


def test_the_encoder_is_a_setting(tmp_path):
    with Recorder(tmp_path, fps=30, encoders=Encoders("libx264", {"bf": "0"}, depth="ffv1")) as recorder:
        record(recorder, range(3))
    assert b"avc1" in (tmp_path / "rgb.mp4").read_bytes()
    assert b"FFV1" in (tmp_path / "depth.mkv").read_bytes()
    reading.assert_frames_show_their_ticks(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fps": 0}, "fps is 0"),
        ({"fps": float("nan")}, "fps is nan"),
        ({"queue_frames": 0}, "queue_frames"),
        ({"encoders": Encoders(rgb="h265")}, "'h265'"),
        ({"encoders": Encoders(depth="libx264")}, "exact"),
        ({"description": Description(view="top")}, "view is 'top'"),
        ({"description": Description(depth_scale=-1)}, "depth.scale"),
    ],
)
def test_wrong_settings_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        Recorder(tmp_path / "new", **{"fps": 30} | settings)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r: r.frame(rgb_of(0)), "no depth, but the session's first"),
        (lambda r: r.frame(rgb_of(0)[:32], depth_of(0)[:32]), "but the session's first"),
        (lambda r: r.frame(rgb_of(0), depth_of(0), clock=depth_of(0)), "clock pane"),
        (lambda r: r.tick({"timestamp_ms": time.time_ns()}), "Give milliseconds"),
        (lambda r: r.tick({"timestamp_ms": "noon"}), "Give milliseconds"),
        (lambda r: r.tick({"npc": object()}), "Tick 2: .*object"),
    ],
)
def test_a_wrong_call_is_refused_and_harms_nothing(tmp_path, mistake, message):
    with Recorder(tmp_path, fps=30) as recorder:
        record(recorder, range(2))
        with pytest.raises(UsageError, match=message):
            mistake(recorder)
        record(recorder, range(2, 4))
    assert reading.shown_numbers(tmp_path) == list(range(4))
    reading.assert_frames_show_their_ticks(tmp_path)


@pytest.mark.parametrize(
    ("rgb", "depth", "timestamp_ms", "message"),
    [
        (rgb_of(0), None, None, "before any tick"),
        (rgb_of(0) / 255, None, 1, "RGB must be uint8"),
        (rgb_of(0).transpose(2, 0, 1), None, 1, "RGB must be uint8"),
        (rgb_of(0)[:8], None, 1, "16 to 8,192"),
        (rgb_of(0), depth_of(0).T, 1, "Depth must have the shape"),
        (rgb_of(0), depth_of(0).astype("int64"), 1, "int64"),
    ],
)
def test_a_wrong_first_frame_leaves_the_folder_empty(tmp_path, rgb, depth, timestamp_ms, message):
    with pytest.raises(UsageError, match=message), Recorder(tmp_path, fps=30) as recorder:
        recorder.frame(rgb, depth, timestamp_ms=timestamp_ms)
    assert reading.file_names(tmp_path) == set()


def test_a_session_needs_a_frame(tmp_path):
    with pytest.raises(UsageError, match="a tick and a frame"), Recorder(tmp_path, fps=30) as recorder:
        recorder.tick({})
    with pytest.raises(UsageError, match="closed"):
        recorder.tick({})
    assert reading.file_names(tmp_path) == {"state.jsonl"}


def test_nothing_is_written_over(tmp_path):
    (tmp_path / "rgb.mp4").write_text("mine")
    with pytest.raises(UsageError, match="not empty"):
        Recorder(tmp_path, fps=30)
    with pytest.raises(StorageError, match="Cannot write to"):
        Recorder(tmp_path / "rgb.mp4", fps=30)
    assert reading.file_names(tmp_path) == {"rgb.mp4"}
    assert (tmp_path / "rgb.mp4").read_text() == "mine"
