"""The per-session assets. They share one op, so that a batch of sessions pays for one step."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import dagster as dg
from pydantic import Field

from wildworld_assets.defs.assets.exports import guarding_exports
from wildworld_assets.defs.assets.thresholds import report_sections, sections_read_by
from wildworld_assets.defs.instance import heartbeat
from wildworld_assets.defs.internals import NO_MATERIALIZATION, PLANS_NOTHING, fail_partition
from wildworld_assets.defs.partitions import SESSIONS, USABLE_CHECK, Reporter, direct_inputs, mend_headlines
from wildworld_assets.defs.resources import (
    READER,
    READER_KEY,
    RESOURCE_KEYS,
    ThresholdsConfig,
    plain_failures,
    resources_of,
)
from wildworld_assets.engine.batch import Batch, Progress
from wildworld_assets.engine.stage import Stage
from wildworld_assets.pipeline import CHECK_STAGES, STAGES, STEP_OF, steps_for
from wildworld_assets.tables.schema import Table
from wildworld_assets.wording import counted

SESSIONS_PER_RUN = 50


class SessionsConfig(ThresholdsConfig):
    sessions: list[str] = Field(
        default=[], description="Sessions that need not form a range. Empty means the run's partitions."
    )


def _asset_spec(stage: Stage, table: Table) -> dg.AssetSpec:
    columns = [dg.TableColumn(name, str(dtype), meaning) for name, (dtype, meaning) in table.columns.items()]
    return dg.AssetSpec(
        table.name,
        description=table.description,
        deps=[*(t.name for t in direct_inputs(stage)), *(s.asset for s in sections_read_by(table.name))],
        group_name=stage.group,
        code_version=str(stage.code_version),
        partitions_def=SESSIONS,
        metadata={"dagster/column_schema": dg.TableSchema(columns)},
        kinds={"parquet"},
        skippable=True,
    ).with_io_manager_key(READER_KEY)


def _check_specs() -> Iterator[dg.AssetCheckSpec]:
    description = "The session got through every stage. If not, the result says why and what to do."
    yield dg.AssetCheckSpec(
        USABLE_CHECK.name, asset=USABLE_CHECK.asset_key, description=description, partitions_def=SESSIONS
    )
    for stage in CHECK_STAGES:
        for check in stage.suite.checks:
            yield dg.AssetCheckSpec(
                check.name,
                asset=check.asset,
                description=check.describe(),
                blocking=stage.blocking,
                partitions_def=SESSIONS,
            )


def _partitions(context: dg.AssetExecutionContext) -> list[str]:
    """The run's partitions. A run with none, as from the checks' Execute button, is over all sessions."""
    if context.has_partition_key or context.has_partition_key_range:
        return list(context.partition_keys)
    return list(SESSIONS.get_partition_keys(dynamic_partitions_store=context.instance))


def _suites(check_names: set[str]) -> set[str]:
    return {
        stage.name for stage in CHECK_STAGES if check_names & {check.name for check in stage.suite.checks}
    }


@cache
def _whole_job() -> dg.JobDefinition:
    resources = dict.fromkeys(RESOURCE_KEYS, dg.ResourceDefinition.none_resource())
    return dg.Definitions(
        assets=[session_tables], resources=resources
    ).resolve_implicit_global_asset_job_def()


def _why_not_made(progress: Progress) -> str:
    return f"{progress.session.name}: {progress.outcome.error or ' '.join(progress.outcome.warnings)}"


def _outputs(context: dg.AssetExecutionContext) -> Iterator[dg.Output[None]]:
    """Parents first. Without these Dagster would skip every step downstream."""
    places = {name: place for place, name in enumerate(STEP_OF)}
    for name in sorted(
        context.op_execution_context.selected_output_names,
        key=lambda name: places.get(name, len(places)),
    ):
        yield dg.Output(None, name, metadata=NO_MATERIALIZATION)


@dg.multi_asset(
    specs=[_asset_spec(stage, table) for stage in STAGES for table in stage.tables],
    check_specs=list(_check_specs()),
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
    instance, names = context.instance, config.sessions or _partitions(context)
    # Any other run has announced all that is selected, and must answer for it or fail.
    plans_nothing = PLANS_NOTHING.items() <= context.run.tags.items()
    assets = {key.to_user_string() for key in context.selected_asset_keys}
    checks = {key.name for key in context.selected_asset_check_keys}
    context.log.info(f"{counted(len(names), 'session')}: {', '.join(names)}")
    reporter = Reporter(instance, names, asked_for=() if plans_nothing else assets | checks)
    with plain_failures(command), heartbeat(instance, context.run.run_id):
        project = locations.open(config, command)
        report_sections(instance, project)
        with guarding_exports(context, project, assets) as project:
            batch = Batch(project, names, steps_for(assets | _suites(checks) or {"raw_streams"}))
            for progress in batch.run():
                yield from reporter.events(progress)
        for progress in batch.sessions:
            session = (
                project.session(progress.session.capture) if progress.outcome.error else progress.session
            )
            yield from reporter.last_events(progress, session)
            if progress.outcome.error:
                context.log.error(_why_not_made(progress))
                if broken := [table.name for table in reporter.records.broken_tables(session, assets)]:
                    fail_partition(instance, _whole_job(), broken, session.name, _why_not_made(progress))
        reporter.records.save()
        mend_headlines(instance, context.run.run_id)
    if plans_nothing:
        return
    if failures := [_why_not_made(progress) for progress in batch.sessions if not progress.is_going]:
        raise dg.Failure("\n".join(failures), allow_retries=False)
    yield from _outputs(context)
