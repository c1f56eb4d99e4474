"""One asset that stands for every session's samples, and the edges by which the models and the benchmark go stale."""

from typing import Any

import dagster as dg

from wildworld_assets.curation.splits import splits_of
from wildworld_assets.defs.resources import Locations, ThresholdsConfig, plain_failures
from wildworld_assets.engine.command import Command
from wildworld_assets.engine.dataset_stage import data_versions
from wildworld_assets.engine.planning import snapshot_of
from wildworld_assets.hashing import digest
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, FILTERED_SAMPLES, PLAYER_INPUTS
from wildworld_assets.tables.training import FRAME_CONTENTS, SEGMENT_CAPTIONS

_TABLES = (ENGINE_STATES, PLAYER_INPUTS, ALIGNED_SAMPLES, FILTERED_SAMPLES, SEGMENT_CAPTIONS, FRAME_CONTENTS)

# Dagster marks only the children of what has changed as stale, so each of these names its parents' parents too.
ABOVE_CHECKPOINTS = ["dataset_samples", "thresholds_skeleton"]
ABOVE_BENCH_INPUTS = ["dataset_samples", "thresholds_skeleton", "bench_manifest"]
ABOVE_GENERATED_VIDEOS = [*ABOVE_BENCH_INPUTS, "bench_inputs", "checkpoints"]
ABOVE_BENCH_SCORES = [*ABOVE_GENERATED_VIDEOS, "generated_videos"]
ABOVE_BENCH_RESULTS = [*ABOVE_BENCH_SCORES, "bench_scores"]


@dg.asset(
    deps=["statistics", "filtered_samples", "segment_captions", "frame_contents", "thresholds_splits"],
    group_name="dataset",
)
def dataset_samples(
    config: ThresholdsConfig, locations: Locations, command: dg.ResourceParam[Command]
) -> dg.MaterializeResult[Any]:
    """A hash of all sessions' samples, captions and splits. Dagster does not follow 100 or more partitions itself."""
    with plain_failures(command):
        project, _ = snapshot_of(locations.open(config, command))
        splits = {
            name: splits_of(project).of(name) for name in sorted(project.out.sessions(FILTERED_SAMPLES))
        }
        versions = [data_versions(project, table) for table in _TABLES]
    content = {name: [split, *(found.get(name) for found in versions)] for name, split in splits.items()}
    return dg.MaterializeResult(
        metadata={"dagster/row_count": len(content)}, data_version=dg.DataVersion(digest(content))
    )
