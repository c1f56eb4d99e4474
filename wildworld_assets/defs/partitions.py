"""The sessions as partitions, and keeping what Dagster shows of them in step with their tables.

Dagster gives a whole range of partitions one result and one data version, so a batch reports each session itself.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import dagster as dg

from wildworld_assets.defs.assets.thresholds import latest_materialization, sections_read_by
from wildworld_assets.defs.internals import (
    latest_execution,
    latest_versions,
    pointing_at,
    repeat_verdict,
    shown_verdicts,
    store_values,
    stored_values,
    unanswered_partitions,
    version_tags,
)
from wildworld_assets.engine.batch import Progress
from wildworld_assets.engine.planning import Plan, current_steps, is_current
from wildworld_assets.engine.project import Session
from wildworld_assets.engine.stage import CheckStage, Stage
from wildworld_assets.hashing import digest
from wildworld_assets.pipeline import CHECK_STAGES, STAGES, STEP_OF, lineage
from wildworld_assets.sources.capture import Capture
from wildworld_assets.tables.schema import Table

SESSIONS = dg.DynamicPartitionsDefinition(name="sessions")
USABLE_CHECK = dg.AssetCheckKey(dg.AssetKey("raw_streams"), "session_usable")
CHECK_KEYS = {
    check.name: dg.AssetCheckKey(dg.AssetKey(check.asset), check.name)
    for stage in CHECK_STAGES
    for check in stage.suite.checks
}
Event = dg.AssetMaterialization | dg.AssetCheckEvaluation
PARTITIONS_NAME = str(SESSIONS.name)


@cache
def direct_inputs(stage: Stage) -> list[Table]:
    """Leaves out the inputs that another input already implies, which would only clutter the graph."""
    tables = (*stage.needs, *stage.after)
    implied = {
        needed
        for table in tables
        for earlier in lineage(STEP_OF[table.name])
        for needed in earlier.needs
        if isinstance(earlier, Stage)
    }
    return [table for table in tables if table not in implied]


def input_versions(session: Session, stage: Stage, table: Table) -> dict[str, str]:
    """Of the table's parents in the graph."""
    return {
        **{parent.name: session.required_receipt(parent).data_version for parent in direct_inputs(stage)},
        **{section.asset: section.version(session.thresholds) for section in sections_read_by(table.name)},
    }


def shown_version(session: Session, stage: Stage, table: Table) -> str:
    own = session.required_receipt(table).data_version
    return digest([own, stage.code_version, input_versions(session, stage, table)])


def known_versions(
    instance: dg.DagsterInstance, table: Table, sessions: list[str] | None = None
) -> dict[str, str]:
    """The data version that Dagster last heard of, by session."""
    return latest_versions(instance, table.name, sessions)


def known_failures(instance: dg.DagsterInstance, sessions: list[str] | None = None) -> set[str | None]:
    """The sessions that Dagster shows as failed."""
    return {name for name, passed in shown_verdicts(instance, USABLE_CHECK, sessions).items() if not passed}


def _shown_key(table: Table, session: str) -> str:
    return f"wildworld/shown/{table.name}/{session}"


