"""The product's table of contents: every stage, in the order in which they run, and a project that runs them."""

from collections.abc import Collection
from pathlib import Path

from wildworld_assets.captions.stages import STEPS as CAPTION
from wildworld_assets.captions.stages import chosen_captioner
from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.curation.checks import CHECK_CAPTURE, CHECK_KEPT_SAMPLES
from wildworld_assets.curation.duplicates.stages import DUPLICATES, FIND_SHARED_FOOTAGE
from wildworld_assets.curation.filters import added_rules
from wildworld_assets.curation.measure import LIST_STREAMS, SCAN_VIDEOS
from wildworld_assets.curation.read_log import READ_LOG
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.curation.stages import ALIGN, FILTER
from wildworld_assets.dataset.depth_scale import FIT_DEPTH
from wildworld_assets.dataset.frame_contents import DESCRIBE_FRAMES
from wildworld_assets.dataset.training_copy import MAKE_TRAINING_COPY
from wildworld_assets.engine.command import Command
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import Pipeline, Project, available_cores, protect_captures
from wildworld_assets.engine.remembered import check_needs, recall_description, require_last_run
from wildworld_assets.engine.stage import CheckStage, Graph, Stage, Step
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.exports.stages import STEPS as EXPORT
from wildworld_assets.llm.prompt import ModelRoles
from wildworld_assets.report.stages import STATISTICS, SUMMARISE
from wildworld_assets.search.stages import EMBED_FRAMES
from wildworld_assets.sources.shared_description import describe_from
from wildworld_assets.storage import open_store
from wildworld_assets.wildbench.manifest import FIND_CANDIDATES, MANIFEST

STEPS: tuple[Step, ...] = (
    *(LIST_STREAMS, READ_LOG, SCAN_VIDEOS, FIND_SHARED_FOOTAGE),
    *(ALIGN, FILTER, CHECK_CAPTURE, CHECK_KEPT_SAMPLES),
    # Before the captions, so that a model server's outage does not hold up the statistics.
    *(SUMMARISE, DESCRIBE_FRAMES, FIND_CANDIDATES),
    *CAPTION,
    *(FIT_DEPTH, EMBED_FRAMES, MAKE_TRAINING_COPY, *EXPORT),
)
DATASET_STAGES = (DUPLICATES, STATISTICS, MANIFEST)

GRAPH = Graph(STEPS)
PIPELINE = Pipeline(GRAPH, CuratedSession, lambda thresholds: (added_rules(thresholds), chosen_captioner()))
STAGES = tuple(step for step in STEPS if isinstance(step, Stage))
CHECK_STAGES = tuple(step for step in STEPS if isinstance(step, CheckStage))
ROUTINE_STEPS, STEP_OF, lineage, steps_for = GRAPH.routine, GRAPH.step_of, GRAPH.lineage, GRAPH.steps_for


def open_project(
    captures: str | Path,
    out: str | Path,
    thresholds: Thresholds,
    *,
    jobs: int | None = None,
    command: Command | None = None,
    dropped_plugins: Collection[str] = (),
    describe: Path | None = None,
) -> Project:
    """Opens a capture root and an output for a run. Nothing is written.

    `jobs` is the cores to keep busy, by default all. `dropped_plugins` names those that the output was made
    with and may do without. `describe` is a file to use in place of captures.json.
    """
    captures_store, out_store = open_store(captures), open_store(out)
    if f"{out_store.uri().rstrip('/')}/".startswith(f"{captures_store.uri().rstrip('/')}/"):
        raise UsageError(f"{out} is inside {captures}, which is never written to. Choose another --out.")
    command = command or Command()
    out_store.guard = command.guard
    protect_captures(captures_store, out_store)
    try:
        check_needs(Output(out_store), dropped_plugins)
        recall_description(captures_store, Output(out_store))
    except StorageError as error:
        raise UsageError(str(error)) from error
    if describe:
        describe_from(captures_store, describe)
    model_roles = ModelRoles.from_environment() if command.asks_models else ModelRoles()
    project = Project(
        PIPELINE,
        captures_store,
        Output(out_store),
        thresholds,
        jobs or available_cores(),
        command,
        model_roles=model_roles,
    )
    PIPELINE.check_settings(thresholds)
    return project


def reopen_project(out: str | Path, *, jobs: int | None = None, command: Command | None = None) -> Project:
    """With the captures and thresholds of the last run into `out`."""
    last_run = require_last_run(Output(open_store(out)))
    return open_project(last_run.captures, out, last_run.thresholds, jobs=jobs, command=command)
