"""The stages that judge: alignment and the filters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import to_jsonable_python

from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.curation.alignment import Alignment, pair_up
from wildworld_assets.curation.duplicates.claims import copies_to_reject
from wildworld_assets.curation.exclusions import EXCLUDED_SAMPLES, EXCLUSIONS_KEY, LAST_TICK, Exclusion
from wildworld_assets.curation.extras import extra_columns
from wildworld_assets.curation.filters import BOUNDARIES, added_rules, filter_samples, reasons_with
from wildworld_assets.curation.lag import (
    Lags,
    corrected_pairs,
    measure_lags,
    neighbour_frames,
    picture_lag,
    with_mouse,
)
from wildworld_assets.curation.rules import Footage
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.plugins import Rule
from wildworld_assets.sources.description import STEP_FIELDS
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    FRAME_CHANGES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
    SAMPLE_DEFECTS,
    SHARED_FOOTAGE,
)
from wildworld_assets.tables.schema import Table
from wildworld_assets.wording import counted


def _added(session: CuratedSession) -> dict[Rule, dict[str, Any]]:
    return {} if session.is_kept_whole else added_rules(session.thresholds)


def _unjudged(sample: dict[str, Any]) -> dict[str, Any]:
    reasons = [reason for reason in sample["reasons"] if reason in ("excluded", "duplicate")]
    return sample | {
        "kept": not reasons,
        "reasons": reasons,
        "defects": [defect for defect in sample["defects"] if defect["reason"] in (*reasons, *BOUNDARIES)],
        "extreme_luma_frames": None,
        "occluded_frames": None,
    }


def with_motions(session: CuratedSession, pairs: pl.DataFrame) -> pl.DataFrame:
    """With all that a lag is measured from."""
    cameras = session.read(ENGINE_STATES, ["tick", "camera_pos", "camera_rot"])
    frames = aligned_with_luma(session, pairs).join(cameras, on="tick", maintain_order="left")
    return with_mouse(frames, session.inputs(frames["tick_us"])) if session.has_inputs else frames


def _without_lag(session: CuratedSession, pairs: pl.DataFrame) -> pl.DataFrame:
    if session.thresholds.preset == "paper" or session.is_kept_whole:
        return corrected_pairs(pairs, Lags.steady(pairs.height))
    corrected = corrected_pairs(pairs, measure_lags(with_motions(session, pairs)))
    if (corrected["lag_frames"] == 0).all() and corrected.height == pairs.height:
        return corrected
    # A correction counts only if it leaves no lag.
    if (
        corrected.is_empty()
        or picture_lag(with_motions(session, corrected).filter(~pl.col("lag_varies"))).frames
    ):
        return corrected_pairs(pairs, Lags.varying(pairs.height))
    return corrected


def alignment_of(session: CuratedSession) -> Alignment:
    """The session's pairs of tick and frame under its thresholds, with any lag corrected."""
    log = session.metadata(ENGINE_STATES)
    alignment = pair_up(
        session.read(ENGINE_STATES, ["tick", "tick_us"]),
        session.read(QR_TIMESTAMPS, ["frame", "stamp_us", "time_us", "intact", "depth_frame"]),
        session.spec,
        session.thresholds.alignment,
        rows=log["ticks"] + log["torn_lines"],
    )
    return replace(alignment, pairs=_without_lag(session, alignment.pairs))


def sync_inputs(session: CuratedSession) -> dict[str, object]:
    """Named only where they are not the usual ones, so that no other session goes out of date."""
    spec = session.spec
    is_usual = spec.sync == ("index" if spec.is_released else "clock") and not spec.frames_stand
    return {} if is_usual else {"spec.sync": [spec.sync, spec.lag_frames, spec.frames_stand]}


def _align(session: CuratedSession, write: Writes) -> None:
    alignment = alignment_of(session)
    pairs = alignment.pairs
    ticks_us = session.read(ENGINE_STATES, ["tick_us"])["tick_us"].to_numpy()
    offsets_ms = pairs["offset_us"] / 1000
    metadata = {
        "matched_ticks": pairs.height,
        "match_rate": alignment.match_rate,
        "unbroken_runs": pairs["sample_first_tick"].n_unique(),
        "min_offset_ms": offsets_ms.min(),
        "median_offset_ms": offsets_ms.median(),
        "max_offset_ms": offsets_ms.max(),
        "neighbour_frames": neighbour_frames(
            pairs.filter(lag_frames=0), ticks_us, session.thresholds.alignment
        ),
        "fast_log": alignment.fast_log,
    }
    warnings = []
    if lag := int(max(pairs["lag_frames"].unique(), key=abs)):
        metadata["lag_frames"] = lag
        warnings.append(
            f"the picture was {counted(abs(lag), 'frame')} {'late' if lag > 0 else 'early'}, and has been moved onto "
            "the ticks that it shows."
        )
    if varying := pairs["lag_varies"].sum():
        metadata["lag_varies_frames"] = varying
        warnings.append(
            f"the picture's lag behind the log varies, so {counted(int(varying), 'frame')} will be rejected as "
            "picture_lag. Look for frames or rows that the recorder dropped."
        )
    write.table(ALIGNED_SAMPLES, pairs, metadata, warnings)


