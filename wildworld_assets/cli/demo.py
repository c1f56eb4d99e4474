"""`wildworld demo`."""

import shlex
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from wildworld_assets.cli.options import Plugins
from wildworld_assets.cli.record import local_folder, recording_progress, session_name
from wildworld_assets.cli.run import run_and_report
from wildworld_assets.cli.terminal import plain, stderr, stdout
from wildworld_assets.errors import UsageError

if TYPE_CHECKING:
    from wildworld_assets.recorder.games import Game

app = typer.Typer()

SESSION_SECONDS = 25
# Each split has a party and a lone player. The first two seeds show several kinds of rejection, and the
# last two have fights that are long enough for benchmark clips.
SPLIT_OF_SEED = {9: "train", 10: "train", 19: "test", 20: "test"}
_ARENA_SPLIT_OF_SEED = {0: "train", 3: "train", 5: "test", 6: "test"}
_MENU_S, _RESPAWN_S = 6, 14
_COPY = "reposted-clip"
_WORKSHOP = ".wildworld/demo"


class DemoGame(StrEnum):
    DOOM = "doom"
    ARENA = "arena"

    @property
    def splits(self) -> dict[int, str]:
        return SPLIT_OF_SEED if self is DemoGame.DOOM else _ARENA_SPLIT_OF_SEED


_THRESHOLDS = """\
# Yours to edit. Run the demo again, and it computes only what your change affects.

alignment:
  max_lag_ms: {alignment.max_lag_ms:g}  # how much older than its tick a picture may be
  max_lead_ms: {alignment.max_lead_ms:g}  # how much newer

filters:
  on_defect: {filters.on_defect}  # trim cuts a defect out; discard rejects its whole sample, as the paper does
  min_frames: {filters.min_frames}
  max_gap_periods: {filters.max_gap_periods:g}  # a longer pause between two ticks is a hitch
  min_luma: {filters.min_luma:g}  # a darker frame, on a scale of 0 to 255, is too dark
  min_camera_distance: {filters.min_camera_distance:g}  # metres; a wall has pushed a closer camera in
  max_still_seconds: {filters.max_still_seconds:g}  # a picture that stands for longer is a menu or a pause

bench:
  pinned_splits:  # the benchmark's clips come from the test sessions
{pins}
"""


@app.command()
def demo(
    out: Annotated[str, typer.Option("--out", metavar="OUT", help="The folder for everything.")] = "out",
    plugin: Plugins = None,
    game: Annotated[
        DemoGame, typer.Option(case_sensitive=False, help="The arena has true skeletons, for the benchmark.")
    ] = DemoGame.DOOM,
) -> None:
    """Record a real game into OUT/captures and make a dataset of it. Start here."""
    from wildworld_assets.recorder.folder import folder_errors

    folder = local_folder(out, option="--out")
    captures, thresholds_file = folder / "captures", folder / "thresholds.yaml"
    with folder_errors(folder):
        missing = [seed for seed in game.splits if not (captures / session_name(game, seed)).exists()]
        if missing:
            _refuse_another_dataset(folder, captures)
            _record(game, missing, captures.absolute())
        if not thresholds_file.exists():
            thresholds_file.write_text(_thresholds_text(game), encoding="utf-8")
        elif missing == list(game.splits):
            advice = (
                f"{thresholds_file} is left as it is. For benchmark clips, its bench.pinned_splits needs:"
            )
            stderr.print(plain(f"{advice}\n{_pins(game)}"), soft_wrap=True)
    status = run_and_report(captures, folder, thresholds_file=thresholds_file)
    _print_next_steps(game, folder, captures, thresholds_file)
    raise typer.Exit(status)


def _refuse_another_dataset(folder: Path, captures: Path) -> None:
    """Running on the demo's captures would retire all of that dataset's sessions."""
    from wildworld_assets.engine.output import Output
    from wildworld_assets.engine.remembered import read_last_run
    from wildworld_assets.storage import open_store

    last_run = read_last_run(Output(open_store(folder)))
    if last_run is not None and last_run.captures != open_store(captures).uri():
        raise UsageError(f"{folder} holds the dataset of {last_run.captures}. Give the demo another --out.")


