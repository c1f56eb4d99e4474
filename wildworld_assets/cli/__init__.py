"""The `wildworld` command. Commands import their heavy parts when called, so `--help` is quick."""

import atexit
import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from wildworld_assets.cli import (
    bench,
    demo,
    export,
    fit_depth,
    model,
    preflight,
    record,
    run,
    search,
    training_copy,
    ui,
    versions,
    view,
    what_if,
)
from wildworld_assets.cli.terminal import say_error
from wildworld_assets.errors import UsageError, WildWorldError

app = typer.Typer(
    help="Turn raw game captures into a curated dataset for world models.",
    no_args_is_help=True,
    add_completion=False,
    # The boxed help gives every flag a type, as if it took a value.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (
    run,
    view,
    search,
    ui,
    record,
    demo,
    versions,
    export,
    training_copy,
    model,
    bench,
    preflight,
    what_if,
    fit_depth,
):
    app.add_typer(group.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"wildworld {version('wildworld-assets')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command. The exit status is 2 for a usage error, and 1 for any other of ours."""
    # Imports and log parsing make millions of objects and no cycles; the default would scan them over and over.
    gc.set_threshold(500_000, 20, 20)
    # Collecting the libraries' objects on the way out would take two seconds, and free nothing that matters.
    atexit.register(gc.freeze)
    # A decoding thread needs the GIL for a moment per frame, and should not wait 5 ms for it.
    sys.setswitchinterval(0.001)
    # Many images set PYTHONDONTWRITEBYTECODE, and compiling the libraries anew would triple every start.
    sys.dont_write_bytecode = False
    try:
        app()
    except WildWorldError as error:
        say_error(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
