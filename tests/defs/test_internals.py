"""What we rely on beyond Dagster's public API. tests/operations/test_statuses.py reads the same from the UI."""

import re

import dagster as dg
import pytest

from tests.support.captures import make_capture
from tests.support.commands import REPOSITORY, wildworld
from wildworld_assets.defs.checks import USABLE_CHECK, evaluation, report_headlines
from wildworld_assets.defs.instance import latest_materialization, open_instance
from wildworld_assets.defs.internals import (
    LOCATION_TAGS,
    PooledEventLogStorage,
    latest_evaluation,
    latest_versions,
    shown_verdicts,
    store_values,
    stored_values,
    version_tags,
)
from wildworld_assets.defs.partitions import SESSIONS
from wildworld_assets.engine.home import dagster_home
from wildworld_assets.storage import open_store


@pytest.fixture
def instance(out):
    with open_instance(open_store(out)) as instance:
        yield instance


def materialize(instance, session, version="1"):
    event = dg.AssetMaterialization("raw_streams", partition=session, tags=version_tags(version))
    instance.report_runless_asset_event(event)


def judge(instance, session, *, passed):
    materialize(instance, session)
    target = latest_materialization(instance, "raw_streams", session)
    result = evaluation(USABLE_CHECK, session, f"of {session}", passed=passed, target=target)
    instance.report_runless_asset_event(result)


def test_one_module_holds_the_three_private_imports():
    sources = {path: path.read_text() for path in (REPOSITORY / "wildworld_assets").rglob("*.py")}
    private = re.compile(r"dagster\._|event_log_storage\.|run_storage\.|report_run_failed|create_run_for_job")
    [internals] = [path for path, text in sources.items() if private.search(text)]
    assert internals.name == "internals.py"
    assert len(re.findall(r"(?m)^\s*(?:from|import) dagster\._", sources[internals])) <= 3


def test_a_verdict_counts_until_its_partition_is_materialized_again(instance):
    judge(instance, "a", passed=False)
    judge(instance, "b", passed=True)
    assert shown_verdicts(instance, USABLE_CHECK) == {"a": False, "b": True}
    materialize(instance, "a", "2")
    assert shown_verdicts(instance, USABLE_CHECK) == {"b": True}
    assert latest_versions(instance, "raw_streams") == {"a": "2", "b": "1"}


def test_a_headline_sums_up_the_sessions_and_quotes_the_first_that_fails(instance):
    def headline(sessions):
        report_headlines(instance, sessions)
        shown = latest_evaluation(instance, USABLE_CHECK)
        assert shown.partition is None
        return shown.passed, shown.metadata["message"].value

    judge(instance, "a", passed=False)
    judge(instance, "b", passed=True)
    assert headline(["a", "b"]) == (False, "It fails for 1 of 2 sessions: a. a: of a")
    judge(instance, "c", passed=True)
    assert headline(["a", "b", "c"]) == (False, "It fails for 1 of 3 sessions: a. a: of a")
    assert headline(["b", "c"]) == (True, "It passes for 2 sessions, and fails for none.")
    events = len(instance.all_logs(""))
    headline(["b", "c"])
    assert len(instance.all_logs("")) == events > 0


def test_the_stock_event_log_reads_what_the_pooled_one_writes(instance, out):
    assert isinstance(instance.event_log_storage, PooledEventLogStorage)
    judge(instance, "a", passed=False)
    store_values(instance, {"key": "value"})
    with dg.DagsterInstance.local_temp(str(dagster_home(open_store(out)))) as stock:
        assert not isinstance(stock.event_log_storage, PooledEventLogStorage)
        assert shown_verdicts(stock, USABLE_CHECK) == {"a": False}
        assert stored_values(stock, ["key", "other"]) == {"key": "value"}
    assert "index" in instance.event_log_storage._engines


def test_a_failed_session_has_a_run_that_really_failed_and_keeps_the_headline(captures, out):
    make_capture(captures / "broken", 10)
    (captures / "broken/clock.mkv").write_text("no video")
    for name in ("first", "second"):
        make_capture(captures / name, 10)
        sessions = wildworld("run", captures, "--out", out, "--json").json["sessions"]
        assert sessions[name]["status"] == "ok"
        with open_instance(open_store(out)) as instance:
            headline = latest_evaluation(instance, USABLE_CHECK)
        assert not headline.passed
        assert sessions["broken"]["error"] in headline.metadata["message"].value
    with open_instance(open_store(out)) as instance:
        statuses = instance.get_status_by_partition(dg.AssetKey("frame_luma"), ["broken", "first"], SESSIONS)
        assert [status.value for status in statuses.values()] == ["FAILED", "MATERIALIZED"]
        [run] = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))
        [failure] = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        assert sessions["broken"]["error"] in failure.dagster_event.step_failure_data.error.message
        assert not instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED)
        assert instance.get_runs_count(dg.RunsFilter(tags=LOCATION_TAGS)) == instance.get_runs_count()
