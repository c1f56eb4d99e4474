"""What the Dagster UI shows, read from its GraphQL API, beside what it should show by the tables."""

import json
import urllib.request

import polars as pl

from wildworld_assets.pipeline import CHECK_STAGES, STAGES

TABLES = [table.name for stage in STAGES if not stage.on_request for table in stage.tables]

_QUERY = """query($tables: [AssetKeyInput!]) {
dataset: assetNodes(assetKeys: [{path: ["statistics"]}, {path: ["bench_manifest"]}]) { assetKey { path } staleStatus }
assetNodes(assetKeys: $tables) {
  assetKey { path }  partitionKeys  staleStatusByPartition
  latestMaterializationByPartition { metadataEntries { label ... on IntMetadataEntry { intValue } } }
  assetPartitionStatuses { ... on DefaultPartitionStatuses { materializedPartitions failedPartitions } }
  assetChecksOrError { ... on AssetChecks { checks {
    name  executionForLatestMaterialization { status }
    partitionStatuses { ... on AssetCheckDefaultPartitionStatuses {
      succeededPartitions failedPartitions executionFailedPartitions
    } }
  } } }
} }"""


def ask(site, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = urllib.request.Request(f"{site}/graphql", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        answer = json.load(response)
    assert "errors" not in answer, answer
    return answer["data"]


def _partitions(node):
    statuses = node["assetPartitionStatuses"]
    columns = ("partitionKeys", "staleStatusByPartition", "latestMaterializationByPartition")
    for session, sync, event in zip(*map(node.get, columns), strict=True):
        if session in statuses["failedPartitions"]:
            yield session, "failed"
        elif session in statuses["materializedPartitions"]:
            [rows] = (e["intValue"] for e in event["metadataEntries"] if e["label"] == "dagster/row_count")
            yield session, f"{rows} rows, {sync}"
        else:
            yield session, "missing"


def on_screen(site, failed=()):
    """A failed session's other checks are left out: their tables have been retired."""
    answer = ask(site, _QUERY, tables=[{"path": [name]} for name in TABLES])
    shown = {node["assetKey"]["path"][0]: node["staleStatus"] for node in answer["dataset"]}
    for node in answer["assetNodes"]:
        shown |= {(node["assetKey"]["path"][0], session): status for session, status in _partitions(node)}
        for check in node["assetChecksOrError"]["checks"]:
            shown[check["name"]] = (check["executionForLatestMaterialization"] or {}).get("status")
            statuses = check["partitionStatuses"]
            shown |= {
                (check["name"], session): "not run" for session in statuses["executionFailedPartitions"]
            }
            for passed, key in ((True, "succeededPartitions"), (False, "failedPartitions")):
                for session in statuses[key]:
                    if session not in failed or check["name"] == "session_usable":
                        shown[check["name"], session] = passed
    return shown


def by_the_tables(out, sessions, failed=None, stale=()):
    """`failed` gives each failed session's tables that are still sound."""
    failed, wanted, verdicts = failed or {}, {"statistics": "FRESH", "bench_manifest": "FRESH"}, {}
    for session in sessions:
        verdicts["session_usable", session] = session not in failed
        for name in TABLES:
            if name in failed.get(session, TABLES):
                rows = pl.read_parquet(out / name / f"{session}.parquet").height
                wanted[name, session] = f"{rows} rows, {'STALE' if name in stale else 'FRESH'}"
            else:
                wanted[name, session] = "failed"
        for stage in CHECK_STAGES if session not in failed else ():
            rows = pl.read_parquet(out / stage.name / f"{session}.parquet")
            verdicts |= {(check, session): passed for check, passed in rows.select("check", "passed").rows()}
    for (check, _), passed in sorted(verdicts.items(), key=lambda verdict: not verdict[1]):
        wanted[check] = "SUCCEEDED" if passed else "FAILED"
    return wanted | verdicts