def aligned_with_luma(session: CuratedSession, pairs: pl.DataFrame | None = None) -> pl.DataFrame:
    """The stored pairs, or these, with each frame's `luma` and `motion`."""
    aligned = session.read(ALIGNED_SAMPLES) if pairs is None else pairs
    return aligned.hstack(session.read(FRAME_LUMA, ["luma", "motion"])[aligned["frame"]])


def judge_samples(session: CuratedSession, pairs: pl.DataFrame | None = None) -> pl.DataFrame:
    """The rows of `filtered_samples` under the session's thresholds, for the stored pairs or for others."""
    return FILTERED_SAMPLES.from_rows(_judged(session, pairs)[0])


def _ticks(session: CuratedSession, pairs: pl.DataFrame, columns: Sequence[str] | None) -> pl.DataFrame:
    def further(table: Table) -> list[str]:
        return [
            name for name in table.columns if name not in pairs.columns and name in (columns or table.columns)
        ]

    states = session.read(ENGINE_STATES, ["tick", *further(ENGINE_STATES)])
    taken = {*pairs.columns, *FRAME_LUMA.columns, *ENGINE_STATES.columns}
    # A reward that `fields` does not name is an extra, and takes the place of our empty column.
    taken -= {*STEP_FIELDS} - {*session.spec.step_fields}
    if columns is None or {*columns} - taken:
        extras = extra_columns(session.read(ENGINE_STATES, ["extra"])["extra"], taken, only=columns)
        states = states.with_columns(values for values in extras.values())
    pairs = pairs.join(states, on="tick", maintain_order="left")
    return pairs.join(
        session.read(FRAME_LUMA, ["frame", *further(FRAME_LUMA)]), on="frame", maintain_order="left"
    )


def with_changes(session: CuratedSession, pairs: pl.DataFrame) -> pl.DataFrame:
    """With each frame's `change`, and the highest `cut_score` since the pair before. Null before they are measured."""
    if session.receipt(FRAME_CHANGES) is None:
        return pairs.with_columns(change=pl.lit(None, pl.Float32), cut_score=pl.lit(None, pl.Float32))
    changes, frames = session.read(FRAME_CHANGES, ["change", "cut_score"]), pairs["frame"].to_numpy()
    scores = np.maximum.reduceat(
        changes["cut_score"].to_numpy()[: frames[-1] + 1], np.append(0, frames[:-1] + 1)
    )
    return pairs.with_columns(
        change=changes["change"].gather(frames), cut_score=pl.Series(scores, nan_to_null=True)
    )


def _exclusions(
    session: CuratedSession, judge: Callable[[list[Exclusion]], list[dict[str, Any]]]
) -> list[Exclusion]:
    """Each with its last tick. That of a sample is not known until the session has been judged once."""
    entries, log = session.exclusions, session.metadata(ENGINE_STATES)
    ticks = log["ticks"] + log["torn_lines"]
    if beyond := [entry for entry in entries if entry.first_tick >= ticks]:
        raise CaptureError(
            f"an entry of {EXCLUSIONS_KEY} starts at tick {beyond[0].first_tick:,}, but the log ends at tick "
            f"{ticks - 1:,}. A tick is a row's number, from 0: correct the entry."
        )
    open_ended = [entry for entry in entries if entry.sample_id and entry.last_tick == LAST_TICK]
    closed = [entry for entry in entries if entry not in open_ended]
    last_ticks = {row["first_tick"]: row["last_tick"] for row in judge(closed)} if open_ended else {}
    for entry in open_ended:
        if entry.first_tick not in last_ticks:
            raise CaptureError(
                f"{EXCLUSIONS_KEY} names {entry.sample_id}, but no sample starts at tick {entry.first_tick:,}. "
                "Correct it, or give the session with first_tick and last_tick."
            )
        closed.append(entry.model_copy(update={"last_tick": last_ticks[entry.first_tick]}))
    return closed


