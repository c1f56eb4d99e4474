"""Runs the graph as far as an export, in this process."""

from wildworld_assets.capture.root import list_captures
from wildworld_assets.defs.runner import open_runner
from wildworld_assets.stages.dataset import DatasetStage
from wildworld_assets.stages.export_index import INDEX_OF, existing_indexes, refuse_foreign_index
from wildworld_assets.stages.project import Outcome, Project


def run_export(project: Project, asset: str) -> tuple[dict[str, Outcome], DatasetStage]:
    """Unlike `run_graph`, it does not make the project's thresholds those of later commands."""
    captures = list_captures(project.captures)
    table, index = next(pair for pair in INDEX_OF.items() if pair[0].name == asset)
    refuse_foreign_index(project.out, table)
    project.out.store.check_writable(index.key)
    with open_runner(project) as runner:
        outcomes = runner.update_sessions(captures, [asset])
        runner.update_dataset(captures)
        for stage in dict.fromkeys([index, *existing_indexes(project)]):
            stage.update(project)
    return outcomes, index
