"""`wildworld demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from wildworld_assets.cli.options import Plugins
from wildworld_assets.cli.recording import doom_session_name, local_folder, record_with_progress
from wildworld_assets.cli.run import run_and_report
from wildworld_assets.cli.terminal import plain, stderr, stdout
from wildworld_assets.errors import UsageError

app = typer.Typer()

SESSION_SECONDS = 25
# Each split has a party and a lone player. The first two seeds show several kinds of rejection, and the
# last two have fights that are long enough for benchmark clips.
SPLIT_OF_SEED = {9: "train", 10: "train", 19: "test", 20: "test"}

_THRESHOLDS = """\
# Yours to edit. Run the demo again, and it computes only what your change affects.

alignment:
  max_lag_ms: {alignment.max_lag_ms:g}  # how much older than its tick a picture may be
  max_lead_ms: {alignment.max_lead_ms:g}  # how much newer

filters:
  on_defect: {filters.on_defect}  # discard rejects a whole sample for one defect; trim cuts the defect out
  min_frames: {filters.min_frames}
  max_gap_periods: {filters.max_gap_periods:g}  # a longer pause between two ticks is a hitch
  min_luma: {filters.min_luma:g}  # a darker frame, on a scale of 0 to 255, is too dark
  min_camera_distance: {filters.min_camera_distance:g}  # metres; a wall has pushed a closer camera in

bench:
  pinned_splits:  # the benchmark's clips come from the test sessions
{pins}
"""


@app.command()
def demo(
    out: Annotated[str, typer.Option("--out", metavar="OUT", help="The folder for everything.")] = "out",
    plugin: Plugins = None,
) -> None:
    """Record a real game into OUT/captures and make a dataset of it. Start here."""
    from wildworld_assets.recorder.folder import folder_errors

    folder = local_folder(out, option="--out")
    captures, thresholds_file = folder / "captures", folder / "thresholds.yaml"
    with folder_errors(folder):
        if missing := [seed for seed in SPLIT_OF_SEED if not (captures / doom_session_name(seed)).exists()]:
            _refuse_another_dataset(folder, captures)
            _record(missing, captures)
        if not thresholds_file.exists():
            thresholds_file.write_text(_thresholds_text(), encoding="utf-8")
    status = run_and_report(captures, folder, thresholds_file=thresholds_file)
    _print_next_steps(folder, captures, thresholds_file)
    raise typer.Exit(status)


def _refuse_another_dataset(folder: Path, captures: Path) -> None:
    """Running on the demo's captures would retire all of that dataset's sessions."""
    from wildworld_assets.output.folder import Output
    from wildworld_assets.output.last_run import read_last_run
    from wildworld_assets.storage import open_store

    last_run = read_last_run(Output(open_store(folder)))
    if last_run is not None and last_run.captures != open_store(captures).uri():
        raise UsageError(f"{folder} holds the dataset of {last_run.captures}. Give the demo another --out.")


def _record(seeds: list[int], captures: Path) -> None:
    from filelock import FileLock

    from wildworld_assets.recorder.doom import Doom
    from wildworld_assets.storage.scratch import scratch_folder

    games = [Doom(seed) for seed in seeds]
    # A session moves into place when it is whole, so an interrupted demo leaves no short one behind.
    workshop = captures.parent / ".wildworld" / "demo"
    captures.mkdir(parents=True, exist_ok=True)
    stderr.print(
        f"Playing Doom for {len(games)} × {SESSION_SECONDS} s, with the faults of a real recording rig."
    )
    with FileLock(workshop / "lock"):
        for seed, game in zip(seeds, games, strict=True):
            name = doom_session_name(seed)
            if not (captures / name).exists():
                with scratch_folder(workshop) as scratch:
                    record_with_progress(game, scratch / name, SESSION_SECONDS, fault_seed=seed)
                    (scratch / name).rename(captures / name)
                stderr.print(f" {name}  {game.quest.summary}.", soft_wrap=True)


def _thresholds_text() -> str:
    from wildworld_assets.thresholds import resolve_thresholds

    pins = "\n".join(f"    {doom_session_name(seed)}: {split}" for seed, split in SPLIT_OF_SEED.items())
    return _THRESHOLDS.format(**dict(resolve_thresholds()), pins=pins)


def _print_next_steps(folder: Path, captures: Path, thresholds_file: Path) -> None:
    def command(*words: str | Path) -> str:
        return shlex.join(["uv", "run", "wildworld", *map(str, words)])

    steps = {
        "Watch a capture": str(captures / doom_session_name(max(SPLIT_OF_SEED)) / "rgb.mp4"),
        "Keep more": f"set on_defect: trim in {thresholds_file}, then {command('demo', '--out', folder)}",
        "See the graph": command("ui", captures, "--out", folder, "--thresholds", thresholds_file),
        "Record more": command("record", "doom", "--to", captures, "--seed", "100"),
    }
    stdout.print("\n What to try next", style="bold")
    for label, step in steps.items():
        stdout.print(Text.assemble(f"   {label:<17}", plain(step, "cyan")), soft_wrap=True)
