"""The public dataset's size, and scaling out: `python -m benchmarks.operations [many] [workers]`.

`workers` needs MinIO, PostgreSQL and Redis on PATH.
"""

import json
import os
import time
from unittest import mock

import dagster as dg

from benchmarks import footage
from benchmarks.measuring import cost_of, report, run_cases, work_folder
from tests.support.captures import make_capture
from tests.support.cluster import cluster
from tests.support.commands import WILDWORLD
from tests.support.servers import MinioServer, wait_for
from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.resources import Locations
from wildworld_assets.defs.sensors import watch_captures

SESSIONS = int(os.environ.get("SESSIONS", "3500"))
SCAN_S = 30


def _tick_s(work):
    locations = Locations(captures=str(work / "captures"), out=str(work / "sensor-out"))
    options = {"definitions": build_definitions(locations), "resources": {"locations": locations}}
    (work / "home").mkdir()
    with (
        mock.patch.dict(os.environ, WILDWORLD_SETTLE_S="0"),
        dg.DagsterInstance.local_temp(str(work / "home"), {"telemetry": {"enabled": False}}) as instance,
        dg.build_sensor_context(instance=instance, **options) as context,
    ):
        started = time.perf_counter()
        assert watch_captures.evaluate_tick(context).run_requests
        return time.perf_counter() - started


def many():
    """The threshold change alters the result of one session in ten."""
    with work_folder() as work:
        usual, short = make_capture(work / "usual", 90), make_capture(work / "short", 60)
        footage.capture_root(work / "captures", usual, SESSIONS - SESSIONS // 10)
        footage.capture_root(work / "captures", short, SESSIONS // 10, prefix="short")
        met = [report(f"a sensor tick at which {SESSIONS} sessions arrive, s", _tick_s(work), at_most=30)]
        # These sessions are all one recording.
        (thresholds := work / "thresholds.yaml").write_text("filters: {min_copy_seconds: null}")
        command = (WILDWORLD, "run", work / "captures", "--out", work / "out", "--thresholds", thresholds)
        print("first run:", cost_of(*command), flush=True)
        print("up to date:", idle := cost_of(*command))
        met.append(report("an up-to-date run, s", idle.wall_s, at_most=30))
        thresholds.write_text("filters: {min_copy_seconds: null, min_frames: 50}")
        print("re-filter:", refilter := cost_of(*command))
        assert json.loads((work / "out/statistics/statistics.json").read_text())["kept_samples"] == SESSIONS
        print("freeze:", frozen := cost_of(WILDWORLD, "freeze", "v1", "--out", work / "out"))
        met.append(report("freezing, s", frozen.wall_s, at_most=60))
    return all([*met, report("a re-filter, minutes", refilter.wall_s / 60, at_most=2)])


def _scan_s(site, minio, bucket, prefix):
    """From the first run's start to the last one's end, for two sessions of 720p."""
    before = {run.run_id for run in site.runs()}
    for copy in range(2):
        minio.upload(footage.session(SCAN_S), bucket, f"captures/{prefix}-{copy}/")

    def finished():
        records = site.instance.get_run_records(dg.RunsFilter(job_name="update_sessions"))
        records = [r for r in records if r.dagster_run.run_id not in before and r.dagster_run.is_success]
        return len(records) == 2 and records

    records = wait_for(finished, "the scans", 900, every_s=3)
    return max(record.end_time for record in records) - min(record.start_time for record in records)


def workers():
    with work_folder() as work, MinioServer(work) as minio, mock.patch.dict(os.environ, minio.environment):
        bucket = minio.new_bucket()
        with cluster(work, bucket, WILDWORLD_RUN_MB="0", WILDWORLD_POLL_S="15") as site:
            both = [site.start_worker(name) for name in ("worker-1", "worker-2")]
            # A worker imports the libraries at its first run, once in its life.
            for name in ("tiny-1", "tiny-2"):
                minio.upload(make_capture(work / name, 5), bucket, f"captures/{name}/")
            site.start_daemon()
            wait_for(site.statistics, "the first runs", every_s=2)
            two_s = _scan_s(site, minio, bucket, "two")
            wait_for(lambda: site.statistics()["sessions"] == 4, "the statistics", every_s=2)
            both[1].kill()
            one_s = _scan_s(site, minio, bucket, "one")
    print(f"one worker {one_s:.0f} s, two workers {two_s:.0f} s, for {2 * SCAN_S * footage.FPS} frames")
    return report("two workers / one, speed", one_s / two_s, at_least=1.7)


if __name__ == "__main__":
    run_cases(many, workers)
