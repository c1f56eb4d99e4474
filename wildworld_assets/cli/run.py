"""`wildworld run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from wildworld_assets.cli.options import AsJson, Captures, Jobs, MaxCalls, Out, ThresholdsFile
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
) -> int:
    """Runs the graph with progress bars, prints how it went, and gives the exit status."""
    from wildworld_assets.captions.models import Clients
    from wildworld_assets.capture.root import list_captures
    from wildworld_assets.cli.progress import ProgressBars
    from wildworld_assets.stages.head_start import head_start
    from wildworld_assets.stages.project import open_project
    from wildworld_assets.thresholds import load_thresholds

    with ProgressBars() as bars:
        bars.clients = Clients(max_calls)
        project = open_project(captures, out, load_thresholds(thresholds_file), jobs=jobs, observer=bars)
        found = list_captures(project.captures)
        with head_start(project, found):
            from wildworld_assets.cli.summary import print_problems, print_summary
            from wildworld_assets.defs.runner import run_graph

            outcomes = run_graph(project, captures=found)
    print_problems(outcomes)
    if as_json:
        sessions = {name: asdict(outcome) for name, outcome in outcomes.items()}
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
) -> None:
    """Bring every session up to date, then the statistics and the benchmark's manifest."""
    if not dry_run:
        raise typer.Exit(
            run_and_report(
                captures, out, thresholds_file=thresholds, jobs=jobs, max_calls=max_calls, as_json=as_json
            )
        )

    from wildworld_assets.cli import dry_run as planning
    from wildworld_assets.stages.project import open_project
    from wildworld_assets.thresholds import load_thresholds

    report = planning.dry_run(open_project(captures, out, load_thresholds(thresholds), jobs=jobs))
    (print_json if as_json else planning.print_dry_run)(report)
