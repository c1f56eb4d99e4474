"""A session's folder: claimed when recording starts, published when it ends, finished after a crash."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import ValidationError

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES
from wildworld_assets.errors import CaptureError, StorageError, UsageError
from wildworld_assets.sources.description import CAPTURE_FORMAT, SESSION_FILE, SessionSpec, parse_session_spec
from wildworld_assets.storage import LocalStore, remove
from wildworld_assets.storage.local import atomic_write
from wildworld_assets.video.encoding import clean_cuts, copy_start
from wildworld_assets.wording import invalid_keys

RGB_FILE = "rgb.mp4"
DEPTH_FILE = "depth.mkv"
CLOCK_FILE = "clock.mkv"
LOG_FILE = "state.jsonl"
DRAFT_FILE = "session.draft.json"
_LOCK_FILE = "recording.lock"

View = Literal["third_person", "first_person"]


@dataclass(frozen=True, kw_only=True)
class Description:
    """What session.json says of the game."""

    game: str | None = None
    view: View = "third_person"
    depth_scale: float | None = None
    skeleton_edges: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    names: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)

    def session_spec(self, *, fps: float, sync: str = "clock") -> SessionSpec:
        """Checked by the reader's own rules, so that a mistake shows before an hour is recorded."""
        document = {
            "format": CAPTURE_FORMAT,
            "game": self.game,
            "fps": fps,
            "view": self.view,
            "log": LOG_FILE,
            "rgb": {"file": RGB_FILE},
            **({"clock": {"file": CLOCK_FILE}} if sync == "clock" else {"sync": sync}),
            "depth": {"file": DEPTH_FILE, "scale": self.depth_scale},
            "skeleton_edges": self.skeleton_edges,
            "names": self.names,
        }
        try:
            return SessionSpec.model_validate(document)
        except ValidationError as error:
            raise UsageError(f"The recorder's description: {invalid_keys(error)}.") from error


class SessionFolder:
    """Held under a lock, which the system releases if the process dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / _LOCK_FILE, blocking=False, thread_local=False)

    def claim(self) -> None:
        """Take a new or empty folder. A recording is never written over."""
        with folder_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            if is_unfinished(self.path):
                raise UsageError(
                    f"{self.path} holds an unfinished recording. "
                    "Run `wildworld record finish` on it, or delete it."
                )
            if any(self.path.iterdir()):
                raise UsageError(f"{self.path} is not empty. Record into a new folder.")
            self.lock()

    def lock(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise UsageError(f"{self.path} is still being recorded. Stop that recorder first.") from None

    def unlock(self) -> None:
        self._lock.release()

    def write_draft(self, spec: SessionSpec, **more: object) -> None:
        document = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True) | more
        with folder_errors(self.path), _replacing(self.path / DRAFT_FILE) as draft:
            draft.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")

    def publish(self) -> None:
        """Make session.json appear, whole, once all that it names is on the disk."""
        with folder_errors(self.path):
            for name in (RGB_FILE, DEPTH_FILE, CLOCK_FILE, LOG_FILE):
                if (self.path / name).exists():
                    _sync(self.path / name)
            (self.path / DRAFT_FILE).replace(self.path / SESSION_FILE)
            self.remove_lock()

    def remove_lock(self) -> None:
        self.unlock()
        remove(LocalStore(self.path), [_LOCK_FILE])


def is_unfinished(folder: Path) -> bool:
    """Whether a recorder is writing here, or died while it was."""
    begun = (folder / DRAFT_FILE).exists() or (folder / _LOCK_FILE).exists()
    return begun and not (folder / SESSION_FILE).exists()


def finish_recording(folder: str | os.PathLike[str]) -> int:
    """Make a valid session of what a crashed `Recorder` left, and return its number of frames.

    It keeps the frames that all the videos have, and the log's whole lines. It may itself be interrupted.
    """
    session = SessionFolder(Path(folder))
    if not is_unfinished(session.path):
        raise UsageError(f"{session.path} holds no unfinished recording. Name a crashed recorder's folder.")
    with folder_errors(session.path):
        session.lock()
        try:
            frames = _cut_videos_alike(session.path)
            session.publish()
        finally:
            session.unlock()
    return frames


def _cut_videos_alike(folder: Path) -> int:
    too_early = CaptureError(
        f"{folder}: the recorder stopped before a whole frame was in all its videos. Delete the folder."
    )
    if not (folder / DRAFT_FILE).exists():
        raise too_early
    spec = parse_session_spec((folder / DRAFT_FILE).read_bytes())
    videos = [folder / stream.file for stream in spec.videos.values()]
    common_cuts = set.intersection(*(clean_cuts(video, fps=spec.fps) for video in videos))
    if not common_cuts:
        raise too_early
    _drop_torn_line(folder / LOG_FILE)
    if spec.sync == "index":
        lines = (folder / LOG_FILE).read_bytes().splitlines(keepends=True)
        if not (common_cuts := {cut for cut in common_cuts if cut <= len(lines)}):
            raise too_early
        os.truncate(folder / LOG_FILE, sum(map(len, lines[: max(common_cuts)])))
    for video in videos:
        with _replacing(video) as copy:
            copy_start(video, copy, max(common_cuts))
    return max(common_cuts)


def _drop_torn_line(log: Path) -> None:
    with log.open("r+b") as file:
        tail_start = file.seek(max(0, log.stat().st_size - MAX_DOCUMENT_BYTES))
        last_break = file.read().rfind(b"\n")
        if last_break >= 0:
            file.truncate(tail_start + last_break + 1)


def _replacing(path: Path) -> AbstractContextManager[Path]:
    """Where to write the file that replaces `path`. It has the same suffix, by which FFmpeg picks a format."""
    return atomic_write(path, path.with_stem(f"{path.stem}.new"))


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file)


@contextmanager
def folder_errors(folder: Path) -> Iterator[None]:
    """Turns an OSError into a StorageError that names `folder`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write to {folder}: {error.strerror}. Check the path and the disk's free space."
        ) from error
