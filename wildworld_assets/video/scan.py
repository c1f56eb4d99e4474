"""Decoding a stream in order: all of it, to index it, or a few seconds from anywhere in it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice, takewhile
from typing import Any, Protocol

import av
import numpy as np
import xxhash
from av.container import InputContainer
from av.video.reformatter import ColorRange
from av.video.stream import VideoStream

from wildworld_assets.errors import CaptureError
from wildworld_assets.video.container import (
    FrameIndex,
    Resized,
    Span,
    VideoSource,
    check_size,
    frame_times,
    open_video,
)
from wildworld_assets.video.display import SHAPE_TOLERANCE, Display, LumaPlane, luma_plane, shown_luma
from wildworld_assets.wording import counted, duration

# Headers are often a frame or two out, and audio may run on after the picture.
_HEADER_SLACK_S = 0.5
_FARTHEST_MOVE_FRAMES = 32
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
        self.code_bits = 8
        self.tainted_pts: set[int] = set()
        self._size = stream.codec_context.width, stream.codec_context.height
        self._display: Display | None = None

    def display(self, frame: av.VideoFrame, name: str) -> Display:
        """The stream's, as the first frame asked about tells it."""
        if self._display is None:
            self._display = Display.of(frame, self._size, name, float(self.stream.sample_aspect_ratio or 1))
            check_size(*self._display.size, name)
            self.code_bits = 8 * luma_plane(frame).codes.itemsize
        return self._display

    def packets(self) -> Iterator[Any]:
        try:
            for packet in self.container.demux(self.stream):
                if packet.size:
                    if self.holds(packet.pts):
                        self.hash.update(packet)
                    yield packet
        except av.FFmpegError:
            self.cut_short = True

    def holds(self, pts: int | None) -> bool:
        """Whether the frame of this time is one of the pass's own."""
        return True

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
        if not self.container.duration:
            return None
        claimed_s = self.container.duration / av.time_base
        if found := re.fullmatch(r"(\d+):(\d\d):([\d.]+)", self.stream.metadata.get("DURATION", "")):
            claimed_s = min(claimed_s, 3600 * int(found[1]) + 60 * int(found[2]) + float(found[3]))
        # These give the time at which the stream ends, wherever it starts.
        if self.container.format.name.startswith(("matroska", "flv", "nut", "asf")):
            start_s = float((self.stream.start_time or 0) * (self.stream.time_base or 0))
            claimed_s -= start_s if start_s < claimed_s else 0
        return claimed_s

    def index(
        self,
        pts: list[int | None],
        keyframe: list[bool],
        intact: list[bool],
        *,
        name: str,
        fps: float,
        sizes: Sequence[tuple[int, int]] = (),
    ) -> FrameIndex:
        """`sizes` has each frame's width and height, if the frames were decoded."""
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
        if (repeats := len(pts) - len(set(pts))) and len(set(pts)) > 1 and None not in pts:
            problems.append(
                f"{name} gives {counted(repeats, 'frame')} the presentation time of another. They are timed by "
                "their order instead. If `picture_lag` warns too, record again."
            )
        display = self._display or Display(*self._size)
        resized, is_same_shape = _resized_runs(sizes, display), np.ones(len(pts), bool)
        for run in resized:
            is_same_shape[run.first_frame : run.last_frame + 1] = _is_same_shape(run)
        stream_properties = [*display.stream_properties, *(["resized"] if resized else [])]
        # The same packets make other pictures under another tag. Hashes were stored before pixels were stretched.
        hashed = [kind for kind in stream_properties if kind != "stretched"]
        self.hash.update(repr((display, hashed)).encode() if hashed else b"")
        return FrameIndex(
            time_us,
            usable_pts,
            np.array(keyframe),
            np.array(intact) & is_same_shape,
            *display.size,
            content_hash=self.hash.hexdigest(),
            problems=problems + _size_problems(resized, display, name),
            stream_properties=stream_properties,
            resized=_with_stretch(resized, display, len(pts)),
            code_bits=self.code_bits,
            notices=picture_notices(display, name),
        )


class _SpanPass(StreamPass):
    """Of the frames of a span. It also decodes those from the keyframe before it, which it does not hold."""

    def __init__(self, container: InputContainer, stream: VideoStream, span: Span, name: str) -> None:
        super().__init__(container, stream)
        if not stream.time_base or not stream.guessed_rate:
            raise CaptureError(f"{name} has no times by which to find an episode in it. Encode it again.")
        # Half a frame early, so that rounding decides nothing.
        origin = (stream.start_time or 0) - 0.5 / stream.guessed_rate / stream.time_base
        self._first_pts, self._end_pts = (origin + time_s / stream.time_base for time_s in span)
        self._seconds = span[1] - span[0]
        if span[0]:
            with suppress(av.FFmpegError):
                container.seek(round(self._first_pts), stream=stream)

    def holds(self, pts: int | None) -> bool:
        return pts is not None and self._first_pts <= pts < self._end_pts

    def packets(self) -> Iterator[Any]:
        # No frame is shown before it is decoded.
        return takewhile(lambda packet: packet.dts is None or packet.dts < self._end_pts, super().packets())

    def frames(self, on_damage: Callable[[], None] = lambda: None) -> Iterator[av.VideoFrame]:
        return (frame for frame in super().frames(on_damage) if self.holds(frame.pts))

    @property
    def claimed_seconds(self) -> float:
        return self._seconds


