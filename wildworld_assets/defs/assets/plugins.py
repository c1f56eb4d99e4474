"""Plug-ins' Dagster assets, and which of them are due. They have no receipts, so Dagster's records decide."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import groupby

import dagster as dg

from wildworld_assets.defs.internals import CODE_VERSION_TAG, DATA_VERSION_TAG, PARTITION_TAG, RANGE_TAGS
from wildworld_assets.defs.partitions import SESSIONS
from wildworld_assets.errors import PluginError
from wildworld_assets.plugins import loaded

JOB_NAME = "update_plugin_assets"
_PAGE_RECORDS = 5000

Latest = dict[str | None, dg.EventLogRecord]


def plugin_assets() -> list[dg.AssetsDefinition]:
    """With their checks. Ours, which a plug-in may have imported, are left out."""
    found = (
        v for module in loaded().modules for v in vars(module).values() if isinstance(v, dg.AssetsDefinition)
    )
    theirs = (a for a in found if not (a.is_executable and _module_of(a).startswith("wildworld_assets.")))
    return list({id(asset): asset for asset in theirs}.values())


def _module_of(asset: dg.AssetsDefinition) -> str:
    compute = getattr(getattr(asset.node_def, "compute_fn", None), "decorated_fn", None)
    return str(getattr(compute, "__module__", ""))


def kept_up_to_date() -> list[dg.AssetsDefinition]:
    """Those by session or with no partitions, parents first."""
    assets = [
        a for a in plugin_assets() if a.is_materializable and a.keys and a.partitions_def in (None, SESSIONS)
    ]
    owner = {key: place for place, asset in enumerate(assets) for key in asset.keys}
    parents = {
        place: {owner[k] for k in a.dependency_keys if k in owner} - {place} for place, a in enumerate(assets)
    }
    return [assets[place] for place in TopologicalSorter(parents).static_order()]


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


def _tag(record: dg.EventLogRecord | None, tag: str) -> str | None:
    return (
        (record.asset_materialization.tags or {}).get(tag)
        if record and record.asset_materialization
        else None
    )


def _due(
    instance: dg.DagsterInstance, asset: dg.AssetsDefinition, sessions: Collection[str]
) -> list[str | None]:
    """Its partitions, or None for the whole, that are missing, or were made by other code or from other data."""
    key, own_sessions = min(asset.keys), sessions if asset.partitions_def else ()
    own, code_version = _latest(instance, key, own_sessions), asset.get_asset_spec(key).code_version
    # The statistics change when a session leaves, which no table's events show.
    parent_keys = {*asset.dependency_keys} - asset.keys | (
        set() if own_sessions else {dg.AssetKey("statistics")}
    )
    parents = {k: _latest(instance, k, own_sessions) | _latest(instance, k) for k in parent_keys}

    def is_due(session: str | None) -> bool:
        made = own.get(session)
        if made is None or code_version not in (None, _tag(made, CODE_VERSION_TAG)):
            return True
        for parent_key, records in parents.items():
            now = records.get(session) or records.get(None)
            if now and now.storage_id > made.storage_id:
                part = now.partition_key
                then = _latest(instance, parent_key, [part] if part else (), made.storage_id).get(part)
                if (part != session and part) or _tag(then, DATA_VERSION_TAG) != _tag(now, DATA_VERSION_TAG):
                    return True
        return False

    candidates: list[str | None] = [*sessions] if asset.partitions_def else [None]
    return list(filter(is_due, candidates))


@dataclass(frozen=True)
class PluginRun:
    assets: list[dg.AssetKey]
    tags: dict[str, str]
    sessions: list[str]


def due_runs(
    instance: dg.DagsterInstance, asset: dg.AssetsDefinition, sessions: Collection[str]
) -> Iterator[PluginRun]:
    """A run for each session, or for each range of them that the asset's backfill policy allows."""
    due, keys = set(_due(instance, asset, sessions) if sessions else ()), sorted(asset.keys)
    if None in due:
        yield PluginRun(keys, {}, [])
    partitions = instance.get_dynamic_partitions(str(SESSIONS.name))
    most = (asset.backfill_policy.max_partitions_per_run or len(partitions)) if asset.backfill_policy else 1
    for names in (list(group) for is_due, group in groupby(partitions, due.__contains__) if is_due):
        for start in range(0, len(names), most):
            own = names[start : start + most]
            tags = (
                {PARTITION_TAG: own[0]}
                if most == 1
                else dict(zip(RANGE_TAGS, (own[0], own[-1]), strict=True))
            )
            yield PluginRun(keys, tags, own)


def failure_of(result: dg.ExecuteInProcessResult, asset: str) -> PluginError:
    """With the innermost line of a plug-in on the way to the error."""
    errors = [error for event in result.get_step_failure_events() if (error := event.step_failure_data.error)]
    if not errors or "Interrupt" in str((cause := errors[0].cause or errors[0]).cls_name):
        raise KeyboardInterrupt
    files = {module.__file__ for module in loaded().modules}
    places = [
        place for place in re.findall(r'File "(.+)", line (\d+)', "".join(cause.stack)) if place[0] in files
    ]
    where = " ({}, line {})".format(*places[-1]) if places else ""
    return PluginError(f"the asset {asset}{where} raised {cause.message.strip()}")
