"""The threads and processes that work on clips side by side."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import loky

from wildworld_assets.errors import WildWorldError

Item = TypeVar("Item")
Result = TypeVar("Result")
Compute = Callable[..., Any]
"""Calls a function with arguments, on a core of its own, and waits for the result."""
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
# Loky would take the image model and a clip's frames for a leak, and start the worker anew.
_ROOM_FOR_A_MODEL = {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
# A worker whose parent was killed leaves when it has been idle for this long.
_IDLE_S = 10


@contextmanager
def open_workers(jobs: int) -> Iterator[Compute]:
    """Processes, since much of the work holds the interpreter's lock. None starts until there is work."""
    # A daemon, such as a Celery worker, may have no children.
    if jobs == 1 or multiprocessing.current_process().daemon:
        yield lambda function, *arguments: function(*arguments)
        return
    with loky.ProcessPoolExecutor(jobs, timeout=_IDLE_S, env=_ONE_THREAD | _ROOM_FOR_A_MODEL) as pool:
        try:
            yield lambda function, *arguments: pool.submit(function, *arguments).result()
        except loky.BrokenProcessPool as error:
            raise WildWorldError(
                "a worker was killed, perhaps for lack of memory. Run again with fewer --jobs: "
                "what was measured is kept."
            ) from error


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], jobs: int) -> Iterator[Result]:
    """The results in order. After an error or an interruption, no further item starts."""
    with ThreadPoolExecutor(jobs) as pool:
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)
