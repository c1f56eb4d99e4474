"""When a call may start: within the budget, concurrency and rate limit, and unless the server refuses them all."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Condition, Event, Lock, Semaphore

from wildworld_assets.wording import counted

_POLL_S = 0.05
_IN_A_ROW_AT_FIRST = 8
_IN_A_ROW_AFTER_A_REPLY = 64
# Counts of tokens and ids of requests differ between refusals that are otherwise the same.
_WORD_WITH_A_DIGIT = re.compile(r"\w*\d\w*")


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


class Refusals:
    """A refusal comes back sooner than a reply, so a long run of them counts only once no call is in flight."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._in_flight = self._in_a_row = 0
        self._reason = ""
        self._has_replied = self._has_replied_before = False

    @property
    def _is_long(self) -> bool:
        return self._in_a_row >= (_IN_A_ROW_AFTER_A_REPLY if self._has_replied else _IN_A_ROW_AT_FIRST)

    @property
    def of_every_call(self) -> str | None:
        """The refusal, once it is clear that every call gets it."""
        with self._changed:
            return self._reason if self._is_long and not self._in_flight else None

    @contextmanager
    def call(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not (self._is_long and self._in_flight))
            if self._is_long:
                raise NotSentError
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def note_reply(self) -> None:
        with self._changed:
            self._has_replied, self._in_a_row = True, 0

    def note_cached_reply(self) -> None:
        self._has_replied_before = True

    def note_refusal(self, reason: str, *, of_content: bool) -> None:
        # A model that has answered may still decline a whole gory scene.
        if of_content and (self._has_replied or self._has_replied_before):
            return
        with self._changed:
            is_same = _WORD_WITH_A_DIGIT.sub("", reason) == _WORD_WITH_A_DIGIT.sub("", self._reason)
            self._reason, self._in_a_row = reason, self._in_a_row + 1 if is_same else 1
