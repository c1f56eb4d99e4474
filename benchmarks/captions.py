"""Segment captions against a server that takes a second a call: `python -m benchmarks.captions`."""

import json
import os
import re
import sys
import time
from pathlib import Path

from benchmarks import footage
from benchmarks.measuring import cost_of, report, work_folder
from tests.support.commands import WILDWORLD, table
from tests.support.model_server import ModelServer
from wildworld_assets.captions.stages import CAPTION_SEGMENTS
from wildworld_assets.config.thresholds import load_thresholds
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.engine.stage import Writes
from wildworld_assets.pipeline import open_project
from wildworld_assets.sources.finding import capture_at

IN_FLIGHT, CALL_S = 32, 1


def caption_segments(work):
    """The whole stage, from reading its tables to writing its own, in a process that does nothing else."""
    project = open_project(work / "captures", work / "out", load_thresholds())
    session = CuratedSession(project, capture_at(project.captures, "hunt-0000"))
    session.threads = project.jobs
    started = time.perf_counter()
    CAPTION_SEGMENTS.compute(session, Writes(session, {}))
    seconds = time.perf_counter() - started
    # Not ru_maxrss, which starts from the parent's.
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    (work / "figures.json").write_text(json.dumps([seconds, int(peak_kb) * 1024 / 1e9]))


def stage_figures(work, environment):
    cost_of(sys.executable, "-m", "benchmarks.captions", work, env=environment)
    return json.loads((work / "figures.json").read_text())


def measure(minutes):
    """The share of the ideal rate, and the peak memory in GB."""
    with work_folder() as work, ModelServer(delay_s=CALL_S) as server:
        footage.capture_root(work / "captures", footage.session(60 * minutes, footage.SIZE_SMALL))
        plain = {name: value for name, value in os.environ.items() if not name.startswith("WILDWORLD_")}
        cost_of(WILDWORLD, "run", work / "captures", "--out", work / "out", env=plain)
        seconds, model_gb = stage_figures(work, plain | server.environment("CAPTION", concurrency=IN_FLIGHT))
        captions = table(work / "out", "segment_captions")
    assert captions["caption"].count() == len(server.calls) == captions.height
    assert server.most_in_flight <= IN_FLIGHT
    print(
        f"{minutes} minutes: {len(server.calls)} calls in {seconds:.1f} s, peak {model_gb:.3f} GB", flush=True
    )
    return len(server.calls) * CALL_S / IN_FLIGHT / seconds, model_gb


def main():
    (_, short_gb), (share, long_gb) = measure(6), measure(60)
    met = [
        report("an hour's segments, rate / ideal rate", share, at_least=0.9),
        report("peak memory, an hour / six minutes", long_gb / short_gb, at_most=1.1),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(caption_segments(Path(sys.argv[1])) if sys.argv[1:] else main())
