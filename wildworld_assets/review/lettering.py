"""Text drawn on a picture, in whatever script a game's names are."""

import shutil
import subprocess
import unicodedata
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.errors import UsageError
from wildworld_assets.settings import settings

_SIZE_PIXELS = 15
_MACOS_FONT = Path("/System/Library/Fonts/Supplemental/Arial Unicode.ttf")


@cache
def _face(font: str) -> cv2.FontFace:
    return cv2.FontFace(font)


def _glyph(character: str, font: str) -> bytes:
    picture = np.zeros((2 * _SIZE_PIXELS, 2 * _SIZE_PIXELS), np.uint8)
    cv2.putText(picture, character, (0, _SIZE_PIXELS), (255,), _face(font), _SIZE_PIXELS)
    return picture.tobytes()


def _system_fonts(character: str) -> list[str]:
    if not shutil.which("fc-list"):
        return [str(_MACOS_FONT)] if _MACOS_FONT.exists() else []
    command = ["fc-list", "--format=%{file}\n", f":charset={ord(character):x}:outline=true"]
    return sorted(subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines())


class Lettering:
    def __init__(self) -> None:
        self._fonts = ["sans"]
        self._font_of: dict[str, str | None] = {"?": "sans"}
        if chosen := settings().font:
            if not Path(chosen).is_file():
                raise UsageError(
                    f"WILDWORLD_FONT is {chosen}, which is not a file. Name a .ttf, .ttc or .otf."
                )
            self._fonts.append(chosen)

    @property
    def missing(self) -> list[str]:
        """The characters so far that no font has. Each was drawn as its code point."""
        return [character for character, font in self._font_of.items() if font is None]

    def _font(self, character: str) -> str | None:
        def having_it(fonts: list[str]) -> str | None:
            # OpenCV draws a question mark for a character that the font lacks.
            lacking = (_glyph("?", "sans"),)
            return next((f for f in fonts if _glyph(character, f) not in (*lacking, _glyph("?", f))), None)

        if character not in self._font_of:
            font = self._font_of[character] = having_it(self._fonts) or having_it(_system_fonts(character))
            self._fonts += [font] if font and font not in self._fonts else []
        return self._font_of[character]

    def _runs(self, text: str) -> list[tuple[str, str]]:
        characters = unicodedata.normalize("NFC", " ".join(text.split()))
        return [
            (font, "".join(run)) if font else ("sans", "".join(f"<U+{ord(c):04X}>" for c in run))
            for font, run in groupby(characters, self._font)
        ]

    def width_pixels(self, text: str) -> int:
        return sum(
            cv2.getTextSize((0, 0), run, (0, 0), _face(font), _SIZE_PIXELS)[2]
            for font, run in self._runs(text)
        )

    def wrap(self, text: str, width_pixels: int, most_lines: int) -> list[str]:
        """At spaces where there are any, and else anywhere, as Chinese and Japanese are."""
        lines = [""]
        for character in " ".join(text.split()):
            if self.width_pixels(lines[-1] + character) > width_pixels:
                if len(lines) == most_lines:
                    return [*lines[:-1], f"{lines[-1][:-3]}..."]
                before, space, word = lines[-1].rpartition(" ")
                lines[-1:] = [before, word] if space and word.isascii() else [lines[-1], ""]
            lines[-1] += character
        return lines

    def draw(
        self, picture: NDArray[Any], text: str, at: tuple[int, int], colour: tuple[int, int, int]
    ) -> None:
        """`at` is the left end of the baseline."""
        for font, run in self._runs(text):
            (x, y), _ = cv2.putText(picture, run, at, colour, _face(font), _SIZE_PIXELS)
            at = x, y
