"""Videos that were cut for the browser, kept on disk since a player asks for one in many ranges."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from uuid import uuid4


@dataclass
class Video:
    path: Path
    media_type: str | None = None
    """None until the file is whole."""
    size_bytes: int = 0
    readers: int = 0
    writing: Lock = field(default_factory=Lock)


class VideoCache:
    """Drops the least recently used beyond `most_bytes`, but never the latest or one that is being sent."""

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._videos: OrderedDict[Hashable, Video] = OrderedDict()
        self._lock = Lock()

    @contextmanager
    def video(self, key: Hashable, write: Callable[[Path], str]) -> Iterator[Video]:
        """`write` fills a file and gives its media type. Requests that come together wait for one writing."""
        with self._lock:
            video = self._videos.setdefault(key, Video(self._folder / f"{uuid4().hex}.mp4"))
            self._videos.move_to_end(key)
            video.readers += 1
        try:
            with video.writing:
                if video.media_type is None:
                    video.media_type, video.size_bytes = write(video.path), video.path.stat().st_size
            yield video
        finally:
            with self._lock:
                video.readers -= 1
                self._evict()

    def _evict(self) -> None:
        excess_bytes = sum(video.size_bytes for video in self._videos.values()) - self._most_bytes
        latest = next(reversed(self._videos))
        for key, video in list(self._videos.items()):
            if not video.readers and (video.media_type is None or (excess_bytes > 0 and key != latest)):
                excess_bytes -= video.size_bytes
                self._videos.pop(key).path.unlink(missing_ok=True)
