"""One pass over a stream: decoding every frame, or only reading its packets."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import av
import numpy as np
import xxhash
from av.container import InputContainer
from av.video.stream import VideoStream

from wildworld_assets.errors import CaptureError
from wildworld_assets.video.container import check_size, open_video
from wildworld_assets.video.index import FrameIndex, frame_times
from wildworld_assets.video.luma import LumaPlane, luma_plane
from wildworld_assets.wording import counted, duration

# Headers are often a frame or two out, and audio may run on after the picture.
_HEADER_SLACK_S = 0.5
_BURST_FRAMES = 16
_BURST_PIXELS = 2**24


class FrameMeter(Protocol):
    """Measures each frame of a scan."""

    def start(self, expected_frames: int | None) -> None:
        """Called before frame 0, and again if the scan has to start over."""

    def measure(self, luma: LumaPlane) -> None: ...


class _DamagedError(Exception):
    """With frame threads, an error cannot be traced to its packet, and good frames are lost with it."""


class StreamPass:
    """The packets and frames of an open stream, going on past damage and taking note of it."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self.container, self.stream = container, stream
        self.hash = xxhash.xxh3_128()
        self.cut_short = False
        self.bad_packets = 0
        self.tainted_pts: set[int] = set()

    def packets(self) -> Iterator[Any]:
        try:
            for packet in self.container.demux(self.stream):
                if packet.size:
                    self.hash.update(packet)
                    yield packet
        except av.FFmpegError:
            self.cut_short = True

    def frames(self, on_damage: Callable[[], None] = lambda: None) -> Iterator[av.VideoFrame]:
        tainted = False
        recovery_pts = -np.inf
        for packet in self.packets():
            if tainted and packet.is_keyframe:
                tainted, recovery_pts = False, packet.pts or -np.inf
            frames = None if packet.is_corrupt else self._decode(packet, on_damage)
            if frames is None:
                self.bad_packets += 1
                tainted = True
            # An open GOP's leading frames follow its keyframe in the file, but refer to those before it.
            if packet.pts is not None and (tainted or packet.pts < recovery_pts):
                self.tainted_pts.add(packet.pts)
            yield from frames or ()
        yield from self._decode(None, on_damage) or ()

    def _decode(self, packet: Any, on_damage: Callable[[], None]) -> list[av.VideoFrame] | None:
        try:
            return self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            on_damage()
            return None

    @property
    def claimed_seconds(self) -> float | None:
        if self.stream.duration and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        return self.container.duration / av.time_base if self.container.duration else None

    def index(
        self, pts: list[int | None], keyframe: list[bool], intact: list[bool], *, name: str, fps: float
    ) -> FrameIndex:
        if not pts:
            raise CaptureError(f"{name} holds no frame that can be decoded. Copy or record it again.")
        time_us, usable_pts = frame_times(pts, self.stream.time_base, fps)
        period_s = time_us[-1] / 1e6 / (len(pts) - 1) if len(pts) > 1 else 1 / fps
        seconds = period_s * len(pts)
        problems = []
        if self.bad_packets or not all(intact):
            lost = counted(self.bad_packets + intact.count(False), "frame")
            problems.append(f"{name} is damaged: {lost} cannot be decoded properly. The rest are used.")
        claimed = self.claimed_seconds
        missing_s = claimed - seconds if claimed and usable_pts is not None else 0
        if self.cut_short or missing_s > max(_HEADER_SLACK_S, 2 * period_s):
            of_claimed = f" of the {duration(claimed)} that its header gives" if claimed else ""
            problems.append(
                f"{name} ends early, after {duration(seconds)}{of_claimed}. "
                f"Its {counted(len(pts), 'good frame')} are used."
            )
        codec = self.stream.codec_context
        return FrameIndex(
            time_us=time_us,
            pts=usable_pts,
            keyframe=np.array(keyframe),
            intact=np.array(intact),
            width=codec.width,
            height=codec.height,
            content_hash=self.hash.hexdigest(),
            problems=problems,
        )


def _in_bursts(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Decoding drives the interpreter out of the CPU's cache. Frames measured in a row cost half as much."""
    for first in frames:
        count = min(_BURST_FRAMES, math.ceil(_BURST_PIXELS / (first.width * first.height)))
        yield from [first, *islice(frames, count - 1)]


def scan_frames(
    path: Path, meter: FrameMeter | None, *, name: str, fps: float, threads: int = 1
) -> FrameIndex:
    """Decode every frame once, handing each to `meter`."""

    def on_damage() -> None:
        if threads > 1:
            raise _DamagedError

    pts: list[int | None] = []
    keyframe, intact = [], []
    try:
        # Frame threads wait on each other's references, so it takes six a core to leave no core idle.
        with open_video(path, name=name, threads=1 if threads == 1 else min(16, 6 * threads)) as opened:
            stream_pass = StreamPass(*opened)
            if meter:
                meter.start(round(claimed * fps) if (claimed := stream_pass.claimed_seconds) else None)
            for frame in _in_bursts(stream_pass.frames(on_damage)):
                check_size(frame.width, frame.height, name)
                pts.append(frame.pts)
                keyframe.append(bool(frame.key_frame))
                intact.append(not frame.is_corrupt and frame.pts not in stream_pass.tainted_pts)
                if meter:
                    meter.measure(luma_plane(frame))
            return stream_pass.index(pts, keyframe, intact, name=name, fps=fps)
    except _DamagedError:
        return scan_frames(path, meter, name=name, fps=fps, threads=1)


def scan_packets(path: Path, *, name: str, fps: float) -> FrameIndex:
    """The same index from packet times alone. Only a stream without them is decoded."""
    with open_video(path, name=name) as opened:
        stream_pass = StreamPass(*opened)
        packets = [(p.pts, p.is_keyframe, p.is_discard or p.is_corrupt) for p in stream_pass.packets()]
        reordered_avi = opened[0].format.name == "avi" and opened[1].codec_context.has_b_frames
        if not reordered_avi and all(pts is not None for pts, _, _ in packets):
            # A decoder shows nothing from before the first keyframe.
            start = next((pts for pts, is_key, _ in packets if is_key), -np.inf)
            shown = sorted((pts, is_key) for pts, is_key, hidden in packets if pts >= start and not hidden)
            times, keys = [pts for pts, _ in shown], [is_key for _, is_key in shown]
            return stream_pass.index(times, keys, [True] * len(shown), name=name, fps=fps)
    return scan_frames(path, None, name=name, fps=fps)
