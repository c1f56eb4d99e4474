"""A user's assets, hung on ours."""

import dagster as dg
import polars as pl
import pytest

from tests.support.captures import make_capture
from wildworld_assets.definitions import sessions
from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.internals import latest_versions
from wildworld_assets.defs.resources import Locations

RANGE = {"dagster/asset_partition_range_start": "a", "dagster/asset_partition_range_end": "b"}


class Graph:
    def __init__(self, instance, captures, out):
        self.instance, self.seen = instance, {}
        in_one_run = {"partitions_def": sessions, "backfill_policy": dg.BackfillPolicy.multi_run(50)}

        @dg.asset(deps=["filtered_samples"], **in_one_run)
        def by_dependency(context: dg.AssetExecutionContext) -> None:
            self.seen["by_dependency"] = context.partition_keys

        @dg.asset(**in_one_run)
        def by_argument(filtered_samples: pl.DataFrame) -> None:
            self.seen["by_argument"] = filtered_samples["frames"].to_list()

        @dg.asset
        def over_all(filtered_samples: pl.DataFrame, statistics: dict) -> None:
            self.seen["over_all"] = (filtered_samples["session"].to_list(), statistics["kept_frames"])

        ours = build_definitions(Locations(captures=str(captures), out=str(out)))
        merged = dg.Definitions.merge(ours, dg.Definitions(assets=[by_dependency, by_argument, over_all]))
        self.job = merged.resolve_implicit_global_asset_job_def()

    def run(self, *assets, **options):
        self.seen.clear()
        selection = list(map(dg.AssetKey, assets))
        return self.job.execute_in_process(
            instance=self.instance, asset_selection=selection, raise_on_error=False, **options
        )


@pytest.fixture
def graph(captures, out):
    make_capture(captures / "a", 90)
    make_capture(captures / "b", 30)
    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions("sessions", ["a", "b"])
        yield Graph(instance, captures, out)


def test_they_share_a_run_with_ours_for_one_partition_or_a_range(graph, out):
    mine = ("filtered_samples", "by_dependency", "by_argument")
    assert graph.run(*mine, partition_key="b").success
    assert graph.seen == {"by_dependency": ["b"], "by_argument": [30]}
    whole = (
        "session_summaries",
        "sample_captions",
        "clip_candidates",
        "statistics",
        "bench_manifest",
        "over_all",
    )
    result = graph.run(*mine, *whole, "release_samples", "training_clips", tags=RANGE)
    assert graph.seen == {"by_dependency": ["a", "b"], "by_argument": [90, 30], "over_all": (["a", "b"], 90)}
    made = [(e.asset_key.to_user_string(), e.partition) for e in result.get_asset_materialization_events()]
    assert len(made) == len(set(made))
    assert ("bench_manifest", None) in made
    assert len(set(latest_versions(graph.instance, "filtered_samples").values())) == 2
    assert (out / "release/a-0000000/rgb.mp4").exists()


def test_a_failed_blocking_check_holds_them_back_and_names_the_session(graph, monkeypatch):
    metrics = {"longest_gap_periods": 9.0, "longest_extreme_run": 0, "fewest_frames": 90}
    monkeypatch.setattr("wildworld_assets.curation.checks.kept_sample_metrics", lambda *_, **__: metrics)
    result = graph.run("filtered_samples", "by_argument", partition_key="a")
    [failure] = result.get_step_failure_events()
    assert "a: a blocking check failed. kept_gap" in failure.step_failure_data.error.message
    assert not graph.run("by_argument", partition_key="a").success
    assert graph.seen == {}
