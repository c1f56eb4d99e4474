import subprocess
import sys

import polars as pl
import pytest

from tests.recorder import reading
from tests.support.commands import WILDWORLD, document, table, wildworld, write_times
from tests.support.lags import lags_found
from tests.support.servers import wait_for
from wildworld_assets import open_dataset
from wildworld_assets.cli import demo
from wildworld_assets.config.thresholds import load_thresholds, resolve_thresholds
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.remembered import LastRun, record_last_run
from wildworld_assets.recorder import Recorder
from wildworld_assets.storage import open_store


@pytest.mark.slow
def test_the_first_command(tmp_path):
    def run_demo():
        return subprocess.run(
            [WILDWORLD, "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    out = tmp_path / "out"
    assert run_demo().splitlines()[-1].endswith("wildworld view --out out")
    assert reading.file_names(tmp_path) == {"out"}
    samples = table(out, "filtered_samples")
    assert samples["kept"].any()
    assert samples.filter(~pl.col("kept"))["reasons"].explode().n_unique() > 1
    manifest = document(out, "bench_manifest/manifest.json")
    assert {clip["half"] for clip in manifest["clips"]} == {"cooperative", "one_on_one"}

    defects = table(out, "sample_defects", "doom-0009")
    stills = defects.filter(reason="still")
    # The menu is up from tick 211 to 315. The player stands still for half a second before it.
    assert 190 <= stills["first_tick"].min() <= 211
    assert stills["last_tick"].max() == pytest.approx(315, abs=3)
    # The respawn is 14 s into play, after the menu's 3 s.
    kept = samples.filter("kept", session="doom-0009")
    assert not any(first <= 595 < last for first, last in kept["first_tick", "last_tick"].rows())
    assert 595 in defects.filter(reason="cut")["first_tick"]
    copies = pl.read_parquet(out / "duplicates/duplicates.parquet")
    assert copies["session", "of_session", "cause"].rows() == [("reposted-clip", "doom-0020", "test")]
    assert not samples.filter(session="reposted-clip")["kept"].any()
    report = (out / "statistics/report.html").read_text()
    assert "a copy of held-out footage in doom-0020" in report

    for session in {*samples["session"]} - {"reposted-clip"}:
        assert lags_found(out, session) == list(range(-10, 11))

    words = open_dataset(out).windows(stride=10).table["caption"].str.count_matches(r"\S+")
    assert words.quantile(0.9) < 60

    written = write_times(out)
    assert "(0 updated)" in run_demo()
    assert write_times(out) == written

    thresholds = out / "thresholds.yaml"
    thresholds.write_text(thresholds.read_text().replace("min_frames: 81", "min_frames: 10"))
    run_demo()
    assert (
        table(out, "filtered_samples").filter("kept")["frames"].sum() > samples.filter("kept")["frames"].sum()
    )


def test_an_interrupted_demo_leaves_no_short_session_and_goes_on(out, monkeypatch):
    monkeypatch.setattr(demo, "SESSION_SECONDS", 0.2)
    monkeypatch.setattr(demo, "SPLIT_OF_SEED", {1: "train", 2: "test"})
    monkeypatch.setattr(demo, "run_and_report", lambda *arguments, **options: 0)
    tick = Recorder.tick

    def tick_until_interrupted(recorder, state):
        if "doom-0002" in str(recorder.folder):
            wait_for((out / "captures/doom-0001").exists, "the first session", 60)
            raise KeyboardInterrupt
        return tick(recorder, state)

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "tick", tick_until_interrupted)
        assert wildworld("demo", "--out", out).status == 130
    assert reading.file_names(out / "captures") == {"doom-0001"}
    first = write_times(out / "captures/doom-0001")
    assert wildworld("demo", "--out", out).status == 0
    assert [len(reading.log(folder)) for folder in (out / "captures").glob("doom-*")] == [7, 7]
    assert write_times(out / "captures/doom-0001") == first
    pins = {"bench": {"pinned_splits": {"doom-0001": "train", "doom-0002": "test", "reposted-clip": "train"}}}
    assert load_thresholds(out / "thresholds.yaml") == resolve_thresholds(pins)


def test_another_dataset_is_left_alone(out):
    record_last_run(Output(open_store(out)), LastRun("/data/hunts", resolve_thresholds()))
    written = write_times(out)
    finished = wildworld("demo", "--out", out)
    assert finished.status == 2
    assert "holds the dataset of /data/hunts" in finished.stderr
    assert write_times(out) == written


def test_a_plain_install_is_told_which_extra_to_add(out, monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    finished = wildworld("demo", "--out", out)
    assert finished.status == 2
    assert "--extra doom" in finished.stderr
    assert not out.exists()
