"""The `wildworld` command. Commands import their heavy parts when called, so `--help` is quick."""

import atexit
import gc
import sys

import typer

from wildworld_assets.cli import bench, export, record, review, run, ui
from wildworld_assets.cli.terminal import say_error
from wildworld_assets.errors import UsageError, WildWorldError

app = typer.Typer(
    help="Turn raw game captures into a curated dataset for world models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (run, ui, record, export, bench, review):
    app.add_typer(group.app)


def main() -> None:
    # Imports and log parsing make millions of objects and no cycles; the default would scan them over and over.
    gc.set_threshold(500_000, 20, 20)
    # Collecting the libraries' objects on the way out would take two seconds, and free nothing that matters.
    atexit.register(gc.freeze)
    # A decoding thread needs the interpreter for a moment per frame, and should not wait 5 ms for it.
    sys.setswitchinterval(0.001)
    # Many images set PYTHONDONTWRITEBYTECODE, and compiling the libraries anew would triple every start.
    sys.dont_write_bytecode = False
    try:
        app()
    except WildWorldError as error:
        say_error(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
