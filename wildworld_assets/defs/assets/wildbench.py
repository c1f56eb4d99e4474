"""The benchmark's assets and jobs. Each imports its stage when it runs, so other commands start no slower."""

from functools import partial
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from wildworld_assets.defs.assets.dataset import ABOVE_BENCH_INPUTS, ABOVE_BENCH_RESULTS, ABOVE_BENCH_SCORES
from wildworld_assets.defs.resources import Locations, ThresholdsConfig, plain_failures
from wildworld_assets.engine.command import Command
from wildworld_assets.hashing import digest
from wildworld_assets.wildbench.metrics.catalog import REFERENCES

_GROUP = "wildbench"
_NO_MODEL = "No model has been scored. Name one in `models`, or with `wildworld bench score`."


class InputsConfig(ThresholdsConfig):
    size: str = Field(default="", description="HEIGHTxWIDTH. Empty means that of the last time, or 544x960.")


class ScoresConfig(ThresholdsConfig):
    models: list[str] = Field(default=[], description="NAME=DIR, where DIR holds <clip_id>.mp4.")
    poses: list[str] = Field(default=[], description="NAME=DIR, with ViPE's output for that row.")
    tracks: list[str] = Field(default=[], description="NAME=DIR, with a point tracker's <clip_id>.npz.")
    vbench: list[str] = Field(default=[], description="NAME=FILE, with VBench's results for that row.")
    verdicts: str = Field(default="", description="A CSV file of people's verdicts.")
    manifest: str = Field(
        default="", description="The name of a frozen manifest. Empty means the current one."
    )
    alignment: Literal["", "first_frame", "rigid", "similarity"] = Field(
        default="",
        description="Empty means first_frame. With no setting at all, the latest scores are kept up to date.",
    )


def _result(content: object, metadata: dict[str, Any]) -> dg.MaterializeResult[Any]:
    return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(digest(content)))


def _nothing(why: str) -> dg.MaterializeResult[Any]:
    dg.get_dagster_logger().info(why)
    return _result(None, {"dagster/row_count": 0, "note": dg.MetadataValue.text(why)})


@dg.asset(deps=ABOVE_BENCH_INPUTS, group_name=_GROUP, kinds={"file"})
def bench_inputs(
    config: InputsConfig, locations: Locations, command: dg.ResourceParam[Command]
) -> dg.MaterializeResult[Any]:
    """A folder per clip of the manifest, with what a model is given and the true video."""
    from wildworld_assets.wildbench.clip_folder import MANIFEST_KEY
    from wildworld_assets.wildbench.inputs import update_inputs
    from wildworld_assets.wildbench.request import parse_size

    with plain_failures(command):
        project = locations.open(config, command)
        manifest = project.out.read_document(MANIFEST_KEY)
        if manifest and not manifest["clips"]:
            return _nothing(
                "The manifest holds no clip. A clip takes five seconds of kept play in a held-out session."
            )
        clips = update_inputs(project, parse_size(config.size))
    metadata = {
        "dagster/row_count": len(clips.clips),
        "clips": len(clips.clips),
        "manifest_hash": clips.manifest["hash"],
        "folder": dg.MetadataValue.path(clips.store.uri(clips.folder)),
    }
    return _result(clips.manifest, metadata)


@dg.asset(deps=ABOVE_BENCH_SCORES, group_name=_GROUP, kinds={"json"})
def bench_scores(
    config: ScoresConfig, locations: Locations, command: dg.ResourceParam[Command]
) -> dg.MaterializeResult[Any]:
    """Each model's scores on each clip. A video is measured once, whatever it is called."""
    from wildworld_assets.model.generated import find_leak
    from wildworld_assets.wildbench.inputs import open_clips
    from wildworld_assets.wildbench.request import parse_entries
    from wildworld_assets.wildbench.scoring import ScoringRequest, refresh_scores, update_scores

    with plain_failures(command):
        project = locations.open(config, command)
        leak_in = partial(find_leak, project.out)
        scores: dict[str, Any] | None
        if any(config.model_dump(exclude={"thresholds"}).values()):
            entries = parse_entries(
                config.models, poses=config.poses, tracks=config.tracks, vbench=config.vbench
            )
            request = ScoringRequest(entries, config.alignment or "first_frame", config.verdicts)
            scores, measured = update_scores(
                project, open_clips(project.out, config.manifest), request, leak_in
            )
        else:
            scores, measured = refresh_scores(project, leak_in)
    if scores is None:
        return _nothing(_NO_MODEL)
    metadata = {
        "dagster/row_count": len(scores["rows"]) * len(scores["clips"]),
        "models": len(scores["rows"].keys() - {*REFERENCES}),
        "videos_measured": measured,
        "judge_calls": command.clients.usage.calls,
        "manifest_hash": scores["manifest"]["hash"],
    }
    return _result(scores, metadata)


@dg.asset(deps=ABOVE_BENCH_RESULTS, group_name=_GROUP, kinds={"json"})
def bench_results(
    config: ThresholdsConfig, locations: Locations, command: dg.ResourceParam[Command]
) -> dg.MaterializeResult[Any]:
    """The paper's Table 1 for the scored models, with intervals, and a page of their clips."""
    from wildworld_assets.wildbench.page import PAGE_KEY, update_results
    from wildworld_assets.wildbench.stored_scores import SCORES_KEY
    from wildworld_assets.wildbench.tables import markdown

    with plain_failures(command):
        out = locations.open(config).out
        if out.store.info(SCORES_KEY) is None:
            return _nothing(_NO_MODEL)
        results = update_results(out)
    rows = len(results["models"]) + len(results["references"])
    page = dg.MetadataValue.path(out.store.uri(PAGE_KEY))
    return _result(
        results, {"dagster/row_count": rows, "table": dg.MetadataValue.md(markdown(results)), "report": page}
    )


PREPARE_BENCH = dg.define_asset_job(
    "prepare_bench", [bench_inputs], description="Writes the inputs of the manifest's clips."
)
SCORE_BENCH = dg.define_asset_job(
    "score_bench", [bench_scores, bench_results], description="Scores models' videos and makes the table."
)

ASSETS = [bench_inputs, bench_scores, bench_results]
JOBS = [PREPARE_BENCH, SCORE_BENCH]


def inputs_config(thresholds: str, size: str) -> dict[str, Any]:
    """The run config of `prepare_bench`. `thresholds` is JSON, and `size` is HEIGHTxWIDTH or empty."""
    return {"ops": {bench_inputs.op.name: {"config": {"thresholds": thresholds, "size": size}}}}


def scores_config(thresholds: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The run config of `score_bench`. `thresholds` is JSON, and `settings` has the fields of ScoresConfig."""
    configs = {bench_scores: settings, bench_results: {}}
    return {"ops": {a.op.name: {"config": {"thresholds": thresholds, **own}} for a, own in configs.items()}}
