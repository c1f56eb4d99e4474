"""What a real Dagster UI says of the models."""

import json
import os

import pytest

from wildworld_assets.config.thresholds import NO_PICTURE_RULES

pytest.importorskip("torch")

from tests.model.scenes import THRESHOLDS, make_hunt, options
from tests.support.commands import WILDWORLD, wildworld, write_times
from tests.support.screen import ask
from tests.support.servers import Process, free_port, wait_for

pytestmark = pytest.mark.slow

CHAIN = ("bench_inputs", "checkpoints", "generated_videos", "bench_scores", "bench_results")
NODES = """query($keys: [AssetKeyInput!]) { assetNodes(assetKeys: $keys) {
  assetKey { path }  staleStatus
  assetChecksOrError { ... on AssetChecks {
    checks { executionForLatestMaterialization { evaluation { description } } }
  } }
} }"""
LAUNCH = """mutation($params: ExecutionParams!) {
  launchRun(executionParams: $params) { ... on LaunchRunSuccess { run { id } } }
}"""
STATUS = "query($id: ID!) { runOrError(runId: $id) { ... on Run { status } } }"
LOCATION = "{ repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } } } } }"


def nodes(site):
    found = ask(site, NODES, keys=[{"path": [name]} for name in CHAIN])["assetNodes"]
    return {node["assetKey"]["path"][0]: node for node in found}


def stale(site):
    return {name for name, node in nodes(site).items() if node["staleStatus"] != "FRESH"}


def complaint(site, asset):
    (check,) = nodes(site)[asset]["assetChecksOrError"]["checks"]
    return check["executionForLatestMaterialization"]["evaluation"]["description"]


def materialize_with_no_config(site, job):
    (repository,) = ask(site, LOCATION)["repositoriesOrError"]["nodes"]
    selector = {
        "repositoryName": repository["name"],
        "repositoryLocationName": repository["location"]["name"],
    }
    run = ask(site, LAUNCH, params={"selector": selector | {"jobName": job}})["launchRun"]["run"]["id"]
    wait_for(lambda: ask(site, STATUS, id=run)["runOrError"]["status"] == "SUCCESS", job, 120, every_s=1)


def test_a_threshold_change_makes_the_models_stale_and_trains_nothing(captures, out, tmp_path):
    for seed, ticks in ((0, 120), (1, 90), (8, 120)):
        make_hunt(captures / f"hunt-{seed}", seed, ticks)
    (thresholds := tmp_path / "thresholds.yaml").write_text(
        json.dumps(THRESHOLDS | {"filters": NO_PICTURE_RULES})
    )
    for command in (
        ["run", captures, "--thresholds", thresholds],
        ["bench", "inputs", "--size", "72x128"],
        ["train", "baseline", *options()],
        ["generate", "baseline"],
        ["bench", "score", f"mine={out / 'generated/baseline'}"],
        ["freeze", "later"],
    ):
        assert wildworld(*command, "--out", out).status == 0
    before, site = write_times(out / "checkpoints"), f"http://127.0.0.1:{(port := free_port())}"
    command = [WILDWORLD, "ui", captures, "--out", out, "--thresholds", thresholds, "--port", port]
    with Process(command, tmp_path / "ui.log", env=os.environ | {"WILDWORLD_POLL_S": "2"}):
        wait_for(lambda: nodes(site), "the UI", every_s=1)
        assert (stale(site), complaint(site, "checkpoints")) == (set(), None)

        thresholds.write_text(json.dumps(THRESHOLDS | {"filters": NO_PICTURE_RULES | {"min_frames": 100}}))
        wait_for(lambda: "checkpoints" in stale(site), "stale checkpoints", 120, every_s=1)
        assert stale(site) == set(CHAIN)

        materialize_with_no_config(site, "train_model")
        assert complaint(site, "checkpoints").startswith("baseline: 1 sample removed since version auto-")
    assert write_times(out / "checkpoints") == before
