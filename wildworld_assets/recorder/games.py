"""Unattended recording of any game that has an adapter, with a real rig's faults on request."""

import os
import random
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice, repeat
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.recorder.clock import draw_clock
from wildworld_assets.recorder.folder import Description
from wildworld_assets.recorder.recorder import Recorder
from wildworld_assets.recorder.streams import Encoders

HITCH_MS = 90.0
_SECONDS_BETWEEN_FAULTS = (1.0, 10.0)
_LOADING_MS = 500.0


class Fault(Enum):
    DROPPED_FRAME = auto()
    REPEATED_FRAME = auto()
    HITCH = auto()
    TORN_CODE = auto()


def fault_schedule(seed: int, *, fps: float) -> Iterator[Fault | None]:
    """Each tick's fault, without end. Every kind has its turn before any comes again."""
    chance = random.Random(f"faults {seed}")
    while True:
        for fault in chance.sample(list(Fault), len(Fault)):
            yield from [None] * round(chance.uniform(*_SECONDS_BETWEEN_FAULTS) * fps)
            yield fault


def torn_clock(old_ms: float, new_ms: float) -> NDArray[np.uint8]:
    """The pane as a screen grab sees it halfway through a redraw."""
    old, new = draw_clock(old_ms), draw_clock(new_ms)
    middle = len(new) // 2
    return np.vstack([new[:middle], old[middle:]])


@dataclass(frozen=True)
class Step:
    """One engine tick, and the picture of it, in arrays that the game does not draw into again."""

    state: Mapping[str, Any]
    rgb: NDArray[np.uint8]
    depth: NDArray[Any] | None = None
    after_cut: bool = False
    """The world was reset just before: no sample may run across this step."""


class Game(Protocol):
    """An adapter: a game that plays itself, one tick at a time."""

    @property
    def fps(self) -> float: ...

    @property
    def description(self) -> Description: ...

    def play(self) -> Generator[Step, None, None]:
        """Yield steps until closed."""


def record_game(
    game: Game,
    folder: str | os.PathLike[str],
    *,
    seconds: float,
    fault_seed: int | None = None,
    encoders: Encoders | None = None,
    on_tick: Callable[[], object] = lambda: None,
) -> Recorder:
    """Record `seconds` of play as fast as it encodes, with faults if they have a seed."""
    faults = repeat(None) if fault_seed is None else fault_schedule(fault_seed, fps=game.fps)
    recorder = Recorder(folder, fps=game.fps, description=game.description, encoders=encoders)
    with recorder, closing(game.play()) as steps:
        rig = _Rig(recorder, period_ms=1000 / game.fps)
        for step, fault in zip(islice(steps, tick_count(game, seconds)), faults, strict=False):
            rig.record(step, fault)
            on_tick()
    return recorder


def tick_count(game: Game, seconds: float) -> int:
    """How many of the game's ticks make `seconds`: at least one."""
    return max(1, round(seconds * game.fps))


class _Rig:
    """Keeps the game's time, which passes by ticks and not by how long they take to encode."""

    def __init__(self, recorder: Recorder, *, period_ms: float) -> None:
        self._recorder = recorder
        self._period_ms = period_ms
        self._now_ms = time.time() * 1000
        self._last: tuple[Step, float] | None = None

    def record(self, step: Step, fault: Fault | None) -> None:
        self._now_ms += HITCH_MS if fault is Fault.HITCH else self._period_ms
        if step.after_cut:
            # A tick with no frame near it in time is what ends a sample.
            self._tick(step, self._now_ms + _LOADING_MS)
            self._now_ms += 2 * _LOADING_MS
            return
        stamp_ms = self._tick(step, self._now_ms)
        last_step, last_stamp_ms = self._last or (step, stamp_ms)
        if fault is Fault.REPEATED_FRAME:
            self._recorder.frame(last_step.rgb, last_step.depth, timestamp_ms=last_stamp_ms)
        elif fault is Fault.TORN_CODE:
            self._recorder.frame(step.rgb, step.depth, clock=torn_clock(last_stamp_ms, stamp_ms))
        elif fault is not Fault.DROPPED_FRAME:
            self._recorder.frame(step.rgb, step.depth)
        self._last = step, stamp_ms

    def _tick(self, step: Step, timestamp_ms: float) -> float:
        return self._recorder.tick({**step.state, "timestamp_ms": timestamp_ms})
