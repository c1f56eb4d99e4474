"""What the report and the browser call each reason and measure."""

REASON_LABELS = {
    "damaged_video": "damaged video",
    "unreadable_code": "unreadable clock",
    "no_depth": "no depth picture",
    "unmatched": "no tick near in time",
    "excluded": "excluded by hand",
    "picture_lag": "picture out of step",
    "gap": "gap in the log",
    "luma": "too dark or bright",
    "camera_occlusion": "camera too near",
    "teleport": "player teleports",
    "still": "still picture",
    "cut": "cut to another scene",
    "episode_end": "end of an episode",
    "duplicate": "copy of other footage",
    "character_overlap": "characters overlap",
    "duration": "too short",
}
MEASURE_LABELS = {
    "frames": "Length, in frames",
    "motion": "Mean change of the picture",
    "luma": "Mean luma",
    "min_luma": "Luma of the darkest frame",
    "max_luma": "Luma of the brightest frame",
    "extreme_luma_frames": "Longest run of extreme luma, in frames",
    "max_gap_us": "Longest time between ticks, in µs",
    "min_gap_us": "Shortest time between ticks, in µs",
    "min_camera_distance": "Nearest camera, in world units",
    "occluded_frames": "Longest occluded run, in frames",
    "max_jump": "Longest move in a tick, in world units",
    "overlap": "Character overlap in the first frame",
    "mouse_travel": "Mouse travel, in counts",
    "camera_travel": "Camera travel, in world units",
    "camera_turn_degrees": "Camera turn, in degrees",
    "entities_in_view": "Most companions and monsters in view",
}


def reason_label(reason: str) -> str:
    """A plug-in's rule goes by its name."""
    return REASON_LABELS.get(reason, reason.replace("_", " "))


def measure_label(column: str) -> str:
    return MEASURE_LABELS.get(column, column.replace("_", " ").capitalize())
