"""`wildworld view` and `wildworld preview`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from wildworld_assets.cli.options import Out, Plugins
from wildworld_assets.cli.terminal import plain, stderr, stdout
from wildworld_assets.viewer import DEFAULT_PORT, HOST

app = typer.Typer()


@app.command()
def view(
    out: Out,
    dataset: Annotated[
        str | None, typer.Option("--dataset", metavar="NAME", help="A frozen version, which is read-only.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free one.")
    ] = DEFAULT_PORT,
    cache_mb: Annotated[int, typer.Option(min=1, metavar="N", help="Disk space for cut videos.")] = 1000,
    plugin: Plugins = None,
) -> None:
    """Find, watch and exclude samples in a web browser. It listens on 127.0.0.1."""
    from wildworld_assets.engine.output import Output
    from wildworld_assets.storage import open_store
    from wildworld_assets.versions.frozen import open_version
    from wildworld_assets.versions.typed_keys import typed_keys_in
    from wildworld_assets.viewer.server import listen, open_app, web_server
    from wildworld_assets.viewer.snapshot import Snapshots
    from wildworld_assets.wording import counted

    output = Output(open_store(out))
    if dataset and (typed := typed_keys_in(output, open_version(output, dataset))):
        stderr.print(plain(typed.message), soft_wrap=True)
    with stderr.status("Reading the samples"):
        snapshots = Snapshots(output, dataset)
    # uvicorn raises its signal again once it has stopped, and the cache must still be deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        listen(port) as listener,
        open_app(snapshots, cache_bytes=cache_mb * 1e6) as web_app,
    ):
        samples, address = snapshots.latest().samples.height, f"http://{HOST}:{listener.getsockname()[1]}"
        stderr.print(
            f"Open {address} to browse {counted(samples, 'sample')}. Press Ctrl-C to stop.", soft_wrap=True
        )
        web_server(web_app).run([listener])


@app.command()
def preview(
    sample_id: Annotated[str, typer.Argument(metavar="SAMPLE_ID", help="A kept or rejected sample.")],
    out: Out,
    to: Annotated[Path, typer.Option(metavar="FILE", help="The video to write.")] = Path("preview.mp4"),
    start: Annotated[float, typer.Option(min=0, metavar="S", help="Seconds into the sample.")] = 0,
    seconds: Annotated[float, typer.Option(min=0.1, metavar="S", help="At most this long.")] = 30,
    plugin: Plugins = None,
) -> None:
    """Render a sample with its skeletons, depth, action and caption drawn on."""
    from wildworld_assets.cli.progress import ProgressBars
    from wildworld_assets.engine.command import Command
    from wildworld_assets.pipeline import reopen_project
    from wildworld_assets.viewer.preview import write_preview

    frames = write_preview(
        reopen_project(out, command=Command(ProgressBars())), sample_id, to, start_s=start, seconds=seconds
    )
    stdout.print(plain(f"Wrote {frames:,} frames to {to}"), soft_wrap=True)
