"""A sample with what the dataset says about it drawn on, for checking by eye."""

import shutil
import subprocess
import tempfile
import unicodedata
from collections.abc import Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.captions.template import logged_action
from wildworld_assets.config.settings import settings
from wildworld_assets.curation.kept_frames import ACTION
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.skeleton import skeleton_pictures
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.storage.local import disk_errors
from wildworld_assets.tables.curation import FILTERED_SAMPLES
from wildworld_assets.tables.training import SEGMENT_CAPTIONS
from wildworld_assets.video.encoding import Size, VideoWriter, lossy_rgb

_SIZE_PIXELS = 15
_MACOS_FONT = Path("/System/Library/Fonts/Supplemental/Arial Unicode.ttf")
Picture = NDArray[Any]
_HEIGHT = 360
_LINE_PIXELS = 22
_MARGIN_PIXELS = 8
_CAPTION_LINES = 4
_TICKS_AT_ONCE = 150
_INPUT_COLOUR = (255, 205, 90)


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


class TextOverlay:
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


def _pane_size(footage: SessionFootage) -> Size:
    height, width = footage.source_size
    return _HEIGHT, max(2, round(width * _HEIGHT / height / 2) * 2)


def preview_size(footage: SessionFootage) -> Size:
    """The height and width of the session's preview, with its depth pane and lines of text."""
    height, width = _pane_size(footage)
    return height + (_CAPTION_LINES + 2) * _LINE_PIXELS, width * (2 if footage.capture.spec.depth else 1)


def _text(lines: list[str], width: int, overlay: TextOverlay) -> Picture:
    band = np.full(((_CAPTION_LINES + 2) * _LINE_PIXELS, width, 3), 24, np.uint8)
    for row, line in enumerate(lines, start=1):
        colour = (230, 230, 230) if row > 1 else (255, 205, 90)
        overlay.draw(band, line, (_MARGIN_PIXELS, row * _LINE_PIXELS), colour)
    return band


def _in_colour(codes: Picture) -> Picture:
    return cv2.applyColorMap((codes >> 8 * (codes.itemsize - 1)).astype(np.uint8), cv2.COLORMAP_TURBO)


def _with_inputs(picture: Picture, keys: list[str], mouse: Picture, overlay: TextOverlay) -> None:
    """The keys that are down, and an arrow for the mouse."""
    height, left = picture.shape[0], _MARGIN_PIXELS
    for key in keys:
        right = left + 10 * len(key) + _MARGIN_PIXELS
        cv2.rectangle(picture, (left, height - 34), (right, height - 8), _INPUT_COLOUR, -1)
        overlay.draw(picture, key, (left + 4, height - 15), (20, 20, 20))
        left = right + 4
    if length := float(np.linalg.norm(mouse)):
        tip = (mouse / length * min(40, 10 * np.log2(1 + length))).astype(int) + np.array([50, height - 84])
        cv2.arrowedLine(picture, (50, height - 84), tip.tolist(), _INPUT_COLOUR, 3, tipLength=0.3)


def _in_words(outcomes: dict[str, NDArray[Any]], index: int) -> str:
    reward = f"reward {outcomes['reward'][index]:g}   " if "reward" in outcomes else ""
    return reward + ("done   " if outcomes and outcomes["done"][index] else "")


