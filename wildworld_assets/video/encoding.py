"""Writing video: lossy or bit-exact colour, bit-exact grey, and files that outlive a crash of their writer."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self, cast

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import DTypeLike, NDArray

from wildworld_assets.errors import CaptureError, StorageError, UsageError

Size = tuple[int, int]
"""Height and width in pixels, in the order of an array's shape."""

DEFAULT_RGB_ENCODER = "libx265"

_PIXELS_720P = 720 * 1280
_TARGET_BITS_PER_SECOND_720P = 16_000_000
_MAX_BITS_PER_SECOND_720P = 20_000_000
_FINE_TICKS_PER_SECOND = 50_000
_BT709 = 1  # the same number in FFmpeg's lists of matrices, primaries and transfer curves

# Closed groups of pictures can be cut and copied without their neighbours.
_X265_PARAMS = "log-level=none:open-gop=0"
_LOSSY_OPTIONS = {
    "libx265": {"preset": "ultrafast", "x265-params": _X265_PARAMS},
    "libx264": {"preset": "veryfast"},
}
_LOSSLESS_OPTIONS = {
    "libx265": {"preset": "ultrafast", "x265-params": f"{_X265_PARAMS}:lossless=1"},
    "ffv1": {"level": "3"},
}
# Each second reaches the file as a piece that reads alone. Closing turns the MP4 into an ordinary one.
_CRASH_SAFE_OPTIONS = {
    ".mp4": {"movflags": "hybrid_fragmented+frag_keyframe+delay_moov", "flush_packets": "1"},
    ".mkv": {"cluster_time_limit": "500", "flush_packets": "1"},
}


@dataclass(frozen=True)
class Encoding:
    """An FFmpeg encoder, its options, and the pictures that it takes."""

    encoder: str
    size: Size
    pixel_format: str
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_grey(self) -> bool:
        return self.pixel_format.startswith("gray")

    @property
    def is_yuv(self) -> bool:
        return not self.is_grey and self.pixel_format != "rgb24"

    def with_options(self, options: Mapping[str, str]) -> Self:
        return replace(self, options={**self.options, **options})


def lossy_rgb(size: Size, *, encoder: str = DEFAULT_RGB_ENCODER) -> Encoding:
    """BT.709 colour at the paper's bit rates, 16 Mbps capped at 20 for 720p, in proportion to the area."""
    height, width = size
    if height % 2 or width % 2:
        raise UsageError(f"A {width}×{height} picture cannot be encoded. Crop it to an even size.")
    share = height * width / _PIXELS_720P
    cap = str(round(_MAX_BITS_PER_SECOND_720P * share))
    rates = {"b": str(round(_TARGET_BITS_PER_SECOND_720P * share)), "maxrate": cap, "bufsize": cap}
    pixel_format = "nv12" if encoder.endswith("_qsv") else "yuv420p"
    return Encoding(encoder, size, pixel_format, rates | _LOSSY_OPTIONS.get(encoder, {}))


def lossless_grey(size: Size, dtype: DTypeLike = np.uint8, *, encoder: str | None = None) -> Encoding:
    """One channel that decodes to the very same codes: HEVC for 8 bits unless told, FFV1 for 16."""
    codes = np.dtype(dtype)
    if codes not in (np.uint8, np.uint16):
        raise UsageError(f"Codes of type {codes} cannot be stored. Scale and round them to uint8 or uint16.")
    able = ["libx265", "ffv1"] if codes == np.uint8 else ["ffv1"]
    encoder = encoder or able[0]
    if encoder not in able:
        raise UsageError(f"The encoder {encoder!r} would not keep {codes} exact. Use {' or '.join(able)}.")
    return Encoding(encoder, size, "gray" if codes == np.uint8 else "gray16le", _LOSSLESS_OPTIONS[encoder])


def lossless_rgb(size: Size) -> Encoding:
    """Colour that decodes to the very same bytes, at any size."""
    return Encoding("libx264rgb", size, "rgb24", {"preset": "ultrafast", "qp": "0"})


def check_encoding(encoding: Encoding) -> None:
    """Start the encoder once, since a hardware one is listed also where there is no such hardware."""
    with _encoder_errors(encoding):
        context = av.CodecContext.create(encoding.encoder, "w")
        if not isinstance(context, av.VideoCodecContext):
            raise ValueError("it is not for video")
        _start_encoder(context, encoding, Fraction(30))


