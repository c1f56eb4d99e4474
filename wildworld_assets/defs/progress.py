"""The progress of a run that no terminal watches, in the run's own log."""

import time
from dataclasses import dataclass

import dagster as dg

from wildworld_assets.engine.command import Command, Observer

LOG_INTERVAL_S = 10


@dataclass
class _Task:
    frames: int | None
    logged_at_s: float
    frames_done: int = 0


class LoggedProgress(Observer):
    """A line when a task begins and ends, and one every few seconds between. Notes and warnings go there too."""

    def __init__(self) -> None:
        super().__init__()
        self._log = dg.get_dagster_logger("progress")
        self.listeners.append(self._log.info)
        self._tasks: dict[str, _Task] = {}
        self._step_logged_at_s = time.monotonic()

    def _show(self, name: str, task: _Task) -> None:
        task.logged_at_s = time.monotonic()
        total = f" of {task.frames:,}" if task.frames else ""
        self._log.info(f"{name}: {task.frames_done:,}{total} frames")

    def frames_expected(self, session: str, frames: int | None) -> None:
        self._tasks[session] = _Task(frames, time.monotonic())
        if frames != 0:
            self._show(session, self._tasks[session])

    def frames_done(self, session: str, frames: int) -> None:
        task = self._tasks.setdefault(session, _Task(None, time.monotonic()))
        task.frames_done += frames
        if task.frames_done == task.frames or time.monotonic() - task.logged_at_s >= LOG_INTERVAL_S:
            self._show(session, task)

    def steps_done(self, done: int, total: int, detail: str) -> None:
        if done == total or time.monotonic() - self._step_logged_at_s >= LOG_INTERVAL_S:
            self._step_logged_at_s = time.monotonic()
            self._log.info(f"step {done:,} of {total:,}: {detail}")


@dg.resource
def logged_command() -> Command:
    """One for each run: a worker lives for many, and a server's refusal in one must not stop the next."""
    return Command(LoggedProgress())
