"""Settings that name something which is not there. They are warned of, since it may yet arrive."""

from collections.abc import Collection, Iterator

from wildworld_assets.curation.windows import parse_clip_id
from wildworld_assets.engine.project import Project
from wildworld_assets.output.tables import QR_TIMESTAMPS
from wildworld_assets.slips import did_you_mean

_SUGGESTIONS = 20


def _scanned(project: Project) -> set[str]:
    """A pin on one that has left still holds for its capture under a new name."""
    return set(project.out.sessions(QR_TIMESTAMPS)) if project.thresholds.bench.pinned_splits else set()


def idle_settings(project: Project, sessions: Collection[str]) -> Iterator[str]:
    bench = project.thresholds.bench
    named = {
        "bench.pinned_splits": bench.pinned_splits.keys() - _scanned(project),
        "bench.pinned_clips": {parse_clip_id(clip)[0] for clip in bench.pinned_clips},
        "bench.excluded_clips": {parse_clip_id(clip)[0] for clip in bench.excluded_clips},
    }
    for setting, names in named.items():
        for count, name in enumerate(sorted(set(names) - set(sessions))):
            suggestion = did_you_mean(name, sessions) if count < _SUGGESTIONS else ""
            yield f"{setting} names {name}, which is not a session{suggestion}."
