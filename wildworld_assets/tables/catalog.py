"""Every per-session table, in the order in which they are made."""

from wildworld_assets.tables import curation, training

MEASUREMENTS = (
    curation.RAW_STREAMS,
    curation.QR_TIMESTAMPS,
    curation.FRAME_LUMA,
    curation.FRAME_CHANGES,
    curation.SHARED_FOOTAGE,
    curation.ENGINE_STATES,
    curation.PLAYER_INPUTS,
    curation.DEPTH_SCALES,
    curation.FRAME_EMBEDDINGS,
    training.TRAINING_COPY,
)
JUDGEMENTS = (
    curation.ALIGNED_SAMPLES,
    curation.FILTERED_SAMPLES,
    curation.SAMPLE_DEFECTS,
    curation.CAPTURE_CHECKS,
    curation.SAMPLE_CHECKS,
    curation.SESSION_SUMMARIES,
    curation.CLIP_CANDIDATES,
    training.SEGMENT_CAPTIONS,
    training.SAMPLE_CAPTIONS,
    training.CAPTION_CHECKS,
    training.SAMPLE_CONTENTS,
    training.FRAME_CONTENTS,
    training.RELEASE_SAMPLES,
    training.TRAINING_CLIPS,
)
"""What leaves the dataset with its session."""

EXPORTS = (training.RELEASE_SAMPLES, training.TRAINING_CLIPS)
"""These list exported files. They stay, with those files, while their session cannot be seen."""
