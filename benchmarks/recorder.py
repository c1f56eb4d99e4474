"""What `tick` and `frame` cost the game's thread at 720p, and how many frames each encoder drops.

python -m benchmarks.recorder [--seconds 15] [--encoder hevc_nvenc]
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import closing
from itertools import cycle, islice

import numpy as np

from wildworld_assets.games.doom import Doom
from wildworld_assets.recorder import Encoders, Recorder, Step

FPS = 30
TARGET_MS = 2.0
SETUPS = {
    "libx265, depth libx265": Encoders(),
    "libx264 ultrafast, depth ffv1": Encoders("libx264", {"preset": "ultrafast"}, depth="ffv1"),
}


def real_gameplay() -> list[Step]:
    """Two seconds of Doom, forwards and then backwards so that they loop without a cut."""
    with closing(Doom(1, size=(720, 1280)).play()) as steps:
        forwards = list(islice(steps, 30, 30 + 2 * FPS))
    return forwards + forwards[-2:0:-1]


def record_live(steps: list[Step], encoders: Encoders, seconds: float) -> tuple[list[float], float]:
    """Milliseconds of wall time for each accepted frame with its tick, and the share of frames dropped."""
    accepted_ms = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Recorder(folder, fps=FPS, live=True, encoders=encoders) as rec,
    ):
        start = time.perf_counter()
        for number, step in enumerate(islice(cycle(steps), round(seconds * FPS))):
            time.sleep(max(0, start + number / FPS - time.perf_counter()))
            before = time.perf_counter()
            rec.tick(step.state)
            if rec.frame(step.rgb, step.depth):
                accepted_ms.append((time.perf_counter() - before) * 1000)
    return accepted_ms, rec.dropped_frames / rec.ticks


def bare_copy_ms(steps: list[Step]) -> float:
    """The least that a recorder can cost: taking its own copy of the pixels."""
    rgb, depth = np.array(steps[0].rgb), np.array(steps[0].depth)
    before = time.perf_counter()
    for step in steps:
        rgb[:], depth[:] = step.rgb, step.depth
    return (time.perf_counter() - before) * 1000 / len(steps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--encoder", help="measure this RGB encoder alone, with depth as FFV1")
    arguments = parser.parse_args()
    setups = {arguments.encoder: Encoders(arguments.encoder, depth="ffv1")} if arguments.encoder else SETUPS
    steps = real_gameplay()
    copy_ms = bare_copy_ms(steps)
    print(f"720p at {FPS} fps on {os.cpu_count()} cores. A bare copy of a frame takes {copy_ms:.2f} ms.")
    print(f"{'encoders':32}  mean ms  median    p95    p99  × copy  dropped")
    means_ms = []
    for name, encoders in setups.items():
        accepted_ms, dropped = record_live(steps, encoders, arguments.seconds)
        means_ms.append(mean := np.mean(accepted_ms))
        median, p95, p99 = np.percentile(accepted_ms, [50, 95, 99])
        print(
            f"{name:32} {mean:8.2f} {median:7.2f} {p95:6.2f} {p99:6.2f} {mean / copy_ms:7.1f} {dropped:8.1%}"
        )
    met = max(means_ms) < TARGET_MS
    print(f"Target, a mean under {TARGET_MS:g} ms: {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
