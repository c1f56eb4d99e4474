"""The stages that boil each session down to tallies, and add those up."""

import numpy as np
import polars as pl

from wildworld_assets.curation.duplicates.stages import DUPLICATES
from wildworld_assets.curation.inputs import edges_of, session_held_keys
from wildworld_assets.curation.kept_frames import picture_findings
from wildworld_assets.curation.read_log import WITHHELD_KEY
from wildworld_assets.curation.session import KEPT_FRAME_TABLES, CuratedSession
from wildworld_assets.curation.splits import splits_of
from wildworld_assets.curation.stages import sync_inputs
from wildworld_assets.dataset.frame_contents import sample_contents, step_contents
from wildworld_assets.engine.dataset_stage import DatasetStage, Json, data_versions
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.report.page import remove_old_pages, render_report, session_row
from wildworld_assets.report.sample_index import SAMPLE_INDEX_KEY, update_index
from wildworld_assets.report.statistics import dataset_statistics, merge_summaries
from wildworld_assets.report.summary import distributions, input_tallies, outcome_tallies, summarise_session
from wildworld_assets.sources.values import UNKNOWN_WORDS
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    QR_TIMESTAMPS,
    SESSION_SUMMARIES,
)
from wildworld_assets.tables.training import SAMPLE_CONTENTS

MOST_EXTRAS = 256


def described(session: CuratedSession) -> dict[str, object]:
    """The inputs from the session's description that its summary depends on."""
    spec = session.spec
    return {
        "spec.names_game_fps": [spec.names.model_dump(), spec.game, spec.fps],
        **sync_inputs(session),
    }


def _input_tallies(session: CuratedSession) -> pl.DataFrame:
    frames, keys = session.read(ALIGNED_SAMPLES, ["tick", "tick_us"]), session.metadata(ENGINE_STATES)["keys"]
    inputs = session.inputs(frames["tick_us"])
    periods_s = frames["tick_us"].diff().shift(-1).fill_null(1e6 / session.spec.fps).to_numpy() / 1e6
    counts = inputs["known"] & (periods_s > 0) & np.isin(frames["tick"], session.kept.frames["tick"])
    edges_us = edges_of(frames["tick_us"].to_numpy(), session.spec.fps)
    rows, columns = session_held_keys(session.project.out, session.name, edges_us, keys)
    held = columns[counts[rows]], periods_s[rows[counts[rows]]]
    tallies = input_tallies(inputs["mouse"][counts], periods_s[counts], keys, held)
    if withheld_s := session.metadata(ENGINE_STATES).get(WITHHELD_KEY):
        withheld = pl.DataFrame(
            {"measure": "withheld_input", "key": "sessions", "count": 1, "seconds": withheld_s}
        )
        tallies = pl.concat([tallies, withheld])
    return tallies.with_columns(game=pl.lit(session.spec.game))


def _extras(session: CuratedSession) -> list[dict[str, object]]:
    """A field that ever holds words is text, which has the width 0."""
    widths: dict[str, int] = {}
    with_words: set[str] = set()
    for piece in session.project.out.read_pieces(ENGINE_STATES, session.name, ["extra"]):
        entries = piece["extra"].explode().drop_nulls().struct.unnest()
        with_words.update(entries.filter(~pl.col("text").is_in(sorted(UNKNOWN_WORDS)))["name"].unique())
        for name, width in (
            entries.group_by("name").agg(pl.col("value").list.len().max().fill_null(0)).iter_rows()
        ):
            widths[name] = max(width, widths.get(name, 0))
    return [
        {"name": name, "width": 0 if name in with_words else width}
        for name, width in sorted(widths.items())[:MOST_EXTRAS]
    ]


