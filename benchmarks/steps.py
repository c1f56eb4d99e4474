"""Reading a log of a million steps: `python -m benchmarks.steps`."""

import sys

import polars as pl

from benchmarks import footage
from benchmarks.measuring import cost_of, report, work_folder
from tests.support.captures import numbered_picture, write_video
from tests.support.recordings import describe
from tests.support.steps import BUTTONS, FIELDS, actions, step_rows, write_rows

STEPS = 1_000_000 // footage.LOOP_FRAMES * footage.LOOP_FRAMES + footage.LOOP_FRAMES
CASES = (
    ("parquet", "id"),
    ("parquet", "keys"),
    ("parquet", "axes"),
    ("csv", "keys"),
    ("csv", "axes"),
    ("jsonl", "keys"),
)
# The whole stage, to its stored tables, in a process of its own.
READ = """
import sys
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.curation.read_log import READ_LOG
from wildworld_assets.engine.stage import Writes
from wildworld_assets.pipeline import open_project
from wildworld_assets.sources.finding import capture_at
project = open_project(sys.argv[1], sys.argv[2], resolve_thresholds({}))
session = project.session(capture_at(project.captures, "play"))
READ_LOG.compute(session, Writes(session, READ_LOG.own_fingerprint(session)))
"""


def cost_of_reading(work, form, kind):
    """Random actions are the worst case: nearly every step changes what is held."""
    rows, log = step_rows(actions(kind, STEPS), ends=range(999, STEPS, 1000)), f"steps.{form}"
    fields = FIELDS
    if form == "csv":
        rows = rows.with_columns(pl.col("a").arr.to_struct(BUTTONS)).unnest("a")
        fields = FIELDS | {"action": BUTTONS}
    write_rows(work / "captures/play" / log, rows)
    describe(work / "captures/play/session.json", log=log, fields=fields, action_names=BUTTONS)
    cost = cost_of(sys.executable, "-c", READ, work / "captures", work / "out")
    assert pl.read_parquet(work / "out/engine_states/play.parquet", columns="reward").equals(
        rows.select(reward="r")
    )
    return cost


def main():
    met = []
    with work_folder() as work:
        (work / "captures/play").mkdir(parents=True)
        pictures = (numbered_picture(step, size=(96, 16)) for step in range(footage.LOOP_FRAMES))
        loop = write_video(work / "loop.mp4", pictures, footage.FPS)
        footage.repeat_video(loop, work / "captures/play/video.mp4", STEPS // footage.LOOP_FRAMES)
        for form, kind in CASES:
            print(f"{kind} in {form}: {(cost := cost_of_reading(work, form, kind))}")
            met.append(report("  CPU seconds", cost.cpu_s, at_most=10))
            met.append(report("  peak GB", cost.peak_gb, at_most=1))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
