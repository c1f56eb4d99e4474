"""Where people wait: `python -m benchmarks.waiting [idle] [first_run] [demo]`.

The baseline of the last two is the first release, from git's history.
"""

import os
import shutil
import subprocess
import sys

from benchmarks.measuring import cost_of, report, run_cases, work_folder
from tests.support.captures import make_capture
from tests.support.commands import REPOSITORY, WILDWORLD

FIRST_RELEASE = "0855d7f"


def _medians(*costs_of, repeats):
    """They take turns, so that a busy machine slows all alike. The first turn only compiles."""
    turns = [[cost() for cost in costs_of] for _ in range(repeats + 1)][1:]
    return [sorted(costs, key=lambda cost: cost.cpu_s)[repeats // 2] for costs in zip(*turns, strict=True)]


def _beside_the_first_release(work, *arguments, repeats):
    (old := work / "old").mkdir()
    archive = subprocess.run(
        ["git", "archive", FIRST_RELEASE], cwd=REPOSITORY, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)

    def cost_with(code):
        shutil.rmtree(work / "out", ignore_errors=True)
        return cost_of(
            WILDWORLD, *arguments, "--out", work / "out", env=os.environ | {"PYTHONPATH": str(code)}
        )

    before, now = _medians(lambda: cost_with(old), lambda: cost_with(REPOSITORY), repeats=repeats)
    print(f"{FIRST_RELEASE}: {before}; now: {now}")
    return before, now


def idle():
    with work_folder() as work:
        make_capture(work / "captures/s", 150)
        run, dagster = _medians(
            lambda: cost_of(WILDWORLD, "run", work / "captures", "--out", work / "out"),
            lambda: cost_of(sys.executable, "-c", "import dagster"),
            repeats=5,
        )
    print(f"a run with nothing to do: {run}; importing Dagster: {dagster}")
    return report("  their ratio in CPU", run.cpu_s / dagster.cpu_s, at_most=1.5)


def first_run():
    with work_folder() as work:
        make_capture(work / "captures/s", 150)
        before, now = _beside_the_first_release(work, "run", work / "captures", repeats=3)
    return report(
        "a first run of one short session, share of the CPU", now.cpu_s / before.cpu_s, at_most=0.67
    )


def demo():
    with work_folder() as work:
        before, now = _beside_the_first_release(work, "demo", repeats=1)
    return report("the demo, share of the time", now.wall_s / before.wall_s, at_most=0.4)


if __name__ == "__main__":
    run_cases(idle, first_run, demo)
