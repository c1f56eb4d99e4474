"""The keys of fingerprints.

A key is stored data: renaming one makes every output that has it out of date. The words beside it are only
shown, and may change freely. Any other key is the name of a table, of a capture's file or of a plug-in.
"""

import re
from collections.abc import Iterable

from wildworld_assets.engine.migrations import with_current_keys
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.wording import listed

WORDS = {
    "code": "the code",
    "capture.files": "the capture's files",
    "spec.streams": "the streams or fps in session.json",
    "capture.touched": "the time of a file's last change",
    "spec.split": "the split that its dataset declares",
    "thresholds.preset": "the preset",
    "spec.frame_rate": "frame_rate in session.json",
    "spec.fps": "fps in session.json",
    "spec.log": "how the description says to read the log",
    "spec.first_frame": "rgb.first_frame_ms",
    "spec.sync": "sync, lag_frames or frame_rate",
    "spec.fps_depth": "fps or depth in session.json",
    "spec.fps_view": "fps or view in session.json",
    "spec.names_fps": "names or fps in session.json",
    "spec.names_game_fps": "names, game or fps in session.json",
    "spec.game_bones": "game or bones in session.json",
    "spec.described": "session.json",
    "exclusions": "exclusions.yaml",
    "copies": "the footage that it shares with other sessions",
    "thresholds.alignment": "the alignment thresholds",
    "thresholds.filters": "the filter thresholds",
    "thresholds.luma_gap": "the luma or gap thresholds",
    "thresholds.max_overlap": "max_overlap",
    "thresholds.pinned_clips": "pinned_clips",
    "thresholds.released_filter": "released.filter",
    "thresholds.combat_distance": "fps or combat_distance",
    "thresholds.clips": "the clip settings",
    "thresholds.bench": "the bench thresholds",
    "thresholds.used": "the thresholds",
    "thresholds.checks": "the suite or its limits",
    "caption.suite": "the suite",
    "caption.model": "the model",
    "caption.prompt": "the prompt",
    "caption.request": "what a request holds",
    "training_copy": "the copy's settings",
    "search.model": "the model",
    "spec.crop": "rgb.crop",
    "sessions.findings": "what was found in their pictures",
    "split": "the split",
    "depth_scale": "the depth scale",
    "sessions.summaries": "the sessions' summaries",
    "sessions.failed": "the failed sessions",
    "sessions.rows": "what the report shows of them",
    "sessions.held_out": "the held-out sessions' clips",
    "sessions.copies": "the copies among them",
    "sessions.exports": "the sessions' exports",
    "sessions.axes": "what the other sessions show its action to be",
    "sessions.kept": "the kept samples",
    "sessions.splits": "the splits",
    "selection": "the condition of --where",
    "sessions.pictures": "the sessions' pictures",
    "clip": "the clip",
    "clip.tables": "its tables",
}


def changed_keys(before: Fingerprint, now: Fingerprint) -> list[str]:
    """The keys whose values differ, or that only one of the two has."""
    before, now = with_current_keys(before), with_current_keys(now)
    return [key for key in now | before if before.get(key) != now.get(key)]


def in_words(keys: Iterable[str]) -> str:
    """Fingerprint keys as a phrase for users."""
    return listed([WORDS.get(key) or re.sub(r"^plugin\.(\w+)\.", r"the \1 ", key) for key in keys])