def _start_pass(container: InputContainer, stream: VideoStream, span: Span | None, name: str) -> StreamPass:
    return _SpanPass(container, stream, span, name) if span else StreamPass(container, stream)


def _resized_runs(sizes: Sequence[tuple[int, int]], display: Display) -> list[Resized]:
    runs, first = [], 0
    for (width, height), frames in groupby(sizes):
        stop, scales = (
            first + len(list(frames)),
            (display.stored_width / width, display.stored_height / height),
        )
        if scales != (1, 1):
            runs.append(Resized(first, stop - 1, *(scales[::-1] if display.transposed else scales)))
        first = stop
    return runs


def _with_stretch(resized: list[Resized], display: Display, frames: int) -> list[Resized]:
    """A log may give its intrinsics in stored pixels, so a stretch is listed as a change of size is."""
    if display.pixel_aspect == 1:
        return resized
    stretch = display.unturned_size[0] / display.stored_width
    x, y = (1, stretch) if display.transposed else (stretch, 1)
    runs = [Resized(0, frames - 1, 1, 1), *resized]
    return [run._replace(scale_x=run.scale_x * x, scale_y=run.scale_y * y) for run in runs]


def _is_same_shape(run: Resized) -> bool:
    return abs(run.scale_x / run.scale_y - 1) < SHAPE_TOLERANCE


def _size_problems(resized: list[Resized], display: Display, name: str) -> list[str]:
    width, height = display.size
    fates = {
        True: f"are scaled to {width}×{height}, and their cameras with them",
        False: "have another shape, and are left out. Record at one size, or give each size its own session",
    }
    problems = []
    for is_same_shape, fate in fates.items():
        if runs := [run for run in resized if _is_same_shape(run) == is_same_shape]:
            first, frames = runs[0], sum(run.last_frame - run.first_frame + 1 for run in runs)
            problems.append(
                f"{name} changes size from {width}×{height} to {width / first.scale_x:.0f}×"
                f"{height / first.scale_y:.0f} at frame {first.first_frame:,}. {counted(frames, 'frame')} {fate}."
            )
    return problems


def picture_notices(display: Display, name: str) -> list[str]:
    """What a user should know of the video `name`, such as that it is HDR or has pixels that are not square."""
    notices = []
    if display.hdr_transfer:
        notices.append(
            f"{name} is HDR. Its pictures are tone-mapped to SDR, which comes near the game's own colours. "
            "For exact ones, record with HDR off."
        )
    if display.pixel_aspect != 1:
        width, height = display.size
        notices.append(
            f"{name} has pixels that are not square. It is stretched to {width}×{height}, as a player shows it, "
            "and its cameras with it. A crop is in those pixels."
        )
    return notices


