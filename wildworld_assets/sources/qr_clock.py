"""Reading the stamp in a QR clock's pane."""

import re
from collections import deque
from decimal import Decimal
from typing import Any

import cv2
import numpy as np
import zxingcpp
from numpy.typing import NDArray

Picture = NDArray[Any]
_STAMP = re.compile(r"\s*\d{1,15}(\.\d{1,20})?\s*", re.ASCII)
_QR = zxingcpp.BarcodeFormat.QRCode
_QUIET_MODULES = 2
# A pane with less contrast than this, in 8-bit codes, is blank.
_MIN_CONTRAST = 8


def parse_stamp_us(text: str) -> int | None:
    """Milliseconds as decimal text, without passing through a float."""
    return round(Decimal(text) * 1000) if _STAMP.fullmatch(text) else None


class _ModuleGrid:
    """The centres of a code's modules. Reading just those is some 30 times faster than a search."""

    def __init__(self, corners: NDArray[np.float32], modules: int, pane_shape: tuple[int, ...]) -> None:
        self.pane_shape = pane_shape
        square = np.array([[0, 0], [modules, 0], [modules, modules], [0, modules]], np.float32)
        centres = np.stack(np.meshgrid(np.arange(modules), np.arange(modules)), axis=-1) + 0.5
        pixels = cv2.perspectiveTransform(centres, cv2.getPerspectiveTransform(square, corners))
        self._pixels = np.floor(np.nan_to_num(pixels)).clip(-1, 2**14).astype(np.int16)
        self._code = np.full((modules + 2 * _QUIET_MODULES,) * 2, 255, np.uint8)

    def read(self, pane: Picture) -> int | None:
        modules = cv2.remap(pane, self._pixels, None, cv2.INTER_NEAREST)
        bits: Picture = cv2.threshold(modules, 0, 255, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1]
        # The corner module is dark, unless the code is drawn light on dark.
        self._code[_QUIET_MODULES:-_QUIET_MODULES, _QUIET_MODULES:-_QUIET_MODULES] = (
            ~bits if bits[0, 0] else bits
        )
        code = zxingcpp.read_barcode(
            self._code,
            formats=_QR,
            is_pure=True,
            binarizer=zxingcpp.Binarizer.BoolCast,
            try_rotate=False,
            try_downscale=False,
            try_invert=False,
        )
        return parse_stamp_us(code.text) if code else None


class ClockReader:
    """Reads the panes of one stream, trying the places where it last found the code first."""

    def __init__(self) -> None:
        # Stamps with and without decimals make codes of different sizes, which may alternate.
        self._grids: deque[_ModuleGrid] = deque(maxlen=3)

    def read(self, pane: Picture) -> int | None:
        """The stamp in microseconds, or None if this pane's own pixels do not give one."""
        for grid in self._grids:
            if grid.pane_shape == pane.shape and (stamp_us := grid.read(pane)) is not None:
                return stamp_us
        darkest, brightest, _, _ = cv2.minMaxLoc(pane)
        if brightest - darkest < _MIN_CONTRAST:
            return None
        stamp_us = self._search(pane, zoom=1)
        # The detector misses modules of under two pixels, and codes that touch the pane's edge.
        return self._search(pane, zoom=2) if stamp_us is None else stamp_us

    def _search(self, pane: Picture, *, zoom: int) -> int | None:
        picture, margin = np.ascontiguousarray(pane), 0
        if zoom > 1:
            margin = 16
            picture = cv2.resize(pane, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
            picture = np.pad(picture, margin, constant_values=255)
        for code in zxingcpp.read_barcodes(picture, formats=_QR):
            if (stamp_us := parse_stamp_us(code.text)) is None:
                continue
            if (version := str(code.extra.get("Version"))).isdigit():
                at = code.position
                corners = [(p.x, p.y) for p in (at.top_left, at.top_right, at.bottom_right, at.bottom_left)]
                in_pane = ((np.array(corners) - margin) / zoom).astype(np.float32)
                self._grids.appendleft(_ModuleGrid(in_pane, 17 + 4 * int(version), pane.shape))
            return stamp_us
        return None
