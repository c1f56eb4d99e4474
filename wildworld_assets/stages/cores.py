"""Sharing the cores among the sessions of a batch."""

import math
from collections.abc import Sequence


def share_cores(sizes_bytes: Sequence[int], cores: int) -> list[int]:
    """Decoding threads for each session, in the order in which they start, `cores` at a time.

    One each costs least, but leaves cores idle at the end. So the last two rounds get more: a session with
    one thread falls behind beside those with several, and needs that long to finish.
    """
    threads, bytes_left = [], sum(sizes_bytes)
    for size_bytes in sizes_bytes:
        share = cores * size_bytes / bytes_left
        is_near_the_end = bytes_left <= 2 * cores * size_bytes
        threads.append(min(cores, max(2, math.ceil(share - 0.1))) if is_near_the_end else 1)
        bytes_left -= size_bytes
    return threads
