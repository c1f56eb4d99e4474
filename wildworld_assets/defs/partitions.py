"""The sessions as partitions, and keeping what Dagster shows of them in step with their tables.

Dagster gives a whole range of partitions one result and one data version, so a batch reports each session itself.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import dagster as dg

from wildworld_assets.defs.checks import CHECK_KEYS, USABLE_CHECK, evaluation, report_headlines
from wildworld_assets.defs.instance import latest_materialization
from wildworld_assets.defs.internals import (
    latest_versions,
    shown_verdicts,
    store_values,
    stored_values,
    version_tags,
)
from wildworld_assets.defs.thresholds import sections_read_by
from wildworld_assets.engine.batch import Progress
from wildworld_assets.engine.planning import Plan, current_steps, is_current
from wildworld_assets.engine.project import Session
from wildworld_assets.engine.stage import CheckStage, Stage
from wildworld_assets.hashing import digest
from wildworld_assets.pipeline import CHECK_STAGES, STAGES, STEP_OF, lineage
from wildworld_assets.sources.capture import Capture
from wildworld_assets.tables.schema import Table
from wildworld_assets.viewer import viewer_address

SESSIONS = dg.DynamicPartitionsDefinition(name="sessions")
Event = dg.AssetMaterialization | dg.AssetCheckEvaluation

_PARTITIONS_NAME = str(SESSIONS.name)
_UNMATERIALIZED = (dg.AssetPartitionStatus.FAILED, dg.AssetPartitionStatus.IN_PROGRESS)


def session_names(instance: dg.DagsterInstance) -> list[str]:
    """The partitions that Dagster has, in its order."""
    return list(instance.get_dynamic_partitions(_PARTITIONS_NAME))


@cache
def direct_inputs(stage: Stage) -> list[Table]:
    """The stage's parents in the graph: its inputs, less those that another input already implies."""
    tables = (*stage.needs, *stage.after)
    implied = {
        needed
        for table in tables
        for earlier in lineage(STEP_OF[table.name])
        for needed in earlier.needs
        if isinstance(earlier, Stage)
    }
    return [table for table in tables if table not in implied]


def _input_versions(session: Session, stage: Stage) -> dict[str, str]:
    """The data version of each of the stage's parents in the graph."""
    tables = {parent.name: session.required_receipt(parent).data_version for parent in direct_inputs(stage)}
    sections = {
        section.asset: section.data_version(session.thresholds) for section in sections_read_by(stage)
    }
    return tables | sections


def _shown_version(session: Session, stage: Stage, table: Table) -> str:
    data_version = session.required_receipt(table).data_version
    return digest([data_version, stage.code_version, _input_versions(session, stage)])


def _shown_key(table: Table, session: str) -> str:
    return f"wildworld/shown/{table.name}/{session}"


def _unmaterialized(instance: dg.DagsterInstance, table: Table, sessions: Sequence[str] | None) -> set[str]:
    """The sessions whose partition of the table shows as failed, or as planned by a run that is still going."""
    keys = session_names(instance) if sessions is None else sessions
    statuses = instance.get_status_by_partition(dg.AssetKey(table.name), keys, SESSIONS) or {}
    return {name for name, status in statuses.items() if status in _UNMATERIALIZED}


class ShownState:
    """What Dagster shows of some sessions, by default all, to compare with their tables.

    Each kind of record is read once, for all the sessions, when it is first needed. Dagster cannot be asked in
    bulk which inputs a materialization had, so a hash of those is stored beside it.
    """

    def __init__(self, instance: dg.DagsterInstance, sessions: Sequence[str] | None = None) -> None:
        self._instance = instance
        self._unsaved: dict[str, str] = {}
        self._versions = cache(lambda table: latest_versions(instance, table.name, sessions))
        self._shown = cache(
            lambda table: stored_values(instance, [_shown_key(table, name) for name in self._versions(table)])
        )
        self._unmaterialized = cache(lambda table: _unmaterialized(instance, table, sessions))
        self.verdicts = cache(lambda key: shown_verdicts(instance, key, sessions))

    def shows(self, session: Session, stage: Stage, table: Table) -> bool:
        """Whether the table's partition shows as materialized, with its present data, code and inputs."""
        return (
            self._versions(table).get(session.name) == session.required_receipt(table).data_version
            and self._shown(table).get(_shown_key(table, session.name))
            == _shown_version(session, stage, table)
            and session.name not in self._unmaterialized(table)
        )

    def note(self, session: Session, stage: Stage, table: Table) -> None:
        """Notes that the table has been reported. If `save` never follows, it is only reported again."""
        self._unsaved[_shown_key(table, session.name)] = _shown_version(session, stage, table)

    def save(self) -> None:
        """Stores what has been noted."""
        store_values(self._instance, self._unsaved)

    def unshown_on_request(self, session: Session) -> Iterator[tuple[Stage, Table]]:
        """Up-to-date tables that no routine run makes, and that Dagster would otherwise never hear of."""
        for stage in (stage for stage in STAGES if stage.on_request):
            for table in stage.tables:
                is_made = all(map(session.receipt, (table, *stage.needs, *stage.after)))
                if is_made and not self.shows(session, stage, table) and is_current(session, stage):
                    yield stage, table

    def broken_tables(self, session: Session, selected: Collection[str] = ()) -> list[Table]:
        """The tables of a failed session that should show as failed. `selected` names those asked of the run."""
        current = current_steps(session)

        def is_broken(stage: Stage, table: Table) -> bool:
            if not stage.on_request:
                return stage not in current
            if table.name in selected:
                return not is_current(session, stage)
            return session.name in self._versions(table) and not session.receipt(table)

        return [table for stage in STAGES for table in stage.tables if is_broken(stage, table)]

    def shows_failure(self, session: Session) -> bool:
        """Whether a failed session shows as it is: its check and broken tables failed, and the rest in sync."""
        sound = [step for step in current_steps(session) if isinstance(step, Stage)]
        return (
            self.verdicts(USABLE_CHECK).get(session.name) is False
            and all(session.name in self._unmaterialized(table) for table in self.broken_tables(session))
            and all(self.shows(session, stage, table) for stage in sound for table in stage.tables)
        )

    def shows_all(self, session: Session) -> bool:
        """Whether Dagster has every table and verdict of a session that is up to date."""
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


