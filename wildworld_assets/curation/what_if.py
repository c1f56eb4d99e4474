"""What other thresholds would keep, worked out from the stored measurements. Nothing is written."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.curation.filters import REASONS, added_rules, reasons_with
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.curation.stages import alignment_of, judge_samples
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import CaptureError, StorageError
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, FRAME_CHANGES, QR_TIMESTAMPS
from wildworld_assets.wording import counted

OUTCOMES = ("kept", "not_aligned", *REASONS)


def with_defects(thresholds: Thresholds, on_defect: str) -> Thresholds:
    """The same thresholds with another `on_defect`."""
    filters = thresholds.filters.model_copy(update={"on_defect": on_defect})
    return thresholds.model_copy(update={"filters": filters})


def _frames_by_outcome(session: CuratedSession, today: Thresholds) -> Counter[str]:
    frames = Counter({"not_aligned": session.metadata(QR_TIMESTAMPS)["frames"]})
    try:
        pairs = None if session.thresholds.alignment == today.alignment else alignment_of(session).pairs
    except CaptureError:
        return frames
    for reasons, count in judge_samples(session, pairs).select("reasons", "frames").iter_rows():
        frames[reasons[0] if reasons else "kept"] += count
        frames["not_aligned"] -= count
    return frames


def hours_under(project: Project, candidates: list[Thresholds]) -> list[dict[str, float]]:
    """For each candidate, the hours of the dataset's sessions by OUTCOMES. `project` has today's thresholds."""
    captures = list_captures(project.captures)
    names = [n for n in project.out.sessions(ALIGNED_SAMPLES) if n in captures and not captures[n].is_waiting]
    if older := sum(project.out.receipt(FRAME_CHANGES, name) is None for name in names):
        project.observer.note(
            f"warning: stills, cuts and copies are not counted in {counted(older, 'session')}. "
            "`wildworld run` measures them."
        )
    projects = [replace(project, thresholds=candidate) for candidate in candidates]

    def judge(name: str) -> list[Counter[str]] | None:
        try:
            # Read here, or a broken session.json would pass for a candidate that matches nothing.
            _ = captures[name].spec
            return [
                _frames_by_outcome(CuratedSession(one, captures[name]), project.thresholds)
                for one in projects
            ]
        except (CaptureError, StorageError, FileNotFoundError) as error:
            project.observer.note(f"warning: {name} is left out of every row: {error}")
            return None

    reasons = reasons_with({rule: None for candidate in candidates for rule in added_rules(candidate)})
    totals = [dict.fromkeys((*OUTCOMES, *reasons), 0.0) for _ in candidates]
    project.observer.sessions_expected(len(names))
    with ThreadPoolExecutor(project.jobs) as pool:
        for name, cases in zip(names, pool.map(judge, names), strict=True):
            for hours, frames_by_outcome in zip(totals, cases or (), strict=False):
                for outcome, frames in frames_by_outcome.items():
                    hours[outcome] += frames / captures[name].spec.fps / 3600
            project.observer.session_measured(name)
    return totals
