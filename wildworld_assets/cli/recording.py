"""What `record` and `demo` share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from wildworld_assets.cli.terminal import stderr
from wildworld_assets.errors import UsageError

if TYPE_CHECKING:
    from wildworld_assets.recorder import Encoders, Game


def session_name(game: str, seed: int) -> str:
    return f"{game}-{seed:04}"


def doom_session_name(seed: int) -> str:
    return session_name("doom", seed)


def local_folder(text: str, *, option: str) -> Path:
    if "://" in text:
        raise UsageError(f"{option} is {text}, but recording needs a local folder. Upload it afterwards.")
    return Path(text).expanduser()


def record_with_progress(
    game: "Game", folder: Path, seconds: float, fault_seed: int | None, encoders: "Encoders | None" = None
) -> int:
    """Record one session, and return its number of frames."""
    from wildworld_assets.recorder.games import record_game, tick_count

    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    progress = Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal)
    with progress, _termination_as_ctrl_c():
        task = progress.add_task(f"Recording {folder.name}", total=tick_count(game, seconds))
        return record_game(
            game,
            folder,
            seconds=seconds,
            fault_seed=fault_seed,
            encoders=encoders,
            on_tick=lambda: progress.advance(task),
        ).frames


@contextmanager
def _termination_as_ctrl_c() -> Iterator[None]:
    """So that `kill` and `timeout` too leave a whole session, and no engine running."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
