"""The stages that find each session's clips, and choose the manifest among them."""

import polars as pl

from wildworld_assets.bench.candidates import ClipSource, clip_candidates
from wildworld_assets.bench.manifest import CHOICE_COLUMNS, build_manifest, choose_clips
from wildworld_assets.curation.session import KEPT_FRAME_TABLES, Session
from wildworld_assets.curation.windows import parse_clip_id
from wildworld_assets.engine.dataset import DatasetStage, Json, data_versions
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.output.splits import spare_copies, split_of
from wildworld_assets.output.tables import (
    CLIP_CANDIDATES,
)
from wildworld_assets.stats.stages import described


def _pinned_ticks(session: Session) -> list[int]:
    pins = map(parse_clip_id, session.thresholds.bench.pinned_clips)
    return sorted(tick for name, tick in pins if name == session.name)


def _candidate_ingredients(session: Session) -> dict[str, object]:
    if (split := split_of(session.name, session.thresholds.bench)) == "train":
        return {"split": split}
    limits = {
        "thresholds.max_overlap": session.thresholds.filters.max_overlap,
        "thresholds.pinned_clips": _pinned_ticks(session),
    }
    return {"split": split, **limits, **described(session)}


def _find_candidates(session: Session, write: Writes) -> None:
    clips = []
    if (split := split_of(session.name, session.thresholds.bench)) == "test":
        limit = session.thresholds.filters.max_overlap
        with session.overlaps() as overlap_at:
            source = ClipSource(
                session.name,
                session.spec,
                session.kept.frames,
                lambda tick: (overlap_at(tick) or 0) <= limit,
                session.timeline,
            )
            clips = clip_candidates(source, _pinned_ticks(session))
    write.table(CLIP_CANDIDATES, CLIP_CANDIDATES.from_rows(clips), {"split": split, "clips": len(clips)})


FIND_CANDIDATES = Stage(
    tables=(CLIP_CANDIDATES,),
    needs=KEPT_FRAME_TABLES,
    ingredients=_candidate_ingredients,
    compute=_find_candidates,
    code_version=2,
    group="summarise",
)


def _held_out(project: Project) -> dict[str, str]:
    versions = data_versions(project, CLIP_CANDIDATES).items()
    return {name: version for name, version in versions if split_of(name, project.thresholds.bench) == "test"}


def _copies_held_out(project: Project) -> dict[str, object]:
    """Named only where there are some, so that no other manifest goes out of date."""
    spare = spare_copies(project.out, _held_out(project))
    return {"sessions.copies": spare} if spare else {}


def _manifest(project: Project) -> Json:
    out, bench, sessions = project.out, project.thresholds.bench, list(_held_out(project))
    spare = spare_copies(out, sessions)
    candidates = [out.read(CLIP_CANDIDATES, name, CHOICE_COLUMNS) for name in sessions if name not in spare]
    chosen = choose_clips(pl.concat([CLIP_CANDIDATES.empty().select(CHOICE_COLUMNS), *candidates]), bench)
    clips = [
        clip
        for session in chosen["session"].unique().sort()
        for clip in out.read(CLIP_CANDIDATES, session)
        .join(chosen, on="clip_id", how="semi")
        .sort("clip_id")
        .to_dicts()
    ]
    return build_manifest(clips, bench, test_sessions=sessions)


MANIFEST = DatasetStage(
    name="bench_manifest",
    key="bench_manifest/manifest.json",
    ingredients=lambda project: {
        "sessions.held_out": _held_out(project),
        **_copies_held_out(project),
        "thresholds.bench": project.thresholds.bench.model_dump(),
    },
    compute=_manifest,
)
