"""A thread that does the slow part of recording, behind a bounded queue."""

import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Worker(Generic[Item]):
    """Handles items in order. Its first error is raised in the thread that feeds it."""

    def __init__(
        self, name: str, handle: Callable[[Item], object], *, capacity: int, polite: bool = False
    ) -> None:
        """A `polite` one, and the threads that it starts, give way to the game."""
        self._polite = polite
        self._handle = handle
        self._capacity = capacity
        # Ctrl-C in the middle of a `queue.Queue` call can lose a wake-up. These calls are atomic.
        self._items: queue.SimpleQueue[Item | None] = queue.SimpleQueue()
        self._room_made: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._error: Exception | None = None
        # A daemon, so that a game which never closes its recorder can still exit.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def is_full(self) -> bool:
        return 0 < self._capacity <= self._items.qsize()

    def put(self, item: Item) -> None:
        """Hand over an item, waiting for room."""
        self.raise_error()
        while self.is_full:
            self._room_made.get()
        self._items.put(item)

    def stop(self) -> None:
        """Wait until all that was handed over is handled."""
        self._items.put(None)
        self._thread.join()

    def raise_error(self) -> None:
        if self._error is not None:
            raise self._error

    def _run(self) -> None:
        if self._polite:
            _lower_own_priority()
        # After an error the queue is still emptied, or `put` would wait for ever.
        while (item := self._items.get()) is not None:
            if self._room_made.empty():
                self._room_made.put(None)
            if self._error is None:
                try:
                    self._handle(item)
                except Exception as error:
                    self._error = error


def _lower_own_priority() -> None:
    # Only Linux keeps a priority for each thread. Elsewhere this would slow the game too.
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
