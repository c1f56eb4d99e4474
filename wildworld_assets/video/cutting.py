"""Writing chosen frames as a video of their own. Whole groups of pictures are copied where that is safe."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from wildworld_assets.errors import StorageError
from wildworld_assets.video.bitstream import Bitstream
from wildworld_assets.video.container import open_video
from wildworld_assets.video.encoding import Encoding, VideoWriter, lossless_grey, lossy_rgb
from wildworld_assets.video.reader import Selection

_EDGE_CRF = "16"
_EDGE_REORDER_FRAMES = 2
# A group is held in memory until it is known to be wanted whole.
_MAX_GROUP_BYTES = 2**28
_WHY_NOT_SPLICED = {
    "turned": "it has a rotation tag",
    "hdr": "it is HDR",
    "stretched": "its pixels are not square",
    "resized": "its size changes",
}
_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")


class UnsafeSpliceError(Exception):
    """Its text says why the frames must all be encoded again."""


@dataclass
class _Gop:
    """A keyframe and the packets up to the next, in decoding order."""

    packets: list[Any] = field(default_factory=list)
    size_bytes: int = 0
    is_sound: bool = True

    def add(self, packet: Any) -> None:
        self.size_bytes += packet.size
        self.is_sound &= (
            packet.pts is not None and not packet.is_corrupt and self.size_bytes <= _MAX_GROUP_BYTES
        )
        if self.is_sound:
            self.packets.append(packet)

    @property
    def body(self) -> list[Any]:
        """Without an open GOP's leading pictures, which are shown before the keyframe and lean on the last group."""
        return [packet for packet in self.packets if packet.pts >= self.packets[0].pts]


def _gops(container: InputContainer, stream: VideoStream, first_pts: int, last_pts: int) -> Iterator[_Gop]:
    """A seek that lands late, or damage, only leaves more to encode."""
    group = None
    with suppress(av.FFmpegError):
        container.seek(first_pts, stream=stream, backward=True)
        for packet in filter(lambda packet: packet.size, container.demux(stream)):
            if packet.is_keyframe:
                if group:
                    yield group
                if (packet.pts or 0) > last_pts:
                    return
                group = _Gop()
            if group:
                group.add(packet)
        if group:
            yield group


class _Splice:
    def __init__(
        self,
        selection: Selection,
        source: VideoStream,
        output: OutputContainer,
        *,
        rate: Fraction,
        lossless: bool,
        advance: Callable[[int], None],
    ) -> None:
        self._selection, self._source, self._output = selection, source.codec_context, output
        self._rate, self._lossless, self._advance = rate, lossless, advance
        self._bitstream = _spliceable(source)
        self._indices = {address.pts: index for index, address in enumerate(selection.addresses)}
        self._delay = max(self._source.reorder_depth, _EDGE_REORDER_FRAMES)
        self._stream = output.add_stream_from_template(source, opaque=True)
        self._stream.time_base, self._stream.framerate = 1 / rate, rate
        if output.format.name == "mp4":
            # These tags tell a player that parameter sets come with the keyframes, and may change.
            self._stream.codec_context.codec_tag = "hev1" if self._bitstream.is_hevc else "avc3"
        self._follows_a_copy = False
        self._written = self.copied = 0

    def _run_start(self, packets: list[Any]) -> int | None:
        """Where these packets' frames begin in the output, if they are all wanted there with none between."""
        indices = sorted(self._indices.get(packet.pts, -1) for packet in packets)
        is_run = indices[0] >= self._written and indices == list(range(indices[0], indices[0] + len(indices)))
        return indices[0] if is_run else None

    def take(self, group: _Gop) -> None:
        if not group.is_sound:
            self._follows_a_copy = False
        elif self._follows_a_copy and self._run_start(group.packets) == self._written:
            self._copy(group.packets, after_cut=False)
        elif (start := self._run_start(group.body)) is not None and self._bitstream.can_start_at(
            group.packets[0]
        ):
            self.encode_up_to(start)
            self._copy(group.body, after_cut=True)
        else:
            self._follows_a_copy = False

    def _copy(self, packets: list[Any], *, after_cut: bool) -> None:
        keyframe = self._bitstream.standalone(packets[0], after_cut=after_cut)
        self._mux(keyframe, self._indices[packets[0].pts], is_keyframe=True)
        for packet in packets[1:]:
            self._mux(packet, self._indices[packet.pts], is_keyframe=False)
        self.copied += len(packets)
        self._follows_a_copy = True

    def encode_up_to(self, stop: int) -> None:
        if (start := self._written) == stop:
            return
        frames = replace(self._selection, addresses=self._selection.addresses[start:stop]).frames()
        first = next(frames)
        encoder = self._encoder(first)

        def packets() -> Iterator[Any]:
            for index, frame in enumerate(chain([first], frames), start):
                # The reader may hand out this very frame again, and finds it by its time.
                shown_at = frame.pts, frame.time_base
                frame.pts, frame.time_base, frame.pict_type = index, 1 / self._rate, 0
                yield from encoder.encode(frame)
                frame.pts, frame.time_base = shown_at
            yield from encoder.encode(None)

        for packet in packets():
            content = self._bitstream.from_start_codes(bytes(packet))
            self._mux(content, packet.pts, is_keyframe=packet.is_keyframe)

    def _encoder(self, like: av.VideoFrame) -> av.VideoCodecContext:
        """For the decoded planes as they are, so that nothing is lost to a colour conversion."""
        threads = self._selection.threads
        if self._bitstream.is_hevc:
            settings = f"log-level=none:open-gop=0:info=0:pools={threads}:lossless={int(self._lossless)}"
            name, options = "libx265", {"preset": "ultrafast", "crf": _EDGE_CRF, "x265-params": settings}
        else:
            name, options = "libx264", {"preset": "veryfast", "crf": _EDGE_CRF}
        encoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "w"))
        encoder.width, encoder.height, encoder.pix_fmt = like.width, like.height, like.format.name
        encoder.framerate, encoder.time_base, encoder.gop_size = (
            self._rate,
            1 / self._rate,
            max(1, round(self._rate)),
        )
        encoder.thread_type, encoder.thread_count, encoder.options = "AUTO", threads, options
        if self._source.sample_aspect_ratio:
            encoder.sample_aspect_ratio = self._source.sample_aspect_ratio
        for tag in _TAGS:
            setattr(encoder, tag, getattr(like, tag))
        try:
            encoder.open()
        except av.FFmpegError as error:
            raise UnsafeSpliceError(f"{name} cannot encode its {like.format.name} pictures") from error
        return encoder

    def _mux(self, content: Any, index: int, *, is_keyframe: bool) -> None:
        packet = av.Packet(bytes(content))
        if index < (dts := self._written - self._delay):
            raise UnsafeSpliceError("its frames are stored further out of order than its header says")
        packet.pts, packet.dts, packet.duration, packet.time_base = index, dts, 1, 1 / self._rate
        packet.is_keyframe, packet.stream = is_keyframe, self._stream
        self._output.mux(packet)
        self._written += 1
        self._advance(1)


