import json
from contextlib import ExitStack

import dagster as dg
import pytest
import yaml
from dagster_celery.launcher import CeleryRunLauncher

from tests.support.captures import make_capture
from tests.support.cluster import BIN, cluster
from tests.support.commands import REPOSITORY, assert_same_tables, update
from tests.support.servers import Process, redis_server, wait_for

pytestmark = pytest.mark.servers

WAITING_APP = """
import json, pathlib, threading
from dagster_celery.launcher import CeleryRunLauncher

app = CeleryRunLauncher(**json.loads(pathlib.Path("launcher.json").read_text())).celery

@app.task(name="wait")
def wait(run):
    pathlib.Path(run).touch()
    threading.Event().wait()
"""


def test_two_workers_reach_the_tables_of_a_clean_run_through_faults(minio, captures, out, tmp_path):
    make_capture(captures / "long", 2500)
    make_capture(captures / "night", dark=range(30))
    make_capture(captures / "short", 50, depth=True)
    (make_capture(captures / "broken", 5) / "rgb.mp4").write_text("torn")
    bucket = minio.new_bucket()

    def is_done(kept_samples):
        manifest = site.instance.get_latest_materialization_event(dg.AssetKey("bench_manifest"))
        idle = all(run.is_finished for run in site.runs())
        return manifest and idle and site.statistics().get("kept_samples") == kept_samples

    def same_as_a_clean_run(name, thresholds):
        update(captures, out, thresholds)
        assert_same_tables(minio.download(bucket, "out/", tmp_path / name), out)

    with cluster(tmp_path, bucket, WILDWORLD_LEASE_S="40", WILDWORLD_RUN_MB="1") as site:
        workers = {name: site.start_worker(name) for name in ("worker-1", "worker-2")}
        minio.upload(captures, bucket, "captures/")
        daemon = site.start_daemon()

        # A worker has a video on its disk only while it scans it.
        copies = wait_for(lambda: list(tmp_path.glob("worker-*/tmp/*/*/copy.m*")), "a scan", every_s=0.02)
        victim = workers[copies[0].relative_to(tmp_path).parts[0]]
        victim.kill()
        victim.start()
        minio.kill()
        minio.start()
        wait_for(lambda: is_done(1) and site.statistics()["sessions"] == 3, "the statistics", 600)
        same_as_a_clean_run("first", {})
        assert list(site.statistics()["failed_sessions"]) == ["broken"]
        assert all(
            "execute_job" in worker.log.read_text().partition("ready.")[2] for worker in workers.values()
        )

        scanned = site.out.store.files("qr_timestamps")
        site.thresholds.write_text("filters: {min_frames: 40}")
        wait_for(lambda: site.runs(dg.DagsterRunStatus.STARTED), "the backfill")
        daemon.kill()
        site.thresholds.write_text("filters: {min_frames: 40, min_luma: 0}")
        daemon.start()
        wait_for(lambda: is_done(3), "the second backfill", 600)
        same_as_a_clean_run("second", {"filters": {"min_frames": 40, "min_luma": 0}})
        assert site.out.store.files("qr_timestamps") == scanned

        secret = minio.environment["AWS_SECRET_ACCESS_KEY"]
        records = [(run, site.instance.all_logs(run.run_id)) for run in site.runs()]
        assert secret not in repr(records) + "".join(log.read_text() for log in tmp_path.glob("*.log"))


def test_a_busy_worker_leaves_the_next_run_to_one_that_is_free(tmp_path):
    """The launcher's own app and settings, with a task that never ends in place of a run."""
    (tmp_path / "waiting.py").write_text(WAITING_APP)
    with redis_server(tmp_path) as url, ExitStack() as stack:
        config = yaml.safe_load((REPOSITORY / "deploy/dagster.yaml").read_text())["run_launcher"]["config"]
        config |= {"broker": url, "backend": url}
        (tmp_path / "launcher.json").write_text(json.dumps(config))
        app = CeleryRunLauncher(**config).celery

        def start_worker(name):
            command = [BIN / "celery", "-A", "waiting", "worker", "-Q", "dagster", "-c", 1, "-n", name]
            stack.enter_context(Process(command, tmp_path / f"{name}.log", cwd=tmp_path))

        start_worker("busy")
        for run in ("first", "second"):
            app.send_task("wait", [run], queue="dagster", routing_key="dagster.wait", ignore_result=True)
        wait_for((tmp_path / "first").exists, "the first run")
        start_worker("free")
        wait_for((tmp_path / "second").exists, "the second run to start while the first goes on", 90)
