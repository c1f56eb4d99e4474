"""MP4 files that a web browser plays: copied where it takes the source's codec, and H.264 otherwise."""

from collections.abc import Collection, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.video.container import open_video
from wildworld_assets.video.cutting import UnsafeSpliceError, splice
from wildworld_assets.video.encoding import Encoding, VideoWriter
from wildworld_assets.video.reader import Selection

# Browsers go by the stream's own profile and level, and need these only to choose a decoder.
MEDIA_TYPES = {"h264": 'video/mp4; codecs="avc1.640028"', "hevc": 'video/mp4; codecs="hev1.1.6.L120.90"'}
_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
_WHOLE_FILE = {"movflags": "faststart"}
# For Media Source Extensions. With negative offsets the first frame is at time 0, and no edit list says so.
_FRAGMENTS = {"movflags": "frag_keyframe+empty_moov+default_base_moof+negative_cts_offsets"}
# Someone is waiting, and the file goes no further than this machine.
_ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "20"}


def copy_for_browser(
    selection: Selection, target: Path, *, fps: float, codecs: Collection[str], fragmented: bool = False
) -> str | None:
    """Writes the selection with only its edges encoded, and gives its codec. None if that is not among `codecs`."""
    with selection.open() as file, open_video(file, name=selection.name) as (_, stream):
        codec, pixel_format = stream.codec_context.name, stream.codec_context.pix_fmt
    if codec not in codecs or pixel_format not in _PIXEL_FORMATS:
        return None
    try:
        splice(
            selection,
            target,
            rate=Fraction(fps).limit_denominator(1001),
            lossless=False,
            advance=lambda _: None,
            container_options=_FRAGMENTS if fragmented else _WHOLE_FILE,
        )
    except UnsafeSpliceError:
        return None
    return codec


def encode_for_browser(
    pictures: Iterator[NDArray[Any]], target: Path, *, fps: float, fragmented: bool = False
) -> str:
    """Writes RGB pictures, and gives the codec. Browsers need even sides, so an odd one gains a line."""
    first = next(pictures)
    height, width = first.shape[:2]
    padding = [(0, height % 2), (0, width % 2), (0, 0)]
    encoding = Encoding("libx264", (height + height % 2, width + width % 2), "yuv420p", _ENCODER_OPTIONS)
    options = _FRAGMENTS if fragmented else _WHOLE_FILE
    with VideoWriter(target, encoding, fps=fps, container_options=options) as writer:
        for picture in chain([first], pictures):
            even = picture if encoding.size == (height, width) else np.pad(picture, padding, mode="edge")
            writer.write(np.ascontiguousarray(even))
    return "h264"
