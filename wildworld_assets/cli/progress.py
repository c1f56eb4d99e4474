"""Progress bars on a terminal, and a line now and then anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskID,
)
from rich.text import Text

from wildworld_assets.cli.terminal import plain, stderr
from wildworld_assets.engine.command import Command, Observer
from wildworld_assets.llm import Clients
from wildworld_assets.storage.base import removal_notes
from wildworld_assets.wording import duration

_FRAMES_PER_UPDATE = 30
_LOG_INTERVAL_S = 30


def _time_left(task: Task) -> str:
    """Such as `3 min 20 s left`. Empty until it can be told."""
    left_s = task.time_remaining
    # Sessions get through in bursts, so their recent speed says little.
    if task.fields.get("is_bursty") and task.completed and task.remaining and task.elapsed:
        left_s = task.elapsed * task.remaining / task.completed
    return f"{duration(left_s)} left" if left_s else ""


def _speed(task: Task) -> str:
    return f"{task.speed:,.0f} frames/s" if task.speed and task.fields.get("is_video") else ""


class _WordsColumn(ProgressColumn):
    def __init__(self, words_for: Callable[[Task], str]) -> None:
        super().__init__()
        self._words_for = words_for

    def render(self, task: Task) -> Text:
        return plain(self._words_for(task))


class ProgressBars(Observer):
    def __init__(self) -> None:
        super().__init__()
        self._bars = Progress(
            _WordsColumn(lambda task: task.description),
            BarColumn(),
            MofNCompleteColumn(),
            _WordsColumn(_speed),
            _WordsColumn(_time_left),
            console=stderr,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not stderr.is_terminal,
        )
        self._sessions = self._bars.add_task("sessions", start=False, total=None, is_bursty=True)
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
        self._bars.start_task(self._sessions)

    def frames_expected(self, session: str, frames: int | None) -> None:
        self._remove_video(session)
        self._frames[session] = 0
        self._videos[session] = self._bars.add_task(session, total=frames, is_video=True)

    def frames_done(self, session: str, frames: int) -> None:
        before = self._frames[session]
        self._frames[session] += frames
        if before // _FRAMES_PER_UPDATE != self._frames[session] // _FRAMES_PER_UPDATE:
            self._bars.update(self._videos[session], completed=self._frames[session])
            if self._is_line_due():
                self._log(self._line(self._videos[session], f"{session}: {self._frames[session]:,} frames"))

    def steps_done(self, done: int, total: int, detail: str) -> None:
        if self._training is None:
            for encoded in list(self._videos):
                self._remove_video(encoded)
            self._training = self._bars.add_task("", total=total, completed=done)
        self._bars.update(self._training, completed=done, description=detail)
        if self._is_line_due():
            self._log(self._line(self._training, f"step {done:,} of {total:,}: {detail}"))

    def _is_line_due(self) -> bool:
        return not stderr.is_terminal and time.monotonic() - self._logged_at > _LOG_INTERVAL_S

    def _task(self, task_id: TaskID) -> Task:
        return next(task for task in self._bars.tasks if task.id == task_id)

    def _line(self, task_id: TaskID, opening: str) -> str:
        task = self._task(task_id)
        return ", ".join(filter(None, (opening, _speed(task), _time_left(task))))

    def _log(self, *lines: str) -> None:
        """Adds how far the sessions have got, while some of several are left."""
        sessions = self._task(self._sessions)
        if sessions.total and sessions.total > max(1, sessions.completed):
            lines += (self._line(self._sessions, f"{sessions.completed:,} of {sessions.total:,} sessions"),)
        if lines:
            self._logged_at = time.monotonic()
            self.note("; ".join(lines))

    def _remove_video(self, session: str) -> None:
        if (task := self._videos.pop(session, None)) is not None:
            self._bars.remove_task(task)

    def session_measured(self, session: str) -> None:
        self._remove_video(session)
        self._measured.add(session)
        self._bars.update(self._sessions, completed=len(self._measured))
        if self._is_line_due():
            self._log()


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
