"""When a call may start: within the budget, the concurrency, the rate limit and any pause."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Semaphore

from wildworld_assets.wording import counted

_POLL_S = 0.05


class NotSentError(Exception):
    """No more calls are to be made."""


class Budget:
    """Calls that a command may still make, over all roles. A retry is a call."""

    def __init__(self, max_calls: int | None = None) -> None:
        self._max_calls, self._calls, self._lock = max_calls, 0, Lock()

    def check(self) -> None:
        if self._max_calls is not None and self._calls >= self._max_calls:
            raise NotSentError(f"the budget of {counted(self._max_calls, 'call')} is spent")

    def take(self) -> None:
        with self._lock:
            self.check()
            self._calls += 1


class Gate:
    def __init__(self, budget: Budget, concurrency: int, requests_per_minute: float | None) -> None:
        self._closure = ("", 0.0)
        self._budget, self._slots = budget, Semaphore(concurrency)
        self._interval_s = 60 / requests_per_minute if requests_per_minute else 0
        self._opens_at, self._lock = 0.0, Lock()

    def close(self, reason: str, for_s: float = math.inf) -> None:
        self._closure = (reason, time.monotonic() + for_s)

    @property
    def closed_because(self) -> str | None:
        reason, until = self._closure
        return reason if time.monotonic() < until else None

    def check(self, stop: Event) -> None:
        if (reason := self.closed_because) or stop.is_set():
            raise NotSentError(reason or "the run was stopped")
        self._budget.check()

    def sleep(self, seconds: float, stop: Event) -> None:
        """Ends early if the wait has lost its point."""
        until = time.monotonic() + seconds
        with suppress(NotSentError):
            while (left_s := until - time.monotonic()) > 0:
                self.check(stop)
                time.sleep(min(left_s, _POLL_S))

    def pause(self, seconds: float) -> None:
        """Holds back every caller: a server that asks one to wait means them all."""
        with self._lock:
            self._opens_at = max(self._opens_at, time.monotonic() + seconds)

    def _take_turn(self, stop: Event) -> None:
        while True:
            self.check(stop)
            with self._lock:
                now = time.monotonic()
                if (wait_s := self._opens_at - now) <= 0:
                    self._budget.take()
                    self._opens_at = now + self._interval_s
                    return
            self.sleep(wait_s, stop)

    @contextmanager
    def call(self, stop: Event) -> Iterator[None]:
        with self._slots:
            self._take_turn(stop)
            yield