def _in_bursts(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Decoding drives the interpreter out of the CPU's cache. Frames measured in a row cost half as much."""
    for first in frames:
        count = min(_BURST_FRAMES, math.ceil(_BURST_PIXELS / (first.width * first.height)))
        yield from [first, *islice(frames, count - 1)]


def scan_frames(
    path: VideoSource,
    meter: FrameMeter | None,
    *,
    name: str,
    fps: float,
    threads: int = 1,
    span: Span | None = None,
) -> FrameIndex:
    """Decode every frame once, handing each to `meter`."""

    def on_damage() -> None:
        if threads > 1:
            raise _DamagedError

    pts: list[int | None] = []
    keyframe, intact, sizes = [], [], []
    try:
        # Frame threads wait on each other's references, so it takes six a core to leave no core idle.
        with open_video(path, name=name, threads=1 if threads == 1 else min(16, 6 * threads)) as opened:
            stream_pass = _start_pass(*opened, span, name)
            if meter:
                meter.start(round(claimed * fps) if (claimed := stream_pass.claimed_seconds) else None)
            for frame in _in_bursts(stream_pass.frames(on_damage)):
                check_size(frame.width, frame.height, name)
                display = stream_pass.display(frame, name)
                sizes.append((frame.width, frame.height))
                pts.append(frame.pts)
                keyframe.append(bool(frame.key_frame))
                intact.append(not frame.is_corrupt and frame.pts not in stream_pass.tainted_pts)
                if meter:
                    meter.measure(shown_luma(frame, display))
            return stream_pass.index(pts, keyframe, intact, name=name, fps=fps, sizes=sizes)
    except _DamagedError:
        return scan_frames(path, meter, name=name, fps=fps, threads=1, span=span)


def _tell_the_order(pts: list[int | None], *, has_b_frames: bool) -> bool:
    """Whether sorting the packets by their times gives the order in which their frames are shown."""
    if None in pts or len(set(pts)) < len(pts):
        return False
    moves = np.abs(np.argsort(np.array(pts)) - np.arange(len(pts)))
    # Reordered frames whose times only rise were timed in decoding order.
    return bool(moves.any() and moves.max() <= _FARTHEST_MOVE_FRAMES) if has_b_frames else not moves.any()


def scan_packets(path: VideoSource, *, name: str, fps: float, span: Span | None = None) -> FrameIndex:
    """The same index from one frame and the packets' times. Only a stream whose times cannot be trusted is decoded."""
    first_frame = None
    # FFmpeg hands out a stream's rotation tag only with its frames.
    with open_video(path, name=name) as (container, stream), suppress(av.FFmpegError):
        first_frame = next(container.decode(stream), None)
    with open_video(path, name=name) as (container, stream):
        stream_pass = _start_pass(container, stream, span, name)
        packets = [(p.pts, p.is_keyframe, p.is_discard or p.is_corrupt) for p in stream_pass.packets()]
        has_b_frames = bool(stream.codec_context.has_b_frames)
        if first_frame and _tell_the_order([pts for pts, _, _ in packets], has_b_frames=has_b_frames):
            stream_pass.display(first_frame, name)
            # A decoder shows nothing from before the first keyframe.
            start = next((pts for pts, is_key, _ in packets if is_key), -np.inf)
            shown = sorted(
                (pts, is_key)
                for pts, is_key, hidden in packets
                if pts >= start and stream_pass.holds(pts) and not hidden
            )
            times, keys = [pts for pts, _ in shown], [is_key for _, is_key in shown]
            return stream_pass.index(times, keys, [True] * len(shown), name=name, fps=fps)
    return scan_frames(path, None, name=name, fps=fps, span=span)


def content_hash(
    path: VideoSource, *, name: str, changes_size: bool = False, span: Span | None = None
) -> str:
    """As a scan gave it. Only decoding tells of a change of size, which is part of the hash."""
    index = (
        scan_frames(path, None, name=name, fps=1, span=span)
        if changes_size
        else scan_packets(path, name=name, fps=1, span=span)
    )
    return index.content_hash


@dataclass(frozen=True)
class StreamHeader:
    """What a file claims, which a scan may not bear out."""

    codec: str
    pixel_format: str
    width: int
    height: int
    seconds: float | None
    has_range_tag: bool
    stream_properties: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    follows_a_still: bool = False
    """Whether a cover picture comes before it in the file."""
    starts_late: bool = False


def read_header(source: VideoSource, *, name: str, span: Span | None = None) -> StreamHeader:
    """What the file claims, and what its first frame shows. `name` is what messages call it."""
    with open_video(source, name=name) as (container, stream):
        stream_pass = _start_pass(container, stream, span, name)
        if (first := next(stream_pass.frames(), None)) is None:
            raise CaptureError(f"{name} holds no frame that can be decoded. Copy or record it again.")
        is_tagged = first.color_range != ColorRange.UNSPECIFIED or not first.format.name.startswith("yuv")
        display = stream_pass.display(first, name)
        return StreamHeader(
            stream.codec_context.name,
            first.format.name,
            *display.size,
            stream_pass.claimed_seconds,
            is_tagged,
            display.stream_properties,
            picture_notices(display, name),
            follows_a_still=stream.index != container.streams.video[0].index,
            starts_late=bool(stream.start_time),
        )


def read_stretch(
    source: VideoSource, start_s: float, seconds: float, *, name: str, fps: float, span: Span | None = None
) -> Iterator[tuple[int, LumaPlane]]:
    """Each frame of the stretch, with its time from the stream's first frame in microseconds.

    The times are the file's own. `rising_times` corrects those that repeat or are out of order.
    """
    with open_video(source, name=name, threads=2) as (container, stream):
        stream_pass = _start_pass(container, stream, span, name)
        origin_s = float((stream.start_time or 0) * (stream.time_base or 0)) + (span[0] if span else 0)
        if start_s > 0 and stream.time_base:
            with suppress(av.FFmpegError):
                container.seek(round((origin_s + start_s) / stream.time_base), stream=stream)
        has_begun = False
        for count, frame in enumerate(stream_pass.frames()):
            time_s = (
                count / fps if frame.pts is None else float(frame.pts * (stream.time_base or 0)) - origin_s
            )
            # Times in decoding order stray by a few frames, so only the first and last few can be wrong.
            if time_s >= start_s + seconds:
                return
            has_begun = has_begun or time_s >= start_s - 1e-6
            if has_begun:
                yield round(time_s * 1e6), shown_luma(frame, stream_pass.display(frame, name))
