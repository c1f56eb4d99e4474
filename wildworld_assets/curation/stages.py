"""The stages that judge: alignment and the filters."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import to_jsonable_python

from wildworld_assets.curation.alignment import Alignment, pair_up
from wildworld_assets.curation.defects import Footage
from wildworld_assets.curation.filters import added_rules, filter_samples, reasons_with
from wildworld_assets.curation.lag import neighbour_frames
from wildworld_assets.curation.periods import contradicted_rate
from wildworld_assets.curation.runs import Flags
from wildworld_assets.curation.session import Session
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.output.schema import Table
from wildworld_assets.output.tables import (
    ALIGNED_SAMPLES,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
    SAMPLE_DEFECTS,
)
from wildworld_assets.plugins.kinds import Rule
from wildworld_assets.thresholds import resolve_thresholds

_STICK_DRIFT = 0.15


def _added(session: Session) -> dict[Rule, dict[str, Any]]:
    return {} if session.is_kept_whole else added_rules(session.thresholds)


def _unjudged(sample: dict[str, Any]) -> dict[str, Any]:
    reasons = [] if sample["note"] is None else ["excluded"]
    return sample | {
        "kept": not reasons,
        "reasons": reasons,
        "defects": [defect for defect in sample["defects"] if defect["reason"] in reasons],
        "extreme_luma_frames": None,
        "occluded_frames": None,
    }


def alignment_of(session: Session) -> Alignment:
    log = session.facts(ENGINE_STATES)
    return pair_up(
        session.read(ENGINE_STATES, ["tick", "tick_us"]),
        session.read(QR_TIMESTAMPS, ["frame", "stamp_us", "time_us", "intact", "depth_frame"]),
        session.spec,
        session.thresholds.alignment,
        rows=log["ticks"] + log["torn_lines"],
    )


def sync_ingredients(session: Session) -> dict[str, object]:
    """Named only where they are not the usual ones, so that no other session goes out of date."""
    spec = session.spec
    is_usual = spec.sync == ("index" if spec.is_released else "clock") and not spec.frames_stand
    return {} if is_usual else {"spec.sync": [spec.sync, spec.lag_frames, spec.frames_stand]}


def _align(session: Session, write: Writes) -> None:
    alignment = alignment_of(session)
    pairs = alignment.pairs
    ticks_us = session.read(ENGINE_STATES, ["tick_us"])["tick_us"].to_numpy()
    offsets_ms = pairs["offset_us"] / 1000
    facts = {
        "matched_ticks": pairs.height,
        "match_rate": alignment.match_rate,
        "unbroken_runs": pairs["sample_first_tick"].n_unique(),
        "min_offset_ms": offsets_ms.min(),
        "median_offset_ms": offsets_ms.median(),
        "max_offset_ms": offsets_ms.max(),
        "neighbour_frames": neighbour_frames(pairs, ticks_us, session.thresholds.alignment),
        "fast_log": alignment.fast_log,
    }
    frames = session.read(QR_TIMESTAMPS, ["time_us", "stamp_us"])
    times_us = (frames["time_us"].to_numpy(), frames["stamp_us"].drop_nulls().to_numpy(), ticks_us)
    is_timed_by_fps = session.spec.sync == "index" and not session.spec.is_released
    warning = (
        None if session.spec.frame_rate == "variable" else contradicted_rate(session.spec.fps, *times_us)
    )
    if is_timed_by_fps and not warning and not session.spec.frames_stand:
        warning = contradicted_rate(session.spec.fps, times_us[0], times_us[0], times_us[0], has_log=False)
    write.table(ALIGNED_SAMPLES, pairs, facts, [warning] if warning else [])


def aligned_with_luma(session: Session, pairs: pl.DataFrame | None = None) -> pl.DataFrame:
    aligned = session.read(ALIGNED_SAMPLES) if pairs is None else pairs
    return aligned.hstack(session.read(FRAME_LUMA, ["luma", "motion"])[aligned["frame"]])


def judge_samples(session: Session, pairs: pl.DataFrame | None = None) -> pl.DataFrame:
    """The rows of `filtered_samples` under the session's thresholds, for the stored pairs or for others."""
    return FILTERED_SAMPLES.from_rows(_judged(session, pairs))


def _ticks(session: Session, pairs: pl.DataFrame, columns: Sequence[str] | None) -> pl.DataFrame:
    def further(table: Table) -> list[str]:
        return [
            name for name in table.columns if name not in pairs.columns and name in (columns or table.columns)
        ]

    states = session.read(ENGINE_STATES, ["tick", *further(ENGINE_STATES)])
    pairs = pairs.join(states, on="tick", maintain_order="left")
    return pairs.join(
        session.read(FRAME_LUMA, ["frame", *further(FRAME_LUMA)]), on="frame", maintain_order="left"
    )


