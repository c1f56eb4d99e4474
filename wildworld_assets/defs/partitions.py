"""Keeping Dagster's view of the sessions in step with the captures and the output."""

from collections.abc import Iterable

import dagster as dg

from wildworld_assets.defs.records import SESSIONS, Records, mend_headlines
from wildworld_assets.engine.planning import Plan
from wildworld_assets.sources.capture import Capture

PARTITIONS_NAME = str(SESSIONS.name)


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
