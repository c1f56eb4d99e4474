"""What a release stored stays good."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.captures import make_capture
from tests.support.commands import REPOSITORY, table, wildworld
from tests.support.model_server import ModelServer
from wildworld_assets.defs.instance import open_instance
from wildworld_assets.defs.partitions import unreported_sessions
from wildworld_assets.engine.planning import plan_sessions
from wildworld_assets.pipeline import reopen_project
from wildworld_assets.sources.finding import list_captures

FIRST_RELEASE = "4420efc"


@pytest.mark.slow
def test_an_output_of_the_first_release_needs_no_decoding_and_no_model_call(
    captures, out, tmp_path, monkeypatch
):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout has no history")
    (release := tmp_path / "release").mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=release, check=True)
    make_capture(captures / "whole", 100, depth=True)
    make_capture(captures / "dark", 100, dark=range(40))
    (make_capture(captures / "torn", 5) / "state.jsonl").write_text("")
    with ModelServer() as server:
        server.set_environment(monkeypatch, "CAPTION")
        program = [sys.executable, "-c", "from wildworld_assets.cli import main; main()"]
        first = subprocess.run(
            [*program, "run", captures, "--out", out, "--json"],
            cwd=release,
            env=os.environ,
            capture_output=True,
        )
        assert "removed" not in json.loads(first.stdout), "the first release did not run"
        assert json.loads(first.stdout)["model_usage"]["calls"] > 0
        captions = table(out, "segment_captions")
        monkeypatch.setattr("wildworld_assets.sources.scan.scan_frames", None)
        now = wildworld("run", captures, "--out", out, "--json").json
        project = reopen_project(out)
    assert [session["status"] for session in now["sessions"].values()] == ["ok", "failed", "ok"]
    assert now["model_usage"]["calls"] == 0
    assert table(out, "segment_captions").equals(captions)
    with open_instance(project.out.store) as instance:
        assert unreported_sessions(instance, plan_sessions(project, list_captures(project.captures))) == set()
