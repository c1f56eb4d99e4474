"""Exporting a two-minute sample's RGB by splicing, beside encoding it in full: python -m benchmarks.export"""

import sys
import time
from dataclasses import replace
from functools import partial

import av
import xxhash

from benchmarks import footage
from benchmarks.measuring import report, work_folder
from wildworld_assets.engine.project import available_cores
from wildworld_assets.video.cutting import cut, encode_in_full
from wildworld_assets.video.reader import FrameAddress, Selection
from wildworld_assets.video.scan import scan_packets

SAMPLE_FRAMES = 120 * footage.FPS
BASELINE_FRAMES = 5 * footage.FPS
# In the middle of a group of pictures, so that both edges have to be encoded.
FIRST_FRAME = footage.FPS // 2


def timed(work):
    started, started_cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, time.perf_counter() - started, time.process_time() - started_cpu


def frame_hashes(path):
    with av.open(str(path)) as container:
        container.streams.video[0].thread_type = "AUTO"
        return [xxhash.xxh3_64_digest(frame.to_ndarray()) for frame in container.decode(video=0)]


def main():
    with work_folder() as folder:
        loops = SAMPLE_FRAMES // footage.LOOP_FRAMES + 1
        source = footage.repeat_video(footage.rgb_loop(), folder / "rgb.mp4", loops)
        index = scan_packets(source, name=source.name, fps=footage.FPS)
        every = list(map(FrameAddress, range(len(index)), index.pts.tolist(), index.seek_pts.tolist()))
        addresses = every[FIRST_FRAME : FIRST_FRAME + SAMPLE_FRAMES]
        sample = Selection(partial(source.open, "rb"), source.name, addresses, threads=available_cores())

        done, wall_s, cpu_s = timed(lambda: cut(sample, folder / "spliced.mp4", fps=footage.FPS))
        start = replace(sample, addresses=addresses[:BASELINE_FRAMES])
        _, full_wall_s, full_cpu_s = timed(
            lambda: encode_in_full(start, folder / "full.mp4", fps=footage.FPS)
        )

        originals, exported = frame_hashes(footage.rgb_loop()), frame_hashes(folder / "spliced.mp4")
        pairs = zip(addresses, exported, strict=True)
        identical = sum(originals[address.frame % footage.LOOP_FRAMES] == found for address, found in pairs)

    scale = SAMPLE_FRAMES / BASELINE_FRAMES
    print(f"spliced in {wall_s:.2f} s; encoded in full in {full_wall_s * scale:.0f} s, extrapolated from 5 s")
    met = [
        report("times faster than a full re-encode", full_wall_s * scale / wall_s, at_least=20),
        report("times less CPU", full_cpu_s * scale / cpu_s),
        report(f"bit-identical frames of {SAMPLE_FRAMES}", identical, at_least=done.copied_frames),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
