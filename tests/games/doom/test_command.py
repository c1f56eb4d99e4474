import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

from tests.recorder import reading
from tests.support.commands import WILDWORLD, wildworld
from tests.support.servers import wait_for


def record_doom(*options):
    small = ["--to", "captures", "--seconds", "0.2", "--size", "320x180"]
    return wildworld("record", "doom", *small, *options)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_leaves_sessions_and_nothing_else(tmp_path, tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    record_doom("--seed", "8", "--view", "first_person")
    first = tmp_path / "captures" / "doom-0008"
    log = reading.log(first)

    assert "doom-0008: there already" in record_doom("--seed", "8", "--sessions", "2").stdout
    assert reading.log(first) == log
    assert reading.file_names(tmp_path) == {"captures"}
    assert reading.file_names(tmp_path / "captures") == {"doom-0008", "doom-0009"}
    assert reading.file_names(first) == reading.SESSION_FILES
    assert reading.file_names(scratch) == set()
    assert not [child for child in psutil.Process().children() if "vizdoom" in child.name()]
    assert json.loads((first / "session.json").read_text())["view"] == "first_person"
    assert reading.stamps_us(first) == reading.tick_times_us(first)
    assert len(log) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seconds", "0"], "--seconds is 0"),
        (["--seconds", "nan"], "--seconds is nan"),
        (["--to", "s3://bucket/captures"], "local folder"),
        (["--encoder", "h265"], "'h265'"),
    ],
)
def test_wrong_options_change_nothing(tmp_path, options, message):
    finished = record_doom(*options)
    assert finished.status == 2
    assert message in finished.stderr
    assert reading.file_names(tmp_path) == set()


def test_a_plain_install_is_told_which_extra_to_add(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    assert "--extra doom" in record_doom().stderr
    assert reading.file_names(tmp_path) == set()


@pytest.mark.slow
def test_being_told_to_stop_leaves_a_whole_session_and_no_engine(tmp_path):
    folder = tmp_path / "doom-0000"
    with subprocess.Popen([WILDWORLD, "record", "doom", "--to", tmp_path, "--size", "320x180"]) as command:
        while command.poll() is None and not (folder / "rgb.mp4").exists():
            time.sleep(0.1)
        engines = psutil.Process(command.pid).children()
        command.terminate()
        try:
            command.wait(120)
        finally:
            command.kill()
    assert len(engines) == 1
    assert not psutil.wait_procs(engines, timeout=10)[1]
    assert reading.file_names(folder) == reading.SESSION_FILES


@pytest.mark.slow
def test_being_killed_leaves_no_engine(tmp_path):
    with subprocess.Popen([WILDWORLD, "record", "doom", "--to", tmp_path, "--size", "320x180"]) as command:
        while command.poll() is None and not (tmp_path / "doom-0000/rgb.mp4").exists():
            time.sleep(0.1)
        [engine] = psutil.Process(command.pid).children()
        command.kill()
    try:
        wait_for(
            lambda: not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE, "the engine's end", 20
        )
    finally:
        with suppress(psutil.NoSuchProcess):
            engine.kill()
