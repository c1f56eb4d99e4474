"""Reading chosen frames exactly, as frames or as arrays."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray

from wildworld_assets.errors import CaptureError
from wildworld_assets.video.bitstream import Bitstream
from wildworld_assets.video.container import VideoSource, open_video
from wildworld_assets.video.display import Crop, Display, crop_picture, luma_plane
from wildworld_assets.video.scan import StreamPass

# The decoder already holds the frames up to a keyframe this near, and a seek would throw them away.
_NEAR_KEYFRAME_S = 0.2
Opener = Callable[[], AbstractContextManager[BinaryIO]]


class FrameAddress(NamedTuple):
    """A frame's place as a scan found it. Without `pts` it is reached by counting from the start."""

    frame: int
    pts: int | None
    seek_pts: int | None


class _SparingPass(StreamPass):
    """Leaves out each picture that is not wanted and that no other is predicted from."""

    def __init__(self, container: InputContainer, stream: VideoStream, wanted_pts: Collection[int]) -> None:
        super().__init__(container, stream)
        self._wanted_pts, self._bitstream = wanted_pts, Bitstream.of(stream)

    def packets(self) -> Iterator[Any]:
        for packet in super().packets():
            if packet.pts in self._wanted_pts or not (
                self._bitstream and self._bitstream.is_disposable(packet)
            ):
                yield packet


class FrameReader:
    """Decodes on while the next frame wanted is in the same group of pictures, and seeks otherwise.

    Given `wanted_pts`, the times of all frames that will be asked for, it decodes fewer of the others.
    """

    def __init__(
        self, source: VideoSource, *, name: str, threads: int = 1, wanted_pts: Collection[int] | None = None
    ) -> None:
        self._source, self._name, self._threads = source, name, threads
        self._wanted_pts = wanted_pts
        self._open = ExitStack()
        self._restart()

    def close(self) -> None:
        self._open.close()

    def _restart(self) -> None:
        self._open.close()
        opened = self._open.enter_context(open_video(self._source, name=self._name, threads=self._threads))
        wanted = self._wanted_pts
        self._pass = StreamPass(*opened) if wanted is None else _SparingPass(*opened, wanted)
        self._frames = self._pass.frames()
        self._current: av.VideoFrame | None = None
        self._frames_decoded = 0
        self._near_pts = _NEAR_KEYFRAME_S / (self._pass.stream.time_base or 1)

    def _seek(self, pts: int) -> None:
        self._current = None
        try:
            self._pass.container.seek(pts, stream=self._pass.stream, backward=True)
        except av.FFmpegError:
            self._frames = iter(())
        else:
            self._frames = self._pass.frames()

    def _advance_to(self, pts: int) -> av.VideoFrame | None:
        while self._current is None or self._current.pts is None or self._current.pts < pts:
            self._current = next(self._frames, None)
            if self._current is None:
                return None
        return self._current if self._current.pts == pts else None

    def _by_time(self, pts: int, seek_pts: int) -> av.VideoFrame | None:
        at = None if self._current is None else self._current.pts
        if at is None or at > pts or seek_pts - at > self._near_pts:
            self._seek(seek_pts)
        # Some containers seek by decoding time, or only roughly, and land after the keyframe.
        second = round(1 / (self._pass.stream.time_base or 1))
        for margin in (second, 16 * second):
            if frame := self._advance_to(pts):
                return frame
            self._seek(seek_pts - margin)
        if frame := self._advance_to(pts):
            return frame
        self._wanted_pts = None
        self._restart()
        return self._advance_to(pts)

    def _by_count(self, number: int) -> av.VideoFrame | None:
        if number + 1 < self._frames_decoded:
            self._restart()
        while self._frames_decoded <= number:
            self._current = next(self._frames, None)
            self._frames_decoded += 1
        return self._current

    def display(self, frame: av.VideoFrame) -> Display:
        return self._pass.display(frame, self._name)

    def read(self, address: FrameAddress) -> av.VideoFrame:
        """The frame at `address`. Raises CaptureError if the file no longer holds it."""
        if address.pts is None or address.seek_pts is None:
            frame = self._by_count(address.frame)
        else:
            frame = self._by_time(address.pts, address.seek_pts)
        if frame is None:
            raise CaptureError(
                f"{self._name} no longer holds frame {address.frame}. It has changed since it was scanned: "
                "run `wildworld run` again."
            )
        return frame


def read_frames(
    source: VideoSource, addresses: Iterable[FrameAddress], *, name: str, threads: int = 1
) -> Iterator[av.VideoFrame]:
    """The frames at `addresses`, in that order, as they are stored. Rising order decodes no frame twice."""
    return (frame for frame, _ in read_with_display(source, addresses, name=name, threads=threads))


def read_with_display(
    source: VideoSource, addresses: Iterable[FrameAddress], *, name: str, threads: int = 1
) -> Iterator[tuple[av.VideoFrame, Display]]:
    """As `read_frames`, each frame with how a player would show it."""
    addresses = list(addresses)
    times = {address.pts for address in addresses if address.pts is not None}
    by_count = any(None in address for address in addresses)
    reader = FrameReader(source, name=name, threads=threads, wanted_pts=None if by_count else times)
    with closing(reader):
        for frame in map(reader.read, addresses):
            yield frame, reader.display(frame)


@dataclass(frozen=True)
class Selection:
    open: Opener
    name: str
    """What messages call the file."""
    addresses: Sequence[FrameAddress]
    crop: Crop | None = None
    threads: int = 1
    stream_properties: Sequence[str] = ()
    """Those that the scan found. With any, a copy of the packets would not be the pictures that we show."""
    stretches: bool = True
    """False for tables that were measured in stored pixels, as those of an older frozen version may be."""

    def _decoded(self) -> Iterator[tuple[av.VideoFrame, Display]]:
        with self.open() as file:
            for frame, display in read_with_display(
                file, self.addresses, name=self.name, threads=self.threads
            ):
                yield frame, display if self.stretches else replace(display, pixel_aspect=1)

    def frames(self) -> Iterator[av.VideoFrame]:
        """As stored: not cropped, turned or scaled."""
        return (frame for frame, _ in self._decoded())

    def rgb(self) -> Iterator[NDArray[np.uint8]]:
        """`(height, width, 3)`, as a player shows them."""
        reformatter = VideoReformatter()
        for frame, display in self._decoded():
            picture = display.shown(display.colours(frame, reformatter), cv2.INTER_AREA)
            yield crop_picture(picture, self.crop, self.name)

    def codes(self) -> Iterator[NDArray[Any]]:
        """`(height, width)`: the luma plane's values as stored, uint8 or uint16, and upright."""
        for frame, display in self._decoded():
            yield crop_picture(display.shown(luma_plane(frame).codes), self.crop, self.name)
