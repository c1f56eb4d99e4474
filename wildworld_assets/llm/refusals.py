"""Telling a server that refuses every request from one that refuses a few."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

from wildworld_assets.llm.gate import NotSentError

_IN_A_ROW_AT_FIRST = 8
_IN_A_ROW_AFTER_A_REPLY = 64
# Counts of tokens and ids of requests differ between refusals that are otherwise the same.
_WORD_WITH_A_DIGIT = re.compile(r"\w*\d\w*")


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
