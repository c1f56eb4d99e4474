"""Numbered pictures to record, and what a recorded folder holds."""

import json

import av
import numpy as np

from wildworld_assets.recorder import Description, Step
from wildworld_assets.sources.qr_clock import ClockReader

SIZE = (64, 96)
SESSION_FILES = {"clock.mkv", "depth.mkv", "rgb.mp4", "session.json", "state.jsonl"}


def rgb_of(number):
    """The number's twelve bits as stripes, which survive lossy encoding."""
    stripes = np.repeat((number >> np.arange(12) & 1) * 150 + 50, 8).astype(np.uint8)
    return np.broadcast_to(stripes[None, :, None], (*SIZE, 3)).copy()


def depth_of(number):
    return np.random.default_rng(number).integers(0, 256, SIZE, np.uint8)


def pictures(path, pixel_format=None):
    with av.open(f"file:{path}") as container:
        return [frame.to_ndarray(format=pixel_format) for frame in container.decode(video=0)]


def shown_numbers(folder):
    bits = np.array([picture[32, 4::8] > 125 for picture in pictures(folder / "rgb.mp4", "gray")])
    return (bits @ (1 << np.arange(12))).tolist()


def stamps_us(folder):
    return list(map(ClockReader().read, pictures(folder / "clock.mkv")))


def log(folder):
    return [json.loads(line) for line in (folder / "state.jsonl").read_text().splitlines()]


def tick_times_us(folder):
    return [round(state["timestamp_ms"] * 1000) for state in log(folder)]


def file_names(folder):
    return {path.name for path in folder.iterdir()}


def assert_frames_show_their_ticks(folder):
    numbers, times_us = shown_numbers(folder), tick_times_us(folder)
    assert stamps_us(folder) == [times_us[number] for number in numbers]
    np.testing.assert_array_equal(pictures(folder / "depth.mkv"), [depth_of(number) for number in numbers])


class CountingGame:
    fps = 30
    description = Description(game="counting", view="first_person")

    def __init__(self, cut_at=None):
        self.cut_at = cut_at
        self.closed = False

    def play(self):
        try:
            for number in range(4096):
                yield Step({"number": number}, rgb_of(number), depth_of(number), number == self.cut_at)
        finally:
            self.closed = True