def _record_session(
    chosen: DemoGame, seed: int, game: "Game", captures: Path, on_tick: Callable[[], None]
) -> None:
    """The session moves into place when it is whole, so an interrupted demo leaves no short one behind."""
    from wildworld_assets.games.interruptions import Interrupted, write_copy
    from wildworld_assets.recorder import Encoders
    from wildworld_assets.recorder.games import record_game, tick_count
    from wildworld_assets.storage.local import scratch_folder

    if (captures / (name := session_name(chosen, seed))).exists():
        return
    # Faults would leave few stretches as long as a benchmark clip.
    has_faults = chosen is DemoGame.DOOM or chosen.splits[seed] == "train"
    with scratch_folder(captures.parent / _WORKSHOP) as scratch:
        record_game(
            Interrupted(game, _MENU_S, _RESPAWN_S) if seed == min(chosen.splits) else game,
            scratch / name,
            seconds=SESSION_SECONDS,
            fault_seed=seed if has_faults else None,
            # These take under half the time of HEVC.
            encoders=Encoders(rgb="libx264", rgb_options={"preset": "superfast"}, depth="ffv1"),
            on_tick=on_tick,
        )
        if seed == max(chosen.splits) and not (captures / _COPY).exists():
            ticks = tick_count(game, SESSION_SECONDS)
            write_copy(
                scratch / name / "rgb.mp4", scratch / _COPY, range(ticks // 4, ticks // 2), fps=game.fps
            )
            (scratch / _COPY).rename(captures / _COPY)
        (scratch / name).rename(captures / name)


def _side_by_side(
    recordings: list[Callable[[Callable[[], None]], None]], on_tick: Callable[[], None]
) -> None:
    """One on each core. When one fails or the user interrupts, the others stop at their next tick."""
    from wildworld_assets.engine.project import available_cores

    stop = threading.Event()

    def tick_unless_stopped() -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        on_tick()

    with ThreadPoolExecutor(available_cores()) as pool:
        try:
            for done in as_completed([pool.submit(record, tick_unless_stopped) for record in recordings]):
                done.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _record(chosen: DemoGame, seeds: list[int], captures: Path) -> None:
    from filelock import FileLock

    from wildworld_assets.games.arena import Arena
    from wildworld_assets.games.doom import Doom
    from wildworld_assets.recorder.games import tick_count

    is_doom = chosen is DemoGame.DOOM
    games: dict[int, Doom | Arena] = {seed: Doom(seed) if is_doom else Arena(seed) for seed in seeds}
    captures.mkdir(parents=True, exist_ok=True)
    title = "Doom" if is_doom else "the arena"
    stderr.print(
        f"Playing {title} for {len(games)} × {SESSION_SECONDS} s, with the faults of a real recording rig."
    )
    for seed, game in games.items():
        planted = " A menu and a respawn are planted in it." if seed == min(chosen.splits) else ""
        stderr.print(f" {session_name(chosen, seed)}  {game.summary}.{planted}", soft_wrap=True)
    stderr.print(
        f" {_COPY}  A smaller, brighter copy of part of the last session, which is held out.", soft_wrap=True
    )
    ticks = sum(tick_count(game, SESSION_SECONDS) for game in games.values())
    with FileLock(captures.parent / _WORKSHOP / "lock"), recording_progress("Recording", ticks) as on_tick:
        if is_doom:
            _side_by_side(
                [partial(_record_session, chosen, *each, captures) for each in games.items()], on_tick
            )
        else:
            # Its renderer belongs to one thread, and uses every core itself.
            for seed, game in games.items():
                _record_session(chosen, seed, game, captures, on_tick)


def _pins(game: DemoGame) -> str:
    splits = {session_name(game, seed): split for seed, split in game.splits.items()} | {_COPY: "train"}
    return "\n".join(f"    {name}: {split}" for name, split in splits.items())


def _thresholds_text(game: DemoGame) -> str:
    from wildworld_assets.config.thresholds import resolve_thresholds

    defaults = resolve_thresholds()
    return _THRESHOLDS.format(**dict(defaults), pins=_pins(game))


def _print_next_steps(game: DemoGame, folder: Path, captures: Path, thresholds_file: Path) -> None:
    def command(*words: str | Path) -> str:
        return shlex.join(["uv", "run", "wildworld", *map(str, words)])

    keep_more = f"lower min_frames in {thresholds_file}, then {command('demo', '--out', folder)}"
    benchmark = command("bench", "score", "--out", folder)
    steps = {
        **({"Keep more": keep_more} if game is DemoGame.DOOM else {"Benchmark": benchmark}),
        "See the graph": command("ui", "--out", folder, "--thresholds", thresholds_file),
        "Record more": command("record", game, "--to", captures, "--seed", "100"),
        "Watch the samples": command("view", "--out", folder),
    }
    stdout.print("\n What to try next", style="bold")
    for label, step in steps.items():
        stdout.print(Text.assemble(f"   {label:<19}", plain(step, "cyan")), soft_wrap=True)
