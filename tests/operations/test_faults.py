"""Each fault ends, after a rerun, with the tables of a clean run."""

import json
import os
import resource
import signal
import subprocess
import threading

import dagster as dg
import polars as pl
import pytest

from tests.support.captures import make_capture
from tests.support.commands import WILDWORLD, assert_same_tables, update, wildworld
from tests.support.servers import Process, wait_for
from wildworld_assets.defs.instance import UNFINISHED, open_instance
from wildworld_assets.storage import open_store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    work = tmp_path_factory.mktemp("clean")
    for number in range(4):
        make_capture(work / f"captures/s{number}", 100 + 200 * number)
    update(work / "captures", work / "out")
    return work


IS_WHOLE = {
    ".parquet": lambda path: pl.read_parquet(path).columns,
    ".json": lambda path: json.loads(path.read_text()),
    ".js": lambda path: path.read_text().endswith(");"),
    ".html": lambda path: path.read_text().endswith("</html>"),
}


def assert_nothing_is_half_written(out):
    for path in out.rglob("*"):
        if path.is_file() and ".wildworld" not in path.parts:
            assert IS_WHOLE[path.suffix](path)


def assert_a_rerun_mends_it(clean, out):
    assert_nothing_is_half_written(out)
    assert wildworld("run", clean / "captures", "--out", out).status == 0
    assert_same_tables(out, clean / "out")


def test_killed_again_and_again(clean, out, tmp_path):
    moments = [".wildworld/scratch/*/home/history/runs.db", ".wildworld/scratch/*/partial", "qr_timestamps/*"]
    for moment in [*moments, "sample_checks/*", "segment_captions/*", "statistics/report.html"]:
        with Process([WILDWORLD, "run", clean / "captures", "--out", out], tmp_path / "log"):
            wait_for(lambda moment=moment: list(out.glob(moment)), moment, every_s=0.002)
        assert_nothing_is_half_written(out)
    assert_a_rerun_mends_it(clean, out)
    with open_instance(open_store(out)) as instance:
        assert not instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
        assert len(instance.get_materialized_partitions(dg.AssetKey("sample_captions"))) == 4


def test_interrupted(clean, out, tmp_path):
    def allow_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [WILDWORLD, "run", clean / "captures", "--out", out]
    with Process(command, tmp_path / "log", preexec_fn=allow_interrupts) as run:
        wait_for(lambda: list(out.glob("raw_streams/*")), "the run", every_s=0.01)
        run.kill(signal.SIGINT)
    assert (run.process.returncode, "Traceback" in run.log.read_text()) == (130, False)
    assert_a_rerun_mends_it(clean, out)


def test_two_commands_on_one_output_take_turns(clean, out):
    command = [WILDWORLD, "run", clean / "captures", "--out", out, "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    reports = [json.loads(run.communicate()[0])["sessions"] for run in runs]
    assert sorted(bool(report["s0"]["computed"]) for report in reports) == [False, True]
    assert_same_tables(out, clean / "out")


@pytest.mark.parametrize("room_kb", [100, 5000])
def test_a_full_disk(clean, out, room_kb):
    """On a small file system where one can be mounted, and else with a limit on the size of files."""
    out.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={room_kb}k", "tmpfs", out]).returncode == 0
    limit = resource.RLIM_INFINITY if mounted else room_kb * 100
    try:
        done = subprocess.run(
            [WILDWORLD, "run", clean / "captures", "--out", out],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        )
        assert done.returncode == 1
        assert "run again" in done.stderr.lower()
        assert "Traceback" not in done.stderr
        if mounted:
            subprocess.run(["mount", "-o", "remount,size=200m", out], check=True)
        assert_a_rerun_mends_it(clean, out)
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", out], check=True)


@pytest.mark.servers
def test_minio_restarts_in_mid_run(minio, clean, tmp_path):
    bucket = minio.new_bucket()
    minio.upload(clean / "captures", bucket, "captures/")
    out = f"s3://{bucket}/out"
    with Process([WILDWORLD, "run", f"s3://{bucket}/captures", "--out", out], tmp_path / "log") as run:
        wait_for(lambda: open_store(out).files("raw_streams"), "the run", every_s=0.02)
        minio.kill()
        (restart := threading.Timer(3, minio.start)).start()
        assert run.process.wait() == os.EX_OK, run.log.read_text()
        restart.join()
    assert_same_tables(minio.download(bucket, "out/", tmp_path / "copy"), clean / "out")
