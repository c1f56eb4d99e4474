"""`wildworld run`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from wildworld_assets.cli.options import (
    AsJson,
    Captures,
    DescribeFile,
    Jobs,
    MaxCalls,
    Out,
    Plugins,
    ThresholdsFile,
)
from wildworld_assets.cli.terminal import print_json

app = typer.Typer()


def run_and_report(
    captures: str | Path,
    out: str | Path,
    *,
    thresholds_file: Path | None = None,
    jobs: int | None = None,
    max_calls: int | None = None,
    as_json: bool = False,
    dropped_plugins: Sequence[str] = (),
    describe: Path | None = None,
) -> int:
    """Runs the graph with progress bars, prints how it went, and gives the exit status."""
    from wildworld_assets.cli.progress import ProgressBars
    from wildworld_assets.cli.summary import print_problems, print_summary
    from wildworld_assets.defs.runner import run_graph
    from wildworld_assets.engine.project import open_project
    from wildworld_assets.llm import Clients
    from wildworld_assets.thresholds import load_thresholds

    with ProgressBars() as bars:
        bars.clients = Clients(max_calls)
        project = open_project(
            captures,
            out,
            load_thresholds(thresholds_file),
            jobs=jobs,
            observer=bars,
            dropped_plugins=dropped_plugins,
            describe=describe,
        )
        outcomes = run_graph(project)
    print_problems(outcomes)
    if as_json:
        sessions = {name: outcome.as_json() for name, outcome in outcomes.items()}
        print_json(
            {
                "sessions": sessions,
                "model_usage": asdict(bars.clients.usage),
                "removed": bars.guard.removed,
                "warnings": bars.warnings,
            }
        )
    else:
        print_summary(project.out, outcomes, bars.clients.usage)
    return int(any(outcome.status == "failed" for outcome in outcomes.values()))


@app.command()
def run(
    captures: Captures,
    out: Out,
    thresholds: ThresholdsFile = None,
    jobs: Jobs = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would run, why, and at what cost. Changes nothing.")
    ] = False,
    max_calls: MaxCalls = None,
    as_json: AsJson = False,
    describe: DescribeFile = None,
    plugin: Plugins = None,
    drop_plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Make the dataset again without a plug-in that it was made with."),
    ] = None,
) -> None:
    """Bring every session up to date, then the statistics and the benchmark's manifest."""
    if not dry_run:
        raise typer.Exit(
            run_and_report(
                captures,
                out,
                thresholds_file=thresholds,
                jobs=jobs,
                max_calls=max_calls,
                as_json=as_json,
                dropped_plugins=drop_plugin or (),
                describe=describe,
            )
        )

    from wildworld_assets.cli import dry_run as planning
    from wildworld_assets.engine.project import open_project
    from wildworld_assets.thresholds import load_thresholds

    report = planning.dry_run(
        open_project(
            captures,
            out,
            load_thresholds(thresholds),
            jobs=jobs,
            dropped_plugins=drop_plugin or (),
            describe=describe,
        )
    )
    (print_json if as_json else planning.print_dry_run)(report)