def _has_input(session: Session, times_us: pl.Series) -> Flags:
    names = session.facts(ENGINE_STATES)
    inputs = session.inputs(times_us, names["keys"], names["axes"])
    doings = [inputs["held"], inputs["mouse"], inputs["wheel"], np.abs(inputs["axes"]) > _STICK_DRIFT]
    return np.asarray(np.column_stack(doings).any(axis=1))


def _judged(session: Session, pairs: pl.DataFrame | None = None) -> list[dict[str, Any]]:
    positions = session.read(ENGINE_STATES, ["tick", "camera_pos", "player_pos"])
    pairs = aligned_with_luma(session, pairs)
    with session.overlaps() as overlap_at:
        footage = Footage(
            session.name,
            pairs.join(positions, on="tick", maintain_order="left"),
            overlap_at,
            session.spec.fps,
            fast_log=session.facts(ALIGNED_SAMPLES)["fast_log"],
            first_person=session.spec.view == "first_person",
            exclusions=session.project.exclusions.get(session.name, []),
            frames_stand=session.spec.frames_stand,
            has_bodies=session.facts(ENGINE_STATES).get("max_joints", 1) > 0,
            ticks=partial(_ticks, session, pairs),
            has_input=partial(_has_input, session, pairs["tick_us"]) if session.has_inputs else None,
        )
        if not session.is_kept_whole:
            return filter_samples(footage, session.thresholds.filters, _added(session))
        measured = filter_samples(footage, resolve_thresholds().filters)
        return list(map(_unjudged, measured))


def _idle_exclusions(session: Session) -> Iterator[str]:
    if entries := session.project.exclusions.get(session.name):
        ticks = session.read(ALIGNED_SAMPLES, ["tick"])["tick"]
        for entry in entries:
            if not ticks.is_between(entry.first_tick, entry.last_tick).any():
                yield (
                    f"the entry of exclusions.yaml from tick {entry.first_tick:,} covers no aligned tick. "
                    f"Those run from {ticks[0]:,} to {ticks[-1]:,}."
                )


def _filter(session: Session, write: Writes) -> None:
    judged = _judged(session)
    samples, defects = (
        FILTERED_SAMPLES.from_rows(judged),
        [defect for row in judged for defect in row["defects"]],
    )
    known = reasons_with(_added(session))
    frames = dict.fromkeys(("kept", *known), 0)
    for reasons, count in samples.select("reasons", "frames").iter_rows():
        frames[reasons[0] if reasons else "kept"] += count
    facts = {
        "samples": samples.height,
        "kept_samples": samples["kept"].sum(),
        "kept_frames": frames["kept"],
        "kept_hours": frames["kept"] / session.spec.fps / 3600,
        **{f"hours_lost_to_{reason}": frames[reason] / session.spec.fps / 3600 for reason in known},
    }
    if unapplied := judged[0]["not_applied"] * (not session.is_kept_whole):
        facts["rules_not_applied"] = unapplied
    write.table(FILTERED_SAMPLES, samples, facts, list(_idle_exclusions(session)))
    write.table(SAMPLE_DEFECTS, SAMPLE_DEFECTS.from_rows(defects))


ALIGN = Stage(
    tables=(ALIGNED_SAMPLES,),
    needs=(QR_TIMESTAMPS, ENGINE_STATES),
    ingredients=lambda session: {
        "thresholds.alignment": session.thresholds.alignment.model_dump(),
        "spec.fps_depth": [session.spec.fps, session.spec.depth is not None],
        **sync_ingredients(session),
    },
    compute=_align,
    code_version=2,
    group="curate",
)
FILTER = Stage(
    tables=(FILTERED_SAMPLES, SAMPLE_DEFECTS),
    needs=(ALIGNED_SAMPLES, ENGINE_STATES, FRAME_LUMA, QR_TIMESTAMPS),
    ingredients=lambda session: {
        "thresholds.filters": None if session.is_kept_whole else session.thresholds.filters.model_dump(),
        "exclusions": [entry.model_dump() for entry in session.project.exclusions.get(session.name, [])],
        "spec.fps_view": [session.spec.fps, session.spec.view],
        **sync_ingredients(session),
        **{
            rule.key: [rule.version, to_jsonable_python(settings)]
            for rule, settings in _added(session).items()
        },
    },
    compute=_filter,
    group="curate",
)
