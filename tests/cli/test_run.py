import json
import shutil
import subprocess
import sys

import dagster as dg
import pytest

from tests.support.captures import make_capture
from tests.support.commands import wildworld, write_times
from wildworld_assets.defs import runner
from wildworld_assets.defs.instance import open_instance
from wildworld_assets.storage import open_store


def checks_in_dagster(out, asset, check):
    with open_instance(open_store(out)) as instance:
        key = dg.AssetCheckKey(dg.AssetKey(asset), check)
        results = instance.event_log_storage.get_asset_check_partition_info([key])
    return {r.partition_key: r.latest_execution_status.value for r in results if r.partition_key}


def test_a_run_reports_to_people_to_programs_and_to_dagster(captures, out, tmp_path):
    make_capture(captures / "[bold]a", dark=range(30))
    make_capture(captures / "b")
    (make_capture(captures / "c", 5) / "rgb.mp4").write_text("torn")
    (captures / "d").mkdir()
    before = write_times(captures)

    first = wildworld("run", captures, "--out", out)
    assert first.status == 1
    assert "2 ok (2 updated), 1 failed, 1 waiting" in first.stdout
    assert "lost: luma" in first.stdout
    assert str(out / "statistics/report.html") in first.stdout
    assert "failed: c: rgb.mp4 will not open" in first.stderr
    assert "warning: [bold]a: luma" in first.stderr
    assert "Traceback" not in first.stderr
    assert write_times(captures) == before
    assert checks_in_dagster(out, "frame_luma", "luma") == {"[bold]a": "FAILED", "b": "SUCCEEDED"}
    assert checks_in_dagster(out, "raw_streams", "session_usable")["c"] == "FAILED"

    written, index = write_times(out), (out / ".wildworld/receipts.json").stat().st_mtime_ns
    second = wildworld("run", captures, "--out", out, "--json")
    assert second.status == 1
    assert (out / ".wildworld/receipts.json").stat().st_mtime_ns == index
    assert second.json["sessions"]["b"] == {"status": "ok", "error": None, "warnings": [], "computed": []}
    assert second.json["sessions"]["[bold]a"]["warnings"]
    assert [session["status"] for session in second.json["sessions"].values()] == [
        "ok",
        "ok",
        "failed",
        "waiting",
    ]
    with open_instance(open_store(out)) as instance:
        assert instance.get_runs_count() == 3
        assert not instance.telemetry_enabled

    (tmp_path / "t.yaml").write_text("filters: {min_luma: 0}")
    arguments = ("run", captures, "--out", out, "--thresholds", tmp_path / "t.yaml", "--dry-run")
    plan = wildworld(*arguments, "--json").json["sessions"]["b"]["would_compute"]
    assert plan["filtered_samples"] == "the filter thresholds changed"
    assert plan["segment_captions"] == "if filtered_samples changes"
    assert "aligned_samples" not in plan
    assert "filtered_samples: the filter thresholds changed" in wildworld(*arguments).stdout

    shutil.rmtree(out / ".wildworld")
    assert not wildworld("run", captures, "--out", out, "--json").json["sessions"]["b"]["computed"]
    assert checks_in_dagster(out, "filtered_samples", "kept_gap") == {
        "[bold]a": "SUCCEEDED",
        "b": "SUCCEEDED",
    }
    assert checks_in_dagster(out, "raw_streams", "session_usable")["c"] == "FAILED"
    assert write_times(out) == written


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere --out out", "does not exist"),
        ("captures/a --out out", "holds no session"),
        ("captures --out captures/out", "never written to"),
        ("captures --out file", "cannot"),
        ("captures --out out --thresholds file", "unknown key speed"),
        ("captures --out out --thresholds missing.yaml", "cannot read the thresholds file"),
        ("captures --out out --jobs 0", "jobs"),
    ],
)
def test_wrong_usage_changes_nothing(captures, tmp_path, monkeypatch, arguments, message):
    make_capture(captures / "a", 3)
    (tmp_path / "file").write_text("speed: 3")
    monkeypatch.chdir(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    done = wildworld("run", *arguments.split())
    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_dry_run_makes_no_output_folder(captures, out):
    make_capture(captures / "a", 3)
    assert (
        "qr_timestamps: it has not been made" in wildworld("run", captures, "--out", out, "--dry-run").stdout
    )
    assert not out.exists()


def test_an_output_from_a_later_release_is_refused(captures, out):
    make_capture(captures / "a", 3)
    out.mkdir()
    (out / "last_run.json").write_text(json.dumps({"format": 99}))
    done = wildworld("run", captures, "--out", out)
    assert (done.status, "later release" in done.stderr) == (2, True)


def test_help_loads_nothing_heavy():
    heavy = "{'dagster', 'great_expectations', 'polars', 'av', 'torch'}"
    code = "import sys; from wildworld_assets.cli import app; app(['--help'], standalone_mode=False)"
    code += f"; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


@pytest.mark.slow
def test_nothing_that_dagster_uses_is_imported_beside_it(captures, out):
    make_capture(captures / "a")
    code = """
import sys, threading
from wildworld_assets.cli import app

threads = set()
def note_thread(event, arguments):
    if event == "import" and arguments[0].startswith(("sqlalchemy", "great_expectations")):
        threads.add(threading.current_thread().name)
sys.addaudithook(note_thread)
app(sys.argv[1:], standalone_mode=False)
print("great_expectations" in sys.modules, *threads)
"""
    printed = subprocess.check_output([sys.executable, "-c", code, "run", captures, "--out", out], text=True)
    assert printed.splitlines()[-1] == "True MainThread"


def heavy_imports(*arguments):
    """Of a command in a process of its own."""
    code = "import sys; from wildworld_assets.cli import app; app(sys.argv[1:], standalone_mode=False)"
    code += "; print(*sorted({'dagster', 'great_expectations', 'torch'} & set(sys.modules)))"
    printed = subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)
    return printed.splitlines()[-1].split()


