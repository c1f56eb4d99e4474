"""Replies kept in the store, by content.

A scope is a folder of files that are written once and never changed. Each reply is stored by itself the
moment that it arrives, and the files are merged at the end, so a later run reads a scope in one request.
A file is deleted only by a worker that has stored all that it holds, so workers need no lock.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Lock

from wildworld_assets.errors import StorageError
from wildworld_assets.hashing import digest
from wildworld_assets.llm.messages import Reply
from wildworld_assets.output.receipts import decode_document, encode_document
from wildworld_assets.storage import Store, remove

CACHE_FOLDER = "model_cache"

_STORE_THREADS = 16
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.json")
_SCOPE_LOCKS: defaultdict[str, Lock] = defaultdict(Lock)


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
