import shutil
import subprocess
import sys

import pytest

from tests.recorder import reading
from tests.recorder.reading import SESSION_FILES, rgb_of
from tests.support.commands import REPOSITORY, table, update, wildworld
from wildworld_assets.errors import CaptureError, UsageError
from wildworld_assets.recorder import Recorder, finish_recording
from wildworld_assets.sources.description import parse_session_spec

GAME = """
import sys
from tests.recorder.reading import depth_of, rgb_of
from wildworld_assets.recorder import Recorder

with Recorder(sys.argv[1], fps=30, queue_frames=2) as recorder:
    for number in range(4096):
        recorder.tick({"number": number})
        recorder.frame(rgb_of(number), depth_of(number))
        if number == 130:
            print(flush=True)
"""


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    command = [sys.executable, "-c", GAME, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=REPOSITORY) as game:
        game.stdout.readline()
        game.kill()
    return folder


@pytest.fixture
def crashed(killed, captures):
    return shutil.copytree(killed, captures / "crashed")


def assert_sound(folder, frames):
    assert reading.file_names(folder) == SESSION_FILES
    assert parse_session_spec((folder / "session.json").read_bytes()).fps == 30
    assert reading.shown_numbers(folder) == list(range(frames))
    reading.assert_frames_show_their_ticks(folder)


def test_one_command_finishes_a_killed_recording_and_under_two_seconds_are_lost(crashed, captures, out):
    assert not (crashed / "session.json").exists()
    result = wildworld("record", "finish", crashed)
    frames = len(reading.shown_numbers(crashed))
    assert f"finished with {frames} frames" in result.stdout
    assert frames > 130 - 60
    assert_sound(crashed, frames)
    assert update(captures, out)["crashed"].status == "ok"
    assert table(out, "aligned_samples").select("tick", "frame").rows() == [(n, n) for n in range(frames)]


@pytest.mark.parametrize("name", ["rgb.mp4", "depth.mkv", "clock.mkv"])
def test_files_torn_in_mid_write_are_cut_to_what_all_have(crashed, name):
    content = (crashed / name).read_bytes()
    (crashed / name).write_bytes(content[: len(content) * 2 // 3])
    with (crashed / "state.jsonl").open("ab") as log:
        log.write(b'{"number": 9\0\0\0')
    frames = finish_recording(crashed)
    assert frames >= 30
    assert_sound(crashed, frames)


def test_a_crash_before_the_first_frame_is_explained_and_changes_nothing(crashed):
    (crashed / "depth.mkv").unlink()
    rgb = (crashed / "rgb.mp4").read_bytes()
    with pytest.raises(CaptureError, match="stopped before a whole frame"):
        finish_recording(crashed)
    assert (crashed / "rgb.mp4").read_bytes() == rgb
    assert not (crashed / "session.json").exists()


def test_a_new_recorder_names_the_command(crashed):
    with pytest.raises(UsageError, match="wildworld record finish"):
        Recorder(crashed, fps=30)


def test_running_and_finished_recordings_are_left_alone(tmp_path):
    with Recorder(tmp_path, fps=30) as recorder:
        recorder.tick({})
        recorder.frame(rgb_of(0))
        with pytest.raises(UsageError, match="still being recorded"):
            finish_recording(tmp_path)
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(UsageError, match="no unfinished recording"):
            finish_recording(folder)
    assert reading.shown_numbers(tmp_path) == [0]
