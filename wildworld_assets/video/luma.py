"""A frame's luma plane, without a copy or a conversion wherever its format has one."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from wildworld_assets.errors import CaptureError
from wildworld_assets.video.display import Display
from wildworld_assets.video.hdr import sdr_luma_of_codes

Crop = tuple[int, int, int, int]
"""x, y, width, height."""


@dataclass(frozen=True, slots=True)
class LumaPlane:
    codes: NDArray[Any]
    """As stored: uint8, or uint16 for more than 8 bits."""
    black: float
    white: float
    frame: av.VideoFrame
    display: Display | None = None

    @property
    def gain(self) -> float:
        """Steps of the full 0 to 255 scale per code."""
        return 255 / (self.white - self.black)

    def cropped(self, crop: Crop | None, name: str) -> "LumaPlane":
        return self if crop is None else replace(self, codes=crop_picture(self.codes, crop, name))

    def mean(self) -> float:
        """On the full scale, whatever the range and bit depth."""
        mean_code = cv2.sumElems(self.codes)[0] / self.codes.size
        return min(255.0, max(0.0, (mean_code - self.black) * self.gain))

    def as_bytes(self) -> NDArray[Any]:
        return (
            self.codes if self.codes.dtype == np.uint8 else cv2.convertScaleAbs(self.codes, alpha=self.gain)
        )


def check_crop(crop: Crop | None, width: int, height: int, name: str) -> None:
    if crop and (crop[0] + crop[2] > width or crop[1] + crop[3] > height):
        raise CaptureError(
            f"the crop {list(crop)} in session.json does not fit {name}, which is {width}×{height}. "
            "A crop is [x, y, width, height]."
        )


def crop_picture(picture: NDArray[Any], crop: Crop | None, name: str) -> NDArray[Any]:
    if crop is None:
        return picture
    check_crop(crop, picture.shape[1], picture.shape[0], name)
    x, y, width, height = crop
    return picture[y : y + height, x : x + width]


@cache
def _planar_luma_bits(format_name: str) -> int | None:
    """The bit depth, if plane 0 holds luma alone, in the low bits of little-endian words."""
    if not format_name.startswith(("yuv", "gray", "nv1", "nv21", "nv24")) or format_name.endswith("be"):
        return None
    bits = av.VideoFormat(format_name).components[0].bits
    return bits if bits <= 16 and not format_name.startswith("grayf") else None


def luma_plane(frame: av.VideoFrame) -> LumaPlane:
    """The view is valid for as long as it is held."""
    format_name, plane = frame.format.name, VideoPlane(frame, 0)
    bits = _planar_luma_bits(format_name)
    if bits is None or plane.line_size < 0:
        return LumaPlane(cv2.cvtColor(frame.to_ndarray(format="rgb24"), cv2.COLOR_RGB2GRAY), 0, 255, frame)
    dtype = np.dtype(np.uint8 if bits == 8 else "<u2")
    shape, strides = (frame.height, frame.width), (plane.line_size, dtype.itemsize)
    codes: NDArray[Any] = np.ndarray(shape, dtype, memoryview(plane), strides=strides)
    full_unless_tagged = format_name.startswith(("yuvj", "gray")) and frame.color_range != ColorRange.MPEG
    if frame.color_range == ColorRange.JPEG or full_unless_tagged:
        return LumaPlane(codes, 0, 2**bits - 1, frame)
    return LumaPlane(codes, 16 << (bits - 8), 235 << (bits - 8), frame)


def shown_luma(frame: av.VideoFrame, display: Display) -> LumaPlane:
    """As a player shows it: upright, at the stream's size, and in SDR."""
    luma = luma_plane(frame)
    codes = display.shown(luma.codes, cv2.INTER_AREA)
    if display.hdr_transfer:
        return LumaPlane(
            sdr_luma_of_codes(display.hdr_transfer, luma.black, luma.white)[codes], 0, 255, frame, display
        )
    return LumaPlane(codes, luma.black, luma.white, frame, display)


class Thumbnailer:
    """Small colour JPEGs of one pane. It scales before it converts, which is several times faster."""

    def __init__(self, crop: Crop | None, width: int) -> None:
        self._crop, self._width, self._reformatter = crop, width, VideoReformatter()

    def jpeg(self, luma: LumaPlane) -> bytes:
        display = luma.display or Display(luma.frame.width, luma.frame.height)
        crop = self._crop or (0, 0, *display.size)
        scale = min(1, self._width / max(crop[2:]))
        small = display.colours(
            luma.frame,
            self._reformatter,
            width=max(2, math.ceil(display.unturned_size[0] * scale)),
            height=max(2, math.ceil(display.unturned_size[1] * scale)),
            interpolation="FAST_BILINEAR",
        )
        small = cv2.cvtColor(display.upright(small), cv2.COLOR_RGB2BGR)
        x, y, width, height = (int(value * scale) for value in crop)
        pane = small[y : y + max(1, height), x : x + max(1, width)]
        return cv2.imencode(".jpg", pane, [cv2.IMWRITE_JPEG_QUALITY, 60])[1].tobytes()
