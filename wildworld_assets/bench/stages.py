"""The stages that find each session's clips, and choose the manifest among them."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.bench.candidates import ClipSource, clip_candidates
from wildworld_assets.bench.manifest import CHOICE_COLUMNS, MANIFEST_KEY, build_manifest, choose_clips
from wildworld_assets.bench.upkeep import mend_inputs
from wildworld_assets.curation.inputs import Times, edges_of, session_held_keys
from wildworld_assets.curation.session import KEPT_FRAME_TABLES, Session
from wildworld_assets.curation.windows import parse_clip_id
from wildworld_assets.engine.dataset import DatasetStage, Json, data_versions
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.output.splits import own_split, spare_copies
from wildworld_assets.output.tables import ALIGNED_SAMPLES, CLIP_CANDIDATES, ENGINE_STATES
from wildworld_assets.sources.released.layout import ReleasedSpec
from wildworld_assets.stats.stages import described


def _pinned_ticks(session: Session) -> list[int]:
    pins = map(parse_clip_id, session.thresholds.bench.pinned_clips)
    return sorted(tick for name, tick in pins if name == session.name)


def _candidate_ingredients(session: Session) -> dict[str, object]:
    if (split := own_split(session.project.out, session.name, session.thresholds.bench)) == "train":
        return {"split": split, "spec.game": session.spec.game}
    limits = {
        "thresholds.max_overlap": session.thresholds.filters.max_overlap,
        "thresholds.pinned_clips": _pinned_ticks(session),
    }
    return {"split": split, **limits, **described(session)}


def _has_combat(session: Session) -> bool | None:
    """None if the log has no mode. The released layout's is derived, so it may be `combat` at any time."""
    modes = session.read(ENGINE_STATES, ["mode"])["mode"].drop_nulls()
    return None if modes.is_empty() else "combat" in modes or isinstance(session.spec, ReleasedSpec)


def _inputs_used(session: Session) -> Callable[[int, int], list[str]]:
    """Reads the session's inputs once, and only if a clip asks."""
    keys, axes = (session.facts(ENGINE_STATES).get(kind, []) for kind in ("keys", "axes"))

    @cache
    def by_frame() -> tuple[pl.Series, tuple[Times, Times], NDArray[np.bool_]]:
        frames = session.read(ALIGNED_SAMPLES, ["tick", "tick_us"])
        inputs = session.inputs(frames["tick_us"], (), axes)
        edges_us = edges_of(frames["tick_us"].to_numpy(), session.spec.fps)
        held = session_held_keys(session.project.out, session.name, edges_us, keys)
        return frames["tick"], held, np.column_stack([inputs["axes"] != 0, inputs["mouse"].any(axis=1)])

    def between(first_tick: int, last_tick: int) -> list[str]:
        ticks, (rows, columns), is_moved = by_frame()
        first, end = ticks.search_sorted(first_tick), ticks.search_sorted(last_tick)
        pressed = np.unique(columns[np.searchsorted(rows, first) : np.searchsorted(rows, end)])
        moved = compress([*axes, "mouse"], np.ravel(is_moved[first:end].any(axis=0)))
        return [*(keys[column] for column in pressed), *moved]

    return between if session.has_inputs else lambda *_: []


def _find_candidates(session: Session, write: Writes) -> None:
    clips, has_combat = [], _has_combat(session)
    if (split := own_split(session.project.out, session.name, session.thresholds.bench)) == "test":
        limit = session.thresholds.filters.max_overlap
        with session.overlaps() as overlap_at:
            source = ClipSource(
                session.name,
                session.spec,
                session.kept.frames,
                lambda tick: (overlap_at(tick) or 0) <= limit,
                session.timeline,
                bool(has_combat),
                _inputs_used(session),
            )
            clips = clip_candidates(source, _pinned_ticks(session))
    facts = {"split": split, "clips": len(clips), "game": session.spec.game, "has_combat": has_combat}
    write.table(CLIP_CANDIDATES, CLIP_CANDIDATES.from_rows(clips), facts)


FIND_CANDIDATES = Stage(
    tables=(CLIP_CANDIDATES,),
    needs=KEPT_FRAME_TABLES,
    ingredients=_candidate_ingredients,
    compute=_find_candidates,
    code_version=3,
    group="summarise",
)


def _held_out(project: Project) -> dict[str, str]:
    versions = data_versions(project, CLIP_CANDIDATES).items()
    return {
        name: version
        for name, version in versions
        if own_split(project.out, name, project.thresholds.bench) == "test"
    }


def _between_fights(project: Project, held_out: Collection[str]) -> list[str]:
    """The held-out sessions with no combat, of a game that has it in others."""

    def facts_of(names: Iterable[str]) -> dict[str, Json]:
        receipts = {name: project.out.receipt(CLIP_CANDIDATES, name) for name in names}
        return {name: receipt.facts for name, receipt in receipts.items() if receipt}

    calm = {name: f["game"] for name, f in facts_of(held_out).items() if f.get("has_combat") is False}
    everywhere = facts_of(data_versions(project, CLIP_CANDIDATES) if calm else ())
    games = {facts["game"] for facts in everywhere.values() if facts.get("has_combat")}
    return sorted(name for name, game in calm.items() if game in games)


def _passed_over(project: Project, held_out: Collection[str]) -> dict[str, Collection[str]]:
    """Named only where there are some, so that no other manifest goes out of date."""
    kinds: dict[str, Collection[str]] = {
        "sessions.copies": spare_copies(project.out, held_out),
        "sessions.between_fights": _between_fights(project, held_out),
    }
    return {kind: names for kind, names in kinds.items() if names}


def _manifest_ingredients(project: Project) -> dict[str, object]:
    held_out = _held_out(project)
    return {
        "sessions.held_out": held_out,
        **_passed_over(project, held_out),
        "thresholds.bench": project.thresholds.bench.model_dump(),
    }


def _manifest(project: Project) -> Json:
    out, bench, sessions = project.out, project.thresholds.bench, list(_held_out(project))
    spare = {name for names in _passed_over(project, sessions).values() for name in names}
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


class _ManifestStage(DatasetStage):
    def update(self, project: Project) -> Json:
        mend_inputs(project)
        return super().update(project)


MANIFEST = _ManifestStage(
    name="bench_manifest",
    key=MANIFEST_KEY,
    ingredients=_manifest_ingredients,
    compute=_manifest,
)
