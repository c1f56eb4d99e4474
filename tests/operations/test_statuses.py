"""What the UI shows must agree with the tables: after each of a series of changes, and after "Materialize all"."""

import json
import os
import random
import shutil
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.captures import make_capture
from tests.support.commands import WILDWORLD, document, wildworld
from tests.support.daemon import Daemon
from tests.support.screen import ask, by_the_tables, on_screen
from tests.support.servers import Process, free_port, wait_for
from wildworld_assets.config.settings import WORKSPACE
from wildworld_assets.defs.instance import open_instance
from wildworld_assets.engine.home import dagster_home
from wildworld_assets.storage import open_store

pytestmark = pytest.mark.slow

SETTINGS = {"WILDWORLD_SETTLE_S": "0", "WILDWORLD_POLL_S": "2"}
SOUND_WITHOUT = {"state.jsonl": ["raw_streams", "qr_timestamps", "frame_luma", "frame_changes"]}
LAUNCH = """mutation($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) { ... on LaunchBackfillSuccess { backfillId } }
}"""
STATUS = """query($id: String!) { partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill {
  status  assetBackfillData { assetBackfillStatuses {
    ... on AssetPartitionsStatusCounts { numPartitionsFailed }
    ... on UnpartitionedAssetStatus { failed }
  } }
} } }"""
NODES = """{ assetNodes { assetKey { path }  isExecutable  staleStatus
  assetMaterializations(limit: 1) { metadataEntries { label ... on PathMetadataEntry { path } } }
} }"""
LOGS = """{ runsOrError { ... on Runs { results {
  eventConnection { events { ... on LogMessageEvent { message } } }
} } } }"""


class World:
    def __init__(self, captures, out, stack):
        self.captures, self.out, self.stack, self.random = captures, out, stack, random.Random(15)
        self.thresholds, self.port = out.parent / "thresholds.yaml", free_port()
        self.site, self.min_frames, self.broken, self.stale = f"http://127.0.0.1:{self.port}", 81, {}, ()
        self.thresholds.write_text("")

    @property
    def sessions(self):
        return sorted(path.name for path in self.captures.iterdir())

    def start(self, **settings):
        command = [
            WILDWORLD,
            "ui",
            self.captures,
            "--out",
            self.out,
            "--thresholds",
            self.thresholds,
            "--port",
            self.port,
        ]
        self.stack.enter_context(
            Process(command, self.out.parent / "ui.log", env=os.environ | SETTINGS | settings)
        )
        self.wait_for_the_ui()

    def start_without_daemon(self, home):
        places = {
            "WILDWORLD_CAPTURES": str(self.captures),
            "WILDWORLD_OUT": str(self.out),
            "DAGSTER_HOME": str(home),
        }
        command = [
            Path(WILDWORLD).with_name("dagster-webserver"),
            "-w",
            WORKSPACE,
            "-h",
            "127.0.0.1",
            "-p",
            self.port,
        ]
        self.stack.enter_context(Process(command, self.out.parent / "ui.log", env=os.environ | places))
        self.wait_for_the_ui()

    def wait_for_the_ui(self):
        wait_for(lambda: urllib.request.urlopen(f"{self.site}/server_info").status, "the UI", every_s=1)

    def add(self, name, **options):
        make_capture(self.out.parent / name, 30, **options).rename(self.captures / name)

    def break_one(self):
        name = self.random.choice([name for name in self.sessions if name not in (*self.broken, "dusk")])
        self.broken[name] = (self.captures / name / "state.jsonl").read_bytes()
        (self.captures / name / "state.jsonl").write_text("")

    def fix_one(self):
        name = next(iter(self.broken))
        (self.captures / name / "state.jsonl").write_bytes(self.broken.pop(name))

    def remove(self, name):
        shutil.rmtree((self.captures / name).rename(self.out.parent / "gone"))
        self.broken.pop(name, None)

    def change_threshold(self):
        self.min_frames = (
            self.random.randrange(5, 30) if self.min_frames > 30 else self.random.randrange(31, 80)
        )
        self.thresholds.write_text(f"filters: {{min_frames: {self.min_frames}}}")

    def assert_agrees(self):
        statistics = document(self.out, "statistics/statistics.json")
        sound = len(self.sessions) - len(self.broken)
        assert (statistics["sessions"], set(statistics["failed_sessions"])) == (sound, set(self.broken))
        assert self.stale or statistics["kept_samples"] == sound * (self.min_frames <= 30)
        failed = dict.fromkeys(self.broken, SOUND_WITHOUT["state.jsonl"])
        assert on_screen(self.site, failed) == by_the_tables(self.out, self.sessions, failed, self.stale)

    def wait_until_it_agrees(self):
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline:
            with suppress(AssertionError, FileNotFoundError):
                return self.assert_agrees()
            time.sleep(3)
        return self.assert_agrees()

    def nodes(self):
        return {node["assetKey"]["path"][0]: node for node in ask(self.site, NODES)["assetNodes"]}

    def unsynced(self):
        return {name for name, node in self.nodes().items() if node["staleStatus"] != "FRESH"}

    def materialize_all(self):
        """With what the asset graph's button sends: every asset that can run, and the partitions by name."""
        selection = [node["assetKey"] for node in self.nodes().values() if node["isExecutable"]]
        params = {"assetSelection": selection, "partitionNames": self.sessions, "fromFailure": False}
        backfill = ask(self.site, LAUNCH, params=params)["launchPartitionBackfill"]["backfillId"]

        def ended():
            found = ask(self.site, STATUS, id=backfill)["partitionBackfillOrError"]
            return found["status"] != "REQUESTED" and found

        found = wait_for(ended, "the backfill", every_s=2)
        failures = [
            n for status in found["assetBackfillData"]["assetBackfillStatuses"] for n in status.values()
        ]
        assert (found["status"], any(failures)) == ("COMPLETED_SUCCESS", False)


