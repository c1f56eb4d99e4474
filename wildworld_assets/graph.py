"""The product's table of contents: every stage, in the order in which they run."""

from wildworld_assets.bench.stages import FIND_CANDIDATES, MANIFEST
from wildworld_assets.captions.stages import STEPS as CAPTION
from wildworld_assets.captions.stages import chosen_captioner
from wildworld_assets.curation.checks import CHECK_CAPTURE, CHECK_KEPT_SAMPLES
from wildworld_assets.curation.filters import added_rules
from wildworld_assets.curation.session import Session
from wildworld_assets.curation.stages import ALIGN, FILTER
from wildworld_assets.dataset.frame_contents import DESCRIBE_FRAMES
from wildworld_assets.dataset.stages import FIT_DEPTH
from wildworld_assets.engine.graph import Graph
from wildworld_assets.engine.stage import CheckStage, Stage, Step
from wildworld_assets.exports.stages import STEPS as EXPORT
from wildworld_assets.sources.log_stage import READ_LOG
from wildworld_assets.sources.stages import LIST_STREAMS, SCAN_VIDEOS
from wildworld_assets.stats.stages import STATISTICS, SUMMARISE

STEPS: tuple[Step, ...] = (
    *(LIST_STREAMS, READ_LOG, SCAN_VIDEOS),
    *(ALIGN, FILTER, CHECK_CAPTURE, CHECK_KEPT_SAMPLES),
    # Before the captions, so that a model server's outage does not hold up the statistics.
    *(SUMMARISE, DESCRIBE_FRAMES, FIND_CANDIDATES),
    *CAPTION,
    *(FIT_DEPTH, *EXPORT),
)
DATASET_STAGES = (STATISTICS, MANIFEST)

GRAPH = Graph(STEPS, Session, lambda thresholds: (added_rules(thresholds), chosen_captioner()))
STAGES = tuple(step for step in STEPS if isinstance(step, Stage))
CHECK_STAGES = tuple(step for step in STEPS if isinstance(step, CheckStage))
ROUTINE_STEPS, STEP_OF, lineage, steps_for = GRAPH.routine, GRAPH.step_of, GRAPH.lineage, GRAPH.steps_for
