"""Planting lags in a finished session."""

import polars as pl

from tests.support.commands import table
from wildworld_assets.curation.lag import picture_lag


def lags_found(out, session):
    """With the log moved against the pictures by each of -10 to 10 frames."""
    frames = table(out, "aligned_samples", session).join(table(out, "frame_luma", session), on="frame")
    states = table(out, "engine_states", session).select("tick", "camera_pos", "camera_rot")
    early = (states.with_columns(pl.col("tick") - lag) for lag in range(-10, 11))
    return [picture_lag(frames.join(log, on="tick").sort("tick")).frames for log in early]
