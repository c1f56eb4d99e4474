"""What Dagster's records say of the sessions, and where that differs from their tables."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

import dagster as dg

from wildworld_assets.defs.internals import (
    latest_execution,
    latest_versions,
    repeat_verdict,
    shown_verdicts,
    store_values,
    stored_values,
    unanswered_partitions,
)
from wildworld_assets.defs.sections import sections_read_by
from wildworld_assets.engine.planning import current_steps, is_current
from wildworld_assets.engine.project import Session
from wildworld_assets.engine.stage import Stage
from wildworld_assets.hashing import digest
from wildworld_assets.pipeline import CHECK_STAGES, STAGES, STEP_OF, lineage
from wildworld_assets.tables.schema import Table

SESSIONS = dg.DynamicPartitionsDefinition(name="sessions")
USABLE_CHECK = dg.AssetCheckKey(dg.AssetKey("raw_streams"), "session_usable")
CHECK_KEYS = {
    check.name: dg.AssetCheckKey(dg.AssetKey(check.asset), check.name)
    for stage in CHECK_STAGES
    for check in stage.suite.checks
}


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
