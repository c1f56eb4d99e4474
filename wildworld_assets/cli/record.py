"""Commands that make captures."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from wildworld_assets.cli.terminal import plain, stderr, stdout
from wildworld_assets.errors import UsageError

if TYPE_CHECKING:
    from wildworld_assets.games.arena import Arena
    from wildworld_assets.games.doom import Doom
app = typer.Typer()
record_app = typer.Typer(help="Record a game, or finish a recording that crashed.", no_args_is_help=True)
app.add_typer(record_app, name="record")

To = Annotated[str, typer.Option(metavar="CAPTURES", help="The folder that gets one folder a session.")]
Sessions = Annotated[int, typer.Option(min=1, help="How many to record.")]
Seconds = Annotated[float, typer.Option(help="The length of each.")]
Seed = Annotated[int, typer.Option(min=0, help="The first session's. Each next one has the next.")]
Faults = Annotated[
    bool, typer.Option("--faults", help="Add dropped and repeated frames, hitches and torn codes.")
]
Encoder = Annotated[str, typer.Option(help="FFmpeg's encoder for RGB, such as hevc_nvenc.")]


def session_name(game: str, seed: int) -> str:
    """The folder name of the session that `game` plays with `seed`."""
    return f"{game}-{seed:04}"


def local_folder(text: str, *, option: str) -> Path:
    """The folder that `text` names. Refuses a bucket, naming `option`."""
    if "://" in text:
        raise UsageError(f"{option} is {text}, but recording needs a local folder. Upload it afterwards.")
    return Path(text).expanduser()


@contextmanager
def recording_progress(title: str, ticks: int) -> Iterator[Callable[[], None]]:
    """Shows a bar, and gives what to call at each tick."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    progress = Progress(
        *columns, TimeRemainingColumn(), console=stderr, transient=True, disable=not stderr.is_terminal
    )
    with progress, _termination_as_ctrl_c():
        yield partial(progress.advance, progress.add_task(title, total=ticks))


@contextmanager
def _termination_as_ctrl_c() -> Iterator[None]:
    """So that `kill` and `timeout` too leave a whole session, and no engine running."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class View(StrEnum):
    THIRD_PERSON = "third_person"
    FIRST_PERSON = "first_person"


class Resolution(StrEnum):
    SMALL = "320x180"
    MEDIUM = "640x360"
    LARGE = "1280x720"

    @property
    def size(self) -> tuple[int, int]:
        width, height = map(int, self.split("x"))
        return height, width


def _record_sessions(
    name: str,
    game_of: Callable[[int], "Doom | Arena"],
    to: str,
    seeds: range,
    seconds: float,
    faults: bool,
    encoder: str,
) -> None:
    from wildworld_assets.recorder import Encoders
    from wildworld_assets.recorder.games import record_game, tick_count
    from wildworld_assets.sources.description import SESSION_FILE

    # The capture format holds 2,000,000 ticks.
    if not 0 < seconds <= 50_000:
        raise UsageError(f"--seconds is {seconds:g}. Give more than 0 and at most 50,000.")
    captures = local_folder(to, option="--to")
    for seed in seeds:
        folder = captures / session_name(name, seed)
        if (folder / SESSION_FILE).exists():
            stdout.print(plain(f"{folder}: there already. Give another --seed for more."), soft_wrap=True)
            continue
        game = game_of(seed)
        with recording_progress(f"Recording {folder.name}", tick_count(game, seconds)) as on_tick:
            frames = record_game(
                game,
                folder,
                seconds=seconds,
                fault_seed=seed if faults else None,
                encoders=Encoders(rgb=encoder),
                on_tick=on_tick,
            ).frames
        stdout.print(plain(f"{folder}: {frames:,} frames. {game.summary}."), soft_wrap=True)


@record_app.command()
def doom(
    to: To,
    sessions: Sessions = 1,
    seconds: Seconds = 60,
    seed: Seed = 0,
    view: View = View.THIRD_PERSON,
    size: Resolution = Resolution.MEDIUM,
    faults: Faults = False,
    encoder: Encoder = "libx265",
) -> None:
    """Play Doom unattended and record it. A session that is there already is left as it is."""
    from wildworld_assets.games.doom import Doom

    game_of = partial(Doom, size=size.size, view=view.value)
    _record_sessions("doom", game_of, to, range(seed, seed + sessions), seconds, faults, encoder)


@record_app.command()
def arena(
    to: To,
    sessions: Sessions = 1,
    seconds: Seconds = 60,
    seed: Seed = 0,
    size: Resolution = Resolution.SMALL,
    new_maps: Annotated[
        bool, typer.Option("--new-maps", help="Give each round its own map and colours.")
    ] = False,
    faults: Faults = False,
    encoder: Encoder = "libx265",
) -> None:
    """Play a hunting game with jointed bodies and record it. A session that is there already is left as it is."""
    from wildworld_assets.games.arena import Arena

    game_of = partial(Arena, size=size.size, new_maps=new_maps)
    _record_sessions("arena", game_of, to, range(seed, seed + sessions), seconds, faults, encoder)


@record_app.command()
def finish(folder: Annotated[Path, typer.Argument(metavar="SESSION_DIR")]) -> None:
    """Make a valid session of what a recorder had written when it crashed."""
    from wildworld_assets.recorder import finish_recording

    stdout.print(plain(f"{folder}: finished with {finish_recording(folder):,} frames."), soft_wrap=True)


@app.command()
def clock(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 takes a free one.")] = 8765,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the page and serve none.")] = None,
) -> None:
    """Show the time as a QR code, on a page for OBS to record beside a game."""
    from wildworld_assets.recorder.clock import clock_page, clock_server
    from wildworld_assets.recorder.folder import folder_errors

    if save is not None:
        with folder_errors(save):
            save.write_bytes(clock_page())
        stdout.print(plain(f"Wrote {save}. In OBS, add it as a browser source's local file."), soft_wrap=True)
        return
    with clock_server(port) as server, suppress(KeyboardInterrupt):
        stdout.print(f"http://127.0.0.1:{server.server_port}/")
        stderr.print("In OBS, add that address as a browser source. Ctrl-C stops.")
        server.serve_forever()
