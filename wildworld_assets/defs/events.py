"""Per-session events from a run over many sessions.

Dagster gives a whole range of partitions one result and one data version, so a batch reports each session itself.
"""

from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

from wildworld_assets.defs.internals import pointing_at, version_tags
from wildworld_assets.defs.records import (
    CHECK_KEYS,
    SESSIONS,
    USABLE_CHECK,
    Records,
    direct_inputs,
    input_versions,
    known_failures,
    known_versions,
)
from wildworld_assets.defs.sections import latest_materialization
from wildworld_assets.engine.batch import Progress
from wildworld_assets.engine.planning import current_steps
from wildworld_assets.engine.project import Session
from wildworld_assets.engine.stage import CheckStage, Stage
from wildworld_assets.tables.schema import Table

__all__ = ["SESSIONS", "USABLE_CHECK", "Reporter", "as_metadata", "known_failures", "known_versions"]

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation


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
