"""Choosing the benchmark's clips from the candidates of all held-out sessions."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from wildworld_assets.bench.candidates import HALVES, OTHER
from wildworld_assets.curation.windows import CLIP_FPS, CLIP_FRAMES
from wildworld_assets.hashing import digest
from wildworld_assets.thresholds import BenchThresholds

CHOICE_COLUMNS = ("session", "clip_id", "half", "traits")

MANIFEST_KEY = "bench_manifest/manifest.json"


def _wanted(bench: BenchThresholds) -> dict[str, int]:
    return dict(zip(HALVES, (bench.clips - bench.clips // 2, bench.clips // 2), strict=True))


def choose_clips(candidates: pl.DataFrame, bench: BenchThresholds) -> pl.DataFrame:
    """The chosen rows of `candidates`, which has CHOICE_COLUMNS. A half is never filled from the other.

    Clips of neither half take the room that is left.
    """
    allowed = candidates.filter(~pl.col("clip_id").is_in(list(bench.excluded_clips)))
    halves = [
        _cover(allowed.filter(pl.col("half") == half), count, bench) for half, count in _wanted(bench).items()
    ]
    others = _cover(allowed.filter(half=OTHER), bench.clips - sum(half.height for half in halves), bench)
    return pl.concat([*halves, others]).sort("clip_id")


def _cover(candidates: pl.DataFrame, count: int, bench: BenchThresholds) -> pl.DataFrame:
    """Pinned clips, then again and again the clip whose traits have been seen least. The seed breaks ties."""
    shuffled = pl.Series([digest([bench.seed, clip]) for clip in candidates["clip_id"]], dtype=pl.String)
    candidates = candidates[shuffled.arg_sort()]
    # A clip's session counts as a trait, which spreads the clips over recordings.
    traits = candidates.select(trait=pl.concat_list("traits", "session:" + pl.col("session")))
    pairs = traits.with_row_index("clip").explode("trait").drop_nulls()
    clip_of, trait_of = pairs["clip"].to_numpy(), pairs["trait"].rank("dense").to_numpy()
    seen = np.zeros(len(pairs) + 1)

    chosen = np.flatnonzero(candidates["clip_id"].is_in(list(bench.pinned_clips)).to_numpy()).tolist()
    np.add.at(seen, trait_of[np.isin(clip_of, chosen)], 1)
    while len(chosen) < min(count, candidates.height):
        novelty = np.bincount(clip_of, 1 / (1 + seen[trait_of]) ** 2).round(9)
        novelty[chosen] = -1
        chosen.append(int(novelty.argmax()))
        seen[trait_of[clip_of == chosen[-1]]] += 1
    return candidates[pl.Series(chosen, dtype=pl.Int64)]


def build_manifest(
    clips: list[dict[str, Any]], bench: BenchThresholds, *, test_sessions: list[str]
) -> dict[str, Any]:
    """`clips` are the chosen rows of `clip_candidates`."""
    found = Counter(clip["half"] for clip in clips)
    wanted_of = {} if set(found) == {OTHER} else _wanted(bench)
    if found[OTHER]:
        wanted_of[OTHER] = max(0, bench.clips - sum(found[half] for half in HALVES))
    return {
        "hash": digest(clips),
        "clip_frames": CLIP_FRAMES,
        "fps": CLIP_FPS,
        "seed": bench.seed,
        "halves": {
            half: {"wanted": wanted, "clips": found[half], "shortfall": max(0, wanted - found[half])}
            for half, wanted in wanted_of.items()
        },
        "unavailable_pins": sorted(set(bench.pinned_clips) - {clip["clip_id"] for clip in clips}),
        "coverage": dict(sorted(Counter(trait for clip in clips for trait in clip["traits"]).items())),
        "test_sessions": test_sessions,
        "clips": clips,
    }
