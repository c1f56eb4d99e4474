"""What people's recordings have and a bot's lack, planted on purpose: a menu, a respawn and a copy."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.recorder.folder import Description
from wildworld_assets.recorder.games import Game, Step
from wildworld_assets.sources.description import SESSION_FILE
from wildworld_assets.video.encoding import VideoWriter, lossy_rgb
from wildworld_assets.video.reader import FrameAddress, Selection

_MENU_ITEMS = ("Resume", "Options", "Save game", "Quit")
_MENU_SECONDS = 3
_BLINKS_PER_SECOND = 2


def menu_pictures(behind: NDArray[np.uint8], frames: int, fps: float) -> Iterator[NDArray[np.uint8]]:
    """`frames` pictures of a menu over the dimmed game. Its cursor blinks, and moves down once a second."""
    height, width = behind.shape[:2]
    menu, row_height, left = behind // 2 + 20, height // 8, width * 3 // 8
    for row, item in enumerate(_MENU_ITEMS):
        origin = left, (row + 3) * row_height
        cv2.putText(
            menu, item, origin, cv2.FONT_HERSHEY_DUPLEX, row_height / 36, (235, 225, 200), 1, cv2.LINE_AA
        )
    for frame in range(frames):
        picture, seconds = menu.copy(), frame / fps
        if seconds * _BLINKS_PER_SECOND % 1 < 0.5:
            centre = left - row_height, (int(seconds) % len(_MENU_ITEMS) + 3) * row_height - row_height // 4
            cv2.circle(picture, centre, row_height // 3, (255, 200, 40), -1)
        yield picture


@dataclass(frozen=True)
class Interrupted:
    """A game that a menu stops at `menu_s`. At `respawn_s` the player is put elsewhere, with no pause in the log."""

    game: Game
    menu_s: float
    respawn_s: float
    skipped_s: float = 8
    """The respawn is a jump over this much play."""

    @property
    def fps(self) -> float:
        return self.game.fps

    @property
    def description(self) -> Description:
        return self.game.description

    def play(self) -> Generator[Step, None, None]:
        with closing(self.game.play()) as steps:
            for tick, step in enumerate(steps):
                yield step
                if tick == round(self.menu_s * self.fps):
                    idle = replace(step, state={**step.state, "input": {"keys": []}}, after_cut=False)
                    for picture in menu_pictures(step.rgb, round(_MENU_SECONDS * self.fps), self.fps):
                        yield replace(idle, rgb=picture)
                if tick == round(self.respawn_s * self.fps):
                    for _ in islice(steps, round(self.skipped_s * self.fps)):
                        pass


def write_copy(original: Path, folder: Path, frames: range, *, fps: float) -> None:
    """A session that is these frames of another's video as someone might repost them: smaller and brighter."""
    addresses = [FrameAddress(frame, None, None) for frame in frames]
    pictures = [
        cv2.convertScaleAbs(cv2.resize(picture, None, None, 0.5, 0.5, cv2.INTER_AREA), alpha=1.1, beta=8)
        for picture in Selection(lambda: original.open("rb"), original.name, addresses).rgb()
    ]
    height, width = (side // 2 * 2 for side in pictures[0].shape[:2])
    folder.mkdir()
    with VideoWriter(
        folder / original.name, lossy_rgb((height, width), encoder="libx264"), fps=fps
    ) as writer:
        for picture in pictures:
            writer.write(np.ascontiguousarray(picture[:height, :width]))
    description = {"format": 1, "fps": fps, "sync": "index", "rgb": {"file": original.name}}
    (folder / SESSION_FILE).write_text(json.dumps(description), encoding="utf-8")
