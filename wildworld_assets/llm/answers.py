"""Many questions at once: from the cache where it can answer, else from the server."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Generic, TypeVar

from wildworld_assets.llm.cache import ReplyCache
from wildworld_assets.llm.client import ModelClient, Request
from wildworld_assets.llm.messages import Part, Reply, Unanswered, Usage

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    key: str
    """A hash of all that the reply depends on, but for the model: the pictures, the prompt and its data."""
    parts: Callable[[], Sequence[Part]]
    """Called only if the question must be sent: on the caller's thread, and in the questions' order."""
    schema: dict[str, Any] | None = None
    """A JSON schema for the reply. Not every server heeds it."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    reply: Reply
    cached: bool


@dataclass
class Results(Generic[T]):
    by_key: dict[str, Answer[T] | Unanswered] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)


def cached_answer(cache: ReplyCache, model: str, key: str, parse: Callable[[str], T]) -> Answer[T] | None:
    reply = cache.get(model, key)
    try:
        return Answer(parse(reply.text), reply, cached=True) if reply else None
    except ValueError:
        return None


def answer_all(
    questions: Iterable[Question],
    client: ModelClient,
    cache: ReplyCache,
    *,
    parse: Callable[[str], T],
    stop: Event | None = None,
) -> Results[T]:
    """`parse` raises ValueError, with the reason, for a reply that will not do: it is retried, not cached.

    Raises UsageError for a wrong key or model, and when every call is refused. Once `stop` is set, the rest
    is left unsent. However this ends, the calls in flight are waited for and stored: they are paid for.
    """
    results: Results[T] = Results()
    model, stop, leaving = client.settings.model, stop or Event(), Event()
    pending: dict[Future[Reply | Unanswered], tuple[str, Request]] = {}
    # As many again stand ready, so that no slot waits for a picture to be decoded or a reply to be stored.
    window = 2 * client.settings.concurrency

    def ask(key: str, request: Request) -> Reply | Unanswered:
        if isinstance(reply := client.ask(request, leaving), Reply):
            cache.put(model, key, reply)
        return reply

    def collect(*, down_to: int) -> None:
        while len(pending) > down_to:
            if stop.is_set():
                leaving.set()
            for future in wait(pending, 0.1, FIRST_COMPLETED).done:
                (key, request), reply = pending.pop(future), future.result()
                results.usage += request.usage
                results.by_key[key] = (
                    Answer(parse(reply.text), reply, False) if isinstance(reply, Reply) else reply
                )

    with ThreadPoolExecutor(window) as pool:
        try:
            for question in questions:
                if (key := question.key) in results.by_key:
                    continue
                if cached := cached_answer(cache, model, key, parse):
                    client.refusals.note_cached_reply()
                known = cached or client.why_not_sending(stop)
                results.by_key[key] = known or Unanswered("not_sent", "it is under way")
                if known is None:
                    request = Request(question.parts(), parse, question.schema)
                    pending[pool.submit(ask, key, request)] = (key, request)
                    collect(down_to=window - 1)
            collect(down_to=0)
        finally:
            leaving.set()
    return results
