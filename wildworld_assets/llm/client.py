"""One request to one server, tried until it gives a usable reply."""

import math
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Condition, Event, Lock, Semaphore
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from wildworld_assets.errors import UsageError
from wildworld_assets.llm.responses import (
    CallError,
    CallFault,
    Completion,
    Part,
    Reply,
    Unanswered,
    Usage,
    count_images,
    request_body,
    status_error,
    with_half_the_frames,
)
from wildworld_assets.llm.settings import ModelSettings
from wildworld_assets.wording import counted, duration

_POLL_S = 0.05
_IN_A_ROW_AT_FIRST = 8
_IN_A_ROW_AFTER_A_REPLY = 64
# Counts of tokens and ids of requests differ between refusals that are otherwise the same.
_WORD_WITH_A_DIGIT = re.compile(r"\w*\d\w*")
if TYPE_CHECKING:
    import openai
_LONGEST_BACKOFF_S = 60
_LONGEST_PAUSE_S = 600
_CONNECT_TIMEOUT_S = 10
_MAX_TOKENS_GROWTH = 8
# Requests in a row that the server failed at every try, before it is taken to be down.
_FAILURES_OF_AN_OUTAGE = 16
_OUTAGE_S = 300
# OpenAI's reasoning models take only the second name, and some other servers ignore it or refuse it.
_MAX_TOKENS, _MAX_COMPLETION_TOKENS = "max_tokens", "max_completion_tokens"
_OF_CONTENT = (CallFault.FILTERED, CallFault.UNUSABLE, CallFault.CUT_OFF, CallFault.TOO_LONG)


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


@dataclass
class ChatRequest:
    """Changes from try to try."""

    parts: Sequence[Part]
    check: Callable[[str], object]
    """Raises ValueError for a reply that will not do."""
    schema: dict[str, Any] | None = None
    max_tokens_factor: int = 1
    failed_tries: int = 0
    usage: Usage = field(default_factory=Usage)


