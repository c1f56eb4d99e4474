"""What the review page shows of one session, loaded only when someone opens it."""

import base64
from typing import Any

import numpy as np
import polars as pl

_BINS = 240
_MOST_SAMPLES = 400
_MOST_THUMBNAILS = 60
_MOST_SEGMENTS = 12


def _band(rows: pl.DataFrame, value: pl.Expr, frames: int) -> list[tuple[Any, ...]]:
    """Per stretch of the video: where it starts, as a share, and the least and greatest value."""
    place = (pl.col("frame") * _BINS // frames / _BINS).round(4).alias("place")
    bands = rows.group_by(place).agg(low=value.min().round(1), high=value.max().round(1))
    return bands.drop_nulls().sort("place").rows()


def _thumbnail(thumbnails: pl.DataFrame, frame: int) -> str | None:
    if thumbnails.is_empty():
        return None
    nearest = int(np.abs(thumbnails["frame"].to_numpy() - frame).argmin())
    return base64.b64encode(thumbnails["thumbnail"][nearest]).decode()


def session_page(
    *,
    aligned: pl.DataFrame,
    luma: pl.DataFrame,
    samples: pl.DataFrame,
    segments: pl.DataFrame,
    defects: pl.DataFrame,
) -> dict[str, Any]:
    """`samples` has a `caption` too. Of very many samples, the longest show."""
    thumbnails = luma.drop_nulls("thumbnail")
    listed = samples.sort("frames", descending=True, maintain_order=True).head(_MOST_SAMPLES)
    # Rejections come first for thumbnails, since they are what a reader has to judge.
    pictured = set(listed.sort("kept", maintain_order=True)["sample_id"].head(_MOST_THUMBNAILS))
    entries = []
    for sample in listed.sort("first_tick").iter_rows(named=True):
        rows = aligned.slice(aligned["tick"].search_sorted(sample["first_tick"]), sample["frames"])
        faults = defects.filter(sample_id=sample["sample_id"]).select(
            "reason", "first_tick", "last_tick", "message"
        )
        shown = faults.row(0, named=True) if faults.height else sample
        row = rows["tick"].search_sorted((shown["first_tick"] + shown["last_tick"] + 1) // 2)
        own = segments.filter(sample_id=sample["sample_id"])
        entries.append(
            {
                key: sample[key]
                for key in ("sample_id", "first_tick", "last_tick", "frames", "reasons", "note", "caption")
            }
            | {
                "span": [rows["frame"][0] / luma.height, (rows["frame"][-1] + 1) / luma.height],
                "defects": faults.rows(),
                "moment": rows["tick"][row],
                "thumbnail": _thumbnail(thumbnails, rows["frame"][row])
                if sample["sample_id"] in pictured
                else None,
                "segments": own.select("first_tick", "caption").head(_MOST_SEGMENTS).rows(),
                "more_segments": max(0, own.height - _MOST_SEGMENTS),
            }
        )
    return {
        "samples": entries,
        "unlisted": samples.height - listed.height,
        "luma": _band(luma, pl.col("luma"), luma.height),
        "offset_ms": _band(aligned, pl.col("offset_us") / 1000, luma.height),
    }