class Records:
    """Each kind is read once, for all the sessions, when it is first needed.

    Dagster cannot be asked in bulk which inputs a materialization had, so a hash of those is stored beside it.
    """

    def __init__(self, instance: dg.DagsterInstance, sessions: Sequence[str] | None = None) -> None:
        self._instance, self._unsaved = instance, dict[str, str]()
        self._versions = cache(lambda table: latest_versions(instance, table.name, sessions))
        self._shown = cache(
            lambda table: stored_values(instance, [_shown_key(table, name) for name in self._versions(table)])
        )
        self._unanswered = cache(lambda table: unanswered_partitions(instance, table.name))
        self.verdicts = cache(lambda key: shown_verdicts(instance, key, sessions))

    def shows(self, session: Session, stage: Stage, table: Table) -> bool:
        return (
            self._versions(table).get(session.name) == session.required_receipt(table).data_version
            and self._shown(table).get(_shown_key(table, session.name))
            == shown_version(session, stage, table)
            and session.name not in self._unanswered(table)
        )

    def note(self, session: Session, stage: Stage, table: Table) -> None:
        """That it has been reported. If `save` never follows, it is only reported again."""
        self._unsaved[_shown_key(table, session.name)] = shown_version(session, stage, table)

    def save(self) -> None:
        store_values(self._instance, self._unsaved)

    def unshown_on_request(self, session: Session) -> Iterator[tuple[Stage, Table]]:
        """Up-to-date tables that no routine run makes, and that Dagster would otherwise never hear of."""
        for stage in (stage for stage in STAGES if stage.on_request):
            for table in stage.tables:
                is_made = all(map(session.receipt, (table, *stage.needs, *stage.after)))
                if is_made and not self.shows(session, stage, table) and is_current(session, stage):
                    yield stage, table

    def broken_tables(self, session: Session, selected: Collection[str] = ()) -> list[Table]:
        """Of a failed session: those that should be up to date and are not, and others that have been retired."""
        current = current_steps(session)

        def is_broken(stage: Stage, table: Table) -> bool:
            if not stage.on_request:
                return stage not in current
            if table.name in selected:
                return not is_current(session, stage)
            return session.name in self._versions(table) and not session.receipt(table)

        return [table for stage in STAGES for table in stage.tables if is_broken(stage, table)]

    def shows_failure(self, session: Session) -> bool:
        sound = [step for step in current_steps(session) if isinstance(step, Stage)]
        return (
            self.verdicts(USABLE_CHECK).get(session.name) is False
            and all(session.name in self._unanswered(table) for table in self.broken_tables(session))
            and all(self.shows(session, stage, table) for stage in sound for table in stage.tables)
        )

    def shows_all(self, session: Session) -> bool:
        """For a session that is up to date."""
        verdicts = {
            CHECK_KEYS[verdict["check"]]: verdict["passed"]
            for stage in CHECK_STAGES
            for verdict in session.metadata(stage.tables[0])["verdicts"]
        }
        return (
            all(self.shows(session, s, table) for s in STAGES if not s.on_request for table in s.tables)
            and all(
                self.verdicts(key).get(session.name) == passed
                for key, passed in (verdicts | {USABLE_CHECK: True}).items()
            )
            and not any(self.unshown_on_request(session))
        )


def mend_headlines(instance: dg.DagsterInstance, own_run_id: str | None = None) -> None:
    """A check's headline is its latest verdict, of whichever session. This repeats a failed one, while there is any."""
    sessions = set(instance.get_dynamic_partitions(str(SESSIONS.name)))
    for key in (USABLE_CHECK, *CHECK_KEYS.values()):
        if (headline := latest_execution(instance, key)) is None:
            continue
        if headline.evaluation is None and headline.run_id != own_run_id:
            run = instance.get_run_by_id(headline.run_id)
            if run and not run.is_finished:
                continue
        verdicts = {
            name: passed for name, passed in shown_verdicts(instance, key).items() if name in sessions
        }
        fitting = [name for name, passed in verdicts.items() if not passed] or list(verdicts)
        if fitting and headline.partition not in fitting:
            execution = latest_execution(instance, key, min(fitting))
            if execution and execution.evaluation:
                repeat_verdict(instance, execution.evaluation)


def as_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    # The files' hashes tell a reader nothing.
    shown = ((name, value) for name, value in metadata.items() if name != "contents")
    return {name: round(value, 6) if isinstance(value, float) else value for name, value in shown}


def _row_count(session: Session, table: Table) -> dict[str, int]:
    try:
        with session.project.out.parquet(table, session.name) as parquet:
            return {"dagster/row_count": parquet.metadata.num_rows}
    except FileNotFoundError:
        # The session has failed at a later step, which retired this table.
        return {}


