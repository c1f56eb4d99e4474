"""The per-session assets. They share one op, so that a batch of sessions pays for one step."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import dagster as dg
from pydantic import Field

from wildworld_assets.defs.assets.exports import guarding_exports
from wildworld_assets.defs.checks import check_specs, report_headlines, suites_of
from wildworld_assets.defs.instance import COMMAND_TAG, QUIET_CONSOLE, heartbeat
from wildworld_assets.defs.internals import (
    LOCATION_TAGS,
    NO_MATERIALIZATION,
    PARTITION_TAG,
    PLANS_NOTHING,
)
from wildworld_assets.defs.partitions import (
    SESSIONS,
    Reporter,
    direct_inputs,
    session_names,
)
from wildworld_assets.defs.resources import (
    READER,
    READER_KEY,
    RESOURCE_KEYS,
    ThresholdsConfig,
    plain_failures,
    resources_of,
)
from wildworld_assets.defs.thresholds import report_sections, sections_read_by
from wildworld_assets.engine.batch import Batch
from wildworld_assets.engine.command import Command, Outcome
from wildworld_assets.engine.stage import Stage
from wildworld_assets.pipeline import STAGES, STEP_OF, steps_for
from wildworld_assets.tables.schema import Table
from wildworld_assets.wording import counted

SESSIONS_PER_RUN = 50
SESSIONS_JOB = "update_sessions"


class SessionsConfig(ThresholdsConfig):
    sessions: list[str] = Field(
        default=[], description="Sessions that need not form a range. Empty means the run's partitions."
    )


def _asset_spec(stage: Stage, table: Table) -> dg.AssetSpec:
    columns = [dg.TableColumn(name, str(dtype), meaning) for name, (dtype, meaning) in table.columns.items()]
    return dg.AssetSpec(
        table.name,
        description=table.description,
        deps=[*(t.name for t in direct_inputs(stage)), *(s.asset for s in sections_read_by(stage))],
        group_name=stage.group,
        code_version=str(stage.code_version),
        partitions_def=SESSIONS,
        metadata={"dagster/column_schema": dg.TableSchema(columns)},
        kinds={"parquet"},
        skippable=True,
    ).with_io_manager_key(READER_KEY)


def _partitions(context: dg.AssetExecutionContext) -> list[str]:
    """The run's partitions. A run with none, as from the checks' Execute button, is over all sessions."""
    if context.has_partition_key or context.has_partition_key_range:
        return list(context.partition_keys)
    return session_names(context.instance)


def _why_not_made(session: str, outcome: Outcome) -> str:
    return f"{session}: {outcome.error or ' '.join(outcome.warnings)}"


@cache
def _job_without_checks(tables: tuple[str, ...]) -> dg.JobDefinition:
    """A check that a failed run had planned would lose its verdict. Each run brings its own resources."""
    job = dg.define_asset_job(SESSIONS_JOB, dg.AssetSelection.assets(*tables).without_checks())
    resources = dict.fromkeys(RESOURCE_KEYS, dg.ResourceDefinition.none_resource())
    return dg.Definitions(assets=[session_tables], jobs=[job], resources=resources).resolve_job_def(job.name)


def _run_failed_session(context: dg.AssetExecutionContext, session: str, tables: Sequence[str]) -> None:
    """Runs these tables for one session, which fails at once with the cause that this command has found.

    A partition shows as failed only if a run over that partition fails, and a batch must not fail for one session.
    """
    locations, command = resources_of(context)
    tags = {PARTITION_TAG: session, "dagster/max_retries": "0", **LOCATION_TAGS}
    if COMMAND_TAG in context.run.tags:
        tags[COMMAND_TAG] = context.run.tags[COMMAND_TAG]
    _job_without_checks(tuple(tables)).execute_in_process(
        QUIET_CONSOLE,
        context.instance,
        tags=tags,
        resources={"locations": locations, "command": command},
        raise_on_error=False,
    )


def _raise_failures(command: Command, sessions: Sequence[str]) -> None:
    """Fails the run if the command has found any of these sessions failed or waiting."""
    outcomes = command.results.outcomes
    unmade = [name for name in sessions if name in outcomes and outcomes[name].status != "ok"]
    if unmade:
        raise dg.Failure(
            "\n".join(_why_not_made(name, outcomes[name]) for name in unmade), allow_retries=False
        )


def _outputs(context: dg.AssetExecutionContext) -> Iterator[dg.Output[None]]:
    """Parents first. Without these Dagster would skip every step downstream."""
    order = {name: index for index, name in enumerate(STEP_OF)}
    selected = context.op_execution_context.selected_output_names
    for name in sorted(selected, key=lambda name: order.get(name, len(order))):
        yield dg.Output(None, name, metadata=NO_MATERIALIZATION)


@dg.multi_asset(
    specs=[_asset_spec(stage, table) for stage in STAGES for table in stage.tables],
    check_specs=list(check_specs(SESSIONS)),
    can_subset=True,
    backfill_policy=dg.BackfillPolicy.multi_run(SESSIONS_PER_RUN),
    resource_defs=READER,
    required_resource_keys=RESOURCE_KEYS,
)
def session_tables(
    context: dg.AssetExecutionContext,
    config: SessionsConfig,
) -> Iterator[Any]:
    """Brings the selected assets up to date, and whatever they are made from."""
    locations, command = resources_of(context)
    instance = context.instance
    names = config.sessions or _partitions(context)
    # A run from the UI must report every selected asset, or Dagster marks it as skipped.
    must_report_all = not PLANS_NOTHING.items() <= context.run.tags.items()
    if must_report_all:
        _raise_failures(command, names)
    assets = {key.to_user_string() for key in context.selected_asset_keys}
    checks = {key.name for key in context.selected_asset_check_keys}
    context.log.info(f"{counted(len(names), 'session')}: {', '.join(names)}")
    reporter = Reporter(instance, names, asked_for=assets | checks if must_report_all else ())
    with plain_failures(command), heartbeat(instance, context.run.run_id):
        project = locations.open(config, command)
        report_sections(instance, project)
        with guarding_exports(context, project, assets) as project:
            batch = Batch(project, names, steps_for(assets | suites_of(checks) or {"raw_streams"}))
            for progress in batch.run():
                yield from reporter.events(progress)
        for progress in batch.sessions:
            if not progress.outcome.error:
                yield from reporter.last_events(progress, progress.session)
                continue
            session = project.session(progress.session.capture)
            yield from reporter.last_events(progress, session)
            context.log.error(_why_not_made(session.name, progress.outcome))
            broken = [table.name for table in reporter.shown.broken_tables(session, assets)]
            if broken:
                _run_failed_session(context, session.name, broken)
        reporter.shown.save()
        report_headlines(instance, session_names(instance))
    if must_report_all:
        _raise_failures(command, names)
        yield from _outputs(context)
