"""Sparing a slow, pure function the work that an earlier test has done."""

import copy
import pickle
from functools import wraps

import xxhash


def memoized(function):
    """By the arguments' content, so they need not be hashable. An exception is not remembered."""
    results = {}

    @wraps(function)
    def remembering(*arguments, **options):
        key = xxhash.xxh3_128_digest(pickle.dumps((arguments, options)))
        if key not in results:
            results[key] = function(*arguments, **options)
        return copy.deepcopy(results[key])

    return remembering
