"""`wildworld run` against its targets: `python -m benchmarks.run [CASE ...]`."""

import json
import sys

from benchmarks import footage
from benchmarks.measuring import cost_of, costs_in_turns, report, run_cases, work_folder
from tests.support.captures import make_capture
from tests.support.commands import WILDWORLD


def _run_command(work, *options):
    return (WILDWORLD, "run", work / "captures", "--out", work / "out", *options)


def _keeping_copies(work, **filters):
    """These sessions are all one recording."""
    (work / "thresholds.yaml").write_text(json.dumps({"filters": {"min_copy_seconds": None, **filters}}))
    return "--thresholds", work / "thresholds.yaml"


def _run(work, *options):
    return cost_of(*_run_command(work, *options))


def _baseline(work, name):
    return (sys.executable, "-m", "benchmarks.baselines", name, work / "captures")


def _against_decoding(what, seconds, copies, session=footage.session):
    with work_folder() as work:
        footage.capture_root(work / "captures", session(seconds), copies)
        options = _keeping_copies(work) if copies > 1 else ()
        decode, run = costs_in_turns(_baseline(work, "decode"), _run_command(work, *options))
        kept = json.loads((work / "out/statistics/statistics.json").read_text())["kept_frames"]
    assert kept == seconds * footage.FPS * copies, kept
    print(f"{what}: decoding {decode}, run {run}, {kept / run.wall_s:.0f} frames/s")
    return report(f"{what}, run / bare decode", run.wall_s / decode.wall_s, at_most=1.15)


def long():
    return _against_decoding("one session of ten minutes", 600, 1)


def short():
    return _against_decoding("ten sessions of one minute", 60, 10)


def indexed():
    return _against_decoding("ten minutes by index, with a 1,000 Hz mouse", 600, 1, footage.indexed_session)


def mouse_memory():
    with work_folder() as work:
        footage.capture_root(work / "captures", footage.indexed_session(3600, footage.SIZE_SMALL, fps=60))
        print(cost := _run(work))
    return report("an hour at 60 fps with a 1,000 Hz mouse, peak GB", cost.peak_gb, at_most=1)


def plain():
    with work_folder() as work:
        footage.capture_root(work / "captures", footage.session(30))
        decode, script, run = costs_in_turns(
            _baseline(work, "decode"), _baseline(work, "plain"), _run_command(work)
        )
    print(f"30 s: decoding {decode}, plain script {script}, run {run}")
    report("plain script / bare decode", script.wall_s / decode.wall_s)
    return report("run / plain script", run.wall_s / script.wall_s)


def memory():
    costs = {}
    for minutes in (6, 60):
        with work_folder() as work:
            footage.capture_root(work / "captures", footage.session(minutes * 60, footage.SIZE_SMALL))
            # Held out, so that the benchmark's clips are worked out too.
            (work / "thresholds.yaml").write_text("bench: {test_share: 1}")
            costs[minutes] = _run(work, "--thresholds", work / "thresholds.yaml")
    print(costs)
    small = report("one hour with five skeletons, peak GB", costs[60].peak_gb, at_most=1.5)
    return report("60 minutes / 6 minutes", costs[60].wall_s / costs[6].wall_s, at_most=11) and small


def refilter(sessions=200):
    """The worst case: the change alters every session's result, so everything downstream runs too."""
    with work_folder() as work:
        footage.capture_root(
            work / "captures", make_capture(work / "source", 300, dark=range(90, 110)), sessions
        )
        _run(work, *_keeping_copies(work))
        cost = _run(work, *_keeping_copies(work, min_luma=1))
        assert json.loads((work / "out/statistics/statistics.json").read_text())["kept_samples"] == sessions
    return report(f"re-filtering {sessions} sessions, CPU seconds each", cost.cpu_s / sessions, at_most=0.5)


if __name__ == "__main__":
    run_cases(long, short, indexed, plain, memory, mouse_memory, refilter)
