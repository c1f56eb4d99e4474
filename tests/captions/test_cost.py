import os
import shutil
import signal
import subprocess
import time
from threading import Event

import dagster as dg
import pytest

from tests.support.captures import make_capture
from tests.support.commands import WILDWORLD, table, update, wildworld, write_times
from wildworld_assets.defs.instance import open_instance
from wildworld_assets.storage import open_store


def cost(captures, out, *options):
    return wildworld("run", captures, "--out", out, "--dry-run", "--json", *options).json["model_cost"]


def spent(server):
    calls, server.calls = server.calls, []
    return len(calls), sum(len(call.jpegs) for call in calls)


def test_a_dry_run_gives_the_calls_that_the_run_then_makes(captioner, captures, out, tmp_path):
    make_capture(captures / "s", 160, dark=range(60, 70))
    (make_capture(captures / "broken", 3) / "state.jsonl").write_text("")
    first = cost(captures, out)
    assert (first["from_log_alone"], out.exists(), spent(captioner)) == (["s"], False, (0, 0))
    assert first["input_tokens"] > 8 * 27 * 15
    update(captures, out)
    assert (first["calls"], first["images"]) == spent(captioner) == (5, 8)
    assert cost(captures, out)["calls"] == 0

    filters = {"on_defect": "trim", "min_frames": 10, "max_extreme_frames": 5}
    (tmp_path / "t.yaml").write_text(str({"filters": filters, "alignment": {"max_lag_ms": 40}}))
    before, options = write_times(out), ("--thresholds", tmp_path / "t.yaml")
    trimmed = cost(captures, out, *options)
    printed = wildworld("run", captures, "--out", out, "--dry-run", *options).stdout
    assert "segment_captions: 2 calls, 2 images" in printed
    assert (write_times(out), trimmed["from_log_alone"]) == (before, [])
    update(captures, out, {"filters": filters})
    assert (trimmed["calls"], trimmed["images"]) == spent(captioner) == (4, 2)


def test_a_dry_run_counts_no_copy_and_nothing_excluded(captioner, captures, out):
    shutil.copytree(make_capture(captures / "a"), captures / "copy")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("BASE_URL", "MODEL", "API_KEY", "ATTEMPTS"):
            patch.delenv(f"WILDWORLD_CAPTION_{name}")
        update(captures, out)
    make_capture(captures / "new", 160)
    (out / "exclusions.yaml").write_text("exclude: [{session: new, first_tick: 120, note: HUD}]")
    foreseen = cost(captures, out)
    update(captures, out)
    assert (foreseen["calls"], foreseen["images"]) == spent(captioner) == (8, 11)
    (out / "exclusions.yaml").write_text("exclude: [{session: new, first_tick: 100, note: HUD}]")
    foreseen = cost(captures, out)
    update(captures, out)
    assert (foreseen["calls"], foreseen["images"]) == spent(captioner) == (2, 1)


@pytest.mark.slow
def test_other_commands_spend_nothing_unseen(captioner, captures, out):
    make_capture(captures / "s", depth=True)
    assert wildworld("run", captures, "--out", out, "--max-calls", 1).status == 0
    assert wildworld("fit-depth", "--out", out).status == 0
    for export in ("release", "lerobot"):
        assert "add --captions" in wildworld("export", export, "--out", out).stderr
    assert spent(captioner)[0] == table(out, "segment_captions")["caption"].count() == 1
    assert "Models: 2 calls" in wildworld("export", "release", "--out", out, "--max-calls", 2).stdout
    assert spent(captioner)[0] == 2


@pytest.mark.slow
def test_a_budget_stops_cleanly_and_the_next_run_goes_on(captioner, captures, out):
    make_capture(captures / "a", 100)
    make_capture(captures / "b", 110)
    stopped = wildworld("run", captures, "--out", out, "--max-calls", 2, "--json")
    assert (stopped.status, stopped.json["model_usage"]["calls"], spent(captioner)[0]) == (0, 2, 2)
    assert "the budget of 2 calls is spent" in stopped.stderr
    assert cost(captures, out)["calls"] == 6
    assert "6 calls" in wildworld("run", captures, "--out", out).stdout
    assert table(out, "sample_captions")["caption"].null_count() == 0
    with open_instance(open_store(out)) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("sample_captions"))
        check = dg.AssetCheckKey(dg.AssetKey("segment_captions"), "segment_coverage")
        history = instance.event_log_storage.get_asset_check_execution_history(check, limit=10)
    metadata = event.asset_materialization.metadata
    assert [metadata[name].value for name in ("calls", "input_tokens", "output_tokens")] == [1, 100, 10]
    assert {"FAILED", "SUCCEEDED"} <= {record.status.value for record in history}


@pytest.mark.slow
def test_a_wrong_key_stops_the_command(captioner, captures, out, monkeypatch):
    make_capture(captures / "a", 90)
    monkeypatch.setenv("WILDWORLD_CAPTION_API_KEY", "mistyped")
    done = wildworld("run", captures, "--out", out)
    assert (done.status, "Check WILDWORLD_CAPTION_API_KEY" in done.stderr) == (2, True)
    assert "mistyped" not in done.stderr
    assert not (out / "segment_captions").exists()


@pytest.mark.slow
def test_a_killed_run_loses_only_the_calls_in_flight(server, captures, out, monkeypatch):
    make_capture(captures / "s", 400)
    plain, killed = server.reply, Event()
    server.reply = lambda call: plain(call) if len(server.calls) <= 6 or killed.wait(120) else None
    server.set_environment(monkeypatch, "CAPTION", concurrency=1)
    with subprocess.Popen([WILDWORLD, "run", captures, "--out", out], env=os.environ) as process:
        while process.poll() is None and len(list(out.glob("model_cache/*/*/*.json"))) < 6:
            time.sleep(0.1)
        process.kill()
    killed.set()
    assert process.returncode == -signal.SIGKILL
    assert wildworld("run", captures, "--out", out, "--json").json["model_usage"]["calls"] == 10 - 6 + 1
    assert len(list(out.glob("model_cache/*/*/*.json"))) == 1
