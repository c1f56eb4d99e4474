"""What a run is compared with: `python -m benchmarks.baselines decode|plain CAPTURES`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av


def decode(root):
    """Only decoding, with every core kept busy: files side by side, and frame threads if there are few."""
    sessions = sorted(root.iterdir())
    cores = len(os.sched_getaffinity(0))
    # As many as the scan uses: one per core leaves a quarter of the time idle, which would flatter the run.
    threads = 1 if len(sessions) >= cores else min(16, 6 * cores)

    def drain(path):
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            stream.thread_type, stream.thread_count = "AUTO", threads
            return sum(1 for _ in container.decode(stream))

    with ThreadPoolExecutor(cores) as pool:
        paths = [folder / name for name in ("rgb.mp4", "clock.mkv") for folder in sessions]
        print(sum(pool.map(drain, filter(Path.exists, paths))))


def plain(root):
    """The script that one would write first."""
    import cv2

    detector = cv2.QRCodeDetector()
    for folder in sorted(root.iterdir()):
        rgb, clock = cv2.VideoCapture(str(folder / "rgb.mp4")), cv2.VideoCapture(str(folder / "clock.mkv"))
        while (picture := rgb.read()[1]) is not None and (pane := clock.read()[1]) is not None:
            print(cv2.cvtColor(picture, cv2.COLOR_BGR2YUV)[..., 0].mean(), detector.detectAndDecode(pane)[0])


if __name__ == "__main__":
    {"decode": decode, "plain": plain}[sys.argv[1]](Path(sys.argv[2]))
