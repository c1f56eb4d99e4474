"""`wildworld inspect` on an hour of 720p: `python -m benchmarks.preflight`."""

import os
import sys

from benchmarks import footage
from benchmarks.measuring import cost_of, report, work_folder
from tests.support.commands import WILDWORLD

HOUR_S = 3600


def hour_of_720p(folder):
    """The clock is a small one: it cannot be a loop, and encoding an hour of it at 720p is slow."""
    folder.mkdir()
    small, loops = footage.session(HOUR_S, footage.SIZE_SMALL), HOUR_S * footage.FPS // footage.LOOP_FRAMES
    for name in ("session.json", "clock.mkv", "state.jsonl"):
        os.link(small / name, folder / name)
    footage.repeat_video(footage.rgb_loop(), folder / "rgb.mp4", loops)
    footage.repeat_video(footage.depth_loop(), folder / "depth.mkv", loops)
    os.sync()
    return folder


def main():
    with work_folder() as work:
        sessions = (footage.session(60), hour_of_720p(work / "hour"))
        minute, hour = (cost_of(WILDWORLD, "inspect", folder) for folder in sessions)
    print(f"a minute {minute}, an hour {hour}")
    return report("inspecting an hour / a minute", hour.wall_s / minute.wall_s, at_most=2)


if __name__ == "__main__":
    sys.exit(not main())