def _as_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    # These hashes tell a reader nothing.
    shown = ((name, value) for name, value in metadata.items() if name not in ("contents", "links"))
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
        self.shown = ShownState(instance, sessions)
        self._reported: set[tuple[str, str]] = set()
        self._latest: dict[tuple[str, str], dg.EventLogRecord | None] = {}

    def events(self, progress: Progress) -> Iterator[Event]:
        """The events of the steps that the session has just got through."""
        for step, computed in progress.current:
            if isinstance(step, CheckStage):
                yield from self._verdicts(progress, step, computed=computed)
            elif isinstance(step, Stage):
                yield from self._materializations(progress.session, step, computed=computed)

    def last_events(self, progress: Progress, session: Session) -> Iterator[Event]:
        """The events that the batch did not come to. `session` is read afresh, since a failure retires tables."""
        if progress.outcome.error:
            for stage in current_steps(session):
                if isinstance(stage, Stage):
                    yield from self._materializations(session, stage, computed=False)
        elif progress.is_going:
            for stage, _ in self.shown.unshown_on_request(session):
                yield from self._materializations(session, stage, computed=False)
        yield from self._usable(progress)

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
            if computed or table.name in self._asked_for or not self.shown.shows(session, stage, table):
                self._reported.add((session.name, table.name))
                self._latest.pop((session.name, table.name), None)
                yield self._materialization(session, stage, table, computed=computed)
                self.shown.note(session, stage, table)

    def _materialization(
        self, session: Session, stage: Stage, table: Table, *, computed: bool
    ) -> dg.AssetMaterialization:
        receipt = session.required_receipt(table)
        metadata: dict[str, Any] = _as_metadata(receipt.metadata) | {
            **_row_count(session, table),
            "computed": computed,
            "uri": dg.MetadataValue.path(session.project.out.store.uri(table.key(session.name))),
            "wildworld view": dg.MetadataValue.url(viewer_address("sessions", session.name)),
        }
        if receipt.warnings:
            metadata["warnings"] = dg.MetadataValue.text(" ".join(receipt.warnings))
        records = {parent.name: self._record(session.name, parent.name) for parent in direct_inputs(stage)}
        inputs = {}
        for name, version in _input_versions(session, stage).items():
            record = records.get(name)
            inputs[name] = (version, record.storage_id if record else None)
        tags = version_tags(receipt.data_version, str(stage.code_version), inputs)
        return dg.AssetMaterialization(table.name, partition=session.name, metadata=metadata, tags=tags)

    def _is_news(self, key: dg.AssetCheckKey, session: str, *, passed: bool) -> bool:
        return (
            key.name in self._asked_for
            or (session, key.asset_key.to_user_string()) in self._reported
            or self.shown.verdicts(key).get(session) != passed
        )

    def _verdicts(
        self, progress: Progress, stage: CheckStage, *, computed: bool
    ) -> Iterator[dg.AssetCheckEvaluation]:
        name = progress.session.name
        for verdict in progress.session.metadata(stage.tables[0])["verdicts"]:
            key, passed = CHECK_KEYS[verdict["check"]], verdict["passed"]
            if (computed and verdict not in progress.old_verdicts) or self._is_news(key, name, passed=passed):
                yield self._evaluation(key, name, verdict["message"], passed=passed)

    def _usable(self, progress: Progress) -> Iterator[dg.AssetCheckEvaluation]:
        """Puts a session's failure where the UI shows it by partition."""
        name, error = progress.session.name, progress.outcome.error
        if error or (progress.is_going and self._is_news(USABLE_CHECK, name, passed=True)):
            message = f"{name}: {error}" if error else "The session is in the dataset."
            yield self._evaluation(USABLE_CHECK, name, message, passed=not error)

    def _evaluation(
        self, key: dg.AssetCheckKey, session: str, message: str, *, passed: bool
    ) -> dg.AssetCheckEvaluation:
        target = self._record(session, key.asset_key.to_user_string())
        return evaluation(key, session, message, passed=passed, target=target)


def sync_partitions(
    instance: dg.DagsterInstance, captures: dict[str, Capture], *, ready: Iterable[str] | None = None
) -> None:
    """Adds the sessions that are `ready`, by default all with a session.json, and drops those that have lost it."""
    known = set(session_names(instance))
    present = [name for name, capture in captures.items() if not capture.is_waiting]
    arrived = [name for name in (present if ready is None else ready) if name not in known]
    if arrived:
        instance.add_dynamic_partitions(_PARTITIONS_NAME, arrived)
    departed = known.difference(present)
    for name in departed:
        instance.delete_dynamic_partition(_PARTITIONS_NAME, name)
    if departed:
        report_headlines(instance, session_names(instance))


def unreported_sessions(instance: dg.DagsterInstance, plans: dict[str, Plan]) -> set[str]:
    """The sessions with no work to do that Dagster shows wrongly, as after a kill or with a new database."""
    shown = ShownState(instance)
    unreported = set()
    for name, plan in plans.items():
        if plan.work or plan.outcome.status == "waiting":
            continue
        is_shown = shown.shows_failure if plan.outcome.status == "failed" else shown.shows_all
        if not is_shown(plan.session):
            unreported.add(name)
    return unreported