class ModelClient:
    """Shared by all threads, so that its limits hold over all of them."""

    def __init__(self, settings: ModelSettings, budget: Budget | None = None) -> None:
        self.settings = settings
        self.gate = Gate(budget or Budget(), settings.concurrency, settings.requests_per_minute)
        self.usage, self.refusals = Usage(), Refusals()
        is_openai = urlsplit(settings.base_url or "").hostname == "api.openai.com"
        self._limit_name = _MAX_COMPLETION_TOKENS if is_openai else _MAX_TOKENS
        self._has_replied, self._last_failure = False, ""
        self._wrong_setting: str | None = None
        self._responses = self._failures_in_a_row = 0
        self._lock = Lock()
        self._openai: openai.OpenAI | None = None
        if settings.base_url is None:
            self.gate.close(
                f"no server was asked; `wildworld run` asks the one in {settings.variable('base_url')}"
            )

    @property
    def outage(self) -> str | None:
        """Why the server is being left alone for now, if it is."""
        return self.gate.closed_because if self.settings.base_url else None

    @property
    def why_no_reply(self) -> str | None:
        """If requests have failed, and none has had a usable reply."""
        if self._has_replied or not self._last_failure:
            return None
        return (
            f"no request to {self.settings.model} at {self.settings.base_url} succeeded: {self._last_failure}"
        )

    def why_not_sending(self, stop: Event) -> Unanswered | None:
        """Raises UsageError once the server has refused the key, the model or every call."""
        if refusal := self.refusals.of_every_call:
            raise UsageError(
                f"{self.settings.model} at {self.settings.base_url} refuses every request: {refusal}. "
                f"Check {self.settings.variable('model')} and the role's other settings, then run again."
            )
        if self._wrong_setting:
            raise UsageError(self._wrong_setting)
        try:
            self.gate.check(stop)
        except NotSentError as error:
            return Unanswered("not_sent", str(error))
        return None

    def ask(self, request: ChatRequest, stop: Event) -> Reply | Unanswered:
        responses = self._responses
        while not (unsent := self.why_not_sending(stop)):
            try:
                return self._try(request, stop)
            except NotSentError:
                continue
            except CallError as error:
                # Waiting one's turn at a server that is serving others is no failure.
                is_queueing = error.fault is CallFault.BUSY and self._responses > responses
                request.failed_tries += not is_queueing and error.fault not in (
                    CallFault.TOO_LONG,
                    CallFault.NO_MAX_TOKENS,
                )
                responses = self._responses
                if failure := self._fix(request, error, stop):
                    self._last_failure = failure.reason
                    return failure
        return unsent

    def _connection(self) -> "openai.OpenAI":
        """The import takes a second, so it waits until there is something to send."""
        import openai

        with self._lock:
            self._openai = self._openai or openai.OpenAI(
                base_url=self.settings.base_url,
                # Left out, these would be taken from OPENAI_* and sent to a server that they are not for.
                api_key=self.settings.api_key or "none",
                organization="",
                project="",
                timeout=openai.Timeout(self.settings.timeout_s, connect=_CONNECT_TIMEOUT_S),
                max_retries=0,
            )
            return self._openai

    def _post(self, request: ChatRequest) -> bytes:
        import openai

        max_tokens = self.settings.max_tokens * request.max_tokens_factor
        name = self._limit_name
        body = request_body(
            request.parts, model=self.settings.model, token_limit={name: max_tokens}, schema=request.schema
        )
        self._spend(request, Usage(calls=1, images=count_images(request.parts)))
        try:
            return self._connection().post("/chat/completions", body=body, cast_to=bytes)
        except openai.APIStatusError as error:
            key, text = self.settings.api_key, error.response.text
            text = text.replace(key, "...") if len(key) > 4 else text
            refusal = status_error(error.status_code, error.response.headers, text)
            if refusal.fault is CallFault.NO_MAX_TOKENS and name != _MAX_TOKENS:
                refusal.fault = CallFault.REJECTED
            raise refusal from None
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__.startswith("Connect"):
                raise CallError(CallFault.UNREACHABLE, f"it cannot be reached ({error.__cause__})") from None
            timed_out = isinstance(error, openai.APITimeoutError)
            reason = (
                f"no reply came in {duration(self.settings.timeout_s)}" if timed_out else "the line dropped"
            )
            raise CallError(CallFault.SERVER, reason) from None

    def _spend(self, request: ChatRequest, usage: Usage) -> None:
        request.usage += usage
        with self._lock:
            self.usage += usage

    def _try(self, request: ChatRequest, stop: Event) -> Reply:
        self._connection()
        with self.gate.call(stop), self.refusals.call():
            try:
                reply = self._reply(request)
            except CallError as error:
                # Before the slot is free, so that no waiting call slips through.
                self._heed(error)
                if self._is_refusal(request, error):
                    self.refusals.note_refusal(str(error), of_content=error.fault in _OF_CONTENT)
                raise
            self._has_replied = True
            self.refusals.note_reply()
            return reply

    def _is_refusal(self, request: ChatRequest, error: CallError) -> bool:
        """Whether the server has turned the request down for good."""
        if error.fault is CallFault.TOO_LONG:
            # Text that is too long is the caller's to shorten.
            return 0 < count_images(request.parts) == count_images(with_half_the_frames(request.parts))
        if error.fault in (CallFault.UNUSABLE, CallFault.CUT_OFF):
            return request.failed_tries + 1 >= self.settings.attempts
        return error.fault in (CallFault.REJECTED, CallFault.FILTERED)

    def _reply(self, request: ChatRequest) -> Reply:
        completion = Completion.read(self._post(request))
        self._spend(request, Usage(0, 0, *completion.tokens))
        with self._lock:
            self._responses, self._failures_in_a_row = self._responses + 1, 0
        text = completion.usable_text()
        try:
            request.check(text)
        except ValueError as error:
            raise CallError(CallFault.UNUSABLE, str(error)) from None
        return Reply(text, count_images(request.parts), *completion.tokens)

    def _heed(self, error: CallError) -> None:
        """Acts on what a response means for every caller."""
        settings, variable = self.settings, self.settings.variable
        suspects = {
            CallFault.WRONG_KEY: variable("api_key"),
            CallFault.WRONG_MODEL: f"{variable('model')} and {variable('base_url')}",
        }
        if error.fault in suspects:
            self._wrong_setting = (
                f"{settings.base_url} will not run {settings.model}: {error}. Check {suspects[error.fault]}."
            )
            self.gate.close(self._wrong_setting)
        elif error.fault is CallFault.NO_MAX_TOKENS:
            self._limit_name = _MAX_COMPLETION_TOKENS
        elif (error.delay_s or 0) > _LONGEST_PAUSE_S:
            self._give_up(f"{error}, and asks to wait {duration(error.delay_s or 0)}")
        elif error.delay_s:
            self.gate.pause(error.delay_s)

    def _give_up(self, reason: str) -> None:
        self.gate.close(f"{self.settings.base_url} is not serving: {reason}", _OUTAGE_S)

    def _fix(self, request: ChatRequest, error: CallError, stop: Event) -> Unanswered | None:
        """Gets the request ready for another try, or says why there will be none."""
        if error.fault is CallFault.TOO_LONG:
            before, request.parts = request.parts, with_half_the_frames(request.parts)
            is_smaller = count_images(request.parts) < count_images(before)
            return None if is_smaller else Unanswered("too_long", str(error), lasting=True)
        if error.fault in (CallFault.WRONG_KEY, CallFault.WRONG_MODEL, CallFault.NO_MAX_TOKENS):
            return None
        is_rejected = error.fault in (CallFault.REJECTED, CallFault.FILTERED)
        if is_rejected or request.failed_tries >= self.settings.attempts:
            self._count_failure(error)
            return Unanswered("failed", str(error), lasting=is_rejected or error.fault in _OF_CONTENT)
        if error.fault is CallFault.CUT_OFF:
            request.max_tokens_factor = min(2 * request.max_tokens_factor, _MAX_TOKENS_GROWTH)
        elif error.fault is not CallFault.UNUSABLE and not error.delay_s:
            backoff_s = min(self.settings.backoff_s * 2 ** (request.failed_tries - 1), _LONGEST_BACKOFF_S)
            self.gate.sleep(backoff_s * random.uniform(1, 1.5), stop)
        return None

    def _count_failure(self, error: CallError) -> None:
        with self._lock:
            self._failures_in_a_row += error.fault in (CallFault.SERVER, CallFault.BUSY)
        if error.fault is CallFault.UNREACHABLE or self._failures_in_a_row >= _FAILURES_OF_AN_OUTAGE:
            self._give_up(str(error))


class Clients:
    """A command's clients, one per set of settings, which draw on one budget."""

    def __init__(self, max_calls: int | None = None) -> None:
        self._budget, self._lock = Budget(max_calls), Lock()
        self._clients: dict[ModelSettings, ModelClient] = {}

    def get(self, settings: ModelSettings) -> ModelClient:
        with self._lock:
            return self._clients.setdefault(settings, ModelClient(settings, self._budget))

    @property
    def usage(self) -> Usage:
        return sum((client.usage for client in self._clients.values()), Usage())
