"""A store in a folder, and scratch files that a killed process does not leave behind for long."""

import errno
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wildworld_assets.errors import StorageError
from wildworld_assets.storage.base import FileInfo, Listing, Store

_LINKED_OVER_BYTES = 2**18
_SYSTEM_FOLDERS = {"lost+found", "System Volume Information"}
# A folder is made a moment before it is locked.
_GRACE_S = 5
# As `mkdtemp` names a folder.
_OWN_NAME = "tmp????????"


def _refusal(action: str, path: object, error: OSError) -> str:
    cause = os.strerror(error.errno) if error.errno else str(error)
    return f"cannot {action} {path}: {cause}. Fix that and run again."


@contextmanager
def disk_errors(action: str, path: object) -> Iterator[None]:
    """Turn the operating system's refusals into a StorageError that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StorageError(_refusal(action, path, error)) from error


@contextmanager
def atomic_write(target: Path, scratch: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yields `scratch` to fill, which replaces `target` in one step if the block ends without an error.

    Both must be on one file system. With `sync`, the content is on the disk first, and so outlasts a power cut.
    """
    try:
        yield scratch
        if sync:
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()

    def uri(self, key: str = "") -> str:
        return str(self.root / key)

    def real_uri(self, key: str) -> str:
        path = self.root / key
        return str(path.parent.resolve() / path.name)

    def _top(self) -> list[Path]:
        with suppress(FileNotFoundError), disk_errors("list", self.root):
            return sorted(self.root.iterdir()) if self.root.is_dir() else []
        return []

    def names(self) -> list[str]:
        return [path.name for path in self._top()]

    def linked_folders(self) -> list[str]:
        return [str(path.resolve()) for path in self._top() if path.is_symlink() and path.is_dir()]

    def info(self, key: str) -> FileInfo | None:
        path = self.root / key
        with disk_errors("read", path):
            return _info(path.stat()) if path.is_file() else None

    def copy(self, key: str, new_key: str) -> None:
        self.check_writable(new_key)
        source, target = self.root / key, self.root / new_key
        with disk_errors("write", target):
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.stat().st_size > _LINKED_OVER_BYTES:
                # Not every file system has links.
                with suppress(OSError):
                    return target.hardlink_to(source)
            with atomic_write(target, target.with_suffix(".partial"), sync=False) as scratch:
                shutil.copyfile(source, scratch)
            return None

    def drop_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            for place in filter(None, (folder, folder.rpartition("/")[0])):
                if not self.is_in_a_capture(place):
                    (self.root / place).rmdir()

    def files(self, folder: str) -> Listing:
        listing = self.survey(folder)
        for key, info in listing.items():
            # Only a subfolder is passed over, since it may be somebody else's.
            if info.fault and not key.endswith("/"):
                raise StorageError(info.fault)
        return {key: info for key, info in listing.items() if not info.fault}

    def survey(self, folder: str) -> Listing:
        top = Path(os.path.realpath(self.root / folder))
        return dict(_walk(top, "", top))

    def top_files(self) -> Listing:
        return dict(_walk(self.root, "", self.root, is_deep=False))

    def folders(self) -> dict[str, Listing]:
        with disk_errors("list", self.root):
            # A link that leads nowhere may be a session on a disk that is not mounted.
            names = [path.name for path in self.root.iterdir() if path.is_dir() or not path.exists()]
        return {
            name: self.survey(name)
            for name in sorted(names)
            if not name.startswith(".") and name not in _SYSTEM_FOLDERS
        }

    @contextmanager
    def open(self, key: str) -> Iterator[BinaryIO]:
        with disk_errors("read", self.uri(key)):
            file = (self.root / key).open("rb")
        with file:
            yield file

    @contextmanager
    def local_file(self, key: str) -> Iterator[Path]:
        with self.open(key):
            yield self.root / key

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        self.check_writable(key)
        target = self.root / key
        with (
            disk_errors("write", target),
            scratch_folder(self.root / ".wildworld" / "scratch") as folder,
            # Not the target's suffix: a search for `**/*.parquet` must not find a half-written file.
            atomic_write(target, folder / "partial") as scratch,
        ):
            yield scratch

    def move(self, key: str, new_key: str) -> None:
        self.check_writable(key)
        self.check_writable(new_key)
        with disk_errors("move", self.uri(key)):
            (self.root / key).stat()
            (self.root / new_key).parent.mkdir(parents=True, exist_ok=True)
            (self.root / key).replace(self.root / new_key)

    def delete(self, key: str) -> None:
        with disk_errors("delete", self.uri(key)):
            (self.root / key).unlink(missing_ok=True)


def _info(stat: os.stat_result, *, links_outside: bool = False) -> FileInfo:
    version = f"{stat.st_size}-{stat.st_mtime_ns}"
    return FileInfo(stat.st_size, version, stat.st_mtime_ns / 1e9, links_outside, touched_ns=stat.st_ctime_ns)


def _unknown(action: str, path: object, error: OSError) -> FileInfo:
    return FileInfo(0, f"error-{error.errno}", 0, fault=_refusal(action, path, error))


def _belongs_to(folder: Path, target: Path) -> bool:
    """Whether a link may lead there.

    The Hugging Face cache keeps the files of `<repository>/snapshots/` in `<repository>/blobs/`, or in one
    `blobs/` beside all its repositories.
    """
    repositories = [above.parent for above in folder.parents if above.name == "snapshots"]
    blobs = [home / "blobs" for repository in repositories for home in (repository, repository.parent)]
    return any(map(target.is_relative_to, [folder, *blobs]))


def _walk(folder: Path, prefix: str, top: Path, *, is_deep: bool = True) -> Iterator[tuple[str, FileInfo]]:
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        yield prefix, _unknown("list", folder, error)
        return
    for entry in entries:
        try:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", top) if is_deep else ()
            elif entry.is_file():
                outside = entry.is_symlink() and not _belongs_to(top, Path(entry.path).resolve())
                yield prefix + entry.name, _info(entry.stat(), links_outside=outside)
        except OSError as error:
            # A file may vanish, or be a broken link, while an upload is under way.
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                yield prefix + entry.name, _unknown("read", entry.path, error)


def scratch_home() -> Path:
    """For scratch folders that need not be on any particular disk."""
    return Path(tempfile.gettempdir()) / f"wildworld-{os.getuid()}"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder, locked while it is in use and removed afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    _sweep(parent)
    folder = Path(tempfile.mkdtemp(dir=parent))
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _try_lock(descriptor)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _sweep(parent: Path) -> None:
    """Remove the folders whose lock died with their process."""
    for folder in parent.glob(_OWN_NAME):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime < _GRACE_S:
                continue
            descriptor = os.open(folder, os.O_RDONLY)
            if _try_lock(descriptor):
                shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)
