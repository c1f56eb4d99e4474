"""A search over a million moments that are loaded: `python -m benchmarks.search`. It needs the extra `search`."""

import sys

import numpy as np
import polars as pl

from benchmarks.export import timed
from benchmarks.measuring import report
from wildworld_assets.search.embedder import DEFAULT_MODEL, embedder, model_id
from wildworld_assets.search.index import MomentIndex

MOMENTS = 1_000_000


def main():
    """The vectors are random, since an exact search costs the same for any."""
    width = len(embedder(DEFAULT_MODEL).words("loads the model"))
    some = np.random.default_rng(0).normal(0, width**-0.5, (10_000, width)).astype(np.float16)
    ticks = np.arange(MOMENTS)
    moments = pl.DataFrame({"session": ticks // 300, "tick": ticks, "sample_id": ticks // 30})
    moments = moments.cast({"session": pl.String, "sample_id": pl.String})
    index = MomentIndex(None, model_id(DEFAULT_MODEL), moments, np.tile(some, (MOMENTS // len(some), 1)))
    queries = ("a dark corridor", "a monster in the snow", "a loading screen")
    seconds = [timed(lambda words=words: index.best(index.scores(words), 10))[1] for words in queries]
    return report("the slowest of three searches by words, s", max(seconds), at_most=1)


if __name__ == "__main__":
    sys.exit(not main())
