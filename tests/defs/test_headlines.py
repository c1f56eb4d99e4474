import dagster as dg

from tests.support.captures import make_capture
from tests.support.commands import wildworld
from wildworld_assets.defs.internals import latest_execution
from wildworld_assets.defs.partitions import USABLE_CHECK


def test_a_failed_session_keeps_the_headline_however_many_pass_after_it(captures, out, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    make_capture(captures / "broken", 10)
    (captures / "broken/clock.mkv").write_text("no video")
    for name in ("first", "second", "third"):
        make_capture(captures / name, 10)
        assert wildworld("run", captures, "--out", out, "--json").json["sessions"][name]["status"] == "ok"
        with dg.DagsterInstance.get() as instance:
            headline = latest_execution(instance, USABLE_CHECK)
        assert (headline.partition, headline.evaluation.passed) == ("broken", False)