def _summarise(session: CuratedSession, write: Writes) -> None:
    frames = session.read(QR_TIMESTAMPS, ["stamp_us", "time_us", "intact", "depth_frame"])
    tallies = summarise_session(
        # A session without a clock has lost nothing for want of its codes.
        frames.with_columns(stamp_us="time_us") if session.spec.sync == "index" else frames,
        session.read(FILTERED_SAMPLES),
        session.kept,
        spec=session.spec,
        ticks=session.metadata(ENGINE_STATES)["ticks"],
    )
    if session.has_inputs:
        tallies = pl.concat([tallies, _input_tallies(session)], how="diagonal_relaxed")
    if of_steps := step_contents(session):
        outcomes = outcome_tallies(of_steps.values()).with_columns(game=pl.lit(session.spec.game))
        tallies = pl.concat([tallies, outcomes], how="diagonal_relaxed")
    write.table(SESSION_SUMMARIES, tallies, {"tallies": tallies.height})
    shared = _shared_contents(session)
    contents = []
    for sample in sample_contents(session.kept, session.spec.names):
        timeline = session.timeline(sample["first_tick"], sample["last_tick"])
        timing = {"steady": timeline.is_steady, "seconds": sample["frames"] / timeline.fps}
        contents.append(sample | shared | timing | of_steps.get(sample["sample_id"], {}))
    write.table(SAMPLE_CONTENTS, SAMPLE_CONTENTS.from_rows(contents), {"samples": len(contents)})


def _shared_contents(session: CuratedSession) -> dict[str, object]:
    spec, picture, log = session.spec, session.metadata(QR_TIMESTAMPS), session.metadata(ENGINE_STATES)
    return {
        "game": spec.game,
        "fps": spec.fps,
        "has_depth": spec.depth is not None,
        "depth_bits": picture.get("depth_bits"),
        "frames_stand": spec.frames_stand,
        "extras": _extras(session),
        **{name: log.get(name, []) for name in ("keys", "axes")},
        **{name: picture[name] for name in ("width", "height")},
        **{name: log.get(name, 0) for name in ("max_joints", "max_weapon_joints")},
    }


SUMMARISE = Stage(
    tables=(SESSION_SUMMARIES, SAMPLE_CONTENTS),
    needs=KEPT_FRAME_TABLES,
    inputs=described,
    compute=_summarise,
    code_version=5,
    group="summarise",
)

REPORT_KEY = "statistics/report.html"
DETAILS_KEY = "statistics/report.json"
"""What the report and the browser show beyond the statistics."""


def _failures(project: Project) -> dict[str, str]:
    failures = {session: project.out.failure(session) for session in project.out.failed_sessions()}
    return {session: failure.message for session, failure in failures.items() if failure}


def _session_rows(project: Project) -> list[Json]:
    names, splits = data_versions(project, SESSION_SUMMARIES), splits_of(project)
    return [row for name in names if (row := session_row(project.out, name, splits.of(name)))]


def _found_in_pictures(project: Project) -> Json:
    copies = project.out.read_document(DUPLICATES.key) or {}
    return picture_findings(project.out) | {
        "copies": {name: copies.get(name, 0) for name in ("stretches", "sessions", "frames", "kept_frames")},
        "longest_copies": copies.get("longest", []),
    }


def _statistics(project: Project) -> Json:
    sessions = list(data_versions(project, SESSION_SUMMARIES))
    merged = merge_summaries(project.out.read(SESSION_SUMMARIES, session) for session in sessions)
    statistics = dataset_statistics(merged, sessions=len(sessions)) | {
        "pictures": _found_in_pictures(project),
        "failed_sessions": _failures(project),
    }
    out, rows = project.out, _session_rows(project)
    update_index(
        out, {row["name"]: row["rows_version"] for row in rows}, {row["name"]: row["split"] for row in rows}
    )
    details = {"distributions": distributions(merged, project.thresholds.filters), "sessions": rows}
    out.write_document(DETAILS_KEY, details, indent=False)
    out.store.write(REPORT_KEY, render_report(statistics, details).encode())
    remove_old_pages(out.store)
    return statistics


STATISTICS = DatasetStage(
    name="statistics",
    key="statistics/statistics.json",
    other_keys=(REPORT_KEY, DETAILS_KEY, SAMPLE_INDEX_KEY),
    inputs=lambda project: {
        "sessions.summaries": data_versions(project, SESSION_SUMMARIES),
        "sessions.failed": _failures(project),
        "sessions.findings": _found_in_pictures(project),
        "sessions.rows": _session_rows(project),
        "thresholds.used": project.thresholds.model_dump(include={"alignment", "filters"}),
    },
    sections=("checks",),
    compute=_statistics,
    code_version=5,
)
