"""The stages that boil each session down to tallies, and add those up."""

from wildworld_assets.curation.session import KEPT_FRAME_TABLES, Session
from wildworld_assets.engine.dataset import DatasetStage, Json, data_versions
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.output.export_tables import SAMPLE_CONTENTS
from wildworld_assets.output.tables import (
    ENGINE_STATES,
    FILTERED_SAMPLES,
    QR_TIMESTAMPS,
    SESSION_SUMMARIES,
)
from wildworld_assets.stats.contents import sample_contents
from wildworld_assets.stats.distributions import distributions
from wildworld_assets.stats.report import render_report
from wildworld_assets.stats.session_rows import publish_sessions, remove_old_pages, session_row
from wildworld_assets.stats.statistics import dataset_statistics, merge_summaries
from wildworld_assets.stats.summary import summarise_session


def described(session: Session) -> dict[str, object]:
    spec = session.spec
    return {"spec.names_game_fps": [spec.names.model_dump(), spec.game, spec.fps]}


def _summarise(session: Session, write: Writes) -> None:
    frames = session.read(QR_TIMESTAMPS, ["stamp_us", "time_us", "intact", "depth_frame"])
    tallies = summarise_session(
        # A session without a clock has lost nothing for want of its codes.
        frames.with_columns(stamp_us="time_us") if session.spec.sync == "index" else frames,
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


SUMMARISE = Stage(
    tables=(SESSION_SUMMARIES, SAMPLE_CONTENTS),
    needs=KEPT_FRAME_TABLES,
    ingredients=described,
    compute=_summarise,
    code_version=2,
    group="summarise",
)

REPORT_KEY = "statistics/report.html"


def _failures(project: Project) -> dict[str, str]:
    failures = {session: project.out.failure(session) for session in project.out.failed_sessions()}
    return {session: failure.message for session, failure in failures.items() if failure}


def _statistics(project: Project) -> Json:
    sessions = list(data_versions(project, SESSION_SUMMARIES))
    merged = merge_summaries(project.out.read(SESSION_SUMMARIES, session) for session in sessions)
    statistics = dataset_statistics(merged, sessions=len(sessions)) | {"failed_sessions": _failures(project)}
    charts = distributions(merged, project.thresholds.filters)
    rows = publish_sessions(project, sessions)
    project.out.store.write(REPORT_KEY, render_report(statistics, charts, rows, project.thresholds).encode())
    remove_old_pages(project, rows)
    return statistics


STATISTICS = DatasetStage(
    name="statistics",
    key="statistics/statistics.json",
    other_keys=(REPORT_KEY,),
    ingredients=lambda project: {
        "sessions.summaries": data_versions(project, SESSION_SUMMARIES),
        "sessions.failed": _failures(project),
        "sessions.rows": [session_row(project, name) for name in data_versions(project, SESSION_SUMMARIES)],
        "thresholds.used": project.thresholds.model_dump(include={"alignment", "filters"}),
    },
    compute=_statistics,
    code_version=3,
)
