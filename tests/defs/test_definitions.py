import dagster as dg

from tests.support.captures import make_capture
from tests.support.commands import table
from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.internals import latest_versions
from wildworld_assets.defs.resources import Locations


def test_the_graph_loads_and_has_the_promised_shape():
    from wildworld_assets.definitions import defs

    dg.Definitions.validate_loadable(defs)
    nodes = {node.key.to_user_string(): node for node in defs.resolve_asset_graph().asset_nodes}
    parents = {name: {key.to_user_string() for key in node.parent_keys} for name, node in nodes.items()}
    assert (
        parents["qr_timestamps"]
        == parents["frame_luma"]
        == parents["engine_states"]
        == {"raw_streams", "thresholds_released"}
    )
    assert parents["aligned_samples"] == {
        "qr_timestamps",
        "frame_luma",
        "engine_states",
        "thresholds_alignment",
    }
    assert parents["filtered_samples"] == {"aligned_samples", "shared_footage", "thresholds_filters"}
    assert parents["segment_captions"] == {"filtered_samples"}
    assert parents["sample_captions"] == {"segment_captions"}
    assert "sample_captions" in parents["statistics"]
    assert "statistics" in parents["bench_manifest"]
    assert all(node.description for node in nodes.values())
    checks = {
        key.name: defs.resolve_asset_graph().get_check_spec(key)
        for key in defs.resolve_asset_graph().asset_check_keys
    }
    assert checks["code_read_rate"].description.startswith(
        "At least `checks.min_code_read_rate` of frames must have a readable QR code."
    )


def test_one_asset_over_a_range_brings_its_inputs_and_reports_each_session(captures, out):
    make_capture(captures / "a", 90)
    make_capture(captures / "b", 30)
    job = build_definitions(Locations(captures=str(captures), out=str(out))).resolve_job_def(
        "update_sessions"
    )
    tags = {"dagster/asset_partition_range_start": "a", "dagster/asset_partition_range_end": "b"}
    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions("sessions", ["a", "b"])
        result = job.execute_in_process(
            instance=instance, tags=tags, asset_selection=[dg.AssetKey("filtered_samples")]
        )
        assert len(set(latest_versions(instance, "filtered_samples").values())) == 2
    events = [event.materialization for event in result.get_asset_materialization_events()]
    metadata = {(event.asset_key.to_user_string(), event.partition): event.metadata for event in events}
    assert metadata["aligned_samples", "a"]["median_offset_ms"].value == -3
    assert metadata["filtered_samples", "b"]["hours_lost_to_duration"].value == round(1 / 3600, 6)
    assert table(out, "filtered_samples")["kept"].to_list() == [True, False]
    assert not (out / "segment_captions").exists()


def test_each_export_has_an_asset_and_a_job():
    from wildworld_assets.definitions import defs

    for name in ("release", "clips", "webdataset", "lerobot"):
        assert (
            dg.AssetKey(f"{name}_export")
            in defs.resolve_job_def(f"export_{name}").asset_layer.executable_asset_keys
        )


def test_materializing_all_with_no_clip_or_model_succeeds_and_quotes_the_limit_in_force(
    captures, out, tmp_path
):
    make_capture(captures / "a", 30, dark=range(10))
    (tmp_path / "thresholds.yaml").write_text("checks: {max_extreme_luma_share: 0.07}")
    locations = Locations(
        captures=str(captures), out=str(out), thresholds_file=str(tmp_path / "thresholds.yaml")
    )
    job = build_definitions(locations).resolve_implicit_global_asset_job_def()
    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions("sessions", ["a"])
        result = job.execute_in_process(instance=instance, partition_key="a")
    assert not result.get_step_skipped_events()
    assert not {"bench_inputs", "bench_scores", "checkpoints"} & {path.name for path in out.iterdir()}
    failed = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert any(
        "should be at most 0.07" in check.metadata["message"].value
        for check in failed
        if "message" in check.metadata
    )
