"""`wildworld training-copy`."""

from typing import Annotated

import typer

from wildworld_assets.cli.options import AsJson, Jobs, Out, Plugins
from wildworld_assets.cli.terminal import plain, print_json, stdout
from wildworld_assets.errors import UsageError

app = typer.Typer()


@app.command()
def training_copy(
    out: Out,
    size: Annotated[
        str | None, typer.Option(metavar="HEIGHTxWIDTH", help="Default: as last time, or that of clips.")
    ] = None,
    quality: Annotated[
        int | None,
        typer.Option(
            min=0, max=100, metavar="N", help="JPEG's, or 0 to lose nothing. Default: as last time, or 0."
        ),
    ] = None,
    depth: Annotated[
        bool | None, typer.Option("--depth/--no-depth", help="Default: as last time, or with depth.")
    ] = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Store every kept frame at the training size, so that random windows need no video decoded."""
    from pydantic import ValidationError

    from wildworld_assets.cli.progress import terminal_command
    from wildworld_assets.cli.summary import exit_status, print_problems
    from wildworld_assets.dataset.training_copy import MAKE_TRAINING_COPY, CopySettings, copy_totals
    from wildworld_assets.defs.runner import run_graph
    from wildworld_assets.pipeline import reopen_project
    from wildworld_assets.wording import counted, height_and_width, invalid_keys

    with terminal_command(asks_models=False) as command:
        project = reopen_project(out, jobs=jobs, command=command)
        clips = project.thresholds.clips
        last = CopySettings.of(project.out) or CopySettings(size=(clips.height, clips.width))
        try:
            settings = CopySettings(
                size=last.size if size is None else height_and_width(size),
                quality=last.quality if quality is None else quality or None,
                depth=last.depth if depth is None else depth,
            )
        except ValidationError as error:
            raise UsageError(f"{invalid_keys(error)}.") from error
        settings.store(project.out)
        outcomes = run_graph(project, on_request=[MAKE_TRAINING_COPY.name])
    print_problems({name: outcome for name, outcome in outcomes.items() if outcome.error})
    totals, folder = copy_totals(project.out), project.out.store.uri(MAKE_TRAINING_COPY.name)
    if as_json:
        print_json({"folder": folder, **settings.model_dump(), **totals})
    else:
        loss = f"as JPEG of quality {settings.quality}" if settings.quality else "with nothing lost"
        said = (
            f"{folder} holds {counted(totals['frames'], 'frame')}, {loss}: {totals['bytes'] / 1e6:,.1f} MB, beside "
            f"{totals['source_bytes'] / 1e6:,.1f} MB of captures. windows(size={settings.size}) reads it."
        )
        stdout.print(plain(said), soft_wrap=True)
    raise typer.Exit(exit_status(outcomes))
