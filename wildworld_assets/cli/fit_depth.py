"""`wildworld fit-depth`."""

import typer
from rich import box
from rich.table import Table

from wildworld_assets.cli.options import AsJson, Jobs, Out, Plugins
from wildworld_assets.cli.terminal import plain, print_json, stdout

app = typer.Typer()


@app.command("fit-depth")
def fit_depth(out: Out, jobs: Jobs = None, as_json: AsJson = False, plugin: Plugins = None) -> None:
    """Fit each session's world units per depth code from its joints, for the loader to apply."""
    from wildworld_assets.cli.progress import terminal_command
    from wildworld_assets.cli.summary import exit_status, print_problems
    from wildworld_assets.defs.runner import run_graph
    from wildworld_assets.pipeline import reopen_project
    from wildworld_assets.tables.curation import DEPTH_SCALES

    with terminal_command(asks_models=False) as command:
        project = reopen_project(out, jobs=jobs, command=command)
        outcomes = run_graph(project, on_request=[DEPTH_SCALES.name])
    print_problems(outcomes)
    fitted = [name for name, outcome in outcomes.items() if outcome.status == "ok"]
    fits = {name: project.out.read(DEPTH_SCALES, name).drop("session").row(0, named=True) for name in fitted}
    if as_json:
        print_json({"sessions": fits})
    else:
        table = Table("session", "units per code", "", box=box.SIMPLE_HEAD)
        for name, fit in fits.items():
            scale = f"{fit['scale']:.4g} ± {fit['relative_error']:.1%}" if fit["scale"] else ""
            table.add_row(plain(name), scale, fit["verdict"])
        stdout.print(table)
    raise typer.Exit(exit_status(outcomes))
