"""HDR pictures as an ordinary screen shows them: BT.2100's curves undone, and its reference white made white."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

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
    light = _light_of_codes(transfer)[rgb48]
    return _for_the_screen(cv2.transform(light, _BT2020_TO_BT709) if is_bt2020 else light)


@cache
def sdr_luma_of_codes(transfer: int, black: float, white: float) -> NDArray[np.uint8]:
    """A table from a luma code to 0 to 255. It is exact for greys, and near enough for colours."""
    return _for_the_screen(_light(((np.arange(2**16) - black) / (white - black)).clip(0, 1), transfer))
