"""Plug-ins' Dagster assets, and which of them are due. They have no receipts, so Dagster's records decide.

Automation conditions would not do: they need the daemon and its cursor, and `wildworld run` has neither.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import groupby

import dagster as dg

from wildworld_assets.defs.instance import tag_of
from wildworld_assets.defs.internals import CODE_VERSION_TAG, DATA_VERSION_TAG, PARTITION_TAG, RANGE_TAGS
from wildworld_assets.defs.partitions import SESSIONS, session_names
from wildworld_assets.errors import PluginError
from wildworld_assets.plugins import loaded

PLUGINS_JOB = "update_plugin_assets"
_PAGE_RECORDS = 5000

Latest = dict[str | None, dg.EventLogRecord]


def plugin_assets() -> list[dg.AssetsDefinition]:
    """The assets and checks that the loaded plug-ins define. Ours, which one may have imported, are left out."""
    found = {}
    for module in loaded().modules:
        for value in vars(module).values():
            if isinstance(value, dg.AssetsDefinition) and not _is_ours(value):
                found[id(value)] = value
    return list(found.values())


def _is_ours(asset: dg.AssetsDefinition) -> bool:
    if not asset.is_executable:
        return False
    compute = getattr(getattr(asset.node_def, "compute_fn", None), "decorated_fn", None)
    return str(getattr(compute, "__module__", "")).startswith("wildworld_assets.")


def kept_up_to_date() -> list[dg.AssetsDefinition]:
    """The plug-ins' assets that the command and the sensor run, parents first: those by session or unpartitioned."""
    assets = [
        asset
        for asset in plugin_assets()
        if asset.is_materializable and asset.keys and asset.partitions_def in (None, SESSIONS)
    ]
    index_of = {key: index for index, asset in enumerate(assets) for key in asset.keys}
    parents = {
        index: {index_of[key] for key in asset.dependency_keys if key in index_of} - {index}
        for index, asset in enumerate(assets)
    }
    return [assets[index] for index in TopologicalSorter(parents).static_order()]


def _latest(
    instance: dg.DagsterInstance, key: dg.AssetKey, sessions: Collection[str] = (), before: int | None = None
) -> Latest:
    """The latest materialization for each session, or else the latest of all under None."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=list(sessions) or None, before_storage_id=before)
    found: Latest = {}
    cursor = None
    while True:
        page = instance.fetch_materializations(wanted, _PAGE_RECORDS if sessions else 1, cursor)
        for record in page.records:
            found.setdefault(record.partition_key if sessions else None, record)
        if not page.has_more or len(found) >= len(sessions):
            return found
        cursor = page.cursor


def _has_changed_since(
    instance: dg.DagsterInstance, parent: dg.EventLogRecord, made: dg.EventLogRecord
) -> bool:
    """Whether a parent's latest materialization holds other data than `made` was made from."""
    if parent.storage_id <= made.storage_id or parent.asset_key is None:
        return False
    session = parent.partition_key
    if session and session != made.partition_key:
        # The asset is over all sessions, and this event speaks for only one of them.
        return True
    before = _latest(instance, parent.asset_key, [session] if session else (), made.storage_id).get(session)
    return tag_of(before, DATA_VERSION_TAG) != tag_of(parent, DATA_VERSION_TAG)


def _due(
    instance: dg.DagsterInstance, asset: dg.AssetsDefinition, sessions: Collection[str]
) -> set[str | None]:
    """Its partitions, or None for the whole, that are missing, or were made by other code or from other data."""
    key = min(asset.keys)
    parent_keys = set(asset.dependency_keys) - asset.keys
    if not asset.partitions_def:
        sessions = ()
        # The statistics change when a session leaves, which no table's events show.
        parent_keys.add(dg.AssetKey("statistics"))
    own = _latest(instance, key, sessions)
    code_version = asset.get_asset_spec(key).code_version
    parents = [_latest(instance, parent, sessions) | _latest(instance, parent) for parent in parent_keys]

    def is_due(session: str | None) -> bool:
        made = own.get(session)
        if made is None or code_version not in (None, tag_of(made, CODE_VERSION_TAG)):
            return True
        latest = (records.get(session) or records.get(None) for records in parents)
        return any(_has_changed_since(instance, parent, made) for parent in latest if parent)

    candidates: list[str | None] = [*sessions] if asset.partitions_def else [None]
    return set(filter(is_due, candidates))


@dataclass(frozen=True)
class PluginRun:
    """A run that is due. Its tags name its partition or range, and `sessions` is empty if it has none."""

    assets: list[dg.AssetKey]
    tags: dict[str, str]
    sessions: list[str]


def due_runs(
    instance: dg.DagsterInstance, asset: dg.AssetsDefinition, sessions: Collection[str]
) -> Iterator[PluginRun]:
    """The runs that bring the asset up to date for these sessions: one each, or ranges if its policy allows."""
    if not sessions:
        return
    due = _due(instance, asset, sessions)
    keys = sorted(asset.keys)
    if None in due:
        yield PluginRun(keys, {}, [])
    partitions = session_names(instance)
    policy = asset.backfill_policy
    per_run = (policy.max_partitions_per_run or len(partitions)) if policy else 1
    ranges = [list(group) for is_due, group in groupby(partitions, lambda name: name in due) if is_due]
    for names in ranges:
        for start in range(0, len(names), per_run):
            batch = names[start : start + per_run]
            if per_run == 1:
                tags = {PARTITION_TAG: batch[0]}
            else:
                tags = dict(zip(RANGE_TAGS, (batch[0], batch[-1]), strict=True))
            yield PluginRun(keys, tags, batch)


def failure_of(result: dg.ExecuteInProcessResult, asset: str) -> PluginError:
    """The error of a failed run, with the plug-in's innermost line. Raises KeyboardInterrupt if that was the cause."""
    failures = result.get_step_failure_events()
    error = failures[0].step_failure_data.error if failures else None
    if error is None:
        raise KeyboardInterrupt
    cause = error.cause or error
    if "Interrupt" in str(cause.cls_name):
        raise KeyboardInterrupt
    files = {module.__file__ for module in loaded().modules}
    where = ""
    for file, line in re.findall(r'File "(.+)", line (\d+)', "".join(cause.stack)):
        if file in files:
            where = f" ({file}, line {line})"
    return PluginError(f"the asset {asset}{where} raised {cause.message.strip()}")
