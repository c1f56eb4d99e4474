"""Chosen frames of one pane of a file, as arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from wildworld_assets.video.display import Display
from wildworld_assets.video.luma import Crop, crop_picture, luma_plane
from wildworld_assets.video.reader import FrameAddress, read_with_display


@dataclass(frozen=True)
class Selection:
    open: Callable[[], AbstractContextManager[BinaryIO]]
    name: str
    """What messages call the file."""
    addresses: Sequence[FrameAddress]
    crop: Crop | None = None
    threads: int = 1
    traits: Sequence[str] = ()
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
