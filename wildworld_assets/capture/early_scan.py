"""A scan that is under way before anything asks for its result."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from wildworld_assets.capture.meters import FrameProgress, StoppableProgress
from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.streams import StreamScan, scan_streams

_POLL_S = 0.1


class EarlyScan:
    """It only reads, so it needs no lock and can be abandoned at any moment."""

    def __init__(self, capture: Capture, *, threads: int, progress: FrameProgress) -> None:
        self._listing = capture.listing
        self._progress = StoppableProgress(progress)
        self._pool = ThreadPoolExecutor(1)
        # Imports hold the interpreter, which a decoder needs between frames. Two decoders wait less than one.
        self._scan = self._pool.submit(
            scan_streams, capture, threads=threads, progress=self._progress, side_by_side=True
        )

    def result_for(self, capture: Capture, check_not_stopped: Callable[[], None]) -> StreamScan | None:
        """Waits for the scan, and raises what it raised. None if the files have changed since it began."""
        try:
            if capture.listing != self._listing:
                return None
            while not wait([self._scan], _POLL_S).done:
                check_not_stopped()
            return self._scan.result()
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._progress.stop()
        self._pool.shutdown()
