"""The stages that boil a session down for the statistics, the loader and the manifest."""

from wildworld_assets.bench.candidates import ClipSource, clip_candidates, parse_clip_id
from wildworld_assets.curation.splits import split_of
from wildworld_assets.dataset.contents import sample_contents
from wildworld_assets.output.export_tables import SAMPLE_CONTENTS
from wildworld_assets.output.tables import (
    ALIGNED_SAMPLES,
    CLIP_CANDIDATES,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    QR_TIMESTAMPS,
    SESSION_SUMMARIES,
)
from wildworld_assets.stages.session import Session
from wildworld_assets.stages.stage import Stage, Writes
from wildworld_assets.stats.summary import summarise_session

_NEEDS = (FILTERED_SAMPLES, ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS)


def _described(session: Session) -> dict[str, object]:
    spec = session.spec
    return {"spec.names_game_fps": [spec.names.model_dump(), spec.game, spec.fps]}


def _summarise(session: Session, write: Writes) -> None:
    frames = session.read(QR_TIMESTAMPS, ["stamp_us", "time_us", "intact", "depth_frame"])
    tallies = summarise_session(
        # A released sample has no codes, and has lost nothing for want of them.
        frames.with_columns(stamp_us="time_us") if session.spec.is_released else frames,
        session.read(FILTERED_SAMPLES),
        session.kept,
        spec=session.spec,
        ticks=session.facts(ENGINE_STATES)["ticks"],
    )
    write.table(SESSION_SUMMARIES, tallies, {"tallies": tallies.height})
    contents = [
        sample
        | _shared_contents(session)
        | {"steady": timeline.is_steady, "seconds": sample["frames"] / timeline.fps}
        for sample in sample_contents(session.kept, session.spec.names)
        for timeline in [session.timeline(sample["first_tick"], sample["last_tick"])]
    ]
    write.table(SAMPLE_CONTENTS, SAMPLE_CONTENTS.from_rows(contents), {"samples": len(contents)})


def _shared_contents(session: Session) -> dict[str, object]:
    spec, picture, log = session.spec, session.facts(QR_TIMESTAMPS), session.facts(ENGINE_STATES)
    return {
        "game": spec.game,
        "fps": spec.fps,
        "has_depth": spec.depth is not None,
        **{name: picture[name] for name in ("width", "height")},
        **{name: log.get(name, 0) for name in ("max_joints", "max_weapon_joints")},
    }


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
    return {"split": split, **limits, **_described(session)}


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


SUMMARISE = Stage(
    tables=(SESSION_SUMMARIES, SAMPLE_CONTENTS),
    needs=_NEEDS,
    ingredients=_described,
    compute=_summarise,
    code_version=2,
    group="summarise",
)
FIND_CANDIDATES = Stage(
    tables=(CLIP_CANDIDATES,),
    needs=_NEEDS,
    ingredients=_candidate_ingredients,
    compute=_find_candidates,
    code_version=2,
    group="summarise",
)
