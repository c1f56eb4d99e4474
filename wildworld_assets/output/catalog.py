"""Every per-session table, in the order in which they are made."""

from wildworld_assets.output import caption_tables, export_tables, tables

MEASUREMENTS = (
    tables.RAW_STREAMS,
    tables.QR_TIMESTAMPS,
    tables.FRAME_LUMA,
    tables.ENGINE_STATES,
    tables.PLAYER_INPUTS,
    tables.DEPTH_SCALES,
)
JUDGEMENTS = (
    tables.ALIGNED_SAMPLES,
    tables.FILTERED_SAMPLES,
    tables.SAMPLE_DEFECTS,
    tables.CAPTURE_CHECKS,
    tables.SAMPLE_CHECKS,
    tables.SESSION_SUMMARIES,
    tables.CLIP_CANDIDATES,
    *caption_tables.TABLES,
    *export_tables.TABLES,
)
"""What leaves the dataset with its session."""

EXPORTS = (export_tables.RELEASE_SAMPLES, export_tables.TRAINING_CLIPS)
"""These list exported files. They stay, with those files, while their session cannot be seen."""
