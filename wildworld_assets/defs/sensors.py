"""The one sensor: new and replaced captures, threshold changes, retries, and then the statistics.

It launches whatever the receipts say is out of date, and uses no run keys: those would drop the third
upload of A, B, A and block a retry.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import dagster as dg

from wildworld_assets.captions import stages as caption
from wildworld_assets.config.settings import settings
from wildworld_assets.curation.exclusions import exclusions_of
from wildworld_assets.curation.measure import SCAN_VIDEOS
from wildworld_assets.curation.splits import unmatched_settings
from wildworld_assets.defs.assets.dataset import dataset_work
from wildworld_assets.defs.assets.plugins import PLUGINS_JOB, due_runs, kept_up_to_date
from wildworld_assets.defs.assets.sessions import SESSIONS_PER_RUN
from wildworld_assets.defs.instance import UNFINISHED, fail_if_dead
from wildworld_assets.defs.internals import PARTITION_TAG
from wildworld_assets.defs.jobs import (
    CALLS_MODELS_TAG,
    DECODES_TAG,
    UPDATE_DATASET,
    UPDATE_SESSIONS,
    dataset_config,
    sessions_config,
    sessions_of,
    sessions_tags,
)
from wildworld_assets.defs.partitions import sync_partitions, unreported_sessions
from wildworld_assets.defs.resources import Locations, ThresholdsConfig
from wildworld_assets.defs.thresholds import ThresholdsStatus, report_sections
from wildworld_assets.engine.planning import Plan, snapshot_of
from wildworld_assets.engine.stage import Stage
from wildworld_assets.engine.watch import (
    Attempts,
    SensorState,
    Survey,
    Watch,
    backfill_was_requested,
    batches,
)
from wildworld_assets.errors import WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.pipeline import ROUTINE_STEPS
from wildworld_assets.plugins import loaded
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.sources.shared_description import shared_description
from wildworld_assets.wording import some_of

# A tick may take 60 s. Sessions that are not reached in this time wait for the next.
_PLANNING_BUDGET_S = 15
# Runs carry their thresholds, so a short queue wastes little when those change.
_MOST_UNFINISHED_RUNS = 40
_NAMES_SHOWN = 10
_STATISTICS_INTERVAL_S = 600
_FULL_SURVEY_INTERVAL_S = 3600
# A new process may have new code or settings.
_LOADED_AT_S = time.time()


@dataclass
class _InFlight:
    runs: int = 0
    sessions: set[str] = field(default_factory=set)
    dataset: bool = False
    plugin_assets: bool = False


def _in_flight(instance: dg.DagsterInstance) -> _InFlight:
    found = _InFlight()
    for record in instance.get_run_records(dg.RunsFilter(statuses=UNFINISHED)):
        sessions = sessions_of(record.dagster_run, instance)
        is_dataset = record.dagster_run.job_name == UPDATE_DATASET.name
        if record.dagster_run.job_name == PLUGINS_JOB:
            found.plugin_assets = True
        elif (sessions or is_dataset) and not fail_if_dead(instance, record):
            found.runs += 1
            found.sessions.update(sessions)
            found.dataset |= is_dataset
    return found


def _session_requests(watch: Watch, plans: list[Plan]) -> Iterator[tuple[list[Plan], dg.RunRequest]]:
    """Decoding and model calls go in runs of their own, so that each has its own concurrency limit."""
    with_models = bool(watch.project.model_roles.segments or watch.project.model_roles.samples)
    kinds: dict[tuple[bool, bool], list[Plan]] = defaultdict(list)
    for plan in plans:
        only_captions = all(step in caption.STEPS for step in plan.work)
        kinds[SCAN_VIDEOS in plan.work, with_models and only_captions].append(plan)
    for (decodes, calls_models), alike in kinds.items():
        steps = list(ROUTINE_STEPS)
        if with_models and not calls_models:
            steps = [step for step in steps if step not in caption.STEPS]
        assets = [
            dg.AssetKey(table.name) for step in steps if isinstance(step, Stage) for table in step.tables
        ]
        most_bytes = settings().run_mb * 1e6 if decodes or calls_models else float("inf")
        for batch in batches(alike, most_sessions=SESSIONS_PER_RUN, most_bytes=most_bytes):
            names = [plan.session.name for plan in batch]
            request = dg.RunRequest(
                job_name=UPDATE_SESSIONS.name,
                run_config=sessions_config(names, watch.project.thresholds),
                asset_selection=assets if with_models else None,
                tags=sessions_tags(names)
                | {DECODES_TAG: str(decodes).lower(), CALLS_MODELS_TAG: str(calls_models).lower()},
            )
            yield batch, request


def _plugin_requests(
    instance: dg.DagsterInstance, watch: Watch, sessions: list[str]
) -> tuple[list[dg.RunRequest], bool]:
    """The runs of the first asset that is due, and whether none is. One that keeps failing is tried ever less often."""
    is_quiet = True
    for asset in kept_up_to_date():
        name = min(asset.keys).to_user_string()
        runs = list(due_runs(instance, asset, sessions))
        if not runs:
            watch.state.plugin_assets.pop(name, None)
            continue
        is_quiet = False
        work = digest([[run.tags for run in runs], _LOADED_AT_S])
        attempts = watch.state.plugin_assets.setdefault(name, Attempts())
        if attempts.is_due(work, watch.now_s):
            attempts.record(work, watch.now_s)
            requests = [
                dg.RunRequest(
                    job_name=PLUGINS_JOB,
                    asset_selection=run.assets,
                    tags=run.tags,
                    partition_key=run.tags.get(PARTITION_TAG),
                )
                for run in runs[:_MOST_UNFINISHED_RUNS]
            ]
            return requests, False
    return [], is_quiet


def _requests(
    instance: dg.DagsterInstance,
    watch: Watch,
    captures: dict[str, Capture],
    survey: Survey,
    in_flight: _InFlight,
) -> tuple[list[dg.RunRequest], bool]:
    """The runs to launch now, and whether all is up to date."""
    idle = {name: plan for name, plan in survey.plans.items() if not plan.work}
    unreported = [idle[name] for name in sorted(unreported_sessions(instance, idle))] if idle else []
    requests = []
    room = max(0, _MOST_UNFINISHED_RUNS - in_flight.runs)
    for batch, request in islice(_session_requests(watch, survey.due + unreported), room):
        requests.append(request)
        for plan in batch:
            watch.record_launch(plan)
    is_busy = bool(requests or in_flight.sessions)
    attempts = watch.state.dataset
    if is_busy and not attempts.last_s:
        attempts.last_s = watch.now_s
    may_run = not in_flight.dataset and (
        not is_busy or watch.now_s - attempts.last_s > _STATISTICS_INTERVAL_S
    )
    work = None
    if may_run and survey.plans and survey.is_whole:
        work = dataset_work(instance, watch.project, captures)
    if work and attempts.is_due(work, watch.now_s):
        attempts.record(work, watch.now_s)
        requests.append(
            dg.RunRequest(job_name=UPDATE_DATASET.name, run_config=dataset_config(watch.project.thresholds))
        )
    is_quiet = not (is_busy or work or in_flight.dataset or in_flight.plugin_assets)
    if is_quiet:
        requests, is_quiet = _plugin_requests(
            instance, watch, [n for n, p in idle.items() if p.outcome.status == "ok"]
        )
    return requests, is_quiet and not (survey.later or survey.settling)


def _summary(status: ThresholdsStatus) -> str:
    survey = status.survey
    behind = sorted([*survey.held_back, *survey.later, *(plan.session.name for plan in survey.due)])
    groups = {"out of date": behind, "settling": survey.settling, "waiting": status.waiting}
    parts = [
        f"{len(names):,} {label}: {some_of(names, _NAMES_SHOWN)}." for label, names in groups.items() if names
    ]
    return " ".join(filter(None, [status.problem, *parts])) or "Every session is up to date."


def _tick(instance: dg.DagsterInstance, locations: Locations) -> dg.SensorResult:
    thresholds, problem = locations.thresholds_in_force()
    project = locations.open(ThresholdsConfig(thresholds=thresholds.model_dump_json()))
    # Runs before receipts: the other way round, a run that ends in between would be launched again.
    in_flight = _in_flight(instance)
    captures = list_captures(project.captures)
    state = SensorState.load(project.out)
    now_s = time.time()
    remembered = state.model_dump()
    state.observe(captures, now_s)
    backfill = settings().backfill or backfill_was_requested(project)
    in_force = [thresholds.model_dump(), problem, backfill, _LOADED_AT_S, now_s // _FULL_SURVEY_INTERVAL_S]
    signatures = {name: sighting.signature for name, sighting in state.sessions.items()}
    last_run = [
        (record.dagster_run.run_id, record.dagster_run.status.value)
        for record in instance.get_run_records(limit=1)
    ]
    world = digest(
        [
            in_force,
            signatures,
            repr(exclusions_of(project)),
            shared_description(project.captures),
            last_run,
            [[p.key, p.version] for p in loaded().plugins],
        ]
    )
    if world == state.quiet:
        return dg.SensorResult(skip_reason=f"Nothing has changed. {state.summary}".strip())

    project, snapshot = snapshot_of(project)
    settle_s = settings().settle_s
    watch = Watch(project=project, state=state, now_s=now_s, settle_s=settle_s, backfill=backfill)
    survey = watch.survey(captures, in_flight=in_flight.sessions, budget_s=_PLANNING_BUDGET_S)
    report_sections(instance, project)
    sync_partitions(instance, captures, ready=survey.plans.keys())
    requests, is_quiet = _requests(instance, watch, captures, survey, in_flight)
    snapshot.save_index()

    status = ThresholdsStatus(thresholds, problem, survey, list(unmatched_settings(project, captures)))
    shown_status = state.status
    state.status = digest([problem, repr(status.metadata), _LOADED_AT_S])
    state.quiet = world if is_quiet else ""
    state.summary = _summary(status)
    if state.model_dump() != remembered:
        state.save(project.out)
    return dg.SensorResult(
        run_requests=requests,
        skip_reason=None if requests else state.summary,
        asset_events=list(status.events()) if shown_status != state.status else [],
    )


@dg.sensor(
    jobs=[UPDATE_SESSIONS, UPDATE_DATASET],
    minimum_interval_seconds=settings().poll_s,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def watch_captures(context: dg.SensorEvaluationContext, locations: Locations) -> dg.SensorResult:
    """Runs sessions that arrive or change, backfills after a threshold change, then updates the statistics."""
    try:
        return _tick(context.instance, locations)
    except WildWorldError as error:
        context.log.error(str(error))
        return dg.SensorResult(skip_reason=str(error))
