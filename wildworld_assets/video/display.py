"""What a player does between decoding a frame and showing it. Every reader of pixels goes through this."""

from dataclasses import dataclass, field
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from wildworld_assets.errors import CaptureError
from wildworld_assets.video.hdr import HLG, PQ, to_sdr

SHAPE_TOLERANCE = 0.02
_BT709 = 1
_MATRIX_ROUNDING = 0.02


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
    def traits(self) -> list[str]:
        """How the pictures as shown differ from those stored."""
        traits = {"turned": self.is_turned, "hdr": self.hdr_transfer, "stretched": self.pixel_aspect != 1}
        return [trait for trait, is_so in traits.items() if is_so]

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