def _judged(
    session: CuratedSession, pairs: pl.DataFrame | None = None
) -> tuple[list[dict[str, Any]], list[Exclusion]]:
    """The samples, and the exclusions that were applied."""
    states = session.read(ENGINE_STATES, ["tick", "camera_pos", "camera_rot", "player_pos", "episode_end"])
    pairs = aligned_with_luma(session, pairs)
    with session.overlaps() as overlap_at:
        footage = Footage(
            session.name,
            with_changes(session, pairs).join(states, on="tick", maintain_order="left"),
            overlap_at,
            session.spec.fps,
            fast_log=session.metadata(ALIGNED_SAMPLES)["fast_log"],
            first_person=session.spec.view == "first_person",
            frames_stand=session.spec.frames_stand,
            has_bodies=session.metadata(ENGINE_STATES).get("max_joints", 1) > 0,
            ticks=partial(_ticks, session, pairs),
            episode_ends=states.filter("episode_end")["tick"].to_list(),
            copies=copies_to_reject(session.project, session.name),
            lag_varies=pairs["lag_varies"].fill_null(False).to_numpy(),
        )

        def judge(exclusions: list[Exclusion]) -> list[dict[str, Any]]:
            shown = replace(footage, exclusions=exclusions)
            if session.is_kept_whole:
                return list(
                    map(_unjudged, filter_samples(shown, resolve_thresholds({"preset": "paper"}).filters))
                )
            return filter_samples(shown, session.thresholds.filters, _added(session))

        exclusions = _exclusions(session, judge)
        return judge(exclusions), exclusions


def _filter(session: CuratedSession, write: Writes) -> None:
    judged, exclusions = _judged(session)
    samples, defects = (
        FILTERED_SAMPLES.from_rows(judged),
        [defect for row in judged for defect in row["defects"]],
    )
    known = reasons_with(_added(session))
    frames = dict.fromkeys(("kept", *known), 0)
    for reasons, count in samples.select("reasons", "frames").iter_rows():
        frames[reasons[0] if reasons else "kept"] += count
    metadata: dict[str, Any] = {
        "samples": samples.height,
        "kept_samples": samples["kept"].sum(),
        "kept_frames": frames["kept"],
        "kept_hours": frames["kept"] / session.spec.fps / 3600,
        **{f"hours_lost_to_{reason}": frames[reason] / session.spec.fps / 3600 for reason in known},
    }
    for name in BOUNDARIES:
        if count := sum(defect["reason"] == name for defect in defects):
            metadata[f"{name}s"] = count
    if judged[0]["not_applied"] and not session.is_kept_whole:
        metadata["rules_not_applied"] = judged[0]["not_applied"]
    if by_id := [[entry.first_tick, entry.last_tick] for entry in exclusions if entry.sample_id]:
        metadata[EXCLUDED_SAMPLES] = by_id
    write.table(FILTERED_SAMPLES, samples, metadata)
    write.table(SAMPLE_DEFECTS, SAMPLE_DEFECTS.from_rows(defects))


ALIGN = Stage(
    tables=(ALIGNED_SAMPLES,),
    needs=(QR_TIMESTAMPS, ENGINE_STATES, FRAME_LUMA),
    inputs=lambda session: {
        "thresholds.alignment": session.thresholds.alignment.model_dump(),
        "thresholds.preset": session.thresholds.preset,
        "spec.fps_depth": [session.spec.fps, session.spec.depth is not None],
        "spec.frame_rate": session.spec.frame_rate,
        **sync_inputs(session),
    },
    sections=("alignment",),
    compute=_align,
    code_version=3,
    group="curate",
)
FILTER = Stage(
    tables=(FILTERED_SAMPLES, SAMPLE_DEFECTS),
    needs=(ALIGNED_SAMPLES, ENGINE_STATES, FRAME_LUMA, FRAME_CHANGES, QR_TIMESTAMPS),
    after=(SHARED_FOOTAGE,),
    reads_other_sessions=True,
    inputs=lambda session: {
        "thresholds.filters": None if session.is_kept_whole else session.thresholds.filters.model_dump(),
        "exclusions": [
            entry.model_dump(exclude={"last_tick"} if entry.sample_id else None)
            for entry in session.exclusions
        ],
        **(
            {"copies": list(map(list, copies))}
            if (copies := copies_to_reject(session.project, session.name))
            else {}
        ),
        "spec.fps_view": [session.spec.fps, session.spec.view],
        **sync_inputs(session),
        **{
            rule.key: [rule.version, to_jsonable_python(settings)]
            for rule, settings in _added(session).items()
        },
    },
    sections=("filters",),
    compute=_filter,
    code_version=3,
    group="curate",
)