def preview_pictures(
    footage: SessionFootage,
    ticks: NDArray[np.int64],
    segments: pl.DataFrame,
    *,
    otherwise: str,
    overlay: TextOverlay | None = None,
    all_bones: bool = False,
) -> Iterator[Picture]:
    """RGB with skeletons, depth beside it, and words below. `otherwise` is for ticks with no caption."""
    spec, size, width = footage.capture.spec, _pane_size(footage), preview_size(footage)[1]
    overlay = overlay or TextOverlay()
    wrapped = cache(partial(overlay.wrap, width_pixels=width - 2 * _MARGIN_PIXELS, most_lines=_CAPTION_LINES))
    for start in range(0, len(ticks), _TICKS_AT_ONCE):
        some = ticks[start : start + _TICKS_AT_ONCE]
        states, frames = footage.states(some), footage.frames(some)
        depths = footage.depth(some, size) if spec.depth else None
        hides = depths is not None and footage.depth_meaning and not all_bones
        surfaces = footage.as_surfaces(np.asarray(depths)) if hides else None
        skeletons = skeleton_pictures(states, footage.camera(states, size), spec.skeleton_edges, surfaces)
        inputs, keys = footage.inputs(some), np.array((footage.input_names or {}).get("keys", []), str)
        actions = footage.rows(
            some, ["tick", *ACTION, *(["action_name"] if footage.steps else [])]
        ).to_pylist()
        outcomes = footage.outcomes(some)
        for index, (picture, bones) in enumerate(zip(footage.pictures(some, size), skeletons, strict=True)):
            panes = [picture, *([] if depths is None else [_in_colour(depths[index])])]
            drawn = np.hstack([np.where(bones.any(axis=2, keepdims=True), bones, pane) for pane in panes])
            _with_inputs(drawn, keys[inputs["held"][index]].tolist(), inputs["mouse"][index], overlay)
            action = logged_action(actions[index], spec.names)
            captions = segments.filter(pl.lit(int(some[index])).is_between("first_tick", "last_tick"))[
                "caption"
            ]
            caption = str(captions.first() or otherwise)
            heading = f"tick {some[index]}   frame {frames[index]}   {_in_words(outcomes, index)}{action}"
            yield np.vstack([drawn, _text([heading, *wrapped(caption)], width, overlay)])


def write_preview(project: Project, sample_id: str, target: Path, *, start_s: float, seconds: float) -> int:
    """Gives the number of frames."""
    out, session = project.out, sample_id.rpartition("-")[0]
    if target.suffix not in (".mp4", ".mkv") or not target.parent.is_dir():
        raise UsageError(f"--to is {target}, but must be an .mp4 or .mkv file in a folder that exists.")
    samples = out.read(FILTERED_SAMPLES, session) if session in out.sessions(FILTERED_SAMPLES) else None
    if samples is None or sample_id not in samples["sample_id"]:
        raise UsageError(f"there is no sample {sample_id}. `wildworld view` lists them.")
    sample = samples.filter(sample_id=sample_id).row(0, named=True)
    footage = SessionFootage(out, capture_at(project.captures, session), threads=project.jobs)
    ticks = footage.ticks_between(sample["first_tick"], sample["last_tick"])
    fps = footage.timeline(ticks).fps
    first, stop = (round(min(len(ticks), time_s * fps)) for time_s in (start_s, start_s + seconds))
    ticks = ticks[first:stop]
    if not len(ticks):
        raise UsageError(f"{sample_id} is only {sample['frames'] / fps:.1f} s long. Lower --start.")
    segments = (
        out.read(SEGMENT_CAPTIONS, session)
        if out.receipt(SEGMENT_CAPTIONS, session)
        else SEGMENT_CAPTIONS.empty()
    )
    otherwise = "No caption yet." if sample["kept"] else f"Rejected for {', '.join(sample['reasons'])}."
    overlay, all_bones = TextOverlay(), project.thresholds.clips.all_bones
    with tempfile.TemporaryDirectory() as folder:
        # H.264, since every player and browser takes it.
        encoding = lossy_rgb(preview_size(footage), encoder="libx264")
        with VideoWriter(Path(folder) / f"preview{target.suffix}", encoding, fps=fps) as video:
            for picture in preview_pictures(
                footage, ticks, segments, otherwise=otherwise, overlay=overlay, all_bones=all_bones
            ):
                video.write(picture)
        with disk_errors("write", target):
            shutil.move(video.path, target)
    if overlay.missing:
        project.observer.warn(
            f"no font here has {''.join(overlay.missing[:10])}, so code points are drawn instead. Install one "
            "(on Debian: apt install fontconfig fonts-noto-cjk), or set WILDWORLD_FONT to a font's file."
        )
    return len(ticks)
