"""Progress bars on a terminal, and a line now and then anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskID,
    TimeRemainingColumn,
)
from rich.text import Text

from wildworld_assets.cli.terminal import plain, stderr
from wildworld_assets.engine.command import Command, Observer
from wildworld_assets.llm import Clients
from wildworld_assets.storage.base import removal_notes
from wildworld_assets.wording import duration

_FRAMES_PER_UPDATE = 30
_LOG_INTERVAL_S = 30


class _NameColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return plain(task.description)


class _RateColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed:,.0f} frames/s" if task.speed and task.fields.get("is_video") else "")


class ProgressBars(Observer):
    def __init__(self) -> None:
        super().__init__()
        self._bars = Progress(
            *(_NameColumn(), BarColumn(), MofNCompleteColumn(), _RateColumn(), TimeRemainingColumn()),
            console=stderr,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not stderr.is_terminal,
        )
        self._sessions = self._bars.add_task("sessions", total=None)
        self._videos: dict[str, TaskID] = {}
        self._training: TaskID | None = None
        self._frames: dict[str, int] = {}
        self._measured: set[str] = set()
        self._logged_at = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if stderr.is_terminal:
            self._bars.stop()

    def note(self, message: str) -> None:
        super().note(message)
        stderr.print(plain(message), soft_wrap=True)

    def sessions_expected(self, count: int) -> None:
        self._bars.update(self._sessions, total=count)

    def frames_expected(self, session: str, frames: int | None) -> None:
        self._remove_video(session)
        self._frames[session] = 0
        self._videos[session] = self._bars.add_task(session, total=frames, is_video=True)

    def frames_done(self, session: str, frames: int) -> None:
        before = self._frames[session]
        self._frames[session] += frames
        if before // _FRAMES_PER_UPDATE != self._frames[session] // _FRAMES_PER_UPDATE:
            self._bars.update(self._videos[session], completed=self._frames[session])
            if not stderr.is_terminal and time.monotonic() - self._logged_at > _LOG_INTERVAL_S:
                self._log(next(task for task in self._bars.tasks if task.id == self._videos[session]))

    def steps_done(self, done: int, total: int, detail: str) -> None:
        if self._training is None:
            for encoded in list(self._videos):
                self._remove_video(encoded)
            self._training = self._bars.add_task("", total=total, completed=done)
        self._bars.update(self._training, completed=done, description=detail)
        if not stderr.is_terminal and time.monotonic() - self._logged_at > _LOG_INTERVAL_S:
            self._logged_at = time.monotonic()
            task = next(task for task in self._bars.tasks if task.id == self._training)
            left = f", {duration(task.time_remaining)} left" if task.time_remaining else ""
            self.note(f"step {done:,} of {total:,}: {detail}{left}")

    def _log(self, task: Task) -> None:
        self._logged_at = time.monotonic()
        left = f", {duration(task.time_remaining)} left" if task.time_remaining else ""
        self.note(f"{task.description}: {task.completed:,.0f} frames, {task.speed or 0:,.0f} frames/s{left}")

    def _remove_video(self, session: str) -> None:
        if (task := self._videos.pop(session, None)) is not None:
            self._bars.remove_task(task)

    def session_measured(self, session: str) -> None:
        self._remove_video(session)
        self._measured.add(session)
        self._bars.update(self._sessions, completed=len(self._measured))


@contextmanager
def terminal_command(
    bars: ProgressBars | None = None, *, max_calls: int | None = None, asks_models: bool = True
) -> Iterator[Command]:
    """A command that shows its progress, and says at its end what it removed."""
    bars = bars or ProgressBars()
    command = Command(bars, clients=Clients(max_calls), asks_models=asks_models)
    try:
        with bars:
            yield command
    finally:
        for note in removal_notes(command.guard):
            bars.note(note)