class VideoWriter:
    """Writes pictures at a constant rate, with a keyframe every second. The suffix picks the container."""

    def __init__(
        self,
        path: Path,
        encoding: Encoding,
        *,
        fps: float | Fraction,
        crash_safe: bool = False,
        container_options: Mapping[str, str] | None = None,
    ):
        self.path = path
        self.frames = 0
        self._encoding = encoding
        self._reformatter = VideoReformatter()
        rate = Fraction(fps).limit_denominator(1001)
        options = _CRASH_SAFE_OPTIONS[path.suffix] if crash_safe else container_options or {}
        self._container = av.open(_file_url(path), "w", container_options=dict(options))
        with _encoder_errors(encoding):
            self._stream = cast(av.VideoStream, self._container.add_stream(encoding.encoder, rate))
            _start_encoder(self._stream.codec_context, encoding, rate)

    def write(self, picture: NDArray[Any]) -> None:
        """Add `(height, width, 3)` RGB bytes or, to a grey video, `(height, width)` codes."""
        frame = self._as_frame(picture)
        frame.pts = self.frames
        with _write_errors(self.path):
            self._container.mux(self._stream.encode(frame))
        self.frames += 1

    def close(self) -> None:
        with _write_errors(self.path), self._container:
            for packet in self._stream.encode(None):
                # x265 leaves the decoding times of so short a video to chance. It reorders nothing there.
                if self.frames <= 2:
                    packet.dts = packet.pts
                self._container.mux(packet)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _as_frame(self, picture: NDArray[Any]) -> av.VideoFrame:
        encoding = self._encoding
        # PyAV would resize in silence.
        if picture.shape[:2] != encoding.size:
            raise ValueError(f"{self.path.name} takes pictures of {encoding.size}, not {picture.shape[:2]}")
        if not encoding.is_yuv:
            return av.VideoFrame.from_ndarray(picture, format=encoding.pixel_format)
        return self._reformatter.reformat(
            av.VideoFrame.from_ndarray(picture, format="rgb24"),
            format=encoding.pixel_format,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )


def clean_cuts(path: Path, *, fps: float) -> set[int]:
    """Each `n` for which the first `n` packets of a `VideoWriter`'s file are its first `n` frames.

    Frames are stored out of order, so a file that was cut off may have holes before its last frame.
    """
    try:
        with av.open(_file_url(path)) as container:
            seconds = [float((packet.pts or 0) * packet.time_base) for packet in _whole_packets(container)]
    except av.FFmpegError:
        return set()
    latest_frames = accumulate((round((time - seconds[0]) * fps) for time in seconds), max)
    return {count for count, latest in enumerate(latest_frames, 1) if latest == count - 1}


def copy_start(source: Path, target: Path, frames: int) -> None:
    """Copy the first `frames` frames, one of `clean_cuts`, into a properly closed file. Encodes nothing."""
    with _write_errors(target), av.open(_file_url(source)) as old, av.open(_file_url(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        packets = _whole_packets(old)
        for _ in range(frames):
            packet = next(packets, None)
            if packet is None:
                raise CaptureError(f"{source} has fewer than {frames} whole frames.")
            packet.stream = stream
            new.mux(packet)


def copy_with_times(source: Path, target: Path, times_s: NDArray[Any], *, fps: float) -> None:
    """Copy a `VideoWriter`'s file that has no B-frames, with each frame at or just after its given time."""
    rate = Fraction(fps).limit_denominator(1001)
    time_base = Fraction(1, rate.numerator * math.ceil(_FINE_TICKS_PER_SECOND / rate.numerator))
    # The small difference keeps a time that is exact, but for the last bit of a float, on its own tick.
    ticks = (
        np.ceil(np.append(times_s, float(len(times_s) / rate)) * time_base.denominator - 1e-4)
        .astype(np.int64)
        .tolist()
    )
    with _write_errors(target), av.open(_file_url(source)) as old, av.open(_file_url(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        stream.time_base = time_base
        for packet, (start, end) in zip(_whole_packets(old), pairwise(ticks), strict=True):
            packet.time_base, packet.pts, packet.dts, packet.duration = time_base, start, start, end - start
            packet.stream = stream
            new.mux(packet)


def _whole_packets(container: av.container.InputContainer) -> "Iterator[av.Packet[Any]]":
    if not container.streams.video:
        return
    try:
        for packet in container.demux(video=0):
            if packet.is_corrupt or packet.pts is None:
                return
            yield packet
    except av.FFmpegError:
        return


def _start_encoder(context: av.VideoCodecContext, encoding: Encoding, rate: Fraction) -> None:
    context.height, context.width = encoding.size
    context.pix_fmt = encoding.pixel_format
    context.framerate = rate
    context.time_base = 1 / rate
    context.gop_size = max(1, round(rate))
    context.color_range = ColorRange.MPEG if encoding.is_yuv else ColorRange.JPEG
    if encoding.is_yuv:
        context.colorspace = context.color_primaries = context.color_trc = _BT709
    # PyAV's default, slices, makes x264 slower and its pictures worse.
    context.thread_type = "AUTO"
    context.options = dict(encoding.options)
    context.open()
    if context.options:
        raise ValueError(f"it has no option {', '.join(context.options)}")


def _file_url(path: Path) -> str:
    """FFmpeg takes what comes before a colon in a bare name for a protocol."""
    return f"file:{path}"


@contextmanager
def _encoder_errors(encoding: Encoding) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, ValueError) as error:
        unknown = isinstance(error, av.codec.codec.UnknownCodecError)
        cause = "FFmpeg has none of that name" if unknown else getattr(error, "strerror", error)
        height, width = encoding.size
        raise UsageError(
            f"The encoder {encoding.encoder!r} does not start for {width}×{height} pictures: {cause}. Check "
            f"its options and the hardware that it needs, or use {DEFAULT_RGB_ENCODER}, which needs none."
        ) from error


@contextmanager
def _write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. Check the folder and the disk's free space."
        ) from error
