import re

import dagster as dg

from tests.support.captures import make_capture
from tests.support.commands import REPOSITORY, table
from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.partitions import known_versions
from wildworld_assets.defs.resources import Locations
from wildworld_assets.tables.curation import FILTERED_SAMPLES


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
    assert parents["filtered_samples"] == {"aligned_samples", "thresholds_filters"}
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


def test_only_one_module_imports_what_dagster_keeps_private():
    sources = (REPOSITORY / "wildworld_assets").rglob("*.py")
    private = re.compile(r"dagster\._|event_log_storage\.|run_storage\.|report_run_failed|create_run_for_job")
    assert [path.name for path in sources if private.search(path.read_text())] == ["internals.py"]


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
        assert len(set(known_versions(instance, FILTERED_SAMPLES).values())) == 2
    events = [event.materialization for event in result.get_asset_materialization_events()]
    metadata = {(event.asset_key.to_user_string(), event.partition): event.metadata for event in events}
    assert metadata["aligned_samples", "a"]["median_offset_ms"].value == -3
    assert metadata["filtered_samples", "b"]["hours_lost_to_duration"].value == round(1 / 3600, 6)
    assert table(out, "filtered_samples")["kept"].to_list() == [True, False]
    assert not (out / "segment_captions").exists()
