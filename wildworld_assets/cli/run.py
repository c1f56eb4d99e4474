"""`wildworld run`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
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
    ThresholdsOrLast,
)
from wildworld_assets.cli.terminal import print_json

app = typer.Typer()


def run_and_report(
    captures: str | Path | None,
    out: str | Path,
    *,
    thresholds_file: Path | None = None,
    jobs: int | None = None,
    max_calls: int | None = None,
    as_json: bool = False,
    dropped_plugins: Sequence[str] = (),
    describe: Path | None = None,
    allow_removal: bool = False,
) -> int:
    """Runs the graph with progress bars, prints how it went, and gives the exit status."""
    from wildworld_assets.cli.idle import leave_seal, outcomes_if_idle
    from wildworld_assets.cli.progress import terminal_command
    from wildworld_assets.cli.summary import exit_status, print_problems, print_summary
    from wildworld_assets.cli.thresholds import given_captures, given_thresholds, tell_changes
    from wildworld_assets.engine.guard import refuse_losing_sessions
    from wildworld_assets.pipeline import open_project
    from wildworld_assets.sources.finding import list_captures

    with terminal_command(max_calls=max_calls) as command:
        project = open_project(
            given_captures(captures, out),
            out,
            given_thresholds(thresholds_file, out),
            jobs=jobs,
            command=command,
            dropped_plugins=dropped_plugins,
            describe=describe,
        )
        project = replace(project, allows_removal=allow_removal)
        refuse_losing_sessions(project, remember=False)
        changes = tell_changes(project, command.observer)
        found = list_captures(project.captures)
        if (outcomes := outcomes_if_idle(project, found)) is None:
            from wildworld_assets.defs.runner import run_graph

            outcomes = run_graph(project, captures=found)
            leave_seal(project, outcomes)
    print_problems(outcomes)
    if as_json:
        sessions = {name: outcome.as_json() for name, outcome in outcomes.items()}
        print_json(
            {
                "sessions": sessions,
                "model_usage": asdict(command.clients.usage),
                "removed": command.guard.removed,
                "warnings": command.observer.warnings,
                **changes,
            }
        )
    else:
        print_summary(project.out, outcomes, command.clients.usage)
    return exit_status(outcomes)


@app.command()
def run(
    out: Out,
    captures: Captures = None,
    thresholds: ThresholdsOrLast = None,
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
    allow_removal: Annotated[
        bool,
        typer.Option(
            "--allow-removal",
            help="Go on, though other CAPTURES or a new captures.json lose sessions and exports.",
        ),
    ] = False,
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
                allow_removal=allow_removal,
            )
        )

    from wildworld_assets.cli import summary
    from wildworld_assets.cli.progress import ProgressBars
    from wildworld_assets.cli.thresholds import given_captures, given_thresholds, tell_changes
    from wildworld_assets.engine.guard import refuse_losing_sessions
    from wildworld_assets.pipeline import open_project

    project = open_project(
        given_captures(captures, out),
        out,
        given_thresholds(thresholds, out),
        jobs=jobs,
        dropped_plugins=drop_plugin or (),
        describe=describe,
    )
    refuse_losing_sessions(replace(project, allows_removal=allow_removal), remember=False)
    changes = tell_changes(project, ProgressBars())
    report = summary.dry_run(project) | changes
    if as_json:
        print_json(report)
    else:
        summary.print_dry_run(report)
