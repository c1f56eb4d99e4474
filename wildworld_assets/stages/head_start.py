"""Decoding the first new sessions while Dagster loads, which takes seconds and only one core."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from wildworld_assets.capture.early_scan import EarlyScan
from wildworld_assets.capture.root import Capture
from wildworld_assets.errors import StorageError, UsageError, WildWorldError
from wildworld_assets.output.tables import QR_TIMESTAMPS
from wildworld_assets.stages.cores import share_cores
from wildworld_assets.stages.project import Observer, Project


@dataclass
class _Progress:
    """A `Session` would serve, but importing it loads SciPy, which would delay the scans."""

    observer: Observer
    session: str

    def expect(self, frames: int | None) -> None:
        self.observer.frames_expected(self.session, frames)

    def advance(self, frames: int = 1) -> None:
        if frames:
            self.observer.frames_done(self.session, frames)


def _never_scanned(project: Project, captures: dict[str, Capture]) -> list[Capture]:
    """Largest first, as a batch takes them."""
    ready = [capture for capture in captures.values() if not capture.is_waiting]
    try:
        known = {*project.out.sessions(QR_TIMESTAMPS), *project.out.failed_sessions()} if ready else set()
    except StorageError as error:
        raise UsageError(str(error)) from error
    return sorted((c for c in ready if c.name not in known), key=lambda capture: -capture.size_bytes)


@contextmanager
def head_start(project: Project, captures: dict[str, Capture]) -> Iterator[None]:
    """Leaves scans with the observer, for the stage that needs them. No scan outlives the block."""
    observer = project.observer
    new = _never_scanned(project, captures) if project.jobs > 1 else []
    threads = share_cores([capture.size_bytes for capture in new], project.jobs)
    try:
        for capture, count in zip(new[: project.jobs], threads, strict=False):
            # The session's own turn reports what is wrong with it.
            with suppress(WildWorldError, OSError):
                if not capture.spec.is_released:
                    progress = _Progress(observer, capture.name)
                    observer.early_scans[capture.name] = EarlyScan(capture, threads=count, progress=progress)
        yield
    finally:
        observer.abandon_early_scans()