def test_every_status_agrees_with_the_tables_after_each_change(captures, out, monkeypatch):
    """The sensor's runs are played here, since the daemon would start a process for each."""
    monkeypatch.setenv("WILDWORLD_SETTLE_S", "0")
    for name in ("noon", "storm"):
        make_capture(captures / name, 30)
    assert wildworld("run", captures, "--out", out).status == 0
    with ExitStack() as stack:
        world = World(captures, out, stack)
        daemon = Daemon(stack.enter_context(open_instance(open_store(out))), captures, out)
        world.start_without_daemon(dagster_home(open_store(out)))
        world.assert_agrees()
        first = [lambda: world.add("dusk", dark=range(10)), world.break_one, world.change_threshold]
        world.random.shuffle(first)
        for change in (
            *first,
            world.fix_one,
            world.break_one,
            lambda: world.remove(min(world.broken)),
            lambda: world.remove("dusk"),
        ):
            change()
            daemon.settle()
            world.assert_agrees()


def test_materialize_all_completes_and_every_status_is_true(captures, out):
    make_capture(captures / "held-out", 160)
    make_capture(captures / "trained-on", 100, party=2)
    settings = {
        "bench": {"test_share": 0, "pinned_splits": {"held-out": "test"}},
        "clips": {"height": 64, "width": 96, "frames": 9},
    }
    with ExitStack() as stack:
        world = World(captures, out, stack)
        world.thresholds.write_text(json.dumps(settings))
        assert wildworld("run", captures, "--out", out, "--thresholds", world.thresholds).status == 0
        settings["filters"] = {"min_frames": 80}
        world.thresholds.write_text(json.dumps(settings))
        world.stale = ("filtered_samples", "sample_defects")
        world.start(WILDWORLD_BACKFILL="off")
        world.wait_until_it_agrees()

        world.materialize_all()
        assert on_screen(world.site) == by_the_tables(out, world.sessions)
        wait_for(lambda: not world.unsynced(), "every asset to be in sync", every_s=2)
        for name, node in world.nodes().items():
            for entry in node["assetMaterializations"][0]["metadataEntries"]:
                assert name == "dataset_versions" or Path(entry.get("path", out)).exists(), (name, entry)
        for folder in ("release", "clips", "lerobot", "bench_inputs"):
            assert list((out / folder).rglob("*.mp4"))
        assert list(out.glob("webdataset/*.tar"))
        assert not {"bench_cache", "bench_scores", "checkpoints"} & {path.name for path in out.iterdir()}
        assert "bench_inputs: 81 of 81 frames" in json.dumps(ask(world.site, LOGS))

        settings["clips"]["skeleton"] = "all"
        world.thresholds.write_text(json.dumps(settings))
        below = {"checkpoints", "bench_inputs", "generated_videos", "bench_scores", "bench_results"}
        wait_for(lambda: below <= world.unsynced(), "stale inputs", every_s=2)