class Reporter:
    """Reports what was computed, what Dagster does not know yet, and whatever a user asked for.

    Each event must be recorded before the next is taken, since later ones point at earlier ones.
    """

    def __init__(
        self, instance: dg.DagsterInstance, sessions: list[str], *, asked_for: Collection[str]
    ) -> None:
        self._instance, self._asked_for = instance, asked_for
        self.records = Records(instance, sessions)
        self._reported: set[tuple[str, str]] = set()
        self._latest: dict[tuple[str, str], dg.EventLogRecord | None] = {}

    def events(self, progress: Progress) -> Iterator[Event]:
        for step, computed in progress.current:
            if isinstance(step, CheckStage):
                yield from self._verdicts(progress, step, computed=computed)
            elif isinstance(step, Stage):
                yield from self._materializations(progress.session, step, computed=computed)

    def last_events(self, progress: Progress, session: Session) -> Iterator[Event]:
        """What the batch did not come to. `session` is read afresh, since a failure retires tables."""
        if progress.outcome.error:
            for stage in current_steps(session):
                if isinstance(stage, Stage):
                    yield from self._materializations(session, stage, computed=False)
        elif progress.is_going:
            for stage, _ in self.records.unshown_on_request(session):
                yield from self._materializations(session, stage, computed=False)
        yield from self.usable(progress)

    def _record(self, session: str, asset: str) -> dg.EventLogRecord | None:
        if (session, asset) not in self._latest:
            self._latest[session, asset] = latest_materialization(self._instance, asset, session)
        return self._latest[session, asset]

    def _materializations(
        self, session: Session, stage: Stage, *, computed: bool
    ) -> Iterator[dg.AssetMaterialization]:
        for table in stage.tables:
            if (session.name, table.name) in self._reported:
                continue
            if computed or table.name in self._asked_for or not self.records.shows(session, stage, table):
                self._reported.add((session.name, table.name))
                self._latest.pop((session.name, table.name), None)
                yield self._materialization(session, stage, table, computed=computed)
                self.records.note(session, stage, table)

    def _materialization(
        self, session: Session, stage: Stage, table: Table, *, computed: bool
    ) -> dg.AssetMaterialization:
        receipt = session.required_receipt(table)
        metadata: dict[str, Any] = as_metadata(receipt.metadata) | {
            **_row_count(session, table),
            "computed": computed,
            "uri": dg.MetadataValue.path(session.project.out.store.uri(table.key(session.name))),
        }
        if receipt.warnings:
            metadata["warnings"] = dg.MetadataValue.text(" ".join(receipt.warnings))
        records = {parent.name: self._record(session.name, parent.name) for parent in direct_inputs(stage)}
        inputs = {
            name: (version, record.storage_id if (record := records.get(name)) else None)
            for name, version in input_versions(session, stage, table).items()
        }
        tags = version_tags(receipt.data_version, str(stage.code_version), inputs)
        return dg.AssetMaterialization(table.name, partition=session.name, metadata=metadata, tags=tags)

    def _is_news(self, key: dg.AssetCheckKey, session: str, *, passed: bool) -> bool:
        return (
            key.name in self._asked_for
            or (session, key.asset_key.to_user_string()) in self._reported
            or self.records.verdicts(key).get(session) != passed
        )

    def _verdicts(
        self, progress: Progress, stage: CheckStage, *, computed: bool
    ) -> Iterator[dg.AssetCheckEvaluation]:
        name = progress.session.name
        for verdict in progress.session.metadata(stage.tables[0])["verdicts"]:
            key, passed = CHECK_KEYS[verdict["check"]], verdict["passed"]
            if (computed and verdict not in progress.old_verdicts) or self._is_news(key, name, passed=passed):
                yield self._evaluation(key, name, verdict["message"], passed=passed, is_error=stage.blocking)

    def usable(self, progress: Progress) -> Iterator[dg.AssetCheckEvaluation]:
        """Puts a session's failure where the UI shows it by partition."""
        name, error = progress.session.name, progress.outcome.error
        if error or (progress.is_going and self._is_news(USABLE_CHECK, name, passed=True)):
            message = f"{name}: {error}" if error else "The session is in the dataset."
            yield self._evaluation(USABLE_CHECK, name, message, passed=not error, is_error=True)

    def _evaluation(
        self, key: dg.AssetCheckKey, session: str, message: str, *, passed: bool, is_error: bool
    ) -> dg.AssetCheckEvaluation:
        return dg.AssetCheckEvaluation(
            asset_key=key.asset_key,
            check_name=key.name,
            partition=session,
            passed=passed,
            severity=dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
            target_materialization_data=pointing_at(self._record(session, key.asset_key.to_user_string())),
            # Not the description: the UI renders that as Markdown, and a message quotes users' file names.
            metadata={"message": dg.MetadataValue.text(message)},
        )


def sync_partitions(
    instance: dg.DagsterInstance, captures: dict[str, Capture], *, ready: Iterable[str] | None = None
) -> None:
    """Adds the sessions that are `ready`, by default all with a session.json, and drops those that have lost it."""
    known = set(instance.get_dynamic_partitions(PARTITIONS_NAME))
    present = [name for name, capture in captures.items() if not capture.is_waiting]
    ready = present if ready is None else ready
    if arrived := [name for name in ready if name not in known]:
        instance.add_dynamic_partitions(PARTITIONS_NAME, arrived)
    if departed := known.difference(present):
        for name in departed:
            instance.delete_dynamic_partition(PARTITIONS_NAME, name)
        mend_headlines(instance)


def unreported_sessions(instance: dg.DagsterInstance, plans: dict[str, Plan]) -> set[str]:
    """Those with no work to do, which Dagster shows otherwise than they are: after a kill, or with a new database."""
    records = Records(instance)
    is_shown = {"ok": records.shows_all, "failed": records.shows_failure}
    return {
        name
        for name, plan in plans.items()
        if not plan.work
        and plan.outcome.status in is_shown
        and not is_shown[plan.outcome.status](plan.session)
    }
