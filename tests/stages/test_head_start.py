import shutil
import threading
import time
from collections import Counter

import pytest

from tests.support.captures import make_capture
from tests.support.commands import assert_same_tables, table, update, wildworld
from wildworld_assets.capture import streams
from wildworld_assets.capture.meters import ScanStoppedError
from wildworld_assets.capture.root import list_captures
from wildworld_assets.cli.progress import ProgressBars
from wildworld_assets.errors import CaptureError
from wildworld_assets.stages.batch import Batch
from wildworld_assets.stages.graph import ROUTINE_STEPS
from wildworld_assets.stages.head_start import head_start
from wildworld_assets.stages.project import open_project
from wildworld_assets.thresholds import resolve_thresholds


def project_of(captures, out, jobs=2, **options):
    project = open_project(captures, out, resolve_thresholds(None), jobs=jobs, **options)
    return project, list_captures(project.captures)


def scan_until_stopped(meter):
    """Stands for a long video."""
    meter.start(None)
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        meter._progress.advance(0)
        time.sleep(0.005)


def test_a_command_decodes_each_video_once_and_gives_the_same_tables(captures, out, tmp_path, monkeypatch):
    for name, ticks in [("a", 90), ("b", 100), ("c", 110)]:
        make_capture(captures / name, ticks)
    update(captures, tmp_path / "reference")
    decoded, scan_frames = [], streams.scan_frames

    def counting(path, *arguments, **options):
        decoded.append(path)
        return scan_frames(path, *arguments, **options)

    monkeypatch.setattr(streams, "scan_frames", counting)
    assert wildworld("run", captures, "--out", out, "--jobs", 2).status == 0
    assert list(Counter(decoded).values()) == [1] * 6
    assert_same_tables(out, tmp_path / "reference")


def test_only_the_largest_new_sessions_are_started(captures, out):
    make_capture(captures / "scanned", 30)
    (make_capture(captures / "failed", 30) / "rgb.mp4").write_text("torn")
    update(captures, out)
    for name, ticks in [("small", 3), ("middling", 10), ("large", 20)]:
        make_capture(captures / name, ticks)
    (captures / "waiting").mkdir()
    for jobs, started in [(1, []), (2, ["large", "middling"]), (8, ["large", "middling", "small"])]:
        project, found = project_of(captures, out, jobs)
        with head_start(project, found):
            assert list(project.observer.early_scans) == started


def test_a_capture_replaced_after_its_scan_began_is_scanned_again(captures, out):
    make_capture(captures / "s", 10)
    project, found = project_of(captures, out)
    with head_start(project, found):
        assert project.observer.early_scans["s"].result_for(found["s"], lambda: None).frames.height == 10
        shutil.rmtree(captures / "s")
        make_capture(captures / "s", 20)
        list(Batch(project, ["s"], ROUTINE_STEPS).run())
    assert table(out, "frame_luma").height == 20


def test_no_scan_outlives_a_command_that_fails(captures, out, monkeypatch):
    make_capture(captures / "s", 3)
    endings, under_way = [], threading.Barrier(3)

    def endless(_path, meter, **_):
        under_way.wait(20)
        with pytest.raises(ScanStoppedError):
            scan_until_stopped(meter)
        endings.append("stopped")
        raise ScanStoppedError

    def interrupted():
        # With bars, which know no session until its frames are expected.
        with ProgressBars() as bars, head_start(*project_of(captures, out, observer=bars)):
            under_way.wait(20)
            raise KeyboardInterrupt

    monkeypatch.setattr(streams, "scan_frames", endless)
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert endings == ["stopped"] * 2
    assert not out.exists() or not list(out.iterdir())


def test_the_clock_may_advance_before_the_pictures_are_counted(captures, out, monkeypatch):
    make_capture(captures / "s", 10)
    clock_done, scan_frames = threading.Event(), streams.scan_frames

    def clock_first(path, *arguments, name, **options):
        assert name == "clock.mkv" or clock_done.wait(20)
        try:
            return scan_frames(path, *arguments, name=name, **options)
        finally:
            clock_done.set()

    monkeypatch.setattr(streams, "scan_frames", clock_first)
    with ProgressBars() as bars:
        project, found = project_of(captures, out, observer=bars)
        with head_start(project, found):
            assert bars.early_scans["s"].result_for(found["s"], lambda: None).frames.height == 10


@pytest.mark.parametrize("broken", ["rgb.mp4", "clock.mkv"])
def test_a_broken_video_stops_the_decoding_of_the_other(captures, out, monkeypatch, broken):
    make_capture(captures / "s", 3)
    ran_to_the_end = []

    def scan(_path, meter, *, name, **_):
        if name == broken:
            raise CaptureError(f"{name} will not open")
        scan_until_stopped(meter)
        ran_to_the_end.append(name)

    monkeypatch.setattr(streams, "scan_frames", scan)
    assert f"{broken} will not open" in update(captures, out)["s"].error
    assert not ran_to_the_end


def test_a_broken_log_stops_the_decoding(captures, out, monkeypatch):
    (make_capture(captures / "s", 3) / "state.jsonl").write_text("not a log\n")
    ran_to_the_end = []

    def scan(_path, meter, *, name, **_):
        scan_until_stopped(meter)
        ran_to_the_end.append(name)

    monkeypatch.setattr(streams, "scan_frames", scan)
    assert "state.jsonl" in update(captures, out)["s"].error
    assert not ran_to_the_end