def _spliceable(stream: VideoStream) -> Bitstream:
    if (codec := stream.codec_context.name) not in ("hevc", "h264"):
        raise UnsafeSpliceError(f"its codec is {codec}")
    if (pixels := stream.codec_context.format) and pixels.is_rgb:
        raise UnsafeSpliceError("it is coded in RGB, which few players read")
    if (bitstream := Bitstream.of(stream)) is None or bitstream.length_bytes != 4:
        raise UnsafeSpliceError("its packets are not framed as MP4 frames them")
    return bitstream


def splice(
    selection: Selection,
    target: Path,
    *,
    rate: Fraction,
    lossless: bool,
    advance: Callable[[int], None],
    container_options: Mapping[str, str] | None = None,
) -> int:
    """Writes the selection at a constant rate, and gives the number of frames that were copied."""
    addresses = selection.addresses
    if selection.stream_properties:
        raise UnsafeSpliceError(_WHY_NOT_SPLICED[selection.stream_properties[0]])
    with selection.open() as file, open_video(file, name=selection.name) as (container, stream):
        if selection.crop not in (None, (0, 0, stream.codec_context.width, stream.codec_context.height)):
            raise UnsafeSpliceError("it is a cropped pane")
        if lossless and stream.codec_context.name != "hevc":
            raise UnsafeSpliceError(f"its codec is {stream.codec_context.name}")
        first_pts, last_pts = addresses[0].seek_pts, addresses[-1].pts
        if first_pts is None or last_pts is None:
            raise UnsafeSpliceError("its frames have no usable times")
        try:
            with av.open(f"file:{target}", "w", container_options=dict(container_options or {})) as output:
                joint = _Splice(selection, stream, output, rate=rate, lossless=lossless, advance=advance)
                for group in _gops(container, stream, first_pts, last_pts):
                    joint.take(group)
                joint.encode_up_to(len(addresses))
        except av.FFmpegError as error:
            raise StorageError(
                f"cannot write {target}: {error.strerror}. Check the disk's free space."
            ) from error
    return joint.copied


@dataclass(frozen=True)
class Cut:
    copied_frames: int
    encoded_frames: int
    why_not_spliced: str | None = None


def _unwatched(frames: int) -> None:
    pass


def cut(
    selection: Selection,
    target: Path,
    *,
    fps: float,
    lossless: bool = False,
    advance: Callable[[int], None] = _unwatched,
) -> Cut:
    """Writes the selection to `target` at `fps`, and gives how many frames were copied and encoded.

    `lossless` is for depth, and keeps its codes. `advance` hears of frames written, and may raise.
    """
    frames, rate = len(selection.addresses), Fraction(fps).limit_denominator(1001)
    try:
        copied = splice(selection, target, rate=rate, lossless=lossless, advance=advance)
    except UnsafeSpliceError as reason:
        encode_in_full(selection, target, fps=fps, lossless=lossless, advance=advance)
        return Cut(0, frames, str(reason))
    return Cut(copied, frames - copied)


def _encoding_for(picture: NDArray[Any]) -> Encoding:
    height, width = picture.shape[:2]
    if picture.ndim == 2:
        return lossless_grey((height, width), picture.dtype)
    even = lossy_rgb((height + height % 2, width + width % 2))
    # Halved chroma needs even sides, and a crop would move the picture under its intrinsics.
    return (
        even if even.size == (height, width) else replace(even, size=(height, width), pixel_format="yuv444p")
    )


def encode_in_full(
    selection: Selection,
    target: Path,
    *,
    fps: float,
    lossless: bool = False,
    advance: Callable[[int], None] = _unwatched,
) -> None:
    """As `cut`, but encodes every frame."""
    pictures = selection.codes() if lossless else selection.rgb()
    first = next(pictures)
    write_pictures(chain([first], pictures), target, _encoding_for(first), fps=fps, advance=advance)


def write_pictures(
    pictures: Iterable[NDArray[Any]],
    target: Path,
    encoding: Encoding,
    *,
    fps: float,
    advance: Callable[[int], None] = _unwatched,
) -> None:
    """Encodes `pictures` to `target`. `advance` hears of each frame written, and may raise."""
    with VideoWriter(target, encoding, fps=fps) as writer:
        for picture in pictures:
            writer.write(np.ascontiguousarray(picture))
            advance(1)
