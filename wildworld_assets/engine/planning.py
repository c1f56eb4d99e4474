"""What is out of date, and why. Planning writes no table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from wildworld_assets.engine.command import Outcome
from wildworld_assets.engine.fingerprints import changed_keys
from wildworld_assets.engine.output import OutputSnapshot
from wildworld_assets.engine.project import Project, Session
from wildworld_assets.engine.receipts import Failure, Fingerprint
from wildworld_assets.engine.stage import Step
from wildworld_assets.errors import CaptureError, PluginError, StorageError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import Capture
from wildworld_assets.tables.catalog import EXPORTS
from wildworld_assets.tables.curation import FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.wording import listed


@dataclass(frozen=True)
class Plan:
    session: Any
    """Of the graph's own kind."""
    outcome: Outcome
    """As things stand, before the work."""
    work: dict[Step, str] = field(default_factory=dict)
    """Each step that would run, and why."""
    changed: frozenset[str] = frozenset()
    """The fingerprint keys that differ from those of its tables."""


def failure_fingerprint(session: Session, step: Step) -> Fingerprint:
    """All that led up to a step. It names no table, since those of a failed session are retired."""
    try:
        return {
            earlier.name: digest(earlier.own_fingerprint(session))
            for earlier in session.project.graph.lineage(step)
        }
    except CaptureError as error:
        return {"error": digest(str(error))}


def still_stands(failure: Failure | None, session: Session) -> bool:
    """Whether a stored failure would happen again, since nothing that led to it has changed."""
    step_of = session.project.graph.step_of
    if failure is None or failure.fingerprint is None or failure.stage not in step_of:
        return False
    try:
        return failure.fingerprint == failure_fingerprint(session, step_of[failure.stage])
    except (StorageError, PluginError, FileNotFoundError):
        return False


def stored_warnings(session: Session, steps: Sequence[Step]) -> list[str]:
    """The warnings in the receipts of these steps' tables."""
    receipts = (session.receipt(table) for step in steps for table in step.tables)
    return [warning for receipt in receipts if receipt for warning in receipt.warnings]


def unapplied_rules(session: Session) -> list[str]:
    """The rules that had nothing to judge in this session."""
    return (
        list(receipt.metadata.get("rules_not_applied", ()))
        if (receipt := session.receipt(FILTERED_SAMPLES))
        else []
    )


def _stale_steps(session: Session, steps: Sequence[Step]) -> tuple[dict[Step, str], set[str]]:
    work: dict[Step, str] = {}
    changed: set[str] = set()
    for step in steps:
        try:
            own = step.own_fingerprint(session)
        except (CaptureError, StorageError, PluginError, FileNotFoundError) as error:
            return work | {step: f"it will fail: {error}"}, changed | {"capture.files"}
        # An input that is about to be made again is taken as unchanged, until it has been.
        pending = [table.name for table in step.needs if session.project.graph.step_of[table.name] in work]
        made_from = receipt.fingerprint if (receipt := session.receipt(step.tables[0])) else {}
        inputs = {
            table.name: made_from.get(table.name, "")
            if table.name in pending
            else session.required_receipt(table).data_version
            for table in step.needs
        }
        if reason := step.why_stale(session, own | inputs):
            work[step] = reason
            changed.update(changed_keys(made_from, own | inputs))
        elif pending:
            work[step] = f"if {listed(pending).replace(' and ', ' or ')} changes"
    return work, changed


def is_current(session: Session, step: Step) -> bool:
    """Whether the step's tables are up to date. One that would fail is not."""
    try:
        return step.why_stale(session, step.fingerprint(session)) is None
    except (CaptureError, StorageError, PluginError, FileNotFoundError):
        return False


def current_steps(session: Session) -> list[Step]:
    """The routine steps that are up to date, with all that comes before them."""
    current: list[Step] = []
    for step in session.project.graph.routine:
        if session.project.graph.lineage(step) <= {step, *current} and is_current(session, step):
            current.append(step)
    return current


def waiting_outcome(session: Session) -> Outcome:
    """The outcome of a session that lacks files, with what it waits for."""
    warning = f"it is waiting for {session.capture.waiting_for}."
    if session.receipt(QR_TIMESTAMPS):
        warning += " It was whole before, and is out of the dataset until it is whole again."
    if any(map(session.receipt, EXPORTS)):
        warning += " Its exports stay, unless you remove its folder."
    return Outcome("waiting", warnings=[warning])


def plan_session(session: Session, steps: Sequence[Step] = ()) -> Plan:
    """For the routine steps, unless others are given."""
    steps = steps or session.project.graph.routine
    if session.capture.is_waiting:
        return Plan(session, waiting_outcome(session))
    failure = session.project.out.failure(session.name)
    if failure and still_stands(failure, session):
        return Plan(session, Outcome("failed", failure.message))
    work, changed = _stale_steps(session, steps)
    if failure and not work:
        work = {steps[-1]: "its last run failed"}
    return Plan(
        session,
        Outcome(warnings=stored_warnings(session, steps), rules_not_applied=unapplied_rules(session)),
        work,
        frozenset(changed),
    )


def snapshot_of(project: Project) -> tuple[Project, OutputSnapshot]:
    """The same project, reading its receipts in bulk."""
    snapshot = OutputSnapshot(project.out.store)
    return replace(project, out=snapshot), snapshot


def snapshot_in(project: Project) -> OutputSnapshot:
    """The project's output, for reading many receipts: its own snapshot if it has one."""
    return project.out if isinstance(project.out, OutputSnapshot) else OutputSnapshot(project.out.store)


def plan_sessions(
    project: Project, captures: dict[str, Capture], steps: Sequence[Step] = ()
) -> dict[str, Plan]:
    """`plan_session` for each capture, by name."""
    return {name: plan_session(project.session(capture), steps) for name, capture in captures.items()}
