"""Captures in the paper's format, made long by repeating a few encoded seconds."""

import heapq
import math
import os
import shutil
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import orjson

from tests.support.captures import clock_picture, state, time_ms, write_spec, write_video
from tests.support.recordings import CAMERA_FIELDS, camera_rows, describe, walk, write_events

FPS = 30
SIZE_720P = (1280, 720)
SIZE_SMALL = (128, 72)
LOOP_FRAMES = 120
CACHE = Path(
    os.environ.get("WILDWORLD_BENCHMARK_CACHE") or Path(tempfile.gettempdir()) / "wildworld-benchmarks"
)

_ATTRIBUTES = "red_hp max_sp atk wp_atk attr wp_attr crit_rate crit_atk_rate def".split()  # noqa: SIM905
_ATTRIBUTES += [f"resist_{element}" for element in ("fire", "water", "ice", "elec", "dragon")]


def cached(name, make):
    """`make(path)` fills a file or folder once; later runs reuse it."""
    path, partial = CACHE / name, CACHE / "partial" / name
    if not path.exists():
        shutil.rmtree(partial, ignore_errors=True)
        partial.parent.mkdir(parents=True, exist_ok=True)
        make(partial)
        partial.rename(path)
    return path


def _scenery(size):
    """Two textured layers that slide past each other, with grain, so that the encoder spends its bits."""
    rng = np.random.default_rng(0)
    width, height = size

    def texture():
        octaves = [
            cv2.resize(rng.random((n, 2 * n, 3), np.float32), (2 * width, 2 * height)) for n in (8, 40, 300)
        ]
        return (sum(octaves) * 80).astype(np.uint8)

    far, near = texture(), texture()
    for step in range(LOOP_FRAMES):
        turn = math.tau * step / LOOP_FRAMES
        shift = np.float32([[1, 0.01, -width * (1 + 0.3 * math.sin(turn)) / 2], [0, 1, -height / 2]])
        picture = cv2.warpAffine(far, shift, size)
        top = int(height * (0.5 + 0.1 * math.cos(turn)))
        picture[top:] = near[: height - top, step : step + width]
        yield cv2.add(picture, rng.integers(0, 6, picture.shape, np.uint8))


def rgb_loop(size=SIZE_720P):
    """HEVC at the paper's 16 Mbps, capped at 20, for 720p; with B-frames and a keyframe every second."""
    kbps = round(16_000 * size[0] * size[1] / (1280 * 720))
    rate = f"bitrate={kbps}:vbv-maxrate={kbps * 5 // 4}:vbv-bufsize={kbps * 2}"
    options = {"preset": "veryfast", "x265-params": f"{rate}:keyint={FPS}:open-gop=0:log-level=error"}
    return cached(
        f"rgb-{size[1]}.mp4", lambda path: write_video(path, _scenery(size), codec="libx265", options=options)
    )


def depth_loop(size=SIZE_720P):
    def make(path):
        ramp = np.linspace(30, 220, size[1])[:, None]
        maps = (ramp + 25 * np.sin((np.arange(size[0]) + 5 * step) / 90) for step in range(LOOP_FRAMES))
        options = {
            "preset": "ultrafast",
            "x265-params": f"lossless=1:keyint={FPS}:open-gop=0:log-level=error",
        }
        write_video(
            path, (m.astype(np.uint8) for m in maps), codec="libx265", pix_fmt="gray", options=options
        )

    return cached(f"depth-{size[1]}.mkv", make)


def repeat_video(loop, target, loops, fps=FPS):
    """Remuxes `loop` end to end, without encoding."""
    with av.open(str(target), "w") as output:
        stream = None
        for turn in range(loops):
            with av.open(str(loop)) as source:
                stream = stream or output.add_stream_from_template(source.streams.video[0])
                packets = [packet for packet in source.demux(video=0) if packet.size]
                for place, packet in enumerate(packets):
                    frame = round(packet.pts * packet.time_base * FPS)
                    packet.pts, packet.dts = turn * LOOP_FRAMES + frame, turn * LOOP_FRAMES + place - 2
                    packet.time_base, packet.duration, packet.stream = Fraction(1, fps), 1, stream
                    output.mux(packet)
    return target


def full_state(step, rng):
    """Four characters and a monster, with the joints and attributes of the released dataset."""
    tick = state(step, party=4)
    for entity, joints in [*((npc, 32) for npc in tick["npc"]["list"]), (tick["monster"]["list"][0], 54)]:
        entity["joints"] = (entity["pos"] + rng.normal(0, 0.2, (joints, 3))).round(4)
        entity["hp"] = 5000 - step // 50
    for npc in tick["npc"]["list"]:
        npc |= dict.fromkeys(_ATTRIBUTES, 12.5)
    return tick


def _write_log(path, ticks):
    rng = np.random.default_rng(0)
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    with path.open("wb") as log:
        log.writelines(orjson.dumps(full_state(step, rng), option=options) for step in range(ticks))


def _write_clock(path, frames, size):
    """Every frame needs a code of its own, so the clock cannot be a loop. H.264 encodes it quickly."""
    scale = max(2, size[1] // 60)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=FPS, options={"preset": "superfast", "g": str(FPS)})
        stream.width, stream.height = size
        planes = np.full((size[1] * 3 // 2, size[0]), 128, np.uint8)
        for step in range(frames):
            planes[: size[1]] = clock_picture(f"{time_ms(step) - 3:.3f}", size, scale=scale)
            frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
            frame.pts = step
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def session(seconds, size=SIZE_720P):
    """A cached session folder of at least this length."""
    loops = math.ceil(seconds * FPS / LOOP_FRAMES)

    def make(folder):
        folder.mkdir()
        repeat_video(rgb_loop(size), folder / "rgb.mp4", loops)
        repeat_video(depth_loop(size), folder / "depth.mkv", loops)
        _write_clock(folder / "clock.mkv", loops * LOOP_FRAMES, size)
        _write_log(folder / "state.jsonl", loops * LOOP_FRAMES)
        write_spec(folder, depth={"file": "depth.mkv"})

    return cached(f"session-{seconds}s-{size[1]}", make)


def indexed_session(seconds, size=SIZE_720P, fps=FPS):
    """No clock: a video, a CSV with the camera, and events of a 1,000 Hz mouse."""
    loops = math.ceil(seconds * fps / LOOP_FRAMES)

    def make(folder):
        folder.mkdir()
        repeat_video(rgb_loop(size), folder / "rgb.mp4", loops, fps)
        camera_rows(*walk(loops * LOOP_FRAMES), fps=fps).write_csv(folder / "frames.csv", float_precision=6)
        moves = ((ms + 0.25, {"mouse": [ms % 7 - 3, 1]}) for ms in range(seconds * 1000))
        keys = ((ms, {"up" if ms % 1000 else "down": "w"}) for ms in range(0, seconds * 1000, 500))
        write_events(folder / "inputs.jsonl", heapq.merge(moves, keys, key=lambda event: event[0]))
        log = {"log": "frames.csv", "time_unit": "s", "fields": CAMERA_FIELDS, "inputs": "inputs.jsonl"}
        describe(folder / "session.json", fps=fps, rgb={"file": "rgb.mp4"}, **log)

    return cached(f"indexed-{seconds}s-{size[1]}-{fps}", make)


def capture_root(folder, source, copies=1, prefix="hunt"):
    """`copies` sessions that are hard links to one."""
    for copy in range(copies):
        shutil.copytree(source, folder / f"{prefix}-{copy:04d}", copy_function=os.link)
    return folder
