"""What a player does between decoding a frame and showing it, and a frame's luma. All pixels pass here."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from wildworld_assets.errors import CaptureError

PQ, HLG = 16, 18
"""FFmpeg's numbers for the two transfer curves."""
_WHITE_NITS = 203
_HLG_PEAK_NITS, _HLG_GAMMA = 1000, 1.2
_SCREEN_GAMMA = 2.4
# Light above this share of white is compressed, so that highlights keep some detail.
_KNEE = 0.85
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
SHAPE_TOLERANCE = 0.02
_BT709 = 1
_MATRIX_ROUNDING = 0.02
Crop = tuple[int, int, int, int]
"""x, y, width, height."""


def _light(signal: NDArray[Any], transfer: int) -> NDArray[Any]:
    """From a signal of 0 to 1, in units of the reference white."""
    if transfer == PQ:
        root = signal ** (32 / 2523)
        nits = 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = _HLG_PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, bright) ** _HLG_GAMMA
    return np.asarray(nits / _WHITE_NITS, np.float32)


def _for_the_screen(light: NDArray[Any]) -> NDArray[np.uint8]:
    excess = (light - _KNEE).clip(0) / (1 - _KNEE)
    shown = light.clip(0, _KNEE) + (1 - _KNEE) * excess / (1 + excess)
    return np.asarray(np.rint(255 * shown ** (1 / _SCREEN_GAMMA)), np.uint8)


@cache
def _light_of_codes(transfer: int) -> NDArray[Any]:
    return _light(np.linspace(0, 1, 2**16), transfer)


def to_sdr(rgb48: NDArray[Any], transfer: int, *, is_bt2020: bool) -> NDArray[np.uint8]:
    """8-bit BT.709 RGB from 16-bit HDR RGB. `transfer` is `PQ` or `HLG`."""
    light = _light_of_codes(transfer)[rgb48]
    return _for_the_screen(cv2.transform(light, _BT2020_TO_BT709) if is_bt2020 else light)


@cache
def sdr_luma_of_codes(transfer: int, black: float, white: float) -> NDArray[np.uint8]:
    """A table from a luma code to 0 to 255. It is exact for greys, and near enough for colours."""
    return _for_the_screen(_light(((np.arange(2**16) - black) / (white - black)).clip(0, 1), transfer))


@dataclass(frozen=True)
class Display:
    stored_width: int
    stored_height: int
    """The stream's size when it was opened. A frame of another size is scaled to it."""
    transposed: bool = False
    mirrored_x: bool = False
    mirrored_y: bool = False
    hdr_transfer: int | None = None
    pixel_aspect: float = field(default=1, repr=False)
    """A stored pixel's width over its height. It is not in the repr, which is part of stored hashes."""

    @classmethod
    def of(
        cls,
        frame: av.VideoFrame,
        size: tuple[int, int] = (0, 0),
        name: str = "the video",
        pixel_aspect: float = 1,
    ) -> "Display":
        """`size` is the stream's width and height, if it has them."""
        tag = frame.side_data.get("DISPLAYMATRIX")
        a, b, c, d = (1, 0, 0, 1) if tag is None else np.frombuffer(tag, np.int32)[[0, 1, 3, 4]].tolist()
        if min(abs(a), abs(b)) > _MATRIX_ROUNDING * max(abs(a), abs(b)):
            raise CaptureError(
                f"{name} has a rotation tag of {frame.rotation}°, and only quarter turns can be undone. "
                "Remove the tag, or encode the video upright."
            )
        transposed = abs(b) > abs(a)
        return cls(
            size[0] or frame.width,
            size[1] or frame.height,
            transposed,
            *((c < 0, b < 0) if transposed else (a < 0, d < 0)),
            hdr_transfer=frame.color_trc if frame.color_trc in (PQ, HLG) else None,
            pixel_aspect=pixel_aspect if abs(pixel_aspect - 1) > SHAPE_TOLERANCE else 1,
        )

    @property
    def unturned_size(self) -> tuple[int, int]:
        """Width and height in square pixels. A stretched width is even, as encoders need."""
        if self.pixel_aspect == 1:
            return self.stored_width, self.stored_height
        return 2 * max(1, round(self.stored_width * self.pixel_aspect / 2)), self.stored_height

    @property
    def size(self) -> tuple[int, int]:
        """Width and height as shown."""
        return self.unturned_size[::-1] if self.transposed else self.unturned_size

    @property
    def is_turned(self) -> bool:
        return self.transposed or self.mirrored_x or self.mirrored_y

    @property
    def stream_properties(self) -> list[str]:
        """How the pictures as shown differ from those stored."""
        stream_properties = {
            "turned": self.is_turned,
            "hdr": self.hdr_transfer,
            "stretched": self.pixel_aspect != 1,
        }
        return [name for name, is_so in stream_properties.items() if is_so]

    def upright(self, picture: NDArray[Any]) -> NDArray[Any]:
        if not self.is_turned:
            return picture
        picture = picture.swapaxes(0, 1) if self.transposed else picture
        return np.ascontiguousarray(picture[:: -1 if self.mirrored_y else 1, :: -1 if self.mirrored_x else 1])

    def shown(self, picture: NDArray[Any], interpolation: int = cv2.INTER_NEAREST_EXACT) -> NDArray[Any]:
        """At the stream's size, in square pixels and upright. By default values are never blended, as depth needs."""
        if picture.shape[1::-1] != self.unturned_size:
            if interpolation == cv2.INTER_AREA and self.pixel_aspect > 1:
                # When it enlarges, INTER_AREA only repeats columns.
                interpolation = cv2.INTER_LINEAR
            picture = cv2.resize(picture, self.unturned_size, interpolation=interpolation)
        return self.upright(picture)

    def colours(self, frame: av.VideoFrame, reformatter: VideoReformatter, **scaling: Any) -> NDArray[Any]:
        """8-bit RGB, by the stream's own matrix and range."""
        pixel_format = "rgb48le" if self.hdr_transfer else "rgb24"
        rgb = reformatter.reformat(frame, format=pixel_format, threads=1, **scaling).to_ndarray()
        if self.hdr_transfer:
            return to_sdr(rgb, self.hdr_transfer, is_bt2020=frame.color_primaries != _BT709)
        return rgb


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
    """Raises CaptureError if `crop` reaches outside the video `name`, which has this size."""
    if crop and (crop[0] + crop[2] > width or crop[1] + crop[3] > height):
        raise CaptureError(
            f"the crop {list(crop)} in session.json does not fit {name}, which is {width}×{height}. "
            "A crop is [x, y, width, height]."
        )


def crop_picture(picture: NDArray[Any], crop: Crop | None, name: str) -> NDArray[Any]:
    """A view of `picture` within `crop`, or all of it for None. `name` is for messages."""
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
    """The frame's luma codes with their range. The view is valid for as long as it is held."""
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
