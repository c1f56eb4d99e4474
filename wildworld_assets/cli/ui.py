"""`wildworld ui`."""

import os
import signal
import socket
import sys
from typing import Annotated

import typer

from wildworld_assets.cli.options import Captures, DescribeFile, Out, Plugins, ThresholdsOrLast
from wildworld_assets.cli.terminal import stderr
from wildworld_assets.errors import UsageError

app = typer.Typer()

_HOST = "127.0.0.1"


def _check_port_is_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from error


@app.command()
def ui(
    out: Out,
    captures: Captures = None,
    thresholds: ThresholdsOrLast = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 3000,
    describe: DescribeFile = None,
    plugin: Plugins = None,
) -> None:
    """Serve the Dagster UI and daemon on 127.0.0.1, showing what `run` made."""
    from wildworld_assets.cli.thresholds import given_captures, given_thresholds, thresholds_file
    from wildworld_assets.config.settings import WORKSPACE
    from wildworld_assets.defs.instance import database_errors, open_instance
    from wildworld_assets.defs.partitions import sync_partitions
    from wildworld_assets.engine.guard import refuse_losing_sessions
    from wildworld_assets.engine.home import dagster_home
    from wildworld_assets.engine.remembered import remember_description
    from wildworld_assets.pipeline import open_project
    from wildworld_assets.sources.finding import list_captures

    project = open_project(
        given_captures(captures, out), out, given_thresholds(thresholds, out), describe=describe
    )
    thresholds = thresholds_file(thresholds)
    sessions = list_captures(project.captures, allow_empty=True)
    _check_port_is_free(port)
    refuse_losing_sessions(project)
    remember_description(project.captures, project.out)
    with database_errors(project.out.store), open_instance(project.out.store) as instance:
        if sessions:
            sync_partitions(instance, sessions)
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project.out.store).resolve()),
        "WILDWORLD_CAPTURES": project.captures.uri(),
        "WILDWORLD_OUT": project.out.store.uri(),
        "WILDWORLD_THRESHOLDS": str(thresholds.resolve()) if thresholds else "",
    }
    stderr.print(f"The Dagster UI is starting at http://{_HOST}:{port}. Press Ctrl-C to stop it.")
    # A background shell leaves SIGINT ignored, and Dagster would then ignore SIGTERM as well.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    options = ["--workspace", str(WORKSPACE), "--host", _HOST, "--port", str(port)]
    os.execve(
        sys.executable,
        [sys.executable, "-m", "wildworld_assets.defs.dev_server", "dev", *options],
        environment,
    )
