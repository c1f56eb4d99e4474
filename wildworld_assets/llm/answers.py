"""Many questions at once: from the cache in the store where it can answer, else from the server.

A scope is a folder of files that are written once and never changed. Each reply is stored by itself the
moment that it arrives, and the files are merged at the end, so a later run reads a scope in one request.
A file is deleted only by a worker that has stored all that it holds, so workers need no lock.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event, Lock
from typing import Any, Generic, TypeVar

from wildworld_assets.errors import StorageError
from wildworld_assets.hashing import digest
from wildworld_assets.llm.client import ChatRequest, ModelClient
from wildworld_assets.llm.responses import Part, Reply, Unanswered, Usage
from wildworld_assets.storage import Store, remove
from wildworld_assets.storage.documents import decode_document, encode_document

CACHE_FOLDER = "model_cache"
_STORE_THREADS = 16
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.json")
_SCOPE_LOCKS: defaultdict[str, Lock] = defaultdict(Lock)
T = TypeVar("T")


class ReplyCache:
    def __init__(self, store: Store, scope: str) -> None:
        self._store, self._folder = store, f"{CACHE_FOLDER}/{scope}"
        self._replies: dict[str, Reply] = {}
        self._files: set[str] = set()

    def get(self, model: str, key: str) -> Reply | None:
        return self._replies.get(digest([model, key]))

    def put(self, model: str, key: str, reply: Reply) -> None:
        entry = {digest([model, key]): reply}
        self._replies.update(entry)
        self._files.add(self._write(entry))

    def _write(self, replies: dict[str, Reply]) -> str:
        file = f"{self._folder}/{uuid.uuid4().hex}.json"
        self._store.write(file, encode_document({"replies": replies}))
        return file

    def _read(self, file: str) -> dict[str, Reply] | None:
        """None if it has gone. A damaged file holds nothing."""
        try:
            document = decode_document(self._store.read(file), self._store.uri(file))
            return {key: Reply(**fields) for key, fields in document["replies"].items()}
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, AttributeError):
            return {}

    def load(self) -> None:
        names = filter(_OWN_NAME.fullmatch, self._store.files(self._folder))
        listed = {f"{self._folder}/{name}" for name in names}
        files = sorted(listed - self._files)
        with ThreadPoolExecutor(_STORE_THREADS) as pool:
            contents = list(pool.map(self._read, files))
        self._files.update(files)
        for replies in contents:
            self._replies.update(replies or {})
        if None in contents:
            # Another worker has just merged them into a file that the listing missed.
            self.load()

    def merge(self) -> None:
        if len(self._files) > 1:
            merged, self._files = self._files, {self._write(self._replies)}
            with ThreadPoolExecutor(_STORE_THREADS) as pool:
                list(pool.map(lambda file: remove(self._store, [file]), merged))


def read_cache(store: Store, scope: str) -> ReplyCache:
    """A scope is a folder name for replies that are wanted together, such as those about one capture."""
    cache = ReplyCache(store, scope)
    cache.load()
    return cache


@contextmanager
def open_cache(store: Store, scope: str) -> Iterator[ReplyCache]:
    """For adding to. Threads take turns at a scope, so that two copies of a capture are paid for once."""
    with _SCOPE_LOCKS[store.uri(scope)]:
        cache = read_cache(store, scope)
        yield cache
        # Every reply is stored already, and the next run will merge them.
        with suppress(StorageError):
            cache.merge()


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
class Answers(Generic[T]):
    by_key: dict[str, Answer[T] | Unanswered] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)


def cached_answer(cache: ReplyCache, model: str, key: str, parse: Callable[[str], T]) -> Answer[T] | None:
    """The cached reply of `model` to the question `key`. None if there is none, or `parse` refuses it."""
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
) -> Answers[T]:
    """`parse` raises ValueError, with the reason, for a reply that will not do: it is retried, not cached.

    Raises UsageError for a wrong key or model, and when every call is refused. Once `stop` is set, the rest
    is left unsent. However this ends, the calls in flight are waited for and stored: they are paid for.
    """
    results: Answers[T] = Answers()
    model, stop, leaving = client.settings.model, stop or Event(), Event()
    pending: dict[Future[Reply | Unanswered], tuple[str, ChatRequest]] = {}
    # As many again stand ready, so that no slot waits for a picture to be decoded or a reply to be stored.
    window = 2 * client.settings.concurrency

    def ask(key: str, request: ChatRequest) -> Reply | Unanswered:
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
                    request = ChatRequest(question.parts(), parse, question.schema)
                    pending[pool.submit(ask, key, request)] = (key, request)
                    collect(down_to=window - 1)
            collect(down_to=0)
        finally:
            leaving.set()
    return results
