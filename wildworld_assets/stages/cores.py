"""Sharing the cores among the sessions of a batch."""

import heapq
import math
from collections.abc import Sequence

# A decoder with frame threads takes about this much more CPU time than one without.
_FRAME_THREADS_COST = 0.05


def share_cores(sizes_bytes: Sequence[int], cores: int) -> list[int]:
    """Decoding threads for each session, in the order in which they start, `cores` at a time.

    One each costs least, but may leave cores idle at the end. Then the last two rounds get more: a session
    with one thread falls behind beside those with several, and needs that long to finish.
    """
    if _idle_bytes(sizes_bytes, cores) <= _FRAME_THREADS_COST * sum(sizes_bytes[-2 * cores :]):
        return [1] * len(sizes_bytes)
    threads, bytes_left = [], sum(sizes_bytes)
    for size_bytes in sizes_bytes:
        share = cores * size_bytes / bytes_left
        is_near_the_end = bytes_left <= 2 * cores * size_bytes
        threads.append(min(cores, max(2, math.ceil(share - 0.1))) if is_near_the_end else 1)
        bytes_left -= size_bytes
    return threads


def _idle_bytes(sizes_bytes: Sequence[int], cores: int) -> int:
    """What the cores could decode while they wait for the last session, if each session has one core."""
    loads = [0] * cores
    for size_bytes in sizes_bytes:
        heapq.heapreplace(loads, loads[0] + size_bytes)
    return cores * max(loads) - sum(loads)