@pytest.mark.slow
def test_commands_that_make_nothing_load_nothing_heavy(captures, out):
    make_capture(captures / "a")
    for command in (["run", captures], ["freeze", "v1"], ["run"]):
        assert wildworld(*command, "--out", out).status == 0
    assert heavy_imports("inspect", captures / "a") == []
    for command in (["run"], ["diff", "v1"], ["what-if", "--sweep", "min_frames=5"]):
        assert heavy_imports(*command, "--out", out) == []


def test_a_run_with_nothing_to_do_says_the_same_without_dagster_until_anything_changes(
    captures, out, monkeypatch
):
    make_capture(captures / "a", dark=range(20))
    (make_capture(captures / "torn", 5) / "rgb.mp4").write_text("torn")
    (thresholds := out.parent / "t.yaml").write_text("bench: {pinned_splits: {to-come: test}}")
    wildworld("run", captures, "--out", out, "--thresholds", thresholds)
    runs, run_graph = [], runner.run_graph
    monkeypatch.setattr(
        runner, "run_graph", lambda *given, **named: runs.append(1) or run_graph(*given, **named)
    )

    def goes_through_dagster():
        runs.clear()
        first, again = (wildworld("run", "--out", out, "--json") for _ in range(2))
        assert (first.status, again.status, len(runs) <= 1) == (1, 1, True)
        return bool(runs)

    assert not goes_through_dagster()
    idle = wildworld("run", "--out", out, "--json").json
    (out / ".wildworld/dagster/seal").unlink()
    assert wildworld("run", "--out", out, "--json").json == idle
    assert idle["warnings"]

    for change in (
        lambda: shutil.rmtree(out / ".wildworld/dagster/history"),
        (out / "statistics/report.html").unlink,
        (out / "filtered_samples/a.parquet").unlink,
        lambda: make_capture(captures / "b", 5),
        lambda: shutil.rmtree(captures / "b"),
        lambda: (out / "exclusions.yaml").write_text("exclude: [{session: a, note: dull}]"),
    ):
        change()
        assert goes_through_dagster()
    assert checks_in_dagster(out, "raw_streams", "session_usable")
